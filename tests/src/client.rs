//! A blocking client that names objects as `("Pod", "name")` or `("Lease", "namespace/name")`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use shared_informers::{Api, ApiError, MERGE_PATCH};

use crate::{eventually, runtime, web::client_config};

/// Each API version with its namespaced kinds, and then its cluster-scoped ones. `Volcano` in front
/// of a kind only tells it from Kubernetes' own.
const KINDS: &[(&str, &[&str], &[&str])] = &[
    (
        "v1",
        &[
            "Pod",
            "ConfigMap",
            "Secret",
            "Event",
            "Service",
            "ServiceAccount",
            "PersistentVolumeClaim",
            "ResourceQuota",
        ],
        &["Node", "Namespace"],
    ),
    ("apps/v1", &["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"], &[]),
    ("batch/v1", &["Job", "CronJob"], &[]),
    ("argoproj.io/v1alpha1", &["Workflow"], &[]),
    ("jobset.x-k8s.io/v1alpha2", &["JobSet"], &[]),
    ("leaderworkerset.x-k8s.io/v1", &["LeaderWorkerSet"], &[]),
    ("coordination.k8s.io/v1", &["Lease"], &[]),
    ("networking.k8s.io/v1", &["NetworkPolicy"], &[]),
    ("scheduling.k8s.io/v1", &[], &["PriorityClass"]),
    ("node.k8s.io/v1", &[], &["RuntimeClass"]),
    ("rbac.authorization.k8s.io/v1", &[], &["ClusterRole", "ClusterRoleBinding"]),
    (
        "admissionregistration.k8s.io/v1",
        &[],
        &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"],
    ),
    ("apiextensions.k8s.io/v1", &[], &["CustomResourceDefinition"]),
    ("scheduling.volcano.sh/v1beta1", &["PodGroup"], &["Queue"]),
    ("batch.volcano.sh/v1alpha1", &["VolcanoJob", "VolcanoCronJob"], &[]),
    ("bus.volcano.sh/v1alpha1", &["Command"], &[]),
    ("flow.volcano.sh/v1alpha1", &["JobFlow", "JobTemplate"], &[]),
    ("config.volcano.sh/v1alpha1", &["ColocationConfiguration"], &[]),
    ("topology.volcano.sh/v1alpha1", &[], &["HyperNode"]),
    ("cluster.x-k8s.io/v1beta2", &["Machine"], &[]),
    ("example.com/v1", &["Roster"], &[]),
];

/// A client for one user. Namespaced objects are in `default` unless their name says otherwise.
#[derive(Clone)]
pub struct Kube(Api);

fn locate(kind: &str, name: &str) -> Result<(&'static str, String)> {
    let known = KINDS
        .iter()
        .find(|(_, namespaced, global)| namespaced.contains(&kind) || global.contains(&kind));
    let (version, namespaced, _) =
        known.with_context(|| format!("the kind {kind:?} is not in the client's table"))?;
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let root = if version.contains('/') { "apis" } else { "api" };
    let scope =
        if namespaced.contains(&kind) { format!("/namespaces/{namespace}") } else { String::new() };
    let plural = plural(kind);
    Ok((version, format!("/{root}/{version}{scope}/{plural}/{name}").trim_end_matches('/').into()))
}

pub(crate) fn real_kind(kind: &str) -> &str {
    kind.strip_prefix("Volcano").unwrap_or(kind)
}

pub(crate) fn plural(kind: &str) -> String {
    let name = real_kind(kind).to_lowercase();
    match name.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if name.ends_with('s') => name + "es",
        None => name + "s",
    }
}

impl Kube {
    pub(crate) fn new(kubeconfig: Value) -> Result<Self> {
        let _inside = runtime().enter();
        Ok(Self(
            Api::new(client_config(kubeconfig)?, &prometheus::Registry::new())
                .map_err(|error| anyhow!(error))?,
        ))
    }

    /// The client underneath.
    pub fn api(&self) -> &Api {
        &self.0
    }

    /// The path of an object, or with an empty name, of its collection.
    pub fn path(kind: &str, name: &str) -> Result<String> {
        Ok(locate(kind, name)?.1)
    }

    /// Any request with a JSON body and answer. A patch is a merge patch.
    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        Ok(serde_json::from_slice(&runtime().block_on(self.exchange(method, path, body))?)?)
    }

    /// The same for many at once, with the answer unparsed.
    pub async fn exchange(&self, method: Method, path: &str, body: &Value) -> Result<Bytes> {
        let content_type = if method == Method::PATCH { MERGE_PATCH } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        // Otherwise the server would take the manager's user agent for the field manager.
        let is_write =
            [Method::POST, Method::PATCH].contains(&method) && !path.contains("fieldManager=");
        let manager = if !is_write {
            ""
        } else if path.contains('?') {
            "&fieldManager=test"
        } else {
            "?fieldManager=test"
        };
        Ok(self.0.send(method, &format!("{path}{manager}"), content_type, body).await?)
    }

    /// The text at a path.
    pub fn text(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8(runtime().block_on(self.0.get(path))?.into())?)
    }

    async fn post(&self, mut object: Value, query: &str) -> Result<Bytes> {
        let namespace =
            format!("{}/", object["metadata"]["namespace"].as_str().unwrap_or("default"));
        let (version, path) = locate(object["kind"].as_str().unwrap_or_default(), &namespace)?;
        object["apiVersion"] = version.into();
        object["kind"] = real_kind(object["kind"].as_str().unwrap_or_default()).into();
        self.exchange(Method::POST, &format!("{path}{query}"), &object).await
    }

    /// Creates an object, which needs a `kind` but no `apiVersion`, and returns it as stored.
    pub fn create(&self, object: Value) -> Result<Value> {
        self.create_with(object, "")
    }

    /// The same with a query such as `?dryRun=All`.
    pub fn create_with(&self, object: Value, query: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&runtime().block_on(self.post(object, query))?)?)
    }

    /// Creates objects, several at a time.
    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let creations =
            stream::iter(objects).map(|object| self.post(object, "")).buffer_unordered(16);
        runtime().block_on(creations.try_for_each(async |_| Ok(())))
    }

    /// An object that must exist.
    pub fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.send(Method::GET, &Self::path(kind, name)?, &Value::Null)
    }

    /// Whether an object exists.
    pub fn exists(&self, kind: &str, name: &str) -> Result<bool> {
        match self.get(kind, name) {
            Err(error) if error.downcast_ref().and_then(ApiError::code) == Some(404) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// The objects of a kind.
    pub fn list(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(kind, "")?["items"].take())?)
    }

    /// Applies a merge patch.
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        self.send(Method::PATCH, &Self::path(kind, name)?, &patch)
    }

    /// Applies a merge patch to the fields under `status`.
    pub fn patch_status(&self, kind: &str, name: &str, status: Value) -> Result<Value> {
        self.send(
            Method::PATCH,
            &format!("{}/status", Self::path(kind, name)?),
            &json!({"status": status}),
        )
    }

    /// Deletes an object at once, or with an empty name, all of its kind.
    pub fn delete(&self, kind: &str, name: &str) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        self.send(Method::DELETE, &Self::path(kind, name)?, &options).map(drop)
    }

    /// Checks the value at a JSON pointer, where null stands for absent, and returns the object.
    pub fn check(
        &self,
        kind: &str,
        name: &str,
        pointer: &str,
        expected: impl Into<Value>,
    ) -> Result<Value> {
        let (object, expected) = (self.get(kind, name)?, expected.into());
        let actual = object.pointer(pointer).unwrap_or(&Value::Null);
        ensure!(*actual == expected, "{pointer} of {kind} {name} is {actual}, not {expected}");
        Ok(object)
    }

    /// Waits for [`check`](Self::check) to succeed.
    pub fn wait_for(
        &self,
        kind: &str,
        name: &str,
        pointer: &str,
        expected: impl Into<Value>,
    ) -> Result<Value> {
        let expected = expected.into();
        eventually(&format!("{kind} {name}"), || self.check(kind, name, pointer, expected.clone()))
    }

    /// Waits for an object to exist, and returns it.
    pub fn wait_to_exist(&self, kind: &str, name: &str) -> Result<Value> {
        eventually(&format!("{kind} {name} to exist"), || self.get(kind, name))
    }

    /// Waits for an object to be gone.
    pub fn wait_to_go(&self, kind: &str, name: &str) -> Result<()> {
        eventually(&format!("{kind} {name} to go"), || {
            if self.exists(kind, name)? { bail!("it exists") } else { Ok(()) }
        })
    }

    /// Waits for an Event on the object of this name whose type, reason or message has `text`.
    pub fn wait_for_event(&self, name: &str, text: &str) -> Result<String> {
        eventually(&format!("an Event on {name} with {text:?}"), || {
            let events = self
                .list("Event")?
                .into_iter()
                .filter(|event| event["involvedObject"]["name"] == name);
            let line = |event: Value| {
                ["type", "reason", "message"]
                    .map(|field| event[field].as_str().unwrap_or_default())
                    .join(" ")
            };
            let lines: Vec<_> = events.map(line).collect();
            lines
                .iter()
                .find(|line| line.contains(text))
                .cloned()
                .with_context(|| format!("there are only {lines:?}"))
        })
    }

    /// The resource version that a list of a kind has now.
    pub fn version(&self, kind: &str) -> Result<String> {
        let list =
            self.send(Method::GET, &format!("{}?limit=1", Self::path(kind, "")?), &Value::Null)?;
        Ok(list["metadata"]["resourceVersion"].as_str().unwrap_or_default().into())
    }

    /// Every watch event on a kind since a [`version`](Self::version).
    pub fn history(&self, kind: &str, since: &str) -> Result<Vec<Value>> {
        let lines = self.text(&format!(
            "{}?watch=true&timeoutSeconds=3&resourceVersion={since}",
            Self::path(kind, "")?
        ))?;
        let events = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        ensure!(
            events.iter().all(|event| event["type"] != "ERROR"),
            "the history is incomplete: {lines:.300}"
        );
        Ok(events)
    }
}
