//! The resource types that this controller reads, and the fields that it caches for each.

use shared_informers::{
    Fields, Kind,
    records::{self, Lease, Node, Pod},
};

/// The labels and annotations that are read or written.
pub(crate) mod keys {
    /// On a Lease: a peer renewed it.
    pub(crate) const DELEGATE_HEARTBEAT: &str = "openyurt.io/delegate-heartbeat";
    /// A Node's label: its pool.
    pub(crate) const POOL: &str = "apps.openyurt.io/nodepool";
    /// On a Node: autonomous without limit.
    pub(crate) const NODE_AUTONOMY: &str = "node.beta.openyurt.io/autonomy";
    /// On a Node: the older spelling of [`NODE_AUTONOMY`].
    pub(crate) const NODE_BINDING: &str = "apps.openyurt.io/binding";
    /// On a Node: autonomous for a duration.
    pub(crate) const NODE_AUTONOMY_DURATION: &str = "node.openyurt.io/autonomy-duration";
    /// On a pod: `node` or `pool`.
    pub(crate) const POD_AUTONOMY: &str = "apps.openyurt.io/autonomy";
    /// On a pod: how long it tolerated a node that is not ready, before autonomy.
    pub(crate) const ORIGINAL_NOT_READY: &str =
        "apps.openyurt.io/original-not-ready-toleration-duration";
    /// On a pod: how long it tolerated an unreachable node, before autonomy.
    pub(crate) const ORIGINAL_UNREACHABLE: &str =
        "apps.openyurt.io/original-unreachable-toleration-duration";
    /// On a pod: it mirrors a static pod.
    pub(crate) const MIRROR_POD: &str = "kubernetes.io/config.mirror";
    /// An EndpointSlice's label: who writes it.
    pub(crate) const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
    /// On an EndpointSlice: the UIDs of the pods that are kept ready, separated by commas.
    pub(crate) const KEPT_READY: &str = "controller-manager.internal/kept-ready";
}

// A value that is too long to cache still counts as present, and as impossible to parse. Both err
// on the side of protecting the pod.
const OF_PODS: Fields = Fields::NONE.annotations(&[
    keys::POD_AUTONOMY,
    keys::ORIGINAL_NOT_READY,
    keys::ORIGINAL_UNREACHABLE,
    keys::MIRROR_POD,
]);

pub(crate) const PODS: Kind<Pod> = records::PODS.keeping(OF_PODS.costly(&[Pod::TOLERATIONS]));

/// Pods with their readiness. The controller watches these only with `--keep-endpoints-ready`,
/// because each change of readiness wakes every controller that reads pods.
pub(crate) const PODS_WITH_READINESS: Kind<Pod> =
    records::PODS.keeping(OF_PODS.costly(&[Pod::TOLERATIONS, Pod::READINESS]));

pub(crate) const NODES: Kind<Node> =
    records::NODES.keeping(Fields::NONE.labels(&[keys::POOL]).annotations(&[
        keys::NODE_AUTONOMY,
        keys::NODE_BINDING,
        keys::NODE_AUTONOMY_DURATION,
    ]));

pub(crate) const LEASES: Kind<Lease> =
    records::LEASES.keeping(Fields::NONE.annotations(&[keys::DELEGATE_HEARTBEAT]));
