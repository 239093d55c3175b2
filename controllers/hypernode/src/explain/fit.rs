//! Compares a gang's needs with the total resources of each HyperNode. A sufficient total is
//! necessary for the pods to be placed, but does not guarantee it.

use std::sync::Arc;

use shared_informers::{Quantity, Resources, Text, records::is_extended_resource};

use super::{limit::Reach, listing};
use crate::{
    capacity::{amount, total},
    hierarchy::Hierarchy,
};

/// A HyperNode, or the whole cluster, with the sums over its Nodes.
pub(super) struct Place {
    /// The name and the tier of a HyperNode.
    pub(super) hypernode: Option<(Text, u64)>,
    sums: Resources,
}

/// All HyperNodes from the lowest tier up, followed by the whole cluster.
pub(super) struct Places(Vec<Place>);

impl Place {
    fn holds(&self, needs: &Resources) -> bool {
        needs.iter().all(|(name, need)| amount(&self.sums, name) >= *need)
    }

    fn is_within(&self, reach: Reach) -> bool {
        match (&self.hypernode, reach) {
            (Some((_, tier)), Reach::Tier(highest)) => *tier <= highest,
            (None, Reach::Cluster) => true,
            _ => false,
        }
    }

    pub(super) fn name(&self) -> String {
        let hypernode = self.hypernode.as_ref();
        hypernode.map_or("the cluster".into(), |(name, _)| format!("HyperNode {name}"))
    }
}

impl Places {
    /// Sums `resources` for each place. `by_node` must be in the same order as the Nodes that
    /// `hierarchy` was built from.
    pub(super) fn new<'a>(
        hierarchy: &Hierarchy,
        by_node: &[Arc<Resources>],
        resources: impl Iterator<Item = &'a Text> + Clone,
    ) -> Self {
        let place = |hypernode, nodes: Vec<usize>| {
            let sum = |name: &Text| (name.clone(), total(by_node, &nodes, name));
            Place { hypernode, sums: resources.clone().map(sum).collect() }
        };
        let mut places = Vec::from_iter(hierarchy.0.iter().enumerate().map(|(at, entry)| {
            let hypernode = (entry.record.meta.name().clone(), entry.record.tier);
            place(Some(hypernode), hierarchy.nodes_below(at))
        }));
        places.sort_by_key(|place| place.hypernode.as_ref().map(|(_, tier)| *tier));
        places.push(place(None, (0..by_node.len()).collect()));
        Self(places)
    }

    /// Returns the lowest place that meets all needs, ignoring the topology limit.
    pub(super) fn lowest_for(&self, needs: &Resources) -> Option<&Place> {
        self.0.iter().find(|place| place.holds(needs))
    }

    /// Returns the lowest allowed place that meets all needs, or else what is lacking.
    pub(super) fn find(&self, needs: &Resources, reach: Reach) -> Result<&Place, Shortage<'_>> {
        let allowed = || self.0.iter().filter(move |place| place.is_within(reach));
        if let Some(place) = allowed().find(|place| place.holds(needs)) {
            return Ok(place);
        }
        // Check extended resources first: a GPU shortage is more useful to report than a CPU one.
        let mut needs = Vec::from_iter(needs.iter().map(|(name, need)| (name.clone(), *need)));
        needs.sort_by_key(|(name, _)| !is_extended_resource(name));
        for (name, need) in &needs {
            let richest = allowed().rev().max_by_key(|place| amount(&place.sums, name));
            if let Some(place) = richest.filter(|place| amount(&place.sums, name) < *need) {
                return Err(Shortage::Of { resource: name.clone(), need: *need, place });
            }
        }
        needs.retain(|(name, need)| allowed().any(|place| amount(&place.sums, name) < *need));
        Err(Shortage::OfAllAtOnce(needs))
    }
}

pub(super) enum Shortage<'a> {
    /// Even the place with the most of this resource has too little.
    Of { resource: Text, need: Quantity, place: &'a Place },
    /// Some place meets each of these needs, but no single place meets them all.
    OfAllAtOnce(Vec<(Text, Quantity)>),
}

impl Shortage<'_> {
    /// Describes the shortage, as the rest of a sentence that starts with "The gang needs".
    pub(super) fn describe(&self, reach: Reach, is_about_free: bool) -> String {
        let kind = match reach {
            Reach::Tier(1) => "tier-1 HyperNode".into(),
            Reach::Tier(tier) => format!("HyperNode up to tier {tier}"),
            _ => "HyperNode".to_owned(),
        };
        let free = if is_about_free { " free" } else { "" };
        match self {
            Self::Of { resource, need, place } => {
                let (need, has) =
                    (figure(resource, *need), figure(resource, amount(&place.sums, resource)));
                let supply = match &place.hypernode {
                    None => format!("the whole cluster has {has}{free}"),
                    Some((name, _)) if is_about_free => {
                        format!("the most that a {kind} has free is {has} ({name})")
                    }
                    Some((name, _)) => format!("the largest {kind} has {has} ({name})"),
                };
                format!("{need} {resource}, and {supply}")
            }
            Self::OfAllAtOnce(needs) => {
                let needs =
                    needs.iter().map(|(name, need)| format!("{} {name}", figure(name, *need)));
                format!("{}, and no single {kind} has all of that{free}", listing(needs, "and"))
            }
        }
    }
}

/// Formats an amount. Countable resources become plain numbers, and bytes keep their suffix.
pub(super) fn figure(resource: &str, amount: Quantity) -> String {
    let is_counted = matches!(resource, "cpu" | "pods") || is_extended_resource(resource);
    amount.to_u64().filter(|_| is_counted).map_or(amount.to_string(), |number| number.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{leaf, node, parent, records};

    fn verdict(needs: Value, reach: Reach) -> String {
        let amounts = |json| serde_json::from_value::<Resources>(json).unwrap();
        let nodes = ["gpu", "cpu", "outside"].map(|name| node(name, &[]));
        let sizes = [
            json!({"x.io/gpu": 1000, "cpu": 8, "memory": "1Gi"}),
            json!({"cpu": 64, "memory": "1Gi"}),
            json!({"x.io/gpu": 1}),
        ];
        let tree = [leaf("a", &["gpu"]), leaf("b", &["cpu"]), parent("top", 2, &["a", "b"])];
        let (hierarchy, needs) = (Hierarchy::new(records(&tree), &nodes), amounts(needs));
        let places = Places::new(&hierarchy, &sizes.map(amounts).map(Arc::new), needs.keys());
        places.find(&needs, reach).map_or_else(|lack| lack.describe(reach, false), Place::name)
    }

    #[test]
    fn all_needs_must_be_met_in_one_place() {
        let both = json!({"x.io/gpu": 8, "cpu": 16, "memory": "1Gi"});
        assert_eq!(
            verdict(both.clone(), Reach::Tier(1)),
            "8 x.io/gpu and 16 cpu, and no single tier-1 HyperNode has all of that"
        );
        assert_eq!(verdict(both, Reach::Tier(2)), "HyperNode top");
    }

    #[test]
    fn a_shortage_names_devices_first_and_only_the_cluster_has_nodes_outside_the_tree() {
        assert_eq!(
            verdict(json!({"x.io/gpu": 1001, "cpu": 100}), Reach::Tier(1)),
            "1001 x.io/gpu, and the largest tier-1 HyperNode has 1000 (a)"
        );
        assert_eq!(verdict(json!({"x.io/gpu": 1001}), Reach::Cluster), "the cluster");
        assert_eq!(
            verdict(json!({"memory": "3Gi"}), Reach::Cluster),
            "3Gi memory, and the whole cluster has 2Gi"
        );
    }
}
