//! Tracks which keys are waiting and which are being reconciled, and picks the next key.

use std::{collections::HashMap, fmt::Display, hash::Hash, time::Duration};

use tokio::time::Instant;

use super::lane::{Lane, Namespace, Shares};
use crate::metrics::QueueMetrics;

/// After this many new keys, a retry goes first, so that a steady flow of new work cannot starve
/// it.
const MOST_TURNS_BEFORE_A_RETRY: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Retry,
    New,
}

#[derive(PartialEq)]
enum Phase {
    Waiting(Priority),
    /// The key is being reconciled, or is in the pause after a reconcile. If it is added in the
    /// meantime, it is queued again afterwards.
    Held {
        added: Option<Priority>,
        pause_micros: u32,
    },
}

/// A key that a worker has taken.
pub(super) struct Turn<K> {
    pub(super) key: K,
    namespace: Namespace,
    priority: Priority,
}

pub(super) struct Keys<K> {
    phases: HashMap<K, Phase>,
    /// Newly added keys. `take` sorts them into the lanes, to keep that work off the watch thread.
    arrivals: Vec<(K, Priority, Instant)>,
    new: Lane<(K, Instant)>,
    retries: Lane<(K, Instant)>,
    turns_since_retry: u32,
    retries_at_work: usize,
    shares: Shares,
    pub(super) periods: HashMap<K, Duration>,
    metrics: QueueMetrics,
}

impl<K: Clone + Eq + Hash> Keys<K> {
    pub(super) fn new(metrics: QueueMetrics) -> Self {
        Self {
            phases: HashMap::new(),
            arrivals: Vec::new(),
            new: Lane::new(),
            retries: Lane::new(),
            turns_since_retry: 0,
            retries_at_work: 0,
            shares: Shares::new(),
            periods: HashMap::new(),
            metrics,
        }
    }

    pub(super) fn add(&mut self, key: K, priority: Priority) {
        match self.phases.get_mut(&key) {
            Some(Phase::Held { added, .. }) => return *added = Some(priority).max(*added),
            Some(Phase::Waiting(known)) if *known >= priority => return,
            // The key's old entry stays in the retry lane, and `take_from` skips it.
            Some(Phase::Waiting(known)) => *known = priority,
            None => {
                self.phases.insert(key.clone(), Phase::Waiting(priority));
                self.metrics.adds.inc();
                self.metrics.depth.inc();
            }
        }
        self.arrivals.push((key, priority, Instant::now()));
    }

    pub(super) fn pause_after_turn(&mut self, key: &K, pause: Duration) {
        if let Some(Phase::Held { pause_micros, .. }) = self.phases.get_mut(key) {
            *pause_micros = pause.as_micros().try_into().unwrap_or(u32::MAX);
        }
    }

    /// Returns the next key to reconcile, given that `busy` of the `workers` are occupied.
    pub(super) fn take(&mut self, busy: usize, workers: usize) -> Option<Turn<K>>
    where
        K: Display,
    {
        if busy >= workers {
            return None;
        }
        for (key, priority, since) in std::mem::take(&mut self.arrivals) {
            let namespace = key.to_string().split_once('/').map(|(namespace, _)| namespace.into());
            self.lane(priority).push(namespace, (key, since));
        }
        let is_reserved = workers - busy <= workers / 4;
        let is_retry_due = self.turns_since_retry >= MOST_TURNS_BEFORE_A_RETRY;
        // New work may occupy the reserved workers indefinitely, so a retry that is due may use
        // them too. Their number is limited, so that hanging retries cannot fill the reserve.
        let retry_may_use_reserve = is_retry_due && self.retries_at_work < workers.div_ceil(8);
        let mut order = [(Priority::New, true), (Priority::Retry, retry_may_use_reserve)];
        order.rotate_left(is_retry_due.into());
        order.into_iter().find_map(|(priority, may_use_reserve)| {
            self.take_from(priority, is_reserved, may_use_reserve)
        })
    }

    fn lane(&mut self, priority: Priority) -> &mut Lane<(K, Instant)> {
        match priority {
            Priority::New => &mut self.new,
            Priority::Retry => &mut self.retries,
        }
    }

    fn take_from(
        &mut self,
        priority: Priority,
        is_reserved: bool,
        may_use_reserve: bool,
    ) -> Option<Turn<K>> {
        let (lane, turns_since_retry) = match priority {
            Priority::New => (&mut self.new, self.turns_since_retry.saturating_add(1)),
            Priority::Retry => (&mut self.retries, 0),
        };
        loop {
            let may_start = |namespace: &Namespace| {
                let is_first = may_use_reserve && !self.shares.contains_key(namespace);
                !is_reserved || is_first || namespace.is_none()
            };
            let (namespace, (key, since)) = lane.pop(&self.shares, may_start)?;
            let phase = self.phases.get_mut(&key);
            let Some(phase) = phase.filter(|phase| **phase == Phase::Waiting(priority)) else {
                continue;
            };
            *phase = Phase::Held { added: None, pause_micros: 0 };
            *self.shares.entry(namespace.clone()).or_default() += 1;
            self.turns_since_retry = turns_since_retry;
            self.retries_at_work += usize::from(priority == Priority::Retry);
            self.metrics.depth.dec();
            self.metrics.queue_time.observe(since.elapsed().as_secs_f64());
            return Some(Turn { key, namespace, priority });
        }
    }

    /// Frees the worker of a finished turn. If the key must pause first, returns the key and the
    /// pause, after which the caller must call `resume`.
    pub(super) fn finish(&mut self, turn: Turn<K>, hold: Duration) -> Option<(K, Duration)> {
        let Turn { key, namespace, priority } = turn;
        self.retries_at_work -= usize::from(priority == Priority::Retry);
        match self.shares.get_mut(&namespace) {
            Some(share @ 2..) => *share -= 1,
            _ => drop(self.shares.remove(&namespace)),
        }
        let pause = match self.phases.get(&key) {
            Some(Phase::Held { pause_micros, .. }) => Duration::from_micros((*pause_micros).into()),
            _ => Duration::ZERO,
        };
        if pause.max(hold).is_zero() {
            self.resume(key);
            return None;
        }
        Some((key, pause.max(hold)))
    }

    pub(super) fn resume(&mut self, key: K) {
        if let Some(Phase::Held { added: Some(priority), .. }) = self.phases.remove(&key) {
            self.add(key, priority);
        }
    }
}
