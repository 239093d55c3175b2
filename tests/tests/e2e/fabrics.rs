//! The `ufm`, `slurm` and `ibnetdiscover` sources.

use std::sync::Arc;

use parking_lot::Mutex;
use tests::{Certificate, Scratch, manager_command, output};

use crate::support::{
    server::{Server, answer},
    tree::*,
    *,
};

const LAST_READ: &str = "controller_manager_discovery_last_success_timestamp_seconds";
/// The header for the credentials `admin:hunter2`.
const BASIC_AUTH: &str = "Basic YWRtaW46aHVudGVyMg==";

fn ports() -> String {
    let hosts = [
        ("A", "L1"),
        ("a", "L2"),
        ("b", "L2"),
        ("c", "L3"),
        ("c", "N/A"),
        ("storage", "L1"),
        ("storage", "L3"),
    ];
    let hosts = hosts.map(|(host, switch)| {
        json!({
            "description": "Computer IB Port",
            "system_name": host,
            "peer_node_name": switch,
        })
    });
    let cables = [("L1", "S1"), ("L3", "S2"), ("S1", "C"), ("S2", "C")]
        .into_iter()
        .flat_map(|(a, b)| [(a, b), (b, a)]);
    let cables = cables.map(|(own, peer)| {
        json!({
            "description": "Switch IB Port",
            "system_name": own,
            "peer_node_name": peer,
        })
    });
    json!(hosts.into_iter().chain(cables).collect::<Vec<_>>()).to_string()
}

/// The status and body that the mock UFM returns. With `None`, it does not answer.
type Reply = Arc<Mutex<Option<(u16, String)>>>;

fn ufm(certificate: &Certificate) -> Result<(Server, Reply)> {
    let reply: Reply = Arc::new(Mutex::new(Some((200, ports()))));
    let current = reply.clone();
    let server = Server::start(Some(certificate), move |request, _| {
        let credentials = (request.uri.path(), request.headers["authorization"].to_str().unwrap());
        match credentials {
            ("/ufmRest/resources/ports", BASIC_AUTH)
            | ("/ufmRestV3/resources/ports", "Basic t0ken") => {
                current.lock().clone().and_then(|(status, body)| answer(status, body))
            }
            _ => answer(401, ""),
        }
    })?;
    Ok((server, reply))
}

fn ufm_source(server: &Server, patch: Value) -> Value {
    let config = json!({"endpoint": server.url.trim_start_matches("https://")});
    discovery(merged(
        json!({
            "source": "ufm",
            "enabled": true,
            "credentials": {"secretRef": {"name": "ufm"}},
            "config": config,
        }),
        patch,
    ))
}

fn secret(data: Value) -> Value {
    json!({"kind": "Secret", "metadata": {"name": "ufm"}, "stringData": data})
}

#[test]
fn no_failure_of_ufm_loses_a_hypernode() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, (server, reply)) = (&cluster.kube, ufm(&cluster.certificate)?);
    let volcanos = |hypernode| {
        merged(hypernode, labelled(json!({"volcano.sh/network-topology-source": "ufm"})))
    };
    kube.create_all([
        secret(
            json!({"username": "admin", "password": "hunter2", "ca.crt": cluster.certificate.ca}),
        ),
        ufm_source(&server, json!({"interval": "1s"})),
        volcanos(hypernode("leaf-hn-0", 1, &["a", "b"])),
        volcanos(hypernode("spine-hn", 2, &["leaf-hn-0"])),
    ])?;
    kube.create_all(["a", "b", "c"].map(|name| node(name, json!({}))))?;
    let manager = Manager::start(&cluster, &["--controllers=hypernode", "-v=6"])?;
    wait_for_shape(kube, "((a b) (c))")?;
    assert_eq!(names(kube)?[1..], ["leaf-hn-0", "spine-hn"]);
    manager.settle()?;
    cluster.forget_requests()?;

    let whole = ports();
    for (failure, expected) in [
        (Some((401, "")), "UFM answered 401"),
        (Some((500, "")), "UFM answered 500"),
        (Some((200, "[]")), "no host is connected to a switch"),
        (Some((200, &whole[..whole.len() / 2])), "the answer is cut off"),
        (None, "no answer within 30 s"),
    ] {
        *reply.lock() = failure.map(|(status, body)| (status, body.into()));
        kube.wait_for_event(
            "discovery",
            &format!("Warning DiscoveryFailed cannot read source ufm: {expected}"),
        )?;
    }
    assert_eq!(cluster.writes()?, [""; 0]);
    kube.delete("Node", "b")?;
    wait_for_shape(kube, "((a) (c))")?;
    let log = manager.process.log();
    assert!(!log.contains("hunter2") && !log.contains(&BASIC_AUTH[6..]));
    Ok(())
}

#[test]
fn ufm_is_retried_before_its_interval_with_the_secret_read_anew() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, (server, _)) = (&cluster.kube, ufm(&Certificate::for_loopback()?)?);
    kube.create_all(["a", "b", "c"].map(|name| node(&format!("{name}.example.com"), json!({}))))?;
    kube.create_all([
        secret(json!({"token": "wrong", "ca.crt": cluster.certificate.ca})),
        ufm_source(&server, json!({})),
    ])?;
    let _manager = Manager::start(&cluster, &["--controllers=hypernode"])?;
    kube.wait_for_event("discovery", "invalid peer certificate")?;
    kube.patch(
        "ConfigMap",
        "discovery",
        ufm_source(&server, json!({"config": {"insecureSkipVerify": true, "allTiers": true}})),
    )?;
    kube.wait_for_event("discovery", "UFM answered 401")?;
    kube.patch("Secret", "ufm", secret(json!({"token": "t0ken\n"})))?;
    wait_for_shape(kube, "(((a.example.com b.example.com)) ((c.example.com)))")
}

#[test]
fn a_slurm_file_is_followed_unless_it_is_broken_or_drops_most_nodes() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let write = |racks: &str| {
        cluster.files.write("topology.conf", format!("SwitchName=top Switches=r[1-2]\r\n{racks}"))
    };
    let path = write("SwitchName=r1 Nodes=n[1-2]\r\nSwitchName=r2 Nodes=n[3-9]\r\n")?;
    let source =
        json!({"source": "slurm", "enabled": true, "interval": "1s", "config": {"path": path}});
    kube.create_all(
        (1..=4).map(|n| node(&format!("n{n}"), json!({}))).chain([discovery(source.clone())]),
    )?;

    // What the preview prints can be applied, and the controller then has nothing to change.
    let yaml = output(manager_command()?.args([
        "topology",
        "--format=yaml",
        "--nodes=n[1-4]",
        "--from-file",
        &path,
    ]))?;
    serde_saphyr::from_multiple::<Value>(&yaml)?
        .into_iter()
        .try_for_each(|hypernode| kube.create(hypernode).map(drop))?;
    let manager = Manager::start(&cluster, &["--controllers=hypernode"])?;
    manager.wait_for_metric(LAST_READ, &["slurm"], 1.0)?;
    manager.settle()?;
    wait_for_shape(kube, "((n1 n2) (n3 n4))")?;
    assert!(
        kube.list("HyperNode")?.iter().all(|hypernode| hypernode["metadata"]["generation"] == 1)
    );
    assert_eq!(
        output(Manager::command(&cluster, User::Admin)?.args(["topology", "--format=yaml"]))?,
        yaml
    );
    let before = names(kube)?;

    write("SwitchName=r1 Nodes=secret[1-")?;
    assert!(
        !kube
            .wait_for_event("discovery", "topology.conf: line 2: a [ is not closed")?
            .contains("secret")
    );
    write("SwitchName=r1 Nodes=n1\nSwitchName=r2 Nodes=m[3-9]\n")?;
    kube.wait_for_event("discovery", "it would drop 3 of the tree's 4 Nodes")?;
    kube.create(node("n5", json!({})))?;
    wait_for_shape(kube, "((n1 n2) (n3 n4 n5))")?;
    assert_eq!(names(kube)?, before);
    kube.patch("ConfigMap", "discovery", discovery(merged(source, json!({"allowShrink": true}))))?;
    wait_for_shape(kube, "(n1)")
}

/// Builds `ibnetdiscover` output. Each section is a kind, an ID, a description and its peers.
fn ibnetdiscover(sections: &[(&str, &str, &str, &str)]) -> String {
    let section = |(kind, id, description, peers): &(&str, &str, &str, &str)| {
        let ports: String =
            peers.split(' ').map(|peer| format!("[1]\t\"{peer}\"[1]\t# lid 1\n")).collect();
        format!("{kind}\t8 \"{id}\"\t# \"{description}\"\n{ports}\n")
    };
    sections.iter().map(section).collect()
}

fn file_source(source: &str, path: &str) -> Value {
    discovery(json!({"source": source, "enabled": true, "config": {"path": path}}))
}

fn preview(path: &str) -> Result<String> {
    output(manager_command()?.args(["topology", "--from-file", path]))
}

#[test]
fn ibnetdiscover_output_becomes_a_tree_and_nodes_that_it_lacks_are_counted() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let text = ibnetdiscover(&[
        ("Switch", "L1", "", "a c S"),
        ("Switch", "L2", "", "b d S"),
        ("Switch", "S", "", "L1 L2"),
        ("Ca", "a", "A mlx5_0", "L1"),
        ("Ca", "b", "b HCA-1", "L2"),
        ("Ca", "c", "localhost HCA-1", "L1"),
        ("Ca", "d", "localhost HCA-1", "L2"),
    ]);
    kube.create_all(["a", "b", "c", "d"].map(|name| node(name, json!({}))))?;
    kube.create(file_source("ibnetdiscover", &cluster.files.write("fabric", text)?))?;
    let manager = Manager::start(&cluster, &["--controllers=hypernode"])?;
    wait_for_shape(kube, "((a) (b))")?;
    manager.wait_for_metric(LAST_READ, &["ibnetdiscover"], 1.0)?;

    let unplaced = "controller_manager_discovery_unplaced_nodes";
    kube.wait_for_event(
        "discovery",
        "Warning UnplacedNodes 2 of the 4 Nodes are not placed by any source: c, d",
    )?;
    wait_for_gauge(&manager, unplaced, &[], 2.0)?;
    ["c", "d"].into_iter().try_for_each(|name| kube.delete("Node", name))?;
    wait_for_gauge(&manager, unplaced, &[], 0.0)
}

#[test]
fn a_preview_leaves_out_devices_that_are_no_hosts() -> Result<()> {
    let text = ibnetdiscover(&[
        ("Switch", "L", "", "a sharp unnamed unset"),
        ("Ca", "a", "a mlx5_0", "L"),
        ("Ca", "sharp", "Mellanox Technologies Aggregation Node", "L"),
        ("Ca", "unnamed", "MT4129 ConnectX7   Mellanox Technologies", "L"),
        ("Ca", "unset", "localhost HCA-1", "L"),
    ]);
    let files = Scratch::new()?;
    let drawing = preview(&files.write("fabric", text)?)?;
    assert!(drawing.ends_with("1 HyperNode over 1 of 1 Node\n"), "{drawing}");
    Ok(())
}

#[test]
fn a_host_under_two_switches_joins_the_smaller_and_is_named() -> Result<()> {
    let files = Scratch::new()?;
    let text = "SwitchName=a Nodes=n[001-018]\nSwitchName=b Nodes=n[011,019-025]\n";
    let drawing = preview(&files.write("topology.conf", text)?)?;
    for part in ["17  n[001-010,012-018]\n", "8  n[011,019-025]\n", "smallest: n011\n"] {
        assert!(drawing.contains(part), "{drawing}");
    }
    Ok(())
}

#[test]
fn a_storage_switch_merges_no_leaves() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let path = cluster.files.write("storage", include_str!("testdata/storage-switch.txt"))?;
    kube.create_all((0..6).map(|n| node(&format!("gpu{n}"), json!({}))))?;
    kube.create(file_source("ibnetdiscover", &path))?;
    let _manager = Manager::start(&cluster, &["--controllers=hypernode"])?;
    wait_for_shape(kube, "((gpu0 gpu1 gpu2) (gpu3 gpu4 gpu5))")?;
    let remark = kube.wait_for_event("discovery", "Warning AmbiguousLeaf")?;
    assert!(remark.ends_with("gpu0, gpu1, gpu2, gpu3, gpu4, gpu5"), "{remark}");
    ["gpu4", "gpu5"].into_iter().try_for_each(|name| kube.delete("Node", name))?;
    wait_for_shape(kube, "((gpu0 gpu1 gpu2) (gpu3))")
}

#[test]
fn an_edited_file_is_followed_without_an_interval() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let write = |text| cluster.files.write("edited.conf", text);
    let path = write("BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n3\n")?;
    kube.create_all((1..=3).map(|n| node(&format!("n{n}"), json!({}))))?;
    kube.create(file_source("slurm", &path))?;
    let manager = Manager::start(&cluster, &["--controllers=hypernode"])?;
    wait_for_shape(kube, "((n1 n2) (n3))")?;
    manager.settle()?;
    write("BlockName=a Nodes=n1\nBlockName=b Nodes=n[2-3]\n")?;
    wait_for_shape(kube, "((n1) (n2 n3))")
}
