//! Explains whether the tree and its Nodes have room for a gang.

use std::collections::BTreeSet;

use anyhow::Result;
use controllers_framework::{Explanation, Question};
use shared_informers::{
    Resources,
    records::{Pod, is_extended_resource, least_requests_by_task, requests},
};

use super::{
    Tree,
    fit::{Place, Places},
    group::Group,
    limit::{Limit, Reach, Tiers},
    pod::report_large_pod,
};
use crate::{
    capacity::{Capacity, amount, placed_pods},
    hierarchy::{Entry, Hierarchy, Problem},
    kinds::keys,
    sources::name_some,
};

/// The needs of a gang or subgroup, all of which must be met in one place.
struct Demand<'a> {
    subject: String,
    needs: Resources,
    reach: Reach,
    limit: Option<Limit<'a>>,
}

pub(super) async fn explain(
    group: &Group,
    question: &Question,
    explanation: &mut Explanation,
) -> Result<()> {
    let api = question.api();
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
        if group.waits() && report_broken_tree(&hierarchy, &tiers, explanation) {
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
    // Always check a hard limit, so that a temporary cause cannot hide that the gang never fits.
    let has_limit = demands.iter().any(|demand| demand.reach != Reach::Cluster);
    if !group.waits() {
        return Ok(());
    } else if !has_limit && !question.is_thorough() {
        explanation.put_off("Capacity");
        return Ok(());
    }
    // Count the pods too. A Volcano Job's `minResources` omits resources that its pods set only as
    // limits, which is usual for GPUs.
    let pods = group.pods("", api).await.unwrap_or_else(|error| {
        explanation
            .unknown("NotChecked", format!("Only its minResources were counted: {error:#}."));
        Vec::new()
    });
    let (size, floor) = (group.record.min_member as usize, std::mem::take(&mut demands[0].needs));
    // The group's phase lags behind its pods, so enough of them may be placed already.
    if pods.iter().filter(|pod| pod.node_name.is_some()).count() >= size.max(1)
        && demands.len() == 1
    {
        return Ok(());
    }
    demands[0].needs =
        least_requests_by_task(&pods, keys::TASK_NAME, &group.task_minimums, size, floor);
    demands.retain(|demand| !demand.needs.is_empty());
    if demands.is_empty() {
        return Ok(());
    }
    compare(group, &pods, demands, &tree.unwrap_or_default(), question, explanation).await
}

/// Reports a fault that stops the scheduler from using the tree, and returns whether there is one.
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
    pods: &[Pod],
    mut demands: Vec<Demand<'_>>,
    tree: &Tree,
    question: &Question,
    explanation: &mut Explanation,
) -> Result<()> {
    let (api, has_limit) = (question.api(), demands.iter().any(|it| it.reach != Reach::Cluster));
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
    let size = group.record.min_member as usize;
    if never_fits || demands.is_empty() || report_large_pod(pods, size, &capacity, explanation) {
        return Ok(());
    } else if !question.is_thorough() {
        explanation.put_off("Free capacity");
        return Ok(());
    }
    let free = capacity.free(&placed_pods(api).await?, Some(group.key()));
    let free = Places::new(&hierarchy, &free, resources.iter());
    let could_help = |at: &usize| {
        !capacity.takes_pods[*at]
            && resources.iter().all(|it| !amount(&capacity.allocatable[*at], it).is_zero())
    };
    let idle = name_some(
        (0..capacity.nodes.len()).filter(could_help).map(|at| capacity.nodes[at].meta.name()),
    );
    if !demands.iter().any(|demand| demand.report_free(&free, idle.as_deref(), explanation))
        && let Ok(place) = free.find(&demands[0].needs, demands[0].reach)
    {
        let message = format!(
            "In total, {} has enough free resources. Whether each pod fits on a Node there also \
             depends on the pod's size, on taints and affinity, and on the queue's share, which \
             were not checked.",
            place.name()
        );
        explanation.fact("EnoughInSum", message);
    }
    Ok(())
}

/// Reports faults that the scheduler tolerates. Returns whether the totals can be trusted.
fn check_members(tree: &Tree, hierarchy: &Hierarchy, explanation: &mut Explanation) -> bool {
    if let Some((entry, Problem { message, .. })) = problems(hierarchy).next() {
        let message = format!(
            "HyperNode {} is invalid: {message}. The scheduler still uses the tree, which may not \
             be the one that was meant.",
            entry.name()
        );
        let advice = "Correct the HyperNodes named. The topology command shows every fault.";
        explanation.mistake("InvalidHyperNode", message).advise(advice);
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
    /// Reports `NeverFits` if no allowed place is large enough, and returns whether it did.
    fn report_size(&self, places: &Places, explanation: &mut Explanation) -> bool {
        let Err(shortage) = places.find(&self.needs, self.reach) else { return false };
        let (subject, lack) = (&self.subject, shortage.describe(self.reach, false));
        let advice = match (places.lowest_for(&self.needs), self.limit) {
            (Some(Place { hypernode: Some((name, tier)), .. }), Some(limit)) => format!(
                "{}, the lowest tier with a HyperNode that is large enough ({name}), or ask for \
                 less.{}",
                limit.how_to_set(*tier),
                limit.group.caveat()
            ),
            (Some(_), Some(limit)) => format!(
                "No HyperNode of any tier is large enough. Set {} to soft, or ask for less.{}",
                limit.setting("mode"),
                limit.group.caveat()
            ),
            _ if self.reach == Reach::Cluster => "Add Nodes, or ask for less.".into(),
            _ => "Even the whole cluster is too small. Add Nodes, or ask for less.".into(),
        };
        let message = format!("{subject} needs {lack}. It never fits, even on empty Nodes.");
        explanation.problem("NeverFits", message).advise(advice);
        true
    }

    /// Reports `NotFreeNow` if no allowed place has enough free resources, and returns whether it
    /// did. `idle` names Nodes that are cordoned or not Ready.
    fn report_free(
        &self,
        free: &Places,
        idle: Option<&str>,
        explanation: &mut Explanation,
    ) -> bool {
        let Err(shortage) = free.find(&self.needs, self.reach) else { return false };
        let (subject, lack) = (&self.subject, shortage.describe(self.reach, true));
        let idle = idle
            .map(|names| format!(", or restore the Nodes that are cordoned or not Ready: {names}"));
        let mut advice = format!("Wait for other pods to end{}.", idle.unwrap_or_default());
        if let (Some(Place { hypernode: Some((name, tier)), .. }), Some(limit)) =
            (free.lowest_for(&self.needs), self.limit)
        {
            advice += &format!(
                " {} to allow {name}, which has enough free resources.{}",
                limit.how_to_set(*tier),
                limit.group.caveat()
            );
        }
        let message = format!("{subject} needs {lack}. The capacity exists, but is not free now.");
        explanation.problem("NotFreeNow", message).advise(advice);
        true
    }
}
