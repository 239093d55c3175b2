//! Interprets a `networkTopology` as Volcano's scheduler does, given the tiers that exist.
//!
//! The scheduler adds a virtual root over all Nodes, one tier above the highest HyperNode, or at
//! tier 1 if there are no HyperNodes. A limit that includes this root has no effect.

use std::collections::{BTreeMap, BTreeSet};

use controllers_framework::Explanation;
use shared_informers::{Text, records::NetworkTopology};

use super::{
    group::{Group, Policy},
    listing,
};
use crate::hierarchy::Hierarchy;

/// How far apart pods may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    /// No HyperNode is allowed.
    Nowhere,
    Tier(u64),
    Cluster,
}

/// The tiers that exist, with their names.
pub(super) struct Tiers<'a>(BTreeMap<u64, BTreeSet<&'a Text>>);

impl<'a> Tiers<'a> {
    pub(super) fn of(hierarchy: &'a Hierarchy) -> Self {
        let mut tiers: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for entry in &hierarchy.0 {
            tiers.entry(entry.record.tier).or_default().extend(&entry.record.tier_name);
        }
        Self(tiers)
    }

    pub(super) fn sentence(&self) -> String {
        let tier = |(tier, names): (&u64, &BTreeSet<&Text>)| {
            let names = Vec::from_iter(names.iter().take(3).map(|name| name.as_str())).join(", ");
            if names.is_empty() { tier.to_string() } else { format!("{tier} ({names})") }
        };
        let tiers = listing(self.0.iter().map(tier), "and");
        match self.0.len() {
            0 => "There is no HyperNode.".into(),
            1 => format!("The only tier is {tiers}."),
            _ => format!("The tiers are {tiers}."),
        }
    }

    /// Returns the tier with this name. If several tiers have it, the scheduler may pick any of
    /// them, so this returns the highest.
    fn named(&self, name: &Text) -> Option<u64> {
        self.0.iter().rev().find(|(_, names)| names.contains(name)).map(|(tier, _)| *tier)
    }
}

/// The limit of a whole gang, or of each subgroup of one of its policies.
#[derive(Clone, Copy)]
pub(super) struct Limit<'a> {
    pub(super) group: &'a Group,
    pub(super) policy: Option<&'a Policy>,
    pub(super) topology: &'a NetworkTopology,
}

impl Limit<'_> {
    pub(super) fn explain(&self, tiers: &Tiers<'_>, explanation: &mut Explanation) -> Reach {
        let (whose, existing, caveat) = (self.whose(), tiers.sentence(), self.group.caveat());
        if self.topology.mode == "soft" {
            let message =
                format!("The topology mode of {whose} is soft, so its pods may span any tier.");
            explanation.fact("SoftLimit", message);
            return Reach::Cluster;
        }
        let tier = match (self.topology.highest_tier_allowed, self.tier_name()) {
            (Some(tier), _) => tier,
            (None, Some(name)) => {
                let Some(tier) = tiers.named(name) else {
                    let message = format!(
                        "No HyperNode has the tierName {name}, so the scheduler ignores the limit \
                         of {whose}. {existing}"
                    );
                    let setting = self.setting("highestTierName");
                    explanation.mistake("UnknownTierName", message).advise(format!(
                        "Set {setting} to a name that exists, or use highestTierAllowed instead.{caveat}"
                    ));
                    return Reach::Cluster;
                };
                tier
            }
            (None, None) => {
                let message = format!(
                    "The topology mode of {whose} is hard, but no highest tier is set, so there is \
                     no limit. {existing}"
                );
                let advice = format!("Set {}.{caveat}", self.setting("highestTierAllowed"));
                explanation.mistake("NoHighestTier", message).advise(advice);
                return Reach::Cluster;
            }
        };
        let limit = format!("The hard limit of {whose} is tier {tier}");
        let lowest = tiers.0.keys().next().copied().unwrap_or(1);
        match tiers.0.keys().next_back() {
            _ if tier < lowest => {
                let message = format!(
                    "{limit}, which is below every HyperNode, so its pods cannot be placed. \
                     {existing}"
                );
                let advice = format!("{} or higher.{caveat}", self.how_to_set(lowest));
                explanation.problem("TierTooLow", message).advise(advice);
                Reach::Nowhere
            }
            None => {
                let message = format!("{limit}, but there is no HyperNode, so it has no effect.");
                let advice = "Enable a source under networkTopologyDiscovery, or write HyperNodes.";
                explanation.mistake("NoHyperNodes", message).advise(advice);
                Reach::Cluster
            }
            Some(highest) if tier > *highest => {
                let message = format!(
                    "{limit}, which is above every HyperNode and allows the whole cluster. \
                     {existing}"
                );
                explanation.fact("HardLimit", message);
                Reach::Cluster
            }
            Some(_) => {
                explanation.fact("HardLimit", format!("{limit}. {existing}"));
                Reach::Tier(tier)
            }
        }
    }

    /// Returns advice on setting the limit to `tier`, as a sentence for the caller to finish.
    pub(super) fn how_to_set(&self, tier: u64) -> String {
        match self.tier_name() {
            Some(_) => {
                format!("Replace {} by highestTierAllowed: {tier}", self.setting("highestTierName"))
            }
            None => format!("Set {} to {tier}", self.setting("highestTierAllowed")),
        }
    }

    pub(super) fn setting(&self, field: &str) -> String {
        self.group.setting(self.policy, field)
    }

    /// Returns `highestTierName`, which the scheduler reads only if `highestTierAllowed` is unset.
    fn tier_name(&self) -> Option<&Text> {
        let name = self.topology.highest_tier_name.as_ref();
        name.filter(|name| !name.is_empty() && self.topology.highest_tier_allowed.is_none())
    }

    fn whose(&self) -> String {
        self.policy.map_or("the gang".into(), |it| format!("each subgroup of {}", it.name))
    }
}
