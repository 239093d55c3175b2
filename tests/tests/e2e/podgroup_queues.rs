//! Tests the rules that depend on Queues. The other `podgroup` tests run without the Queue CRD.

use crate::{
    podgroup::start,
    podgroup_deletion::{reads, wait_for_a_sweep},
    support::{plan::plan, *},
};

fn cluster_with_queues() -> Result<ControlPlane> {
    let cluster = ControlPlane::start()?;
    cluster.kube.create(tests::crd("Queue")?)?;
    eventually("the CRD", || cluster.kube.list("Queue"))?;
    create_queue(&cluster.kube, "default", "Open")?;
    Ok(cluster)
}

pub fn create_queue(kube: &Kube, name: &str, state: &str) -> Result<()> {
    kube.create(json!({"kind": "Queue", "metadata": {"name": name}, "spec": {}}))?;
    kube.patch_status("Queue", name, json!({"state": state})).map(drop)
}

fn asking_for(queue: &str) -> Value {
    annotated(json!({"scheduling.volcano.sh/queue-name": queue}))
}

fn in_queue(queue: &str) -> Value {
    json!({"spec": {"queue": queue}})
}

#[test]
fn a_pending_group_moves_only_once_the_queue_exists() -> Result<()> {
    let cluster = cluster_with_queues()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    let owner = kube.create(workload("ReplicaSet", "gang", 1, json!({})))?;
    let name = group_of(&owner);
    kube.create(pod("a", owned_by(&owner)))?;
    kube.wait_for("Pod", "a", GROUP_OF_POD, &*name)?;

    for (pod_name, queue) in [("b", "typo"), ("c", "no,such=queue/?"), ("d", "research")] {
        kube.create(pod(pod_name, merged(owned_by(&owner), asking_for(queue))))?;
        kube.wait_for("Pod", pod_name, GROUP_OF_POD, &*name)?;
        kube.check("PodGroup", &name, "/spec/queue", "default")?;
        assert!(kube.wait_for_event(pod_name, "Warning QueueMissing")?.contains(queue));
    }
    // No webhook refuses a new group here.
    create_queue(kube, "closed", "Closed")?;
    for (queue, reason) in [("absent", "QueueMissing"), ("closed", "QueueNotOpen")] {
        let job = kube.create(workload("Job", queue, 1, asking_for(queue)))?;
        kube.create(pod(&format!("{queue}-0"), owned_by(&job)))?;
        assert!(
            kube.wait_for_event(queue, &format!("Warning {reason}"))?.contains("not scheduled")
        );
    }
    create_queue(kube, "research", "Open")?;
    kube.wait_for("PodGroup", &name, "/spec/queue", "research").map(drop)
}

#[test]
fn a_queue_that_is_not_open_keeps_the_group_of_an_owner_that_may_go_on() -> Result<()> {
    let cluster = cluster_with_queues()?;
    let kube = &cluster.kube;
    create_queue(kube, "closing", "Closing")?;
    let may_go_on = [
        kube.create(workload("ReplicaSet", "idle", 0, json!({})))?,
        kube.create(workload("Job", "suspended", 2, json!({"spec": {"suspend": true}})))?,
        workflow("flow"),
    ];
    let ended = [
        kube.create(workload("Job", "failed", 2, json!({})))?,
        kube.create(pod("gone", json!({})))?,
    ];
    kube.patch_status("Job", "failed", job_failure())?;
    kube.delete("Pod", "gone")?;
    kube.create_all(
        may_go_on.iter().chain(&ended).map(|owner| pod_group(owner, in_queue("closing"))),
    )?;

    let manager = start(&cluster, &[])?;
    let are_kept = || {
        wait_for_a_sweep(kube, &manager)?;
        may_go_on.iter().try_for_each(|owner| kube.get("PodGroup", &group_of(owner)).map(drop))
    };
    are_kept()?;
    assert_eq!(kube.list("PodGroup")?.len(), 3);
    cluster.forget_requests()?;
    are_kept()?;
    assert_eq!(reads(&cluster, &["pods", "replicasets", "jobs"])?, 2, "those for the sentinel");

    kube.patch_status("Queue", "closing", json!({"state": "Open"}))?;
    may_go_on.iter().try_for_each(|owner| kube.wait_to_go("PodGroup", &group_of(owner)))
}

#[test]
fn a_role_that_may_not_read_queues_still_moves_and_deletes_groups() -> Result<()> {
    let cluster = cluster_with_queues()?;
    let kube = &cluster.kube;
    create_queue(kube, "closed", "Closed")?;
    let rule = |group, resources: &[&str], verbs: &[&str]| {
        json!({
            "apiGroups": [group],
            "resources": resources,
            "verbs": verbs,
        })
    };
    // These are the permissions that the first release's chart grants.
    let rules = [
        rule("", &["events"], &["create", "patch"]),
        rule("", &["pods"], &["get", "list", "watch", "patch"]),
        rule("apps", &["replicasets", "statefulsets", "daemonsets"], &["get", "list", "watch"]),
        rule("batch", &["jobs"], &["get", "list", "watch"]),
        rule(
            "scheduling.volcano.sh",
            &["podgroups"],
            &["get", "list", "watch", "create", "patch", "delete"],
        ),
        rule("coordination.k8s.io", &["leases"], &["create", "get", "update"]),
    ];
    kube.create(json!({"kind": "ClusterRole", "metadata": {"name": "first"}, "rules": rules}))?;
    kube.create(json!({
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "first"},
        "roleRef": {"kind": "ClusterRole", "name": "first"},
        "subjects": [{"kind": "User", "name": User::Limited.name()}],
    }))?;
    let mut command = Manager::command(&cluster, User::Limited)?;
    let mut manager = Manager::spawn(command.arg("--controllers=podgroup"))?.ready()?;

    let name = group_of(&kube.create(pod("p", json!({})))?);
    kube.wait_for("Pod", "p", GROUP_OF_POD, &*name)?;
    kube.patch("Pod", "p", asking_for("unseen"))?;
    kube.wait_for("PodGroup", &name, "/spec/queue", "unseen")?;
    kube.create(pod_group(&workflow("flow"), in_queue("closed")))?;
    kube.wait_to_go("PodGroup", &group_of(&workflow("flow")))?;

    let forbidden = cluster.requests()?.into_iter().filter(|request| request.code == 403);
    assert_eq!(forbidden.filter(|request| request.resource == "queues").count(), 2);
    assert_eq!(manager.metric("controller_runtime_reconcile_errors_total", &["podgroup"])?, 0.0);
    assert_eq!(kube.list("Event")?, [Value::Null; 0]);

    // The manager does not read an unwatched owner whose pods are all scheduled, so `plan` shows
    // the new size only as a forecast.
    let job = kube.create(workload("Job", "placed", 2, json!({})))?;
    kube.create(pod("placed", merged(owned_by(&job), json!({"spec": {"nodeName": "n"}}))))?;
    kube.wait_for("Pod", "placed", GROUP_OF_POD, group_of(&job))?;
    manager.stop("TERM")?;
    kube.patch("PodGroup", &group_of(&job), json!({"spec": {"minMember": 1}}))?;
    let flags = ["--controllers=podgroup", "--watch-workloads=replicasets"];
    let run = |user| plan(Manager::command(&cluster, user)?.args(flags), &[]);
    run(User::Manager)?.expect(0, &["would have a minMember of 2, not 1"])?;
    run(User::Limited)?.expect(1, &["grant list on queues"]).map(drop)
}
