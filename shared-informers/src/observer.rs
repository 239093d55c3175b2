//! Calls a reader's subscriber or index function, and survives its panics.
//!
//! After a panic, the callback is suspended and the changes that it misses go into a backlog. The
//! backlog is replayed when the object that caused the panic changes, or after a backoff. The
//! reader's store is `Failed` until a replay succeeds.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    ObjectKey, Record,
    health::{Failure, Health, guarded},
    table::{Entry, Readers},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Receives an object's key, its old record and its new record.
pub(crate) type Callback<R> =
    Box<dyn Fn(&ObjectKey, Option<&Arc<R>>, Option<&Arc<R>>) + Send + Sync>;

/// Looks up an object's current entry.
pub(crate) type Lookup<'a, R> = &'a dyn Fn(&ObjectKey) -> Option<Entry<R>>;

pub(crate) struct Observer<R> {
    /// Names the callback in error messages, such as `a subscriber`.
    role: &'static str,
    pub(crate) reader: Readers,
    health: Arc<Health>,
    callback: Callback<R>,
    backlog: Mutex<Option<Backlog<R>>>,
    /// Whether there is a backlog. This is separate because the callback may check it while
    /// `backlog` is locked.
    is_behind: AtomicBool,
}

struct Backlog<R> {
    /// For each object that has changed since the panic, the last record that the callback
    /// processed.
    seen: HashMap<ObjectKey, Option<Arc<R>>>,
    culprit: ObjectKey,
    pause: Duration,
    retry_at: Instant,
    _failure: Failure,
}

impl<R> Observer<R> {
    pub(crate) fn is_behind(&self) -> bool {
        self.is_behind.load(Ordering::Acquire)
    }
}

impl<R: Record> Observer<R> {
    pub(crate) fn new(
        role: &'static str,
        reader: Readers,
        health: Arc<Health>,
        callback: Callback<R>,
    ) -> Arc<Self> {
        let (backlog, is_behind) = Default::default();
        Arc::new(Self { role, reader, health, callback, backlog, is_behind })
    }

    /// Calls the callback for a record that predates it. A panic propagates to the reader's own
    /// call.
    pub(crate) fn introduce(&self, record: &Arc<R>) {
        (self.callback)(&record.meta().key, None, Some(record));
    }

    pub(crate) fn notify(
        &self,
        key: &ObjectKey,
        old: Option<&Arc<R>>,
        new: Option<&Arc<R>>,
        lookup: Lookup<'_, R>,
    ) {
        let Some(record) = new.or(old) else { return };
        let mut slot = self.backlog.lock();
        if let Some(backlog) = &mut *slot {
            if backlog.seen.entry(key.clone()).or_insert(old.cloned()).is_none() && new.is_none() {
                backlog.seen.remove(key);
            }
            if backlog.culprit == *key {
                self.catch_up(&mut slot, lookup);
            }
        } else if let Err(panic) = guarded(|| (self.callback)(key, old, new)) {
            self.is_behind.store(true, Ordering::Release);
            *slot = Some(Backlog {
                seen: [(key.clone(), old.cloned())].into_iter().collect(),
                culprit: key.clone(),
                pause: FIRST_PAUSE,
                retry_at: Instant::now() + FIRST_PAUSE,
                _failure: self.fail(record, &panic),
            });
        }
    }

    pub(crate) fn retry_if_due(&self, lookup: Lookup<'_, R>) {
        let mut slot = self.backlog.lock();
        if slot.as_ref().is_some_and(|backlog| backlog.retry_at <= Instant::now()) {
            self.catch_up(&mut slot, lookup);
        }
    }

    fn catch_up(&self, slot: &mut Option<Backlog<R>>, lookup: Lookup<'_, R>) {
        let Some(backlog) = slot else { return };
        // Start with the object that caused the panic, so that a failed retry costs only one call.
        let mut next = backlog.seen.remove_entry(&backlog.culprit);
        let mut others = backlog.seen.extract_if(|_, _| true);
        while let Some((key, old)) = next.take().or_else(|| others.next()) {
            let entry = lookup(&key);
            let new = entry.as_ref().and_then(|entry| entry.shown_to(self.reader));
            let Some(record) = new.or(old.as_ref()) else { continue };
            if let Err(panic) = guarded(|| (self.callback)(&key, old.as_ref(), new)) {
                drop(others);
                if key != backlog.culprit {
                    backlog._failure = self.fail(record, &panic);
                }
                backlog.pause = LONGEST_PAUSE.min(backlog.pause * 2);
                backlog.retry_at = Instant::now() + backlog.pause;
                backlog.culprit = key.clone();
                backlog.seen.insert(key, old);
                return;
            }
        }
        drop(others);
        self.is_behind.store(false, Ordering::Release);
        *slot = None;
    }

    fn fail(&self, record: &R, panic: &str) -> Failure {
        let (role, meta) = (self.role, record.meta());
        self.health.fail(format!("{role} panicked on {} {}: {panic}", meta.resource.kind, meta.key))
    }
}
