//! Decides the writes for one source, as a pure function of the cluster's objects.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use controllers_framework::Plan;
use jiff::Timestamp;
use shared_informers::{
    Meta, Text,
    records::{HyperNode, MemberKind, Node},
};

use super::{
    super::sources::{Domain, Layout, StoredTree, ambiguity_remark},
    config::Entry,
    dropped::Dropped,
    guard::Comparison,
    naming::{self, Wanted},
    rewrite,
};

/// Everything that a decision depends on, apart from the HyperNodes and the Nodes.
pub(super) struct Inputs<'a> {
    pub(super) entry: &'a Entry,
    pub(super) config_map: &'a Meta,
    /// The layout from the current configuration, or from the last successful read of the fabric.
    pub(super) newest: Option<Arc<Layout>>,
    /// The layout that was last accepted.
    pub(super) accepted: Option<Arc<Layout>>,
    /// The HyperNodes whose writes were refused.
    pub(super) frozen: HashSet<Text>,
    pub(super) now: Timestamp,
}

#[derive(Default)]
pub(super) struct Decision {
    /// The layout to apply. If it is `None`, the HyperNodes stay as they are.
    pub(super) layout: Option<Arc<Layout>>,
    pub(super) is_held: bool,
    pub(super) tree: Vec<Domain>,
    pub(super) plan: Plan,
    /// The Nodes that the plan removes from a HyperNode, directly or along with their leaf.
    pub(super) displaced: BTreeSet<Text>,
    /// Whether existing Nodes lose a tier. Deciding whether to hold such a layout depends on every
    /// Node, so all of them must be read live.
    pub(super) shrinks: bool,
}

impl Inputs<'_> {
    pub(super) fn decide(&self, existing: &[Arc<HyperNode>], nodes: &[Arc<Node>]) -> Decision {
        let Self { entry, config_map, frozen, now, .. } = self;
        let source = entry.source;
        let stored = StoredTree::of(source, existing);
        let mut dropped = Dropped::read(&stored, *now);

        let unjudged = self.newest.as_ref().filter(|_| self.newest != self.accepted);
        let objection = unjudged.and_then(|layout| {
            let tree = &layout.tree(source, nodes);
            Comparison { layout, tree, stored: &stored, existing, nodes }.objection(entry, &dropped)
        });
        let layout = match objection {
            Some(_) => self.accepted.clone().or_else(|| self.recover(&stored)),
            None => self.newest.clone().or_else(|| self.accepted.clone()),
        };
        let mut decision = Decision { is_held: objection.is_some(), ..Decision::default() };

        if let Some(layout) = &layout {
            let tree = layout.tree(source, nodes);
            let wanted = naming::name(source, &tree, existing);
            let mut plan = rewrite::plan(source, wanted.clone(), existing, frozen, config_map);
            decision.displaced = displaced(&plan, &wanted, &stored);

            let comparison = Comparison { layout, tree: &tree, stored: &stored, existing, nodes };
            if entry.allow_shrink {
                dropped = Dropped::default();
            } else if plan.changes().next().is_some() {
                decision.shrinks = dropped.add(&comparison.dropped(), nodes, *now);
            }
            dropped.forget_restored(&comparison.heights());
            if decision.is_held {
                dropped.renew(*now);
            }
            dropped.store(&stored, frozen, &mut plan);
            (decision.tree, decision.plan) = (tree, plan);
        }
        decision.layout = layout;
        if let Some(objection) = objection {
            let message = format!("the update from source {source} is held: {objection}");
            decision.plan.warn(config_map, "DiscoveryHeld", message);
        }
        self.add_remarks(&mut decision, nodes);
        decision
    }

    /// Reconstructs the layout that produced the stored tree. This is needed if a hold began before
    /// this replica became the leader.
    fn recover(&self, stored: &StoredTree<'_>) -> Option<Arc<Layout>> {
        Some(Arc::new(match self.newest.as_deref()? {
            Layout::Labels(types) => Layout::Labels(types.recover(stored)?),
            _ => Layout::Stored(stored.snapshot()),
        }))
    }

    fn add_remarks(&self, Decision { layout, tree, plan, .. }: &mut Decision, nodes: &[Arc<Node>]) {
        if nodes.is_empty() {
            return;
        }
        let source = self.entry.source;
        if let Some(Layout::Labels(types)) = self.newest.as_deref() {
            let missing = Vec::from_iter(types.missing_labels(nodes)).join(", ");
            if !missing.is_empty() {
                let message = format!("source {source} uses labels that no Node has: {missing}");
                plan.warn(self.config_map, "LabelNotFound", message);
            }
        }
        if tree.is_empty() && matches!(layout.as_deref(), Some(Layout::Fabric(_))) {
            let message = format!("no host name from source {source} matches a Node");
            plan.warn(self.config_map, "NoNodeFound", message);
        }
        if let Some(remark) = ambiguity_remark(tree) {
            plan.warn(self.config_map, "AmbiguousLeaf", format!("source {source}: {remark}"));
        }
    }
}

fn displaced(plan: &Plan, wanted: &[Wanted], stored: &StoredTree<'_>) -> BTreeSet<Text> {
    let wanted: HashMap<_, _> = wanted.iter().map(|wanted| (&wanted.name, wanted)).collect();
    let mut nodes = BTreeSet::new();
    for change in plan.changes() {
        let name = &change.key().name;
        let Some(current) = stored.get(name) else { continue };
        let staying = wanted.get(name).filter(|_| change.verb() != "delete");
        let leaving = |kind| {
            let members = current.exact_members(kind);
            members.filter(move |member| staying.is_none_or(|to| !to.members.contains(*member)))
        };
        let below = leaving(MemberKind::HyperNode).flat_map(|child| stored.nodes_below(child));
        nodes.extend(leaving(MemberKind::Node).chain(below).cloned());
    }
    nodes
}
