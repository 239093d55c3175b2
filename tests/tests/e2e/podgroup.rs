//! Tests `podgroup` with no workload controller running, so that each test decides the order of
//! events.

use std::fs;

use shared_informers::Resources;

use crate::support::{
    proxy::{Fault, Proxy},
    *,
};

pub fn start(cluster: &ControlPlane, flags: &[&str]) -> Result<Manager> {
    Manager::start(cluster, &[&["--controllers=podgroup"], flags].concat())
}

pub fn naming(group: &str) -> Value {
    annotated(json!({"scheduling.k8s.io/group-name": group}))
}

#[test]
fn a_bare_pod_gets_a_group_of_its_own_and_gets_it_back() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, _manager) =
        (&cluster.kube, start(&cluster, &["--scheduler-name=a,b", "--scheduler-name=volcano"])?);
    let hints = json!({
        "volcano.sh/network-topology-mode": "SOFT",
        "volcano.sh/network-topology-highest-tier": "2",
        "volcano.sh/preemptable": "true",
    });
    let spec = json!({"schedulerName": "b", "priorityClassName": "system-node-critical"});
    let pod = kube.create(pod("p", merged(annotated(hints), json!({"spec": spec}))))?;
    let name = group_of(&pod);
    kube.wait_for("Pod", "p", GROUP_OF_POD, &*name)?;
    let expected = json!({
        "minMember": 1, "queue": "default", "priorityClassName": "system-node-critical",
        "minResources": {"pods": "1", "count/pods": "1", "cpu": "500m", "requests.cpu": "500m"},
        "networkTopology": {"mode": "soft", "highestTierAllowed": 2},
    });
    let group = kube.check("PodGroup", &name, "/spec", expected.clone())?;
    assert_eq!(group["metadata"]["ownerReferences"], owned_by(&pod)["metadata"]["ownerReferences"]);
    assert_eq!(
        (&group["status"], &group["metadata"]["annotations"]),
        (&json!({"phase": "Pending"}), &json!({"volcano.sh/preemptable": "true"}))
    );

    kube.delete("PodGroup", &name)?;
    kube.wait_for("PodGroup", &name, "/spec", expected)?;
    kube.patch("Pod", "p", naming(""))?;
    kube.wait_for("Pod", "p", GROUP_OF_POD, name).map(drop)
}

#[test]
fn min_resources_agree_with_the_quota_controller() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    let cases: Vec<Value> = serde_json::from_slice(&fs::read(
        tests::repository().join("shared-informers/testdata/pod-usage.json"),
    )?)?;
    for case in &cases {
        let (name, mut spec) = (case["name"].as_str().unwrap(), case["spec"].clone());
        if let Some(overhead) = spec.get("overhead") {
            kube.create(json!({
                "kind": "RuntimeClass",
                "metadata": {"name": name},
                "handler": "vm",
                "overhead": {"podFixed": overhead},
            }))?;
            spec["runtimeClassName"] = name.into();
        }
        let mut expected: Resources = serde_json::from_value(case["used"].clone())?;
        expected.extend(
            expected.get("requests.nvidia.com/gpu").map(|gpus| ("nvidia.com/gpu".into(), *gpus)),
        );
        for size in [1, 3] {
            let name = format!("{name}-{size}");
            let owner = kube.create(workload("ReplicaSet", &name, size, json!({})))?;
            let pod = kube.create(pod(&name, merged(owned_by(&owner), json!({"spec": spec}))))?;
            let actual: Resources = serde_json::from_value(
                kube.wait_to_exist("PodGroup", &group_of(&owner))?["spec"]["minResources"].take(),
            )?;
            // Before Kubernetes 1.34 the API server drops a pod's own resources.
            if !spec["resources"].is_null() && pod["spec"]["resources"].is_null() {
                continue;
            }
            assert_eq!(
                actual,
                expected.iter().map(|(key, amount)| (key.clone(), amount.times(size))).collect(),
                "{name}"
            );
        }
    }
    assert_eq!(kube.list("PodGroup")?.len(), 18);
    Ok(())
}

#[test]
fn a_device_class_is_asked_for_as_volcano_does_and_survives_a_take_over() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, class) = (&cluster.kube, "deviceclass.resource.kubernetes.io/gpu");
    let mut asking = json!({"spec": {"containers": containers(0)}});
    asking["spec"]["containers"][0]["resources"] = json!({"limits": {class: 2}});
    let expected = json!({"pods": "1", "count/pods": "1", format!("requests.{class}"): "2"});
    let (old, new) = (kube.create(pod("old", asking.clone()))?, kube.create(pod("new", asking))?);
    let volcanos = json!({"spec": {"minMember": 1, "minResources": expected}});
    let volcanos = kube.create(pod_group(&old, volcanos))?;

    let manager = start(&cluster, &[])?;
    kube.wait_for("PodGroup", &group_of(&new), "/spec/minResources", expected)?;
    kube.wait_for("Pod", "old", GROUP_OF_POD, group_of(&old))?;
    manager.settle()?;
    assert_eq!(kube.get("PodGroup", &group_of(&old))?, volcanos);
    Ok(())
}

#[test]
fn pods_that_are_not_ours_or_not_live_get_nothing() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    kube.create_all([
        pod("other-scheduler", json!({"spec": {"schedulerName": "default-scheduler"}})),
        pod("other-group", naming("mine")),
        pod("finished", json!({})),
        pod("terminating", json!({"spec": {"nodeName": "n"}})),
    ])?;
    kube.patch_status("Pod", "finished", json!({"phase": "Succeeded"}))?;
    kube.send(http::Method::DELETE, &Kube::path("Pod", "terminating")?, &Value::Null)?;
    let manager = start(&cluster, &["-v=4"])?;
    manager.wait_for_log("leaving a pod in the group that it names")?;
    manager.settle()?;
    assert_eq!(cluster.writes()?, [""; 0]);
    Ok(())
}

#[test]
fn a_pod_seen_before_its_owner_or_at_zero_replicas_gets_the_right_size() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let manager = start(&cluster, &[&proxy.flag()])?;
    proxy.hold_back("replicasets");
    let (before, owner) = (
        kube.version("PodGroup")?,
        kube.create(workload("ReplicaSet", "late", 3, json!({"spec": {"replicas": 0}})))?,
    );
    kube.create(pod("early", owned_by(&owner)))?;
    let never = merged(owner.clone(), json!({"metadata": {"name": "never", "uid": "1"}}));
    kube.create(pod("orphan", owned_by(&never)))?;
    // These pods are created now, so that their 30 s wait for a Warning overlaps the orphan's.
    let lost =
        merged(owned_by(&kube.create(workload("Job", "lost", 3, json!({})))?), naming("typo"));
    kube.create_all((0..3).map(|n| pod(&format!("lost-{n}"), lost.clone())))?;
    kube.create(pod("odd", naming("../no?name")))?;
    manager.wait_for_metric("controller_manager_informer_objects", &["\"pods\""], 6.0)?;
    manager.settle()?;
    assert_eq!(cluster.writes()?, [""; 0]);

    proxy.set(Fault::None);
    kube.wait_for("Pod", "early", GROUP_OF_POD, group_of(&owner))?;
    assert!(kube.wait_for_event("orphan", "Warning OwnerMissing")?.contains("ReplicaSet never"));
    assert!(kube.wait_for_event("lost", "Warning GroupMissing")?.contains("typo"));
    kube.wait_for_event("odd", "Warning GroupMissing")?;
    manager.settle()?;
    assert_eq!(cluster.requests()?.iter().filter(|request| request.name == "typo").count(), 1);
    let history = kube.history("PodGroup", &before)?;
    assert_eq!((history.len(), &history[0]["object"]["spec"]["minMember"]), (1, &json!(3)));
    Ok(())
}

#[test]
fn volcanos_group_is_taken_over_and_what_others_wrote_survives() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let inherited = json!({"volcano.sh/sla-waiting-time": "1h"});
    let owner = kube.create(workload("ReplicaSet", "gang", 2, annotated(inherited.clone())))?;
    let name = group_of(&owner);
    kube.create(pod("p", merged(owned_by(&owner), naming(&name))))?;
    let resources = json!({"pods": 2, "count/pods": "2", "cpu": "1000m", "requests.cpu": "1e0"});
    let group = json!({
        "kind": "PodGroup",
        "metadata": {"name": name, "annotations": inherited},
        "spec": {"minMember": 2, "minResources": resources},
    });
    kube.create_with(merged(group, owned_by(&owner)), "?fieldManager=vc-controller-manager")?;
    let theirs = json!({"volcano.sh/job-allocated-hypernode": "leaf"});
    let by_others = json!({
        "metadata": {"annotations": theirs},
        "spec": {"networkTopology": {"highestTierName": "rack"}},
        "status": {"phase": "Completed"},
    });
    kube.patch("PodGroup", &name, by_others.clone())?;

    let manager = start(&cluster, &[])?;
    manager.settle()?;
    assert_eq!(cluster.writes()?, [""; 0]);

    kube.patch(
        "ReplicaSet",
        "gang",
        annotated(json!({
            "volcano.sh/sla-waiting-time": null,
            "scheduling.volcano.sh/group-min-member": "1",
        })),
    )?;
    let group = kube.wait_for("PodGroup", &name, "/spec/minResources/cpu", "500m")?;
    assert_eq!(group["metadata"]["annotations"], theirs);
    assert_eq!(merged(group.clone(), by_others), group);
    Ok(())
}

#[test]
fn what_we_set_goes_with_its_annotation_and_the_queue_moves_only_while_pending() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    let hints = |queue, mode: Option<&str>| {
        annotated(json!({
            "scheduling.volcano.sh/queue-name": queue,
            "volcano.sh/network-topology-mode": mode,
        }))
    };
    let owner = kube.create(workload("ReplicaSet", "web", 1, json!({})))?;
    kube.create(pod("p", merged(owned_by(&owner), hints("first", Some("hard")))))?;
    let name = group_of(&owner);
    kube.wait_for("PodGroup", &name, "/spec/queue", "first")?;
    kube.patch("Pod", "p", hints("second", Some("hard")))?;
    kube.wait_for("PodGroup", &name, "/spec/queue", "second")?;
    kube.patch("PodGroup", &name, json!({"status": {"phase": "Running"}}))?;
    kube.patch("Pod", "p", hints("third", None))?;
    kube.wait_for("PodGroup", &name, "/spec/networkTopology", Value::Null)?;
    kube.check("PodGroup", &name, "/spec/queue", "second").map(drop)
}

#[test]
fn bad_values_become_warnings_on_the_object_that_has_them() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    for (name, value, reason, min_member) in
        [("word", "many", "InvalidMinMember", 1), ("large", "9", "MinMemberAboveReplicas", 9)]
    {
        let owner = kube.create(workload(
            "ReplicaSet",
            name,
            2,
            annotated(json!({"scheduling.volcano.sh/group-min-member": value})),
        ))?;
        kube.create(pod(&format!("{name}-1"), owned_by(&owner)))?;
        kube.wait_for_event(name, &format!("Warning {reason}"))?;
        kube.wait_for("PodGroup", &group_of(&owner), "/spec/minMember", min_member)?;
    }
    kube.create(pod(
        "tier",
        annotated(json!({"volcano.sh/network-topology-highest-tier": "top"})),
    ))?;
    kube.wait_for_event("tier", "Warning InvalidNetworkTopology").map(drop)
}

#[test]
fn an_owner_of_another_api_group_or_without_inheriting_gives_a_group_of_one() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let real = kube.create(workload("StatefulSet", "web", 3, json!({})))?;
    let kruise = merged(
        real.clone(),
        json!({"apiVersion": "apps.kruise.io/v1beta1", "metadata": {"uid": "kruise"}}),
    );
    for (owner, flag) in
        [(&kruise, "--inherit-owner-annotations"), (&real, "--inherit-owner-annotations=false")]
    {
        let mut manager = start(&cluster, &[flag])?;
        kube.create(pod(&group_of(owner), owned_by(owner)))?;
        kube.wait_for("PodGroup", &group_of(owner), "/spec/minMember", 1)?;
        manager.stop("TERM")?;
    }
    Ok(())
}

#[test]
fn a_refused_group_is_a_warning_on_the_pod_and_is_retried() -> Result<()> {
    let cluster = empty_cluster()?;
    let _volcano =
        refuse_creation(&cluster, "scheduling.volcano.sh", "podgroups", "unable to find queue")?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let pod = kube.create(pod("p", json!({})))?;
    assert!(kube.wait_for_event("p", "Warning WriteRefused")?.contains("unable to find queue"));
    manager.wait_for_metric("workqueue_retries_total", &[], 4.0)?;
    kube.check("Pod", "p", GROUP_OF_POD, Value::Null)?;
    assert_eq!(kube.list("Event")?.len(), 1, "repeats are not recorded");
    kube.delete("ValidatingWebhookConfiguration", "")?;
    kube.wait_for("Pod", "p", GROUP_OF_POD, group_of(&pod)).map(drop)
}

#[test]
fn an_owner_of_the_same_name_but_another_uid_is_not_the_owner() -> Result<()> {
    let cluster = empty_cluster()?;
    let successor = cluster.kube.create(workload("ReplicaSet", "web", 3, json!({})))?;
    let former = merged(successor, json!({"metadata": {"uid": "former"}}));
    cluster.kube.create(pod("left-behind", owned_by(&former)))?;
    let manager = start(&cluster, &["--worker-threads-for-podgroup=1"])?;
    manager.wait_for_metric("controller_runtime_reconcile_total", &["requeue_after"], 1.0)?;
    assert_eq!(cluster.writes()?, [""; 0]);
    Ok(())
}
