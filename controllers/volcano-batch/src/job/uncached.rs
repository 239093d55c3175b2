//! Leaves the pods of finished Jobs out of the store, and tracks where that could matter later.
//!
//! Such pods pile up in most clusters, and a finished Job is treated in the same way whether they
//! exist or not. They matter again if a new Job takes the name before they are gone, or if a
//! restore of etcd takes the Job back to an earlier phase. That Job is then decided on live reads.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use shared_informers::{ObjectKey, Store, Subscription, records::Pod};

use super::{keys::is_marked, phases::is_frozen, stores::job_of};
use crate::api::Job;

/// The garbage collector removes a deleted Job's pods well within this time.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// How often a Job with uncached pods is read again. A relist does not report that they are gone.
pub(super) const POLL_PERIOD: Duration = Duration::from_secs(10);

/// Whether both the pod and its Job have finished for good.
pub(super) fn is_unneeded(pod: &Pod, jobs: &Store<Job>) -> bool {
    let is_settled = pod.finished && !pod.meta.terminating && !is_marked(pod);
    let job = job_of(pod).filter(|_| is_settled).and_then(|key| jobs.get(&key));
    job.is_some_and(|job| job.controls(pod.owner.as_deref()) && is_frozen(&job.status))
}

/// The names under which a Job may have pods that the store lacks.
pub(super) struct Uncached {
    noted: Arc<Mutex<HashMap<ObjectKey, Instant>>>,
    _subscription: Subscription,
}

impl Uncached {
    pub(super) fn new(jobs: &Store<Job>) -> Self {
        let noted = Arc::<Mutex<HashMap<_, Instant>>>::default();
        let shared = noted.clone();
        let _subscription = jobs.subscribe(move |update| {
            let was_frozen = update.old.is_some_and(|job| is_frozen(&job.status));
            if was_frozen && !update.new.is_some_and(|job| is_frozen(&job.status)) {
                let mut noted = shared.lock();
                // Pruning only before the map would grow keeps the cost per Job constant.
                if noted.len() == noted.capacity() {
                    noted.retain(|_, at| at.elapsed() < REMEMBERED_FOR);
                    let kept = noted.len();
                    noted.reserve(kept);
                }
                noted.insert(update.key.clone(), Instant::now());
            }
        });
        Self { noted, _subscription }
    }

    pub(super) fn may_affect(&self, job: &Job) -> bool {
        !is_frozen(&job.status) && self.noted.lock().contains_key(&job.meta.key)
    }

    /// Takes the result of a live read: whether it found a finished pod that the store lacks.
    pub(super) fn update(&self, job: &ObjectKey, were_found: bool) {
        if were_found {
            self.noted.lock().insert(job.clone(), Instant::now());
        } else {
            self.noted.lock().remove(job);
        }
    }
}
