//! Tests `podgroup` while one of its caches lags and the others are current.

use crate::{
    podgroup::{naming, start},
    podgroup_deletion::wait_for_a_sweep,
    support::{
        proxy::{Fault, Proxy},
        *,
    },
};

/// Waits until the manager has read or written one of a gang's objects, and is idle again.
fn wait_for_reaction(cluster: &ControlPlane, manager: &Manager) -> Result<()> {
    eventually("a request", || {
        let reacted = cluster.requests()?.iter().any(|request| {
            request.verb != "watch" && !request.name.is_empty() && request.resource != "leases"
        });
        reacted.then_some(()).context("there is none")
    })?;
    manager.settle()
}

#[test]
fn a_lagging_store_neither_deletes_a_group_nor_brings_one_back() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let manager = start(&cluster, &[&proxy.flag()])?;
    let [scaled, deleted] = ["scaled", "deleted"]
        .map(|name| kube.create(workload("ReplicaSet", name, 1, json!({}))).unwrap());
    for owner in [&scaled, &deleted] {
        kube.create(pod(name_of(owner), owned_by(owner)))?;
        kube.wait_for("Pod", name_of(owner), GROUP_OF_POD, group_of(owner))?;
    }
    kube.patch("ReplicaSet", "scaled", json!({"spec": {"replicas": 0}}))?;
    manager.settle()?;

    proxy.hold_back("replicasets");
    cluster.forget_requests()?;
    kube.patch("ReplicaSet", "scaled", json!({"spec": {"replicas": 1}}))?;
    kube.delete("Pod", "scaled")?;
    kube.delete("ReplicaSet", "deleted")?;
    kube.delete("PodGroup", &group_of(&deleted))?;
    eventually("both live reads", || {
        let reads = cluster
            .requests()?
            .into_iter()
            .filter(|request| request.verb == "get" && request.resource == "replicasets");
        (reads.count() >= 2).then_some(()).context("not yet")
    })?;
    manager.settle()?;
    assert_eq!(cluster.writes()?, [""; 0]);
    Ok(())
}

#[test]
fn a_pod_that_the_store_lacks_keeps_its_group() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let manager = start(&cluster, &[&proxy.flag()])?;
    manager.settle()?;
    proxy.hold_back("pods");
    let idle = |name| kube.create(workload("ReplicaSet", name, 0, json!({})));
    let owners = [idle("visited")?, idle("finished")?, workflow("starting")];
    kube.create_all([
        pod("visitor", naming(&group_of(&owners[0]))),
        pod("finished", merged(owned_by(&owners[1]), naming(&group_of(&owners[1])))),
        pod("unannotated", owned_by(&owners[2])),
    ])?;
    kube.patch_status("Pod", "finished", json!({"phase": "Succeeded"}))?;
    kube.create_all(owners.iter().map(|owner| pod_group(owner, json!({}))))?;
    wait_for_a_sweep(kube, &manager)?;
    assert_eq!(kube.list("PodGroup")?.len(), 3, "{:?}", cluster.writes()?);

    proxy.set(Fault::None);
    kube.delete("Pod", "")?;
    owners.iter().try_for_each(|owner| kube.wait_to_go("PodGroup", &group_of(owner)))
}

#[test]
fn an_old_owner_or_pod_does_not_take_a_group_back() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let manager = start(&cluster, &[&proxy.flag()])?;
    let owner = kube.create(workload("ReplicaSet", "gang", 2, json!({})))?;
    let (name, class) = (group_of(&owner), |class| json!({"spec": {"priorityClassName": class}}));
    kube.create(pod("first", merged(owned_by(&owner), class("system-cluster-critical"))))?;
    kube.wait_for("Pod", "first", GROUP_OF_POD, &*name)?;

    // In each case, the test writes to the group what a replica with current caches would write.
    let lagging = |resource, change: &dyn Fn() -> Result<Value>, group: Value| -> Result<_> {
        manager.settle()?;
        proxy.hold_back(resource);
        cluster.forget_requests()?;
        change()?;
        kube.patch("PodGroup", &name, group)?;
        wait_for_reaction(&cluster, &manager)?;
        proxy.set(Fault::None);
        cluster.writes()
    };
    let larger = annotated(json!({"scheduling.volcano.sh/group-min-member": "4"}));
    let resources = json!({"pods": "4", "count/pods": "4", "cpu": "2", "requests.cpu": "2"});
    let on_old_owner = lagging(
        "replicasets",
        &|| kube.patch("ReplicaSet", "gang", larger.clone()),
        json!({"spec": {"minMember": 4, "minResources": resources}}),
    )?;
    let newer = merged(merged(owned_by(&owner), naming(&name)), class("system-node-critical"));
    let on_old_pod = lagging(
        "pods",
        &|| kube.create(pod("second", newer.clone())),
        class("system-node-critical"),
    )?;
    assert_eq!([on_old_owner, on_old_pod], [[""; 0]; 2]);
    Ok(())
}

#[test]
fn a_group_is_not_made_with_its_owners_former_size() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let owner = kube.create(workload("ReplicaSet", "gang", 1, json!({})))?;
    let _manager = start(&cluster, &[&proxy.flag()])?;
    proxy.hold_back("replicasets");
    kube.patch("ReplicaSet", "gang", workload("ReplicaSet", "gang", 8, json!({})))?;
    kube.create(pod("p", owned_by(&owner)))?;
    assert_eq!(kube.wait_to_exist("PodGroup", &group_of(&owner))?["spec"]["minMember"], 8);
    Ok(())
}

#[test]
fn a_pod_does_not_leave_a_group_that_has_an_owner_again() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let [former, adopter] = ["former", "adopter"]
        .map(|name| kube.create(workload("ReplicaSet", name, 1, json!({}))).unwrap());
    kube.create(pod_group(&former, json!({"metadata": {"ownerReferences": null}})))?;
    let manager = start(&cluster, &[&proxy.flag()])?;
    manager.settle()?;
    proxy.hold_back("podgroups");
    kube.patch("PodGroup", &group_of(&former), owned_by(&former))?;
    kube.create(pod("p", merged(owned_by(&adopter), naming(&group_of(&former)))))?;
    let came_to_rest = wait_for_reaction(&cluster, &manager);
    assert_eq!(cluster.writes()?, [""; 0]);
    came_to_rest
}
