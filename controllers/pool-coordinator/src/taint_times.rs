//! Tracks when each `NoExecute` taint was added.
//!
//! `kubectl taint` writes no time. Like Kubernetes, the manager then counts a toleration from when
//! it first saw the taint.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use shared_informers::{
    Text,
    records::{Node, Taint},
};

/// Kubernetes may have seen the taint a moment before we did.
const HEAD_START: SignedDuration = SignedDuration::from_secs(1);

/// The `NoExecute` taints of each Node that has any.
#[derive(Default)]
pub(super) struct TaintTimes(HashMap<Text, Vec<Taint>>);

impl TaintTimes {
    pub(super) fn observe(&mut self, node: &Node, now: Timestamp) {
        let mut taints = self.evicting_taints(node);
        for taint in &mut taints {
            taint.time_added.get_or_insert(now - HEAD_START);
        }
        if taints.is_empty() {
            self.forget(node.meta.name());
        } else {
            self.0.insert(node.meta.name().clone(), taints);
        }
    }

    pub(super) fn forget(&mut self, node: &str) {
        self.0.remove(node);
    }

    /// Returns a Node's `NoExecute` taints. A taint lacks a time only if it was not observed yet.
    pub(super) fn evicting_taints(&self, node: &Node) -> Vec<Taint> {
        let known = self.0.get(node.meta.name()).map_or(&[][..], Vec::as_slice);
        let with_time = |mut taint: Taint| {
            let same = known.iter().find(|it| (&it.key, &it.value) == (&taint.key, &taint.value));
            taint.time_added = taint.time_added.or_else(|| same?.time_added);
            taint
        };
        node.taints
            .iter()
            .filter(|taint| taint.effect == "NoExecute")
            .cloned()
            .map(with_time)
            .collect()
    }
}
