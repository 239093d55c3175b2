//! Reports what remains after a step: why the Job is still waiting, and what will happen later.

use std::collections::BTreeSet;

use controllers_framework::Plan;
use jiff::Timestamp;

use super::{
    ledger::Ledger,
    machine::{MOST_CREATIONS_PER_STEP, Step},
    policies::{Action, Raised},
    situation::Situation,
};
use crate::api::{GroupPhase, Job, Queue};

pub(super) const DEAD_END: &str = "DependencyFailed";

/// Adds Warnings that say why a Job is waiting. Call this only if the Job is not stopping. Unlike
/// obstacles, these problems do not keep the controller from creating objects.
pub(super) fn warn_of_waits(
    Situation { job, group, .. }: &Situation,
    step: &Step,
    queue: Option<&Queue>,
    plan: &mut Plan,
) {
    if let Some(complaint) = group.as_ref().and_then(|group| group.complaint.as_ref()) {
        plan.warn(&job.meta, "PodGroupPending", format!("its PodGroup is {complaint}"));
    }
    let is_placed = group
        .as_ref()
        .is_some_and(|it| matches!(it.phase, GroupPhase::Running | GroupPhase::Completed));
    if queue.is_some_and(Queue::is_closed_or_closing) && !is_placed {
        let message = format!("its queue {} is closed, so its pods are not placed", job.spec.queue);
        plan.warn(&job.meta, "QueueClosed", message);
    }
    if let Some(dead_end) = &step.dead_end {
        plan.warn(&job.meta, DEAD_END, format!("its {dead_end}"));
    }
}

/// Adds forecasts for the `plan` command. `created` is the number of pods that the step creates, or
/// `None` if some pods cannot be built.
pub(super) fn forecast(
    Situation { job, .. }: &Situation,
    step: &Step,
    created: Option<usize>,
    plan: &mut Plan,
) {
    let is_cut_short = |created| created < step.missing.len() || created == MOST_CREATIONS_PER_STEP;
    if let Some(created) = created.filter(|created| is_cut_short(*created)) {
        let message = format!("after these {created} pods, any that are still missing are created");
        plan.forecast(&job.meta, message);
    }
    let ends = step.draft.status.phase().is_final() && !job.status.phase().is_final();
    if let Some(seconds) = job.spec.ttl_seconds_after_finished.filter(|_| ends) {
        let message = format!(
            "gc deletes it with its pods {seconds} s after this, when its time to live is over"
        );
        plan.forecast(&job.meta, message);
    }
    for (due, action, cause) in timeouts(job, &step.draft.ledger) {
        plan.forecast(&job.meta, format!("{action:?} is due at {due}, since {cause}"));
    }
}

/// Returns the due time, action and cause of the running timers, soonest first. Only the earliest
/// timer for each pair of event and action is included.
pub(super) fn timeouts(job: &Job, ledger: &Ledger) -> Vec<(Timestamp, Action, String)> {
    let mut timers = Vec::from_iter(ledger.timers.iter().map(|(key, timer)| (*timer, *key)));
    timers.sort();
    let mut kinds = BTreeSet::new();
    timers.retain(|(timer, (event, _))| kinds.insert((*event, timer.action)));
    let cause = |(event, slot)| Raised { event, slot, progress: None }.describe(job);
    timers.into_iter().map(|(timer, key)| (timer.due, timer.action, cause(key))).collect()
}
