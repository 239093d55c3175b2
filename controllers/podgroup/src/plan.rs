//! Decides which changes and Warnings one group needs.

use std::time::Duration;

use controllers_framework::{Change, Plan};
use serde_json::json;
use shared_informers::{
    Owner, Text,
    records::{NetworkTopology, Pod, PodGroup},
};

use super::{
    causes,
    contents::Contents,
    lineage::Gap,
    membership::workload_kind,
    queues::QueueState,
    situation::{Situation, seniority},
    topology, update,
};
use crate::kinds::{POD_GROUPS, keys};

const WARN_OF_MISSING_OWNER_AFTER: Duration = Duration::from_secs(30);
/// How long to wait before recreating a group whose owner's type is not read. If that owner was
/// deleted, the garbage collector removes its pods within this time.
const GARBAGE_COLLECTION_TIME: Duration = Duration::from_secs(5);
pub(super) const LONGEST_NAME: usize = 253;
/// How often to recheck what no watch reports: a Queue, a permission, or a JobSet's other Jobs.
const RECHECK_AFTER: Duration = Duration::from_secs(10);

/// Returns the changes and Warnings for one group.
///
/// If the group does not exist, the plan asks for a recheck exactly when its creation is delayed.
pub(super) fn plan(situation: &Situation) -> Plan {
    let mut plan = changes(situation);
    for cause in causes::of(situation) {
        plan.warn(&cause.about, cause.reason, format!("{}; {}", cause.message, cause.advice));
    }
    repeat_for_author(situation, &mut plan);
    plan
}

/// Returns the Warning for a new group that Volcano rejects because of its queue, if it does.
pub(super) fn refusal(situation: &Situation, queue: &str, state: QueueState) -> Plan {
    let mut plan = Plan::default();
    if let Some((pod, (reason, fault))) = situation.model_pod().zip(state.refusal()) {
        let message = format!("the queue {queue:?} {fault}, so Volcano refuses its PodGroup");
        plan.warn(&pod.meta, reason, message);
    }
    plan
}

/// Like [`refusal`], for a group that was created anyway because no webhook checked its queue.
pub(super) fn unusable_queue(situation: &Situation, queue: &str, state: QueueState) -> Plan {
    let mut plan = Plan::default();
    if let Some((pod, (reason, fault))) = situation.model_pod().zip(state.refusal()) {
        let message = format!("the queue {queue:?} {fault}, so its PodGroup is not scheduled");
        plan.warn(&pod.meta, reason, message);
    }
    plan
}

/// Copies the plan's Warnings to the object that the user wrote. Users look there first, and a
/// pod's Events are hard to find once the pod is gone.
pub(super) fn repeat_for_author(situation: &Situation, plan: &mut Plan) {
    if plan.warnings().next().is_none() {
        return;
    }
    let Some(author) = situation.author() else { return };
    let elsewhere = plan.warnings().filter(|warning| {
        warning.reason != "OwnerMissing"
            && (warning.resource, warning.key) != (author.resource, &author.key)
    });
    let copies: Vec<_> = elsewhere.map(|it| (it.reason, it.message.to_owned())).collect();
    copies.into_iter().for_each(|(reason, message)| plan.warn(&author, reason, message));
}

/// Like [`plan()`], but without the Warnings from [`causes`] and the copies for the user's object.
pub(super) fn changes(situation: &Situation) -> Plan {
    let Situation { id, group, members, workload, lineage, waited, .. } = situation;
    let mut plan = Plan::default();
    let Some(pod) = situation.model_pod().filter(|_| !situation.is_going()) else { return plan };

    let name = situation.group_of_former_job_set.as_ref().unwrap_or(id).key().name;
    let annotations = members.iter().filter(|pod| !id.is_named_by(pod)).map(|pod| {
        let patch = json!({"metadata": {"annotations": {keys::GROUP_NAME: name}}});
        Change::patch(&pod.meta, patch, format!("it belongs to {name}"))
    });
    if situation.group_of_former_job_set.is_some() {
        return Plan::of(annotations);
    }
    let owner = situation.sharing_owner().or(pod.owner.as_deref());
    if let Some(owner) = owner.filter(|owner| workload.is_none() && workload_kind(owner).is_some())
    {
        match group {
            Some(_) => plan.then(annotations),
            None => wait_for(owner, pod, *waited, &mut plan),
        }
        return plan;
    }
    if situation.is_for_another_group() {
        if !situation.is_shared() {
            plan.recheck_in(RECHECK_AFTER);
        }
        return plan;
    }
    match lineage.gap.as_ref().filter(|_| group.is_none()) {
        Some(Gap::Missing(owner)) => {
            wait_for(owner, pod, *waited, &mut plan);
            return plan;
        }
        Some(Gap::Unreadable(owner, error)) => {
            let Owner { kind, name, .. } = owner;
            let message = format!("it gets no PodGroup until {kind} {name} can be read: {error}");
            plan.warn(&pod.meta, "OwnerUnreadable", message);
            plan.recheck_in(RECHECK_AFTER);
            return plan;
        }
        None => {}
    }
    if owner.is_some()
        && lineage.owners.is_empty()
        && workload.is_none()
        && situation.group_vanished()
        && *waited < GARBAGE_COLLECTION_TIME
    {
        plan.recheck_in(GARBAGE_COLLECTION_TIME - *waited);
        return plan;
    }

    let mut contents = Contents::new(pod, situation, &mut plan);
    let update = |group: &PodGroup, contents: &Contents| {
        let (patch, fields) = update::patch(group, contents)?;
        let reason = format!("its pods need different values for {}", fields.join(", "));
        Some(Change::patch(&group.meta, patch, reason).on_behalf_of(&pod.meta))
    };
    match group {
        Some(group) if situation.follows_newest_pod() => {
            contents.pods_queue = permitted_move(situation, pod, &mut plan);
            plan.then(update(group, &contents).into_iter().chain(annotations));
        }
        Some(group) => {
            let tighter = tighter_limit(situation, group.network_topology.as_ref(), &mut plan);
            if situation.follows_listed_owner() {
                contents.keep_what_pods_gave(group, situation);
                contents.keep_sum_of_incomplete_gang(group, members.len());
                contents.network_topology =
                    tighter.map(|(limit, _)| limit).or(group.network_topology.clone());
                plan.then(update(group, &contents));
            } else {
                plan.then(tighter.map(|(limit, pod)| {
                    let reason =
                        format!("Pod {} asks for a tighter topology limit", pod.meta.name());
                    Change::patch(&group.meta, json!({"spec": {"networkTopology": limit}}), reason)
                        .on_behalf_of(&pod.meta)
                }));
            }
            // Pods join after the update, or the scheduler could place a pod without its limit.
            plan.then(annotations);
        }
        // Such a group could never be scheduled, and its long queue name would bloat the cache.
        None if contents.queue().is_some_and(|name| name.len() > LONGEST_NAME) => {
            let message = "the queue name is longer than 253 characters, so no PodGroup is created";
            plan.warn(&pod.meta, "QueueNameTooLong", message);
        }
        None => {
            if !situation.follows_newest_pod() {
                let tighter =
                    tighter_limit(situation, contents.network_topology.as_ref(), &mut plan);
                contents.network_topology =
                    tighter.map(|(limit, _)| limit).or(contents.network_topology);
            }
            let owner = owner.cloned().unwrap_or_else(|| Owner::controlling(&pod.meta));
            let reason =
                format!("{} {} needs a group of {}", owner.kind, owner.name, contents.min_member);
            let group = contents.into_new_group(&owner);
            plan.then([Change::create(POD_GROUPS.resource, id.key(), group, reason)
                .on_behalf_of(&pod.meta)]);
            // Pods join last, because Volcano rejects or ignores a pod whose group is missing.
            plan.then(annotations);
        }
    }
    plan
}

fn wait_for(owner: &Owner, pod: &Pod, waited: Duration, plan: &mut Plan) {
    match WARN_OF_MISSING_OWNER_AFTER.checked_sub(waited).filter(|left| !left.is_zero()) {
        Some(left) => plan.recheck_in(left),
        None => {
            let Owner { kind, name, .. } = owner;
            let message =
                format!("its owner, {kind} {name}, does not exist, so it gets no PodGroup");
            plan.warn(&pod.meta, "OwnerMissing", message);
            plan.recheck_in(WARN_OF_MISSING_OWNER_AFTER * 10);
        }
    }
}

/// Returns the queue that the group may move to. The queue must exist: Volcano checks a queue only
/// when a group is created, and never schedules a group in a missing queue.
fn permitted_move(situation: &Situation, pod: &Pod, plan: &mut Plan) -> Option<Text> {
    let name = situation.new_queue()?;
    match situation.state_of_new_queue {
        Some(QueueState::Missing) => {
            let message =
                format!("the queue {name:?} does not exist, so its PodGroup is not moved there");
            plan.warn(&pod.meta, "QueueMissing", message);
        }
        Some(_) => return Some(name.clone()),
        None => {}
    }
    plan.recheck_in(RECHECK_AFTER);
    None
}

/// Returns a member's topology limit if it is tighter than `present` and the group is not running.
fn tighter_limit<'a>(
    situation: &'a Situation,
    present: Option<&NetworkTopology>,
    plan: &mut Plan,
) -> Option<(NetworkTopology, &'a Pod)> {
    // A recreated group must get back the limit under which its pods were placed.
    let runs = situation.group.is_some() && situation.runs();
    let mut pods: Vec<_> = situation.members.iter().map(|pod| &**pod).collect();
    // In a running group, only a pod that is still to be placed is worth a Warning.
    pods.retain(|pod| !runs || pod.node_name.is_none());
    pods.sort_by_cached_key(|pod| seniority(pod));
    let (limit, pod) = topology::tightest(present, pods)?;
    if runs {
        let message =
            "the PodGroup is already running, so the pod's tighter topology limit is ignored";
        plan.warn(&pod.meta, "TopologyLimitIgnored", message);
        return None;
    }
    // This call only adds Warnings for invalid values on the pod.
    topology::of(pod, plan);
    Some((limit, pod))
}
