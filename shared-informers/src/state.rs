//! The sync state of a store.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

/// The sync state of a store, which says whether the store reflects the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreState {
    /// The first list is not complete. Holds the last error, if any.
    Syncing(Option<String>),
    /// The store is synced and watching, and matched the cluster within the last minute.
    Current,
    /// The store has synced before but is stale, for example because its watch broke or it drifted
    /// from the cluster. Holds the reason.
    Interrupted(String),
    /// The store cannot sync until someone acts, for example by installing a CRD or granting a
    /// permission. Holds the reason.
    Blocked(String),
    /// The reader's decoder, filter, index function or subscriber has panicked, and has not yet
    /// processed the changes that it missed. Holds the reason.
    Failed(String),
}

impl StoreState {
    /// Returns `true` if the store has completed a list, and is neither blocked nor failed.
    ///
    /// A synced store may still be stale.
    pub fn is_synced(&self) -> bool {
        matches!(self, Self::Current | Self::Interrupted(_))
    }
}

/// A handle for observing the [`StoreState`] of one store, whatever its record type.
#[derive(Clone)]
pub struct StoreStatus(pub(crate) watch::Receiver<StoreState>);

impl StoreStatus {
    /// Returns the current state.
    pub fn state(&self) -> StoreState {
        self.0.borrow().clone()
    }

    /// Waits for the state to change.
    ///
    /// Returns immediately if it has changed since this handle last waited.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// The progress of one watch, shared with all of its stores.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) clock: Mutex<WatchClock>,
    pub(crate) written: Notify,
    is_writing: AtomicBool,
}

impl Progress {
    /// Runs `write`, which applies one change to every store, and then wakes the waiting tasks.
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

/// A clock that advances only while a watch is known to work.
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

    /// Stops the clock, and rewinds it to when the watch was last heard from. The watch may have
    /// been broken ever since.
    pub(crate) fn broke(&mut self) {
        self.last_heard = None;
    }
}
