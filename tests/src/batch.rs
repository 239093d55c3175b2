//! Volcano's Jobs, queues and Commands, and what a scheduler and a kubelet do to them.

use anyhow::Result;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Kube, objects::merged};

/// A task whose one container has this shell command, which only a [`PodRunner`](crate::PodRunner)
/// reads.
pub fn task(name: &str, replicas: u32, command: &str) -> Value {
    let container = json!({
        "name": name,
        "image": "example.com/image",
        "command": ["sh", "-c", command],
        "resources": {"requests": {"cpu": "100m"}},
    });
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
    json!({"name": name, "replicas": replicas, "minAvailable": replicas, "template": template})
}

/// The spec of a Job whose gang is all its tasks' minimums, with `patch` merged in.
pub fn job_spec(tasks: &[Value], patch: Value) -> Value {
    let gang: u64 = tasks.iter().filter_map(|task| task["minAvailable"].as_u64()).sum();
    let spec = json!({"schedulerName": "volcano", "queue": "default", "minAvailable": gang, "tasks": tasks});
    merged(spec, patch)
}

/// Such a Job.
pub fn job(name: &str, tasks: &[Value], patch: Value) -> Value {
    object("VolcanoJob", name, job_spec(tasks, patch))
}

/// Any object that has a spec.
pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The patch that gives a Job or a task these policies, each an event and an action.
pub fn policies(policies: &[(&str, &str)]) -> Value {
    let policy = |(event, action): &(&str, &str)| json!({"event": event, "action": action});
    json!({"policies": Vec::from_iter(policies.iter().map(policy))})
}

/// A Command as `vcctl` makes it. An action that ends in `Queue` is for a queue.
pub fn command(action: &str, target: &str) -> Value {
    let (version, kind) = if action.ends_with("Queue") {
        ("scheduling.volcano.sh/v1beta1", "Queue")
    } else {
        ("batch.volcano.sh/v1alpha1", "Job")
    };
    json!({
        "kind": "Command",
        "metadata": {"generateName": format!("{target}-")},
        "action": action,
        "target": {"apiVersion": version, "kind": kind, "name": target, "uid": "any"},
    })
}

/// Binds a pod to a node, which need not exist.
pub fn bind(kube: &Kube, pod: &str, node: &str) -> Result<()> {
    let name = pod.rsplit('/').next();
    let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": node}});
    kube.send(Method::POST, &format!("{}/binding", Kube::path("Pod", pod)?), &binding).map(drop)
}

/// The status of a pod whose containers all run, or have all ended with a code just now.
pub fn pod_status(pod: &Value, exit_code: Option<i32>) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let (phase, state) = match exit_code {
        None => ("Running", json!({"running": {"startedAt": now}})),
        Some(code) => {
            let state = json!({"terminated": {"exitCode": code, "finishedAt": now}});
            (if code == 0 { "Succeeded" } else { "Failed" }, state)
        }
    };
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten().map(|container| {
        json!({"name": container["name"], "image": container["image"], "ready": exit_code.is_none(), "state": state})
    });
    let ready =
        json!({"type": "Ready", "status": if exit_code.is_none() { "True" } else { "False" }});
    json!({"phase": phase, "conditions": [ready], "containerStatuses": Vec::from_iter(containers)})
}

/// Sets that status, on this very pod and not on a later one of its name.
pub fn report(kube: &Kube, pod: &Value, exit_code: Option<i32>) -> Result<Value> {
    let patch =
        json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": pod_status(pod, exit_code)});
    kube.send(Method::PATCH, &format!("{}/status", Kube::path("Pod", &key_of(pod))?), &patch)
}

/// Deletes this very pod, at once or with its usual grace period.
pub fn delete_pod(kube: &Kube, pod: &Value, at_once: bool) -> Result<()> {
    let options = json!({"preconditions": {"uid": pod["metadata"]["uid"]}, "gracePeriodSeconds": at_once.then_some(0)});
    kube.send(Method::DELETE, &Kube::path("Pod", &key_of(pod))?, &options).map(drop)
}

/// `namespace/name`.
pub fn key_of(object: &Value) -> String {
    ["namespace", "name"]
        .map(|part| object["metadata"][part].as_str().unwrap_or_default())
        .join("/")
}
