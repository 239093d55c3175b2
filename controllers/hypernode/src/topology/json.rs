//! Exports the tree as JSON.

use anyhow::Result;
use serde::Serialize;
use shared_informers::Text;

use super::{View, supply::Amounts};
use crate::{hierarchy::Problem, sources::SOURCE_LABEL};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tree<'a> {
    valid: bool,
    node_count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    capacity: Option<ClusterCapacity<'a>>,
    hyper_nodes: Vec<HyperNode<'a>>,
    unplaced_nodes: Vec<&'a str>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct ClusterCapacity<'a> {
    resource: &'a str,
    #[serde(flatten)]
    amounts: Amounts,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HyperNode<'a> {
    name: &'a str,
    tier: u64,
    tier_name: Option<&'a Text>,
    source: Option<&'a Text>,
    parents: Vec<&'a str>,
    children: Vec<&'a str>,
    nodes: Vec<&'a str>,
    node_count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    capacity: Option<Amounts>,
    problems: &'a [Problem],
}

pub(super) fn json(view: &View, notes: &[String]) -> Result<String> {
    let View { hierarchy, nodes, supply, .. } = view;
    let names = |all: &[usize]| all.iter().map(|at| hierarchy.0[*at].name()).collect();
    let node_names = |all: &[usize]| all.iter().map(|at| nodes[*at].meta.name().as_str()).collect();
    let hyper_nodes = hierarchy.0.iter().enumerate().map(|(at, entry)| HyperNode {
        name: entry.name(),
        tier: entry.record.tier,
        tier_name: entry.record.tier_name.as_ref(),
        source: entry.record.labels.get(SOURCE_LABEL),
        parents: names(&entry.parents),
        children: names(&entry.children),
        nodes: node_names(&entry.nodes),
        node_count: entry.node_count,
        capacity: supply.as_ref().map(|supply| supply.by_hypernode[at]),
        problems: &entry.problems,
    });
    let tree = Tree {
        valid: view.invalid().next().is_none(),
        node_count: nodes.len(),
        capacity: supply
            .as_ref()
            .map(|supply| ClusterCapacity { resource: &supply.resource, amounts: supply.in_all }),
        hyper_nodes: hyper_nodes.collect(),
        unplaced_nodes: node_names(&hierarchy.nodes_outside(nodes.len())),
        notes,
    };
    Ok(serde_json::to_string_pretty(&tree)? + "\n")
}
