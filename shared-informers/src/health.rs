//! The state of one reader's store. It equals the watch's state unless the reader's code panicked.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::error;

use crate::{StoreState, StoreStatus};

/// Runs a reader's code, and returns the message if it panics.
pub(crate) fn guarded<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied());
        message.unwrap_or("no message").chars().take(200).collect()
    })
}

pub(crate) struct Health {
    causes: Mutex<Causes>,
    published: watch::Sender<StoreState>,
}

struct Causes {
    watch: StoreState,
    failures: Vec<Arc<str>>,
}

/// Keeps a store [`StoreState::Failed`] until it is dropped.
pub(crate) struct Failure {
    health: Arc<Health>,
    reason: Arc<str>,
}

impl Health {
    pub(crate) fn new() -> Arc<Self> {
        let watch = StoreState::Syncing(None);
        Arc::new(Self {
            published: watch::Sender::new(watch.clone()),
            causes: Mutex::new(Causes { watch, failures: Vec::new() }),
        })
    }

    pub(crate) fn status(&self) -> StoreStatus {
        StoreStatus(self.published.subscribe())
    }

    pub(crate) fn set_watch_state(&self, state: StoreState) {
        self.update(|causes| causes.watch = state);
    }

    pub(crate) fn fail(self: &Arc<Self>, reason: String) -> Failure {
        error!(reason, "a controller's code panicked on a watched object; its store has failed");
        let reason = Arc::<str>::from(reason);
        self.update(|causes| causes.failures.push(reason.clone()));
        Failure { health: self.clone(), reason }
    }

    fn update(&self, change: impl FnOnce(&mut Causes)) {
        let mut causes = self.causes.lock();
        change(&mut causes);
        let state = match causes.failures.first() {
            Some(reason) => StoreState::Failed(reason.to_string()),
            None => causes.watch.clone(),
        };
        self.published.send_if_modified(|known| std::mem::replace(known, state.clone()) != state);
    }
}

impl Drop for Failure {
    fn drop(&mut self) {
        self.health.update(|causes| causes.failures.retain(|it| !Arc::ptr_eq(it, &self.reason)));
    }
}
