//! A Node's taints are one list that others write too. Each patch holds the whole list, and the
//! writer makes it conditional on the version that the list came from.

use serde_json::{Value, json};
use shared_informers::records::{Node, Taint};

use crate::Change;

/// The Node's taints without those that have this key.
pub fn without(node: &Node, key: &str) -> Value {
    json!(node.taints.iter().filter(|taint| taint.key != key).collect::<Vec<_>>())
}

/// `None` if the Node has a taint with that key already.
pub fn add(node: &Node, taint: &Taint, reason: &str) -> Option<Change> {
    let taints: Vec<_> = node.taints.iter().chain([taint]).collect();
    (!node.has_taint(&taint.key))
        .then(|| Change::patch(&node.meta, json!({"spec": {"taints": taints}}), reason))
}

/// `None` if the Node has no such taint.
pub fn remove(node: &Node, key: &str, reason: &str) -> Option<Change> {
    node.has_taint(key)
        .then(|| Change::patch(&node.meta, json!({"spec": {"taints": without(node, key)}}), reason))
}
