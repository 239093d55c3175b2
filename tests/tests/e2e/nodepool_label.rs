use crate::support::*;

const TAINTS: &str = "hypershift.openshift.io/nodePoolTaints";

fn with(label: Option<&str>, taints: &str) -> Value {
    json!({
        "metadata": {
            "labels": {"managed.hypershift.openshift.io.example.com/team": label},
            "annotations": {TAINTS: taints},
        },
    })
}

const TEAM: &str = "/metadata/labels/example.com~1team";
const GPU_TAINT: &str = r#"[{"key": "gpu", "effect": "NoSchedule"}]"#;

#[test]
fn the_change_that_completes_a_pair_labels_the_node_once() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, manager) =
        (&cluster.kube, Manager::start(&cluster, &["--controllers=nodepool-label"])?);
    kube.create_all([
        node("early", of_machine("late")),
        machine("early", "a", json!({})),
        node("late", json!({})),
    ])?;
    manager.settle()?;
    assert_eq!(
        (cluster.writes()?.len(), manager.metric("workqueue_retries_total", &[])?),
        (0, 0.0)
    );

    kube.create(machine("late", "b", with(Some("x"), GPU_TAINT)))?;
    kube.patch("Node", "late", of_machine("early"))?;
    kube.wait_for("Node", "late", POOL_OF_NODE, "a")?;
    let node = kube.wait_for("Node", "early", TEAM, "x")?;
    assert_eq!(
        (
            taint_keys(&node),
            &node["metadata"]["annotations"]["hypershift.openshift.io/labelsSynced"]
        ),
        (vec!["gpu"], &json!("true"))
    );

    let by_an_admin = json!({
        "metadata": {"labels": {"example.com/team": "y", "hypershift.openshift.io/nodePool": "z"}},
        "spec": {"taints": null},
    });
    kube.patch("Node", "early", by_an_admin)?;
    kube.wait_for("Node", "early", POOL_OF_NODE, "b")?;
    kube.check("Node", "early", TEAM, "y")?;
    kube.check("Node", "early", "/spec/taints", Value::Null).map(drop)
}

#[test]
fn a_machine_of_another_node_or_with_bad_values_is_a_warning() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    kube.create_all([
        machine("theirs", "a", json!({})),
        machine("bad", &"x".repeat(64), with(Some("x"), "[{")),
    ])?;
    kube.patch_status("Machine", "theirs", json!({"nodeRef": {"name": "other"}}))?;
    kube.create_all([node("impostor", of_machine("theirs")), node("n", of_machine("bad"))])?;
    let _manager = Manager::start(&cluster, &["--controllers=nodepool-label"])?;
    kube.wait_for_event("impostor", "Warning MachineOfAnotherNode")?;
    kube.wait_for_event("n", "Warning InvalidNodePoolName")?;
    kube.wait_for_event("n", "Warning InvalidTaints")?;
    kube.wait_for("Node", "n", TEAM, "x")?;
    kube.check("Node", "impostor", POOL_OF_NODE, Value::Null).map(drop)
}

#[test]
fn continuous_sync_rides_out_rotated_credentials_and_a_management_cluster_that_is_away()
-> Result<()> {
    let (hosted, mut management) = (empty_cluster()?, ControlPlane::start()?);
    let kube = &hosted.kube;
    management.kube.create(machine("m", "a", with(Some("x"), GPU_TAINT)))?;
    management.kube.create(machine(
        "m",
        "elsewhere",
        json!({"metadata": {"namespace": "kube-system"}}),
    ))?;
    let elsewhere = merged(
        of_machine("m"),
        annotated(json!({"cluster.x-k8s.io/cluster-namespace": "kube-system"})),
    );
    kube.create_all([node("n", of_machine("m")), node("outside", elsewhere)])?;
    let by_hypershift = json!({
        "metadata": {
            "labels": {"example.com/team": "x"},
            "annotations": {"hypershift.openshift.io/labelsSynced": "true"},
        },
        "spec": {"taints": [
            {"key": "gpu", "effect": "NoSchedule"},
            {"key": "by-an-admin", "effect": "NoSchedule"},
        ]},
    });
    kube.create(node("inherited", merged(of_machine("m"), by_hypershift)))?;
    let kubeconfig = management.kubeconfig_for("revoked")?;
    let flags = [
        "--management-kubeconfig",
        &kubeconfig,
        "--management-namespace=default",
        "--nodepool-sync=continuous",
    ];
    let mut manager = Manager::start(&hosted, &flags)?;
    manager.wait_for_state("Unauthorized")?;
    std::fs::rename(management.kubeconfig(User::Manager)?, &kubeconfig)?;
    let before = kube.wait_for("Node", "n", TEAM, "x")?;
    kube.wait_for("Node", "inherited", POOL_OF_NODE, "a")?;

    management.kill_api_server();
    manager.wait_for_state("nodepool-label waiting: the other cluster is unavailable")?;
    manager.stop("TERM")?;
    let manager = Manager::start(&hosted, &flags)?;
    let pod = kube.create(pod("p", json!({})))?;
    kube.wait_for("Pod", "p", GROUP_OF_POD, group_of(&pod))?;
    assert_eq!(kube.get("Node", "n")?, before);

    management.start_api_server()?;
    manager.wait_for_state("nodepool-label running")?;
    eventually("the CRD", || {
        management.kube.patch(
            "Machine",
            "m",
            with(None, r#"[{"key": "new", "effect": "NoSchedule"}]"#),
        )
    })?;
    wait_for_taints(kube, "n", &["new"])?;
    kube.check("Node", "n", TEAM, Value::Null)?;
    wait_for_taints(kube, "inherited", &["by-an-admin", "new"])?;
    kube.check("Node", "inherited", TEAM, Value::Null)?;
    kube.check("Node", "outside", POOL_OF_NODE, Value::Null).map(drop)
}

#[test]
fn a_taint_that_only_a_stale_store_has_is_not_applied() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, proxy::Proxy::start(&cluster)?);
    kube.create(machine("m", "a", with(Some("old"), r#"[{"key": "k", "effect": "NoExecute"}]"#)))?;
    let _manager = Manager::start(&cluster, &["--controllers=nodepool-label", &proxy.flag()])?;
    proxy.hold_back("machines");
    kube.patch("Machine", "m", with(Some("new"), "[]"))?;
    kube.create(node("n", of_machine("m")))?;
    kube.wait_for("Node", "n", POOL_OF_NODE, "a")?;
    kube.check("Node", "n", "/spec/taints", Value::Null)?;
    kube.check("Node", "n", TEAM, "new").map(drop)
}
