//! Status, the webhook and the `label` source.

use tests::output;

use crate::support::{
    proxy::{Fault, Proxy},
    tree::*,
    *,
};

const REASON: &str = "/status/conditions/0/reason";

fn start(cluster: &ControlPlane) -> Result<Manager> {
    Manager::start(cluster, &["--controllers=hypernode"])
}

fn selecting(name: &str, selector: Value) -> Value {
    json!({
        "kind": "HyperNode",
        "metadata": {"name": name},
        "spec": {"tier": 1, "members": [{"type": "Node", "selector": selector}]},
    })
}

#[test]
fn node_counts_and_validity_follow_the_cluster() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster)?);
    kube.create_all([
        hypernode("exact", 1, &["one", "absent"]),
        selecting("regex", json!({"regexMatch": {"pattern": "gpu-[0-9]"}})),
        selecting("labels", json!({"labelMatch": {"matchLabels": {"rack": "a"}}})),
        hypernode("root", 2, &["exact", "regex", "labels", "later"]),
        node("one", json!({})),
        node("my-gpu-1", json!({})),
        node("gpu-2", json!({})),
        node("racked", labelled(json!({"rack": "a"}))),
    ])?;
    for (name, count) in [("exact", 1), ("regex", 2), ("labels", 1), ("root", 4)] {
        kube.wait_for("HyperNode", name, "/status/nodeCount", count)?;
    }
    kube.wait_for_event("root", "Warning MissingChild its child later does not exist")?;
    kube.wait_for("HyperNode", "root", "/status/conditions/0/status", "False")?;

    kube.create(hypernode("later", 1, &["absent"]))?;
    kube.wait_for("HyperNode", "root", REASON, "Valid")?;
    kube.patch("Node", "gpu-2", labelled(json!({"rack": "a"})))?;
    kube.wait_for("HyperNode", "labels", REASON, "NodeInMultipleLeaves")?;
    kube.check("HyperNode", "root", "/status/nodeCount", 4)?;
    kube.delete("Node", "gpu-2")?;
    kube.wait_for("HyperNode", "root", "/status/nodeCount", 3)?;
    assert!(cluster.writes()?.iter().all(|write| write.starts_with("patch hypernodes")));
    Ok(())
}

#[test]
fn the_webhook_refuses_what_is_wrong_in_itself_and_warns_of_the_rest() -> Result<()> {
    let cluster = empty_cluster()?;
    let _manager = Manager::start_with_webhooks(
        &cluster,
        Manager::command(&cluster, User::Manager)?.arg("--controllers=hypernode"),
    )?;
    let operator = json!({"labelMatch": {"matchExpressions": [{"key": "a", "operator": "Near"}]}});
    for (object, expected) in [
        (
            merged(hypernode("a", 1, &[]), json!({"spec": {"members": null}})),
            "needs at least one member",
        ),
        (
            selecting("a", json!({"regexMatch": {"pattern": "gpu-("}})),
            "member 1: the pattern does not compile: unclosed group",
        ),
        (selecting("a", operator), "member 1: labelMatch needs In or NotIn"),
        (
            selecting("a", json!({"labelMatch": {"matchLabels": {"a b": "c"}}})),
            "invalid key or value",
        ),
        (selecting("a", json!({})), "exactly one of|must be specified"),
        (hypernode("a", 2, &["a"]), "cannot be its own member"),
    ] {
        let error = cluster.kube.create(object).unwrap_err().to_string();
        assert!(expected.split('|').any(|expected| error.contains(expected)), "{error}");
    }

    let parent = merged(
        hypernode("parent", 2, &["child"]),
        json!({"apiVersion": "topology.volcano.sh/v1alpha1"}),
    );
    let request = http::Request::post(Kube::path("HyperNode", "")?)
        .header("authorization", format!("Bearer {}", cluster.token(User::Admin)))
        .header("content-type", "application/json");
    let client = tests::Web::new(&cluster.url, Some(&cluster.certificate))?.0;
    let response = tests::runtime()
        .block_on(client.send(request.body(parent.to_string().into_bytes().into())?))?;
    assert_eq!(response.status(), 201);
    assert!(
        response.headers()["warning"].to_str()?.contains("parent: its child child does not exist")
    );
    Ok(())
}

#[test]
fn the_tree_follows_labels_and_is_valid_at_every_moment() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, since, _manager) =
        (&cluster.kube, cluster.kube.version("HyperNode")?, start(&cluster)?);
    kube.create_all([
        racked_node("a", "S_1", "Rack.1"),
        racked_node("b", "S_1", "Rack.1"),
        racked_node("c", "s2", "rack.1"),
        label_discovery(),
    ])?;
    wait_for_shape(kube, "((a b)) ((c))")?;
    let spine =
        kube.check("HyperNode", &named(kube, "tier2-s-1")?, "/spec/tierName", "example.com/spine")?;
    assert_eq!(
        spine["metadata"]["labels"],
        json!({"example.com/spine": "S_1", "volcano.sh/network-topology-source": "label"})
    );

    move_to(kube, "c", "S_1", "rack.1")?;
    wait_for_shape(kube, "((a b) (c))")?;
    move_to(kube, "a", "s3", "r3")?;
    move_to(kube, "c", "s3", "r4")?;
    wait_for_shape(kube, "((a) (c)) ((b))")?;
    kube.delete("Node", "b")?;
    wait_for_shape(kube, "((a) (c))")?;
    was_always_valid(kube, &since)
}

#[test]
fn edits_are_undone_and_hand_written_hypernodes_are_respected() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster)?);
    kube.create_all([racked_node("a", "s", "r1"), racked_node("b", "s", "r2"), label_discovery()])?;
    wait_for_shape(kube, "((a) (b))")?;
    let (before, leaf) = (names(kube)?, named(kube, "r1")?);
    kube.delete("HyperNode", &named(kube, "r2")?)?;
    kube.patch(
        "HyperNode",
        &leaf,
        json!({
            "metadata": {"annotations": {"team": "x"}},
            "spec": hypernode("", 1, &["z"])["spec"],
        }),
    )?;
    wait_for_shape(kube, "((a) (b))")?;
    assert_eq!(names(kube)?, before);
    kube.check("HyperNode", &leaf, "/metadata/annotations/team", "x")?;

    kube.create(hypernode("mine", 2, &[&leaf]))?;
    wait_for_shape(kube, "((a)) ((b))")?;
    kube.delete("Node", "a")?;
    kube.wait_for_event(&leaf, "this HyperNode, but cannot delete it while mine lists it")?;
    manager.settle()?;
    kube.check("HyperNode", "mine", "/metadata/generation", 1)?;
    kube.delete("HyperNode", "mine")?;
    kube.wait_to_go("HyperNode", &leaf)
}

#[test]
fn volcanos_hypernodes_are_adopted_under_their_names() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let volcanos = |hypernode, key: &str, value| {
        merged(
            hypernode,
            json!({
                "metadata": {"labels": {"volcano.sh/network-topology-source": "label", key: value}},
                "spec": {"tierName": key},
            }),
        )
    };
    let (leaf, spine) = ("hypernode-gpu-tier1-x7k2q", "hypernode-gpu-tier2-b9zzt");
    kube.create_all([racked_node("a", "s", "r"), racked_node("b", "s", "r"), label_discovery()])?;
    kube.create_all([
        volcanos(hypernode(leaf, 1, &["b", "a"]), "example.com/rack", "r"),
        volcanos(hypernode(spine, 2, &[leaf]), "example.com/spine", "s"),
    ])?;
    let manager = start(&cluster)?;
    wait_for_shape(kube, "((a b))")?;
    manager.settle()?;
    assert_eq!(names(kube)?, [leaf, spine]);
    [leaf, spine]
        .into_iter()
        .try_for_each(|name| kube.check("HyperNode", name, "/metadata/generation", 1).map(drop))
}

#[test]
fn a_bad_or_shrinking_configuration_is_not_followed_and_none_deletes_nothing() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster)?);
    let configure = |entry| kube.patch("ConfigMap", "discovery", discovery(entry));
    kube.create_all([racked_node("a", "s", "r1"), racked_node("b", "s", "r1"), label_discovery()])?;
    wait_for_shape(kube, "((a b))")?;

    configure(label_source(&["a", "a"]))?;
    kube.wait_for_event(
        "discovery",
        "Warning InvalidConfiguration keeping the last good configuration: entry 1 (label) at \
         line 1",
    )?;
    kube.create(racked_node("c", "s", "r2"))?;
    wait_for_shape(kube, "((a b) (c))")?;

    kube.patch("Node", "a", labelled(json!({"example.com/rakc": "r"})))?;
    let typo = label_source(&["example.com/rakc"]);
    configure(typo.clone())?;
    kube.wait_for_event(
        "discovery",
        "Warning DiscoveryHeld the update from source label is held: it would drop 2 of the \
         tree's 3 Nodes",
    )?;
    move_to(kube, "b", "s", "r2")?;
    wait_for_shape(kube, "((a) (b c))")?;
    assert_eq!(manager.metric("controller_manager_discovery_healthy", &["label"])?, 0.0);
    configure(merged(typo.clone(), json!({"allowShrink": true})))?;
    wait_for_shape(kube, "(a)")?;

    manager.settle()?;
    cluster.forget_requests()?;
    configure(merged(typo, json!({"enabled": false})))?;
    manager.settle()?;
    kube.delete("ConfigMap", "discovery")?;
    kube.patch("Node", "a", labelled(json!({"example.com/rakc": null})))?;
    manager.settle()?;
    assert_eq!(cluster.writes()?, [""; 0]);
    Ok(())
}

#[test]
fn the_tree_appears_once_refused_writes_are_allowed() -> Result<()> {
    let cluster = empty_cluster()?;
    // Simulate a webhook that is down.
    drop(refuse_creation(&cluster, "topology.volcano.sh", "hypernodes", "")?);
    let (kube, _manager) = (&cluster.kube, start(&cluster)?);
    kube.create_all([racked_node("a", "s", "r"), label_discovery()])?;
    kube.wait_for_event("discovery", "Warning WriteRefused cannot create HyperNode")?;
    kube.delete("ValidatingWebhookConfiguration", "")?;
    wait_for_shape(kube, "((a))")
}

#[test]
fn a_node_deleted_while_the_watch_is_down_leaves_its_leaf() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let manager = Manager::start(&cluster, &["--controllers=hypernode", &proxy.flag()])?;
    kube.create_all([racked_node("a", "s", "r"), racked_node("b", "s", "r"), label_discovery()])?;
    wait_for_shape(kube, "((a b))")?;
    proxy.set(Fault::CutWatches);
    manager.wait_for_state("hypernode running: cannot follow")?;
    kube.delete("Node", "b")?;
    proxy.set(Fault::None);
    wait_for_shape(kube, "((a))")
}

#[test]
fn a_second_owner_is_reported_and_not_fought_at_full_speed() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster)?);
    kube.create_all([racked_node("a", "s", "r"), label_discovery()])?;
    wait_for_shape(kube, "((a))")?;
    wait_for_health(&manager, "label", true)?;
    let (leaf, mut undone, mut was_unhealthy) = (named(kube, "tier1")?, 0, false);
    holds_for(8, "the rival runs", || {
        if kube.check("HyperNode", &leaf, "/spec/tierName", "example.com/rack").is_ok() {
            kube.patch("HyperNode", &leaf, json!({"spec": {"tierName": "theirs"}}))?;
            undone += 1;
        }
        was_unhealthy |= manager.metric("controller_manager_discovery_healthy", &["label"])? == 0.0;
        Ok(())
    })?;
    assert!(undone <= 7, "we wrote it {undone} times");
    assert!(was_unhealthy, "a pause passed for health");
    kube.wait_for_event("discovery", "two controllers own the HyperNodes")?;
    kube.wait_for("HyperNode", &leaf, "/spec/tierName", "example.com/rack").map(drop)
}

#[test]
fn moving_one_node_of_5000_costs_at_most_6_writes() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    let racked = |n: u32| {
        merged(
            racked_node(&format!("gpu{n:04}"), &format!("s{}", n / 500), &format!("r{}", n / 25)),
            labelled(json!({"core": "c"})),
        )
    };
    kube.create_all((0..5000).map(racked).chain([discovery(label_source(&[
        "core",
        "example.com/spine",
        "example.com/rack",
    ]))]))?;
    let manager = start(&cluster)?;
    eventually("the tree", || {
        shape(kube).and_then(|shape| {
            shape.starts_with("(((gpu0000").then_some(()).context("it is incomplete")
        })
    })?;
    manager.settle()?;

    cluster.forget_requests()?;
    move_to(kube, "gpu0000", "s9", "r199")?;
    kube.wait_for("HyperNode", &named(kube, "tier2-s9")?, "/status/nodeCount", 501)?;
    manager.settle()?;
    assert_eq!(cluster.writes()?.len(), 6, "two leaves, their status, and that of two spines");
    let mut lists = cluster.requests()?;
    lists.retain(|request| request.verb == "list" && request.resource == "nodes");
    assert!(lists.iter().any(|list| list.name == "gpu0000"), "{lists:?}");
    assert!(lists.iter().all(|list| !list.name.is_empty()), "{lists:?}");

    let drawing = output(Manager::command(&cluster, User::Admin)?.arg("topology"))?;
    assert!(
        drawing.lines().count() == 214 && drawing.lines().all(|line| line.chars().count() <= 100),
        "{drawing}"
    );
    assert!(
        drawing.contains("26  gpu[0000,4975-4999]")
            && drawing.ends_with("211 HyperNodes over 5000 of 5000 Nodes\n")
    );
    Ok(())
}
