//! Detects that another manager is also running a Job. Both would react to the same failure.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use shared_informers::ObjectKey;

use super::{ledger, phases};
use crate::api::{Job, after, time_between};

/// How long a Job is left alone after another manager has written its status.
pub(super) const HOLD: Duration = Duration::from_secs(60);

/// The seal and the time of the other manager's last status write, for each Job that it has written
/// since this manager did.
pub(super) struct Rivals(Mutex<HashMap<ObjectKey, (String, Timestamp)>>);

fn is_contested(job: &Job) -> bool {
    !phases::is_frozen(&job.status) && ledger::is_overwritten(&job.status)
}

impl Rivals {
    /// Finds writes from before this leadership term. They were not observed, so their time is
    /// taken from `lastTransitionTime`.
    pub(super) fn new(jobs: &[Arc<Job>], now: Timestamp) -> Self {
        let write = |job: &Arc<Job>| {
            let time = job.status.state.last_transition_time.map_or(now, |time| time.min(now));
            (job.meta.key.clone(), (ledger::seal(&job.status), time))
        };
        Self(Mutex::new(jobs.iter().filter(|job| is_contested(job)).map(write).collect()))
    }

    /// Returns how much longer the Job must be left alone, if at all.
    pub(super) fn hold(&self, job: &Job, now: Timestamp) -> Option<Duration> {
        if !is_contested(job) {
            self.forget(&job.meta.key);
            return None;
        }
        let (seal, mut writes) = (ledger::seal(&job.status), self.0.lock());
        let write = writes.entry(job.meta.key.clone()).or_default();
        if write.0 != seal {
            *write = (seal, now);
        }
        Some(time_between(now, after(write.1, HOLD))).filter(|left| !left.is_zero())
    }

    pub(super) fn forget(&self, job: &ObjectKey) {
        self.0.lock().remove(job);
    }
}
