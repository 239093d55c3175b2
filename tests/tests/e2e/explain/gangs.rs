//! Tests `podgroup`'s findings for pods, Jobs and PodGroups, and its Warnings for the same causes.

use std::fs;

use super::{explain, status::event};
use crate::{
    podgroup::{naming, start},
    podgroup_owner_kinds::{QUEUE, SIZE, cluster_with_owners, owner},
    podgroup_queues::create_queue,
    podgroup_workloads::{group_of_app, template},
    support::*,
};

const TIER: &str = "volcano.sh/network-topology-highest-tier";

fn pods_of(kube: &Kube, app: &str) -> Result<Vec<Value>> {
    let pods = kube.list("Pod")?.into_iter();
    Ok(pods.filter(|pod| pod["metadata"]["labels"]["app"] == app).collect())
}

/// Waits until an app has this many pods outside a former group, and returns the name of one.
fn wait_for_pods(kube: &Kube, app: &str, count: usize, former: &str) -> Result<String> {
    eventually(&format!("{count} new pods of {app}"), || {
        let mut pods = pods_of(kube, app)?;
        pods.retain(|pod| pod.pointer(GROUP_OF_POD).is_some_and(|group| group != former));
        ensure!(pods.len() == count, "there are {}", pods.len());
        Ok(name_of(&pods[0]).to_owned())
    })
}

fn example() -> Result<Value> {
    let page = fs::read_to_string(tests::repository().join("docs/podgroup.md"))?;
    let block = page.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next());
    Ok(serde_saphyr::from_str(block.context("the page has no example")?)?)
}

#[test]
fn the_manuals_example_survives_a_rollout_and_gangs_that_cannot_start_say_why() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    let _kubernetes = cluster.start_controllers("deployment,replicaset,statefulset", &[])?;
    // The manager runs as a different user from `explain`, so that the audit log tells them apart.
    let mut command = Manager::command(&cluster, User::Rival)?;
    let manager = Manager::spawn(command.arg("--controllers=podgroup"))?.ready()?;
    let about = |pod: &str| explain(&cluster, &format!("pod {pod}"));
    let limits = json!({"rollingUpdate": {"maxSurge": "60%", "maxUnavailable": 1}});
    kube.create_all([
        example()?,
        workload("Deployment", "stuck", 4, json!({})),
        workload("Deployment", "surging", 4, json!({"spec": {"strategy": limits}})),
        workload("StatefulSet", "ordered", 4, json!({})),
        workload("Deployment", "large", 2, annotated(json!({SIZE: "3"}))),
        workload("Deployment", "invalid", 1, annotated(json!({SIZE: "many"}))),
        workload("Deployment", "tier", 1, template(annotated(json!({TIER: "top"})))),
        workload("Deployment", "inside", 1, template(annotated(json!({SIZE: "4"})))),
        workload("Deployment", "outside", 1, annotated(json!({TIER: "1"}))),
    ])?;

    let mut formers = Vec::new();
    for app in ["train", "surging", "stuck"] {
        formers.push(group_of_app(kube, app, 4, "")?);
        for pod in pods_of(kube, app)? {
            let ready =
                json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            kube.patch_status("Pod", name_of(&pod), ready)?;
        }
        kube.wait_for("Deployment", app, "/status/availableReplicas", 4)?;
    }
    let first = about(&wait_for_pods(kube, "stuck", 4, "")?)?;
    first.expect("RolloutLimits", &["maxSurge of 1", "would stop short", "Recreate"])?;
    assert_eq!(first.problems(), [""; 0], "a first rollout makes all its pods");
    for app in ["train", "surging", "stuck"] {
        kube.patch("Deployment", app, template(labelled(json!({"version": "2"}))))?;
    }

    for (app, pods, reason, texts) in [
        ("ordered", 1, "OrderedReadyGang", ["gang of 4", "podManagementPolicy: Parallel"]),
        ("large", 2, "MinMemberAboveReplicas", ["is 3", "only 2 pods"]),
        ("invalid", 1, "InvalidMinMember", ["\"many\"", SIZE]),
        ("tier", 1, "InvalidNetworkTopology", ["\"top\"", TIER]),
        ("inside", 1, "AnnotationMisplaced", [SIZE, "annotations of Deployment inside"]),
        ("outside", 1, "AnnotationMisplaced", [TIER, "of the pod template"]),
    ] {
        about(&wait_for_pods(kube, app, pods, "")?)?.expect(reason, &texts)?;
        let event = kube.wait_for_event(app, &format!("Warning {reason}"))?;
        assert!(texts.iter().all(|text| event.contains(text)), "{event}");
    }
    about(&wait_for_pods(kube, "inside", 1, "")?)?
        .expect("AnnotationMisplaced", &["add up to 4"])?;
    kube.patch("Deployment", "outside", annotated(json!({TIER: null})))?;
    assert_eq!(about(&wait_for_pods(kube, "outside", 1, "")?)?.problems(), [""; 0]);
    about("ordered-0")?.expect("GangIncomplete", &["only 1 of the 4 pods"])?;

    // No new pod ever gets ready here.
    let healthy = about(&wait_for_pods(kube, "train", 4, &formers[0])?)?;
    healthy.expect("GroupSize", &["4", "Deployment train"])?;
    healthy.expect("GroupQueue", &["research", "Deployment train"])?;
    healthy.expect("GangComplete", &["4 pods"])?;
    assert_eq!(healthy.problems(), [""; 0]);
    assert_eq!(about(&wait_for_pods(kube, "surging", 4, &formers[1])?)?.problems(), [""; 0]);
    let stalled = about(&wait_for_pods(kube, "stuck", 2, &formers[2])?)?;
    stalled.expect("RolloutStalled", &["Deployment stuck", "at 2 new pods", "Recreate"])?;
    stalled.expect("RolloutLimits", &["maxSurge of 1", "maxUnavailable of 1"])?;
    kube.wait_for_event("stuck", "Warning RolloutStalled")?;

    manager.settle()?;
    for event in kube.list("Event")?.iter().filter(|event| event["type"] == "Warning") {
        let name = event["involvedObject"]["name"].as_str().unwrap();
        assert!(!name.starts_with("train") && !name.starts_with("surging"), "{event}");
        assert!(!name.starts_with("stuck") || event["reason"] == "RolloutStalled", "{event}");
    }
    let requests = cluster.requests()?.into_iter();
    let mut of_manager = requests.filter(|request| request.user == User::Rival.name());
    assert!(of_manager.all(|request| request.resource != "deployments"));
    Ok(())
}

#[test]
fn a_pod_without_a_group_is_told_why() -> Result<()> {
    let cluster = cluster_with_owners()?;
    let kube = &cluster.kube;
    let about = |pod: &str| explain(&cluster, &format!("pod {pod}"));
    create_queue(kube, "default", "Open")?;
    create_queue(kube, "shut", "Closed")?;
    let elsewhere = || json!({"spec": {"schedulerName": "default-scheduler"}});
    let gone = merged(workflow("gone"), json!({"apiVersion": "apps/v1", "kind": "ReplicaSet"}));
    let annotated_set = kube.create(workload("ReplicaSet", "annotated", 2, json!({})))?;
    kube.create_all([
        pod("plain", elsewhere()),
        pod("elsewhere", merged(owned_by(&annotated_set), elsewhere())),
        pod("new", json!({})),
        pod("lost", naming("nowhere")),
        pod("orphan", owned_by(&gone)),
    ])?;
    for queue in ["typo", "shut"] {
        let job = kube.create(workload("Job", queue, 1, annotated(json!({QUEUE: queue}))))?;
        let labels = labelled(job["spec"]["selector"]["matchLabels"].clone());
        kube.create(pod(&format!("{queue}-0"), merged(owned_by(&job), labels)))?;
    }

    assert_eq!(about("plain")?.problems(), [""; 0]);
    about("elsewhere")?
        .expect("SchedulerNotListed", &["default-scheduler", "ReplicaSet annotated"])?;
    about("new")?.expect("NoGroup", &["a manager runs podgroup"])?;
    about("lost")?.expect("GroupMissing", &["nowhere", "Create that PodGroup"])?;
    about("orphan")?.expect("OwnerMissing", &["ReplicaSet gone"])?;
    about("typo-0")?.expect("QueueMissing", &["\"typo\" does not exist", QUEUE])?;
    assert!(!cluster.requests()?.iter().any(|it| it.resource == "pods" && it.verb == "list"));
    explain(&cluster, "job shut")?.expect("QueueNotOpen", &["Pod shut-0", "is not Open"])?;

    let _volcano = refuse_creation(&cluster, "scheduling.volcano.sh", "podgroups", "not today")?;
    let manager = start(&cluster, &[])?;
    kube.wait_for_event("typo", "Warning QueueMissing")?;
    kube.wait_for_event("shut", "Warning QueueNotOpen")?;
    kube.wait_for_event("new", "Warning WriteRefused")?;
    assert_eq!(manager.metric("controller_manager_pods_without_group", &[])?, 5.0);
    about("new")?.expect("NoGroup", &["not today"])
}

#[test]
fn an_owner_that_is_not_listed_and_a_group_of_someone_elses_are_explained() -> Result<()> {
    let cluster = cluster_with_owners()?;
    let kube = &cluster.kube;
    let about = |pod: &str| explain(&cluster, &format!("pod {pod}"));
    create_queue(kube, "default", "Open")?;
    let _manager = start(&cluster, &["--podgroup-owner-kinds=jobsets.jobset.x-k8s.io"])?;
    let flow = kube.create(owner("Workflow", "flow", json!({SIZE: "2"})))?;
    kube.create(pod("copy", merged(owned_by(&flow), annotated(json!({SIZE: "2"})))))?;
    assert!(
        kube.wait_for_event("copy", "Warning OwnerKindNotListed")?
            .contains("--podgroup-owner-kinds")
    );
    kube.create(pod("step", owned_by(&flow)))?;
    kube.wait_for("Pod", "step", GROUP_OF_POD, group_of(&flow))?;
    let advice = "workflows.argoproj.io to the manager's --podgroup-owner-kinds";
    about("step")?.expect("OwnerKindNotListed", &["Workflow flow", "gang of 2", advice])?;

    // `explain` is not given the flag.
    let set = kube.create(owner("JobSet", "train", json!({SIZE: "2"})))?;
    let job = kube.create(workload("Job", "workers", 1, owned_by(&set)))?;
    let labels = labelled(json!({"jobset.sigs.k8s.io/jobset-name": "train"}));
    kube.create(pod("worker", merged(owned_by(&job), labels)))?;
    kube.wait_for("Pod", "worker", GROUP_OF_POD, group_of(&set))?;
    let listed = about("worker")?;
    listed.expect("GroupSize", &["2", "JobSet train"])?;
    listed.expect("GangIncomplete", &["only 1 of the 2"])?;
    kube.patch("Pod", "worker", annotated(json!({"scheduling.volcano.sh/queue-name": "other"})))?;
    about("worker")?.expect("GroupQueue", &["asks for other", "edit its spec.queue"])?;

    let condition = json!({"type": "Unschedulable", "status": "True", "message": "1/1 tasks in gang unschedulable"});
    let status = json!({"phase": "Inqueue", "conditions": [condition]});
    let spec = json!({"minMember": 1});
    kube.create(
        json!({"kind": "PodGroup", "metadata": {"name": "theirs"}, "spec": spec, "status": status}),
    )?;
    kube.create(pod("guest", naming("theirs")))?;
    let waiting = about("guest")?;
    waiting.expect("InGroup", &["theirs"])?;
    waiting.expect("GroupPhase", &["Inqueue"])?;
    waiting.expect("Unschedulable", &["1/1 tasks"])?;
    kube.patch("PodGroup", "theirs", json!({"status": {"phase": "Pending", "conditions": null}}))?;
    about("guest")?.expect("NotAdmitted", &["check that Volcano's scheduler runs"])?;
    let uid = &kube.get("PodGroup", "theirs")?["metadata"]["uid"];
    kube.create(event("PodGroup", uid, "Unschedulable", "resource in cluster is overused"))?;
    about("guest")?.expect("Unschedulable", &["overused"])?;
    kube.patch("PodGroup", "theirs", json!({"status": {"phase": "Running"}}))?;
    assert_eq!(about("guest")?.problems(), [""; 0]);
    Ok(())
}
