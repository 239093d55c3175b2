//! A deduplicating work queue with per-key backoff and bounded concurrency.

use std::{
    collections::{HashMap, VecDeque},
    fmt::Display,
    future::poll_fn,
    hash::Hash,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use anyhow::anyhow;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use shared_informers::{Record, Store, Subscription, Update};
use tokio::{sync::Notify, time::Instant};
use tokio_util::time::{DelayQueue, delay_queue};
use tracing::{debug, warn};

use crate::{Outcome, WriteError, metrics::QueueMetrics};

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(LONGEST_BACKOFF)
    .with_jitter()
    .without_max_times();
/// Users' durations may be too long for a timer, and looking early does no harm.
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 3600);

/// Keys that need a look. A key is worked on by one worker at a time, and never dropped.
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    keys: Mutex<Keys<K>>,
    added: Notify,
    metrics: QueueMetrics,
}

struct Keys<K> {
    waiting: VecDeque<(K, Instant)>,
    phases: HashMap<K, Phase>,
}

#[derive(PartialEq)]
enum Phase {
    Waiting,
    Active,
    ActiveAndAddedAgain,
}

/// What is known of keys between their turns.
struct Schedule<K> {
    timers: DelayQueue<K>,
    timer_of: HashMap<K, delay_queue::Key>,
    backoffs: HashMap<K, ExponentialBackoff>,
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
    pub(crate) fn new(metrics: QueueMetrics) -> Self {
        let keys = Mutex::new(Keys { waiting: VecDeque::new(), phases: HashMap::new() });
        Self(Arc::new(Shared { keys, added: Notify::new(), metrics }))
    }

    /// Asks for a look at a key, unless one is due already.
    pub fn add(&self, key: K) {
        let mut keys = self.0.keys.lock();
        match keys.phases.get_mut(&key) {
            Some(Phase::Waiting) => {}
            Some(active) => *active = Phase::ActiveAndAddedAgain,
            None => {
                keys.phases.insert(key.clone(), Phase::Waiting);
                keys.waiting.push_back((key, Instant::now()));
                self.0.metrics.adds.inc();
                self.0.metrics.depth.inc();
                self.0.added.notify_one();
            }
        }
    }

    /// Adds the keys that `keys_for` gives for each present record, and then for each change.
    pub fn follow<R: Record, I: IntoIterator<Item = K>>(
        &self,
        store: &Store<R>,
        keys_for: impl Fn(Update<'_, R>) -> I + Send + Sync + 'static,
    ) -> Subscription
    where
        K: Send + 'static,
    {
        let queue = self.clone();
        store.subscribe(move |update| keys_for(update).into_iter().for_each(|key| queue.add(key)))
    }

    /// Reconciles keys for ever, `workers` at a time. Nothing is spawned, so dropping the future
    /// stops all work at once.
    pub async fn run<F>(&self, workers: usize, reconcile: impl Fn(K) -> F) -> anyhow::Result<()>
    where
        K: Display,
        F: Future<Output = Outcome>,
    {
        let metrics = &self.0.metrics;
        let mut schedule = Schedule {
            timers: DelayQueue::new(),
            timer_of: HashMap::new(),
            backoffs: HashMap::new(),
        };
        let mut active = FuturesUnordered::new();
        let work = |key: K| async {
            let started = Instant::now();
            let outcome =
                AssertUnwindSafe(async { reconcile(key.clone()).await }).catch_unwind().await;
            metrics
                .work_time
                .iter()
                .for_each(|times| times.observe(started.elapsed().as_secs_f64()));
            // Most keys need no I/O, and a long run of them must not keep the thread to itself.
            tokio::task::consume_budget().await;
            (key, outcome.unwrap_or_else(|_| Err(anyhow!("the reconciliation panicked"))))
        };
        loop {
            while active.len() < workers
                && let Some(key) = self.take()
            {
                if let Some(timer) = schedule.timer_of.remove(&key) {
                    schedule.timers.try_remove(&timer);
                }
                active.push(work(key));
            }
            metrics.active_workers.set(active.len() as i64);
            tokio::select! {
                () = self.0.added.notified() => {}
                Some(due) = poll_fn(|context| schedule.timers.poll_expired(context)) => {
                    schedule.timer_of.remove(due.get_ref());
                    self.add(due.into_inner());
                }
                Some((key, outcome)) = active.next() => {
                    schedule.note(&key, outcome, metrics);
                    let phase = self.0.keys.lock().phases.remove(&key);
                    if phase == Some(Phase::ActiveAndAddedAgain) {
                        self.add(key);
                    }
                }
            }
        }
    }

    fn take(&self) -> Option<K> {
        let mut keys = self.0.keys.lock();
        let (key, since) = keys.waiting.pop_front()?;
        keys.phases.insert(key.clone(), Phase::Active);
        self.0.metrics.depth.dec();
        self.0.metrics.queue_time.observe(since.elapsed().as_secs_f64());
        Some(key)
    }
}

impl<K: Clone + Eq + Hash + Display> Schedule<K> {
    fn note(&mut self, key: &K, outcome: Outcome, metrics: &QueueMetrics) {
        let controller = metrics.controller;
        let delay = match outcome {
            Ok(again) => {
                self.backoffs.remove(key);
                again.map_or(&metrics.succeeded, |_| &metrics.rescheduled).inc();
                again
            }
            Err(error) => {
                if matches!(
                    error.downcast_ref(),
                    Some(WriteError::Outdated | WriteError::NotLeading)
                ) {
                    debug!(controller, %key, %error, "looking again");
                    metrics.requeued.inc();
                } else {
                    warn!(controller, %key, error = format!("{error:#}"), "failed; will retry");
                    metrics.failed.iter().for_each(|count| count.inc());
                }
                metrics.retries.inc();
                let backoff = self.backoffs.entry(key.clone()).or_insert_with(|| BACKOFF.build());
                Some(backoff.next().unwrap_or(LONGEST_BACKOFF))
            }
        };
        if let Some(delay) = delay {
            self.timer_of
                .insert(key.clone(), self.timers.insert(key.clone(), delay.min(LONGEST_DELAY)));
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus::Registry;
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::metrics::Metrics;

    const SECOND: Duration = Duration::from_secs(1);

    /// Runs a queue on paused time, and returns when each key was started.
    async fn starts<F: Future<Output = Outcome>>(
        keys: &[u32],
        workers: usize,
        seconds: u32,
        reconcile: impl Fn(Queue<u32>, u32, usize) -> F,
    ) -> Vec<(u32, Duration)> {
        let queue = Queue::new(Metrics::register(&Registry::new()).unwrap().of_queue("test"));
        keys.iter().for_each(|key| queue.add(*key));
        let (begin, log) = (Instant::now(), Mutex::new(Vec::new()));
        let run = queue.run(workers, |key| {
            let earlier_turns = log.lock().iter().filter(|(known, _)| *known == key).count();
            log.lock().push((key, begin.elapsed()));
            reconcile(queue.clone(), key, earlier_turns)
        });
        timeout(SECOND * seconds, run).await.unwrap_err();
        log.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn duplicates_merge_and_workers_are_bounded() {
        let log = starts(&[1, 2, 1, 3, 2], 2, 10, async |_, _, _| {
            sleep(SECOND).await;
            Ok(None)
        });
        assert_eq!(log.await, [(1, Duration::ZERO), (2, Duration::ZERO), (3, SECOND)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_during_its_turn_gets_one_more_afterwards() {
        let log = starts(&[1], 4, 10, async |queue, key, turn| {
            if turn == 0 {
                queue.add(key);
                queue.add(key);
            }
            sleep(SECOND).await;
            Ok(None)
        });
        assert_eq!(log.await, [(1, Duration::ZERO), (1, SECOND)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_key_backs_off_up_to_a_cap_and_is_never_dropped() {
        let log = starts(&[1], 1, 3600, async |_, _, _| Err(anyhow!("no"))).await;
        let gaps: Vec<_> = log.windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
        assert!(gaps[0] < SECOND / 10);
        assert!(gaps[15..].iter().all(|gap| (30..=60).contains(&gap.as_secs())), "{gaps:?}");
        assert!(log.last().unwrap().1 > SECOND * 3500);
    }

    #[tokio::test(start_paused = true)]
    async fn success_resets_the_backoff() {
        let log = starts(&[1], 1, 3600, async |_, _, turn| match turn {
            12 => Ok(Some(SECOND)),
            14 => Ok(None),
            _ => Err(anyhow!("no")),
        });
        let log = log.await;
        assert_eq!(log.len(), 15);
        assert!(log[14].1 - log[13].1 < SECOND / 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_retried_and_spares_other_keys() {
        let log = starts(&[1, 2], 1, 10, async |_, key, turn| {
            assert!(key != 1 || turn > 0, "a bug");
            Ok(None)
        });
        assert_eq!(log.await.iter().map(|(key, _)| *key).collect::<Vec<_>>(), [1, 2, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_absurd_delay_is_shortened() {
        let log = starts(&[1], 1, 25 * 3600, async |_, _, _| Ok(Some(Duration::MAX)));
        assert_eq!(log.await, [(1, Duration::ZERO), (1, LONGEST_DELAY)]);
    }
}
