//! Runs a queue for the `plan` command, until each key has had its turn.

use std::{collections::HashMap, fmt::Display, hash::Hash, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Queue, Shared};
use crate::{Outcome, Retry};

/// A recheck or retry that is due within this time is waited for, this many times.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const MOST_FURTHER_LOOKS: usize = 2;
/// For a retry, and for keys that a task beside the queue is about to add.
const MOMENT: Duration = Duration::from_millis(250);

/// How each key's latest turn ended.
struct Leftovers<K> {
    due: HashMap<K, Instant>,
    errors: HashMap<K, String>,
}

impl<K: Clone + Eq + Hash + Display> Queue<K> {
    /// Returns each key whose last reconcile failed, with the error.
    pub(super) async fn run_once<F: Future<Output = Outcome>>(
        &self,
        workers: usize,
        reconcile: &impl Fn(K) -> F,
    ) -> Vec<String> {
        let mut left = Leftovers { due: HashMap::new(), errors: HashMap::new() };
        self.drain(workers, reconcile, &mut left).await;
        sleep(MOMENT).await;
        self.drain(workers, reconcile, &mut left).await;

        // These come last, since they often act on what the other keys have noted.
        let periodic = std::mem::take(&mut self.0.keys.lock().periods);
        periodic.into_keys().for_each(|key| self.add(key));
        self.drain(workers, reconcile, &mut left).await;

        for _ in 0..MOST_FURTHER_LOOKS {
            let Some(latest) = left.due.values().max() else { break };
            sleep_until(*latest).await;
            left.due.drain().for_each(|(key, _)| self.add(key));
            self.drain(workers, reconcile, &mut left).await;
        }
        left.errors.iter().map(|(key, error)| format!("{key}: {error}")).collect()
    }

    /// Works until no key waits and none is being worked on.
    async fn drain<F: Future<Output = Outcome>>(
        &self,
        workers: usize,
        reconcile: &impl Fn(K) -> F,
        left: &mut Leftovers<K>,
    ) {
        let (Shared { keys, added, .. }, mut active) = (&*self.0, FuturesUnordered::new());
        let take = |busy| keys.lock().take(busy, workers);
        loop {
            while let Some(turn) = take(active.len()) {
                active.push(async move { (self.reconcile(&turn.key, reconcile).await, turn) });
            }
            let (outcome, turn) = tokio::select! {
                biased;
                ended = active.next() => match ended {
                    Some(ended) => ended,
                    None => return,
                },
                () = added.notified() => continue,
            };
            left.note(&turn.key, outcome);
            let mut keys = keys.lock();
            if let Some((key, _pause)) = keys.finish(turn, Duration::ZERO) {
                keys.resume(key);
            }
        }
    }
}

impl<K: Clone + Eq + Hash> Leftovers<K> {
    fn note(&mut self, key: &K, outcome: Outcome) {
        self.due.remove(key);
        self.errors.remove(key);
        let delay = outcome.unwrap_or_else(|error| {
            self.errors.insert(key.clone(), format!("{error:#}"));
            match error.downcast_ref() {
                None => Some(MOMENT),
                Some(Retry::After(delay) | Retry::NotBefore(delay)) => Some(*delay),
                Some(Retry::Never) => None,
            }
        });
        if let Some(delay) = delay.filter(|delay| *delay <= LONGEST_WAIT) {
            self.due.insert(key.clone(), Instant::now() + delay);
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use parking_lot::Mutex;
    use prometheus::Registry;
    use tokio_util::task::TaskTracker;

    use super::*;
    use crate::{Pass, metrics::Metrics};

    #[tokio::test(start_paused = true)]
    async fn periodic_keys_come_last_and_only_near_rechecks_are_followed() {
        let metrics = Metrics::register(&Registry::new()).unwrap().of_queue("test");
        let queue = Queue::new(metrics, TaskTracker::new(), LONGEST_WAIT, Some(&Pass::new(None)));
        queue.add_periodic("periodic", MOMENT);
        ["soon", "late", "flaky", "broken"].into_iter().for_each(|key| queue.add(key));
        let turns = Mutex::new(Vec::new());
        let reconcile = async |key| {
            let is_first = !turns.lock().contains(&key);
            turns.lock().push(key);
            match key {
                "periodic" => queue.add("added"),
                "soon" => return Ok(Some(LONGEST_WAIT)),
                "late" => return Ok(Some(LONGEST_WAIT * 2)),
                "flaky" if is_first => return Err(anyhow!("bad luck")),
                "broken" => return Err(anyhow!("a bug")),
                _ => {}
            }
            Ok(None)
        };
        assert_eq!(queue.run_once(1, &reconcile).await, ["broken: a bug"]);
        let mut turns = turns.lock();
        turns[6..].sort();
        let first = ["soon", "late", "flaky", "broken", "periodic", "added"];
        assert_eq!(*turns, [&first[..], &["broken", "broken", "flaky", "soon", "soon"]].concat());
    }
}
