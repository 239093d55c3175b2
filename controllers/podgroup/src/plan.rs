//! The decision for one group.

use std::{sync::Arc, time::Duration};

use controllers_framework::{Change, Plan};
use serde_json::json;
use shared_informers::{
    Owner, Text,
    records::{NetworkTopology, Pod, PodGroup, Workload},
};

use super::{
    contents::{Contents, queue_in},
    membership::{GroupId, workload_kind},
    queues::QueueState,
    topology, update,
};
use crate::kinds::{POD_GROUPS, keys};

const WARN_OF_MISSING_OWNER_AFTER: Duration = Duration::from_secs(30);
/// We may not read owners of other kinds. If one is gone, its pods follow its group within this.
const GARBAGE_COLLECTION_TIME: Duration = Duration::from_secs(5);
const LONGEST_NAME: usize = 253;
/// Queues are not watched.
const RECHECK_QUEUE_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Situation {
    pub(super) id: GroupId,
    pub(super) group: Option<Arc<PodGroup>>,
    /// The live pods that belong in the group.
    pub(super) members: Vec<Arc<Pod>>,
    /// Whether a pod that names the group has a node. The group's phase lags behind that.
    pub(super) has_bound_pod: bool,
    /// The owner, if it is a workload and exists.
    pub(super) workload: Option<Arc<Workload>>,
    pub(super) inherit: bool,
    /// For how long the group has been kept waiting.
    pub(super) waited: Duration,
    /// The state of [`Self::new_queue`], unless reading it failed.
    pub(super) state_of_new_queue: Option<QueueState>,
}

impl Situation {
    /// Whether the group is missing though pods name it, which happens when their owner goes.
    pub(super) fn group_vanished(&self) -> bool {
        self.group.is_none() && self.members.iter().any(|pod| self.id.is_named_by(pod))
    }

    /// Whether the group exists, and each member names it and has a node.
    pub(super) fn is_placed(&self) -> bool {
        let is_placed = |pod: &Arc<Pod>| self.id.is_named_by(pod) && pod.node_name.is_some();
        self.group.is_some() && self.members.iter().all(is_placed)
    }

    pub(super) fn owner(&self) -> Option<&Owner> {
        self.members.iter().find_map(|pod| pod.owner.as_deref())
    }

    /// Whether what is planned would be otherwise if one more pod turned out to have a node.
    pub(super) fn rests_on_waiting(&self) -> bool {
        !self.runs() && self.owner().and_then(workload_kind).is_none()
    }

    fn runs(&self) -> bool {
        self.has_bound_pod || self.group.as_ref().is_some_and(|group| group.started)
    }

    /// Whether the pods have one template, or there is only a bare pod that waits. Other owners have
    /// pods of several roles, and none of those speaks for the rest. Once a pod runs, it may be one.
    pub(super) fn follows_newest_pod(&self) -> bool {
        self.owner().map_or(!self.runs(), |owner| workload_kind(owner).is_some())
    }

    /// The pod that the group's contents come from.
    pub(super) fn model_pod(&self) -> Option<&Pod> {
        let pods = self.members.iter().map(|pod| &**pod);
        if !self.follows_newest_pod() {
            return pods.min_by_key(|pod| seniority(pod));
        }
        let revision =
            self.workload.as_ref().and_then(|workload| workload.update_revision.as_ref());
        let is_updated = |pod: &Pod| {
            revision.is_some_and(|revision| pod.labels.has(keys::REVISION_HASH, revision))
        };
        pods.max_by_key(|pod| (is_updated(pod), pod.created, pod.meta.name()))
    }

    /// The queue that a pending group is asked to move to.
    pub(super) fn new_queue(&self) -> Option<&Text> {
        let group =
            self.group.as_ref().filter(|group| group.pending && self.follows_newest_pod())?;
        queue_in(&self.model_pod()?.annotations).filter(|name| group.queue.as_ref() != Some(name))
    }
}

/// Creation times are whole seconds. Within one, the pod that was written first counts as older.
fn seniority(pod: &Pod) -> (u32, Option<u64>, &Text) {
    (pod.created, pod.meta.resource_version.parse().ok(), pod.meta.name())
}

/// A plan for a group that does not exist asks for a recheck exactly when it is kept waiting.
pub(super) fn plan(situation: &Situation) -> Plan {
    let Situation { id, group, members, workload, inherit, waited, .. } = situation;
    let mut plan = Plan::default();
    let Some(pod) = situation.model_pod() else { return plan };
    let is_going = group.as_ref().is_some_and(|group| group.meta.terminating)
        || workload.as_ref().is_some_and(|workload| workload.meta.terminating);
    if is_going {
        return plan;
    }

    let name = id.key().name;
    let annotations = members.iter().filter(|pod| !id.is_named_by(pod)).map(|pod| {
        let patch = json!({"metadata": {"annotations": {keys::GROUP_NAME: name}}});
        Change::patch(&pod.meta, patch, format!("it belongs to {name}"))
    });
    let owner = pod.owner.as_deref();
    if let Some(owner) = owner.filter(|owner| workload.is_none() && workload_kind(owner).is_some())
    {
        match (
            group,
            WARN_OF_MISSING_OWNER_AFTER.checked_sub(*waited).filter(|left| !left.is_zero()),
        ) {
            (Some(_), _) => plan.then(annotations),
            (None, Some(left)) => plan.recheck_in(left),
            (None, None) => {
                let message = format!(
                    "its owner, {} {}, does not exist, so it gets no PodGroup",
                    owner.kind, owner.name
                );
                plan.warn(&pod.meta, "OwnerMissing", message);
                plan.recheck_in(WARN_OF_MISSING_OWNER_AFTER * 10);
            }
        }
        return plan;
    }
    if owner.is_some()
        && workload.is_none()
        && situation.group_vanished()
        && *waited < GARBAGE_COLLECTION_TIME
    {
        plan.recheck_in(GARBAGE_COLLECTION_TIME - *waited);
        return plan;
    }

    let mut contents = Contents::new(pod, workload.as_deref().filter(|_| *inherit), &mut plan);
    match group {
        Some(group) if situation.follows_newest_pod() => {
            contents.pods_queue = permitted_move(situation, pod, &mut plan);
            let update = update::patch(group, &contents).map(|(patch, fields)| {
                let reason = format!("its pods call for other {}", fields.join(", "));
                Change::patch(&group.meta, patch, reason).on_behalf_of(&pod.meta)
            });
            plan.then(update.into_iter().chain(annotations));
        }
        Some(group) => {
            let tighter = tighter_limit(situation, group.network_topology.as_ref(), &mut plan);
            plan.then(tighter.map(|(limit, pod)| {
                let reason = format!("Pod {} asks for a tighter topology limit", pod.meta.name());
                Change::patch(&group.meta, json!({"spec": {"networkTopology": limit}}), reason)
                    .on_behalf_of(&pod.meta)
            }));
            // Only afterwards, or the scheduler could place the pod without its limit.
            plan.then(annotations);
        }
        // It could never be scheduled, and would keep the whole text in our store.
        None if contents.queue().is_some_and(|name| name.len() > LONGEST_NAME) => {
            let message = "no queue can have so long a name, so it gets no PodGroup";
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
            // Only afterwards: Volcano refuses or ignores a pod that names a missing group.
            plan.then(annotations);
        }
    }
    plan
}

/// Volcano checks a group's queue only at its creation, and never schedules one in a missing queue.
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
    plan.recheck_in(RECHECK_QUEUE_AFTER);
    None
}

/// A tighter limit than `present` that a member asks for, unless the group already runs.
fn tighter_limit<'a>(
    situation: &'a Situation,
    present: Option<&NetworkTopology>,
    plan: &mut Plan,
) -> Option<(NetworkTopology, &'a Pod)> {
    // A group that is made again gets back the limit under which its pods were placed.
    let runs = situation.group.is_some() && situation.runs();
    let mut pods: Vec<_> = situation.members.iter().map(|pod| &**pod).collect();
    // In a running group, only a pod that is still to be placed is worth a Warning.
    pods.retain(|pod| !runs || pod.node_name.is_none());
    pods.sort_by_cached_key(|pod| seniority(pod));
    let (limit, pod) = topology::tightest(present, pods)?;
    if runs {
        let message = "its PodGroup already runs, so its tighter topology limit is not applied";
        plan.warn(&pod.meta, "TopologyLimitIgnored", message);
        return None;
    }
    // For its Warnings.
    topology::of(pod, plan);
    Some((limit, pod))
}
