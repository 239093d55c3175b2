//! Tests the CRDs of Volcano 1.13, which drop one field that the manager writes and default
//! another.

use std::fs;

use controllers_framework::input::parse_yaml;

use crate::support::{plan::plan, tree::*, *};

const NOT_KEPT: &str = "does not keep what is written to";

fn patches(cluster: &ControlPlane, resource: &str) -> Result<usize> {
    let start = format!("patch {resource} ");
    Ok(cluster.writes()?.iter().filter(|write| write.starts_with(&start)).count())
}

#[test]
#[cfg_attr(not(UPSTREAM_CRDS), ignore = "needs UPSTREAM_CRDS")]
fn a_field_that_is_pruned_or_defaulted_is_not_written_again() -> Result<()> {
    let cluster = ControlPlane::start_without_crds()?;
    let (kube, folder) = (&cluster.kube, upstream("UPSTREAM_CRDS")?.join("volcano-1.13"));
    for (kind, file) in [
        ("HyperNode", "topology.volcano.sh_hypernodes.yaml"),
        ("PodGroup", "scheduling.volcano.sh_podgroups.yaml"),
    ] {
        kube.create(parse_yaml(&fs::read_to_string(folder.join(file))?)?)?;
        eventually("the CRD to be served", || kube.list(kind))?;
    }
    let owner = kube.create(workload("ReplicaSet", "train", 1, json!({})))?;
    let asking = annotated(json!({"volcano.sh/network-topology-mode": "hard"}));
    let member = |name: &str| pod(name, merged(owned_by(&owner), asking.clone()));
    kube.create_all([racked_node("a", "s", "1"), racked_node("b", "s", "2"), label_discovery()])?;
    kube.create(member("first"))?;
    let manager = Manager::start(&cluster, &["--controllers=hypernode,podgroup"])?;
    wait_for_shape(kube, "((a) (b))")?;
    manager.wait_for_log(&format!("{NOT_KEPT} spec.tierName of a HyperNode"))?;
    manager.wait_for_log(&format!("{NOT_KEPT} spec.networkTopology.highestTierAllowed"))?;
    manager.settle()?;
    // `plan` writes nothing, so it finds these fields in the CRDs' schemas instead.
    let mut command = Manager::command(&cluster, User::Rival)?;
    plan(&mut command, &["--controllers=hypernode,podgroup"])?.expect(0, &["Plan: no changes."])?;

    // Each round makes both controllers reconcile. If they repeated a write five times, they would
    // conclude that another controller is undoing it.
    cluster.forget_requests()?;
    for round in 0..6 {
        let name = format!("pod-{round}");
        kube.patch("Node", "a", labelled(json!({"round": name})))?;
        kube.create(member(&name))?;
        kube.wait_for("Pod", &name, GROUP_OF_POD, group_of(&owner))?;
    }
    manager.settle()?;
    assert_eq!((patches(&cluster, "hypernodes")?, patches(&cluster, "podgroups")?), (0, 0));

    // Changes that the CRDs can store are still written.
    kube.create(racked_node("c", "s", "2"))?;
    wait_for_shape(kube, "((a) (b c))")?;
    kube.patch("ReplicaSet", "train", workload("ReplicaSet", "train", 7, json!({})))?;
    kube.wait_for("PodGroup", &group_of(&owner), "/spec/minMember", 7)?;
    manager.settle()?;
    wait_for_health(&manager, "label", true)?;
    let log = manager.process.log();
    assert!(log.matches(NOT_KEPT).count() == 2 && !log.contains("TwoOwners"), "{log}");
    Ok(())
}
