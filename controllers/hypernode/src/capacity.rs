//! The allocatable and free resources of Nodes.
//!
//! Only the `explain` and `topology` commands need these, so they are listed on demand, not cached.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use serde::Deserialize;
use shared_informers::{
    Api, DecodeError, Decoder, Kind, Meta, ObjectKey, Quantity, Record, Resources, Scope, Text,
    records::{Node, Pod, Readiness, requests},
};

use crate::kinds::{NODE_FIELDS, NODES, PODS, keys};

pub(crate) const SIZED_NODES: Kind<SizedNode> = Kind::new(NODES.resource).keeping(NODE_FIELDS);

#[derive(Debug, PartialEq)]
pub(crate) struct SizedNode {
    node: Arc<Node>,
    allocatable: Arc<Resources>,
    is_cordoned: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Resources,
}

impl Record for SizedNode {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { spec, status } = serde_json::from_slice(json)?;
        Ok(Self {
            node: Arc::new(Node::decode(json, decoder)?),
            allocatable: decoder.share(status.allocatable),
            is_cordoned: spec.unschedulable,
        })
    }

    fn meta(&self) -> &Meta {
        &self.node.meta
    }
}

/// Nodes and their allocatable resources. Each list has one entry per Node, in the same order.
#[derive(Default)]
pub(crate) struct Capacity {
    pub(crate) nodes: Vec<Arc<Node>>,
    pub(crate) allocatable: Vec<Arc<Resources>>,
    /// Whether the Node is Ready and not cordoned.
    pub(crate) takes_pods: Vec<bool>,
}

impl FromIterator<SizedNode> for Capacity {
    fn from_iter<I: IntoIterator<Item = SizedNode>>(nodes: I) -> Self {
        let mut all = Self::default();
        for SizedNode { node, allocatable, is_cordoned } in nodes {
            all.takes_pods.push(!is_cordoned && node.readiness == Readiness::Ready);
            all.nodes.push(node);
            all.allocatable.push(allocatable);
        }
        all
    }
}

impl Capacity {
    pub(crate) async fn of_all_nodes(api: &Api) -> Result<Self> {
        let nodes = api.list_live(SIZED_NODES, &Scope::All, "").await;
        Ok(nodes.context("cannot list the Nodes")?.into_iter().collect())
    }

    /// Returns whether any Node lists a resource as allocatable, even with an amount of 0.
    pub(crate) fn knows(&self, resource: &str) -> bool {
        self.allocatable.iter().any(|amounts| amounts.contains_key(resource))
    }

    /// Returns, for each Node, the resources that a gang could use now.
    ///
    /// What the pods of the PodGroup `own` already request counts as free, even on a Node that
    /// accepts no new pods.
    pub(crate) fn free(&self, placed: &[Pod], own: Option<&ObjectKey>) -> Vec<Arc<Resources>> {
        let mut held: HashMap<(&Text, bool), Resources> = HashMap::new();
        for pod in placed {
            let Some(node) = pod.node_name.as_ref().filter(|_| !pod.finished) else { continue };
            let is_own = own.is_some_and(|group| is_member(pod, group));
            add(held.entry((node, is_own)).or_default(), &requests(&pod.usage));
        }
        let free = |(at, node): (usize, &Arc<Node>)| {
            let left = |(name, all): (&Text, &Quantity)| {
                let [ours, theirs] = [true, false].map(|is_own| {
                    let held = held.get(&(node.meta.name(), is_own));
                    held.map(|held| amount(held, name)).unwrap_or_default()
                });
                let unused = self.takes_pods[at].then(|| all.minus(theirs));
                (name.clone(), unused.unwrap_or_default().max(ours))
            };
            Arc::new(self.allocatable[at].iter().map(left).collect())
        };
        self.nodes.iter().enumerate().map(free).collect()
    }
}

/// Lists the unfinished pods that are bound to a Node, in all namespaces.
pub(crate) async fn placed_pods(api: &Api) -> Result<Vec<Pod>> {
    let holds = |pod: &Pod| pod.node_name.is_some() && !pod.finished;
    api.list_live_where(PODS, &Scope::All, "", holds).await.context("cannot list the pods")
}

pub(crate) fn is_member(pod: &Pod, group: &ObjectKey) -> bool {
    pod.meta.key.namespace == group.namespace && pod.annotations.has(keys::GROUP_NAME, &group.name)
}

/// Sums a resource over `nodes`, which are indexes into `by_node`.
pub(crate) fn total(by_node: &[Arc<Resources>], nodes: &[usize], resource: &str) -> Quantity {
    let amounts = nodes.iter().map(|node| amount(&by_node[*node], resource));
    amounts.fold(Quantity::default(), Quantity::plus)
}

pub(crate) fn amount(amounts: &Resources, resource: &str) -> Quantity {
    amounts.get(resource).copied().unwrap_or_default()
}

fn add(sum: &mut Resources, more: &Resources) {
    for (name, amount) in more {
        let known = sum.entry(name.clone()).or_default();
        *known = known.plus(*amount);
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::{Builder, node, pod};
    use serde_json::json;

    use super::*;

    const GPU: &str = "nvidia.com/gpu";

    #[test]
    fn a_quotas_keys_become_one_request_for_each_resource() {
        let amounts = |json| serde_json::from_value::<Resources>(json).unwrap();
        let quota = json!({
            "cpu": "2", "requests.cpu": "2", "limits.cpu": "64", "limits.memory": "1Ti",
            "count/pods": "5", "count/services": "1", "requests.nvidia.com/gpu": "40",
            "memory": "0",
        });
        assert_eq!(requests(&amounts(quota)), amounts(json!({"cpu": "2", "pods": "5", GPU: "40"})));
    }

    #[test]
    fn free_is_what_others_leave_of_working_nodes_and_what_the_gang_holds() {
        let down = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
        let nodes = [
            node("shared"),
            node("overbooked"),
            node("cordoned").spec(&json!({"unschedulable": true})),
            node("down").status(&down),
        ];
        let sized = |node: Builder<Node>| {
            let node = node.status(&json!({"allocatable": {GPU: "8"}}));
            SIZED_NODES.decode(node.json().to_string().as_bytes()).unwrap()
        };
        let capacity: Capacity = nodes.into_iter().map(sized).collect();
        let on = |key, node, gpus: u8| {
            let container = json!({"name": "main", "resources": {"requests": {GPU: gpus}}});
            pod(key).spec(&json!({"containers": [container]})).running_on(node)
        };
        let pods = [
            on("other", "shared", 1),
            on("done", "shared", 4).phase("Succeeded"),
            on("ours", "shared", 2).annotation(keys::GROUP_NAME, "gang"),
            on("elsewhere/namesake", "shared", 2).annotation(keys::GROUP_NAME, "gang"),
            on("large", "overbooked", 9),
            on("ours-too", "cordoned", 3).annotation(keys::GROUP_NAME, "gang"),
        ];
        let pods = pods.map(|pod| PODS.decode(pod.json().to_string().as_bytes()).unwrap());
        let free = |own: Option<&ObjectKey>| {
            let free = capacity.free(&pods, own);
            Vec::from_iter(free.iter().map(|free| amount(free, GPU).to_string()))
        };
        assert_eq!(free(Some(&ObjectKey::new("default", "gang"))), ["5", "0", "3", "0"]);
        assert_eq!(free(None), ["3", "0", "0", "0"]);
    }
}
