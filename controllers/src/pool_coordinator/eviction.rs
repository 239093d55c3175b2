//! Whether a pod may be evicted for a taint, and whether its eviction is overdue.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use shared_informers::records::{Node, Pod, Taint, TaintEviction};

use super::{
    autonomy::{Autonomy, moves_with_its_pool},
    tolerations::OUTAGE_TAINTS,
};

#[derive(Clone, Copy, Default)]
pub(super) struct Liveness {
    pub(super) node_is_alive: bool,
    /// Too little of the node's pool is alive, or was within the last timeout.
    pub(super) pool_is_cut_off: bool,
}

fn evicting_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints.iter().filter(|taint| taint.effect == "NoExecute")
}

/// Why the eviction must be denied, if there is a reason.
pub(super) fn objection(
    pod: &Pod,
    node: &Node,
    liveness: Liveness,
    now: Timestamp,
) -> Option<String> {
    let is_outage = |taint: &&Taint| OUTAGE_TAINTS.iter().any(|(key, _)| taint.key == *key);
    let (outages, others): (Vec<_>, Vec<_>) = evicting_taints(node).partition(is_outage);
    let is_wanted_off = others
        .iter()
        .any(|taint| time_tolerated(pod, taint, now).is_some_and(|left| !left.is_positive()));
    if !pod.is_live() || outages.is_empty() || is_wanted_off {
        return None;
    }
    let name = node.meta.name();
    let down_since = outages.iter().filter_map(|taint| taint.time_added).min().unwrap_or(now);
    let down_for = Duration::try_from(now.duration_since(down_since)).unwrap_or_default();
    match (Autonomy::of_node(node), Autonomy::of_pod(pod, None)) {
        (Autonomy::Unlimited, _) => Some(format!("node {name} is autonomous")),
        (_, Some(Autonomy::Unlimited)) => {
            Some(format!("the pod is bound to node {name} by its autonomy annotation"))
        }
        (Autonomy::For(duration), _) if down_for < duration => {
            Some(format!("node {name} is autonomous for {duration:?}, which have not passed"))
        }
        _ if !moves_with_its_pool(pod) => None,
        _ if liveness.node_is_alive => {
            Some(format!("node {name} is alive: its Lease is being renewed"))
        }
        _ if liveness.pool_is_cut_off => Some(format!(
            "too little of the pool of node {name} is alive, so its link is down or just returning"
        )),
        _ => None,
    }
}

/// For a pod that Kubernetes has tried to evict: how long it still tolerates its node's taints.
/// `None` if there is no such attempt, or no end to that.
pub(super) fn time_until_overdue(pod: &Pod, node: &Node, now: Timestamp) -> Option<SignedDuration> {
    let was_attempted = pod.is_live() && pod.taint_eviction != TaintEviction::None;
    evicting_taints(node)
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
