//! A typo can be valid, so a new layout must look plausible before it is followed.

use std::{collections::HashSet, sync::Arc};

use shared_informers::records::{HyperNode, MemberKind, Node};

use super::{super::sources::Layout, config::Entry};

/// Why a new layout should not be followed, if there is a reason.
pub(super) fn objection(
    entry: &Entry,
    layout: &Layout,
    existing: &[Arc<HyperNode>],
    nodes: &[Arc<Node>],
) -> Option<String> {
    if let Layout::Labels(types) = layout
        && let Some(problem) = types.cut_short(nodes)
    {
        return Some(format!("line {}: {problem}", entry.line));
    }
    let tree = layout.tree(entry.source, nodes);
    let staying: HashSet<_> = tree.iter().flat_map(|domain| &domain.nodes).collect();
    let alive: HashSet<_> = nodes.iter().map(|node| node.meta.name()).collect();
    let (mut placed, mut dropped) = (HashSet::new(), HashSet::new());
    for leaf in existing.iter().filter(|hypernode| entry.source.owns(hypernode)) {
        // If the layout still describes this leaf, it is the Nodes that changed, perhaps while no
        // replica was running.
        let is_described = matches!(layout, Layout::Labels(types) if types.describe(leaf));
        for name in leaf.exact_members(MemberKind::Node).filter(|name| alive.contains(name)) {
            placed.insert(name);
            if !is_described && !staying.contains(name) {
                dropped.insert(name);
            }
        }
    }
    let (placed, dropped) = (placed.len(), dropped.len());
    (dropped * 2 > placed && !entry.allow_shrink).then(|| {
        format!(
            "it would drop {dropped} of its {placed} Nodes. If that is right, add \
            allowShrink: true to its entry"
        )
    })
}
