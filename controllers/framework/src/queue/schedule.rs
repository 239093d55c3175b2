//! The timers that requeue keys: rechecks, backoff and pauses.

use std::{collections::HashMap, fmt::Display, future::poll_fn, hash::Hash, time::Duration};

use anyhow::Error;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio_util::time::{DelayQueue, delay_queue};
use tracing::{debug, warn};

use super::keys::Priority;
use crate::{Outcome, Retry, WriteError, metrics::QueueMetrics};

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(LONGEST_BACKOFF)
    .with_jitter()
    .without_max_times();
/// Caps every delay. A duration from a user may overflow the timer, and an early reconcile is safe.
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(24 * 3600);

pub(super) enum Timer<K> {
    /// Adds the key.
    Recheck(K, Priority),
    /// Ends the key's pause.
    Resume(K),
}

pub(super) struct Schedule<'a, K> {
    timers: DelayQueue<Timer<K>>,
    rechecks: HashMap<K, delay_queue::Key>,
    backoffs: HashMap<K, ExponentialBackoff>,
    metrics: &'a QueueMetrics,
}

impl<'a, K: Clone + Eq + Hash + Display> Schedule<'a, K> {
    pub(super) fn new(metrics: &'a QueueMetrics) -> Self {
        Self {
            timers: DelayQueue::new(),
            rechecks: HashMap::new(),
            backoffs: HashMap::new(),
            metrics,
        }
    }

    /// Waits for the next timer to expire. Returns `None` at once if no timer is set.
    pub(super) async fn next_timer(&mut self) -> Option<Timer<K>> {
        let timer = poll_fn(|context| self.timers.poll_expired(context)).await?.into_inner();
        if let Timer::Recheck(key, _) = &timer {
            self.rechecks.remove(key);
        }
        Some(timer)
    }

    pub(super) fn cancel_recheck(&mut self, key: &K) {
        if let Some(timer) = self.rechecks.remove(key) {
            self.timers.try_remove(&timer);
        }
    }

    pub(super) fn resume_after(&mut self, key: K, pause: Duration) {
        self.timers.insert(Timer::Resume(key), pause.min(LONGEST_DELAY));
    }

    /// Records the outcome of a reconcile in the metrics, and sets the key's timer. Returns how
    /// long the key must wait even if it is added again.
    pub(super) fn after(
        &mut self,
        key: &K,
        outcome: Outcome,
        period: Option<Duration>,
    ) -> Duration {
        let (delay, priority, hold) = match outcome {
            Ok(again) => {
                self.backoffs.remove(key);
                again
                    .or(period)
                    .map_or(&self.metrics.succeeded, |_| &self.metrics.rescheduled)
                    .inc();
                (again, Priority::New, Duration::ZERO)
            }
            Err(error) => {
                let (delay, hold) = self.after_failure(key, &error);
                (delay, if is_routine(&error) { Priority::New } else { Priority::Retry }, hold)
            }
        };
        if let Some(delay) = delay.into_iter().chain(period).min() {
            let timer = Timer::Recheck(key.clone(), priority);
            self.rechecks.insert(key.clone(), self.timers.insert(timer, delay.min(LONGEST_DELAY)));
        }
        hold
    }

    fn after_failure(&mut self, key: &K, error: &Error) -> (Option<Duration>, Duration) {
        let (metrics, retry) = (self.metrics, error.downcast_ref::<Retry>());
        let controller = metrics.controller;
        if is_routine(error) {
            debug!(controller, %key, %error, "requeuing the key");
            metrics.requeued.inc();
        } else {
            let message =
                if retry == Some(&Retry::Never) { "failed" } else { "failed; will retry" };
            warn!(controller, %key, error = format!("{error:#}"), "{message}");
            metrics.failed.iter().for_each(|count| count.inc());
        }
        let (delay, hold) = match retry {
            None => (Some(self.back_off(key)), Duration::ZERO),
            Some(Retry::NotBefore(delay)) => (Some(self.back_off(key).max(*delay)), *delay),
            Some(Retry::After(delay)) => (Some(*delay), Duration::ZERO),
            Some(Retry::Never) => {
                self.backoffs.remove(key);
                (None, Duration::ZERO)
            }
        };
        metrics.retries.inc_by(delay.is_some().into());
        (delay, hold)
    }

    fn back_off(&mut self, key: &K) -> Duration {
        let backoff = self.backoffs.entry(key.clone()).or_insert_with(|| BACKOFF.build());
        backoff.next().unwrap_or(LONGEST_BACKOFF)
    }
}

/// Returns `true` for a lost race or a lost Lease, neither of which counts as a reconcile error.
fn is_routine(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(WriteError::Outdated | WriteError::NotLeading))
}
