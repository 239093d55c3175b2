//! Tracks the Nodes that recently lost a tier, so that several small losses can add up to a hold.
//!
//! The list is stored in an annotation on one of the source's HyperNodes, where the next leader
//! finds it. A tree that has not shrunk has no such annotation.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use controllers_framework::{Change, Plan};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use shared_informers::{
    Text,
    records::{HyperNode, Node},
};

use super::{super::sources::StoredTree, naming::short_hash};
use crate::kinds::keys;

/// How long losses are remembered, counted from the last loss or hold.
const REMEMBER_FOR: SignedDuration = SignedDuration::from_hours(24);
const RENEW_AFTER: Duration = Duration::from_secs(3600);
/// Keeps the list within the 256 KiB that Kubernetes allows for an object's annotations.
const MOST_NODES: usize = 16_000;

/// The highest tier above each Node.
pub(super) type Heights<'a> = HashMap<&'a Text, u64>;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Dropped {
    at: Timestamp,
    /// The highest tier that each Node had. The key is a hash, because names may be too long to
    /// store.
    nodes: BTreeMap<String, u64>,
}

fn record_on(hypernode: &HyperNode) -> Option<&Text> {
    hypernode.annotations.get(keys::DROPPED_NODES)
}

impl Dropped {
    pub(super) fn read(stored: &StoredTree<'_>, now: Timestamp) -> Self {
        let texts = stored.iter().filter_map(|hypernode| record_on(hypernode));
        let records = texts.filter_map(|text| serde_json::from_str::<Self>(text).ok());
        let mut all = Self::default();
        for record in records.filter(|record| now.duration_since(record.at) < REMEMBER_FOR) {
            all.at = all.at.max(record.at);
            all.nodes.extend(record.nodes);
        }
        all
    }

    /// Returns the highest tier that a Node recently had, or 0 if it has lost none.
    pub(super) fn height(&self, node: &str) -> u64 {
        if self.nodes.is_empty() {
            return 0;
        }
        self.nodes.get(&short_hash(node)).copied().unwrap_or_default()
    }

    /// Adds losses, and returns whether any of them is new. If so, it also forgets deleted Nodes.
    pub(super) fn add(
        &mut self,
        dropped: &Heights<'_>,
        nodes: &[Arc<Node>],
        now: Timestamp,
    ) -> bool {
        if dropped.iter().all(|(node, height)| self.height(node) >= *height) {
            return false;
        }
        let kept = nodes.iter().map(|node| node.meta.name()).filter_map(|name| {
            let height = self.height(name).max(dropped.get(name).copied().unwrap_or_default());
            (height > 0).then(|| (short_hash(name), height))
        });
        *self = Self { at: now, nodes: kept.collect() };
        true
    }

    pub(super) fn forget_restored(&mut self, heights: &Heights<'_>) {
        for (node, height) in heights {
            if (1..=*height).contains(&self.height(node)) {
                self.nodes.remove(&short_hash(node));
            }
        }
    }

    /// Renews the timestamp, so that a hold does not end merely because the list expires.
    pub(super) fn renew(&mut self, now: Timestamp) {
        if now.duration_since(self.at).unsigned_abs() >= RENEW_AFTER {
            self.at = now;
        }
    }

    /// Adds writes to `plan` that store the list on a HyperNode which the plan does not delete. The
    /// list is written before any Node is removed.
    pub(super) fn store(self, stored: &StoredTree<'_>, frozen: &HashSet<Text>, plan: &mut Plan) {
        let deletions = plan.changes().filter(|change| change.verb() == "delete");
        let deleted: HashSet<_> = deletions.map(|change| change.key().name.clone()).collect();
        let is_lasting = |name: &Text| !deleted.contains(name) && !frozen.contains(name);
        let mut lasting: Vec<_> =
            stored.iter().filter(|ours| is_lasting(ours.meta.name())).collect();
        lasting.sort_by_key(|ours| (record_on(ours).is_none(), Reverse(ours.tier)));
        let mut lasting = lasting.into_iter();

        let annotate = |hypernode: &HyperNode, text: Option<String>, reason: &str| {
            let patch = json!({"metadata": {"annotations": {keys::DROPPED_NODES: text}}});
            Change::patch(&hypernode.meta, patch, reason)
        };
        if !self.nodes.is_empty()
            && let Some(carrier) = lasting.next()
        {
            let reason = format!("{} Nodes of its source recently lost a tier", self.nodes.len());
            let nodes = self.nodes.into_iter().take(MOST_NODES).collect();
            let text = json!(Self { nodes, ..self }).to_string();
            if !carrier.annotations.has(keys::DROPPED_NODES, &text) {
                plan.prepend([annotate(carrier, Some(text), &reason)]);
            }
            plan.recheck_in(RENEW_AFTER);
        }
        let outdated = lasting.filter(|ours| record_on(ours).is_some());
        plan.then(
            outdated.map(|ours| annotate(ours, None, "its list of dropped Nodes is out of date")),
        );
    }
}
