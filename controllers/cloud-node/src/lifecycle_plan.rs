//! The decisions of `cloud-node-lifecycle`. Deleting a Node also deletes its pods, so the Node is
//! kept in every unclear case.

use std::time::Duration;

use controllers_framework::{Change, taints};
use shared_informers::records::{Node, Readiness, Taint};

use super::{UNINITIALIZED, provider::Lookup};

pub(super) const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Keep,
    MarkShutDown,
    Delete,
    /// Delete the Node, but only if the account check passes.
    DeleteIfAccountIsRight,
}

/// Decides what to do with a Node. `unfound_for` is how long the provider has answered "not found"
/// without interruption.
pub(super) fn decide(
    node: &Node,
    lookup: &Lookup,
    unfound_for: Duration,
    grace: Duration,
) -> Action {
    let has_id = node.provider_id.is_some();
    match lookup {
        _ if node.readiness == Readiness::Ready || node.meta.terminating => Action::Keep,
        Lookup::Stopped(_) => Action::MarkShutDown,
        Lookup::Terminated if has_id => Action::Delete,
        Lookup::NotFound if has_id && !node.has_taint(UNINITIALIZED) && unfound_for >= grace => {
            Action::DeleteIfAccountIsRight
        }
        _ => Action::Keep,
    }
}

/// Returns the write that carries out an action, or `None` if no write is needed. The `plan`
/// command cannot wait for the grace period, so it passes that period as `skipped_grace` for the
/// reason to mention.
pub(super) fn change(
    node: &Node,
    action: &Action,
    skipped_grace: Option<Duration>,
) -> Option<Change> {
    let delete =
        |reason: &str| Some(Change::delete(&node.meta, reason).announced_as("DeletingNode"));
    match action {
        Action::Keep => None,
        Action::MarkShutDown => {
            taints::add(node, &Taint::new(SHUTDOWN, "", "NoSchedule"), "its instance is stopped")
        }
        Action::Delete => delete("its instance is terminated"),
        Action::DeleteIfAccountIsRight => match skipped_grace {
            None => delete("its instance no longer exists"),
            Some(grace) => delete(&format!(
                "its instance is not found and the account check passed, so the Node will be \
                 deleted if the instance stays missing for --node-deletion-grace ({grace:?})"
            )),
        },
    }
}

pub(super) fn unmark_if_ready(node: &Node) -> Option<Change> {
    (node.readiness == Readiness::Ready)
        .then(|| taints::remove(node, SHUTDOWN, "it is Ready again"))?
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use controllers_framework::testing::{merged, record};
    use serde_json::{Value, json};

    use super::{super::provider::Instance, *};
    use crate::kinds::NODES;

    const GRACE: Duration = Duration::from_secs(120);

    fn node(ready: &str, spec: Value) -> Arc<Node> {
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        record(
            NODES,
            &json!({
                "metadata": {"name": "n"},
                "spec": merged(json!({"providerID": "p://1"}), &spec),
                "status": status,
            }),
        )
    }

    #[test]
    fn only_a_node_that_is_down_with_an_id_and_a_gone_instance_is_deleted() {
        use Action::*;
        let answers = [
            Lookup::Running(Instance::default()),
            Lookup::Unknown(""),
            Lookup::Error(String::new()),
            Lookup::Stopped(Instance::default()),
            Lookup::Terminated,
            Lookup::NotFound,
        ];
        let uninitialized = json!({"taints": [{"key": UNINITIALIZED, "effect": "NoSchedule"}]});
        for (node, expected) in [
            (node("True", json!({})), [Keep, Keep, Keep, Keep, Keep, Keep]),
            (
                node("False", json!({})),
                [Keep, Keep, Keep, MarkShutDown, Delete, DeleteIfAccountIsRight],
            ),
            (
                node("Unknown", json!({})),
                [Keep, Keep, Keep, MarkShutDown, Delete, DeleteIfAccountIsRight],
            ),
            (
                node("Unknown", json!({"providerID": ""})),
                [Keep, Keep, Keep, MarkShutDown, Keep, Keep],
            ),
            (node("Unknown", uninitialized), [Keep, Keep, Keep, MarkShutDown, Delete, Keep]),
        ] {
            assert_eq!(
                answers.each_ref().map(|lookup| decide(&node, lookup, GRACE, GRACE)),
                expected
            );
        }
        let down = node("False", json!({}));
        assert_eq!(decide(&down, &Lookup::NotFound, GRACE / 2, GRACE), Keep);
        assert_eq!(decide(&down, &Lookup::Terminated, Duration::ZERO, GRACE), Delete);
    }
}
