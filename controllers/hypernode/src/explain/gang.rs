//! Whether the tree, and the Nodes in it, leave room for a gang.

use std::collections::BTreeSet;

use anyhow::Result;
use controllers_framework::Explanation;
use shared_informers::{Api, Resources, records::is_extended_resource};

use super::{
    Tree,
    fit::{Place, Places},
    group::Group,
    limit::{Limit, Reach, Tiers},
};
use crate::{
    capacity::{Capacity, placed_pods, requests},
    hierarchy::{Entry, Hierarchy, Problem},
};

/// A gang or a subgroup, which must find all that it needs in one place.
struct Demand<'a> {
    subject: String,
    needs: Resources,
    reach: Reach,
    limit: Option<Limit<'a>>,
}

pub(super) async fn explain(group: &Group, api: &Api, explanation: &mut Explanation) -> Result<()> {
    if group.phase == "Completed" {
        return Ok(());
    }
    let limit = |policy, topology| Limit { group, policy, topology };
    let own = group.record.network_topology.as_ref().map(|topology| limit(None, topology));
    let of_policies =
        Vec::from_iter(group.policies.iter().enumerate().filter_map(|(at, policy)| {
            Some((at, limit(Some(policy), policy.network_topology.as_ref()?)))
        }));
    let needs = requests(&group.record.min_resources);
    let mut demands =
        vec![Demand { subject: "The gang".into(), needs, reach: Reach::Cluster, limit: own }];

    let mut tree = None;
    if own.is_some() || !of_policies.is_empty() {
        tree = Tree::read(api).await.unwrap_or_else(|error| {
            explanation.unknown("NotChecked", format!("Its topology was not checked: {error:#}."));
            None
        });
    }
    if let Some(tree) = &tree {
        let hierarchy = tree.over(&[]);
        let tiers = Tiers::of(&hierarchy);
        if report_broken_tree(&hierarchy, &tiers, explanation) {
            return Ok(());
        }
        demands[0].reach = own.map_or(Reach::Cluster, |own| own.explain(&tiers, explanation));
        let mut is_hopeless = demands[0].reach == Reach::Nowhere;
        for (at, limit) in of_policies {
            let reach = limit.explain(&tiers, explanation);
            is_hopeless |= reach == Reach::Nowhere;
            if !matches!(reach, Reach::Tier(_)) || !group.waits() {
                continue;
            }
            let subgroups = group.subgroups(at, api).await.unwrap_or_else(|error| {
                let message = format!("Its subgroups were not checked: {error:#}.");
                explanation.unknown("NotChecked", message);
                Vec::new()
            });
            demands.extend(subgroups.into_iter().map(|(name, needs)| {
                let subject = format!("Subgroup {name} of {}", group.policies[at].name);
                Demand { subject, needs, reach, limit: Some(limit) }
            }));
        }
        if is_hopeless {
            return Ok(());
        }
    }
    if let Demand { needs, reach: Reach::Tier(_), .. } = &mut demands[0]
        && needs.is_empty()
        && group.waits()
    {
        *needs = group.needs_of_pods(api).await?;
    }
    demands.retain(|demand| !demand.needs.is_empty());
    if group.waits() && !demands.is_empty() {
        compare(group, demands, &tree.unwrap_or_default(), api, explanation).await?;
    }
    Ok(())
}

/// Returns whether the tree has a fault that makes the scheduler give up on it.
fn report_broken_tree(tree: &Hierarchy, tiers: &Tiers<'_>, explanation: &mut Explanation) -> bool {
    let fault = problems(tree).find(|(_, problem)| problem.breaks_the_tree());
    if let Some((entry, Problem { message, .. })) = fault {
        let message = format!(
            "The tree is invalid at HyperNode {}: {message}. That can stop the scheduler from \
             placing any gang with a network topology, even a soft one. {}",
            entry.name(),
            tiers.sentence()
        );
        explanation.problem("InvalidTree", message).advise(
            "Correct spec.members, so that each HyperNode has one parent at most and is not below \
             itself. The topology command shows every fault.",
        );
    }
    fault.is_some()
}

fn problems(hierarchy: &Hierarchy) -> impl Iterator<Item = (&Entry, &Problem)> {
    hierarchy.0.iter().flat_map(|entry| entry.problems.iter().map(move |problem| (entry, problem)))
}

async fn compare(
    group: &Group,
    mut demands: Vec<Demand<'_>>,
    tree: &Tree,
    api: &Api,
    explanation: &mut Explanation,
) -> Result<()> {
    // Until its queue admits it, a gang with no limit does not wait for free Nodes.
    let has_limit = demands.iter().any(|demand| demand.reach != Reach::Cluster);
    let waits_for_nodes = has_limit || !group.record.pending;
    if !waits_for_nodes {
        let (some, needs) = (Capacity::of_some_nodes(api).await?, &demands[0].needs);
        let places = Places::new(&Hierarchy(Vec::new()), &some.allocatable, needs.keys());
        if some.nodes.is_empty() || places.lowest_for(needs).is_some() {
            return Ok(());
        }
    }
    let capacity = Capacity::of_all_nodes(api).await?;
    let hierarchy = tree.over(&capacity.nodes);
    if has_limit && !check_members(tree, &hierarchy, explanation) {
        return Ok(());
    }

    let mut resources = BTreeSet::from_iter(demands.iter().flat_map(|it| it.needs.keys()).cloned());
    let has_sizes = capacity.allocatable.iter().any(|amounts| !amounts.is_empty());
    for name in resources.extract_if(.., |name| !capacity.knows(name)) {
        // DRA and Volcano's shared GPUs provide resources that no Node lists.
        if has_sizes && is_extended_resource(&name) {
            let message = format!("The gang needs {name}, which no Node lists as allocatable.");
            let advice = "Check the name, and that the device plugin or DRA driver runs.";
            explanation.unknown("ResourceNotListed", message).advise(advice);
        }
        demands.iter_mut().for_each(|demand| _ = demand.needs.remove(&name));
    }
    demands.retain(|demand| !demand.needs.is_empty());

    let in_all = Places::new(&hierarchy, &capacity.allocatable, resources.iter());
    let never_fits = demands.iter().any(|demand| demand.report_size(&in_all, explanation));
    if never_fits || !waits_for_nodes || demands.is_empty() {
        return Ok(());
    }
    let free = capacity.free(&placed_pods(api).await?, Some(group.key()));
    let free = Places::new(&hierarchy, &free, resources.iter());
    let idle = capacity.takes_pods.iter().filter(|takes_pods| !**takes_pods).count();
    if !demands.iter().any(|demand| demand.report_free(&free, idle, explanation))
        && let Ok(place) = free.find(&demands[0].needs, demands[0].reach)
    {
        let message = format!(
            "In sum, {} has enough free. Whether each pod finds a Node there also depends on its \
             size, taints and affinity, which were not checked.",
            place.name()
        );
        explanation.fact("EnoughInSum", message);
    }
    Ok(())
}

/// Reports faults that the scheduler puts up with. Returns whether the sums can be trusted.
fn check_members(tree: &Tree, hierarchy: &Hierarchy, explanation: &mut Explanation) -> bool {
    if let Some((entry, Problem { message, .. })) = problems(hierarchy).next() {
        let message = format!(
            "HyperNode {} is invalid: {message}. The scheduler still uses the tree, which may not \
             be the one that was meant.",
            entry.name()
        );
        let advice = "Correct its spec. The topology command shows every fault.";
        explanation.problem("InvalidHyperNode", message).advise(advice);
    }
    let doubtful = hierarchy.0.iter().find(|entry| tree.may_miss_nodes_of(entry));
    if let Some(entry) = doubtful {
        let message = format!(
            "Capacity was not added up, since not all members of HyperNode {} can be read.",
            entry.name()
        );
        explanation.unknown("NotChecked", message);
    }
    doubtful.is_none()
}

impl Demand<'_> {
    /// Returns whether no allowed place is large enough.
    fn report_size(&self, places: &Places, explanation: &mut Explanation) -> bool {
        let Err(shortage) = places.find(&self.needs, self.reach) else { return false };
        let (subject, lack) = (&self.subject, shortage.describe(self.reach, false));
        let advice = match (places.lowest_for(&self.needs), self.limit) {
            (Some(Place { hypernode: Some((name, tier)), .. }), Some(limit)) => format!(
                "{}, the lowest tier with a HyperNode that is large enough ({name}), or ask for \
                 less.",
                limit.how_to_set(*tier)
            ),
            (Some(_), Some(limit)) => format!(
                "No HyperNode of any tier is large enough. Set {} to soft, or ask for less.",
                limit.setting("mode")
            ),
            _ if self.reach == Reach::Cluster => "Add Nodes, or ask for less.".into(),
            _ => "Even the whole cluster is too small. Add Nodes, or ask for less.".into(),
        };
        let message = format!("{subject} needs {lack}. It never fits, even on empty Nodes.");
        explanation.problem("NeverFits", message).advise(advice);
        true
    }

    /// Returns whether no allowed place has enough free. `idle` Nodes take no pods.
    fn report_free(&self, free: &Places, idle: usize, explanation: &mut Explanation) -> bool {
        let Err(shortage) = free.find(&self.needs, self.reach) else { return false };
        let (subject, lack) = (&self.subject, shortage.describe(self.reach, true));
        let mut advice = "Wait for other pods to end".to_owned();
        match idle {
            0 => advice += ".",
            1 => advice += ", or see to the Node that is cordoned or not Ready.",
            _ => advice += &format!(", or see to the {idle} Nodes that are cordoned or not Ready."),
        }
        if let (Some(Place { hypernode: Some((name, tier)), .. }), Some(limit)) =
            (free.lowest_for(&self.needs), self.limit)
        {
            advice +=
                &format!(" {} to allow {name}, which has enough free.", limit.how_to_set(*tier));
        }
        let message = format!("{subject} needs {lack}. The capacity exists, but is not free now.");
        explanation.problem("NotFreeNow", message).advise(advice);
        true
    }
}
