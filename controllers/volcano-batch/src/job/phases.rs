//! Counts a Job's pods, and makes the phase transitions that follow from those counts.

use std::collections::BTreeMap;

use shared_informers::records::PodPhase;

use super::{
    ledger::{Ledger, Slot},
    policies::{Event, Raised},
    roster::Roster,
};
use crate::api::{Counts, Job, Phase, Spec, Status, TaskCounts};

/// The next phase, with its reason and message. `None` keeps the current reason and message.
pub(super) type Transition = (Phase, Option<(&'static str, String)>);

/// Whether the Job is stopping or has stopped, so that none of its pods should run.
pub(super) fn is_stopping(status: &Status, spec: &Spec) -> bool {
    match status.phase() {
        Phase::Pending | Phase::Running => false,
        Phase::Restarting => is_out_of_retries(status, spec),
        _ => true,
    }
}

pub(super) fn is_out_of_retries(status: &Status, spec: &Spec) -> bool {
    status.retry_count >= retry_limit(spec)
}

pub(super) fn retry_limit(spec: &Spec) -> u32 {
    spec.max_retry.max(1)
}

/// Whether the Job has finished and all its pods have stopped. Such a status is never rewritten.
pub(super) fn is_frozen(status: &Status) -> bool {
    status.phase().is_final() && status.counts.is_still()
}

pub(super) fn recount(status: &mut Status, spec: &Spec, roster: &Roster, ledger: &Ledger) {
    let surplus = roster.surplus.iter().filter(|member| member.is_leaving()).count();
    status.counts = Counts { terminating: roster.ghosts + surplus as u32, ..Counts::default() };
    status.task_status_count = BTreeMap::new();
    for task in 0..spec.tasks.len() {
        ledger.successes(task).for_each(|slot| add_pod(status, spec, slot, PodPhase::Succeeded));
    }
    for (slot, member) in roster.members.iter().filter(|(slot, _)| !ledger.has_succeeded(**slot)) {
        if member.is_leaving() {
            status.counts.terminating += 1;
        } else {
            add_pod(status, spec, *slot, member.progress.phase);
        }
    }
}

pub(super) fn add_pod(status: &mut Status, spec: &Spec, slot: Slot, phase: PodPhase) {
    let counts = &mut status.counts;
    let (count, name) = match phase {
        PodPhase::Pending => (&mut counts.pending, "Pending"),
        PodPhase::Running => (&mut counts.running, "Running"),
        PodPhase::Succeeded => (&mut counts.succeeded, "Succeeded"),
        PodPhase::Failed => (&mut counts.failed, "Failed"),
        PodPhase::Unknown => (&mut counts.unknown, "Unknown"),
    };
    *count += 1;
    let TaskCounts { phase } =
        status.task_status_count.entry(spec.tasks[slot.task].name.clone()).or_default();
    *phase.entry(name.into()).or_default() += 1;
}

/// Returns the next phase, if the pod counts require a transition. It never skips a phase, because
/// clients that watch Jobs rely on seeing each one.
pub(super) fn advance(
    job: &Job,
    status: &Status,
    roster: &Roster,
    ledger: &Ledger,
) -> Option<Transition> {
    let (spec, counts) = (&job.spec, &status.counts);
    let Some(phase) = status.state.phase else { return Some((Phase::Pending, None)) };
    let once_still = |next| counts.is_still().then_some((next, None));
    match phase {
        Phase::Pending => {
            let has_started =
                counts.running + counts.succeeded + counts.failed >= spec.min_available;
            has_started.then(|| (Phase::Running, Some(("", String::new()))))
        }
        Phase::Running => after_running(job, counts, roster, ledger),
        Phase::Restarting if is_out_of_retries(status, spec) => {
            let tries = format!("all {} tries are used up", status.retry_count);
            let message = match status.state.message.as_str() {
                "" => tries,
                cause => format!("{cause}, and {tries}"),
            };
            Some((Phase::Failed, Some(("MaxRetryReached", message))))
        }
        Phase::Restarting => {
            let has_room = spec.replicas().saturating_sub(counts.terminating) >= spec.min_available;
            (has_room && !ledger.notes.teardown).then_some((Phase::Pending, None))
        }
        Phase::Aborting => once_still(Phase::Aborted),
        Phase::Completing => once_still(Phase::Completed),
        Phase::Terminating => once_still(Phase::Terminated),
        Phase::Aborted | Phase::Completed | Phase::Terminated | Phase::Failed => None,
    }
}

fn after_running(
    job: &Job,
    counts: &Counts,
    roster: &Roster,
    ledger: &Ledger,
) -> Option<Transition> {
    let (spec, replicas, succeeded) = (&job.spec, job.spec.replicas(), counts.succeeded);
    let completed = |reason| {
        let message = format!("{succeeded} of its {replicas} pods succeeded");
        Some((Phase::Completed, Some((reason, message))))
    };
    if replicas == 0 {
        return None;
    }
    if spec.min_success.is_some_and(|enough| succeeded >= enough) {
        return completed("MinSuccessReached");
    }
    if succeeded + counts.failed < replicas {
        let is_waiting = counts.pending > replicas.saturating_sub(spec.min_available);
        return is_waiting.then_some((Phase::Pending, None));
    }

    let falls_short =
        |task: &usize| ledger.successes(*task).count() < spec.tasks[*task].minimum() as usize;
    let short_task = (0..spec.tasks.len()).find(falls_short).filter(|_| spec.has_task_minimums());
    let needed = spec.min_success.unwrap_or(spec.min_available);
    let mut message = match short_task.map(|task| &spec.tasks[task]) {
        Some(task) => {
            format!("fewer than {} pods of the task {} succeeded", task.minimum(), task.name)
        }
        None if succeeded < needed => format!("fewer than {needed} pods succeeded"),
        None => return completed("PodsSucceeded"),
    };
    let failed = roster.members.iter().filter(|(slot, member)| {
        member.progress.phase == PodPhase::Failed && short_task.is_none_or(|task| task == slot.task)
    });
    if let Some((slot, first)) = failed.min_by_key(|(_, member)| member.progress.finished_at) {
        let progress = Some(first.progress.clone());
        let failure = Raised { event: Event::PodFailed, slot: Some(*slot), progress };
        message = format!("{message}: {}", failure.describe(job));
    }
    Some((Phase::Failed, Some(("PodFailed", message))))
}
