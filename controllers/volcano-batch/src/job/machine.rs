//! The state machine of a Job: a pure function from a [`Situation`] to the next [`Step`].

use std::{sync::Arc, time::Duration};

use shared_informers::records::Pod;

use super::{
    actions::Machine,
    dependencies,
    draft::Draft,
    gang,
    keys::is_marked,
    ledger::{Ledger, Slot},
    phases, plugins,
    roster::{Member, Mode, Roster},
    situation::Situation,
};
use crate::api::{Command, GroupSpec, time_between};

/// Limits pod creations, so that a failure or a Command does not have to wait until all pods of a
/// large Job exist.
pub(super) const MOST_CREATIONS_PER_STEP: usize = 500;

/// Everything that one reconcile of a Job should do.
pub(super) struct Step {
    pub(super) draft: Draft,
    /// Why the status changes, if it does.
    pub(super) why: String,
    /// The messages of `ExecuteAction` Events.
    pub(super) announcements: Vec<String>,
    pub(super) upkeep: Upkeep,
    /// The pods to delete once the status is stored, each with the reason.
    pub(super) doomed: Vec<(Arc<Pod>, String)>,
    /// The pods to create once the status is stored.
    pub(super) missing: Vec<Slot>,
    /// The Commands to delete once the status is stored, each with its outcome.
    pub(super) spent: Vec<(Arc<Command>, &'static str)>,
    /// Whether cached data is enough for this step. If not, the step must be decided again from
    /// live reads.
    pub(super) is_routine: bool,
    /// Whether an unfinished pod is not ready. It may be waiting for a missing ConfigMap.
    pub(super) has_unready_pod: bool,
    /// Describes a task that cannot start unless a user intervenes, if there is one.
    pub(super) dead_end: Option<String>,
    pub(super) recheck: Option<Duration>,
}

/// What to do with the PodGroup and the plugins' objects before the status is stored.
#[derive(Debug, PartialEq)]
pub(super) enum Upkeep {
    Nothing,
    Provide(GroupSpec),
    Remove,
}

pub(super) fn step(situation: &Situation) -> Step {
    let Situation { job, now, .. } = situation;
    let (spec, stored) = (&*job.spec, Ledger::read(&job.status, &job.spec));
    let is_stopping = phases::is_stopping(&job.status, spec);
    let mode = Mode { is_stopping, is_adopting: stored.is_none() };
    let mut ledger = stored.unwrap_or_default();
    let roster = Roster::take(situation, &mut ledger, mode);

    let mut machine = Machine::new(situation, ledger, roster);
    let wanted = (!is_stopping).then(|| machine.react(mode));
    let spent = machine.obey_commands();
    machine.recount();
    if !machine.has_acted {
        machine.advance();
    }

    let upkeep = upkeep(&machine, wanted);
    let missing = if let Upkeep::Provide(_) = upkeep { missing(&machine) } else { Vec::new() };
    let doomed = doomed(&machine);
    let why = why_written(&machine, mode);
    let Machine { mut status, ledger, roster, announcements, is_doubtful, .. } = machine;
    if !is_stopping {
        status.min_available = spec.min_available;
    }
    let ends = status.phase().is_final() && status.phase() != job.status.phase();
    // A frozen Job's status is never written, so stale pod data does no harm.
    let is_doubtful = is_doubtful || (roster.is_doubtful && !phases::is_frozen(&job.status));
    let dead_end = dependencies::waits(spec, &roster, &ledger)
        .find(|wait| wait.is_hopeless && !phases::is_stopping(&status, spec))
        .map(|wait| wait.to_string());
    Step {
        is_routine: !(is_doubtful || ends || upkeep == Upkeep::Remove)
            && doomed.is_empty()
            && spent.is_empty(),
        has_unready_pod: (roster.members.values())
            .any(|it| !(it.is_ready() || it.is_leaving() || it.pod.finished)),
        dead_end,
        recheck: ledger.timers.values().map(|timer| time_between(*now, timer.due)).min(),
        draft: Draft { status, ledger },
        why,
        announcements,
        upkeep,
        doomed,
        missing,
        spent,
    }
}

fn upkeep(machine: &Machine<'_>, wanted: Option<GroupSpec>) -> Upkeep {
    let Machine { situation: Situation { job, group, .. }, status, ledger, .. } = machine;
    let has_leftovers = || group.is_some() || plugins::are_set_up(status);
    if phases::is_frozen(status) && !phases::is_frozen(&job.status) {
        // This is the last status write, so the objects must be removed before it.
        return if ledger.notes.teardown || has_leftovers() {
            Upkeep::Remove
        } else {
            Upkeep::Nothing
        };
    }
    match wanted {
        // Store the action first. A later step deletes the objects.
        _ if machine.has_acted || status.version != job.status.version => Upkeep::Nothing,
        _ if ledger.notes.teardown => Upkeep::Remove,
        Some(wanted) => Upkeep::Provide(wanted),
        None if has_leftovers() => Upkeep::Remove,
        None => Upkeep::Nothing,
    }
}

/// Returns the pods to create. The tasks share the limit evenly, so that a task whose pods are
/// rejected does not block the others.
fn missing(machine: &Machine<'_>) -> Vec<Slot> {
    let Machine { situation: Situation { job, group, .. }, ledger, roster, .. } = machine;
    let Some(group) = group.as_ref().filter(|group| !group.meta.terminating) else {
        return Vec::new();
    };
    let is_free = |slot: &Slot| {
        !(roster.members.contains_key(slot)
            || roster.blocked.contains(slot)
            || ledger.has_succeeded(*slot))
    };
    let mut missing = Vec::new();
    for (position, task) in job.spec.tasks.iter().enumerate() {
        // Raising the minimums for a released task sends the PodGroup back to Pending, so this
        // task's pods must not wait for admission.
        let was_just_released = ledger.notes.settling && ledger.released.contains(&position);
        if was_just_released
            || (group.is_admitted() && gang::is_released(&job.spec, ledger, position))
        {
            let slots = (0..task.replicas).map(|index| Slot { task: position, index });
            missing.extend(slots.filter(is_free).take(MOST_CREATIONS_PER_STEP).enumerate());
        }
    }
    missing.sort_unstable();
    missing.truncate(MOST_CREATIONS_PER_STEP);
    missing.sort_unstable_by_key(|(_, slot)| *slot);
    missing.into_iter().map(|(_, slot)| slot).collect()
}

fn doomed(machine: &Machine<'_>) -> Vec<(Arc<Pod>, String)> {
    let Machine { situation: Situation { job, .. }, status, roster, .. } = machine;
    let goes_on = status.version == job.status.version && !phases::is_stopping(status, &job.spec);
    let members = roster.members.values().map(|member| (member, false));
    let all = members.chain(roster.surplus.iter().map(|member| (member, true)));
    let with_reason = |(Member { pod, .. }, is_surplus): (&Member, bool)| {
        let reason = if is_marked(pod) {
            "a job controller has marked it for deletion".into()
        } else if is_surplus && goes_on {
            "its task was scaled down".into()
        } else {
            describe("its Job", machine)
        };
        (pod.clone(), reason)
    };
    all.filter(|(it, _)| it.is_doomed && !it.pod.meta.terminating).map(with_reason).collect()
}

fn why_written(machine: &Machine<'_>, mode: Mode) -> String {
    let Machine { situation: Situation { job, .. }, status, announcements, .. } = machine;
    if !announcements.is_empty() {
        announcements.join("; ")
    } else if status.state.phase != job.status.state.phase {
        describe("it", machine)
    } else if mode.is_adopting {
        "its pods are recorded as they are".into()
    } else {
        "its pods have changed".into()
    }
}

fn describe(subject: &str, Machine { status, .. }: &Machine<'_>) -> String {
    match status.state.message.as_str() {
        "" => format!("{subject} is {:?}", status.phase()),
        message => format!("{subject} is {:?}: {message}", status.phase()),
    }
}
