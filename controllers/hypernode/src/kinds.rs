//! The types that are read, and what is kept of their objects.

use shared_informers::{
    Fields, Kind,
    records::{self, ConfigMap, HyperNode, Node, Pod},
};

/// The labels and annotations that are read or written.
pub(crate) mod keys {
    /// In a ConfigMap: the HyperNode discovery configuration.
    pub(crate) const DISCOVERY_CONFIG: &str = "volcano-controller.conf";
    /// On a HyperNode: the Nodes that recent layouts of its source have taken a tier from.
    pub(crate) const DROPPED_NODES: &str = "controller-manager.internal/dropped-nodes";
    /// On a pod: the task that its PodGroup's `minTaskMember` counts it for.
    pub(crate) const TASK_NAME: &str = "volcano.sh/task-spec";
    /// On a pod: its PodGroup.
    pub(crate) const GROUP_NAME: &str = "scheduling.k8s.io/group-name";
}

/// Users' selectors and label sources may name any label.
pub(crate) const NODES: Kind<Node> = records::NODES.keeping(NODE_FIELDS);
pub(crate) const NODE_FIELDS: Fields = Fields::NONE.whole_labels(&["*"]);

/// Only commands list pods. The controller has no store of them.
pub(crate) const PODS: Kind<Pod> = records::PODS.keeping(POD_FIELDS);
/// A subgroup may be defined by any label.
pub(crate) const LABELLED_PODS: Kind<Pod> = records::PODS.keeping(POD_FIELDS.whole_labels(&["*"]));
const POD_FIELDS: Fields =
    Fields::NONE.annotations(&[keys::GROUP_NAME, keys::TASK_NAME]).costly(&[Pod::USAGE]);

/// Our record of dropped Nodes may be as long as an annotation can be.
pub(crate) const HYPER_NODES: Kind<HyperNode> = records::HYPER_NODES.keeping(HYPER_NODE_FIELDS);
pub(crate) const HYPER_NODE_FIELDS: Fields =
    Fields::NONE.whole_labels(&["*"]).whole_annotations(&[keys::DROPPED_NODES]);

pub(crate) const CONFIG_MAPS: Kind<ConfigMap> =
    records::CONFIG_MAPS.keeping(Fields::NONE.data(&[keys::DISCOVERY_CONFIG]));
