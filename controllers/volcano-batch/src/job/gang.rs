//! Decides which tasks may start, and how many pods the scheduler must place together.

use std::{cmp::Reverse, collections::BTreeSet};

use serde_json::json;
use shared_informers::{
    Resources,
    records::{PodPhase, is_extended_resource},
};

use super::{
    keys::{PARTITION, TASK_NAME},
    ledger::Ledger,
    roster::Roster,
};
use crate::api::{GroupSpec, Spec, SubGroup, Task};

/// Adds the tasks whose `dependsOn` is now met to the ledger. Returns whether there were any.
pub(super) fn release(spec: &Spec, roster: &Roster, ledger: &mut Ledger) -> bool {
    let mut ready = spec.positions();
    ready.retain(|_, &mut task| {
        ready_pods(roster, ledger, task) >= spec.tasks[task].minimum() as usize
    });
    let is_met = |(position, task): &(usize, &Task)| {
        let mut names = task.depends_on.name.iter().map(|name| ready.contains_key(name.as_str()));
        // If the task already has pods, a previous manager has released it.
        roster.of_task(*position).any(|(_, member)| !member.is_doomed)
            || if task.depends_on.needs_only_one() {
                names.any(|is_ready| is_ready)
            } else {
                names.all(|is_ready| is_ready)
            }
    };
    let waiting =
        spec.tasks.iter().enumerate().filter(|(task, _)| !is_released(spec, ledger, *task));
    let met = Vec::from_iter(waiting.filter(is_met).map(|(position, _)| position));
    ledger.released.extend(&met);
    !met.is_empty()
}

/// Counts the pods of a task that are ready or have succeeded, which is what `dependsOn` waits for.
pub(super) fn ready_pods(roster: &Roster, ledger: &Ledger, task: usize) -> usize {
    let running = roster.of_task(task).filter(|(_, member)| member.is_ready());
    running.count() + ledger.successes(task).count()
}

pub(super) fn is_released(spec: &Spec, ledger: &Ledger, task: usize) -> bool {
    spec.tasks[task].depends_on.name.is_empty() || ledger.released.contains(&task)
}

/// The part of a task that the scheduler can see. It excludes succeeded pods that were deleted, and
/// is empty while the task waits for another.
struct Share<'a> {
    task: &'a Task,
    priority: i32,
    replicas: u32,
    minimum: u32,
    partitions: u32,
}

/// Returns the spec that the Job's PodGroup should have now.
pub(super) fn group_spec(
    spec: &Spec,
    priorities: &[i32],
    roster: &Roster,
    ledger: &Ledger,
) -> GroupSpec {
    let (mut shares, mut min_member) = (Vec::new(), spec.min_available);
    let has_task_minimums = spec.has_task_minimums();
    for (position, (task, &priority)) in spec.tasks.iter().zip(priorities).enumerate() {
        let mut share = Share { task, priority, replicas: 0, minimum: 0, partitions: 0 };
        if is_released(spec, ledger, position) {
            let successes = ledger.successes(position);
            let gone = Vec::from_iter(successes.filter(|slot| !roster.members.contains_key(slot)));
            let broken = BTreeSet::from_iter(gone.iter().map(|slot| task.partition_of(slot.index)));
            let partitions = task.partition_policy.as_ref().map_or(0, |it| it.min_partitions);
            share.replicas = task.replicas.saturating_sub(gone.len() as u32);
            share.minimum = task.minimum().saturating_sub(gone.len() as u32);
            share.partitions = partitions.saturating_sub(broken.len() as u32);
            min_member = min_member.saturating_sub(gone.len() as u32);
        } else if has_task_minimums {
            min_member = min_member.saturating_sub(task.minimum());
        }
        shares.push(share);
    }
    if has_task_minimums {
        // The scheduler ignores the tasks' minimums if `minMember` is below their sum.
        min_member =
            min_member.max(shares.iter().map(|it| it.minimum).fold(0, u32::saturating_add));
    }
    if (0..spec.tasks.len()).any(|task| !is_released(spec, ledger, task)) {
        min_member =
            min_member.min(shares.iter().map(|it| it.replicas).fold(0, u32::saturating_add));
    }
    GroupSpec {
        min_member,
        min_task_member: shares.iter().map(|it| (it.task.name.clone(), it.minimum)).collect(),
        priority_class_name: spec.priority_class_name.clone(),
        sub_group_policy: shares.iter().filter_map(sub_group).collect(),
        min_resources: min_resources(shares, min_member),
    }
}

fn sub_group(Share { task, partitions, .. }: &Share<'_>) -> Option<SubGroup> {
    let policy = task.partition_policy.as_ref()?;
    Some(SubGroup {
        name: task.name.clone(),
        sub_group_size: policy.partition_size,
        min_sub_groups: *partitions,
        label_selector: json!({"matchLabels": {TASK_NAME: task.name}}),
        match_label_keys: vec![PARTITION.into()],
        network_topology: policy.network_topology.clone(),
    })
}

/// Adds up the resources of the `min_member` pods that the scheduler would place first.
fn min_resources(mut shares: Vec<Share<'_>>, min_member: u32) -> Resources {
    shares.sort_by_key(|share| Reverse(share.priority));
    let minimums_bind =
        min_member >= shares.iter().map(|it| it.minimum).fold(0, u32::saturating_add);
    let first = |share: &Share<'_>| if minimums_bind { share.minimum } else { 0 };
    let minimums = shares.iter().map(|share| (share.task, first(share)));
    let spares = shares.iter().map(|it| (it.task, it.replicas.saturating_sub(first(it))));
    let (mut total, mut left) = (Resources::new(), min_member);
    for (task, pods) in minimums.chain(spares) {
        let pods = pods.min(left);
        left -= pods;
        for (name, amount) in task.template.usage.iter().filter(|_| pods > 0) {
            let amount = amount.times(pods);
            total.entry(name.clone()).and_modify(|sum| *sum = sum.plus(amount)).or_insert(amount);
        }
    }
    // A ResourceQuota names an extended resource `requests.NAME` and a queue names it `NAME`, so
    // both are written. Like Volcano, write only the first form for a device class, whose name is
    // under `kubernetes.io/`.
    let extended = total.iter().filter(|(name, _)| is_extended_resource(name));
    let bare = extended
        .filter_map(|(name, amount)| Some((name.strip_prefix("requests.")?.into(), *amount)));
    let bare = Vec::from_iter(bare);
    total.extend(bare);
    total
}

/// Whether enough pods are bound to nodes to satisfy the PodGroup's minimums.
pub(super) fn is_scheduled(spec: &Spec, wanted: &GroupSpec, roster: &Roster) -> bool {
    let placed = |task: usize| {
        let staying = roster.of_task(task).map(|(_, member)| member).filter(|it| !it.is_leaving());
        staying
            .filter(|it| it.pod.node_name.is_some() || it.progress.phase != PodPhase::Pending)
            .count()
    };
    let has_minimum = |(position, task): (usize, &Task)| {
        wanted.min_task_member.get(&task.name).is_none_or(|pods| placed(position) >= *pods as usize)
    };
    (0..spec.tasks.len()).map(placed).sum::<usize>() >= wanted.min_member as usize
        && (!spec.has_task_minimums() || spec.tasks.iter().enumerate().all(has_minimum))
}
