//! How far a store can be trusted.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

/// Whether a store reflects the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreState {
    /// The first list is not complete. Holds the last error, if any.
    Syncing(Option<String>),
    /// Listed, watched since, and found to agree with the cluster within the last minute.
    Current,
    /// Listed once, but stale for this reason: the watch is broken, or it has drifted.
    Interrupted(String),
    /// Someone must act first: the CRD is missing, or RBAC refuses the list.
    Blocked(String),
    /// The reader's own decoder, filter, index function or subscriber has panicked, and has not yet
    /// made up for what it missed.
    Failed(String),
}

impl StoreState {
    /// Whether the store has been filled and is still allowed to follow the cluster.
    pub fn is_synced(&self) -> bool {
        matches!(self, Self::Current | Self::Interrupted(_))
    }
}

/// Follows the state of one store, whatever its record type.
#[derive(Clone)]
pub struct StoreStatus(pub(crate) watch::Receiver<StoreState>);

impl StoreStatus {
    /// The state now.
    pub fn state(&self) -> StoreState {
        self.0.borrow().clone()
    }

    /// Waits for a state that this handle has not waited for yet.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// What the stores of one watch can see of its work.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) clock: Mutex<WatchClock>,
    pub(crate) written: Notify,
    is_writing: AtomicBool,
}

impl Progress {
    /// `write` takes one change to every store.
    pub(crate) fn write(&self, write: impl FnOnce()) {
        self.is_writing.store(true, Ordering::SeqCst);
        write();
        self.is_writing.store(false, Ordering::SeqCst);
        self.written.notify_waiters();
    }

    /// Whether a change may have reached only some of the stores.
    pub(crate) fn is_writing(&self) -> bool {
        self.is_writing.load(Ordering::SeqCst)
    }
}

/// Runs only while a watch is known to work.
#[derive(Default)]
pub(crate) struct WatchClock {
    until_last_heard: Duration,
    last_heard: Option<Instant>,
}

impl WatchClock {
    pub(crate) fn read(&self) -> Duration {
        self.until_last_heard + self.last_heard.map_or(Duration::ZERO, |heard| heard.elapsed())
    }

    pub(crate) fn heard(&mut self) {
        self.until_last_heard = self.read();
        self.last_heard = Some(Instant::now());
    }

    /// The silence before a break was no evidence either, so it is taken back.
    pub(crate) fn broke(&mut self) {
        self.last_heard = None;
    }
}
