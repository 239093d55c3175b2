//! A Job's next status, and the write that stores it.

use controllers_framework::Change;
use jiff::Timestamp;
use shared_informers::{Meta, records::PodPhase};

use super::{
    ledger::{self, Ledger, PodState, Slot},
    phases,
};
use crate::api::{
    Condition, Job, Phase, Status, go_text, merge_patch, time_between, whole_seconds,
};

pub(super) struct Draft {
    pub(super) status: Status,
    pub(super) ledger: Ledger,
}

impl Draft {
    /// Records pods that the API server has just created.
    pub(super) fn add_created(&mut self, job: &Job, slots: impl Iterator<Item = Slot>) {
        for slot in slots {
            self.ledger.pods.insert(slot, PodState::Live);
            phases::add_pod(&mut self.status, &job.spec, slot, PodPhase::Pending);
        }
    }

    /// Fills in the timestamps and the ledger. Returns the status patch, or `None` if the result
    /// equals `stored`.
    pub(super) fn finish(
        &mut self,
        job: &Job,
        (meta, stored): (&Meta, &Status),
        now: Timestamp,
        reason: &str,
    ) -> Option<Change> {
        if phases::is_frozen(stored) {
            return None;
        }
        let (phase, status) = (self.status.phase(), &mut self.status);
        let is_under_way = matches!(phase, Phase::Pending | Phase::Running);
        if status.state.phase != stored.state.phase
            || (is_under_way && status.counts != stored.counts)
        {
            let time = whole_seconds(now);
            status.state.last_transition_time = Some(time);
            status.conditions.retain(|condition| condition.status != phase);
            status.conditions.push(Condition { status: phase, last_transition_time: Some(time) });
            status.running_duration =
                (!is_under_way).then(|| go_text(time_between(job.created, time)).into());
        }
        if phases::is_frozen(status) {
            status.controlled_resources.remove(ledger::KEY);
        } else if status != stored
            || self.ledger != Ledger::default()
            || stored.controlled_resources.contains_key(ledger::KEY)
        {
            self.ledger.write(status, &job.spec);
        }
        (status != stored).then(|| {
            Change::patch_status(meta, merge_patch("status", stored, status), reason)
                .refused_as("JobStatusError")
        })
    }
}
