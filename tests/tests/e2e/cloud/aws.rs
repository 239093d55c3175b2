//! The `aws` provider against the stand-in.

use super::{ec2_stand_in::*, *};

const INSTANCES: &str = "DescribeInstances";
const TOPOLOGY: &str = "DescribeInstanceTopology";
const LAYERS: [&str; 3] = [
    "topology.k8s.aws/network-node-layer-1",
    "topology.k8s.aws/network-node-layer-2",
    "topology.k8s.aws/network-node-layer-3",
];

pub fn start(cluster: &ControlPlane, ec2: &Ec2, flags: &[&str]) -> Result<Manager> {
    Manager::spawn(use_aws(&mut command(cluster)?, &ec2.server.url).args(flags))?.ready()
}

fn joining(number: u32) -> Value {
    uninitialized_node(&format!("n{number}"), with_id(&provider_id(number)))
}

#[test]
fn topology_labels_become_a_hypernode_tree_within_one_process() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start(0..5)?);
    let _manager = start(&cluster, &ec2, &["--controllers=hypernode"])?;
    cluster.kube.create_all((0..5).map(joining).chain([discovery(label_source(&LAYERS))]))?;
    tree::wait_for_shape(&cluster.kube, "(((n0 n1) (n2 n3)) ((n4)))")?;
    let node = cluster.kube.check(
        "Node",
        "n4",
        "/metadata/labels/topology.k8s.aws~1zone-id",
        "use1-az6",
    )?;
    assert_eq!(
        LAYERS.map(|key| &node["metadata"]["labels"][key]),
        ["nn-top", "nn-mid1", "nn-leaf2"]
    );
    Ok(())
}

#[test]
fn five_hundred_nodes_join_and_a_thousand_are_refreshed_in_few_calls() -> Result<()> {
    let (cluster, ec2) = (ControlPlane::start()?, Ec2::start(0..1000)?);
    let (kube, since, mut manager) =
        (&cluster.kube, cluster.kube.version("Node")?, start(&cluster, &ec2, &[])?);
    kube.create_all((0..500).map(joining))?;
    manager.wait_for_metric(
        "node_controller_cloud_provider_taint_removal_delay_seconds_count",
        &[],
        500.0,
    )?;
    eprintln!("{} calls", ec2.calls(INSTANCES));
    assert!(ec2.calls(INSTANCES) <= 25);
    let history = kube.history("Node", &since)?;
    let untainted: Vec<_> = history
        .iter()
        .map(|event| &event["object"])
        .filter(|node| taint_keys(node).is_empty())
        .collect();
    assert_eq!(untainted.len(), 500);
    assert!(untainted.iter().all(|node| addresses(node).starts_with("InternalIP=198.18.")
        && node["metadata"]["labels"][LAYERS[2]].is_string()));
    manager.stop("TERM")?;

    kube.create_all(
        (500..1000).map(|number| node(&format!("n{number}"), with_id(&provider_id(number)))),
    )?;
    cluster.forget_requests()?;
    ec2.state().calls.clear();
    let manager = start(&cluster, &ec2, &[])?;
    manager.wait_for_metric("controller_manager_changes_total", &[], 500.0)?;
    manager.settle()?;
    assert!(ec2.state().calls.len() <= 10, "{:?}", ec2.state().calls);
    assert_eq!(cluster.writes()?.len(), 500, "those whose addresses were right are not written");
    Ok(())
}

#[test]
fn a_node_waits_through_failures_throttling_and_an_instance_not_yet_visible() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start([])?);
    let (kube, manager) = (&cluster.kube, start(&cluster, &ec2, &["--node-deletion-grace=1ms"])?);
    let fail = |failures: &[(&'static str, &'static str)]| {
        ec2.state().failures = failures.iter().copied().collect()
    };
    kube.create(merged(joining(1), json!({"status": readiness("False")})))?;
    kube.wait_for_event("n1", "the provider does not find its instance")?;
    fail(&[(INSTANCES, "RequestLimitExceeded")]);
    ec2.state().instances.insert(1, Instance::default());
    manager.wait_for_metric("controller_manager_cloud_calls_total", &["throttled"], 2.0)?;
    fail(&[(TOPOLOGY, "InternalError")]);
    kube.wait_for_event("n1", "the provider failed: InternalError")?;
    fail(&[]);
    assert_eq!(wait_for_taints(kube, "n1", &[])?["metadata"]["labels"][LAYERS[0]], "nn-top");
    Ok(())
}

#[test]
fn only_types_that_have_a_topology_wait_while_that_call_fails() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start([0])?);
    let plain = || Instance { instance_type: Some("m5.large"), ..Instance::default() };
    ec2.state().instances.extend([(1, plain()), (2, plain()), (3, plain())]);
    let (kube, _manager) = (&cluster.kube, start(&cluster, &ec2, &[])?);
    for (code, numbers) in [("InternalError", &[0, 1][..]), ("Unavailable", &[2])] {
        ec2.state().failures.insert(TOPOLOGY, code);
        kube.create_all(numbers.iter().copied().map(joining))?;
        let node = wait_for_taints(kube, &format!("n{}", numbers[numbers.len() - 1]), &[])?;
        assert_eq!(node["metadata"]["labels"]["topology.k8s.aws/zone-id"], "use1-az6");
        kube.wait_for_event("n0", &format!("{code}: no (in DescribeInstanceTopology)"))?;
    }
    wait_for_taints(kube, "n0", &[UNINITIALIZED])?;

    ec2.state().failures.clear();
    kube.create(joining(3))?;
    for name in ["n0", "n3"] {
        assert_eq!(wait_for_taints(kube, name, &[])?["metadata"]["labels"][LAYERS[0]], "nn-top");
    }
    Ok(())
}

#[test]
fn a_forbidden_topology_call_blocks_nothing_and_is_not_repeated() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start(0..2)?);
    ec2.state().failures.insert(TOPOLOGY, "UnauthorizedOperation");
    let _manager = start(&cluster, &ec2, &[])?;
    for number in 0..2 {
        cluster.kube.create(joining(number))?;
        wait_for_taints(&cluster.kube, &format!("n{number}"), &[])?;
    }
    assert_eq!(ec2.calls(TOPOLOGY), 1);
    Ok(())
}

#[test]
fn the_ini_file_sets_cluster_families_and_role() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start([9])?);
    let (ours, legacy) =
        (Some(("kubernetes.io/cluster/prod", "owned")), Some(("KubernetesCluster", "prod")));
    let instances = [
        ("one", ours, true),
        ("one", Some(("KubernetesCluster", "dev")), false),
        ("one", legacy, false),
        ("two", ours, false),
        ("two", ours, false),
    ];
    ec2.state().instances.extend((0..).zip(instances.map(|(name, tag, is_terminated)| Instance {
        name: Some(name),
        tag,
        is_terminated,
        ..Instance::default()
    })));
    let ini = "[Global]\nKubernetesClusterID=prod\nNodeIPFamilies=ipv6\nNodeIPFamilies=ipv4\nRoleARN=arn:aws:iam::123456789012:role/nodes\n";
    let (kube, _manager) = (
        &cluster.kube,
        start(&cluster, &ec2, &["--cloud-config", &cluster.files.write("cloud.conf", ini)?])?,
    );
    kube.create_all(
        ["one", "two", "ip-9.ec2.internal", "i-9.ec2.internal"]
            .map(|name| uninitialized_node(name, json!({}))),
    )?;

    let node = kube.wait_for("Node", "one", "/spec/providerID", provider_id(2))?;
    let expected = "InternalIP=2001:db8:a0::3 InternalIP=2001:db8:a1::3 InternalIP=198.18.0.2 \
        InternalIP=198.19.0.2 InternalDNS=one Hostname=one";
    assert_eq!(addresses(&node), expected);
    kube.wait_for_event("two", "both i-3 and i-4 have this name")?;
    kube.wait_for_event("ip-9.ec2.internal", "but not the tag kubernetes.io/cluster/prod")?;
    kube.wait_for("Node", "i-9.ec2.internal", "/spec/providerID", provider_id(9))?;
    assert!(
        ec2.state().calls.iter().all(|(action, key)| (action == "AssumeRole") == (key == "dummy"))
    );
    Ok(())
}

#[test]
fn addresses_are_refreshed_periodically_and_written_only_on_change() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start([0])?);
    let (kube, _manager) =
        (&cluster.kube, start(&cluster, &ec2, &["--node-status-update-frequency=300ms"])?);
    kube.create(joining(0))?;
    wait_for_taints(kube, "n0", &[])?;
    ec2.state().instances.insert(0, Instance { name: Some("renamed"), ..Instance::default() });
    kube.wait_for("Node", "n0", "/status/addresses/3/address", "renamed")?;
    let calls = ec2.calls(INSTANCES);
    eventually("more refreshes", || {
        (ec2.calls(INSTANCES) > calls + 2).then_some(()).context("not yet")
    })?;
    assert_eq!(cluster.writes()?.len(), 3, "two to initialise it, and one for the new name");
    Ok(())
}

#[test]
fn a_refused_refresh_is_retried_for_its_node_alone() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start(0..2)?);
    let kube = &cluster.kube;
    kube.create_all((0..2).map(|n| node(&format!("n{n}"), with_id(&provider_id(n)))))?;
    let policy = refuse_writes(&cluster, "", "nodes", "n0")?;
    wait_until_refused(&cluster, "n0")?;
    let manager = start(&cluster, &ec2, &["--node-status-update-frequency=1h"])?;
    kube.wait_for("Node", "n1", "/status/addresses/0/address", "198.18.0.1")?;
    ec2.state().instances.insert(1, Instance { name: Some("renamed"), ..Instance::default() });
    manager.wait_for_metric("controller_runtime_reconcile_errors_total", &["cloud-node\""], 1.0)?;

    tests::unregister_webhooks(&cluster)?;
    kube.wait_for("Node", "n0", "/status/addresses/0/address", "198.18.0.0")?;
    manager.settle()?;
    drop(policy);
    // If the retries for n0 had also looked up n1, n1 would have its new name by now.
    kube.check("Node", "n1", "/status/addresses/3/address", "ip-1.ec2.internal").map(drop)
}
