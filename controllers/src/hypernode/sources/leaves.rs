//! Decides which switches form a leaf, and which leaf each Node belongs to.
//!
//! The rails of a rack reach nearly the same Nodes, and are one leaf. A storage switch, or a stray
//! cable, reaches Nodes of several racks, and must not make one leaf of them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use shared_informers::Text;

/// How many links a host has to each switch.
pub(super) type Links = BTreeMap<usize, usize>;

type Nodes<'a> = BTreeSet<&'a Text>;

#[derive(Default)]
pub(super) struct Leaf {
    pub(super) switches: Vec<usize>,
    /// Sorted.
    pub(super) nodes: Vec<Text>,
    /// Those of its Nodes that could have gone to another leaf.
    pub(super) ambiguous: Vec<Text>,
}

/// Each Node ends up in one leaf. Switches that are left with no Node are in none. `linked` has the
/// switches that have a link to another switch.
pub(super) fn leaves(links_of: &BTreeMap<&Text, Links>, linked: &HashSet<usize>) -> Vec<Leaf> {
    let mut leaves = group_switches(links_of);
    let mut leaf_of = HashMap::new();
    for (at, leaf) in leaves.iter().enumerate() {
        leaf_of.extend(leaf.switches.iter().map(|switch| (*switch, at)));
    }

    let (mut sizes, mut has_own_node) = (vec![0usize; leaves.len()], vec![false; leaves.len()]);
    let mut choices = Vec::new();
    for (node, links) in links_of {
        let mut by_leaf = Links::new();
        links
            .iter()
            .for_each(|(switch, count)| *by_leaf.entry(leaf_of[switch]).or_default() += count);
        for leaf in by_leaf.keys() {
            sizes[*leaf] += 1;
            has_own_node[*leaf] |= by_leaf.len() == 1;
        }
        choices.push((*node, by_leaf));
    }

    for (node, by_leaf) in choices {
        let most = by_leaf.values().max();
        let tied = || by_leaf.iter().filter(|(_, count)| Some(*count) == most).map(|(at, _)| *at);
        // A spare switch with this Node alone must not take it out of its rack.
        let has_rack = tied().any(|leaf| has_own_node[leaf]);
        let best = tied().min_by_key(|leaf| (has_rack && sizes[*leaf] == 1, sizes[*leaf]));
        let Some(best) = best else { continue };
        leaves[best].nodes.push(node.clone());
        leaves[best].ambiguous.extend((by_leaf.len() > 1).then(|| node.clone()));
        // Nor does a spare switch tie the rack to other spines, unless it is the only way up.
        for spare in tied().filter(|leaf| *leaf != best && has_rack && sizes[*leaf] == 1) {
            if !leaves[best].switches.iter().any(|switch| linked.contains(switch)) {
                let switches = std::mem::take(&mut leaves[spare].switches);
                leaves[best].switches.extend(switches);
            }
        }
    }
    leaves.retain(|leaf| !leaf.nodes.is_empty());
    leaves
}

/// Every two switches of a group are alike, so a chain of overlaps does not become one leaf. The
/// order of the groups depends only on the names of their Nodes.
fn group_switches(links_of: &BTreeMap<&Text, Links>) -> Vec<Leaf> {
    let mut nodes_of: BTreeMap<usize, Nodes<'_>> = BTreeMap::new();
    for (node, links) in links_of {
        for switch in links.keys() {
            nodes_of.entry(*switch).or_default().insert(node);
        }
    }
    let mut largest_first: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (switch, nodes) in &nodes_of {
        largest_first.entry((Reverse(nodes.len()), nodes)).or_default().push(*switch);
    }

    let mut groups: Vec<(Leaf, Vec<&Nodes<'_>>)> = Vec::new();
    let mut groups_near: HashMap<&Text, Vec<usize>> = HashMap::new();
    for ((_, nodes), switches) in largest_first {
        let near: BTreeSet<_> =
            nodes.iter().filter_map(|node| groups_near.get(node)).flatten().copied().collect();
        let fits = |at: &usize| groups[*at].1.iter().all(|other| are_alike(nodes, other));
        let at = near.into_iter().find(fits).unwrap_or_else(|| {
            nodes.iter().for_each(|node| groups_near.entry(node).or_default().push(groups.len()));
            groups.push(Default::default());
            groups.len() - 1
        });
        groups[at].0.switches.extend(switches);
        groups[at].1.push(nodes);
    }
    groups.into_iter().map(|(leaf, _)| leaf).collect()
}

/// Whether two switches share more than half of the Nodes of each.
fn are_alike(one: &Nodes<'_>, other: &Nodes<'_>) -> bool {
    one.intersection(other).count() * 2 > one.len().max(other.len())
}
