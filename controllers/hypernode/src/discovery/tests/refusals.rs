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

#[test]
fn a_leaf_that_cannot_be_deleted_stays_under_its_ancestors() {
    let mut cluster = refusing("l1", "a:s/l1 b:s/l1 c:s/l2");
    assert_eq!(cluster.follow("a:s/l2 b:s/l2 c:s/l2"), [""; 0]);

    let mut cluster = refusing("l1", "a:c/s/l1 b:c/s/l2 c:d/t/l3");
    cluster.follow("a:d/t/l3 b:d/t/l3 c:d/t/l3");
    assert_eq!(cluster.shape(), "(((a))) (((b c)))");
}

#[test]
fn leaves_that_would_be_deleted_and_made_again_are_not_detached() {
    let mut cluster = after("a:s/l1 c:s/l2 d:s/l3");
    cluster.refusing = ["l1", "l2"].map(|part| cluster.named(part).into()).into();
    assert_eq!(cluster.follow("a:s/l3 c:s/l1 d:s/l3"), [""; 0]);
}

#[test]
fn the_last_node_of_a_leaf_that_its_parent_holds_joins_no_other() {
    let (places, moved) = ("a:s/l1 b:s/l2 c:s/l2", "a:s/l2 b:s/l2 c:s/l2 d:s/l2");
    let mut cluster = refusing("tier2", places);
    cluster.follow(moved);
    assert_eq!(cluster.shape(), "((a) (b c d))");

    let mut cluster = after(places);
    cluster.add(parent("mine", 2, &[&cluster.named("l1")]));
    cluster.follow(moved);
    assert_eq!(cluster.shape(), "((a)) ((b c d))");
}

#[test]
fn the_only_leaf_of_a_held_spine_can_be_replaced() {
    let mut cluster = after("a:s/l1");
    cluster.add(parent("mine", 3, &[&cluster.named("tier2")]));
    cluster.follow("a:s/l2");
    assert_eq!(cluster.shape(), "(((a)))");
    assert!(cluster.named("tier1").contains("-l2-"));
}
