pub mod plan;
pub mod proxy;
pub mod relay;
pub mod sample;
pub mod server;
pub mod tree;

use std::{env, ops::Deref, path::PathBuf};

pub use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
pub use serde_json::{Value, json};
pub use tests::{ControlPlane, Kube, Kubelets, Manager, User, eventually, holds_for, objects::*};

/// Flags for short Lease timings, for tests that wait for a Lease to expire.
pub const SHORT_LEASES: [&str; 3] = [
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
];

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

/// Lends an empty control plane to one test. Control planes are reused, because emptying one is
/// faster than starting one. A test that leaves behind other kinds of object than those that
/// [`lend`] deletes must start its own.
pub fn empty_cluster() -> Result<Lent> {
    lend(&IDLE, &[], |_| Ok(()))
}

/// Lends a control plane from `pool`. A new control plane is passed to `prepare` once. A reused one
/// is emptied of `kinds` as well as the common kinds.
pub fn lend(
    pool: &'static Mutex<Vec<ControlPlane>>,
    kinds: &[&str],
    prepare: fn(&ControlPlane) -> Result<()>,
) -> Result<Lent> {
    let Some(cluster) = pool.lock().pop() else {
        let cluster = ControlPlane::start()?;
        prepare(&cluster)?;
        return Ok(Lent(Some(cluster), pool));
    };
    tests::unregister_webhooks(&cluster)?;
    for kind in kinds.iter().chain(&[
        "ReplicaSet",
        "StatefulSet",
        "Pod",
        "PodGroup",
        "Node",
        "HyperNode",
        "Machine",
        "Lease",
        "ConfigMap",
        "Secret",
        "Event",
    ]) {
        cluster.kube.delete(kind, "")?;
    }
    cluster.kube.delete("Lease", "kube-node-lease/")?;
    cluster.forget_requests()?;
    Ok(Lent(Some(cluster), pool))
}

pub struct Lent(Option<ControlPlane>, &'static Mutex<Vec<ControlPlane>>);

impl Deref for Lent {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.1.lock().extend(self.0.take());
    }
}

/// Returns the path in an environment variable. `build.rs` causes a test that needs the variable to
/// be ignored if it is not set.
pub fn upstream(variable: &str) -> Result<PathBuf> {
    env::var_os(variable).map(PathBuf::from).with_context(|| format!("{variable} is not set"))
}

/// Returns the names and specs of sample pods with sidecars, overhead and similar features, and
/// creates their RuntimeClasses.
pub fn measured_pod_specs(kube: &Kube, prefix: &str) -> Result<Vec<(String, Value)>> {
    let cases = include_str!("../../../../shared-informers/testdata/pod-usage.json");
    let spec = |(mut case, number): (Value, u32)| {
        let (name, mut spec) = (format!("{prefix}-{number}"), case["spec"].take());
        if !spec["overhead"].is_null() {
            kube.create(runtime_class(&name, &spec["overhead"]))?;
            spec["runtimeClassName"] = json!(name);
        }
        Ok((name, spec))
    };
    serde_json::from_str::<Vec<Value>>(cases)?.into_iter().zip(0..).map(spec).collect()
}

pub fn is_evicted(kube: &Kube, pod: &str) -> Result<bool> {
    Ok(!kube.get("Pod", pod)?["metadata"]["deletionTimestamp"].is_null())
}

pub fn evicted(kube: &Kube) -> Result<Vec<String>> {
    let pods = kube.list("Pod")?;
    let terminating = pods.iter().filter(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
    Ok(terminating.map(|pod| name_of(pod).into()).collect())
}

pub fn wait_for_eviction(kube: &Kube, pod: &str) -> Result<()> {
    eventually(&format!("the eviction of {pod}"), || {
        is_evicted(kube, pod)?.then_some(()).context("it is still there")
    })
}

/// Evicts a pod as Kubernetes' taint eviction controller does: sets the `DisruptionTarget`
/// condition, and deletes the pod as that controller's user.
pub fn evict_for_taint(cluster: &ControlPlane, pod: &str) -> Result<Value> {
    let condition =
        json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"});
    cluster.kube.patch_status("Pod", pod, json!({"conditions": [condition]}))?;
    cluster.client(User::KubeControllerManager)?.send(
        http::Method::DELETE,
        &Kube::path("Pod", pod)?,
        &Value::Null,
    )
}

pub fn wait_for_taints(kube: &Kube, node: &str, expected: &[&str]) -> Result<Value> {
    eventually(&format!("the taints of {node}"), || {
        let node = kube.get("Node", node)?;
        ensure!(taint_keys(&node) == expected, "they are {:?}", taint_keys(&node));
        Ok(node)
    })
}

/// Makes the API server refuse to create objects of a type, until the webhook configurations are
/// deleted.
pub fn refuse_creation(
    cluster: &ControlPlane,
    group: &str,
    resource: &str,
    message: &'static str,
) -> Result<server::Server> {
    refuse(cluster, group, resource, &["CREATE"], move |_| Some(message))
}

/// Makes the API server refuse every write to one object and its status, except the test's own.
pub fn refuse_writes(
    cluster: &ControlPlane,
    group: &str,
    resource: &str,
    name: &str,
) -> Result<server::Server> {
    let (name, resources) = (name.to_owned(), format!("{resource}/*"));
    refuse(cluster, group, &resources, &["CREATE", "UPDATE", "DELETE"], move |request| {
        let is_by_test = request["userInfo"]["username"] == User::Admin.name();
        (request["name"] == *name && !is_by_test).then_some("a policy forbids this")
    })
}

fn refuse(
    cluster: &ControlPlane,
    group: &str,
    resource: &str,
    operations: &[&str],
    objection: impl Fn(&Value) -> Option<&'static str> + Send + Sync + 'static,
) -> Result<server::Server> {
    let server = server::Server::start(Some(&cluster.certificate), move |request, body| {
        let asked = serde_json::from_slice::<Value>(body).unwrap()["request"].take();
        let message = objection(&asked);
        let review = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {
                "uid": asked["uid"],
                "allowed": message.is_none(),
                "status": {"message": message},
            },
        });
        server::answer(if request.uri.path() == "/refuse" { 200 } else { 404 }, review)
    })?;
    let webhook = json!({
        "path": "/refuse",
        "mutating": false,
        "group": group,
        "resource": resource,
        "operations": operations,
    });
    tests::register_webhooks(cluster, &server.url, &[webhook])?;
    Ok(server)
}
