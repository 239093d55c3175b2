//! Tests `podgroup` with Kubernetes' real workload controllers, and with the real API server
//! calling the webhook.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tests::Process;

use crate::support::*;

fn start() -> Result<(ControlPlane, Process, Manager)> {
    let cluster = ControlPlane::start()?;
    let kubernetes = cluster.start_controllers(
        "deployment,replicaset,statefulset,daemonset,job,garbagecollector",
        &[],
    )?;
    let manager = Manager::start_with_webhooks(
        &cluster,
        Manager::command(&cluster, User::Manager)?.arg("--controllers=podgroup"),
    )?;
    Ok((cluster, kubernetes, manager))
}

/// Waits until an app has this many pods in one group other than `former`, and returns its name.
pub fn group_of_app(kube: &Kube, app: &str, pods: usize, former: &str) -> Result<String> {
    eventually(&format!("{pods} pods of {app} in one group"), || {
        let all = kube.send(
            http::Method::GET,
            &format!("{}?labelSelector=app%3D{app}", Kube::path("Pod", "")?),
            &Value::Null,
        )?;
        let groups: Vec<_> = all["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pod| pod.pointer(GROUP_OF_POD).and_then(Value::as_str))
            .collect();
        let distinct: BTreeSet<_> = groups.iter().collect();
        ensure!(
            groups.len() == pods && distinct.len() == 1 && groups[0] != Some(former),
            "{} pods are in {distinct:?}",
            groups.len()
        );
        groups[0].map(Into::into).context("they have none")
    })
}

pub fn template(patch: Value) -> Value {
    json!({"spec": {"template": patch}})
}

fn deployment_changes_and_scales(kube: &Kube) -> Result<()> {
    let patch = json!({
        "metadata": {"annotations": {"scheduling.volcano.sh/queue-name": "research"}},
        "spec": {"strategy": {"type": "Recreate"}},
    });
    kube.create(workload("Deployment", "train", 3, patch))?;
    let old = group_of_app(kube, "train", 3, "")?;
    kube.check("PodGroup", &old, "/spec/queue", "research")?;
    kube.check("PodGroup", &old, "/spec/minMember", 3)?;

    kube.patch("Deployment", "train", template(json!({"spec": {"containers": containers(2)}})))?;
    let new = group_of_app(kube, "train", 3, &old)?;
    kube.wait_to_go("PodGroup", &old)?;
    for resource in ["nvidia.com~1gpu", "requests.nvidia.com~1gpu"] {
        kube.check("PodGroup", &new, &format!("/spec/minResources/{resource}"), "6")?;
    }
    kube.patch("Deployment", "train", json!({"spec": {"replicas": 0}}))?;
    kube.wait_to_go("PodGroup", &new)?;
    kube.patch("Deployment", "train", json!({"spec": {"replicas": 3}}))?;
    assert_eq!(group_of_app(kube, "train", 3, "")?, new);
    kube.delete("Deployment", "train")?;
    kube.wait_to_go("PodGroup", &new)
}

fn stateful_set_shrinks_from_ten_gpus_to_one(kube: &Kube) -> Result<()> {
    let gpus = |count| template(json!({"spec": {"containers": containers(count)}}));
    let group = group_of(&kube.create(workload("StatefulSet", "serve", 1, gpus(10)))?);
    kube.wait_for("PodGroup", &group, "/spec/minResources/nvidia.com~1gpu", "10")?;
    kube.patch("StatefulSet", "serve", gpus(1))?;
    // With no kubelet the pod never gets ready, so the rollout does not replace it by itself.
    eventually("the pod to be replaced", || {
        kube.check("Pod", "serve-0", "/spec/containers/0/resources/limits/nvidia.com~1gpu", "1")
            .inspect_err(|_| drop(kube.delete("Pod", "serve-0")))
    })?;
    kube.wait_for("PodGroup", &group, "/spec/minResources/nvidia.com~1gpu", "1")?;
    kube.patch("StatefulSet", "serve", json!({"spec": {"replicas": 0}}))?;
    kube.wait_to_go("PodGroup", &group)
}

fn jobs_and_daemon_sets_are_owners_too(kube: &Kube) -> Result<()> {
    kube.create_all([node("a", json!({})), node("b", json!({}))])?;
    for (kind, name) in [("Job", "batch"), ("DaemonSet", "agent")] {
        let group = group_of(&kube.create(workload(kind, name, 2, json!({})))?);
        assert_eq!(group_of_app(kube, name, 2, "")?, group);
        kube.check("PodGroup", &group, "/spec/minMember", 2)?;
    }
    Ok(())
}

fn orphans_move_to_the_owner_that_adopts_them(kube: &Kube) -> Result<()> {
    let set = || workload("ReplicaSet", "adopter", 2, json!({}));
    kube.create(set())?;
    let former = group_of_app(kube, "adopter", 2, "")?;
    kube.send(
        http::Method::DELETE,
        &Kube::path("ReplicaSet", "adopter")?,
        &json!({"propagationPolicy": "Orphan"}),
    )?;
    kube.wait_to_go("ReplicaSet", "adopter")?;
    let adopter = kube.create(set())?;
    assert_eq!(group_of_app(kube, "adopter", 2, &former)?, group_of(&adopter));
    Ok(())
}

#[test]
fn groups_follow_real_workloads() -> Result<()> {
    let (cluster, _kubernetes, manager) = start()?;
    let kube = &cluster.kube;
    kube.create(workload(
        "Deployment",
        "named",
        2,
        template(annotated(json!({"scheduling.k8s.io/group-name": "mine"}))),
    ))?;
    group_of_app(kube, "named", 2, "")?;
    manager.settle()?;
    assert_eq!(kube.list("PodGroup")?.len(), 0, "a template that names a group gets no other");

    deployment_changes_and_scales(kube)?;
    stateful_set_shrinks_from_ten_gpus_to_one(kube)?;
    assert_eq!(kube.list("PodGroup")?.len(), 0, "no group came back for an owner that is gone");
    jobs_and_daemon_sets_are_owners_too(kube)?;
    orphans_move_to_the_owner_that_adopts_them(kube)
}

#[test]
fn a_suspended_job_gives_up_its_group_until_it_is_resumed() -> Result<()> {
    let (cluster, _kubernetes, manager) = start()?;
    let kube = &cluster.kube;
    let group = group_of(&kube.create(workload("Job", "batch", 2, json!({})))?);
    assert_eq!(group_of_app(kube, "batch", 2, "")?, group);
    kube.patch("PodGroup", &group, json!({"status": {"phase": "Inqueue"}}))?;

    kube.patch("Job", "batch", json!({"spec": {"suspend": true}}))?;
    kube.wait_to_go("PodGroup", &group)?;
    assert_eq!(kube.list("Pod")?.len(), 0);
    kube.patch("Job", "batch", json!({"spec": {"suspend": false}}))?;
    assert_eq!(group_of_app(kube, "batch", 2, "")?, group);
    kube.wait_for("PodGroup", &group, "/spec/minMember", 2)?;
    manager.settle()?;
    assert_eq!([manager.changes(&["create"])?, manager.changes(&["delete"])?], [2.0, 1.0]);
    Ok(())
}

#[test]
fn a_deployment_of_1000_pods_costs_at_most_50_writes() -> Result<()> {
    let (cluster, _kubernetes, manager) = start()?;
    manager.settle()?;
    // While a CRD is under 2 s old, the API server delays each creation of its objects by 2 s.
    // Hundreds of pods would then be created before their group.
    let crd = cluster.kube.get("CustomResourceDefinition", "podgroups.scheduling.volcano.sh")?;
    let conditions = crd["status"]["conditions"].as_array().unwrap();
    let established = conditions.iter().find(|known| known["type"] == "Established").unwrap();
    let since: Timestamp = serde_json::from_value(established["lastTransitionTime"].clone())?;
    eventually("the CRD to age", || {
        (Timestamp::now().duration_since(since).as_secs() >= 2).then_some(()).context("not yet")
    })?;
    cluster.kube.create(workload("Deployment", "large", 1000, json!({})))?;
    manager.wait_for_metric("controller_manager_informer_objects", &["\"pods\""], 1000.0)?;
    let group = group_of_app(&cluster.kube, "large", 1000, "")?;
    cluster.kube.check("PodGroup", &group, "/spec/minResources/cpu", "500")?;
    manager.settle()?;
    let writes = cluster
        .requests()?
        .iter()
        .filter(|request| request.is_write() && request.resource != "leases")
        .count();
    eprintln!("{writes} writes");
    assert!(writes <= 50);
    Ok(())
}
