//! Decides whether to hold a new layout, because a typo can still be valid input.
//!
//! The layout is compared with the stored tree rather than with state in memory, so every replica
//! reaches the same result, even after a restart.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use shared_informers::{
    Text,
    records::{HyperNode, MemberKind, Node},
};

use super::{
    super::sources::{Domain, Doubt, Layout, StoredTree},
    config::Entry,
    dropped::{Dropped, Heights},
    naming,
};

const HOW_TO_RELEASE: &str =
    "If that is intended, add allowShrink: true to the source's entry until the tree is updated";

/// Compares the tree of a new layout with the tree that is stored in the cluster.
pub(super) struct Comparison<'a> {
    pub(super) layout: &'a Layout,
    pub(super) tree: &'a [Domain],
    pub(super) stored: &'a StoredTree<'a>,
    /// All HyperNodes. `stored` holds only those that the source owns.
    pub(super) existing: &'a [Arc<HyperNode>],
    pub(super) nodes: &'a [Arc<Node>],
}

/// The existing Nodes below the stored HyperNodes of one tier.
#[derive(Default)]
struct Tier<'a> {
    all: HashSet<&'a Text>,
    /// The Nodes that would lose this tier under the new layout.
    lost: HashSet<&'a Text>,
}

impl<'a> Comparison<'a> {
    /// Returns the reason to hold the layout, if there is one.
    pub(super) fn objection(&self, entry: &Entry, earlier: &Dropped) -> Option<String> {
        let mut stems = vec![String::new()];
        if let Layout::Labels(types) = self.layout {
            if let Some(problem) = types.cut_short(self.nodes) {
                return Some(format!("line {}: {problem}", entry.line));
            }
            // Also check each type separately, so that a large type cannot hide a small one's loss.
            stems.extend(types.stems());
        }
        if entry.allow_shrink {
            return None;
        }
        let loss = stems.iter().find_map(|stem| self.sudden_loss(stem));
        let loss = loss.or_else(|| self.gradual_loss(earlier));
        loss.map(|loss| format!("{loss}. {HOW_TO_RELEASE}")).or_else(|| self.doubtful_change(entry))
    }

    /// Returns the reason to hold a file that may be truncated.
    ///
    /// Such a file must not delete a HyperNode that has Nodes. If the truncation may have removed
    /// the default topology, the file must not move a Node either.
    fn doubtful_change(&self, entry: &Entry) -> Option<String> {
        let Layout::Fabric(graph) = self.layout else { return None };
        let (sign, remedy) = graph.doubt?.sign_and_remedy();
        let wanted = naming::name(entry.source, self.tree, self.existing);
        let names: HashSet<_> = wanted.iter().map(|wanted| &wanted.name).collect();
        let nodes: HashSet<_> = self.nodes.iter().map(|node| node.meta.name()).collect();
        let has_nodes = |name| self.stored.nodes_below(name).iter().any(|it| nodes.contains(it));
        let mut stored = self.stored.iter().map(|hypernode| hypernode.meta.name());
        let deleted = stored.find(|name| !names.contains(name) && has_nodes(name));
        let change = deleted.map(|name| format!("delete {name}")).or_else(|| {
            let moved = self.moved_node(&wanted).filter(|_| graph.doubt == Some(Doubt::NoDefault));
            moved.map(|node| format!("move the Node {node} to another leaf"))
        })?;
        Some(format!(
            "it would {change}, and the file may be cut off, since {sign}. If the file is \
             complete, {remedy}"
        ))
    }

    fn moved_node<'w>(&self, wanted: &'w [naming::Wanted]) -> Option<&'w Text> {
        let leaves = self.stored.iter().filter(|hypernode| hypernode.tier == 1);
        let places = leaves.flat_map(|leaf| {
            leaf.exact_members(MemberKind::Node).map(|node| (node, leaf.meta.name()))
        });
        let places: HashMap<_, _> = places.collect();
        wanted.iter().filter(|wanted| wanted.tier == 1).find_map(|leaf| {
            leaf.members.iter().find(|node| places.get(node).is_some_and(|it| **it != leaf.name))
        })
    }

    /// Returns the existing Nodes that would lose a tier, each with its highest tier in the stored
    /// tree.
    pub(super) fn dropped(&self) -> Heights<'a> {
        let tiers = self.tiers("");
        let height = |node| tiers.iter().rev().find(|(_, tier)| tier.all.contains(node));
        let lost = tiers.values().flat_map(|tier| &tier.lost);
        lost.filter_map(|node| Some((*node, *height(node)?.0))).collect()
    }

    /// Returns the highest tier above each Node in the new tree.
    pub(super) fn heights(&self) -> Heights<'a> {
        self.roots("").into_iter().map(|(node, root)| (node, self.tree[root].tier)).collect()
    }

    fn sudden_loss(&self, stem: &str) -> Option<String> {
        let (number, Tier { all, lost }) =
            self.tiers(stem).into_iter().find(|(_, tier)| tier.lost.len() * 2 > tier.all.len())?;
        let (all, lost) = (all.len(), lost.len());
        Some(match (number, stem) {
            (1, "") => format!("it would drop {lost} of the tree's {all} Nodes"),
            (_, "") => format!("{lost} of {all} Nodes would lose tier {number}"),
            _ => format!("it would take {lost} of {all} Nodes out of {stem}{number}-*"),
        })
    }

    fn gradual_loss(&self, earlier: &Dropped) -> Option<String> {
        let heights = self.heights();
        let mut shrinking = self.tiers("").into_iter().filter(|(_, tier)| !tier.lost.is_empty());
        shrinking.find_map(|(number, Tier { mut all, mut lost })| {
            let names = self.nodes.iter().map(|node| node.meta.name());
            for name in names.filter(|name| earlier.height(name) >= number.max(1)) {
                all.insert(name);
                lost.extend(heights.get(name).is_none_or(|now| *now < number).then_some(name));
            }
            let (all, lost) = (all.len(), lost.len());
            (lost * 2 > all).then(|| match number {
                1 => format!("the tree would lack {lost} of the {all} Nodes that it recently had"),
                _ => format!(
                    "tier {number} would lack {lost} of the {all} Nodes that it recently had"
                ),
            })
        })
    }

    /// Returns the Nodes and losses of each stored tier. In both trees, only HyperNodes whose names
    /// start with `stem` are considered.
    fn tiers(&self, stem: &str) -> BTreeMap<u64, Tier<'a>> {
        let existing: HashSet<_> = self.nodes.iter().map(|node| node.meta.name()).collect();
        let roots = self.roots(stem);
        let mut tiers: BTreeMap<u64, Tier<'a>> = BTreeMap::new();
        for hypernode in self.stored.iter().filter(|ours| ours.meta.name().starts_with(stem)) {
            let mut nodes = self.stored.nodes_below(hypernode.meta.name());
            nodes.retain(|node| existing.contains(node));
            let tier = tiers.entry(hypernode.tier).or_default();
            if !self.accounts_for(hypernode, nodes.iter().filter_map(|node| roots.get(node))) {
                let is_lost = |node: &&Text| {
                    roots.get(node).is_none_or(|root| self.tree[*root].tier < hypernode.tier)
                };
                tier.lost.extend(nodes.iter().copied().filter(is_lost));
            }
            tier.all.extend(nodes);
        }
        tiers
    }

    /// Returns whether a HyperNode's losses are due to changed Nodes rather than to the layout.
    /// Nodes may have changed while no replica was running.
    ///
    /// `roots` yields the new root of each of the HyperNode's Nodes that stays in the tree.
    fn accounts_for<'r>(
        &self,
        hypernode: &HyperNode,
        roots: impl Iterator<Item = &'r usize>,
    ) -> bool {
        match self.layout {
            Layout::Labels(types) => types.describe(hypernode),
            // A fabric's tree ends at the tier that joins all its Nodes, so a higher tier is no
            // loss if the remaining Nodes still share one root.
            _ => hypernode.tier > 1 && roots.collect::<HashSet<_>>().len() <= 1,
        }
    }

    /// Returns, for each Node of the new tree, the index of the highest domain above it.
    fn roots(&self, stem: &str) -> HashMap<&'a Text, usize> {
        let mut root_of: Vec<_> = (0..self.tree.len()).collect();
        let mut roots = HashMap::new();
        for (at, domain) in self.tree.iter().enumerate().rev() {
            let root = root_of[at];
            domain.children.iter().for_each(|child| root_of[*child] = root);
            for node in domain.nodes.iter().filter(|_| domain.prefix.starts_with(stem)) {
                let highest = roots.entry(node).or_insert(root);
                *highest = std::cmp::max_by_key(*highest, root, |root| self.tree[*root].tier);
            }
        }
        roots
    }
}
