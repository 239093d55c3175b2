//! Deletes unused groups a namespace at a time, so that they share one live list of its pods.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Error, Result, anyhow};
use controllers_framework::{Outcome, Plan, Writer};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use shared_informers::Text;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    live,
    membership::GroupId,
    queues::{QueueState, Queues},
    stores::Stores,
    usage::Usage,
};

pub(super) const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// The garbage collector deletes most groups with their owners within this time, which saves reads.
const GRACE: Duration = Duration::from_secs(2);
/// How long to wait after a live read showed that a group is in use. Either the caches lag, or a
/// pod of another scheduler names the group.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// In a dry run the group stays, and another read would tell nothing new.
const PAUSE_IN_DRY_RUN: Duration = Duration::from_secs(24 * 3600);
/// Limits how outdated a list of pods can become while the deletions based on it are made.
const MOST_DELETIONS_PER_LIST: usize = 500;
/// These two limits leave workers, and room under a rate limit, for gangs that wait for a group.
const MOST_SWEEPS_AT_ONCE: usize = 4;
const MOST_REQUESTS_AT_ONCE: usize = 3;
const WAIT_FOR_A_TURN: Duration = Duration::from_millis(200);

pub(super) struct Sweeper<'a> {
    stores: &'a Stores,
    writer: &'a Writer,
    /// The groups that are unused according to the caches.
    candidates: Mutex<HashMap<GroupId, Candidate>>,
    turns: Semaphore,
}

struct Candidate {
    due: Instant,
    pause_after_failure: Duration,
}

type Failures = Vec<(GroupId, Error)>;

impl<'a> Sweeper<'a> {
    pub(super) fn new(stores: &'a Stores, writer: &'a Writer) -> Self {
        Self {
            stores,
            writer,
            candidates: Mutex::default(),
            turns: Semaphore::new(MOST_SWEEPS_AT_ONCE),
        }
    }

    /// Updates whether the group is a candidate for deletion. Call it after each change that
    /// affects the group.
    pub(super) fn consider(&self, id: &GroupId) {
        if self.stores.unused(id).is_none() {
            self.candidates.lock().remove(id);
            return;
        }
        // `plan` sweeps only once and has no delay. With one, a retry would find nothing due and
        // hide the failure.
        let grace = if self.writer.is_planning() { Duration::ZERO } else { GRACE };
        let (due, mut candidates) = (Instant::now() + grace, self.candidates.lock());
        let new = Candidate { due, pause_after_failure: grace };
        let candidate = candidates.entry(id.clone()).or_insert(new);
        candidate.due = candidate.due.min(due);
    }

    pub(super) fn due_namespaces(&self) -> HashSet<Text> {
        let (now, candidates) = (Instant::now(), self.candidates.lock());
        let due = candidates.iter().filter(|(_, candidate)| candidate.due <= now);
        due.map(|(id, _)| id.namespace.clone()).collect()
    }

    /// Deletes the namespace's unused groups that are due. Each group has its own backoff, so a
    /// group that cannot be deleted does not block the others.
    pub(super) async fn sweep(&self, namespace: &Text, queues: &Queues) -> Outcome {
        let _turn = match self.turns.try_acquire() {
            Ok(turn) => turn,
            Err(_) if self.writer.is_planning() => self.turns.acquire().await?,
            Err(_) => return Ok(Some(WAIT_FOR_A_TURN)),
        };
        let mut failures = Failures::new();
        let mut unused = self.check_queues(self.take_due(namespace), queues, &mut failures).await;
        while !unused.is_empty() {
            let batch = unused.split_off(unused.len().saturating_sub(MOST_DELETIONS_PER_LIST));
            let batch = self.check_owners(batch, &mut failures).await;
            if !batch.is_empty() {
                self.check_pods_and_delete(namespace, batch, &mut failures).await;
            }
        }
        let mut candidates = self.candidates.lock();
        for (id, _) in &failures {
            if let Some(Candidate { due, pause_after_failure: pause }) = candidates.get_mut(id) {
                *due = (*due).min(Instant::now() + *pause);
                *pause = LONGEST_PAUSE.min(*pause * 2);
            }
        }
        failures.pop().map_or(Ok(None), |(_, error)| Err(error))
    }

    fn take_due(&self, namespace: &Text) -> Vec<Usage> {
        let pause = if self.writer.is_dry_run() { PAUSE_IN_DRY_RUN } else { LONGEST_PAUSE };
        let (now, mut candidates) = (Instant::now(), self.candidates.lock());
        let due = candidates
            .iter_mut()
            .filter(|(id, candidate)| id.namespace == *namespace && candidate.due <= now);
        due.filter_map(|(id, candidate)| {
            candidate.due = now + pause;
            self.stores.unused(id)
        })
        .collect()
    }

    /// Drops the groups that their queue keeps. This check comes first, so that those groups cause
    /// no other reads.
    async fn check_queues(
        &self,
        due: Vec<Usage>,
        queues: &Queues,
        failures: &mut Failures,
    ) -> Vec<Usage> {
        let mut states = HashMap::<&Text, Result<QueueState>>::new();
        let names: HashSet<_> = due.iter().filter_map(|usage| usage.group.queue.clone()).collect();
        for name in &names {
            states.insert(name, queues.read(self.writer.api(), name).await);
        }
        let mut unused = Vec::new();
        for mut usage in due {
            match usage.group.queue.as_ref().and_then(|name| states.get(name)) {
                Some(Err(error)) => {
                    failures.push((usage.id, anyhow!("{error:#}")));
                    continue;
                }
                Some(Ok(state)) => usage.queue = *state,
                None => {}
            }
            match usage.deletion() {
                Some(_) => unused.push(usage),
                // Queues are not watched, so nothing else tells us when this one opens.
                None => self.consider(&usage.id),
            }
        }
        unused
    }

    async fn check_owners(&self, batch: Vec<Usage>, failures: &mut Failures) -> Vec<Usage> {
        let reads = stream::iter(batch).map(|mut usage| async {
            (live::reread_owner(&mut usage, self.writer.api()).await, usage)
        });
        let (mut reads, mut unused) = (reads.buffer_unordered(MOST_REQUESTS_AT_ONCE), Vec::new());
        while let Some((result, usage)) = reads.next().await {
            match result {
                Ok(()) => unused.extend(usage.deletion().map(|_| usage)),
                Err(error) => failures.push((usage.id, error)),
            }
        }
        unused
    }

    async fn check_pods_and_delete(
        &self,
        namespace: &Text,
        batch: Vec<Usage>,
        failures: &mut Failures,
    ) {
        let ids = batch.iter().map(|usage| &usage.id).collect();
        let mut pods = match live::pods_by_group(namespace, ids, self.writer.api()).await {
            Ok(pods) => pods,
            Err(error) => {
                let failure = |usage: Usage| (usage.id, anyhow!("cannot list pods: {error:#}"));
                return failures.extend(batch.into_iter().map(failure));
            }
        };
        let deletions = stream::iter(batch).map(|mut usage| {
            usage.pods = pods.remove(&usage.id).unwrap_or_default();
            async move {
                let mut plan = Plan::default();
                // A new pod may have reached the cache since the list was read.
                plan.then(usage.deletion().filter(|_| self.stores.unused(&usage.id).is_some()));
                self.writer.apply(plan).await.err().map(|error| (usage.id, error))
            }
        });
        let results: Vec<_> = deletions.buffer_unordered(MOST_REQUESTS_AT_ONCE).collect().await;
        failures.extend(results.into_iter().flatten());
    }
}
