//! The resource types that this crate reads, and the fields that it keeps of each.

use shared_informers::{
    Fields, Kind,
    records::{self, ConfigMap, HyperNode, Node, Pod},
};

/// The labels and annotations that are read or written.
pub(crate) mod keys {
    /// In a ConfigMap: the HyperNode discovery configuration.
    pub(crate) const DISCOVERY_CONFIG: &str = "volcano-controller.conf";
    /// On a HyperNode: the Nodes that recently lost a tier in its source's tree.
    pub(crate) const DROPPED_NODES: &str = "controller-manager.internal/dropped-nodes";
    /// On a pod: the task that its PodGroup's `minTaskMember` counts it for.
    pub(crate) const TASK_NAME: &str = "volcano.sh/task-spec";
    /// On a pod: its PodGroup.
    pub(crate) const GROUP_NAME: &str = "scheduling.k8s.io/group-name";
}

/// Keeps all labels, because selectors and the `label` source may use any of them.
pub(crate) const NODES: Kind<Node> = records::NODES.keeping(NODE_FIELDS);
pub(crate) const NODE_FIELDS: Fields = Fields::NONE.whole_labels(&["*"]);

/// Only commands list pods. The controller does not cache them.
pub(crate) const PODS: Kind<Pod> = records::PODS.keeping(POD_FIELDS);
/// Keeps all labels, because any label may define a subgroup.
pub(crate) const LABELLED_PODS: Kind<Pod> = records::PODS.keeping(POD_FIELDS.whole_labels(&["*"]));
const POD_FIELDS: Fields =
    Fields::NONE.annotations(&[keys::GROUP_NAME, keys::TASK_NAME]).costly(&[Pod::USAGE]);

/// Keeps the list of dropped Nodes in full, since it may reach the size limit for annotations.
pub(crate) const HYPER_NODES: Kind<HyperNode> = records::HYPER_NODES.keeping(HYPER_NODE_FIELDS);
pub(crate) const HYPER_NODE_FIELDS: Fields =
    Fields::NONE.whole_labels(&["*"]).whole_annotations(&[keys::DROPPED_NODES]);

pub(crate) const CONFIG_MAPS: Kind<ConfigMap> =
    records::CONFIG_MAPS.keeping(Fields::NONE.data(&[keys::DISCOVERY_CONFIG]));
