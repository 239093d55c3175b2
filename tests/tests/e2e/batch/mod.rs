//! Tests of the Volcano batch controllers that run none of Volcano's programs. The tests act as the
//! scheduler and the kubelet, and the manager has only the permissions that it declares.

mod drop_in;
mod evidence;
mod job;
mod others;
mod refusals;
mod seeded;

use std::process::Command;

use parking_lot::Mutex;
use tests::{BATCH_KINDS, batch::*, manager_command, output};

use crate::support::*;

pub const JOB: &str = "VolcanoJob";
pub const PHASE: &str = "/status/state/phase";
pub const REASON: &str = "/status/state/reason";
const RETRIES: &str = "/status/retryCount";
const FLAGS: [&str; 3] =
    ["--controllers=volcano,-podgroup,-hypernode", "--leader-elect=false", "--max-requeue-num=1"];

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

/// A control plane with Volcano's CRDs and the queue `default`.
pub fn cluster() -> Result<Lent> {
    let kinds = [&BATCH_KINDS[..], &["NetworkPolicy", "ResourceQuota"]].concat();
    let cluster = lend(&IDLE, &kinds, |cluster| {
        cluster.install_crds(&BATCH_KINDS)?;
        grant(cluster, manager_command()?.args(FLAGS)).map(drop)
    })?;
    cluster.kube.create(object("Queue", "default", json!({})))?;
    Ok(cluster)
}

/// Grants the restricted user the permissions that a command declares, and returns them.
fn grant(cluster: &ControlPlane, command: &mut Command) -> Result<Vec<Value>> {
    let declared: Value = serde_json::from_str(&output(command.arg("--print-requirements"))?)?;
    let permissions = declared["permissions"].as_array().unwrap();
    let rule = |it: &Value| json!({"apiGroups": [it["group"]], "resources": [it["resource"]], "verbs": [it["verb"]]});
    let metadata = json!({"name": "declared"});
    cluster.kube.create_all([
        json!({"kind": "ClusterRole", "metadata": metadata, "rules": Vec::from_iter(permissions.iter().map(rule))}),
        json!({
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": "declared"},
            "subjects": [{"kind": "User", "name": User::Limited.name()}],
        }),
    ])?;
    eventually("the role", || cluster.client(User::Limited)?.list(JOB))?;
    Ok(permissions.clone())
}

pub fn start(cluster: &ControlPlane, flags: &[&str]) -> Result<Manager> {
    Manager::spawn(Manager::command(cluster, User::Limited)?.args(FLAGS).args(flags))?.ready()
}

fn uid(object: &Value) -> &Value {
    &object["metadata"]["uid"]
}

fn group_name(kube: &Kube, job: &str) -> Result<String> {
    Ok(format!("{job}-{}", uid(&kube.get(JOB, job)?).as_str().unwrap()))
}

/// Sets the phase of a Job's PodGroup, once it has one.
pub fn set_group(kube: &Kube, job: &str, phase: &str) -> Result<Value> {
    let name = group_name(kube, job)?;
    eventually("the PodGroup", || {
        kube.patch("PodGroup", &name, json!({"status": {"phase": phase}}))
    })
}

/// Waits for a pending pod of this name, and runs it.
pub fn run_pod(kube: &Kube, name: &str) -> Result<Value> {
    let pod = kube.wait_for("Pod", name, "/status/phase", "Pending")?;
    bind(kube, name, "node")?;
    report(kube, &pod, None)
}

/// Admits a Job, runs the named pods (such as `a-0`), and waits until its status reflects that.
fn run_job(kube: &Kube, job: &str, pods: &[&str]) -> Result<Vec<Value>> {
    set_group(kube, job, "Inqueue")?;
    let pods = pods
        .iter()
        .map(|pod| run_pod(kube, &format!("{job}-{pod}")))
        .collect::<Result<Vec<_>>>()?;
    kube.wait_for(JOB, job, "/status/running", pods.len())?;
    kube.wait_for(JOB, job, PHASE, "Running")?;
    Ok(pods)
}

/// Creates and runs a Job with two pods of the task `a`.
pub fn pair(kube: &Kube, name: &str, spec: Value) -> Result<Vec<Value>> {
    kube.create(job(name, &[task("a", 2, "")], spec))?;
    run_job(kube, name, &["a-0", "a-1"])
}

/// Waits until a pod is terminating, and then completes its deletion.
fn release(kube: &Kube, pod: &Value) -> Result<()> {
    wait_for_eviction(kube, name_of(pod))?;
    delete_pod(kube, pod, true)
}

fn check_untouched(kube: &Kube, pods: &[Value]) -> Result<()> {
    pods.iter().try_for_each(|pod| {
        let version = pod["metadata"]["resourceVersion"].clone();
        kube.check("Pod", name_of(pod), "/metadata/resourceVersion", version).map(drop)
    })
}

pub fn timed(event: &str, action: &str, timeout: &str) -> Value {
    json!({"policies": [{"event": event, "action": action, "timeout": timeout}]})
}
