//! Nodes whose names or IPs are not quite those that the provider has.

use super::{
    conformance::Cloud,
    ec2_stand_in::{Ec2, Instance, provider_id},
    hetzner_stand_in::Hetzner,
    *,
};

const NAMES: [&str; 6] = ["a.x.test", "b.x.test", "b.y.test", "c.x.test", "d.x.test", "e.x.test"];

/// Checks how names are matched. The provider must have instances called [`NAMES`], and `id`
/// returns the provider ID of each.
fn check(cluster: &ControlPlane, command: &mut Command, id: fn(u32) -> String) -> Result<()> {
    let kube = &cluster.kube;
    kube.create(node("holder", with_id(&id(3).replace("us-east-1a", ""))))?;
    let joining = ["a", "b", "c", "d", "d.x.test", "e.y.test"];
    kube.create_all(joining.map(|name| uninitialized_node(name, json!({}))))?;
    let _manager = Manager::spawn(command)?.ready()?;
    kube.wait_for("Node", "a", "/spec/providerID", id(0))?;
    kube.wait_for("Node", "d.x.test", "/spec/providerID", id(4))?;
    for (name, reason) in [
        ("b", "both"),
        ("c", "c.x.test has a similar name, but the Node holder has it already"),
        ("d", "the Node d.x.test"),
        ("e.y.test", "it stays tainted"),
    ] {
        kube.wait_for_event(name, reason)?;
        kube.check("Node", name, "/spec/providerID", Value::Null)?;
    }
    Ok(())
}

#[test]
fn a_bare_name_finds_a_hetzner_server_that_is_unique_and_free() -> Result<()> {
    let (cluster, hetzner) = (empty_cluster()?, Hetzner::start(0..6)?);
    hetzner.state().names.extend((0..).zip(NAMES));
    let mut command = command(&cluster)?;
    hetzner.configure(&mut command);
    check(&cluster, &mut command, |number| format!("hcloud://{number}"))
}

#[test]
fn on_aws_an_ip_name_also_matches_under_any_domain() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start([7, 70])?);
    let named = NAMES.map(|name| Instance { name: Some(name), ..Instance::default() });
    ec2.state().instances.extend((0..).zip(named));
    cluster.kube.create(uninitialized_node("ip-7.corp.test", json!({})))?;
    check(&cluster, use_aws(&mut command(&cluster)?, &ec2.server.url), provider_id)?;
    cluster.kube.check("Node", "ip-7.corp.test", "/spec/providerID", provider_id(7)).map(drop)
}

#[test]
fn an_inventory_is_matched_alike_and_an_unknown_node_ip_can_be_allowed() -> Result<()> {
    let cluster = empty_cluster()?;
    let known = json!([{"type": "ExternalIP", "address": "192.0.2.1"}]);
    let entry = |(name, number)| json!({"name": name, "providerID": format!("p://{number}"), "addresses": known});
    let entries = Vec::from_iter(NAMES.into_iter().chain(["vpn"]).zip(0..).map(entry));
    let inventory = cluster.files.write("names.yaml", json!({"instances": entries}).to_string())?;
    let node_ip = annotated(json!({"alpha.kubernetes.io/provided-node-ip": "198.51.100.1"}));
    cluster.kube.create(uninitialized_node("vpn", node_ip))?;
    let mut command = command(&cluster)?;
    command.args([
        "--cloud-provider=static",
        "--allow-unknown-node-ip",
        "--cloud-config",
        &inventory,
    ]);
    check(&cluster, &mut command, |number| format!("p://{number}"))?;
    let node = cluster.kube.get("Node", "vpn")?;
    assert_eq!(addresses(&node), "InternalIP=198.51.100.1 ExternalIP=192.0.2.1");
    Ok(())
}
