//! Compares a Job's pods with its ledger, and raises events for the differences.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use shared_informers::records::{Pod, PodPhase, Progress};

use super::{
    keys::{JOB_VERSION, is_marked},
    ledger::{Ledger, PodState, Slot},
    policies::{Event, Raised},
    situation::Situation,
};
use crate::api::Job;

/// The tolerance for comparing a container's finish time, which comes from the node's clock, with a
/// deletion time, which comes from the API server's.
const CLOCK_SKEW_SECONDS: i64 = 1;

/// The pods of a Job that exist now, and what has changed since the ledger was stored.
#[derive(Default)]
pub(super) struct Roster {
    /// The pods that have a slot in the current spec.
    pub(super) members: BTreeMap<Slot, Member>,
    /// The Job's other pods, such as those left over from scaling down.
    pub(super) surplus: Vec<Member>,
    /// The slots whose pod name is still in use, by a ghost or by a pod of an earlier Job.
    pub(super) blocked: BTreeSet<Slot>,
    /// The number of ghosts that had not succeeded. See [`Situation::ghosts`].
    pub(super) ghosts: u32,
    /// The slots whose pods disappeared without succeeding since the ledger was stored.
    pub(super) lost: BTreeSet<Slot>,
    /// Whether the stored ledger has a pod that somebody else is deleting.
    pub(super) had_leavers: bool,
    pub(super) raised: Vec<Raised>,
    /// Whether the ledger changes in a way that a stale store could also explain.
    pub(super) is_doubtful: bool,
}

pub(super) struct Member {
    pub(super) pod: Arc<Pod>,
    pub(super) progress: Arc<Progress>,
    /// Whether the controller has decided to delete the pod.
    pub(super) is_doomed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Mode {
    /// The Job is stopping or has stopped, so none of its pods should run.
    pub(super) is_stopping: bool,
    /// The Job has no usable ledger, so its pods are recorded as they are found.
    pub(super) is_adopting: bool,
}

impl Member {
    pub(super) fn is_leaving(&self) -> bool {
        self.is_doomed || self.pod.meta.terminating
    }

    pub(super) fn is_staying_in(&self, phase: PodPhase) -> bool {
        self.progress.phase == phase && !self.is_leaving()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.is_staying_in(PodPhase::Running) && self.progress.containers_ready
    }
}

impl Roster {
    /// Builds the roster, and updates the pod states in `ledger` to match.
    pub(super) fn take(situation: &Situation, ledger: &mut Ledger, mode: Mode) -> Self {
        let Situation { job, pods, ghosts, .. } = situation;
        let (mut roster, slots) = (Self::default(), Slots::of(job));
        let is_wanted = |slot: &Slot| slot.index < job.spec.tasks[slot.task].replicas;
        let mut recorded = std::mem::take(&mut ledger.pods);
        recorded.retain(|slot, _| is_wanted(slot));
        roster.had_leavers = recorded.values().any(|state| *state == PodState::Leaving);

        for slot in ghosts.iter().filter_map(|name| slots.find(name)) {
            ledger.pods.extend(recorded.remove_entry(&slot));
            roster.blocked.insert(slot);
            roster.ghosts += u32::from(!ledger.has_succeeded(slot));
        }
        for pod in pods {
            let slot = slots.find(pod.meta.name());
            if !job.controls(pod.owner.as_deref()) {
                roster.blocked.extend(slot);
                continue;
            }
            let is_doomed = is_marked(pod) || (mode.is_stopping && !pod.finished);
            let progress = pod.progress.clone().unwrap_or_default();
            let mut member = Member { pod: pod.clone(), progress, is_doomed };
            let Some(slot) = slot.filter(is_wanted) else {
                member.is_doomed |= slot.is_some() && !mode.is_stopping;
                roster.surplus.push(member);
                continue;
            };
            let before = recorded.remove(&slot);
            let state = state_of(&mut member, before, situation, mode);
            roster.is_doubtful |= state != before && before != Some(PodState::Live);
            if state != before && !is_older(pod, job) {
                roster.raise_end(slot, state, Some(member.progress.clone()));
            }
            ledger.pods.extend(state.map(|state| (slot, state)));
            roster.members.insert(slot, member);
        }
        for (slot, before) in recorded {
            roster.note_absence(slot, before, situation, ledger);
        }
        roster.keep_one_completion_per_task(job, ledger);
        roster
    }

    fn raise_end(&mut self, slot: Slot, state: Option<PodState>, progress: Option<Arc<Progress>>) {
        let event = match state {
            Some(PodState::Succeeded) => Event::TaskCompleted,
            Some(PodState::Failed) => Event::PodFailed,
            _ => return,
        };
        self.raised.push(Raised { event, slot: Some(slot), progress });
    }

    fn note_absence(
        &mut self,
        slot: Slot,
        before: PodState,
        Situation { job, departures, .. }: &Situation,
        ledger: &mut Ledger,
    ) {
        if before == PodState::Succeeded {
            ledger.pods.insert(slot, before);
            return;
        }
        self.is_doubtful = true;
        self.lost.insert(slot);
        let departure = departures.get(&*job.pod_name(&job.spec.tasks[slot.task], slot.index));
        // A late watch event may be about the pod of an earlier Job with the same name.
        let departure = departure.filter(|departure| job.controls(departure.owner.as_deref()));
        if matches!(before, PodState::Earlier | PodState::Removing)
            || departure.is_some_and(|departure| departure.is_marked)
        {
            return;
        }
        let progress = departure.map(|departure| departure.progress.clone());
        let raised = |event| Raised { event, slot: Some(slot), progress: progress.clone() };
        let event = match progress.as_deref().and_then(|it| own_end(it, Some(before))) {
            // If a timer is already running for the failure, the deletion raises no second event.
            _ if before == PodState::Failed => {
                let waits = ledger.timers.contains_key(&(Event::PodFailed, Some(slot)));
                (!waits).then_some(Event::PodEvicted)
            }
            Some(PodState::Succeeded) => {
                ledger.pods.insert(slot, PodState::Succeeded);
                Some(Event::TaskCompleted)
            }
            Some(_) if raised(Event::PodFailed).reaction(&job.spec).is_some() => {
                Some(Event::PodFailed)
            }
            _ => Some(Event::PodEvicted),
        };
        self.raised.extend(event.map(raised));
    }

    /// Every newly succeeded pod has raised `TaskCompleted`. This keeps only the latest of those
    /// events for each task, and only if all pods of the task have succeeded.
    fn keep_one_completion_per_task(&mut self, job: &Job, ledger: &Ledger) {
        self.raised.sort_by_key(|raised| std::cmp::Reverse(raised.finished_at()));
        let mut judged = BTreeSet::new();
        self.raised.retain(|raised| match (raised.event, raised.slot) {
            (Event::TaskCompleted, Some(Slot { task, .. })) => {
                judged.insert(task)
                    && ledger.successes(task).count() == job.spec.tasks[task].replicas as usize
            }
            _ => true,
        });
    }

    pub(super) fn of_task(&self, task: usize) -> impl Iterator<Item = (&Slot, &Member)> {
        self.members.range(Slot::all_of(task))
    }

    /// Returns a task's pods that have not finished and are not being deleted.
    pub(super) fn live<'a>(
        &'a self,
        ledger: &'a Ledger,
        task: usize,
    ) -> impl Iterator<Item = (&'a Slot, &'a Member)> {
        self.of_task(task).filter(|(slot, _)| ledger.pods.get(slot) == Some(&PodState::Live))
    }

    /// Adds up the container restarts of a task's live pods.
    pub(super) fn restarts(&self, ledger: &Ledger, task: usize) -> u32 {
        let each = self.live(ledger, task).map(|(_, member)| member.progress.restarts);
        each.fold(0, u32::saturating_add)
    }
}

/// Returns the new ledger state of an existing pod. Also dooms the pod if an earlier action should
/// have deleted it.
fn state_of(
    member: &mut Member,
    before: Option<PodState>,
    Situation { job, departures, .. }: &Situation,
    mode: Mode,
) -> Option<PodState> {
    let pod = &member.pod;
    let is_older = is_older(pod, job);
    let is_left_over = is_older && before.is_none() && !mode.is_adopting;
    member.is_doomed |= is_left_over && !mode.is_stopping;
    if member.is_doomed || (is_left_over && pod.meta.terminating) {
        // The pod succeeded after it was marked but before it was deleted. Record the success, so
        // that a resume does not run it again.
        let was_quicker = mode.is_stopping
            && !pod.meta.terminating
            && member.progress.phase == PodPhase::Succeeded;
        return (was_quicker || before == Some(PodState::Succeeded)).then_some(PodState::Succeeded);
    }
    if before == Some(PodState::Removing) {
        member.is_doomed = true;
        return before;
    }
    let is_settled = matches!(before, Some(PodState::Succeeded | PodState::Failed));
    if pod.meta.terminating && is_settled {
        return before;
    }
    let departure = departures.get(pod.meta.name()).filter(|known| known.uid == pod.meta.uid);
    let progress = departure.map_or(&member.progress, |departure| &departure.progress);
    Some(match own_end(progress, before) {
        Some(PodState::Succeeded) => PodState::Succeeded,
        _ if is_older => PodState::Earlier,
        Some(end) => end,
        None if pod.meta.terminating => PodState::Leaving,
        None => PodState::Live,
    })
}

fn is_older(pod: &Pod, job: &Job) -> bool {
    let version = pod.annotations.get(JOB_VERSION).and_then(|version| version.parse().ok());
    version.unwrap_or(0) < job.status.version
}

/// Returns `Succeeded` or `Failed` if the pod finished before its deletion began.
fn own_end(progress: &Progress, before: Option<PodState>) -> Option<PodState> {
    let end = match progress.phase {
        PodPhase::Succeeded => PodState::Succeeded,
        PodPhase::Failed => PodState::Failed,
        _ => return None,
    };
    let Some(deletion) = progress.deletion else { return Some(end) };
    let finished = progress.finished_at.map(|time| time.as_second());
    let began = deletion.began_at.as_second();
    let was_first = if deletion.is_graceful {
        // The API server thought that the pod was running, but the kubelet may have reported late.
        finished.is_some_and(|finished| finished + CLOCK_SKEW_SECONDS < began)
    } else {
        let was_disrupted =
            |finished| progress.disrupted_at.is_some_and(|at| at.as_second() <= finished);
        before != Some(PodState::Leaving)
            && finished.is_none_or(|it| it <= began + CLOCK_SKEW_SECONDS && !was_disrupted(it))
    };
    was_first.then_some(end)
}

/// Finds a pod's slot from its name, as Volcano does.
struct Slots<'a> {
    job: &'a str,
    tasks: HashMap<&'a str, usize>,
}

impl<'a> Slots<'a> {
    fn of(job: &'a Job) -> Self {
        Self { job: job.meta.name(), tasks: job.spec.positions() }
    }

    fn find(&self, pod: &str) -> Option<Slot> {
        let (task, digits) = pod.strip_prefix(self.job)?.strip_prefix('-')?.rsplit_once('-')?;
        let index = digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))?;
        Some(Slot { task: *self.tasks.get(task)?, index })
    }
}
