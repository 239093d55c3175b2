//! A Job's next status, and the write that stores it.

use std::time::Duration;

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

/// While a Job's pods start, its counts are written one second apart for each this many pods.
const PODS_PER_SECOND_OF_PAUSE: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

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

    /// Returns how long the status write can wait, if it would only report that more pods of a large
    /// Job have started. Each write sends the whole Job to every watcher, so these are merged.
    pub(super) fn pause(&self, job: &Job, now: Timestamp) -> Option<Duration> {
        let (stored, status) = (&job.status, &self.status);
        let pause = Duration::from_secs((job.spec.replicas() / PODS_PER_SECOND_OF_PAUSE).into());
        // A time in the future comes from another clock, and says nothing about the last write.
        let written = stored.state.last_transition_time.filter(|written| *written <= now)?;
        let left = pause.min(LONGEST_PAUSE).saturating_sub(time_between(written, now));
        if left.is_zero() || status.counts.pending == 0 || status.counts == stored.counts {
            return None;
        }
        let (counts, task_status_count) = (stored.counts, stored.task_status_count.clone());
        let is_otherwise_stored = *stored == Status { counts, task_status_count, ..status.clone() }
            && Ledger::read(stored, &job.spec).as_ref() == Some(&self.ledger);
        is_otherwise_stored.then_some(left)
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
