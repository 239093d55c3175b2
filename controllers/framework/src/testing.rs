//! Builders for unit tests of decisions, which need neither an API server nor a mock.
//!
//! A decision is a function from records to a [`Plan`](crate::Plan). Build the records with this
//! module, and inspect the result with the methods of the plan and its [`Change`](crate::Change)s.
//!
//! ```
//! use controllers_framework::{Change, Plan, testing};
//! use serde_json::json;
//! use shared_informers::records::Node;
//!
//! fn decide(node: &Node) -> Plan {
//!     let mut plan = Plan::default();
//!     if node.labels.get("rack").is_none() {
//!         let patch = json!({"metadata": {"labels": {"rack": "unknown"}}});
//!         plan.then([Change::patch(&node.meta, patch, "it has no rack")]);
//!     }
//!     plan
//! }
//!
//! assert_eq!(decide(&testing::node("a").build()).summary(), ["patch a"]);
//! assert!(decide(&testing::node("b").label("rack", "r1").build()).is_empty());
//! ```
//!
//! The functions in this module panic on invalid input, which fails the test.
#![allow(clippy::unwrap_used, reason = "a test should fail at its first mistake")]

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use shared_informers::{
    Kind, Meta, Owner, Record, Store, StoreWriter,
    records::{NODES, Node, PODS, Pod},
};

/// Decodes an object into the record that a store would keep. The object may be JSON or typed.
#[track_caller]
pub fn record<R: Record>(kind: Kind<R>, object: &impl Serialize) -> Arc<R> {
    Arc::new(kind.decode(&serde_json::to_vec(object).unwrap()).unwrap())
}

/// Returns a builder for an object of any kind.
///
/// `key` is `namespace/name`, or just the name for a cluster-scoped object. The object has the
/// resourceVersion `1` and the UID `uid-<name>`.
pub fn object<R: Record>(kind: Kind<R>, key: &str) -> Builder<R> {
    let (namespace, name) = key.split_once('/').map_or((None, key), |(a, b)| (Some(a), b));
    Builder { kind, object: Value::Null }.with(&json!({
        "apiVersion": kind.resource.api_version(),
        "kind": kind.resource.kind,
        "metadata": {
            "namespace": namespace,
            "name": name,
            "uid": format!("uid-{name}"),
            "resourceVersion": "1",
            "creationTimestamp": "2025-01-01T00:00:00Z",
        },
    }))
}

/// Returns a builder for a pending pod with one container.
///
/// `key` is `namespace/name`, or just a name for a pod in the namespace `default`. The record has
/// only the labels and annotations that [`PODS`] keeps. To keep others, use [`Builder::of_kind`].
pub fn pod(key: &str) -> Builder<Pod> {
    let namespace = if key.contains('/') { "" } else { "default/" };
    object(PODS, &format!("{namespace}{key}")).with(&json!({
        "spec": {
            "schedulerName": "default-scheduler",
            "containers": [{"name": "main", "image": "image"}],
        },
        "status": {"phase": "Pending"},
    }))
}

/// Returns a builder for a Node that is ready.
pub fn node(name: &str) -> Builder<Node> {
    object(NODES, name)
        .with(&json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
}

/// Returns a synced store that holds these objects.
///
/// For a store that changes during the test, use a [`StoreWriter`].
#[track_caller]
pub fn store<R: Record>(objects: impl IntoIterator<Item = Builder<R>>) -> Store<R> {
    let writer = StoreWriter::default();
    for Builder { kind, object } in objects {
        writer.insert(kind.decode(object.to_string().as_bytes()).unwrap());
    }
    writer.store()
}

/// Builds an object for a test, and decodes it into a record.
///
/// The builder uses the same decoder as a store, so the record has only the fields that its kind
/// keeps.
#[must_use]
pub struct Builder<R> {
    kind: Kind<R>,
    object: Value,
}

impl<R> Clone for Builder<R> {
    fn clone(&self) -> Self {
        Self { kind: self.kind, object: self.object.clone() }
    }
}

impl<R: Record> Builder<R> {
    /// Applies a JSON merge patch, which may also be a typed object or the body of a planned patch.
    #[track_caller]
    pub fn with(self, patch: &impl Serialize) -> Self {
        Self { object: merged(self.object, &serde_json::to_value(patch).unwrap()), ..self }
    }

    /// Merges fields into `spec`.
    pub fn spec(self, spec: &impl Serialize) -> Self {
        self.with(&json!({"spec": spec}))
    }

    /// Merges fields into `status`.
    pub fn status(self, status: &impl Serialize) -> Self {
        self.with(&json!({"status": status}))
    }

    /// Sets a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(&json!({"metadata": {"labels": {key: value}}}))
    }

    /// Sets an annotation.
    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.with(&json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Sets the finalizers.
    pub fn finalizers(self, finalizers: &[&str]) -> Self {
        self.with(&json!({"metadata": {"finalizers": finalizers}}))
    }

    /// Makes another object the controlling owner.
    pub fn owned_by(self, owner: &Meta) -> Self {
        self.with(&json!({"metadata": {"ownerReferences": [Owner::controlling(owner)]}}))
    }

    /// Marks the object as being deleted.
    pub fn terminating(self) -> Self {
        self.with(&json!({"metadata": {"deletionTimestamp": "2025-01-02T00:00:00Z"}}))
    }

    /// Changes the [`Kind`] with which the object is decoded, for example to one that keeps more
    /// annotations or the whole object.
    pub fn of_kind<Other: Record>(self, kind: Kind<Other>) -> Builder<Other> {
        Builder { kind, object: self.object }
    }

    /// Returns the object as JSON.
    pub fn json(&self) -> &Value {
        &self.object
    }

    /// Decodes the object into its record.
    #[track_caller]
    pub fn build(&self) -> Arc<R> {
        record(self.kind, &self.object)
    }
}

impl Builder<Pod> {
    /// Binds the pod to a Node, and sets its phase to `Running`.
    pub fn running_on(self, node: &str) -> Self {
        self.spec(&json!({"nodeName": node})).phase("Running")
    }

    /// Sets `status.phase`.
    pub fn phase(self, phase: &str) -> Self {
        self.status(&json!({"phase": phase}))
    }
}

impl Builder<Node> {
    /// Adds a taint that has no value.
    pub fn taint(self, key: &str, effect: &str) -> Self {
        let mut taints = self.object["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.push(json!({"key": key, "effect": effect}));
        self.spec(&json!({"taints": taints}))
    }
}

/// Returns `object` with a JSON merge patch applied.
pub fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1 as core;
    use shared_informers::{ObjectKey, Whole, records::JOBS};

    use super::*;

    #[test]
    fn builders_give_what_stores_would_hold() {
        let job = object(JOBS, "team/train").build();
        let pod = pod("team/train-0").owned_by(&job.meta).running_on("n").finalizers(&["x.io/f"]);
        let whole = pod.clone().of_kind(Kind::<Whole<core::Pod>>::of()).build();
        assert_eq!(whole.object.metadata.finalizers, Some(vec!["x.io/f".into()]));
        assert_eq!(record(PODS, &*whole.object), pod.build());

        let pod = store([pod.terminating()]).get(&ObjectKey::new("team", "train-0")).unwrap();
        assert_eq!(pod.owner.as_deref(), Some(&Owner::controlling(&job.meta)));
        assert!(pod.meta.terminating && pod.node_name.as_deref() == Some("n"));

        let node = node("n").taint("a", "NoSchedule").taint("b", "NoExecute").build();
        assert!(node.has_taint("a") && node.has_taint("b"));
    }
}
