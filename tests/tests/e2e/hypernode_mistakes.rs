//! Typos, stale stores and refused writes, none of which may flatten the tree.

use crate::support::{
    proxy::{Fault, Proxy},
    tree::*,
    *,
};

/// Leader election is off, so that a restart does not wait for a Lease.
const FLAGS: [&str; 2] = ["--controllers=hypernode", "--leader-elect=false"];

fn check_no_deletion(cluster: &ControlPlane) -> Result<()> {
    let writes = cluster.writes()?;
    ensure!(writes.iter().all(|write| !write.starts_with("delete")), "{writes:?}");
    Ok(())
}

#[test]
fn a_misspelt_label_is_named_on_a_first_install() -> Result<()> {
    let cluster = empty_cluster()?;
    let typo = label_source(&["example.com/spien", "example.com/rack"]);
    cluster.kube.create_all([racked_node("a", "s", "r"), discovery(typo)])?;
    let _manager = Manager::start(&cluster, &FLAGS)?;
    wait_for_shape(&cluster.kube, "(a)")?;
    let expected =
        "Warning LabelNotFound source label uses labels that no Node has: example.com/spien";
    cluster.kube.wait_for_event("discovery", expected).map(drop)
}

#[test]
fn a_misspelt_spine_is_held_by_the_next_leader_too_while_nodes_are_followed() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let replica = || Manager::start(&cluster, &["--controllers=hypernode", SHORT_LEASES[2]]);
    kube.create_all([racked_node("a", "s", "r1"), racked_node("b", "s", "r2"), label_discovery()])?;
    let mut first = replica()?;
    wait_for_shape(kube, "((a) (b))")?;

    let typo = label_source(&["example.com/spien", "example.com/rack"]);
    kube.patch("ConfigMap", "discovery", discovery(typo))?;
    kube.wait_for_event(
        "discovery",
        "Warning DiscoveryHeld the update from source label is held: 2 of 2 Nodes would lose \
         tier 2. If that is intended, add allowShrink: true",
    )?;
    wait_for_health(&first, "label", false)?;

    let second = replica()?;
    first.stop("TERM")?;
    wait_for_health(&second, "label", false)?;
    kube.create(racked_node("c", "t", "r3"))?;
    wait_for_shape(kube, "((a) (b)) ((c))")?;
    check_no_deletion(&cluster)?;

    for name in ["a", "b", "c"] {
        kube.patch("Node", name, labelled(json!({"example.com/spine": null})))?;
    }
    wait_for_shape(kube, "(a) (b) (c)")
}

#[test]
fn a_file_that_shrinks_in_steps_is_held_across_a_restart() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let write = |blocks| {
        let lines = (0..blocks).map(|n| format!("BlockName=b{n} Nodes=n{n:02}\n"));
        cluster.files.write("shrinking.conf", lines.collect::<String>())
    };
    let wait_for_blocks = |blocks: std::ops::Range<u32>| {
        let leaves: Vec<_> = blocks.map(|n| format!("(n{n:02})")).collect();
        wait_for_shape(kube, &format!("({})", leaves.join(" ")))
    };
    let source = json!({"source": "slurm", "enabled": true, "interval": "1s", "config": {"path": write(16)?}});
    kube.create_all((0..16).map(|n| node(&format!("n{n:02}"), json!({}))))?;
    kube.create(discovery(source.clone()))?;
    let manager = Manager::start(&cluster, &FLAGS)?;
    wait_for_blocks(0..16)?;
    write(9)?;
    wait_for_blocks(0..9)?;
    write(5)?;
    kube.wait_for_event("discovery", "tree would lack 11 of the 16 Nodes that it recently had")?;

    drop(manager);
    let manager = Manager::start(&cluster, &FLAGS)?;
    wait_for_health(&manager, "slurm", false)?;
    kube.delete("Node", "n00")?;
    wait_for_blocks(1..9)?;
    kube.patch("ConfigMap", "discovery", discovery(merged(source, json!({"allowShrink": true}))))?;
    wait_for_blocks(1..5)?;
    wait_for_health(&manager, "slurm", true)
}

#[test]
fn a_leaf_that_cannot_be_written_holds_up_no_other() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let racks = [("a", "r1"), ("b", "r1"), ("c", "r2"), ("d", "r2"), ("e", "r3")];
    kube.create_all(racks.map(|(name, rack)| racked_node(name, "s", rack)))?;
    kube.create(label_discovery())?;
    let manager = Manager::start(&cluster, &FLAGS)?;
    wait_for_shape(kube, "((a b) (c d) (e))")?;

    let leaf = named(kube, "tier1-r1")?;
    let _policy = refuse_writes(&cluster, "topology.volcano.sh", "hypernodes", &leaf)?;
    move_to(kube, "b", "s", "r2")?;
    kube.wait_for_event(&leaf, "Warning WriteRefused")?;
    move_to(kube, "d", "s", "r3")?;
    kube.create_all([racked_node("f", "s", "r2"), racked_node("g", "t", "r4")])?;
    wait_for_shape(kube, "((a b) (c f) (d e)) ((g))")?;
    wait_for_health(&manager, "label", false)?;

    kube.delete("ValidatingWebhookConfiguration", "")?;
    wait_for_shape(kube, "((a) (b c f) (d e)) ((g))")?;
    wait_for_health(&manager, "label", true)
}

#[test]
fn leaves_that_cannot_be_deleted_are_never_detached() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let racks = [("a", "r1"), ("c", "r2"), ("d", "r3")];
    kube.create_all(racks.map(|(name, rack)| racked_node(name, "s", rack)))?;
    kube.create(label_discovery())?;
    let mut manager = Manager::start(&cluster, &FLAGS)?;
    wait_for_shape(kube, "((a) (c) (d))")?;
    manager.stop("TERM")?;

    // One leaf would be empty briefly, and the other permanently.
    let _policy = refuse_deletions(&cluster)?;
    move_to(kube, "a", "s", "r3")?;
    move_to(kube, "c", "s", "r1")?;
    let manager = Manager::start(&cluster, &FLAGS)?;
    kube.wait_for_event(&named(kube, "tier1-r2")?, "Warning WriteRefused")?;
    for (name, shape) in [("e", "((a) (c) (d e))"), ("f", "((a) (c) (d e f))")] {
        kube.create(racked_node(name, "s", "r3"))?;
        wait_for_shape(kube, shape)?;
    }
    wait_for_health(&manager, "label", false)?;
    kube.check("HyperNode", &named(kube, "tier2")?, "/metadata/generation", 1)?;
    ensure!(!manager.process.log().contains("TwoOwners"), "refusals passed for a rival");

    kube.delete("ValidatingWebhookConfiguration", "")?;
    wait_for_shape(kube, "((a d e f) (c))")?;
    wait_for_health(&manager, "label", true)
}

#[test]
fn a_hypernode_that_cannot_be_decoded_holds_up_nothing_and_keeps_its_child() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    // Volcano 1.13 allows any tier.
    let path =
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/hypernodes.topology.volcano.sh";
    let mut crd = kube.send(http::Method::GET, path, &Value::Null)?;
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["tier"] =
        json!({"type": "integer"});
    kube.send(http::Method::PUT, path, &crd)?;
    kube.create_all([racked_node("a", "s", "r1"), racked_node("b", "t", "r2"), label_discovery()])?;
    let _manager = Manager::start(&cluster, &FLAGS)?;
    wait_for_shape(kube, "((a)) ((b))")?;

    let (leaf, spine) = (named(kube, "tier1-r1")?, named(kube, "tier2-t")?);
    let odd = merged(hypernode("odd", 3, &[&spine]), json!({"spec": {"tier": -1}}));
    eventually("the new schema", || kube.create(odd.clone()))?;
    kube.delete("Node", "b")?;
    kube.create(racked_node("c", "s", "r1"))?;
    kube.wait_for("HyperNode", &leaf, "/status/nodeCount", 2)?;
    kube.wait_for_event(&spine, "Warning StillListed")?;
    let drawing = tests::output(Manager::command(&cluster, User::Admin)?.arg("topology"))?;
    ensure!(drawing.ends_with("shown in part: odd\n"), "{drawing}");
    Ok(())
}

#[test]
fn nodes_that_a_stale_store_lacks_or_misplaces_stay_in_the_tree() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    kube.create_all([racked_node("a", "s", "r1"), racked_node("b", "s", "r1"), label_discovery()])?;
    let mut leader = Manager::start(&cluster, &["--controllers=hypernode"])?;
    wait_for_shape(kube, "((a b))")?;
    let stale =
        Manager::start(&cluster, &["--controllers=hypernode", SHORT_LEASES[2], &proxy.flag()])?;
    proxy.hold_back("nodes");
    move_to(kube, "b", "s", "r2")?;
    kube.create(racked_node("c", "t", "r3"))?;
    wait_for_shape(kube, "((a) (b)) ((c))")?;

    leader.stop("TERM")?;
    cluster.forget_requests()?;
    wait_for_health(&stale, "label", true)?;
    stale.settle()?;
    check_no_deletion(&cluster)?;
    proxy.set(Fault::None);
    wait_for_shape(kube, "((a) (b)) ((c))")?;
    for name in names(kube)?.iter().filter(|name| name.contains("tier1")) {
        kube.check(
            "HyperNode",
            name,
            "/metadata/generation",
            1 + u32::from(name.contains("-r1-")),
        )?;
    }
    check_no_deletion(&cluster)
}

#[test]
fn a_stale_configuration_deletes_nothing() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    kube.create_all([racked_node("a", "s", "r1"), racked_node("b", "s", "r2"), label_discovery()])?;
    let manager = Manager::start(&cluster, &[FLAGS[0], FLAGS[1], &proxy.flag()])?;
    wait_for_shape(kube, "((a) (b))")?;

    // Rename the spine label in the safe order, but let the manager see only the Node changes.
    proxy.hold_back("configmaps");
    let relabel = |labels: Value| {
        ["a", "b"]
            .into_iter()
            .try_for_each(|name| kube.patch("Node", name, labelled(labels.clone())).map(drop))
    };
    relabel(json!({"example.com/row": "s"}))?;
    let renamed = label_source(&["example.com/row", "example.com/rack"]);
    kube.patch("ConfigMap", "discovery", discovery(renamed))?;
    relabel(json!({"example.com/spine": null}))?;
    manager.settle()?;
    check_no_deletion(&cluster)?;
    manager.wait_for_log("the discovery ConfigMap has changed")?;

    proxy.set(Fault::None);
    eventually("the new tier name", || {
        kube.check("HyperNode", &named(kube, "tier2")?, "/spec/tierName", "example.com/row")
    })?;
    wait_for_shape(kube, "((a) (b))")
}

#[test]
fn edits_to_a_hand_written_hypernode_are_no_second_owner() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, manager) = (&cluster.kube, Manager::start(&cluster, &FLAGS)?);
    kube.create_all([node("a", json!({})), hypernode("mine", 1, &["a"])])?;
    for generation in 2..10 {
        kube.patch(
            "HyperNode",
            "mine",
            json!({"spec": {"tierName": format!("name-{generation}")}}),
        )?;
        kube.wait_for("HyperNode", "mine", "/status/conditions/0/observedGeneration", generation)?;
        ensure!(
            !manager.process.log().contains("TwoOwners"),
            "TwoOwners at generation {generation}"
        );
    }
    Ok(())
}
