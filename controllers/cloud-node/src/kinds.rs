//! The resource types that the controllers watch, and the fields that are cached for them.

use shared_informers::{
    Fields, Kind,
    records::{self, Node},
};

/// The labels and annotations that are read or written.
pub(crate) mod keys {
    /// On a Node: the addresses that its kubelet was given with `--node-ip`.
    pub(crate) const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
    /// On a Node: the labels that this manager set from the inventory, with their values.
    pub(crate) const INVENTORY_LABELS: &str = "controller-manager.internal/inventory-labels";
}

/// Caches all labels in full, since the inventory may name any label. The annotation that lists
/// those labels can be just as long, so it is cached in full too.
pub(crate) const NODES: Kind<Node> = records::NODES.keeping(
    Fields::NONE
        .whole_labels(&["*"])
        .annotations(&[keys::PROVIDED_NODE_IP])
        .whole_annotations(&[keys::INVENTORY_LABELS])
        .costly(&[Node::ADDRESSES]),
);
