//! A node whose Lease a peer renews is running, but cannot be given pods.

use std::time::Duration;

use controllers_framework::{Change, Plan, taints};
use jiff::Timestamp;
use serde_json::json;
use shared_informers::records::{Node, Readiness, Taint};

use super::heartbeats::Heartbeat;

pub(super) const UNSCHEDULABLE: &str = "node.openyurt.io/unschedulable";
pub(super) const RENEWALS_BEFORE_TAINT: u32 = 4;

/// `watched` is the time on the heartbeat's own clock.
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
    // The taint carries the count over a restart.
    if heartbeat.delegated_renewals < RENEWALS_BEFORE_TAINT && !node.has_taint(UNSCHEDULABLE) {
        return plan;
    }
    plan.then(taints::add(
        node,
        &Taint::new(UNSCHEDULABLE, "true", "NoSchedule"),
        "a peer renews its Lease",
    ));

    // Only a renewal since then overrules Kubernetes, which may have seen them stop before we do.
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
