//! A source's HyperNodes as stored in the cluster. They are the only state that survives a restart.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use shared_informers::{
    Text,
    records::{HyperNode, MemberKind, Node},
};

use super::{Domain, Source};

/// The HyperNodes that a source owns. Anyone may have edited them, so they may not form a tree.
pub(crate) struct StoredTree<'a> {
    source: Source,
    by_name: BTreeMap<&'a Text, &'a HyperNode>,
}

/// A stored tree used as a layout. Its Nodes can leave and return, but new Nodes cannot be placed.
#[derive(Debug, PartialEq)]
pub(crate) struct Snapshot(Vec<Domain>);

impl<'a> StoredTree<'a> {
    pub(crate) fn of(source: Source, existing: &'a [Arc<HyperNode>]) -> Self {
        let ours = existing.iter().filter(|hypernode| source.owns(hypernode));
        Self { source, by_name: ours.map(|ours| (ours.meta.name(), &**ours)).collect() }
    }

    /// Returns the HyperNodes, sorted by name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &'a HyperNode> {
        self.by_name.values().copied()
    }

    pub(crate) fn get(&self, name: &Text) -> Option<&'a HyperNode> {
        self.by_name.get(name).copied()
    }

    /// The names of the Nodes anywhere below a HyperNode, whether or not they exist.
    pub(crate) fn nodes_below(&self, top: &Text) -> Vec<&'a Text> {
        let (mut nodes, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![top]);
        while let Some(name) = pending.pop() {
            if let Some(hypernode) = self.get(name).filter(|_| seen.insert(name)) {
                nodes.extend(hypernode.exact_members(MemberKind::Node));
                pending.extend(hypernode.exact_members(MemberKind::HyperNode));
            }
        }
        nodes
    }

    /// Converts the tree to a layout. A member that is listed twice stays with its first HyperNode.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let mut bottom_up: Vec<_> = self.iter().collect();
        bottom_up.sort_by_key(|hypernode| hypernode.tier);
        let (mut tree, mut placed, mut roots) = (Vec::new(), HashSet::new(), HashMap::new());
        for hypernode in bottom_up {
            let (name, tier) = (hypernode.meta.name(), hypernode.tier);
            let (prefix, identity) = (self.source.prefix(tier), name.to_string());
            let mut domain = Domain { tier, prefix, identity, ..Domain::default() };
            if tier == 1 {
                let nodes = hypernode.exact_members(MemberKind::Node);
                domain.nodes = nodes.filter(|node| placed.insert(*node)).cloned().collect();
                domain.nodes.sort();
            } else {
                let children = hypernode.exact_members(MemberKind::HyperNode);
                domain.children = children.filter_map(|child| roots.remove(child)).collect();
            }
            roots.insert(name, tree.len());
            tree.push(domain);
        }
        Snapshot(tree)
    }
}

impl Snapshot {
    pub(super) fn tree(&self, nodes: &[Arc<Node>]) -> Vec<Domain> {
        let existing: HashSet<_> = nodes.iter().map(|node| node.meta.name()).collect();
        let (mut tree, mut positions) = (Vec::new(), Vec::<Option<usize>>::new());
        for mut domain in self.0.iter().cloned() {
            domain.nodes.retain(|node| existing.contains(node));
            domain.children = domain.children.iter().filter_map(|at| positions[*at]).collect();
            let has_members = !domain.nodes.is_empty() || !domain.children.is_empty();
            positions.push(has_members.then_some(tree.len()));
            tree.extend(has_members.then_some(domain));
        }
        tree
    }
}
