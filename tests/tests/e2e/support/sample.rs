//! A small cluster with work for every controller.

use super::*;

pub const TREE: &str = "((gpu-1 gpu-2) (gpu-3))";

pub fn instances() -> Value {
    json!([
        {"name": "metal", "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]},
        {"name": "scrapped", "state": "terminated"},
    ])
}

/// Returns the flags that make a manager use the sample's inventory.
pub fn flags(cluster: &ControlPlane) -> Result<[String; 2]> {
    let inventory =
        cluster.files.write("inventory", json!({"instances": instances()}).to_string())?;
    Ok(["--cloud-provider=static".into(), format!("--cloud-config={inventory}")])
}

pub fn create(kube: &Kube) -> Result<()> {
    let gang = kube.create(workload("ReplicaSet", "gang", 2, json!({})))?;
    let idle = kube.create(workload("ReplicaSet", "idle", 0, json!({})))?;
    let delegated = json!({
        "spec": {
            "taints": [{
                "key": "node.openyurt.io/unschedulable",
                "value": "true",
                "effect": "NoSchedule",
            }],
        },
    });
    kube.create_all([
        label_discovery(),
        racked_node("gpu-1", "s", "a"),
        racked_node("gpu-2", "s", "a"),
        merged(racked_node("gpu-3", "s", "b"), of_machine("m")),
        machine("m", "gpus", json!({})),
        uninitialized_node("metal", json!({})),
        node(
            "scrapped",
            json!({"spec": {"providerID": "static://scrapped"}, "status": readiness("Unknown")}),
        ),
        node(
            "edge",
            merged(delegated, annotated(json!({"node.beta.openyurt.io/autonomy": "true"}))),
        ),
        edge_pod("at-the-edge", "edge", ""),
        pod("gang-1", owned_by(&gang)),
        pod("gang-2", owned_by(&gang)),
        merged(
            json!({"kind": "PodGroup", "metadata": {"name": group_of(&idle)}, "spec": {}}),
            owned_by(&idle),
        ),
    ])
}

/// Waits until every controller has done its part.
pub fn wait_until_done(kube: &Kube) -> Result<()> {
    let group = group_of(&kube.get("ReplicaSet", "gang")?);
    for pod in ["gang-1", "gang-2"] {
        kube.wait_for("Pod", pod, GROUP_OF_POD, &*group)?;
    }
    kube.wait_for("PodGroup", &group, "/spec/minMember", 2)?;
    kube.wait_to_go("PodGroup", &group_of(&kube.get("ReplicaSet", "idle")?))?;
    tree::wait_for_shape(kube, TREE)?;
    wait_for_taints(kube, "metal", &[])?;
    kube.wait_to_go("Node", "scrapped")?;
    wait_for_taints(kube, "edge", &[])?;
    kube.wait_for("Pod", "at-the-edge", "/spec/tolerations", outage_tolerations(None))?;
    kube.wait_for("Node", "gpu-3", POOL_OF_NODE, "gpus").map(drop)
}

/// Checks that the manager tried to delete only the Node `scrapped`, HyperNodes, and PodGroups
/// whose pods are gone.
pub fn check_deletions(cluster: &ControlPlane) -> Result<()> {
    let pods = cluster.kube.list("Pod")?;
    let is_unused =
        |group: &str| pods.iter().all(|pod| pod.pointer(GROUP_OF_POD) != Some(&json!(group)));
    let mut deletions = cluster.writes()?;
    deletions.retain(|write| {
        write.starts_with("delete")
            && !write.starts_with("delete hypernodes")
            && write != "delete nodes scrapped"
            && !write.strip_prefix("delete podgroups ").is_some_and(is_unused)
    });
    ensure!(deletions.is_empty(), "it asked for {deletions:?}");
    Ok(())
}
