//! Decides whether to delete a group without pods, which would otherwise hold its share of a queue.

use std::sync::Arc;

use controllers_framework::Change;
use shared_informers::{
    Owner,
    records::{Pod, PodGroup, Workload},
};

use super::{
    membership::{GroupId, VOLCANO_JOBS, named_group},
    queues::QueueState,
};

/// Everything that can be a reason to keep a group.
pub(super) struct Usage {
    pub(super) id: GroupId,
    pub(super) group: Arc<PodGroup>,
    pub(super) owner: OwnerState,
    /// The pods that have the group's owner or name the group, in any phase and of any scheduler.
    pub(super) pods: Vec<Arc<Pod>>,
    pub(super) queue: QueueState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OwnerState {
    /// The owner is finished, terminating or gone, so it creates no more pods.
    Ended,
    /// The owner may create pods again. An owner that is not read is assumed to want none for now.
    MayGoOn { wanted_pods: u32 },
}

impl OwnerState {
    pub(super) const UNREAD: Self = Self::MayGoOn { wanted_pods: 0 };

    pub(super) fn of_workload(found: Option<&Workload>, owner: &Owner) -> Self {
        found
            .filter(|found| {
                found.meta.uid == owner.uid && !found.meta.terminating && !found.finished
            })
            .map_or(Self::Ended, |found| Self::MayGoOn { wanted_pods: found.wanted_pods })
    }

    pub(super) fn of_pod(found: Option<&Pod>, owner: &Owner) -> Self {
        let is_live = found.is_some_and(|found| found.meta.uid == owner.uid && found.is_live());
        if is_live { Self::UNREAD } else { Self::Ended }
    }
}

impl Usage {
    /// Returns the change that deletes the group, or `None` if the group must be kept.
    pub(super) fn deletion(&self) -> Option<Change> {
        let Self { id, group, pods, .. } = self;
        let owner = group.owner.as_ref()?;
        let is_ours = owner.controller && owner.uid == id.uid && !owner.is(&VOLCANO_JOBS);
        let owned = || pods.iter().filter(|pod| pod.is_live() && id.is_home_of(pod));
        let has_pods = pods.iter().any(|pod| id.is_named_by(pod))
            || owned().any(|pod| named_group(pod).is_none());
        let will_be_needed = match self.owner {
            OwnerState::Ended => false,
            OwnerState::MayGoOn { wanted_pods } => {
                owned().count() < wanted_pods as usize || self.queue.refuses_groups()
            }
        };
        (is_ours && !group.meta.terminating && !has_pods && !will_be_needed).then(|| {
            let reason = format!("no pod of {} {} needs it", owner.kind, owner.name);
            Change::delete(&group.meta, reason)
        })
    }
}
