//! Tests `--podgroup-owner-kinds`. The tests create the objects that the operators would create.

use parking_lot::Mutex;

use crate::{
    podgroup::{naming, start},
    podgroup_deletion::{reads, wait_for_a_sweep},
    podgroup_queues::create_queue,
    support::{proxy::Proxy, *},
};

pub const SIZE: &str = "scheduling.volcano.sh/group-min-member";
pub const QUEUE: &str = "scheduling.volcano.sh/queue-name";
const LISTED: &str = "--podgroup-owner-kinds=workflows.argoproj.io,jobsets.jobset.x-k8s.io,\
    leaderworkersets.leaderworkerset.x-k8s.io,cronjobs.batch,absent.example.com";

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

pub fn cluster_with_owners() -> Result<Lent> {
    let kinds = ["Workflow", "JobSet", "LeaderWorkerSet", "Queue", "CronJob", "Job", "Deployment"];
    lend(&IDLE, &kinds, |cluster| {
        cluster.install_crds(&["Workflow", "JobSet", "LeaderWorkerSet", "Queue"])
    })
}

pub fn owner(kind: &str, name: &str, annotations: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name, "annotations": annotations}, "spec": {}})
}

/// A workload without a size of its own.
fn create_under(kube: &Kube, above: &Value, kind: &str, name: &str, pods: u32) -> Result<Value> {
    let policy =
        json!({"spec": {"podManagementPolicy": (kind == "StatefulSet").then_some("Parallel")}});
    let patch = merged(owned_by(above), policy);
    let mut workload = workload(kind, name, pods, patch);
    workload["metadata"]["annotations"] = json!({});
    kube.create(workload)
}

/// Creates a pod, and waits until it is in the group that `gang` owns.
fn join(kube: &Kube, name: &str, owner: &Value, gpus: u32, gang: &Value) -> Result<Value> {
    kube.create(pod(
        name,
        merged(owned_by(owner), json!({"spec": {"containers": containers(gpus)}})),
    ))?;
    kube.wait_for("Pod", name, GROUP_OF_POD, group_of(gang))?;
    kube.get("PodGroup", &group_of(gang))
}

/// Returns a group's size, queue and number of GPUs.
fn essence(group: &Value) -> Value {
    let spec = &group["spec"];
    json!([spec["minMember"], spec["queue"], spec["minResources"]["nvidia.com/gpu"]])
}

fn run(kube: &Kube, owner: &Value) -> Result<Value> {
    kube.patch("PodGroup", &group_of(owner), json!({"status": {"phase": "Running"}}))
}

#[test]
fn listed_owners_shape_their_groups_until_those_run() -> Result<()> {
    let cluster = cluster_with_owners()?;
    let kube = &cluster.kube;
    let asking = |size: &str| json!({SIZE: size, QUEUE: "research", "volcano.sh/team": "a"});
    let mut manager = start(&cluster, &[])?;
    let early = kube.create(owner("Workflow", "early", asking("2")))?;
    assert_eq!(essence(&join(kube, "early-0", &early, 1, &early)?), json!([1, "default", "1"]));
    let unlisted = run(kube, &early)?;
    manager.stop("TERM")?;

    create_queue(kube, "research", "Open")?;
    let proxy = Proxy::start(&cluster)?;
    let mut manager = start(&cluster, &[LISTED, &proxy.flag()])?;
    let flow = kube.create(owner("Workflow", "flow", asking("3")))?;
    // Only the pod that completes the gang costs a list of pods.
    manager.settle()?;
    let earlier = reads(&cluster, &["pods"])?;
    for (name, gpus, sum) in [("a", 1, "1"), ("b", 8, "1"), ("c", 8, "17"), ("d", 8, "17")] {
        assert_eq!(essence(&join(kube, name, &flow, gpus, &flow)?), json!([3, "research", sum]));
        assert_eq!(reads(&cluster, &["pods"])? > earlier, sum == "17");
    }
    kube.patch("Workflow", "flow", annotated(json!({SIZE: "4"})))?;
    let group = kube.wait_for("PodGroup", &group_of(&flow), "/spec/minMember", 4)?;
    assert_eq!(essence(&group), json!([4, "research", "25"]));
    assert_eq!(group["metadata"]["annotations"]["volcano.sh/team"], "a");

    let template = json!({"spec": workload("Job", "any", 1, json!({}))["spec"]});
    let schedule = json!({"spec": {"schedule": "@daily", "jobTemplate": template}});
    let cron = kube.create(merged(owner("CronJob", "cron", asking("2")), schedule))?;
    let job = create_under(kube, &cron, "Job", "nightly", 3)?;
    assert_eq!(essence(&join(kube, "nightly-0", &job, 1, &job)?), json!([2, "research", "2"]));
    kube.patch("CronJob", "cron", annotated(json!({SIZE: "3"})))?;
    kube.wait_for("PodGroup", &group_of(&job), "/spec/minMember", 3)?;

    // The workers' StatefulSet belongs to the leader's pod.
    let set = kube.create(owner("LeaderWorkerSet", "serve", asking("2")))?;
    let leaders = create_under(kube, &set, "StatefulSet", "leaders", 3)?;
    join(kube, "leader", &leaders, 1, &leaders)?;
    let workers = create_under(kube, &kube.get("Pod", "leader")?, "StatefulSet", "workers", 3)?;
    assert_eq!(essence(&join(kube, "worker", &workers, 4, &workers)?), json!([2, "research", "8"]));
    kube.patch("LeaderWorkerSet", "serve", annotated(json!({SIZE: "3"})))?;
    kube.wait_for("PodGroup", &group_of(&workers), "/spec/minMember", 3)?;

    let gone = json!({"metadata": {"name": "gone", "uid": "gone"}});
    let stray =
        create_under(kube, &merged(kube.get("Pod", "leader")?, gone), "StatefulSet", "stray", 3)?;
    kube.create(pod("stray-0", owned_by(&stray)))?;

    // An operator creates two groups: one with its own name, and one named `podgroup-<UID>`.
    let operated = kube.create(owner("Workflow", "operated", asking("2")))?;
    let theirs = kube.create(pod_group(&operated, json!({"spec": {"minMember": 5}})))?;
    assert_eq!(join(kube, "operated-0", &operated, 1, &operated)?, theirs);
    let apart = kube.create(owner("Workflow", "apart", asking("2")))?;
    kube.create(pod("apart-0", merged(owned_by(&apart), naming("its-own"))))?;

    manager.settle()?;
    for (owner, pod) in [(&apart, "apart-0"), (&stray, "stray-0")] {
        assert!(!kube.exists("PodGroup", &group_of(owner))?);
        kube.delete("Pod", pod)?;
    }
    // A group counts as running once a pod has a node, even if its phase lags behind.
    kube.create(pod(
        "bound",
        merged(owned_by(&workers), json!({"spec": {"nodeName": "n", "containers": containers(4)}})),
    ))?;
    kube.wait_for("Pod", "bound", GROUP_OF_POD, group_of(&workers))?;
    let bound = kube.get("PodGroup", &group_of(&workers))?;
    let running = [unlisted, bound, run(kube, &flow)?, run(kube, &job)?];
    for (kind, name) in [("Workflow", "flow"), ("CronJob", "cron"), ("LeaderWorkerSet", "serve")] {
        kube.patch(
            kind,
            name,
            annotated(json!({SIZE: "1", QUEUE: "other", "volcano.sh/team": null})),
        )?;
    }
    join(kube, "e", &flow, 2, &flow)?;
    let are_unchanged = |manager: &Manager| {
        manager.settle()?;
        running
            .iter()
            .try_for_each(|it| kube.check("PodGroup", name_of(it), "", it.clone()).map(drop))
    };
    are_unchanged(&manager)?;
    assert!(cluster.audit.is_watched("workflows")?);
    for request in ["/workflows?", "/workflows/flow"] {
        let accepts = proxy.accepts(request);
        let is_metadata = |accept: &String| accept.contains("as=PartialObjectMetadata");
        assert!(!accepts.is_empty() && accepts.iter().all(is_metadata), "{accepts:?}");
    }
    assert_eq!(kube.list("Event")?, [Value::Null; 0]);
    manager.stop("TERM")?;
    are_unchanged(&start(&cluster, &[])?)
}

#[test]
fn a_job_set_with_a_size_has_one_group_across_its_jobs() -> Result<()> {
    let cluster = cluster_with_owners()?;
    let kube = &cluster.kube;
    for queue in ["default", "research"] {
        create_queue(kube, queue, "Open")?;
    }
    let mut command = Manager::command(&cluster, User::Manager)?;
    let mut manager =
        Manager::start_with_webhooks(&cluster, command.args(["--controllers=podgroup", LISTED]))?;
    let set = kube.create(owner("JobSet", "train", json!({SIZE: "3", QUEUE: "research"})))?;
    let driver = create_under(kube, &set, "Job", "driver", 1)?;
    let workers = create_under(kube, &set, "Job", "workers", 2)?;
    join(kube, "driver-0", &driver, 1, &set)?;
    join(kube, "workers-0", &workers, 8, &set)?;
    let admit = |name| {
        let large = json!({"spec": {"containers": containers(8)}});
        let admitted = kube.create(pod(name, merged(owned_by(&workers), large)))?;
        anyhow::Ok(admitted.pointer(GROUP_OF_POD).cloned())
    };
    assert_eq!(admit("workers-1")?, None, "the waiting group lacks its share");
    let gpus = "/spec/minResources/nvidia.com~1gpu";
    let group = kube.wait_for("PodGroup", &group_of(&set), gpus, "17")?;
    assert_eq!(essence(&group), json!([3, "research", "17"]));
    assert_eq!(group["metadata"]["ownerReferences"], owned_by(&set)["metadata"]["ownerReferences"]);
    kube.delete("PodGroup", &group_of(&set))?;
    kube.wait_for("PodGroup", &group_of(&set), "/spec", group["spec"].clone())?;
    assert_eq!(kube.list("PodGroup")?.len(), 1);

    run(kube, &set)?;
    manager.settle()?;
    assert_eq!(admit("workers-2")?, Some(json!(group_of(&set))));

    // A shared group without pods is kept only while one of the Jobs wants more pods.
    kube.delete("Pod", "")?;
    let large = kube.create(owner("JobSet", "large", json!({SIZE: "3"})))?;
    let only = create_under(kube, &large, "Job", "only", 2)?;
    join(kube, "only-0", &only, 1, &large)?;
    wait_for_a_sweep(kube, &manager)?;
    kube.get("PodGroup", &group_of(&set))?;
    for job in ["driver", "workers"] {
        kube.patch("Job", job, json!({"spec": {"suspend": true}}))?;
    }

    // Once a Job has its own group, later Jobs get their own too. They could not fill a shared one.
    let late = kube.create(owner("JobSet", "late", json!({QUEUE: "research"})))?;
    let first = create_under(kube, &late, "Job", "first", 1)?;
    assert_eq!(essence(&join(kube, "first-0", &first, 1, &first)?), json!([1, "research", "1"]));
    kube.patch("JobSet", "late", annotated(json!({SIZE: "2"})))?;
    kube.wait_for_event("late", "Warning MinMemberDeferred")?;
    let second = create_under(kube, &late, "Job", "second", 1)?;
    assert_eq!(essence(&join(kube, "second-0", &second, 1, &second)?), json!([1, "research", "1"]));
    kube.wait_to_go("PodGroup", &group_of(&set))?;
    kube.check("PodGroup", &group_of(&first), "/spec/minMember", 1)?;
    assert!(
        kube.wait_for_event("large", "Warning MinMemberAboveReplicas")?.contains("only 2 pods")
    );

    // This is what the garbage collector does for `--cascade=orphan`.
    for (kind, name) in [("PodGroup", &*group_of(&large)), ("Job", "only")] {
        kube.patch(kind, name, json!({"metadata": {"ownerReferences": null}}))?;
        manager.settle()?;
    }
    join(kube, "only-1", &only, 1, &large)?;
    kube.check("Pod", "only-0", GROUP_OF_POD, group_of(&large))?;
    // A Job that has no pod left in the group finds it by the label that JobSet gives its pods.
    let rest = kube.create(workload("Job", "rest", 1, json!({})))?;
    let of_set = labelled(json!({"jobset.sigs.k8s.io/jobset-name": "large"}));
    kube.create(pod("rest-0", merged(owned_by(&rest), of_set)))?;
    kube.wait_for("Pod", "rest-0", GROUP_OF_POD, group_of(&large))?;
    assert_eq!(kube.list("PodGroup")?.len(), 3);

    // The other Jobs get no shared group even while one Job's own group is waiting to be recreated.
    manager.stop("TERM")?;
    tests::unregister_webhooks(&cluster)?;
    for job in [&first, &second] {
        kube.delete("PodGroup", &group_of(job))?;
    }
    let third = create_under(kube, &late, "Job", "third", 1)?;
    kube.create(pod("third-0", owned_by(&third)))?;
    let _volcano = refuse_creation(&cluster, "scheduling.volcano.sh", "podgroups", "not now")?;
    let _manager = start(&cluster, &[LISTED])?;
    let refused = kube.wait_for_event("third-0", "Warning WriteRefused")?;
    assert!(refused.contains(&group_of(&third)), "{refused}");
    Ok(())
}

#[test]
fn a_type_that_is_not_installed_or_not_permitted_holds_up_only_its_own_pods() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    let grant = |name: &str, groups: &[&str]| {
        let rule = json!({"apiGroups": groups, "resources": ["*"], "verbs": ["*"]});
        kube.create(json!({"kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]}))?;
        kube.create(json!({
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": User::Limited.name()}],
        }))
    };
    grant("usual", &["", "apps", "batch", "scheduling.volcano.sh", "coordination.k8s.io"])?;
    let mut command = Manager::command(&cluster, User::Limited)?;
    let manager = Manager::spawn(command.args(["--controllers=podgroup", LISTED]))?.ready()?;
    manager.wait_for_log("workflows.argoproj.io")?;
    let of_same_group =
        merged(workflow("other"), json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}));
    join(kube, "other-0", &of_same_group, 0, &of_same_group)?;

    cluster.install_crds(&["Workflow"])?;
    let flow = kube.create(owner("Workflow", "flow", json!({SIZE: "2"})))?;
    kube.create(pod("flow-0", owned_by(&flow)))?;
    assert!(kube.wait_for_event("flow-0", "Warning OwnerUnreadable")?.contains("forbidden"));
    join(kube, "other-1", &of_same_group, 0, &of_same_group)?;
    assert!(!kube.exists("PodGroup", &group_of(&flow))?);
    assert_eq!(manager.metric("controller_manager_pods_without_group", &[])?, 1.0);

    grant("flows", &["argoproj.io"])?;
    kube.wait_for("Pod", "flow-0", GROUP_OF_POD, group_of(&flow))?;
    kube.check("PodGroup", &group_of(&flow), "/spec/minMember", 2)?;
    kube.patch("Workflow", "flow", annotated(json!({SIZE: "3"})))?;
    kube.wait_for("PodGroup", &group_of(&flow), "/spec/minMember", 3)?;
    assert_eq!(manager.metric("controller_manager_pods_without_group", &[])?, 0.0);
    Ok(())
}
