//! The inputs to the decision for one group.

use std::{sync::Arc, time::Duration};

use shared_informers::{
    Meta, Owner, Pairs, Text,
    records::{Pod, PodGroup, Workload},
};

use super::{
    contents::{parse_count, queue_in},
    lineage::Lineage,
    membership::{GroupId, workload_kind},
    queues::QueueState,
    rollout::{self, Rollout},
    stores::job_set_of,
};
use crate::kinds::{CRON_JOBS, DEPLOYMENTS, JOB_SETS, JOBS, keys};

pub(super) struct Situation {
    pub(super) id: GroupId,
    pub(super) group: Option<Arc<PodGroup>>,
    /// The live pods that belong in the group.
    pub(super) members: Vec<Arc<Pod>>,
    /// Whether a pod that names the group has a node. The group's phase lags behind that.
    pub(super) has_bound_pod: bool,
    /// The owner, if it is a workload and exists.
    pub(super) workload: Option<Arc<Workload>>,
    /// The listed owners above the pods. They are not read for a running group.
    pub(super) lineage: Lineage,
    /// The JobSet that owns the group. For a Job that has no group yet, the Job's JobSet.
    pub(super) job_set: Option<JobSet>,
    /// The shared group of this Job's pods, if their JobSet was deleted with `--cascade=orphan`.
    pub(super) group_of_former_job_set: Option<GroupId>,
    /// Whether a [shortfall](Self::shortfall) has lasted long enough to report. A brief one is
    /// normal, because a JobSet's Jobs appear one by one.
    pub(super) has_lasting_shortfall: bool,
    pub(super) rollout: Rollout,
    /// Whether someone else has set the size of a listed owner's group.
    pub(super) is_sized_by_others: bool,
    pub(super) inherit: bool,
    /// For how long the group has been kept waiting.
    pub(super) waited: Duration,
    /// The state of [`Self::new_queue`], unless reading it failed.
    pub(super) state_of_new_queue: Option<QueueState>,
}

pub(super) struct JobSet {
    pub(super) owner: Arc<Owner>,
    pub(super) has_group: bool,
    /// Whether an unfinished Job has its own group, so that the other Jobs cannot fill the gang.
    pub(super) is_split: bool,
    /// Whether a finished Job has its own group. Its pods do not count for the gang either.
    pub(super) was_split: bool,
    /// The Jobs that have not ended and have no group of their own, sorted by name.
    pub(super) jobs: Vec<Arc<Workload>>,
}

impl JobSet {
    pub(super) fn new(
        mut jobs: Vec<Arc<Workload>>,
        has_group: bool,
        is_apart: impl Fn(&Workload) -> bool,
    ) -> Option<Self> {
        let owner = jobs.first()?.owner.clone()?;
        jobs.retain(|job| !job.meta.terminating);
        let finished = Vec::from_iter(jobs.extract_if(.., |job| job.finished));
        let was_split = finished.iter().any(|job| is_apart(job));
        let is_split = jobs.extract_if(.., |job| is_apart(job)).count() > 0;
        jobs.sort_by(|a, b| a.meta.name().cmp(b.meta.name()));
        Some(Self { owner, has_group, is_split, was_split, jobs })
    }

    fn pods(&self) -> u32 {
        self.jobs.iter().filter_map(|job| own_pods(job)).fold(0, u32::saturating_add)
    }
}

impl Situation {
    /// A situation in which no owner has been read yet.
    pub(super) fn new(id: GroupId, group: Option<Arc<PodGroup>>, members: Vec<Arc<Pod>>) -> Self {
        Self {
            has_bound_pod: members.iter().any(|pod| id.is_started_by(pod)),
            id,
            group,
            members,
            workload: None,
            lineage: Lineage::default(),
            job_set: None,
            group_of_former_job_set: None,
            has_lasting_shortfall: false,
            rollout: Rollout::Unremarkable,
            is_sized_by_others: false,
            inherit: true,
            waited: Duration::ZERO,
            state_of_new_queue: None,
        }
    }

    /// Whether pods name the group but it does not exist, as happens when their owner is deleted.
    pub(super) fn group_vanished(&self) -> bool {
        self.group.is_none() && self.members.iter().any(|pod| self.id.is_named_by(pod))
    }

    /// Whether the group or its owner is being deleted.
    pub(super) fn is_going(&self) -> bool {
        let listed = self.lineage.owners.first().map(|owner| &owner.meta);
        let listed = listed.filter(|owner| owner.uid == self.id.uid && self.group.is_none());
        let group = self.group.as_ref().map(|group| &group.meta);
        let workload = self.workload.as_ref().map(|workload| &workload.meta);
        [group, workload, listed].into_iter().flatten().any(|meta| meta.terminating)
    }

    /// Whether the group exists, and each member names it and has a node.
    pub(super) fn is_placed(&self) -> bool {
        let is_placed = |pod: &Arc<Pod>| self.id.is_named_by(pod) && pod.node_name.is_some();
        self.group.is_some() && self.members.iter().all(is_placed)
    }

    pub(super) fn owner(&self) -> Option<&Owner> {
        self.sharing_owner().or_else(|| self.members.iter().find_map(|pod| pod.owner.as_deref()))
    }

    /// Returns the JobSet, if this is the group that its Jobs share.
    pub(super) fn sharing_owner(&self) -> Option<&Owner> {
        self.job_set.as_ref().map(|set| &*set.owner).filter(|owner| owner.uid == self.id.uid)
    }

    pub(super) fn is_shared(&self) -> bool {
        self.sharing_owner().is_some()
    }

    /// The Jobs that share this group.
    pub(super) fn jobs(&self) -> &[Arc<Workload>] {
        self.job_set.as_ref().filter(|_| self.is_shared()).map_or(&[], |set| &set.jobs)
    }

    /// Whether this is a shared group that is not created, because some Jobs have their own groups.
    pub(super) fn is_held_back_by_split(&self) -> bool {
        let is_split =
            self.job_set.as_ref().is_some_and(|set| self.is_split(set) && !set.has_group);
        self.is_shared() && is_split && !self.group_vanished()
    }

    /// Whether some Jobs have their own groups, so that the rest could not fill a shared group.
    fn is_split(&self, set: &JobSet) -> bool {
        let size =
            self.lineage.find(keys::GROUP_MIN_MEMBER).and_then(|(_, text)| parse_count(text));
        set.is_split || (set.was_split && size.is_some_and(|size| set.pods() < size))
    }

    /// Returns how many pods the Jobs of a waiting shared group run, if that is below its size.
    pub(super) fn shortfall(&self) -> Option<u32> {
        let pods = self.job_set.as_ref().filter(|_| self.is_shared())?.pods();
        let waits = !self.runs() && !self.members.is_empty() && !self.is_for_another_group();
        (waits && (1..self.size()).contains(&pods)).then_some(pods)
    }

    /// Whether these pods of a JobSet belong in the shared group rather than this Job's own, or the
    /// other way round. A pod never moves between the two.
    pub(super) fn is_for_another_group(&self) -> bool {
        let Some(set) = &self.job_set else { return false };
        let shares = set.has_group
            || (!self.is_split(set) && self.lineage.find(keys::GROUP_MIN_MEMBER).is_some());
        self.group.is_none() && !self.group_vanished() && shares != self.is_shared()
    }

    /// The owner at which the search for listed owners starts.
    pub(super) fn first_ancestor(&self) -> Option<Owner> {
        match &self.workload {
            Some(workload) => workload.owner.as_deref().cloned(),
            None => self.owner().filter(|owner| workload_kind(owner).is_none()).cloned(),
        }
    }

    /// The owners that the group inherits from, nearest first, with their annotations.
    pub(super) fn sources(&self) -> impl DoubleEndedIterator<Item = (&Meta, &Pairs)> {
        let workload =
            self.workload.iter().chain(self.jobs()).map(|it| (&it.meta, &it.annotations));
        let above = self.lineage.owners.iter().map(|it| (&it.meta, &it.annotations));
        workload.chain(above).filter(|_| self.inherit)
    }

    /// Returns the owner that sets the group's size, and the text of its annotation.
    pub(super) fn size_source(&self) -> Option<(&Meta, &Text)> {
        // A JobSet's size is for all of its Jobs together.
        let is_one_job = self.workload.as_deref().and_then(job_set_of).is_some();
        let sources = self.sources().skip(self.jobs().len());
        let mut sources = sources.take(if is_one_job { 1 } else { usize::MAX });
        sources.find_map(|(meta, pairs)| Some((meta, pairs.get(keys::GROUP_MIN_MEMBER)?)))
    }

    /// The size that the owners ask for.
    pub(super) fn asked_size(&self) -> u32 {
        self.size_source().and_then(|(_, text)| parse_count(text)).unwrap_or(1)
    }

    /// Returns the size that the group gets.
    ///
    /// A size from an owner above the workload may count other pods too: an MPIJob's size also
    /// reaches its launcher Job. It is therefore capped at what the workload creates by itself.
    pub(super) fn size(&self) -> u32 {
        let workload = self.workload.as_deref();
        let heir = workload.filter(|it| it.annotations.get(keys::GROUP_MIN_MEMBER).is_none());
        let most = heir.and_then(|it| if it.ordered_ready { Some(1) } else { own_pods(it) });
        self.asked_size().min(most.unwrap_or(u32::MAX))
    }

    /// The highest owner that is known, which is the object that the user wrote.
    pub(super) fn author(&self) -> Option<Meta> {
        let above = self.lineage.owners.last().map(|owner| owner.meta.clone());
        let named = || {
            let owner = self.first_ancestor()?;
            let resource =
                [DEPLOYMENTS, CRON_JOBS, JOB_SETS].into_iter().find(|it| owner.is(it))?;
            Some(owner.identity(resource, &self.id.namespace))
        };
        above.or_else(named).or_else(|| Some(self.workload.as_ref()?.meta.clone()))
    }

    /// Whether the group has taken something from a listed owner.
    pub(super) fn has_inherited(&self) -> bool {
        self.group.as_ref().is_some_and(|it| it.annotations.get(keys::INHERITED_FROM).is_some())
    }

    /// Whether the group keeps what it inherited, whatever its listed owners say now.
    pub(super) fn keeps_inheritance(&self) -> bool {
        self.has_inherited() && (self.runs() || self.lineage.gap.is_some())
    }

    /// Whether the group still follows a listed owner. This applies only to a group that is not
    /// running and whose pods have different roles.
    pub(super) fn follows_listed_owner(&self) -> bool {
        let is_read = self.lineage.gap.is_none() && !self.lineage.owners.is_empty();
        let has_a_say = self.has_inherited() || self.lineage.highest_giver().is_some();
        is_read
            && has_a_say
            && !self.runs()
            && !self.follows_newest_pod()
            && !self.is_sized_by_others
    }

    /// Whether the plan is valid only while the group is not running.
    pub(super) fn rests_on_waiting(&self) -> bool {
        let inherits = self.has_inherited() || self.lineage.highest_giver().is_some();
        !self.runs() && (inherits || self.owner().and_then(workload_kind).is_none())
    }

    pub(super) fn runs(&self) -> bool {
        self.has_bound_pod || self.group.as_ref().is_some_and(|group| group.started)
    }

    /// Whether the group's contents follow its newest pod.
    ///
    /// They do for a workload, whose pods share a template, and for a pod without an owner until it
    /// runs. Under any other owner the pods have different roles, and none represents the rest. A
    /// running pod may have become such an owner, as a Spark driver does.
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

/// Returns how many pods a workload runs at once. A count of 0 gives `None`, because the workload
/// is only starting or stopping.
fn own_pods(workload: &Workload) -> Option<u32> {
    // A Job may have fewer completions than its parallelism.
    let wanted = Some(workload.wanted_pods).filter(|_| workload.meta.resource == JOBS.resource);
    [wanted, rollout::full_size(workload)].into_iter().flatten().find(|pods| *pods > 0)
}

/// Returns a key that sorts pods from oldest to newest. Creation times are whole seconds, so the
/// resourceVersion breaks ties.
pub(super) fn seniority(pod: &Pod) -> (u32, Option<u64>, &Text) {
    (pod.created, pod.meta.resource_version.parse().ok(), pod.meta.name())
}
