//! The decision for one group.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use shared_informers::{
    Owner,
    records::{POD_GROUPS, Pod, PodGroup, Workload, keys},
};

use super::{
    contents::Contents,
    membership::{GroupId, workload_kind},
    update,
};
use crate::{Change, Plan};

const WARN_OF_MISSING_OWNER_AFTER: Duration = Duration::from_secs(30);
/// We may not read owners of other kinds. If one is gone, its pods follow its group within this.
const GARBAGE_COLLECTION_TIME: Duration = Duration::from_secs(5);

pub(super) struct Situation {
    pub(super) id: GroupId,
    pub(super) group: Option<Arc<PodGroup>>,
    /// The live pods that belong in the group.
    pub(super) members: Vec<Arc<Pod>>,
    /// Whether any live pod has the group's owner or names the group, member or not.
    pub(super) in_use: bool,
    /// The owner, if it is a workload and exists.
    pub(super) workload: Option<Arc<Workload>>,
    pub(super) inherit: bool,
    /// For how long the group has been kept waiting.
    pub(super) waited: Duration,
}

impl Situation {
    /// Whether the group is missing though pods name it, which happens when their owner goes.
    pub(super) fn group_vanished(&self) -> bool {
        self.group.is_none() && self.members.iter().any(|pod| self.id.is_named_by(pod))
    }

    pub(super) fn is_scaled_to_zero(&self) -> bool {
        self.group.as_ref().is_some_and(|group| !group.meta.terminating)
            && self.workload.as_ref().is_some_and(|workload| workload.replicas == Some(0))
            && !self.in_use
    }

    fn model_pod(&self) -> Option<&Pod> {
        let revision =
            self.workload.as_ref().and_then(|workload| workload.update_revision.as_ref());
        let is_updated = |pod: &Pod| {
            revision.is_some_and(|revision| pod.labels.has(keys::REVISION_HASH, revision))
        };
        self.members
            .iter()
            .map(|pod| &**pod)
            .max_by_key(|pod| (is_updated(pod), pod.created, pod.meta.name()))
    }
}

/// The plan asks for a recheck exactly when the group is kept waiting.
pub(super) fn plan(situation: &Situation) -> Plan {
    let Situation { id, group, members, workload, inherit, waited, .. } = situation;
    let mut plan = Plan::default();
    let Some(pod) = situation.model_pod() else {
        if let Some(group) = group.as_ref().filter(|_| situation.is_scaled_to_zero()) {
            plan.then([Change::delete(
                &group.meta,
                "its owner wants 0 replicas, and no live pod remains",
            )]);
        }
        return plan;
    };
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

    let contents = Contents::new(pod, workload.as_deref().filter(|_| *inherit), &mut plan);
    if let Some(group) = group {
        let update = update::patch(group, &contents).map(|(patch, fields)| {
            let reason = format!("its pods call for other {}", fields.join(", "));
            Change::patch(&group.meta, patch, reason).on_behalf_of(&pod.meta)
        });
        plan.then(update.into_iter().chain(annotations));
    } else {
        let owner = owner.cloned().unwrap_or_else(|| Owner::controlling(&pod.meta));
        let reason =
            format!("{} {} needs a group of {}", owner.kind, owner.name, contents.min_member);
        plan.then([Change::create(
            POD_GROUPS.resource,
            id.key(),
            contents.into_new_group(&owner),
            reason,
        )
        .on_behalf_of(&pod.meta)]);
        // Only afterwards: Volcano refuses, or never schedules, a pod that names a missing group.
        plan.then(annotations);
    }
    plan
}
