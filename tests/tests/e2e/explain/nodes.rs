//! Tests the findings on uninitialized or dead Nodes, and on pods whose node is cut off.

use std::process::Command;

use tests::output;

use super::{Findings, explain};
use crate::{
    cloud::{self, down, ec2_stand_in::*, use_aws, with_id},
    pool_coordinator::{wait_for_answer, with_webhooks},
    support::*,
};

const CLOUD: &[&str] = &["cloud-node"];
const POOL: &[&str] = &["pool-coordinator"];
const ORIGINAL_SECONDS: &str = "apps.openyurt.io/original-unreachable-toleration-duration";

/// Runs `explain` with a prepared command, for example one with environment variables or another
/// user. Returns only the findings about the first object.
pub fn explain_by(command: &mut Command, arguments: &str) -> Result<Findings> {
    let text = output(command.args(["explain", "--output=json"]).args(arguments.split(' ')))?;
    let mut answer: Value = serde_json::from_str(&text)?;
    Ok(Findings(serde_json::from_value(answer["objects"][0]["findings"].take())?))
}

#[test]
fn a_node_that_is_uninitialized_or_dead_gets_the_reason() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start(0..4)?);
    let kube = &cluster.kube;
    ec2.state().instances.extend([
        (2, Instance { is_stopped: true, ..Instance::default() }),
        (3, Instance { is_terminated: true, ..Instance::default() }),
    ]);
    let wrong_ip = annotated(json!({"alpha.kubernetes.io/provided-node-ip": "192.0.2.99"}));
    kube.create_all([
        node("ready", with_id(&provider_id(0))),
        down("running", &provider_id(1)),
        down("stopped", &provider_id(2)),
        down("terminated", &provider_id(3)),
        down("unfound", &provider_id(9)),
        down("foreign", "gce://x/y/z"),
        down("bare", ""),
        uninitialized_node("stranger", json!({})),
        uninitialized_node("wrong-ip", merged(with_id(&provider_id(0)), wrong_ip)),
    ])?;
    let ask = |node: &str| {
        let mut command = Manager::command(&cluster, User::Manager)?;
        explain_by(use_aws(&mut command, &ec2.server.url), &format!("node {node}"))
    };
    assert_eq!(ask("ready")?.problems_of(CLOUD), [""; 0]);
    assert_eq!(ec2.calls("DescribeInstances"), 0);
    for (node, reason, text) in [
        ("running", "InstanceRunning", "kubelet"),
        ("stopped", "InstanceStopped", "may come back"),
        ("terminated", "InstanceTerminated", "deleted at once"),
        ("unfound", "InstanceNotFound", "2m (--node-deletion-grace). The account check has passed"),
        ("foreign", "InstanceUnknown", "kubectl delete node foreign"),
        ("bare", "NoProviderID", "no providerID"),
        ("stranger", "NotInitialized", "does not find its instance"),
        ("wrong-ip", "NotInitialized", "192.0.2.99"),
    ] {
        ask(node)?.expect(reason, &[text])?;
    }
    ec2.state().instances.remove(&0);
    ask("unfound")?.expect("DeletionHeld", &["does not find the Ready Node ready either"])?;

    let findings = explain(&cluster, "node bare")?;
    findings.expect("NoProviderID", &["kubectl delete node bare"])?;
    assert!(!json!(findings.0).to_string().contains("--cloud-provider"));
    explain(&cluster, "node stranger")?.expect("NoReport", &["--cloud-provider=external"])?;

    let _manager = Manager::spawn(
        use_aws(&mut cloud::command(&cluster)?, &ec2.server.url).arg("--node-deletion-grace=1s"),
    )?;
    kube.wait_for_event("stranger", "Warning NotInitialized")?;
    kube.wait_for_event("unfound", "Warning DeletionHeld")?;
    let findings = explain(&cluster, "node stranger")?;
    findings.expect("NotInitialized", &["s ago", "does not find its instance"])?;
    findings.expect("ProviderNotAsked", &["--cloud-provider"])?;
    explain(&cluster, "node unfound")?.expect("DeletionHeld", &["s ago", "Check the account"])
}

#[test]
fn an_inventory_that_cannot_be_read_gives_no_verdict() -> Result<()> {
    let cluster = empty_cluster()?;
    let broken = cluster.files.write("broken.yaml", "instances: [{nmae: new}]")?;
    let good = cluster.files.write("good.yaml", "instances: [{name: new}]")?;
    cluster.kube.create(uninitialized_node("new", json!({})))?;
    let ask = |file| {
        explain(&cluster, &format!("node new --cloud-provider=static --cloud-config={file}"))
    };
    let findings = ask(broken)?;
    findings.expect("ProviderFailed", &["nmae"])?;
    assert_eq!(findings.problems_of(CLOUD), ["ProviderFailed", "Uninitialized"]);
    ask(good.clone())?.expect("Uninitialized", &["finds its instance static://new"])?;
    cluster.kube.patch("Node", "new", with_id("static://old"))?;
    ask(good)?.expect("ProviderIDMismatch", &["static://old", "static://new"])
}

#[test]
fn a_pod_on_a_cut_off_node_is_told_what_protects_it_and_until_when() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let cut_off =
        |node| merged(merged(node, unreachable()), json!({"status": readiness("Unknown")}));
    let autonomous =
        |name, key: &str, value| cut_off(node(name, annotated(Value::from_iter([(key, value)]))));
    let tolerating = |name, node, seconds| {
        let tolerations = json!({"spec": {"tolerations": outage_tolerations(seconds)}});
        merged(edge_pod(name, node, ""), tolerations)
    };
    let delegated = json!([{"key": "node.openyurt.io/unschedulable", "effect": "NoSchedule"}]);
    kube.create_all([
        cut_off(edge_node("a", "site")),
        cut_off(edge_node("b", "site")),
        node("healthy", json!({})),
        node("untainted", json!({"status": readiness("Unknown")})),
        node("relayed", json!({"spec": {"taints": delegated}})),
        autonomous("forever", "node.beta.openyurt.io/autonomy", "true"),
        autonomous("day", "node.openyurt.io/autonomy-duration", "24h"),
        edge_pod("pooled", "a", "pool"),
        edge_pod("pinned", "a", "node"),
        edge_pod("fine", "healthy", ""),
        edge_pod("alone", "healthy", "pool"),
        edge_pod("guest", "relayed", ""),
        tolerating("plain", "a", Some(7200)),
        tolerating("daemon", "a", None),
        merged(tolerating("former", "a", None), annotated(json!({ORIGINAL_SECONDS: "300"}))),
        tolerating("early", "untainted", Some(300)),
        tolerating("kept", "forever", None),
        tolerating("timed", "day", Some(86400)),
    ])?;
    Kubelets::renew(kube, "healthy", false)?;
    let ask = |pod: &str| explain(&cluster, &format!("pod {pod} --node-alive-timeout=1h"));
    let lease_reads = || -> Result<Vec<String>> {
        let reads = cluster.requests()?.into_iter().filter(|it| it.resource == "leases");
        let mut reads = Vec::from_iter(reads.map(|it| format!("{} {}", it.verb, it.name)));
        reads.sort();
        Ok(reads)
    };

    assert_eq!(ask("fine")?.problems(), [""; 0]);
    assert_eq!(ask("alone")?.problems_of(POOL), ["NodeHasNoPool"]);
    let findings = ask("plain")?;
    findings.expect("NodeCutOff", &["a has been unreachable"])?;
    findings
        .expect("NotProtected", &["Kubernetes evicts it in", "node.kubernetes.io/unreachable"])?;
    ask("early")?.expect("NotProtected", &["5m after the node gets"])?;
    ask("daemon")?.expect("Tolerated", &[])?;
    ask("former")?.expect("AutonomyEnded", &["evicted sooner"])?;
    ask("kept")?.expect("Protected", &["node's autonomy, without a time limit", "tolerations"])?;
    ask("timed")?.expect("Protected", &["autonomy of 24h, until 2", "tolerations"])?;
    ask("pinned")?.expect("WebhookMissing", &["autonomy=node"])?;
    assert_eq!(lease_reads()?, [""; 0]);
    assert_eq!(ask("pooled")?.problems_of(POOL), ["NodeCutOff", "WebhookMissing"]);
    eventually("the audit log", || {
        let reads = lease_reads()?;
        (reads == ["get a", "get b"]).then_some(()).with_context(|| format!("it has {reads:?}"))
    })?;
    Kubelets::renew(kube, "relayed", true)?;
    ask("guest")?.expect("HeartbeatDelegated", &["a peer renews its Lease"])?;
    explain(&cluster, "node a")?.expect("PoolDown", &["site", "0 of its 2 nodes"])?;

    let manager = with_webhooks(&cluster, &["--node-alive-timeout=1h"])?;
    wait_for_answer(&cluster, "pooled", Some("too few nodes in the pool"))?;
    ask("pooled")?.expect("Protected", &["pool site is back (0 of its 2", "webhook"])?;
    drop(manager);
    Kubelets::renew(kube, "b", false)?;
    ask("pooled")?.expect("NotProtected", &["counts as dead, since 1 of the 2 nodes"])?;
    explain(&cluster, "node a")?.expect("PoolUp", &["1 of its 2 nodes"])?;
    Kubelets::renew(kube, "a", true)?;
    ask("pooled")?.expect("Protected", &["Lease is renewed"])
}
