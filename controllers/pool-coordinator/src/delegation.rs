//! Handles delegated heartbeats. A node whose Lease is renewed by a peer is still running, but
//! cannot receive new pods.

use std::time::Duration;

use controllers_framework::{Change, Plan, taints};
use jiff::Timestamp;
use serde_json::json;
use shared_informers::records::{Node, Readiness, Taint};

use super::heartbeats::Heartbeat;

pub(super) const UNSCHEDULABLE: &str = "node.openyurt.io/unschedulable";
pub(super) const RENEWALS_BEFORE_TAINT: u32 = 4;

/// Plans the node's taint and `Ready` condition. `watched` is the current time on the clock that
/// heartbeats use, `Store::time_watched`.
pub(super) fn plan(
    node: &Node,
    heartbeat: Option<Heartbeat>,
    watched: Duration,
    now: Timestamp,
) -> Plan {
    let mut plan = Plan::default();
    let Some(heartbeat) = heartbeat.filter(|heartbeat| heartbeat.delegated_renewals > 0) else {
        plan.then(taints::remove(node, UNSCHEDULABLE, "its heartbeat is no longer delegated"));
        return plan;
    };
    // A restart resets the count, but an existing taint shows that it had been reached.
    if heartbeat.delegated_renewals < RENEWALS_BEFORE_TAINT && !node.has_taint(UNSCHEDULABLE) {
        return plan;
    }
    plan.then(taints::add(
        node,
        &Taint::new(UNSCHEDULABLE, "true", "NoSchedule"),
        "a peer renews its Lease",
    ));

    // Kubernetes may notice before we do that the renewals have stopped. So its `Unknown` is
    // overruled only by a renewal that came after the condition changed.
    let is_renewed_since =
        heartbeat.seen_changing.is_some_and(|seen| Some(seen) >= node.readiness_since);
    if node.readiness == Readiness::Unknown && heartbeat.is_alive(watched) && is_renewed_since {
        let condition = json!({
            "type": "Ready",
            "status": "True",
            "reason": "NodeDelegateLease",
            "message": "A peer in the node's pool renews its Lease.",
            "lastTransitionTime": format!("{now:.0}"),
        });
        plan.then([Change::patch_condition(
            &node.meta,
            condition,
            "it is Ready for as long as a peer renews its Lease",
        )]);
    }
    plan
}
