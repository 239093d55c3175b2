//! Runs a queue for the `plan` command, until every key has been reconciled.

use std::{
    collections::HashMap,
    fmt::Display,
    hash::Hash,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    task_local,
    time::{Instant, sleep, sleep_until},
};

use super::{Queue, Shared, keys::Priority};
use crate::{Outcome, Pass, Retry, preview::Ticket};

/// The pass waits for a recheck or retry that is due within this time. It does so for up to
/// `MOST_FURTHER_LOOKS` rounds.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const MOST_FURTHER_LOOKS: usize = 2;
/// Limits the reconciles of one key, since reconciles may queue each other's keys without end.
const MOST_TURNS: u8 = 5;
/// The delay before a retry. The queue also waits this long at the start, for keys from other
/// tasks.
const MOMENT: Duration = Duration::from_millis(250);

task_local! {
    static IN_RECONCILE: ();
}

/// The state of a queue that runs in a [`Pass`].
pub(super) struct Once {
    /// Keeps the pass from ending until the queue has finished.
    ticket: Mutex<Option<Ticket>>,
    has_begun: AtomicBool,
}

/// How often each key was reconciled, and how its latest reconcile ended.
struct Leftovers<K> {
    turns: HashMap<K, u8>,
    due: HashMap<K, Instant>,
    errors: HashMap<K, String>,
}

impl Once {
    pub(super) fn new(pass: &Pass) -> Self {
        Self { ticket: Mutex::new(Some(pass.ticket_for_queue())), has_begun: false.into() }
    }

    /// Returns `true` if the caller may add a key. Once the queue has started, only a reconcile may
    /// do so, because on a busy cluster watch events would keep the pass from ever ending.
    pub(super) fn takes_keys(&self) -> bool {
        !self.has_begun.load(Ordering::Relaxed) || IN_RECONCILE.try_with(|()| ()).is_ok()
    }
}

impl<K: Clone + Eq + Hash + Display> Queue<K> {
    /// Reconciles all keys, and reports those whose last reconcile failed to the pass.
    pub(super) async fn run_once<F: Future<Output = Outcome>>(
        &self,
        once: &Once,
        workers: usize,
        reconcile: &impl Fn(K) -> F,
    ) {
        let (turns, due, errors) = Default::default();
        let mut left = Leftovers { turns, due, errors };
        let add = |key| self.0.keys.lock().add(key, Priority::New);
        sleep(MOMENT).await;
        once.has_begun.store(true, Ordering::Relaxed);
        self.drain(workers, reconcile, &mut left).await;

        // Periodic keys come last, since they often act on state that the other reconciles collect.
        let periodic = std::mem::take(&mut self.0.keys.lock().periods);
        periodic.into_keys().for_each(add);
        self.drain(workers, reconcile, &mut left).await;

        for _ in 0..MOST_FURTHER_LOOKS {
            let Some(latest) = left.due.values().max() else { break };
            sleep_until(*latest).await;
            left.due.drain().for_each(|(key, _)| add(key));
            self.drain(workers, reconcile, &mut left).await;
        }
        let failures = left.errors.iter().map(|(key, error)| format!("{key}: {error}"));
        if let Some(ticket) = once.ticket.lock().take() {
            ticket.finish(failures);
        }
    }

    /// Reconciles keys until none is waiting or in progress.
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
                let turns = left.turns.entry(turn.key.clone()).or_default();
                *turns += 1;
                if *turns > MOST_TURNS {
                    *turns = MOST_TURNS;
                    keys.lock().finish(turn, Duration::ZERO);
                    continue;
                }
                let work = async move { (self.reconcile(&turn.key, reconcile).await, turn) };
                active.push(IN_RECONCILE.scope((), work));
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
    use prometheus::Registry;
    use tokio_util::task::TaskTracker;

    use super::*;
    use crate::metrics::Metrics;

    #[tokio::test(start_paused = true)]
    async fn a_pass_ends_whatever_goes_on_and_periodic_keys_come_last() {
        let (metrics, pass) = (Metrics::register(&Registry::new()).unwrap(), Pass::new(None));
        let queue =
            Queue::new(metrics.of_queue("test"), TaskTracker::new(), LONGEST_WAIT, Some(&pass));
        queue.add_periodic("periodic", MOMENT);
        ["soon", "late", "flaky", "broken", "endless", "busy"]
            .into_iter()
            .for_each(|key| queue.add(key));
        let turns = Mutex::new(Vec::new());
        let reconcile = async |key| {
            let is_first = !turns.lock().contains(&key);
            turns.lock().push(key);
            sleep(MOMENT).await;
            match key {
                "periodic" => queue.add("added"),
                "endless" => queue.add(key),
                "soon" => return Ok(Some(LONGEST_WAIT)),
                "late" => return Ok(Some(LONGEST_WAIT * 2)),
                "flaky" if is_first => return Err(anyhow!("bad luck")),
                "broken" => return Err(anyhow!("a bug")),
                _ => {}
            }
            Ok(None)
        };
        let events = async {
            loop {
                sleep(MOMENT / 7).await;
                queue.add("busy");
            }
        };
        tokio::select! {
            () = queue.run_once(queue.0.once.as_ref().unwrap(), 1, &reconcile) => {}
            () = events => {}
        }
        assert_eq!(pass.take_report().failures, ["broken: a bug"]);
        let mut turns = turns.lock();
        turns[12..].sort();
        let expected = "soon late flaky broken endless busy endless endless endless endless \
                        periodic added broken broken flaky soon soon";
        assert_eq!(turns.join(" "), expected);
    }
}
