//! Builds changes that add or remove a Node's taints.
//!
//! Other programs write the same list of taints, and a merge patch replaces the whole list. Each
//! patch therefore has a precondition on the resourceVersion that the list was read from.

use serde_json::{Value, json};
use shared_informers::records::{Node, Taint};

use crate::Change;

/// Returns the Node's taints as JSON, without those that have this key.
pub fn without(node: &Node, key: &str) -> Value {
    json!(node.taints.iter().filter(|taint| taint.key != key).collect::<Vec<_>>())
}

/// Returns a change that adds the taint, or `None` if the Node already has a taint with its key.
pub fn add(node: &Node, taint: &Taint, reason: &str) -> Option<Change> {
    let taints: Vec<_> = node.taints.iter().chain([taint]).collect();
    (!node.has_taint(&taint.key))
        .then(|| Change::patch(&node.meta, json!({"spec": {"taints": taints}}), reason))
}

/// Returns a change that removes the taints with this key, or `None` if the Node has none.
pub fn remove(node: &Node, key: &str, reason: &str) -> Option<Change> {
    node.has_taint(key)
        .then(|| Change::patch(&node.meta, json!({"spec": {"taints": without(node, key)}}), reason))
}
