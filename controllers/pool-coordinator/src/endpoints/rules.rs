//! Decides which endpoints stay ready, and builds the patch that releases the others.

use std::collections::HashMap;

use controllers_framework::Change;
use jiff::Timestamp;
use serde_json::{Value, json};
use shared_informers::records::{Node, Pod, PodReadiness, Readiness, Taint};

use super::slice::{Slice, Target, mark};
use crate::{
    autonomy::Autonomy,
    eviction::{self, Liveness},
    kinds::keys,
};

/// The taints by which a cloud or an admin says that a node is shut down, and not just cut off.
const KNOWN_TO_BE_OFF: [&str; 2] =
    ["node.cloudprovider.kubernetes.io/shutdown", "node.kubernetes.io/out-of-service"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Keep,
    /// The pod is Ready again, so its endpoint needs no help.
    Recovered,
    Drop,
}

/// Returns the endpoint's fate if the pod alone decides it, or `None` if it depends on the Node.
pub(super) fn fate_of_pod(pod: &Pod) -> Option<Fate> {
    match pod.readiness {
        Some(PodReadiness::Ready) => Some(Fate::Recovered),
        Some(PodReadiness::Overruled) if pod.is_live() => None,
        _ => Some(Fate::Drop),
    }
}

/// Decides whether a pod's endpoint stays ready.
///
/// `taints` are the node's `NoExecute` taints. `liveness` is `None` if it is unknown.
pub(super) fn fate(
    pod: &Pod,
    node: &Node,
    taints: &[Taint],
    liveness: Option<Liveness>,
    was_kept: bool,
    now: Timestamp,
) -> Fate {
    if let Some(fate) = fate_of_pod(pod) {
        return fate;
    }
    if KNOWN_TO_BE_OFF.iter().any(|key| node.has_taint(key)) {
        return Fate::Drop;
    }
    let silent_since = match node.readiness {
        // The taint may be missing: Kubernetes adds taints at a limited rate, and adds none while
        // all nodes are down.
        Readiness::Unknown => eviction::down_since(taints, now).or(node.readiness_since),
        // A kept pod can be on a Ready node: the node has just returned and its kubelet has not
        // reported on the pod yet, or a peer renews its Lease.
        Readiness::Ready if was_kept => None,
        // A node that reports `Ready=False` itself still has a link.
        _ => return Fate::Drop,
    };
    let is_protected = eviction::shield(pod, node, silent_since.unwrap_or(now), liveness, now)
        .is_some()
        || (was_kept && Autonomy::of_node(node) == Autonomy::Unreadable);
    if is_protected && !eviction::is_wanted_off(pod, taints, now) { Fate::Keep } else { Fate::Drop }
}

/// An endpoint that an update turns from ready to not ready.
pub(super) struct Loss {
    pub(super) position: usize,
    pub(super) pod: Target,
    pub(super) was_kept: bool,
    /// The topology hints to restore. Kubernetes removes them from an endpoint that is not ready,
    /// and kube-proxy ignores all of a Service's hints if one ready endpoint lacks them.
    pub(super) lost_hints: Option<Value>,
}

pub(super) fn losses(old: &Slice, new: &Slice) -> Vec<Loss> {
    let ready = old.endpoints.iter().filter(|it| it.is_a_ready_pod() && new.is_from_kubernetes);
    let ready: HashMap<_, _> = ready.map(|it| ((&it.target_ref.uid, &it.addresses), it)).collect();
    let losses = new.endpoints.iter().enumerate().filter_map(|(position, endpoint)| {
        let (uid, conditions) = (&endpoint.target_ref.uid, &endpoint.conditions);
        let before = ready.get(&(uid, &endpoint.addresses))?;
        let was_kept = old.marked.contains(uid);
        // Kubernetes drops the annotation only when it reuses the slice for other ports. Anyone
        // else who removes a UID from it intends to release that endpoint.
        let is_released = was_kept && !new.marked.contains(uid) && old.ports == new.ports;
        let is_lost = conditions.ready == Some(false) && conditions.terminating != Some(true);
        (is_lost && !is_released).then(|| Loss {
            position,
            pod: before.target_ref.clone(),
            was_kept,
            lost_hints: before.hints.clone().filter(|_| endpoint.hints.is_none()),
        })
    });
    losses.collect()
}

/// Returns the patch that releases endpoints and updates the annotation, if either is needed.
///
/// Kubernetes will not do this itself. It revisits a slice when a pod's readiness changes, and that
/// does not change when protection ends. `fates` has one entry for each of [`Slice::kept`].
pub(super) fn release(slice: &Slice, fates: &[Fate], why: &str) -> Option<Change> {
    let with = |fate| slice.kept().zip(fates).filter(move |(_, it)| **it == fate).map(|it| it.0);
    let remaining = mark(with(Fate::Keep).map(|(_, pod)| &pod.uid));
    if remaining == mark(&slice.marked) {
        return None;
    }
    let mut patch = json!({"metadata": {"annotations": {keys::KEPT_READY: remaining}}});
    let dropped = with(Fate::Drop).count();
    if dropped == 0 {
        return Some(Change::patch(&slice.meta, patch, "some endpoints no longer need keeping"));
    }
    let mut endpoints: Vec<Value> = serde_json::from_str(&slice.json).ok()?;
    for (position, _) in with(Fate::Drop) {
        let conditions = &mut endpoints.get_mut(position)?["conditions"];
        (conditions["ready"], conditions["serving"]) = (false.into(), false.into());
    }
    patch["endpoints"] = endpoints.into();
    let reason = format!("{dropped} of its endpoints are no longer kept ready: {why}");
    Some(Change::patch(&slice.meta, patch, reason).announced_as("EndpointsReleased"))
}
