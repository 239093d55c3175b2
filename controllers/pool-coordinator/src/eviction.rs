//! Whether a pod may be evicted for a taint, and whether its eviction is overdue.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use shared_informers::records::{Node, Pod, Taint, TaintEviction};

use super::{
    autonomy::{Autonomy, is_protected, moves_with_its_pool},
    tolerations::OUTAGE_TAINTS,
};

#[derive(Clone, Copy, Default)]
pub(super) struct Liveness {
    pub(super) node_is_alive: bool,
    /// Too little of the node's pool is alive, or was within the last timeout.
    pub(super) pool_is_cut_off: bool,
}

fn is_outage(taint: &Taint) -> bool {
    OUTAGE_TAINTS.iter().any(|(key, _)| taint.key == *key)
}

/// Whether one of a node's `NoExecute` taints, other than an outage's, calls for the pod to go.
pub(super) fn is_wanted_off(pod: &Pod, taints: &[Taint], now: Timestamp) -> bool {
    let mut others = taints.iter().filter(|taint| !is_outage(taint));
    others.any(|taint| time_tolerated(pod, taint, now).is_some_and(|left| !left.is_positive()))
}

/// Why the eviction must be denied, if there is a reason. `taints` are the node's `NoExecute` ones,
/// and `liveness` is `None` if it is in doubt.
pub(super) fn objection(
    pod: &Pod,
    node: &Node,
    taints: &[Taint],
    liveness: Option<Liveness>,
    now: Timestamp,
) -> Option<String> {
    if !pod.is_live() || !is_protected(pod, Some(node)) || is_wanted_off(pod, taints, now) {
        return None;
    }
    let name = node.meta.name();
    let outages = taints.iter().filter(|taint| is_outage(taint));
    // Evictions wait in a queue, and may well arrive after the node is back.
    let Some(down_since) = outages.map(|taint| taint.time_added.unwrap_or(now)).min() else {
        return Some(format!("node {name} has no taint that calls for this eviction"));
    };
    let down_for = Duration::try_from(now.duration_since(down_since)).unwrap_or_default();
    match (Autonomy::of_node(node), Autonomy::of_pod(pod, None), liveness) {
        (Autonomy::Unlimited, ..) => Some(format!("node {name} is autonomous")),
        (_, Some(Autonomy::Unlimited), _) => {
            Some(format!("the pod is bound to node {name} by its autonomy annotation"))
        }
        (Autonomy::For(duration), ..) if down_for < duration => {
            Some(format!("node {name} is autonomous for {duration:?}, which have not passed"))
        }
        _ if !moves_with_its_pool(pod) => None,
        (.., None) => Some(format!("the state of node {name} is in doubt: the stores are stale")),
        (.., Some(Liveness { node_is_alive: true, .. })) => {
            Some(format!("node {name} is alive: its Lease is being renewed"))
        }
        (.., Some(Liveness { pool_is_cut_off: true, .. })) => Some(format!(
            "too little of the pool of node {name} is alive, so its link is down or just returning"
        )),
        _ => None,
    }
}

/// For a pod that Kubernetes has tried to evict: how long it still tolerates its node's `NoExecute`
/// taints. `None` if there is no such attempt, or no end to that.
pub(super) fn time_until_overdue(
    pod: &Pod,
    taints: &[Taint],
    now: Timestamp,
) -> Option<SignedDuration> {
    let was_attempted = pod.is_live() && pod.taint_eviction != TaintEviction::None;
    taints
        .iter()
        .filter(|_| was_attempted)
        .filter_map(|taint| time_tolerated(pod, taint, now))
        .min()
}

/// What is left of a toleration. `None` is for ever, which is also the answer when in doubt.
fn time_tolerated(pod: &Pod, taint: &Taint, now: Timestamp) -> Option<SignedDuration> {
    let toleration = pod.tolerations.iter().find(|toleration| toleration.matches(taint));
    let seconds = toleration.map_or(Some(0), |toleration| toleration.toleration_seconds)?;
    if seconds <= 0 {
        return Some(SignedDuration::ZERO);
    }
    let since = taint.time_added?.as_second().max(pod.created.into());
    Some(SignedDuration::from_secs(since.saturating_add(seconds).saturating_sub(now.as_second())))
}
