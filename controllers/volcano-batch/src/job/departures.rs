//! Remembers the state that each pod was in when its deletion began.
//!
//! A pod can finish and be deleted between two reconciles, and its last record does not show which
//! happened first. So the state is captured from watch events, and kept until the outcome has been
//! stored in the ledger.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use shared_informers::{
    ObjectKey, Owner, Text, Update,
    records::{Pod, Progress},
};

use super::{keys::is_marked, situation::Situation};

/// The state of one pod when its deletion began.
#[derive(Clone)]
pub(super) struct Departure {
    pub(super) uid: Text,
    pub(super) owner: Option<Arc<Owner>>,
    pub(super) progress: Arc<Progress>,
    pub(super) is_marked: bool,
}

impl Departure {
    pub(super) fn of(pod: &Pod) -> Self {
        Self {
            uid: pod.meta.uid.clone(),
            owner: pod.owner.clone(),
            progress: pod.progress.clone().unwrap_or_default(),
            is_marked: is_marked(pod),
        }
    }
}

/// The departures of one Job's pods, by pod name.
pub(super) type OfJob = HashMap<Text, Departure>;

#[derive(Clone, Default)]
pub(super) struct Departures(Arc<Mutex<HashMap<ObjectKey, OfJob>>>);

impl Departures {
    pub(super) fn note(&self, job: &ObjectKey, update: &Update<'_, Pod>) {
        let is_kept = |old: &Pod| update.new.is_some_and(|new| new.meta.uid == old.meta.uid);
        let gone = update.old.filter(|old| !is_kept(old));
        for pod in gone.into_iter().chain(update.new.filter(|new| new.meta.terminating)) {
            let departure = Departure::of(pod);
            let mut all = self.0.lock();
            let known = all.entry(job.clone()).or_default();
            let is_new = known.get(pod.meta.name()).is_none_or(|known| known.uid != pod.meta.uid);
            // Once the kubelet sets the grace period to 0, the record no longer shows when the
            // deletion began, so keep the earlier entry.
            if is_new || departure.progress.deletion.is_some_and(|deletion| deletion.is_graceful) {
                known.insert(pod.meta.name().clone(), departure);
            }
        }
    }

    pub(super) fn of(&self, job: &ObjectKey) -> OfJob {
        self.0.lock().get(job).cloned().unwrap_or_default()
    }

    /// Forgets the pods that no longer existed in `situation`. Call this once its step is stored.
    pub(super) fn forget_settled(&self, situation: &Situation) {
        let Situation { job, pods, ghosts, departures: seen, .. } = situation;
        let (job, mut all) = (&job.meta.key, self.0.lock());
        let Some(known) = all.get_mut(job) else { return };
        let present = HashSet::<_>::from_iter(pods.iter().map(|pod| &pod.meta.uid));
        let ghosts = HashSet::<_>::from_iter(ghosts);
        known.retain(|name, Departure { uid, .. }| {
            present.contains(uid)
                || ghosts.contains(name)
                || seen.get(name).is_none_or(|seen| seen.uid != *uid)
        });
        if known.is_empty() {
            all.remove(job);
        }
    }

    pub(super) fn forget_all(&self, job: &ObjectKey) {
        self.0.lock().remove(job);
    }
}
