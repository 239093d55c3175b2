//! Groups whose owner has pods of several roles.

use crate::{
    podgroup::{naming, start},
    support::*,
};

fn limited_to(tier: &str) -> Value {
    annotated(json!({"volcano.sh/network-topology-highest-tier": tier}))
}

fn worker() -> Value {
    let spec = json!({"containers": containers(8), "priorityClassName": "system-node-critical"});
    merged(limited_to("1"), json!({"spec": spec}))
}

fn helper() -> Value {
    let hints =
        json!({"volcano.sh/preemptable": "true", "scheduling.volcano.sh/queue-name": "other"});
    merged(annotated(hints), json!({"spec": {"priorityClassName": "system-cluster-critical"}}))
}

/// Creates a pod, and waits until it is in its owner's group.
fn join(kube: &Kube, name: &str, owner: &Value, role: Value) -> Result<()> {
    kube.create(pod(name, merged(owned_by(owner), role)))?;
    kube.wait_for("Pod", name, GROUP_OF_POD, group_of(owner)).map(drop)
}

#[test]
fn a_passing_pod_changes_nothing_even_after_the_first_has_gone_and_a_restart() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, mut manager, owner) = (&cluster.kube, start(&cluster, &[])?, workflow("mpi"));
    join(kube, "a-worker", &owner, worker())?;
    let name = group_of(&owner);
    let made = kube.check("PodGroup", &name, "/spec/networkTopology/highestTierAllowed", 1)?;
    let is_unchanged = |manager: &Manager| {
        manager.settle()?;
        kube.check("PodGroup", &name, "", made.clone()).map(drop)
    };

    join(kube, "launcher", &owner, json!({}))?;
    is_unchanged(&manager)?;
    join(kube, "monitor", &owner, helper())?;
    kube.patch_status("Pod", "a-worker", json!({"phase": "Succeeded"}))?;
    kube.delete("Pod", "launcher")?;
    is_unchanged(&manager)?;
    manager.stop("TERM")?;
    is_unchanged(&start(&cluster, &[])?)
}

#[test]
fn a_limit_is_added_or_tightened_only_before_the_group_runs() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, _manager, owner) = (&cluster.kube, start(&cluster, &[])?, workflow("mpi"));
    let name = group_of(&owner);
    let tier_after = |pod, role| -> Result<Value> {
        join(kube, pod, &owner, role)?;
        Ok(kube.get("PodGroup", &name)?["spec"]["networkTopology"]["highestTierAllowed"].take())
    };
    assert_eq!(tier_after("a", json!({}))?, Value::Null);
    assert_eq!(tier_after("b", limited_to("3"))?, 3);
    kube.patch("PodGroup", &name, json!({"status": {"phase": "Inqueue"}}))?;
    assert_eq!(tier_after("c", limited_to("2"))?, 2);
    assert_eq!(tier_after("d", limited_to("4"))?, 2);
    kube.patch("PodGroup", &name, json!({"status": {"phase": "Running"}}))?;
    assert_eq!(tier_after("e", limited_to("1"))?, 2);
    kube.wait_for_event("e", "Warning TopologyLimitIgnored").map(drop)
}

#[test]
fn the_group_is_made_from_the_oldest_live_pod() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, owner) = (&cluster.kube, workflow("mpi"));
    kube.create(pod("finished", merged(owned_by(&owner), helper())))?;
    kube.patch_status("Pod", "finished", json!({"phase": "Succeeded"}))?;
    for (name, role) in [("oldest", worker()), ("a-helper", helper()), ("z-helper", helper())] {
        kube.create(pod(name, merged(owned_by(&owner), role)))?;
    }
    let _manager = start(&cluster, &[])?;
    let spec = &kube.wait_to_exist("PodGroup", &group_of(&owner))?["spec"];
    assert_eq!(
        [&spec["priorityClassName"], &spec["queue"], &spec["minResources"]["nvidia.com/gpu"]],
        ["system-node-critical", "default", "8"]
    );
    Ok(())
}

#[test]
fn a_hand_over_writes_to_no_running_group_and_none_of_a_volcano_job() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let volcano_job = merged(
        workflow("podgroup"),
        json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}),
    );
    let driver = kube.create(pod("driver", json!({})))?;
    kube.patch("Pod", "driver", naming(&group_of(&driver)))?;
    for (owner, phase) in
        [(workflow("mpi"), "Running"), (driver, "Running"), (volcano_job, "Pending")]
    {
        let spec = json!({
            "minMember": 1,
            "priorityClassName": "system-node-critical",
            "networkTopology": {"mode": "hard", "highestTierAllowed": 2},
        });
        let group = pod_group(&owner, json!({"spec": spec, "status": {"phase": phase}}));
        kube.create_with(group, "?fieldManager=vc-controller-manager")?;
        for (name, role) in [("a-worker", worker()), ("helper", helper())] {
            let member = merged(owned_by(&owner), naming(&group_of(&owner)));
            kube.create(pod(&format!("{}-{name}", name_of(&owner)), merged(member, role)))?;
        }
    }
    start(&cluster, &[])?.settle()?;
    assert_eq!(cluster.writes()?, [""; 0]);
    Ok(())
}
