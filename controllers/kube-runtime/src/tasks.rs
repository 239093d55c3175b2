//! Runs each reconcile in its own Tokio task, as kube-runtime does. If reconciles shared a task,
//! one call of `block_in_place` would stop all the others and their timeouts.

use std::collections::HashSet;

use anyhow::{Context, Result};
use shared_informers::ObjectKey;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

/// Tracks the objects that have a running reconcile task. The queue's own count is not enough,
/// because a task that is cancelled while it blocks keeps running after the queue has released it.
pub(crate) struct Tasks {
    running: watch::Sender<HashSet<ObjectKey>>,
    concurrency: usize,
}

/// A permit to run a reconcile task for one object. Dropping it frees the slot.
pub(crate) struct Slot {
    running: watch::Sender<HashSet<ObjectKey>>,
    key: ObjectKey,
}

impl Tasks {
    pub(crate) fn new(concurrency: usize) -> Self {
        Self { running: watch::Sender::default(), concurrency }
    }

    /// Waits until the concurrency limit allows another task, and this object has no running task.
    pub(crate) async fn slot(&self, key: ObjectKey) -> Result<Slot> {
        let take =
            |running: &mut HashSet<_>| self.has_room(running, &key) && running.insert(key.clone());
        let mut changes = self.running.subscribe();
        while !self.running.send_if_modified(take) {
            changes.changed().await?;
        }
        Ok(Slot { running: self.running.clone(), key })
    }

    /// As in the queue, the last quarter of the slots is reserved for namespaces without a task.
    fn has_room(&self, running: &HashSet<ObjectKey>, key: &ObjectKey) -> bool {
        let free = self.concurrency - running.len();
        let is_first = || running.iter().all(|other| other.namespace != key.namespace);
        free > self.concurrency / 4 || (free > 0 && (key.namespace.is_empty() || is_first()))
    }
}

impl Slot {
    /// Runs the reconcile in a new task. Dropping the future cancels the task.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        reconcile: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        let task = async move {
            let _slot = self;
            reconcile.await
        };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        task.await.context("the reconciliation panicked")
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.running.send_if_modified(|running| running.remove(&self.key));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_slot_waits_for_room_and_for_its_object_and_is_freed_by_a_panic() {
        let tasks = Tasks::new(2);
        let slot = |name| tasks.slot(ObjectKey::cluster(name)).boxed();
        let (a, mut again) = (slot("a").await.unwrap(), slot("a"));
        assert!((&mut again).now_or_never().is_none());
        let (b, mut third) = (slot("b").await.unwrap(), slot("c"));
        assert!((&mut third).now_or_never().is_none());

        b.run(async {}).await.unwrap();
        assert!((&mut again).now_or_never().is_none());
        let _c = third.now_or_never().unwrap().unwrap();
        let error = a.run::<()>(async { panic!("a bug") }).await.unwrap_err();
        assert_eq!(error.to_string(), "the reconciliation panicked");
        again.now_or_never().unwrap().unwrap();
    }
}
