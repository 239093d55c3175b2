//! Reads the autonomy that users ask for with OpenYurt's annotations.

use std::time::Duration;

use controllers_framework::{Plan, input::go_duration};
use shared_informers::{
    Text,
    records::{Node, Pod, TaintEviction},
};

use super::tolerations::OUTAGE_TAINTS;
use crate::kinds::keys;

pub(super) fn pool_of(node: &Node) -> Option<Text> {
    node.labels.get(keys::POOL).filter(|pool| !pool.is_empty()).cloned()
}

/// For how long pods stay on a node that is cut off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Autonomy {
    Off,
    For(Duration),
    Unlimited,
    /// The duration cannot be parsed, so the tolerations of the node's pods must not change.
    Unreadable,
}

impl Autonomy {
    pub(super) fn of_node(node: &Node) -> Self {
        if node.annotations.has(keys::NODE_AUTONOMY, "true")
            || node.annotations.has(keys::NODE_BINDING, "true")
        {
            return Self::Unlimited;
        }
        match node.annotations.get(keys::NODE_AUTONOMY_DURATION).map(|text| go_duration(text)) {
            None => Self::Off,
            Some(Ok(Some(duration))) => Self::For(duration),
            Some(Ok(None)) => Self::Unlimited,
            Some(Err(_)) => Self::Unreadable,
        }
    }

    /// Returns the pod's autonomy, or `None` if it depends on the Node and `node` is `None`.
    pub(super) fn of_pod(pod: &Pod, node: Option<&Node>) -> Option<Self> {
        if pod.annotations.has(keys::POD_AUTONOMY, "node") {
            Some(Self::Unlimited)
        } else {
            node.map(Self::of_node)
        }
    }
}

pub(super) fn moves_with_its_pool(pod: &Pod) -> bool {
    pod.annotations.has(keys::POD_AUTONOMY, "pool")
}

/// Whether a `pool` pod lacks the protection that it asked for, since its node is in no pool.
pub(super) fn lacks_a_pool(pod: &Pod, node: &Node) -> bool {
    pod.is_live()
        && moves_with_its_pool(pod)
        && pool_of(node).is_none()
        && Autonomy::of_node(node) != Autonomy::Unlimited
}

/// Whether anyone has asked to keep the pod on its node. All others are left to Kubernetes.
pub(super) fn is_protected(pod: &Pod, node: Option<&Node>) -> bool {
    pod.annotations.get(keys::POD_AUTONOMY).is_some() || node.is_some_and(is_autonomous)
}

pub(super) fn is_autonomous(node: &Node) -> bool {
    Autonomy::of_node(node) != Autonomy::Off
}

/// Whether a pod may need this controller even on a node that is not autonomous.
pub(super) fn is_marked(pod: &Pod) -> bool {
    let mut annotations =
        OUTAGE_TAINTS.iter().map(|(_, annotation)| *annotation).chain([keys::POD_AUTONOMY]);
    pod.taint_eviction != TaintEviction::None
        || annotations.any(|key| pod.annotations.get(key).is_some())
}

pub(super) fn warn_of_node(node: &Node, plan: &mut Plan) {
    if Autonomy::of_node(node) == Autonomy::Unreadable {
        let message = format!(
            "{} is not a duration such as 30m or 24h, so the tolerations of the node's pods are \
             not changed",
            keys::NODE_AUTONOMY_DURATION
        );
        plan.warn(&node.meta, "InvalidAutonomy", message);
    }
}

pub(super) fn warn_of_pod(pod: &Pod, node: Option<&Node>, plan: &mut Plan) {
    if pod.annotations.get(keys::POD_AUTONOMY).is_some_and(|it| *it != "node" && *it != "pool") {
        let message = format!("{} must be node or pool", keys::POD_AUTONOMY);
        plan.warn(&pod.meta, "InvalidAutonomy", message);
    }
    if let Some(node) = node.filter(|node| lacks_a_pool(pod, node)) {
        let message = format!(
            "node {} has no label {}, so the pod is evicted even if the node only loses its link; \
             add that label to put the node in a pool",
            node.meta.name(),
            keys::POOL
        );
        plan.warn(&pod.meta, "NodeHasNoPool", message);
    }
}
