//! The resource types that the controller watches, and the fields that are cached for them.

use shared_informers::{
    Fields, Kind,
    records::{self, Machine, Node},
};

/// The labels and annotations that are read or written.
pub(crate) mod keys {
    /// On a Node: its Machine's name.
    pub(crate) const MACHINE_NAME: &str = "cluster.x-k8s.io/machine";
    /// On a Node: its Machine's namespace.
    pub(crate) const MACHINE_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
    /// A Machine's annotation, and a Node's label.
    pub(crate) const NODE_POOL: &str = "hypershift.openshift.io/nodePool";
    /// On a Machine: its Node's taints, as JSON.
    pub(crate) const NODE_POOL_TAINTS: &str = "hypershift.openshift.io/nodePoolTaints";
    /// A Machine's labels that start with this are meant for its Node.
    pub(crate) const MANAGED_LABEL_PREFIX: &str = "managed.hypershift.openshift.io.";
    /// On a Node: its Machine's labels and taints have been applied.
    pub(crate) const LABELS_SYNCED: &str = "hypershift.openshift.io/labelsSynced";
    /// On a Node: the labels and taints that this manager took from its Machine.
    pub(crate) const NODE_POOL_APPLIED: &str = "controller-manager.internal/nodepool-applied";
}

/// Caches all labels in full, since a Machine may name any label. The annotation that lists those
/// labels can be just as long, so it is cached in full too.
pub(crate) const NODES: Kind<Node> = records::NODES.keeping(
    Fields::NONE
        .whole_labels(&["*"])
        .annotations(&[keys::MACHINE_NAME, keys::MACHINE_NAMESPACE, keys::LABELS_SYNCED])
        .whole_annotations(&[keys::NODE_POOL_APPLIED]),
);

/// Caches the labels and taints in full. Any that were missing from the cache would look as if the
/// Machine had dropped them, and would be removed from the Node.
pub(crate) const MACHINES: Kind<Machine> = records::MACHINES.keeping(
    Fields::NONE
        .whole_labels(&["managed.hypershift.openshift.io.*"])
        .whole_annotations(&[keys::NODE_POOL, keys::NODE_POOL_TAINTS]),
);
