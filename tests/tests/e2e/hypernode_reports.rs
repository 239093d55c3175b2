//! How the `topology` command, the gauge and the `plan` command report on a tree.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tests::{manager_command, output};

use crate::support::{
    plan::{Planned, plan},
    server::{Server, answer},
    tree::*,
    *,
};

const INVALID: &str = "controller_manager_hypernodes_invalid";

fn topology(cluster: &ControlPlane, flags: &[&str]) -> Result<String> {
    output(Manager::command(cluster, User::Manager)?.arg("topology").args(flags))
}

#[test]
fn topology_shows_total_and_free_devices_and_can_fail_on_an_invalid_tree() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let size = json!({"status": {"allocatable": {"nvidia.com/gpu": 8, "example.com/nic": 1000}}});
    kube.create_all(["a", "b", "c", "spare"].map(|name| node(name, size.clone())))?;
    kube.patch("Node", "c", json!({"spec": {"unschedulable": true}}))?;
    kube.create_all([
        hypernode("left", 1, &["a", "b"]),
        hypernode("right", 1, &["c"]),
        hypernode("top", 2, &["left", "right"]),
        pod("busy", json!({"spec": {"nodeName": "a", "containers": containers(3)}})),
        pod("waiting", json!({"spec": {"containers": containers(8)}})),
    ])?;
    let tree: Value = serde_json::from_str(&topology(&cluster, &["--format=json"])?)?;
    let top = json!({
        "name": "top", "tier": 2, "tierName": null, "source": null, "parents": [],
        "children": ["left", "right"], "nodes": [], "nodeCount": 3, "problems": [],
    });
    assert_eq!((&tree["hyperNodes"][2], &tree["unplacedNodes"]), (&top, &json!(["spare"])));
    assert!(cluster.requests()?.iter().all(|request| request.resource != "pods"));

    let expected = "\
HYPERNODE  TIER  NODES  TOTAL   FREE
top           2      3     24     13
├─ left       1      2     16     13  a, b
└─ right      1      1      8      0  c

3 HyperNodes over 3 of 4 Nodes
21 of the cluster's 32 nvidia.com/gpu are free
In no HyperNode: spare
";
    assert_eq!(topology(&cluster, &["--capacity", "--fail-on-invalid"])?, expected);
    let nics = topology(&cluster, &["-o", "json", "--capacity=example.com/nic"])?;
    let nics: Value = serde_json::from_str(&nics)?;
    assert_eq!(nics["hyperNodes"][2]["capacity"], json!({"total": 3000, "free": 2000}));
    assert!(topology(&cluster, &["--capacity=amd.com/gpu"])?.contains("no Node has amd.com/gpu"));

    kube.delete("HyperNode", "right")?;
    assert!(topology(&cluster, &[])?.contains("! top: its child right does not exist"));
    let mut command = Manager::command(&cluster, User::Manager)?;
    let failed = command.args(["topology", "--output=json", "--fail-on-invalid"]).output()?;
    assert_eq!(failed.status.code(), Some(1));
    assert!(String::from_utf8(failed.stderr)?.contains("these HyperNodes are invalid: top"));
    let tree: Value = serde_json::from_slice(&failed.stdout)?;
    assert_eq!(tree["valid"], false);
    assert_eq!(tree["hyperNodes"][1]["problems"][0]["reason"], "MissingChild");
    Ok(())
}

#[test]
fn a_preview_has_json_with_its_notes_but_no_capacity() -> Result<()> {
    let files = tests::Scratch::new()?;
    let text = "SwitchName=a Nodes=n[01-18]\nSwitchName=b Nodes=n[11,19-25]\n";
    let from_file = format!("--from-file={}", files.write("topology.conf", text)?);
    let run = |flags: &[&str]| output(manager_command()?.arg("topology").args(flags));
    let tree: Value = serde_json::from_str(&run(&[&from_file, "-ojson"])?)?;
    assert_eq!(
        (&tree["nodeCount"], &tree["hyperNodes"][0]["source"]),
        (&json!(25), &json!("slurm"))
    );
    assert!(tree["notes"][0].as_str().unwrap().ends_with("n11"), "{tree}");
    for (flags, expected) in [
        ([&from_file, "--capacity"], "cannot be used with --from-file"),
        (["--format=dot", "--capacity"], "only in the formats tree and json"),
        (["--capacity", "gpu"], "expected an extended resource"),
    ] {
        let error = run(&flags).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}

#[test]
fn only_the_leader_counts_invalid_hypernodes() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let flags = [&["--controllers=hypernode"][..], &SHORT_LEASES].concat();
    let manager = Manager::start(&cluster, &flags)?;
    wait_for_gauge(&manager, INVALID, &[], 0.0)?;
    kube.create_all([hypernode("p", 2, &["leaf"]), hypernode("q", 2, &["gone"])])?;
    wait_for_gauge(&manager, INVALID, &[], 2.0)?;
    kube.create(hypernode("leaf", 1, &["n"]))?;
    wait_for_gauge(&manager, INVALID, &[], 1.0)?;

    let taken = json!({"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}});
    for lease in kube.list("Lease")? {
        kube.patch("Lease", name_of(&lease), taken.clone())?;
    }
    eventually("the gauge to go", || {
        ensure!(!manager.web.get("/metrics")?.contains(INVALID), "it is still there");
        Ok(())
    })
}

fn planned(cluster: &ControlPlane, flags: &[&str]) -> Result<Planned> {
    plan(Manager::command(cluster, User::Manager)?.arg("--controllers=hypernode"), flags)
}

#[test]
fn a_plan_has_the_statuses_that_would_follow_discovery_and_tells_what_is_held() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    kube.create_all([racked_node("a", "s", "r1"), racked_node("b", "s", "r2"), label_discovery()])?;
    let mut manager = Manager::start(&cluster, &["--controllers=hypernode"])?;
    wait_for_shape(kube, "((a) (b))")?;
    manager.stop("TERM")?;
    let elsewhere = planned(&cluster, &["--hypernode-configmap=default/other"])?;
    elsewhere
        .expect(0, &["What will differ later", "source label (3 in total)", "default/other"])?;
    kube.patch("ConfigMap", "discovery", discovery(label_source(&["example.com/rakc"])))?;
    planned(&cluster, &[])?
        .expect(0, &["DiscoveryHeld", "it would drop 2 of the tree's 2 Nodes"])?;

    kube.patch("ConfigMap", "discovery", label_discovery())?;
    kube.delete("Node", "b")?;
    kube.create_all([racked_node("c", "s", "r1"), racked_node("d", "s", "r3")])?;
    let report = planned(&cluster, &["--output=json"])?.json()?;
    let changes = report["controllers"][0]["changes"].as_array().context("it has no changes")?;
    let counts = changes.iter().filter_map(|change| {
        let mut fields = change["fields"].as_array()?.iter();
        let count =
            fields.find(|it| it["path"] == "status.nodeCount" && change["verb"] != "delete")?;
        Some((change["object"]["name"].clone(), count["new"].clone()))
    });
    // The leaf r2 would be deleted and r3 created, so only r1 and the spine get a new status.
    let expected = json!([[named(kube, "r1")?, 2], [named(kube, "tier2")?, 3]]);
    assert_eq!(json!(Vec::from_iter(counts)), expected, "{report:#}");
    Ok(())
}

#[test]
fn a_plan_covers_every_source_and_is_not_judged_if_one_cannot_be_used() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let configure = |entries: Value| {
        let text = json!({"networkTopologyDiscovery": entries}).to_string();
        kube.patch("ConfigMap", "discovery", json!({"data": {"volcano-controller.conf": text}}))
    };
    let path = cluster.files.write("planned.conf", "SwitchName=s Nodes=n1\n")?;
    let slurm = json!({"source": "slurm", "enabled": true, "config": {"path": path}});
    let labels = label_source(&["example.com/rack"]);
    kube.create_all([racked_node("a", "s", "r"), node("n1", json!({})), label_discovery()])?;
    configure(json!([labels, slurm]))?;
    let both = planned(&cluster, &[])?;
    both.expect(
        2,
        &["hypernode-gpu-tier1-r-", "hypernode-slurm-tier1-", "2 to create, 0 to change"],
    )?;
    assert!(!both.stdout.contains("UnplacedNodes"), "{}", both.stdout);

    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let server = Server::start(Some(&cluster.certificate), move |_, _| {
        counted.fetch_add(1, Ordering::Relaxed);
        answer(401, "")
    })?;
    let secret = json!({"token": "t", "ca.crt": cluster.certificate.certificate});
    kube.create(json!({"kind": "Secret", "metadata": {"name": "ufm"}, "stringData": secret}))?;
    let ufm = json!({
        "source": "ufm",
        "enabled": true,
        "credentials": {"secretRef": {"name": "ufm"}},
        "config": {"endpoint": server.url},
    });
    configure(json!([labels, ufm]))?;
    planned(&cluster, &[])?
        .expect(1, &["source ufm cannot be read"])?
        .expect(1, &["1 to create"])?;
    assert_eq!(calls.load(Ordering::Relaxed), 1, "more failed logins might lock the account");

    configure(json!([label_source(&["row", "row"])]))?;
    planned(&cluster, &[])?.expect(1, &["cannot be used", "row is listed twice"]).map(drop)
}
