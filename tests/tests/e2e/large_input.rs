//! Tests input that is large, but within the documented limits.

use std::{io::Read, process::Stdio};

use tests::{Scratch, Usage, manager_command};

use crate::support::{
    server::{Server, answer},
    tree::*,
    *,
};

fn lines(count: u32, line: impl Fn(u32) -> String) -> String {
    (0..count).map(line).collect()
}

/// Returns a Slurm file with `count` host names of 246 characters each.
fn long_slurm_names(count: u32) -> String {
    format!("BlockName=long Nodes={}[000001-{count}]\n", "x".repeat(240))
}

#[test]
fn a_thousand_patterns_are_admitted_and_counted_and_too_many_are_refused() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let with_patterns = |name, count, pattern: &dyn Fn(u32) -> String| {
        let member =
            |n| json!({"type": "Node", "selector": {"regexMatch": {"pattern": pattern(n)}}});
        let members = Vec::from_iter((0..count).map(member));
        merged(hypernode(name, 1, &[]), json!({"spec": {"members": members}}))
    };
    let wait_for_count = |count: u32| {
        eventually("the count", || {
            let status = &kube.get("HyperNode", "racks")?["status"];
            ensure!(
                status["nodeCount"] == count && status["conditions"][0]["status"] == "True",
                "{status}"
            );
            Ok(())
        })
    };
    kube.create_all(["gpu-r7-a", "gpu-r999-b", "gpu-r1000-c"].map(|name| node(name, json!({}))))?;
    let too_large = |name, count| with_patterns(name, count, &|_| "(a{1000}){80}".into());
    kube.create(too_large("older", 10))?;
    let mut command = Manager::command(&cluster, User::Manager)?;
    let manager = Manager::start_with_webhooks(&cluster, command.arg("--controllers=hypernode"))?;
    kube.create(with_patterns("racks", 1000, &|rack| format!(r"^gpu-r{rack}-\w{{1,30}}$")))?;
    wait_for_count(2)?;

    kube.patch("HyperNode", "older", json!({"metadata": {"labels": {"a": "b"}}}))?;
    let edit = kube.patch("HyperNode", "older", too_large("older", 11));
    for error in [kube.create(too_large("huge", 10)).unwrap_err(), edit.unwrap_err()] {
        assert!(error.to_string().contains("its patterns would take over 8 MiB"), "{error}");
    }
    kube.create(node("gpu-r8-d", json!({})))?;
    wait_for_count(3)?;
    assert!(Usage(manager.process.id()).peak_mib()? < 128.0);
    Ok(())
}

/// Only the Slurm file and the inventory are near their limits, because debug builds are slow.
#[test]
fn large_files_and_answers_fit_together_and_through_a_reload() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, files) = (&cluster.kube, &cluster.files);
    let long = "x".repeat(240);
    let slurm = |nodes| {
        files.write("slurm", format!("{}BlockName=a Nodes={nodes}\n", long_slurm_names(199_990)))
    };
    let adapter = |n| {
        let host = if n == 0 { "ib".into() } else { format!("{long}{n}") };
        format!("Ca 1 \"H{n}\" # \"{host}\"\n[1] \"S\"[1]\n")
    };
    let fabric = format!(
        "Switch 1 \"S\" # \"\"\n{}{}",
        lines(10_000, |n| format!("[1] \"H{n}\"[1]\n")),
        lines(10_000, adapter)
    );
    let port = |host: &str| {
        format!(r#"{{"description":"Computer","system_name":"{host}","peer_node_name":"S"}}"#)
    };
    let ports = format!("[{}{}]", lines(5000, |n| port(&format!("{long}{n}")) + ","), port("ufm"));
    let ufm = Server::start(None, move |_, _| answer(200, &ports))?;
    let inventory = |zone, count| {
        let entries = lines(count, |n| format!("- name: n{n}\n"));
        files.write(
            "inventory",
            format!("instances:\n- {{name: ib, labels: {{z: {zone}}}}}\n{entries}"),
        )
    };
    let sources = json!({"networkTopologyDiscovery": [
        {"source": "slurm", "enabled": true, "config": {"path": slurm("a")?}},
        {"source": "ibnetdiscover", "enabled": true, "config": {"path": files.write("fabric", fabric)?}},
        {
            "source": "ufm",
            "enabled": true,
            "credentials": {"secretRef": {"name": "ufm"}},
            "config": {"endpoint": ufm.url},
        },
    ]});
    kube.create_all(["a", "b", "ib", "ufm"].map(|name| node(name, json!({}))))?;
    kube.create_all([
        json!({"kind": "Secret", "metadata": {"name": "ufm"}, "stringData": {"token": "t"}}),
        merged(
            label_discovery(),
            json!({"data": {"volcano-controller.conf": sources.to_string()}}),
        ),
    ])?;
    let mut command = Manager::command(&cluster, User::Manager)?;
    // Plain HTTP needs no CAs.
    command.env("SSL_CERT_FILE", "/nonexistent").env("SSL_CERT_DIR", "/nonexistent");
    let manager = Manager::spawn(command.args([
        "--controllers=hypernode,cloud-node",
        "--cloud-provider=static",
        "--cloud-config",
        &inventory("first", 0)?,
    ]))?;
    let wait_for_label = |value: &str| {
        eventually("the inventory's label", || {
            ensure!(kube.get("Node", "ib")?["metadata"]["labels"]["z"] == value);
            Ok(())
        })
    };
    wait_for_shape(kube, "((a)) ((ufm)) (ib)")?;
    wait_for_label("first")?;
    slurm("a,b")?;
    inventory("second", 498_000)?;
    wait_for_shape(kube, "((a b)) ((ufm)) (ib)")?;
    wait_for_label("second")?;
    let peak = Usage(manager.process.id()).peak_mib()?;
    assert!(peak < 160.0, "{peak} MiB");
    Ok(())
}

/// Uses a fifth of the allowed number of names, because debug builds are slow.
#[test]
fn a_preview_of_many_long_slurm_names_fits() -> Result<()> {
    let files = Scratch::new()?;
    let path = files.write("slurm", long_slurm_names(40_000))?;
    let mut command = manager_command()?;
    command.args(["topology", "--format=yaml", "--from-file", &path]).stdout(Stdio::piped());
    let mut preview = command.spawn()?;
    let (mut output, mut text) = (preview.stdout.take().unwrap(), "-".to_owned());
    // The output fills the pipe, so the process blocks after reaching its peak memory.
    output.read_exact(&mut [0])?;
    let peak = Usage(preview.id()).peak_mib();
    output.read_to_string(&mut text)?;
    assert!(preview.wait()?.success());
    assert_eq!(text.matches("type: Node").count(), 40_000);
    assert!(*peak.as_ref().unwrap() < 128.0, "{peak:?} MiB");
    Ok(())
}
