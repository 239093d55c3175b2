//! Reads and checks the HyperNode tree as the scheduler would see it.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

fn members(hypernode: &Value, kind: &str) -> Vec<String> {
    let members = hypernode["spec"]["members"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|member| member["type"] == kind);
    members
        .filter_map(|member| member["selector"]["exactMatch"]["name"].as_str().map(Into::into))
        .collect()
}

fn by_name(kube: &Kube) -> Result<BTreeMap<String, Value>> {
    Ok(kube
        .list("HyperNode")?
        .into_iter()
        .map(|hypernode| (name_of(&hypernode).into(), hypernode))
        .collect())
}

/// Draws the tree, for example `"((a b) (c))"`. Fails if a `nodeCount` differs from the number of
/// Nodes below that HyperNode.
pub fn shape(kube: &Kube) -> Result<String> {
    fn draw(name: &str, all: &BTreeMap<String, Value>) -> Result<(String, usize)> {
        let hypernode = all.get(name).with_context(|| format!("{name} is missing"))?;
        let mut parts: Vec<_> =
            members(hypernode, "Node").into_iter().map(|node| (node, 1)).collect();
        for child in members(hypernode, "HyperNode") {
            parts.push(draw(&child, all)?);
        }
        parts.sort();
        let (parts, counts): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let count = counts.into_iter().sum();
        ensure!(
            hypernode["status"]["nodeCount"] == count,
            "{name} has {count} Nodes, and the status {}",
            hypernode["status"]
        );
        Ok((format!("({})", parts.join(" ")), count))
    }
    let all = by_name(kube)?;
    let children: BTreeSet<_> =
        all.values().flat_map(|hypernode| members(hypernode, "HyperNode")).collect();
    let roots =
        all.keys().filter(|name| !children.contains(*name)).map(|root| Ok(draw(root, &all)?.0));
    Ok(Vec::from_iter(roots.collect::<Result<BTreeSet<_>>>()?).join(" "))
}

pub fn wait_for_shape(kube: &Kube, expected: &str) -> Result<()> {
    eventually(&format!("the tree {expected}"), || {
        let actual = shape(kube)?;
        ensure!(actual == expected, "it is {actual}");
        Ok(())
    })
}

pub fn move_to(kube: &Kube, node: &str, spine: &str, rack: &str) -> Result<()> {
    let labels = json!({"example.com/spine": spine, "example.com/rack": rack});
    kube.patch("Node", node, labelled(labels)).map(drop)
}

/// Installs a webhook that rejects every HyperNode deletion, until its configuration is deleted.
pub fn refuse_deletions(cluster: &ControlPlane) -> Result<server::Server> {
    refuse(cluster, "topology.volcano.sh", "hypernodes", &["DELETE"], |_| Some("no deletions"))
}

pub fn wait_for_gauge(manager: &Manager, name: &str, labels: &[&str], expected: f64) -> Result<()> {
    eventually(&format!("{name} to be {expected}"), || {
        let actual = manager.metric(name, labels)?;
        ensure!(actual == expected, "it is {actual}");
        Ok(())
    })
}

pub fn wait_for_health(manager: &Manager, source: &str, healthy: bool) -> Result<()> {
    wait_for_gauge(manager, "controller_manager_discovery_healthy", &[source], healthy.into())
}

pub fn names(kube: &Kube) -> Result<Vec<String>> {
    Ok(by_name(kube)?.into_keys().collect())
}

pub fn named(kube: &Kube, part: &str) -> Result<String> {
    names(kube)?
        .into_iter()
        .find(|name| name.contains(part))
        .with_context(|| format!("no HyperNode is called *{part}*"))
}

/// Replays the watch from a version with no HyperNodes, and checks the tree after every event.
pub fn was_always_valid(kube: &Kube, since: &str) -> Result<()> {
    let (mut all, history) = (BTreeMap::new(), kube.history("HyperNode", since)?);
    ensure!(!history.is_empty(), "nothing happened");
    for event in history {
        let name = name_of(&event["object"]).to_owned();
        all.insert(name.clone(), event["object"].clone());
        all.retain(|known, _| *known != name || event["type"] != "DELETED");
        let mut listed = BTreeSet::new();
        for (kind, member) in all.values().flat_map(|hypernode| {
            ["Node", "HyperNode"].map(|kind| (kind, members(hypernode, kind)))
        }) {
            for member in member {
                ensure!(
                    kind == "Node" || all.contains_key(&member),
                    "after {} {name}, the child {member} is missing",
                    event["type"]
                );
                ensure!(
                    listed.insert((kind, member.clone())),
                    "after {} {name}, {member} has two parents",
                    event["type"]
                );
            }
        }
    }
    Ok(())
}
