//! The types that are read, and what is kept of their objects.

use shared_informers::{
    Fields, Kind,
    records::{self, ConfigMap, HyperNode, Node},
};

/// The labels and annotations that are read or written.
pub(crate) mod keys {
    /// In a ConfigMap: the HyperNode discovery configuration.
    pub(crate) const DISCOVERY_CONFIG: &str = "volcano-controller.conf";
    /// On a HyperNode: the Nodes that recent layouts of its source have taken a tier from.
    pub(crate) const DROPPED_NODES: &str = "controller-manager.internal/dropped-nodes";
}

/// Users' selectors and label sources may name any label.
pub(crate) const NODES: Kind<Node> = records::NODES.keeping(Fields::NONE.whole_labels(&["*"]));

/// Our record of dropped Nodes may be as long as an annotation can be.
pub(crate) const HYPER_NODES: Kind<HyperNode> = records::HYPER_NODES.keeping(HYPER_NODE_FIELDS);
pub(crate) const HYPER_NODE_FIELDS: Fields =
    Fields::NONE.whole_labels(&["*"]).whole_annotations(&[keys::DROPPED_NODES]);

pub(crate) const CONFIG_MAPS: Kind<ConfigMap> =
    records::CONFIG_MAPS.keeping(Fields::NONE.data(&[keys::DISCOVERY_CONFIG]));
