//! Turns events, timers and Commands into actions, and applies those to the status and the ledger.

use std::sync::Arc;

use jiff::Timestamp;
use shared_informers::records::PodPhase;

use super::{
    gang,
    ledger::{Ledger, Notes, PodState, Slot, Timer},
    phases,
    policies::{Action, Event, Raised, Reaction},
    roster::{Member, Mode, Roster},
    situation::Situation,
};
use crate::api::{Command, GroupPhase, GroupSpec, Phase, Status, after, whole_seconds};

/// The limit on `ExecuteAction` Events per step. An action on the whole Job is always announced.
const MOST_ANNOUNCEMENTS: usize = 10;

/// The working state of one step of a Job, while the step is being computed.
pub(super) struct Machine<'a> {
    pub(super) situation: &'a Situation,
    pub(super) status: Status,
    pub(super) ledger: Ledger,
    pub(super) roster: Roster,
    pub(super) announcements: Vec<String>,
    pub(super) has_acted: bool,
    /// Whether a policy has reacted to something that a stale store could also explain.
    pub(super) is_doubtful: bool,
}

/// Which pods are kept when the whole Job is restarted or stopped.
#[derive(Clone, Copy, PartialEq)]
enum Spare {
    None,
    Finished,
}

impl<'a> Machine<'a> {
    pub(super) fn new(situation: &'a Situation, ledger: Ledger, roster: Roster) -> Self {
        let (status, announcements) = (situation.job.status.clone(), Vec::new());
        Self {
            situation,
            status,
            ledger,
            roster,
            announcements,
            has_acted: false,
            is_doubtful: false,
        }
    }

    /// Applies the policies to all new events. Returns the spec that the PodGroup should have.
    pub(super) fn react(&mut self, mode: Mode) -> GroupSpec {
        let Situation { job, priorities, .. } = self.situation;
        let has_released = gang::release(&job.spec, &self.roster, &mut self.ledger);
        let wanted = gang::group_spec(&job.spec, priorities, &self.roster, &self.ledger);
        self.cancel_timers();
        self.end_retry();

        let mut raised = std::mem::take(&mut self.roster.raised);
        // An eviction has no timestamp. It often causes other pods to fail, so it sorts just before
        // the first failure.
        let failures = raised.iter().filter(|raised| raised.event == Event::PodFailed);
        let first_failure = failures.filter_map(Raised::finished_at).min();
        raised.sort_by_key(|raised| {
            let time = raised.finished_at().filter(|_| raised.event != Event::PodEvicted);
            (time.or(first_failure).unwrap_or(Timestamp::MAX), raised.event, raised.slot)
        });
        raised.extend((0..job.spec.tasks.len()).filter_map(|task| self.task_failure(task)));
        raised.extend(self.pending_pods());
        raised.extend(self.partial_gang(&wanted, has_released, mode));

        self.fire_timers();
        for raised in raised {
            if let Some(reaction) =
                self.heeds(&raised).then(|| raised.reaction(&job.spec)).flatten()
            {
                self.follow_policy(&raised, reaction);
            }
        }
        wanted
    }

    /// Whether an event still matters after the actions that this step has taken.
    fn heeds(&self, raised: &Raised) -> bool {
        let is_restarted = |slot| self.ledger.pods.get(&slot) == Some(&PodState::Removing);
        self.status.version == self.situation.job.status.version
            && raised.slot.map_or(!self.has_acted, |slot| !is_restarted(slot))
    }

    fn live_members(&self, task: usize) -> impl Iterator<Item = (&Slot, &Member)> {
        self.roster.live(&self.ledger, task)
    }

    fn task_failure(&self, task: usize) -> Option<Raised> {
        let limit = self.situation.job.spec.tasks[task].restart_limit()?;
        let (slot, worst) = self.live_members(task).max_by_key(|(_, it)| it.progress.restarts)?;
        let key = |index| (Event::TaskFailed, Some(Slot { task, index }));
        let is_timed = self.ledger.timers.range(key(0)..=key(u32::MAX)).next().is_some();
        (self.roster.restarts(&self.ledger, task) >= limit && !is_timed)
            .then(|| raise(Event::TaskFailed, *slot, worst))
    }

    fn pending_pods(&self) -> impl Iterator<Item = Raised> {
        let all = (0..self.situation.job.spec.tasks.len()).flat_map(|task| self.live_members(task));
        all.filter(|(_, member)| member.progress.phase == PodPhase::Pending)
            .map(|(slot, member)| raise(Event::PodPending, *slot, member))
    }

    /// Raises `Unknown` if the PodGroup has entered that phase, unless this controller caused it.
    fn partial_gang(
        &mut self,
        wanted: &GroupSpec,
        has_released: bool,
        mode: Mode,
    ) -> Option<Raised> {
        let Situation { job, group, .. } = self.situation;
        let notes = &mut self.ledger.notes;
        let group = group.as_ref().filter(|_| !notes.teardown)?;
        let differs = (group.spec.min_member, &group.spec.min_task_member)
            != (wanted.min_member, &wanted.min_task_member);
        let is_muted = notes.settling || has_released || differs;
        notes.settling =
            differs || (is_muted && !gang::is_scheduled(&job.spec, wanted, &self.roster));

        let raised = Raised { event: Event::Unknown, slot: None, progress: None };
        let is_unknown = group.phase == GroupPhase::Unknown && raised.reaction(&job.spec).is_some();
        let was_unknown = std::mem::replace(&mut notes.group_unknown, is_unknown);
        self.is_doubtful |= was_unknown && !is_unknown;
        (is_unknown && !was_unknown && !is_muted && !mode.is_adopting).then_some(raised)
    }

    fn cancel_timers(&mut self) {
        let (Ledger { timers, pods, .. }, members) = (&mut self.ledger, &self.roster.members);
        let tasks = &self.situation.job.spec.tasks;
        timers.retain(|(event, slot), _| {
            let Some(slot) = slot else { return true };
            let is_in = |phase| members.get(slot).is_some_and(|member| member.is_staying_in(phase));
            let has_run = is_in(PodPhase::Running) || pods.get(slot) == Some(&PodState::Succeeded);
            slot.index < tasks[slot.task].replicas
                && match event {
                    Event::PodPending => is_in(PodPhase::Pending),
                    Event::PodFailed | Event::PodEvicted => !has_run,
                    _ => true,
                }
        });
    }

    fn fire_timers(&mut self) {
        let due = self.ledger.timers.iter().filter(|(_, timer)| timer.due <= self.situation.now);
        let mut due = Vec::from_iter(due.map(|(key, timer)| (*timer, *key)));
        due.sort();
        for (timer, key @ (event, slot)) in due {
            let member = slot.and_then(|slot| self.roster.members.get(&slot));
            let raised = Raised { event, slot, progress: member.map(|it| it.progress.clone()) };
            // The action of an earlier timer may have cancelled this timer.
            if self.ledger.timers.remove(&key).is_some() && self.heeds(&raised) {
                self.retry_or_stop(timer.action, &raised);
            }
        }
    }

    fn follow_policy(&mut self, raised: &Raised, Reaction { action, timeout }: Reaction) {
        let Some(timeout) = timeout else { return self.retry_or_stop(action, raised) };
        let key = (raised.event, raised.slot);
        if self.ledger.timers.contains_key(&key) {
            return;
        }
        // Round up to whole seconds, so that timers which start together share a ledger entry.
        let almost_a_second = std::time::Duration::from_millis(999);
        let due = whole_seconds(after(self.situation.now, timeout + almost_a_second));
        self.ledger.timers.insert(key, Timer { due, action });
        self.is_doubtful |= raised.event != Event::PodPending;
        // The message names no pod, because a Job's Events are rate-limited.
        let message = format!("{action:?} in {timeout:?}, for {}", raised.event.name());
        if self.announcements.len() < MOST_ANNOUNCEMENTS && !self.announcements.contains(&message) {
            self.announcements.push(message);
        }
    }

    /// Executes a policy's action.
    fn retry_or_stop(&mut self, mut action: Action, raised: &Raised) {
        let job = &self.situation.job;
        let (cause, mut spare) = (raised.describe(job), Spare::None);
        let mut message = format!("{action:?}, since {cause}");
        if self.use_retry(action, raised.slot) {
            message += &format!(" (try {} of {})", self.status.retry_count, job.spec.max_retry);
            // No pod will run again, so those that show what went wrong are kept.
            if phases::is_out_of_retries(&self.status, &job.spec) {
                (action, spare) = (Action::RestartJob, Spare::Finished);
            }
        }
        self.execute(action, raised.slot, spare);
        self.status.set_reason(raised.event.name(), &cause);
        if !action.is_targeted() || self.announcements.len() < MOST_ANNOUNCEMENTS {
            self.announcements.push(message);
        }
    }

    /// Executes the oldest Command that has an effect, unless a policy has just acted.
    ///
    /// Returns the Commands that can be deleted once this step is stored, each with its outcome.
    pub(super) fn obey_commands(&mut self) -> Vec<(Arc<Command>, &'static str)> {
        let (Situation { job, commands, .. }, mut spent) = (self.situation, Vec::new());
        for command in commands {
            if self.ledger.notes.commands.contains(&command.meta.uid) {
                spent.push((command.clone(), "was executed"));
                continue;
            }
            if self.has_acted {
                break;
            }
            let action = Action::named(&command.action).filter(|action| match action {
                Action::ResumeJob => {
                    matches!(self.status.phase(), Phase::Aborting | Phase::Aborted)
                }
                _ => !action.is_targeted() && !phases::is_stopping(&self.status, &job.spec),
            });
            // A Command without effect must be deleted before a later one is executed. Otherwise it
            // could take effect in the Job's new phase.
            let has_waiting = spent.iter().any(|(_, fate)| *fate != "was executed");
            let Some(action) = action else {
                spent.push((command.clone(), "has no effect on this Job now"));
                continue;
            };
            if has_waiting {
                break;
            }
            let executed = &mut self.ledger.notes.commands;
            executed.retain(|uid| commands.iter().any(|command| command.meta.uid == *uid));
            executed.push(command.meta.uid.clone());
            self.execute(action, None, Spare::None);
            let cause = format!("the Command {} asked for {action:?}", command.meta.name());
            self.status.set_reason("CommandIssued", &cause);
            self.announcements.push(cause);
            spent.push((command.clone(), "was executed"));
        }
        spent
    }

    fn execute(&mut self, action: Action, cause: Option<Slot>, spare: Spare) {
        let (phase, spare) = match action {
            Action::AbortJob => (Phase::Aborting, Spare::Finished),
            Action::TerminateJob => (Phase::Terminating, Spare::Finished),
            Action::CompleteJob => (Phase::Completing, Spare::Finished),
            Action::ResumeJob => (Phase::Restarting, Spare::Finished),
            _ => (Phase::Restarting, spare),
        };
        match cause.filter(|_| action.is_targeted()) {
            Some(cause) => self.kill_some(action, cause),
            None => self.kill_all(spare),
        }
        self.status.state.phase = Some(phase);
        (self.has_acted, self.is_doubtful) = (true, true);
    }

    /// Marks the pods of a partial restart for deletion. The Job keeps its version, its PodGroup
    /// and its plugins' objects.
    fn kill_some(&mut self, action: Action, cause: Slot) {
        let (first, last) = action.scope(&self.situation.job.spec, cause);
        let Ledger { pods, timers, notes, .. } = &mut self.ledger;
        pods.range_mut(first..=last).for_each(|(_, state)| *state = PodState::Removing);
        // Include pods that no longer exist, so that they raise no further event in this step.
        pods.extend(self.roster.lost.range(first..=last).map(|slot| (*slot, PodState::Removing)));
        self.roster.members.range_mut(first..=last).for_each(|(_, it)| it.is_doomed = true);
        for event in Event::OF_PODS {
            let same = timers.range((event, Some(first))..=(event, Some(last)));
            let same = same.filter(|(_, timer)| timer.action == action).map(|(key, _)| *key);
            Vec::from_iter(same).iter().for_each(|key| _ = timers.remove(key));
        }
        notes.settling = true;
    }

    /// Restarts or stops the whole Job by raising its version. From then on, a pod that is not in
    /// the ledger has an older version, and counts as a leftover.
    fn kill_all(&mut self, spare: Spare) {
        self.status.version = self.status.version.saturating_add(1);
        let Ledger { mut pods, notes: Notes { commands, .. }, .. } =
            std::mem::take(&mut self.ledger);
        let Roster { members, surplus, .. } = &mut self.roster;
        for member in members.values_mut().chain(surplus) {
            member.is_doomed |= spare == Spare::None || !member.pod.finished;
        }
        pods.retain(|slot, state| {
            if *state != PodState::Succeeded {
                *state = PodState::Earlier;
            }
            spare == Spare::Finished
                && (*state == PodState::Succeeded
                    || members.get(slot).is_some_and(|it| !it.is_leaving()))
        });
        let notes = Notes { commands, teardown: true, ..Notes::default() };
        self.ledger = Ledger { pods, notes, ..Ledger::default() };
    }

    pub(super) fn recount(&mut self) {
        phases::recount(&mut self.status, &self.situation.job.spec, &self.roster, &self.ledger);
    }

    /// Moves to the next phase if the pod counts require it.
    pub(super) fn advance(&mut self) {
        let job = &self.situation.job;
        let Some((phase, why)) = phases::advance(job, &self.status, &self.roster, &self.ledger)
        else {
            return;
        };
        if self.status.phase() == Phase::Running && phase.is_final() {
            self.kill_all(Spare::Finished);
            self.recount();
        }
        self.status.state.phase = Some(phase);
        if let Some((reason, message)) = why {
            self.status.set_reason(reason, &message);
        }
    }
}

fn raise(event: Event, slot: Slot, member: &Member) -> Raised {
    Raised { event, slot: Some(slot), progress: Some(member.progress.clone()) }
}
