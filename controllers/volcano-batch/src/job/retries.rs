//! Decides which restarts use up a retry.
//!
//! Losing one node can remove many pods, one after another. So a partial restart shares the retry
//! that is in progress. Each pod can share it only once, or a failing pod would restart forever.

use shared_informers::records::PodPhase;

use super::{actions::Machine, ledger::Slot, policies::Action, roster::Member};

impl Machine<'_> {
    /// Ends the retry in progress once its pods have started again and no other pod is being
    /// deleted.
    pub(super) fn end_retry(&mut self) {
        let tasks = &self.situation.job.spec.tasks;
        let has_started = |it: &Member| !it.is_leaving() && it.progress.phase != PodPhase::Pending;
        let is_back = |slot: &Slot| {
            slot.index >= tasks[slot.task].replicas
                || self.ledger.has_succeeded(*slot)
                || self.roster.members.get(slot).is_some_and(has_started)
        };
        if !self.roster.had_leavers && self.ledger.restarted.iter().all(is_back) {
            self.ledger.restarted.clear();
        }
    }

    /// Counts a policy's action. Returns whether it used up a retry.
    pub(super) fn use_retry(&mut self, action: Action, cause: Option<Slot>) -> bool {
        let (job, restarted) = (&self.situation.job, &mut self.ledger.restarted);
        let cause = cause.filter(|_| action.is_targeted());
        let is_new = cause.map_or(action == Action::RestartJob, |cause| {
            restarted.is_empty() || restarted.contains(&cause)
        });
        // Events that are found in the same step may have one cause, so they cost one retry.
        let is_used = is_new && self.status.retry_count == job.status.retry_count;
        if is_used {
            self.status.retry_count = self.status.retry_count.saturating_add(1);
            restarted.clear();
        }
        if let Some(cause) = cause {
            // Record only pods that exist or were just lost, because an invalid Job may specify
            // billions of replicas.
            let (first, last) = action.scope(&job.spec, cause);
            let present = self.roster.members.range(first..=last).map(|(slot, _)| slot);
            restarted.extend(present.chain(self.roster.lost.range(first..=last)).chain([&cause]));
        }
        is_used
    }
}
