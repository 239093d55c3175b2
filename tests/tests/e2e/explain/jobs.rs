//! Tests the findings on waiting or failed Volcano Jobs, and on the queues of PodGroups.

use std::collections::BTreeSet;

use tests::batch::*;

use super::{Findings, explain, nodes::explain_by};
use crate::{batch::*, support::*};

/// Explains a Job, and checks that it has exactly these problems.
fn only(cluster: &ControlPlane, job: &str, problems: &[&str]) -> Result<Findings> {
    let findings = explain(cluster, &format!("job {job}"))?;
    ensure!(findings.problems_of(&["job", "queue"]) == problems, "{job}: {:#}", json!(findings.0));
    Ok(findings)
}

#[test]
fn a_job_that_waits_names_the_dependency_or_the_refusal() -> Result<()> {
    let cluster = cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    let one = [task("a", 1, "")];
    let after = |name, other| merged(task(name, 1, ""), json!({"dependsOn": {"name": [other]}}));
    let claim = json!({"volumes": [{"mountPath": "/data", "volumeClaimName": "never-made"}]});
    let no_image = json!({"template": {"spec": {"containers": [{"name": "a"}]}}});
    kube.create(pod("taken-a-0", json!({})))?;
    kube.create_all([
        job("chain", &[task("prepare", 1, ""), after("train", "prepare")], json!({})),
        job("cycle", &[after("a", "b"), after("b", "a")], json!({})),
        job("claim", &one, claim),
        job("refused", &[merged(task("a", 1, ""), no_image)], json!({})),
        job("taken", &one, json!({})),
        job("timed", &one, timed("PodPending", "AbortJob", "1h")),
        job("lost", &one, json!({"queue": "gone"})),
    ])?;
    kube.wait_for("Queue", "default", "/status/state", "Open")?;
    for job in ["chain", "refused", "taken", "timed"] {
        set_group(kube, job, "Inqueue")?;
    }

    kube.wait_for(JOB, "chain", "/status/pending", 1)?;
    let findings = only(&cluster, "chain", &[])?;
    findings.expect("WaitsForTask", &["train waits for prepare (0 of 1 pods ready"])?;
    findings.expect("Phase", &["It is Pending", "1 pending, of 2"])?;
    // The pod fails without ever being ready. A ready pod would let the dependent task start.
    report(kube, &kube.get("Pod", "chain-prepare-0")?, Some(3))?;
    kube.wait_for_event("chain", "Warning DependencyFailed its task train cannot start")?;
    let findings = only(&cluster, "chain", &["PodFailed", "DependencyFailed"])?;
    findings.expect("PodFailed", &["chain-prepare-0 failed with exit code 3", "No policy"])?;

    only(&cluster, "cycle", &["InvalidJob"])?.expect("InvalidJob", &["a cycle"])?;
    only(&cluster, "claim", &["PVCError"])?
        .expect("PVCError", &[r#""never-made" does not exist"#])?;
    kube.wait_for(JOB, "refused", REASON, "FailedCreate")?;
    only(&cluster, "refused", &["FailedCreate"])?.expect("FailedCreate", &["image: Required"])?;
    explain(&cluster, "job taken")?.expect("NameTaken", &["taken-a-0"])?;
    kube.wait_for_event("timed", "AbortJob in")?;
    let findings = only(&cluster, "timed", &[])?;
    findings.expect("TimeoutRunning", &["AbortJob is due in", "timed-a-0 is pending"])?;

    kube.wait_for_event("lost", "Warning QueueMissing")?;
    cluster.forget_requests()?;
    only(&cluster, "lost", &["QueueMissing"])?.expect("QueueMissing", &["gone does not exist"])?;
    eventually("the audit log", || {
        let requests = cluster.requests()?.into_iter().filter(|it| it.user == User::Manager.name());
        let lists =
            BTreeSet::from_iter(requests.filter(|it| it.verb == "list").map(|it| it.resource));
        ensure!(lists.iter().eq(["pods", "queues"]), "it has listed {lists:?}");
        Ok(())
    })?;

    let _webhook = refuse_creation(&cluster, "scheduling.volcano.sh", "podgroups", "not open")?;
    kube.create(command("CloseQueue", "default"))?;
    kube.wait_for_event("timed", "Warning QueueClosed its queue default is closed")?;
    kube.create(job("late", &one, json!({})))?;
    kube.wait_for(JOB, "late", REASON, "PodGroupError")?;
    let findings = only(&cluster, "late", &["PodGroupError", "QueueClosed"])?;
    findings.expect("QueueClosed", &["default is Closing", "--action open --name default"])?;
    tests::unregister_webhooks(&cluster)
}

#[test]
fn a_job_that_fails_names_the_pod_the_policy_and_the_retries_left() -> Result<()> {
    let cluster = cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    kube.wait_for("Queue", "default", "/status/state", "Open")?;
    let spec = merged(policies(&[("PodFailed", "RestartPod")]), json!({"maxRetry": 2}));
    let pods = pair(kube, "job", spec)?;
    only(&cluster, "job", &[])?.expect("Retries", &["0 of 2", "2 left"])?;

    let mut status = pod_status(&pods[1], None);
    status["containerStatuses"][0]["restartCount"] = json!(2);
    status["containerStatuses"][0]["ready"] = json!(false);
    kube.patch_status("Pod", "job-a-1", status)?;
    report(kube, &pods[0], Some(7))?;
    wait_for_replacement(kube, &pods[0])?;
    let second = run_pod(kube, "job-a-0")?;
    kube.wait_for(JOB, "job", "/status/running", 2)?;
    kube.wait_for_event("job", "ExecuteAction RestartPod")?;
    let findings = explain(&cluster, "pod job-a-1")?;
    findings.expect("Retries", &["1 of 2", "1 left"])?;
    findings.expect("PodNotReady", &["job-a-1"])?;
    findings.expect("LastAction", &["RestartPod, since pod job-a-0 failed with exit code 7"])?;
    findings.expect("TaskRetries", &["2 container restarts, with 1 of 3 left"])?;

    // This user may read neither Events nor Nodes.
    let as_limited = |subject| explain_by(&mut Manager::command(&cluster, User::Limited)?, subject);
    let findings = as_limited("job job")?;
    findings.expect("NotChecked", &["Its Events cannot be read"])?;
    findings.expect("TaskRetries", &[])?;
    assert_eq!(as_limited("pod job-a-0")?.problems_of(&["pool-coordinator"]), [""; 0]);

    report(kube, &second, Some(9))?;
    kube.wait_for(JOB, "job", PHASE, "Failed")?;
    let findings = only(&cluster, "job", &["JobFailed", "PodFailed"])?;
    findings.expect("PodFailed", &["job-a-0 failed with exit code 9"])?;
    findings.expect("Retries", &["2 of 2", "0 left"])?;

    kube.create(job("paused", &[task("a", 1, "")], json!({})))?;
    kube.wait_for(JOB, "paused", PHASE, "Pending")?;
    kube.create(command("AbortJob", "paused"))?;
    kube.wait_for(JOB, "paused", PHASE, "Aborted")?;
    let resume = "vcctl job resume --namespace default --name paused";
    only(&cluster, "paused", &["JobAborted"])?.expect("JobAborted", &["the Command", resume])
}

/// Waits until a new pod has replaced `pod`. Deleting a finished pod needs no kubelet.
fn wait_for_replacement(kube: &Kube, pod: &Value) -> Result<()> {
    eventually("the pod's replacement", || {
        ensure!(kube.get("Pod", name_of(pod))?["metadata"]["uid"] != pod["metadata"]["uid"]);
        Ok(())
    })
}

#[test]
fn a_queue_is_missing_closed_too_small_or_full() -> Result<()> {
    const GPU: &str = "nvidia.com/gpu";
    let cluster = cluster()?;
    let kube = &cluster.kube;
    let queue = |name, parent, gpus: u32| {
        let capability = json!({GPU: gpus.to_string(), "requests.cpu": "1"});
        kube.create(object("Queue", name, json!({"parent": parent, "capability": capability})))?;
        kube.patch_status("Queue", name, json!({"state": "Open"}))
    };
    let allocate = |name, gpus: u32| {
        kube.patch_status("Queue", name, json!({"allocated": {GPU: gpus.to_string()}}))
    };
    queue("org", "root", 24)?;
    queue("team", "org", 16)?;
    let stored = kube.create(job("job", &[task("a", 1, "")], json!({})))?;
    kube.patch_status(JOB, "job", json!({"state": {"phase": "Pending"}}))?;
    let name = format!("job-{}", stored["metadata"]["uid"].as_str().unwrap());
    kube.create(merged(object("PodGroup", &name, json!({})), owned_by(&stored)))?;
    let ask = |queue: &str, gpus: u32, phase: &str, problems: &[&str]| {
        let needs = json!({GPU: gpus.to_string(), "requests.cpu": "8"});
        let spec = json!({"queue": queue, "minResources": needs});
        kube.patch("PodGroup", &name, json!({"spec": spec, "status": {"phase": phase}}))?;
        only(&cluster, "job", problems)
    };
    let waits = |queue, gpus, reason: &str, texts: &[&str]| {
        ask(queue, gpus, "Pending", &[reason])?.expect(reason, texts)
    };

    ask("team", 16, "Pending", &[])?.expect("QueueOpen", &["team is open"])?;
    waits("gone", 1, "QueueMissing", &["gone", "create the Job again"])?;
    waits("default", 1, "QueueNotOpen", &["queue controller"])?;
    waits("org", 1, "QueueNotLeaf", &["such as team", "enableHierarchy"])?;
    let never = "needs 17 nvidia.com/gpu, and the queue team has a capability of 16, so it never";
    waits("team", 17, "QueueTooSmall", &[never, "to at least 17"])?;
    allocate("team", 4)?;
    allocate("org", 16)?;
    waits(
        "team",
        13,
        "QueueFull",
        &["team has a capability of 16 with 4 allocated", "not fit now"],
    )?;
    waits("team", 9, "QueueFull", &["org has a capability of 24 with 16", "enableHierarchy"])?;
    let other = object("PodGroup", "other", json!({"queue": "team", "minResources": {GPU: "8"}}));
    kube.create(merged(other, json!({"status": {"phase": "Inqueue"}})))?;
    waits("team", 8, "QueueFull", &["4 allocated and 8 set aside"])?;
    ask("team", 8, "Inqueue", &[])?;
    ask("team", 17, "Running", &[])?;

    // The group's `minResources` omits resources that its pods specify only as limits.
    let labels = labelled(json!({"volcano.sh/job-name": "job"}));
    let member = merged(annotated(json!({"scheduling.k8s.io/group-name": name})), labels);
    kube.create(pod("large", merged(member, json!({"spec": {"containers": containers(13)}}))))?;
    kube.patch("PodGroup", &name, json!({"spec": {"minMember": 1}}))?;
    ask("team", 0, "Inqueue", &["QueueFull"])?.expect("QueueFull", &["The gang needs 13"])?;
    ask("team", 0, "Running", &[])?;
    explain(&cluster, "pod large")?.expect("QueueFull", &["This pod needs 13", "4 allocated"])?;
    kube.delete("Pod", "large")?;

    kube.patch("Queue", "team", annotated(json!({"volcano.sh/closed-by-parent": "true"})))?;
    kube.patch_status("Queue", "team", json!({"state": "Closing"}))?;
    kube.patch_status("Queue", "org", json!({"state": "Closed"}))?;
    waits("team", 1, "QueueClosed", &["Closing, because org above it", "--name org`, or"])?;
    ask("team", 1, "Running", &[])?.expect("QueueClosed", &["not affected"])
}
