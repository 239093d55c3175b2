//! Tests the findings that come from an object's own status, when no controller knows more.

use tests::output;

use super::explain;
use crate::support::*;

pub fn event(kind: &str, uid: &Value, reason: &str, message: &str) -> Value {
    json!({
        "kind": "Event",
        "metadata": {"generateName": "event-"},
        "involvedObject": {"kind": kind, "namespace": "default", "uid": uid},
        "type": "Normal",
        "reason": reason,
        "message": message,
        "lastTimestamp": format!("{:.0}", jiff::Timestamp::now()),
    })
}

#[test]
fn an_object_that_waits_is_never_called_fine() -> Result<()> {
    let cluster = ControlPlane::start_without_crds()?;
    let kube = &cluster.kube;
    let plain = |name, node: Option<&str>| {
        pod(name, json!({"spec": {"schedulerName": null, "nodeName": node}}))
    };
    kube.create_all([
        node("here", json!({"spec": {"unschedulable": true}})),
        plain("large", None),
        plain("stranded", Some("gone")),
        plain("pulling", Some("here")),
        plain("leaving", Some("here")),
        pod("gang", json!({})),
    ])?;
    let refusal =
        json!({"type": "PodScheduled", "status": "False", "message": "Insufficient cpu."});
    kube.patch_status("Pod", "large", json!({"conditions": [refusal]}))?;
    let pull = json!({"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    kube.patch_status("Pod", "pulling", json!({"containerStatuses": [pull]}))?;
    kube.send(http::Method::DELETE, &Kube::path("Pod", "leaving")?, &Value::Null)?;
    let job = |name, spec| kube.create(workload("Job", name, 1, json!({"spec": spec})));
    job("paused", json!({"suspend": true}))?;
    job("failed", json!({}))?;
    kube.patch_status("Job", "failed", job_failure())?;
    let uid = &job("refused", json!({}))?["metadata"]["uid"];
    kube.patch("Job", "refused", json!({"spec": {"parallelism": 2}}))?;
    let started = format!("{:.0}", jiff::Timestamp::now());
    kube.patch_status("Job", "refused", json!({"active": 1, "ready": 1, "startTime": started}))?;
    kube.create(event("Job", uid, "FailedCreate", "exceeded quota"))?;

    for (object, reason, text) in [
        ("pod stranded", "NodeMissing", "gone does not exist"),
        ("pod pulling", "NotReady", "main waits: ImagePullBackOff"),
        ("pod leaving", "Terminating", "kubelet"),
        ("pod gang", "CrdMissing", "PodGroup CRD is not installed"),
        ("job paused", "Suspended", "spec.suspend"),
        ("job failed", "JobFailed", "delete and recreate it"),
        ("job refused", "FailedCreate", "exceeded quota"),
        ("node here", "Cordoned", "no new pods"),
    ] {
        explain(&cluster, object)?.expect(reason, &[text])?;
    }
    let text = output(Manager::command(&cluster, User::Manager)?.args(["explain", "pod/large"]))?;
    let line = "! kubernetes: It has no node. Its scheduler, default-scheduler, reports: Insufficient cpu.";
    assert_eq!(text, format!("Pod default/large\n{line}\n"));
    Ok(())
}
