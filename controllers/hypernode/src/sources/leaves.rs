//! Decides which switches form a leaf, and which leaf each Node belongs to.
//!
//! The rails of a rack reach nearly the same Nodes, and are one leaf. A storage switch, or a stray
//! cable, reaches Nodes of several racks, and must not make one leaf of them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use shared_informers::Text;

/// How many links a host has to each switch, sorted by switch.
pub(super) type Links = Vec<(usize, usize)>;

/// Sorts links, and adds up those to the same switch.
pub(super) fn summed(mut links: Links) -> Links {
    links.sort_unstable();
    links.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        kept.1 += if is_same { next.1 } else { 0 };
        is_same
    });
    links
}

type Nodes<'a> = BTreeSet<&'a Text>;

/// This many switches that share most of their Nodes count as rails rather than storage switches,
/// even if they span smaller switches.
const FEWEST_RAILS: usize = 4;

#[derive(Default)]
pub(super) struct Leaf {
    pub(super) switches: Vec<usize>,
    /// Sorted.
    pub(super) nodes: Vec<Text>,
    /// The leaf's Nodes that are also connected to switches outside the leaf.
    pub(super) ambiguous: Vec<Text>,
}

/// Groups switches into leaves, and assigns each Node to exactly one leaf. A group that is left
/// without Nodes is dropped. `linked` holds the switches that have a link to another switch.
pub(super) fn leaves(
    mut links_of: BTreeMap<&Text, Links>,
    spares: &HashSet<usize>,
    linked: &HashSet<usize>,
) -> Vec<Leaf> {
    let storage = storage_switches(&links_of, spares);
    let mut on_storage = HashSet::new();
    for (node, links) in &mut links_of {
        let has_rack = links.iter().any(|(at, _)| !storage.contains(at) && !spares.contains(at));
        if has_rack && links.iter().any(|(switch, _)| storage.contains(switch)) {
            links.retain(|(switch, _)| !storage.contains(switch));
            on_storage.insert(*node);
        }
    }

    let mut leaves = group_switches(&links_of);
    let mut leaf_of = HashMap::new();
    for (at, leaf) in leaves.iter().enumerate() {
        leaf_of.extend(leaf.switches.iter().map(|switch| (*switch, at)));
    }

    let (mut sizes, mut has_own_node) = (vec![0usize; leaves.len()], vec![false; leaves.len()]);
    let mut choices = Vec::new();
    for (node, links) in links_of {
        let by_leaf =
            summed(links.into_iter().map(|(switch, count)| (leaf_of[&switch], count)).collect());
        for (leaf, _) in &by_leaf {
            sizes[*leaf] += 1;
            has_own_node[*leaf] |= by_leaf.len() == 1;
        }
        choices.push((node, by_leaf));
    }

    for (node, by_leaf) in choices {
        let is_spare = |leaf: usize| leaves[leaf].switches.iter().all(|at| spares.contains(at));
        let best = by_leaf
            .iter()
            .min_by_key(|(leaf, links)| (Reverse(*links), is_spare(*leaf), sizes[*leaf]));
        let Some(&(mut best, most)) = best else { continue };
        // A switch that has only this Node may be the rack's only link to the fabric.
        let is_linked = |leaf: usize| leaves[leaf].switches.iter().any(|at| linked.contains(at));
        let cut_off = by_leaf
            .iter()
            .find(|(leaf, links)| *links == most && has_own_node[*leaf] && !is_linked(*leaf));
        if let Some(&(rack, _)) = cut_off.filter(|_| sizes[best] == 1 && is_linked(best)) {
            let switches = std::mem::take(&mut leaves[best].switches);
            leaves[rack].switches.extend(switches);
            best = rack;
        }
        leaves[best].nodes.push(node.clone());
        if by_leaf.len() > 1 || on_storage.contains(node) {
            leaves[best].ambiguous.push(node.clone());
        }
    }
    leaves.retain(|leaf| !leaf.nodes.is_empty());
    leaves
}

/// Each distinct set of Nodes that a switch reaches, with those switches. The largest come first.
fn reaches<'a>(links_of: &BTreeMap<&'a Text, Links>) -> Vec<(Nodes<'a>, Vec<usize>)> {
    let mut nodes_of: BTreeMap<usize, Nodes<'_>> = BTreeMap::new();
    for (node, links) in links_of {
        for (switch, _) in links {
            nodes_of.entry(*switch).or_default().insert(node);
        }
    }
    let mut largest_first: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (switch, nodes) in nodes_of {
        largest_first.entry((Reverse(nodes.len()), nodes)).or_default().push(switch);
    }
    largest_first.into_iter().map(|((_, nodes), switches)| (nodes, switches)).collect()
}

/// Returns the storage switches. Each reaches most Nodes of two separate, smaller switches, and has
/// too few peers to be a rail.
///
/// Without this rule, two storage switches would have most of each Node's links and form one leaf.
fn storage_switches(links_of: &BTreeMap<&Text, Links>, spares: &HashSet<usize>) -> HashSet<usize> {
    let mut reaches = reaches(links_of);
    reaches.retain(|(_, switches)| !switches.iter().all(|switch| spares.contains(switch)));
    let mut reaches_of: HashMap<&Text, Vec<usize>> = HashMap::new();
    for (at, (nodes, _)) in reaches.iter().enumerate() {
        nodes.iter().for_each(|node| reaches_of.entry(node).or_default().push(at));
    }
    let near = |nodes: &Nodes<'_>| -> BTreeSet<usize> {
        nodes.iter().flat_map(|node| &reaches_of[*node]).copied().collect()
    };
    let spans_racks = |wide: &Nodes<'_>| {
        let mut racks: Vec<_> = near(wide).into_iter().map(|at| &reaches[at].0).collect();
        racks.retain(|rack| rack.len() < wide.len() && shared(rack, wide) * 2 > rack.len());
        let are_separate = |one: &Nodes<'_>, other: &Nodes<'_>| {
            shared(one, other) * 2 < one.len().min(other.len())
        };
        racks.iter().any(|one| racks.iter().any(|other| are_separate(one, other)))
    };
    let spanning: Vec<_> = reaches.iter().map(|(nodes, _)| spans_racks(nodes)).collect();

    let mut storage = HashSet::new();
    for ((nodes, switches), _) in reaches.iter().zip(&spanning).filter(|(_, spans)| **spans) {
        let peers = near(nodes).into_iter().filter(|at| spanning[*at]).map(|at| &reaches[at]);
        let alike = peers.filter(|(other, _)| are_alike(nodes, other));
        if alike.map(|(_, switches)| switches.len()).sum::<usize>() < FEWEST_RAILS {
            storage.extend(switches);
        }
    }
    storage
}

/// Groups switches so that every two in a group are alike, which keeps a chain of overlaps from
/// becoming one leaf. The order of the groups depends only on the names of their Nodes.
fn group_switches(links_of: &BTreeMap<&Text, Links>) -> Vec<Leaf> {
    let reaches = reaches(links_of);
    let mut groups: Vec<(Leaf, Vec<&Nodes<'_>>)> = Vec::new();
    let mut groups_near: HashMap<&Text, Vec<usize>> = HashMap::new();
    for (nodes, switches) in &reaches {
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
    shared(one, other) * 2 > one.len().max(other.len())
}

fn shared(one: &Nodes<'_>, other: &Nodes<'_>) -> usize {
    one.intersection(other).count()
}
