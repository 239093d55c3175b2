//! Orders the writes that turn one tree into another, so that the scheduler sees a valid tree after
//! every write.
//!
//! 1. Remove members from the HyperNodes that lose them.
//! 2. Delete the HyperNodes that would be left empty, parents first.
//! 3. Add members to the HyperNodes that gain them, children first.
//!
//! In this module, `ours` are the HyperNodes that the source owns and can write. `fixed` are those
//! that the plan must work around, such as hand-written ones.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use controllers_framework::{Change, Plan};
use shared_informers::{
    Meta, ObjectKey, Text,
    records::{HyperNode, MemberKind},
};

use super::{super::sources::Source, naming::Wanted};
use crate::kinds::HYPER_NODES;

type ByName<'a> = BTreeMap<&'a Text, &'a HyperNode>;

/// Plans the writes that turn `existing` into `wanted`, which lists children before parents. A
/// refused creation is reported on `config_map`.
///
/// The HyperNodes in `frozen` cannot be written, so the others are arranged around them.
pub(super) fn plan(
    source: Source,
    wanted: Vec<Wanted>,
    existing: &[Arc<HyperNode>],
    frozen: &HashSet<Text>,
    config_map: &Meta,
) -> Plan {
    let (ours, mut fixed): (ByName<'_>, ByName<'_>) = existing
        .iter()
        .map(|hypernode| (hypernode.meta.name(), &**hypernode))
        .partition(|(name, hypernode)| source.owns(hypernode) && !frozen.contains(*name));
    let mut plan = Plan::default();

    // A HyperNode cannot be deleted while a fixed parent lists it, so it becomes fixed too. That
    // may in turn fix its children, hence the loop. If the HyperNode is no longer wanted and the
    // parent will never release it, it is also treated as frozen.
    let mut frozen = frozen.clone();
    let (reachable, interim) = loop {
        let wanted = work_around(&frozen, wanted.clone(), &ours, &fixed);
        let holders = holders(&fixed);
        let reachable = without_held_children(&wanted, &holders);
        let interim = interim_members(&reachable, &ours, &fixed);
        let mut is_settled = true;
        for (name, hypernode) in ours.iter().filter(|(name, _)| !interim.contains_key(**name)) {
            let Some(holder) = holders.get(name) else { continue };
            is_settled &= fixed.insert(name, hypernode).is_some();
            let is_held_for_good = frozen.contains(*holder) || !ours.contains_key(holder);
            if is_held_for_good
                && !reachable.iter().any(|wanted| wanted.name == **name)
                && frozen.insert((*name).clone())
            {
                let message = format!(
                    "source {source} no longer needs this HyperNode, but cannot delete it while \
                     {holder} lists it as a member"
                );
                plan.warn(&hypernode.meta, "StillListed", message);
                is_settled = false;
            }
        }
        if is_settled {
            warn_of_held_children(&wanted, &ours, &holders, &mut plan);
            break (reachable, interim);
        }
    };

    let mut losses = Vec::new();
    let mut gains: BTreeMap<u64, Vec<Change>> = BTreeMap::new();
    for wanted in reachable.iter().filter(|wanted| !frozen.contains(&wanted.name)) {
        let (current, stay) = (ours.get(&wanted.name), interim.get(&wanted.name));
        let patch = |current: &HyperNode, to: &Wanted| {
            Change::patch(&current.meta, to.to_json(source), describe(source, current, to))
        };
        let mut gain = |change| gains.entry(wanted.tier).or_default().push(change);
        match (current, stay) {
            (Some(current), Some(stay)) if loses_members(current, wanted, stay) => {
                losses.push(patch(current, &Wanted { members: stay.clone(), ..wanted.clone() }));
                if *stay != wanted.members {
                    gain(patch(current, wanted));
                }
            }
            (Some(current), _) if stay.is_some() || fixed.contains_key(&wanted.name) => {
                if !is_as_wanted(current, wanted) {
                    gain(patch(current, wanted));
                }
            }
            _ => {
                let reason = format!(
                    "source {source} needs it, with {} members at tier {}",
                    wanted.members.len(),
                    wanted.tier
                );
                let key = ObjectKey::cluster(wanted.name.clone());
                gain(
                    Change::create(HYPER_NODES.resource, key, wanted.to_json(source), reason)
                        .on_behalf_of(config_map),
                );
            }
        }
    }
    plan.then(losses);
    let emptied = ours
        .into_iter()
        .filter(|(name, _)| !interim.contains_key(*name) && !fixed.contains_key(name));
    delete_top_down(source, emptied.collect(), &mut plan);
    gains.into_values().for_each(|tier| plan.then(tier));
    plan
}

/// Returns the changes to send as a dry run first: those to a HyperNode that the plan deletes, or
/// that was `refused` before. If such a change were refused, earlier writes would have to be
/// undone.
pub(super) fn doubtful_changes<'a>(plan: &'a Plan, refused: &HashSet<Text>) -> Vec<&'a Change> {
    let deletions = plan.changes().filter(|change| change.verb() == "delete");
    let names: HashSet<_> = deletions.map(|change| &change.key().name).chain(refused).collect();
    plan.changes().filter(|change| names.contains(&change.key().name)).collect()
}

/// Adjusts `wanted` for the frozen HyperNodes.
///
/// A frozen HyperNode keeps its current members, and no other leaf gets its Nodes. A frozen
/// HyperNode that does not exist gets no members, so that no parent lists it.
fn work_around(
    frozen: &HashSet<Text>,
    mut wanted: Vec<Wanted>,
    ours: &ByName<'_>,
    fixed: &ByName<'_>,
) -> Vec<Wanted> {
    let nodes = |hypernode| HyperNode::exact_members(hypernode, MemberKind::Node);
    let stuck: HashSet<_> =
        frozen.iter().filter_map(|name| fixed.get(name).copied()).flat_map(nodes).collect();
    keep_under_parents(frozen, &mut wanted, ours, fixed);
    for domain in &mut wanted {
        if frozen.contains(&domain.name) {
            let (current, kind) = (fixed.get(&domain.name), domain.member_kind());
            let members = current.into_iter().flat_map(|current| current.exact_members(kind));
            domain.members = members.cloned().collect();
        } else if domain.member_kind() == MemberKind::Node {
            let current = ours.get(&domain.name).copied();
            let has = |node: &Text| current.into_iter().flat_map(nodes).any(|own| own == node);
            domain.members.retain(|node| !stuck.contains(node) || has(node));
        }
    }
    wanted
}

/// Keeps each frozen HyperNode that should be deleted under its parent, and keeps its ancestors
/// too.
fn keep_under_parents(
    frozen: &HashSet<Text>,
    wanted: &mut Vec<Wanted>,
    ours: &ByName<'_>,
    fixed: &ByName<'_>,
) {
    let position = |wanted: &[Wanted], name: &Text| wanted.iter().position(|one| one.name == *name);
    let mut leftovers: Vec<_> = frozen.iter().filter_map(|name| fixed.get(name).copied()).collect();
    leftovers.retain(|leftover| position(wanted, leftover.meta.name()).is_none());
    let parents = holders(ours);
    while let Some(child) = leftovers.pop() {
        let name = child.meta.name();
        let Some(parent) = parents.get(name).filter(|parent| !frozen.contains(**parent)) else {
            continue;
        };
        let at = position(wanted, parent);
        let tier = at.map_or(ours[parent].tier, |at| wanted[at].tier);
        if tier <= child.tier.max(1) {
            continue;
        }
        let at = at.unwrap_or_else(|| {
            leftovers.push(ours[parent]);
            let (name, members) = ((*parent).clone(), BTreeSet::new());
            wanted.push(Wanted { name, tier, label: None, members });
            wanted.len() - 1
        });
        wanted[at].members.insert(name.clone());
    }
    wanted.sort_by_key(|domain| domain.tier);
}

fn children(hypernode: &HyperNode) -> impl Iterator<Item = &Text> {
    hypernode.exact_members(MemberKind::HyperNode)
}

/// Maps the name of each child of `parents` to the name of its parent.
fn holders<'a>(parents: &ByName<'a>) -> HashMap<&'a Text, &'a Text> {
    parents
        .iter()
        .flat_map(|(name, parent)| children(parent).map(move |child| (child, *name)))
        .collect()
}

/// Returns `wanted` without the children that another parent lists, and without the parents that
/// are empty as a result.
fn without_held_children(wanted: &[Wanted], holders: &HashMap<&Text, &Text>) -> Vec<Wanted> {
    let mut emptied = HashSet::new();
    let mut reachable = Vec::new();
    for mut domain in wanted.iter().cloned() {
        if domain.member_kind() == MemberKind::HyperNode {
            let is_free =
                |child: &Text| holders.get(child).is_none_or(|holder| **holder == domain.name);
            domain.members.retain(|child| !emptied.contains(child) && is_free(child));
        }
        if domain.members.is_empty() {
            emptied.insert(domain.name);
        } else {
            reachable.push(domain);
        }
    }
    reachable
}

fn warn_of_held_children(
    wanted: &[Wanted],
    ours: &ByName<'_>,
    holders: &HashMap<&Text, &Text>,
    plan: &mut Plan,
) {
    for parent in wanted.iter().filter(|parent| parent.member_kind() == MemberKind::HyperNode) {
        for child in parent.members.iter().filter_map(|name| ours.get(name)) {
            if let Some(holder) =
                holders.get(child.meta.name()).filter(|holder| ***holder != parent.name)
            {
                plan.warn(
                    &child.meta,
                    "StillListed",
                    format!(
                        "this HyperNode belongs under {}, but cannot move there while {holder} \
                         lists it as a member",
                        parent.name
                    ),
                );
            }
        }
    }
}

/// Returns the members that each of `ours` can have before anything is deleted. These are the
/// wanted members that it already lists, or that no other HyperNode in `ours` lists.
///
/// A HyperNode that is missing from the result would be empty. It must be deleted, even if it is
/// created again afterwards.
fn interim_members(
    wanted: &[Wanted],
    ours: &ByName<'_>,
    fixed: &ByName<'_>,
) -> HashMap<Text, BTreeSet<Text>> {
    let kinds = [MemberKind::Node, MemberKind::HyperNode];
    let members_of = |hypernode| {
        kinds.into_iter().flat_map(move |kind| {
            HyperNode::exact_members(hypernode, kind).map(move |name| (kind, name))
        })
    };
    let listed: HashSet<_> = ours.values().copied().flat_map(members_of).collect();
    let mut interim = HashMap::new();
    for wanted in wanted {
        let Some(current) = ours.get(&wanted.name).filter(|_| !fixed.contains_key(&wanted.name))
        else {
            continue;
        };
        let kind = wanted.member_kind();
        let own: HashSet<_> = current.exact_members(kind).collect();
        let survives = |name: &Text| {
            kind == MemberKind::Node || interim.contains_key(name) || fixed.contains_key(name)
        };
        let available = |name: &&Text| {
            survives(name) && (own.contains(name) || !listed.contains(&(kind, *name)))
        };
        let stay: BTreeSet<_> = wanted.members.iter().filter(available).cloned().collect();
        if !stay.is_empty() {
            interim.insert(wanted.name.clone(), stay);
        }
    }
    interim
}

fn loses_members(current: &HyperNode, wanted: &Wanted, stay: &BTreeSet<Text>) -> bool {
    current.exact_members(wanted.member_kind()).filter(|name| stay.contains(*name)).count()
        < current.members.len()
}

fn is_as_wanted(current: &HyperNode, wanted: &Wanted) -> bool {
    let has_label = |(key, value): &(Text, Text)| {
        current.labels.has(key, value) && current.tier_name.as_ref() == Some(key)
    };
    current.tier == wanted.tier
        && wanted.label.as_ref().is_none_or(has_label)
        && current.members.len() == wanted.members.len()
        && current
            .exact_members(wanted.member_kind())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .eq(&wanted.members)
}

fn describe(source: Source, current: &HyperNode, to: &Wanted) -> String {
    let had: BTreeSet<_> = current.exact_members(to.member_kind()).collect();
    let kept = to.members.iter().filter(|name| had.contains(name)).count();
    match (to.members.len() - kept, current.members.len() - kept) {
        (0, 0) => format!("source {source} changes its tier, tier name or label"),
        (gained, lost) => format!("source {source} adds {gained} members and removes {lost}"),
    }
}

fn delete_top_down(source: Source, mut remaining: ByName<'_>, plan: &mut Plan) {
    while !remaining.is_empty() {
        let listed: HashSet<_> = remaining.values().flat_map(|parent| children(parent)).collect();
        let is_cycle = remaining.keys().all(|name| listed.contains(name));
        let (top, below): (ByName<'_>, _) =
            remaining.into_iter().partition(|(name, _)| is_cycle || !listed.contains(name));
        plan.then(top.values().map(|hypernode| {
            Change::delete(&hypernode.meta, format!("source {source} leaves it empty"))
        }));
        remaining = below;
    }
}
