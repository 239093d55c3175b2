//! Whether a pod may be evicted for a taint, and whether its eviction is overdue.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use shared_informers::records::{Node, Pod, Taint, TaintEviction, Toleration};

use super::{
    autonomy::{Autonomy, is_protected, moves_with_its_pool},
    tolerations::OUTAGE_TAINTS,
};

#[derive(Clone, Copy, Default)]
pub(super) struct Liveness {
    pub(super) node_is_alive: bool,
    /// Too few of the nodes in the pool are alive, now or at some time within the last timeout.
    pub(super) pool_is_cut_off: bool,
}

/// What keeps a pod on a node that is down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shield {
    AutonomousNode,
    OwnAnnotation,
    /// The node is autonomous for this long.
    Duration(Duration),
    /// It is not known whether the node and its pool are alive.
    Doubt,
    NodeAlive,
    PoolDown,
}

pub(super) fn is_outage(taint: &Taint) -> bool {
    OUTAGE_TAINTS.iter().any(|(key, _)| taint.key == *key)
}

/// Whether the pod must be evicted for a `NoExecute` taint other than those of an outage.
pub(super) fn is_wanted_off(pod: &Pod, taints: &[Taint], now: Timestamp) -> bool {
    let mut others = taints.iter().filter(|taint| !is_outage(taint));
    others.any(|taint| time_tolerated(pod, taint, now).is_some_and(|left| !left.is_positive()))
}

/// Returns why the eviction must be denied, or `None` to allow it.
///
/// `taints` are the node's `NoExecute` taints. `liveness` is `None` if it is unknown.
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
    // Evictions wait in a queue, and may well arrive after the node is back.
    let Some(down_since) = down_since(taints, now) else {
        return Some(format!(
            "node {} has no taint that calls for this eviction",
            node.meta.name()
        ));
    };
    shield(pod, node, down_since, liveness, now).map(|shield| shield.describe(node))
}

/// When the first of an outage's taints was added, if there is one.
pub(super) fn down_since(taints: &[Taint], now: Timestamp) -> Option<Timestamp> {
    taints.iter().filter(|taint| is_outage(taint)).map(|it| it.time_added.unwrap_or(now)).min()
}

/// What keeps a pod on a node that is down, if anything does.
pub(super) fn shield(
    pod: &Pod,
    node: &Node,
    down_since: Timestamp,
    liveness: Option<Liveness>,
    now: Timestamp,
) -> Option<Shield> {
    let down_for = Duration::try_from(now.duration_since(down_since)).unwrap_or_default();
    match (Autonomy::of_node(node), Autonomy::of_pod(pod, None), liveness) {
        (Autonomy::Unlimited, ..) => Some(Shield::AutonomousNode),
        (_, Some(Autonomy::Unlimited), _) => Some(Shield::OwnAnnotation),
        (Autonomy::For(duration), ..) if down_for < duration => Some(Shield::Duration(duration)),
        _ if !moves_with_its_pool(pod) => None,
        (.., None) => Some(Shield::Doubt),
        (.., Some(Liveness { node_is_alive: true, .. })) => Some(Shield::NodeAlive),
        (.., Some(Liveness { pool_is_cut_off: true, .. })) => Some(Shield::PoolDown),
        _ => None,
    }
}

impl Shield {
    fn describe(self, node: &Node) -> String {
        let name = node.meta.name();
        match self {
            Self::AutonomousNode => format!("node {name} is autonomous"),
            Self::OwnAnnotation => {
                format!("the pod is bound to node {name} by its autonomy annotation")
            }
            Self::Duration(duration) => {
                format!("node {name} is autonomous for {duration:?}, and that time has not passed")
            }
            Self::Doubt => format!(
                "the state of node {name} is in doubt: the manager's cache of Nodes or Leases is \
                 stale"
            ),
            Self::NodeAlive => format!("node {name} is alive: its Lease is being renewed"),
            Self::PoolDown => format!(
                "too few nodes in the pool of node {name} are alive, so its link is down or has \
                 only just returned"
            ),
        }
    }
}

/// Returns how much longer a pod tolerates its node's `NoExecute` taints. Returns `None` if it
/// tolerates them forever, or if Kubernetes has not tried to evict it.
pub(super) fn time_until_overdue(
    pod: &Pod,
    taints: &[Taint],
    now: Timestamp,
) -> Option<SignedDuration> {
    let was_attempted = pod.is_live() && pod.taint_eviction != TaintEviction::None;
    time_until_evicted(pod, &pod.tolerations, taints, now).filter(|_| was_attempted)
}

/// Returns how long until Kubernetes evicts a pod with these tolerations, or `None` for never.
pub(super) fn time_until_evicted(
    pod: &Pod,
    tolerations: &[Toleration],
    taints: &[Taint],
    now: Timestamp,
) -> Option<SignedDuration> {
    taints
        .iter()
        .filter_map(|it| time_left(seconds_tolerated(tolerations, it)?, pod, it, now))
        .min()
}

/// Whether Kubernetes would have evicted the pod for an outage by now, on the tolerations that it
/// had before autonomy.
pub(super) fn is_due_for_outage(pod: &Pod, taints: &[Taint], now: Timestamp) -> bool {
    OUTAGE_TAINTS.iter().any(|(key, annotation)| {
        let Some(taint) = taints.iter().find(|taint| taint.key == *key) else { return false };
        let left = match pod.annotations.get(annotation).and_then(|saved| saved.parse().ok()) {
            Some(seconds) => time_left(seconds, pod, taint, now),
            None => time_tolerated(pod, taint, now),
        };
        left.is_some_and(|left| !left.is_positive())
    })
}

/// Returns the time left on a toleration, or `None` if it has no limit or its end is unknown.
fn time_tolerated(pod: &Pod, taint: &Taint, now: Timestamp) -> Option<SignedDuration> {
    time_left(seconds_tolerated(&pod.tolerations, taint)?, pod, taint, now)
}

/// Returns for how many seconds the taint is tolerated, or `None` if there is no limit.
pub(super) fn seconds_tolerated(tolerations: &[Toleration], taint: &Taint) -> Option<i64> {
    let toleration = tolerations.iter().find(|toleration| toleration.matches(taint));
    toleration.map_or(Some(0), |toleration| toleration.toleration_seconds)
}

fn time_left(seconds: i64, pod: &Pod, taint: &Taint, now: Timestamp) -> Option<SignedDuration> {
    if seconds <= 0 {
        return Some(SignedDuration::ZERO);
    }
    let since = taint.time_added?.as_second().max(pod.created.into());
    Some(SignedDuration::from_secs(since.saturating_add(seconds).saturating_sub(now.as_second())))
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::pod;
    use serde_json::json;

    use super::*;
    use crate::kinds::PODS;

    #[test]
    fn an_eviction_is_due_when_the_toleration_from_before_autonomy_has_run_out() {
        let (key, annotation) = OUTAGE_TAINTS[1];
        let tainted: Timestamp = "2025-06-01T00:00:00Z".parse().unwrap();
        let mut taint = Taint::new(key, "", "NoExecute");
        taint.time_added = Some(tainted);
        let tolerating = |seconds: Option<u32>| {
            let toleration = json!({"operator": "Exists", "tolerationSeconds": seconds});
            pod("p").of_kind(PODS).spec(&json!({"tolerations": [toleration]}))
        };
        for (pod, expected) in [
            (tolerating(Some(300)), [false, true]),
            (tolerating(None).annotation(annotation, "300"), [false, true]),
            (tolerating(None), [false, false]),
        ] {
            let is_due = |after| {
                let now = tainted + SignedDuration::from_secs(after);
                is_due_for_outage(&pod.build(), std::slice::from_ref(&taint), now)
            };
            assert_eq!([299, 300].map(is_due), expected, "{}", pod.json());
        }
    }
}
