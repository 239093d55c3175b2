//! Forecasts for the `plan` command: how an owner's next group would differ from its current one.

use controllers_framework::Plan;
use shared_informers::Text;

use super::{
    contents::{Contents, parse_count},
    membership::workload_kind,
    queues::{DEFAULT_QUEUE, QueueState},
    rollout::Rollout,
    situation::Situation,
    stores::job_set_of,
};
use crate::kinds::{POD_GROUPS, keys};

/// Returns the queue of the owner's next group, or `None` if there will be no such group or the
/// owner is unknown.
pub(super) fn next_queue(situation: &Situation) -> Option<Text> {
    let has_next = match situation.owner() {
        Some(owner) => situation.workload.is_some() || workload_kind(owner).is_none(),
        None => situation.group.is_none(),
    };
    let is_moot = situation.is_going()
        || situation.is_for_another_group()
        || situation.group_of_former_job_set.is_some()
        || situation.lineage.gap.is_some()
        || situation.rollout == Rollout::Superseded;
    let pod = situation.model_pod().filter(|_| has_next && !is_moot)?;
    let contents = Contents::new(pod, situation, &mut Plan::default());
    Some(contents.queue().cloned().unwrap_or_else(|| DEFAULT_QUEUE.into()))
}

/// Adds forecasts to `plan`, but none for a change that `plan` already contains.
///
/// `state` is the state of the [next queue](next_queue), or `None` if the queue's name is too long.
pub(super) fn forecast(
    situation: &Situation,
    queue: &Text,
    state: Option<QueueState>,
    plan: &mut Plan,
) {
    let (workload, group) = (situation.workload.as_deref(), situation.group.as_deref());
    let owners = workload.map(|it| &it.meta).or(group.map(|it| &it.meta));
    let Some(about) = owners.or(situation.model_pod().map(|pod| &pod.meta)) else { return };
    match state.map(QueueState::refusal) {
        None => {
            let message = "its next PodGroup would not be created, since the queue name is longer \
                           than 253 characters";
            return plan.forecast(about, message);
        }
        Some(Some((_, fault))) => plan.forecast(
            about,
            format!("its next PodGroup would be refused, since the queue {queue:?} {fault}"),
        ),
        Some(None) => {}
    }
    let Some(group) = group else { return };
    let update = plan.changes().find(|change| change.resource() == POD_GROUPS.resource);
    let update = update.map(|change| change.body()).unwrap_or_default();
    let present = group.queue.as_deref().unwrap_or(DEFAULT_QUEUE);
    if *queue != present && update["spec"]["queue"].is_null() {
        let message = format!("its next PodGroup would be in the queue {queue:?}, not {present:?}");
        plan.forecast(about, message);
    }
    let (size, present) = (situation.size(), group.min_member);
    let of_job_set =
        workload.and_then(job_set_of).and(situation.lineage.find(keys::GROUP_MIN_MEMBER));
    if let Some((_, text)) = of_job_set {
        let size = parse_count(text).unwrap_or(1);
        let message =
            format!("when its JobSet next starts, the Jobs would share a PodGroup of {size}");
        plan.forecast(about, message);
    } else if size != present && update["spec"]["minMember"].is_null() {
        let message = format!("its next PodGroup would have a minMember of {size}, not {present}");
        plan.forecast(about, message);
    }
}
