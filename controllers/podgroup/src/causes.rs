//! Settings that keep a gang from starting, or that have no effect where they are.

use shared_informers::{
    Meta,
    records::{Pod, Workload},
};

use super::{
    contents::{parse_count, queue_in},
    forecast::next_queue,
    membership::{GroupId, workload_kind},
    queues::DEFAULT_QUEUE,
    rollout::{self, Rollout},
    situation::Situation,
};
use crate::kinds::{CRON_JOBS, DEPLOYMENTS, JOBS, PODS, keys};

const SIZE: &str = keys::GROUP_MIN_MEMBER;

/// A problem with a setting. The controller reports it as a Warning, and `explain` as a finding.
pub(super) struct Cause {
    pub(super) about: Meta,
    pub(super) reason: &'static str,
    pub(super) message: String,
    pub(super) advice: String,
    /// The annotation of `about` that has no effect there.
    pub(super) misplaced: Option<&'static str>,
}

impl Cause {
    fn new(about: &Meta, reason: &'static str, message: String, advice: impl Into<String>) -> Self {
        Self { about: about.clone(), reason, message, advice: advice.into(), misplaced: None }
    }
}

pub(super) fn of(situation: &Situation) -> Vec<Cause> {
    if situation.is_held_back_by_split() {
        return Vec::from_iter(deferred_size(situation));
    }
    let lacks_workload =
        situation.workload.is_none() && situation.owner().and_then(workload_kind).is_some();
    let is_moot = lacks_workload
        || !situation.inherit
        || situation.is_going()
        || situation.is_for_another_group()
        || situation.rollout == Rollout::Superseded;
    let Some(pod) = situation.model_pod().filter(|_| !is_moot) else { return Vec::new() };
    let mut causes = Vec::from_iter(invalid_size(situation));
    causes.extend(situation.workload.as_deref().and_then(|it| incomplete_gang(situation, it)));
    causes.extend(incomplete_job_set(situation));
    causes.extend(other_queue_of_a_job(situation));
    causes.extend(size_on_pod(situation, pod));
    causes.extend(misplaced_on_owners(situation));
    causes
}

fn invalid_size(situation: &Situation) -> Option<Cause> {
    let (owner, text) = situation.size_source().filter(|(_, text)| parse_count(text).is_none())?;
    let message = format!("{SIZE} is {text:?}, which is not a whole number from 0 to 2147483647");
    Some(Cause::new(owner, "InvalidMinMember", message, "correct it, or the size stays 1"))
}

fn deferred_size(situation: &Situation) -> Option<Cause> {
    let (owner, _) = situation.size_source().filter(|_| !situation.is_going())?;
    let message = format!(
        "{SIZE} takes effect when the JobSet next starts, since its Jobs have PodGroups of their own"
    );
    let advice = "to apply it now, create the JobSet again";
    Some(Cause::new(owner, "MinMemberDeferred", message, advice))
}

fn incomplete_job_set(situation: &Situation) -> Option<Cause> {
    let pods = situation.shortfall().filter(|_| situation.has_lasting_shortfall)?;
    Some(too_few_pods(situation.size_source()?.0, situation.size(), pods))
}

fn too_few_pods(about: &Meta, size: u32, pods: u32) -> Cause {
    let message = format!(
        "{SIZE} is {size}, but only {pods} pods run at once: the group cannot be scheduled"
    );
    let advice = format!("lower it to {pods}, or run {size} pods");
    Cause::new(about, "MinMemberAboveReplicas", message, advice)
}

fn other_queue_of_a_job(situation: &Situation) -> Option<Cause> {
    let jobs = situation.jobs().iter().map(|job| (&job.meta, &job.annotations));
    let pods = situation
        .members
        .iter()
        .filter(|_| situation.is_shared())
        .map(|pod| (&pod.meta, &pod.annotations));
    let mut asking =
        jobs.chain(pods).filter_map(|(meta, pairs)| Some((meta, queue_in(pairs)?))).peekable();
    asking.peek()?;
    let queue = match &situation.group {
        Some(group) => group.queue.clone().unwrap_or_else(|| DEFAULT_QUEUE.into()),
        None => next_queue(situation)?,
    };
    let (source, asked) = asking.find(|(_, asked)| **asked != queue)?;
    let message = format!(
        "{} {} asks for the queue {asked:?}, but the PodGroup that the Jobs share is in {queue:?}",
        source.resource.kind,
        source.name()
    );
    let advice = format!("set {} on the JobSet alone", keys::QUEUE_NAME);
    Some(Cause::new(source, "QueueConflict", message, advice))
}

fn incomplete_gang(situation: &Situation, workload: &Workload) -> Option<Cause> {
    let (size, about) = (situation.size(), &workload.meta);
    // A workload with 0 replicas is only starting or stopping, so it gets no Warning.
    if let Some(pods) = rollout::full_size(workload).filter(|pods| (1..size).contains(pods)) {
        return Some(too_few_pods(about, size, pods));
    }
    let kept = situation
        .group
        .as_ref()
        .filter(|_| situation.keeps_inheritance() && situation.size_source().is_none());
    if let Some((kept, pods)) = kept.map(|group| group.min_member).zip(rollout::full_size(workload))
        && (1..kept).contains(&pods)
    {
        let message = format!(
            "its PodGroup keeps the size {kept}, but only {pods} pods run at once, so a new pod cannot be scheduled"
        );
        let advice = "delete the PodGroup, so that it is recreated with a size that fits";
        return Some(Cause::new(about, "MinMemberAboveReplicas", message, advice));
    }
    // Only a CronJob's size is reported as too large. Any other owner's size may rightly count pods
    // outside this workload.
    let asked = situation.asked_size();
    if asked > size && situation.size_source().is_some_and(|(it, _)| it.resource == CRON_JOBS) {
        let message =
            format!("{SIZE} is {asked}, but only {size} pods run at once, so {size} is used");
        let advice = format!("lower it to {size}, or run {asked} pods");
        return Some(Cause::new(about, "MinMemberAboveReplicas", message, advice));
    }
    let advice = "create the StatefulSet again with spec.podManagementPolicy: Parallel";
    if workload.ordered_ready && asked > size && workload.replicas > Some(1) {
        let message = format!(
            "{SIZE} is {asked}, but OrderedReady starts pods one at a time, so the size is 1"
        );
        return Some(Cause::new(about, "MinMemberIgnored", message, advice));
    }
    if workload.ordered_ready && size > 1 {
        let fate = if situation.runs() { "could not start again" } else { "can never start" };
        let message = format!(
            "a gang of {size} {fate}, since OrderedReady creates the second pod only once \
             the first is ready"
        );
        return Some(Cause::new(about, "OrderedReadyGang", message, advice));
    }
    let pods = workload.replicas.filter(|_| situation.rollout == Rollout::Stalled)?;
    let message = format!(
        "the rollout has stopped at {pods} new pods and waits for one to be ready, but none can \
         start until all {size} pods of the gang exist"
    );
    Some(Cause::new(about, "RolloutStalled", message, rollout::advice(size)))
}

/// Reports a size annotation on a pod, where it has no effect.
///
/// A size that equals the owner's is harmless, and some operators copy annotations to their pods.
fn size_on_pod(situation: &Situation, pod: &Pod) -> Option<Cause> {
    let text = pod.annotations.get(SIZE)?;
    let present = situation.group.as_ref().map(|group| group.min_member);
    if parse_count(text).is_some_and(|size| size == situation.asked_size() || Some(size) == present)
    {
        return None;
    }
    // An unread owner may have the same size, and the owners of a running group are not read.
    if situation.lineage.gap.is_some() || (situation.runs() && situation.workload.is_none()) {
        return None;
    }
    let message = format!("{SIZE} has no effect on a pod or its template");
    let owner = situation.owner().filter(|owner| !owner.is(PODS.resource));
    let advice = match (situation.author(), owner) {
        (_, Some(owner)) if situation.sources().next().is_none() => {
            let (kind, name) = (&owner.kind, &owner.name);
            let advice =
                format!("set it on {kind} {name}, and add that type to --podgroup-owner-kinds");
            return Some(Cause::new(&pod.meta, "OwnerKindNotListed", message, advice));
        }
        (Some(author), _) => {
            let (kind, name) = (author.resource.kind, author.name());
            let is_read = author.resource == DEPLOYMENTS
                || situation.sources().any(|(source, _)| source.uid == author.uid);
            let size = parse_count(text).filter(|size| *size > 1 && author.resource == DEPLOYMENTS);
            if let Some(size) = size {
                // The edit starts a rollout, which the default strategy would never finish.
                let strategy = rollout::advice(size);
                format!(
                    "move it to metadata.annotations of {kind} {name}, and in the same edit {strategy}"
                )
            } else if is_read {
                format!("move it to metadata.annotations of {kind} {name}")
            } else if author.resource == CRON_JOBS {
                format!("move it to spec.jobTemplate.metadata.annotations of {kind} {name}")
            } else {
                let listed = author.resource.qualified_name();
                format!("set it on {kind} {name}, with {listed} in --podgroup-owner-kinds")
            }
        }
        (None, _) => format!("set it on a workload, or name a PodGroup in {}", keys::GROUP_NAME),
    };
    Some(Cause::new(&pod.meta, "AnnotationMisplaced", message, advice))
}

fn misplaced_on_owners(situation: &Situation) -> impl Iterator<Item = Cause> {
    // If pods have different roles, the group's limit may have come from a pod that is gone.
    let has_limit = !situation.follows_newest_pod()
        && situation.group.as_ref().is_some_and(|group| group.network_topology.is_some());
    let keys = [keys::TOPOLOGY_MODE, keys::TOPOLOGY_HIGHEST_TIER, keys::GROUP_NAME];
    keys.into_iter().filter(move |key| !has_limit || *key == keys::GROUP_NAME).filter_map(|key| {
        // A Job's pod template is not cached, so a JobSet's Job is checked only once it has a pod.
        let is_judged = |owner: &Meta| {
            let home = GroupId::owned_by(owner);
            owner.resource != JOBS.resource
                || !situation.is_shared()
                || situation.members.iter().any(|pod| home.is_home_of(pod))
        };
        let mut sources = situation.sources().filter(|(meta, _)| is_judged(meta));
        let (owner, value) = sources.find_map(|(meta, pairs)| Some((meta, pairs.get(key)?)))?;
        if value.is_empty() || situation.members.iter().any(|pod| pod.annotations.has(key, value)) {
            return None;
        }
        let message = format!("{key} has no effect here, because it is read only from pods");
        let advice = "move it to metadata.annotations of the pod template";
        Some(Cause {
            misplaced: Some(key),
            ..Cause::new(owner, "AnnotationMisplaced", message, advice)
        })
    })
}
