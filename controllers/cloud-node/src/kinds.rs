//! The types that are read, and what is kept of their objects.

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

/// The inventory may name any label, and our record of them is as long as they are.
pub(crate) const NODES: Kind<Node> = records::NODES.keeping(
    Fields::NONE
        .whole_labels(&["*"])
        .annotations(&[keys::PROVIDED_NODE_IP])
        .whole_annotations(&[keys::INVENTORY_LABELS])
        .costly(&[Node::ADDRESSES]),
);
