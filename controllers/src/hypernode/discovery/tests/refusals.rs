//! The tree around HyperNodes that cannot be written.

use super::*;

fn refusing(part: &str, places: &str) -> Cluster {
    let cluster = after(places);
    Cluster { refusing: [cluster.named(part).into()].into(), ..cluster }
}

#[test]
fn a_refusing_leaf_keeps_its_nodes_and_all_others_move() {
    let mut cluster = refusing("l1", "a:s/l1 b:s/l1 c:s/l2 d:s/l2 e:s/l3 f:s/l3");
    let moved = "a:s/l1 b:s/l2 c:s/l2 d:s/l3 e:s/l3 f:s/l1 g:t/l4";
    cluster.follow(moved);
    assert_eq!(cluster.shape(), "((a b) (c) (d e)) ((g))");
    assert_eq!(cluster.follow(moved), [""; 0], "trying again disturbs nothing");
    cluster.refusing.clear();
    cluster.follow(moved);
    assert_eq!(cluster.shape(), after(moved).shape());
}

#[test]
fn a_leaf_that_cannot_be_created_is_left_out_of_its_parent() {
    let places = "a:s/l1 b:s/l2 c:t/l3";
    let mut cluster = Cluster { hypernodes: BTreeMap::new(), ..refusing("l2", places) };
    cluster.follow(places);
    assert_eq!(cluster.shape(), "((a)) ((c))");
}

#[test]
fn the_leaves_of_a_refusing_spine_still_follow_their_nodes() {
    let mut cluster = refusing("s1", "a:s1/l1 b:s1/l2 c:s2/l3");
    cluster.follow("a:s1/l1 z:s1/l1 b:s2/l2 c:s2/l3 y:s2/l4");
    assert_eq!(cluster.shape(), "((a z) (b)) ((c) (y))");
}
