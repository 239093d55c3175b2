//! Nodes and whole domains move at random, from a fixed seed.

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

#[derive(Clone, Debug)]
enum Step {
    /// Gives a Node a core, spine and leaf, where 0 is no label. `None` deletes it.
    MoveNode(u8, Option<[u8; 3]>),
    /// Selects the Nodes that have a value at one level, and sets their value at a second level.
    MoveDomain([usize; 2], [u8; 2]),
    /// Puts a hand-written parent over a root, or takes those parents away.
    Hold(Option<prop::sample::Index>),
    /// Makes one more HyperNode refuse writes. `None` makes all of them writable again.
    Refuse(Option<prop::sample::Index>),
}

fn steps(obstacle: fn(Option<prop::sample::Index>) -> Step) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        6 => (
            0..12u8,
            prop::option::weighted(0.85, [0..3u8, 0..4u8, 1..6u8]),
        ).prop_map(|(node, to)| Step::MoveNode(node, to)),
        3 => (
            [0..3usize, 0..3usize],
            [1..4u8, 0..5u8],
        ).prop_map(|(levels, values)| Step::MoveDomain(levels, values)),
        1 => any::<Option<prop::sample::Index>>().prop_map(obstacle),
    ];
    prop::collection::vec(step, 1..60)
}

fn play(steps: &[Step], batch: usize) {
    let (mut cluster, mut paths, mut places) = (Cluster::default(), BTreeMap::new(), String::new());
    for (number, batch) in steps.chunks(batch).enumerate() {
        for step in batch {
            match step {
                Step::MoveNode(node, Some(path)) => drop(paths.insert(*node, *path)),
                Step::MoveNode(node, None) => drop(paths.remove(node)),
                Step::MoveDomain([by, level], [from, to]) => {
                    paths
                        .values_mut()
                        .filter(|path| path[*by] == *from)
                        .for_each(|path| path[*level] = *to);
                }
                Step::Refuse(Some(pick)) if !cluster.hypernodes.is_empty() => {
                    let names = Vec::from_iter(cluster.hypernodes.keys());
                    cluster.refusing.insert(pick.get(&names).as_str().into());
                }
                Step::Refuse(_) => cluster.refusing.clear(),
                Step::Hold(None) => cluster.hypernodes.retain(|name, _| !name.starts_with("mine")),
                Step::Hold(Some(pick)) => {
                    let hierarchy = cluster.hierarchy(&[]);
                    let roots: Vec<_> = hierarchy
                        .0
                        .iter()
                        .filter(|entry| entry.parents.is_empty() && entry.record.tier < 9)
                        .collect();
                    if !roots.is_empty() {
                        let root = pick.get(&roots).name();
                        cluster.add(parent(&format!("mine-{number}-{root}"), 9, &[root]));
                    }
                }
            }
        }
        let level = |value: &u8| if *value == 0 { String::new() } else { value.to_string() };
        places = paths
            .iter()
            .map(|(node, path)| format!("n{node}:{} ", path.each_ref().map(level).join("/")))
            .collect();
        cluster.follow(&places);
        assert_eq!(cluster.follow(&places), [""; 0], "trying again disturbs nothing");
    }
    cluster.hypernodes.retain(|name, _| !name.starts_with("mine"));
    cluster.refusing.clear();
    cluster.follow(&places);
    assert_eq!(cluster.shape(), after(&places).shape());
    // An independent check: fully labelled Nodes share a leaf exactly if they have the same labels.
    let hierarchy = cluster.hierarchy(&placed(&places));
    let leaf_of = |position| hierarchy.0.iter().position(|entry| entry.nodes.contains(&position));
    let complete: Vec<_> =
        paths.values().enumerate().filter(|(_, path)| !path.contains(&0)).collect();
    for ((a, path_a), (b, path_b)) in
        complete.iter().flat_map(|a| complete.iter().map(move |b| (a, b)))
    {
        assert_eq!(leaf_of(*a).unwrap() == leaf_of(*b).unwrap(), path_a == path_b);
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn the_tree_is_valid_after_every_write_and_right_at_the_end(
        steps in steps(|_| Step::Hold(None)),
        batch in 1..12usize,
    ) {
        play(&steps, batch);
    }

    #[test]
    fn the_same_holds_beside_hand_written_parents(steps in steps(Step::Hold), batch in 1..12usize) {
        play(&steps, batch);
    }

    #[test]
    fn the_same_holds_while_writes_are_refused(steps in steps(Step::Refuse), batch in 1..6usize) {
        play(&steps, batch);
    }
}
