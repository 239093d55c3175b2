//! A deduplicating work queue with per-key backoff, whose workers are shared between namespaces.

mod follow;
mod keys;
mod lane;
mod once;
mod schedule;
#[cfg(test)]
mod tests;

use std::{
    fmt::Display, future::pending, hash::Hash, panic::AssertUnwindSafe, sync::Arc, time::Duration,
};

use anyhow::anyhow;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, info_span};

use self::{
    keys::{Keys, Priority},
    once::Once,
    schedule::{Schedule, Timer},
};
use crate::{Outcome, Pass, metrics::QueueMetrics};

const PAUSE_PER_OBJECT: Duration = Duration::from_micros(20);
const FEWEST_OBJECTS_TO_PAUSE: usize = 100;

/// A work queue of keys that need a reconcile.
///
/// The queue deduplicates keys and never drops one. Only one worker at a time reconciles a key.
///
/// Workers are shared fairly between namespaces. A key that displays as `namespace/name` belongs to
/// that namespace. A free worker serves the namespace that has the fewest workers, and the last
/// quarter of the workers is reserved for new work in namespaces that have no worker. New work
/// takes priority over retries.
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    keys: Mutex<Keys<K>>,
    added: Notify,
    metrics: QueueMetrics,
    in_flight: TaskTracker,
    timeout: Duration,
    /// Set only under the `plan` command.
    once: Option<Once>,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Drop for Shared<K> {
    fn drop(&mut self) {
        self.metrics.depth.set(0);
        self.metrics.active_workers.set(0);
    }
}

impl<K: Clone + Eq + Hash> Queue<K> {
    pub(crate) fn new(
        metrics: QueueMetrics,
        in_flight: TaskTracker,
        timeout: Duration,
        pass: Option<&Pass>,
    ) -> Self {
        let (keys, added) = (Mutex::new(Keys::new(metrics.clone())), Notify::new());
        let once = pass.map(Once::new);
        Self(Arc::new(Shared { keys, added, metrics, in_flight, timeout, once }))
    }

    /// Queues a key, unless it is already waiting.
    pub fn add(&self, key: K) {
        if self.0.once.as_ref().is_none_or(Once::takes_keys) {
            self.0.keys.lock().add(key, Priority::New);
            self.0.added.notify_one();
        }
    }

    /// Queues a key now, and again at most `period` after each of its reconciles, even a failed
    /// one.
    pub fn add_periodic(&self, key: K, period: Duration) {
        self.0.keys.lock().periods.insert(key.clone(), period);
        if self.0.once.is_none() {
            self.add(key);
        }
    }

    /// Delays the next reconcile of a key in proportion to the number of objects that it covers.
    ///
    /// Call this during the key's reconcile. Without the delay, objects that arrive one by one
    /// would each trigger a reconcile of all the objects, at a quadratic total cost. The delay is
    /// 20 µs for each object, and there is none for fewer than 100 objects.
    pub fn debounce(&self, key: &K, objects: usize) {
        if objects >= FEWEST_OBJECTS_TO_PAUSE {
            let objects = objects.try_into().unwrap_or(u32::MAX);
            self.0.keys.lock().pause_after_turn(key, PAUSE_PER_OBJECT.saturating_mul(objects));
        }
    }

    /// Reconciles keys for ever, with at most `workers` reconciles at a time.
    ///
    /// No tasks are spawned, so dropping the future cancels all reconciles at once.
    pub async fn run<F>(&self, workers: usize, reconcile: impl Fn(K) -> F) -> anyhow::Result<()>
    where
        K: Display,
        F: Future<Output = Outcome>,
    {
        let Shared { keys, added, metrics, in_flight, once, .. } = &*self.0;
        if let Some(once) = once {
            Box::pin(self.run_once(once, workers, &reconcile)).await;
            return pending().await;
        }
        let (mut schedule, mut active) = (Schedule::new(metrics), FuturesUnordered::new());
        let reconcile = &reconcile;
        loop {
            loop {
                // Take the token before checking `is_closed`, so that no reconcile can start after
                // a shutdown has seen the tracker empty.
                let token = in_flight.token();
                let take = || keys.lock().take(active.len(), workers);
                let Some(turn) = (!in_flight.is_closed()).then(take).flatten() else { break };
                schedule.cancel_recheck(&turn.key);
                active.push(async move {
                    let outcome = self.reconcile(&turn.key, reconcile).await;
                    (turn, outcome, token)
                });
            }
            metrics.active_workers.set(active.len() as i64);
            tokio::select! {
                () = added.notified() => {}
                Some(timer) = schedule.next_timer() => match timer {
                    Timer::Recheck(key, priority) => keys.lock().add(key, priority),
                    Timer::Resume(key) => keys.lock().resume(key),
                },
                Some((turn, outcome, _token)) = active.next() => {
                    let period = keys.lock().periods.get(&turn.key).copied();
                    let hold = schedule.after(&turn.key, outcome, period);
                    if let Some((key, pause)) = keys.lock().finish(turn, hold) {
                        schedule.resume_after(key, pause);
                    }
                }
            }
        }
    }

    async fn reconcile<F>(&self, key: &K, reconcile: impl Fn(K) -> F) -> Outcome
    where
        K: Display,
        F: Future<Output = Outcome>,
    {
        let Shared { metrics, timeout: limit, .. } = &*self.0;
        let (started, span) =
            (Instant::now(), info_span!("reconcile", controller = metrics.controller, %key));
        let work = AssertUnwindSafe(async { reconcile(key.clone()).await }).catch_unwind();
        let outcome = match timeout(*limit, work.instrument(span)).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(anyhow!("the reconciliation panicked")),
            Err(_) => Err(anyhow!("the reconciliation was cancelled after {limit:?}")),
        };
        metrics.work_time.iter().for_each(|times| times.observe(started.elapsed().as_secs_f64()));
        // Most reconciles need no I/O, so yield now and then to let other tasks run.
        tokio::task::consume_budget().await;
        outcome
    }
}
