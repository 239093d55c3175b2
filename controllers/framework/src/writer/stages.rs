//! Runs a plan's stages in order, and schedules the changes within each stage.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{
    ChangeResult, ChangeStatus, REPEAT_WARNINGS_AFTER, Writer,
    creations::Creation,
    slots::SLOTS_PER_PLAN,
    slow_start::SlowStart,
    versions::{History, LONGEST_WAIT_FOR_STORES},
};
use crate::{
    Change, Operation,
    plan::{Event, Target},
};

/// Once this many changes in a row find the API server overloaded or unreachable, the rest of the
/// plan is skipped.
const MOST_FAILURES_IN_A_ROW: usize = 5;
const WARN_OF_UNSEEN_AFTER: Duration = Duration::from_secs(60);

/// The state of one plan while it is being applied.
pub(super) struct Execution<'a> {
    pub(super) writer: &'a Writer,
    pub(super) history: Mutex<History>,
    /// For each group of creations in the plan, the objects of earlier plans that no store shows.
    pub(super) unseen: Mutex<HashMap<u64, Unseen>>,
    /// Whether the changes are sent as a server-side dry run.
    pub(super) is_probe: bool,
    slots: Semaphore,
    failures_in_a_row: Mutex<usize>,
}

pub(super) struct Unseen {
    /// The earlier creations that have not been matched yet. Each replaces one creation of the
    /// plan.
    pub(super) unclaimed: Vec<Creation>,
    object: Target,
    subject: Option<Target>,
}

/// A change and its index within its stage.
type Numbered = (usize, Change);

impl<'a> Execution<'a> {
    pub(super) fn new(writer: &'a Writer, is_probe: bool) -> Self {
        Self {
            writer,
            history: Mutex::default(),
            unseen: Mutex::default(),
            is_probe,
            slots: Semaphore::new(SLOTS_PER_PLAN),
            failures_in_a_row: Mutex::new(0),
        }
    }

    /// Applies the stages. Returns a result for each change, and a requeue delay if there are
    /// created objects that no store shows yet.
    pub(super) async fn run(
        self,
        stages: Vec<Vec<Change>>,
    ) -> (Vec<ChangeResult>, Option<Duration>) {
        let changes = || stages.iter().flatten();
        if changes().filter(|change| !self.recall(change)).count() > 0 {
            let outdated = |change| ChangeResult::new(change, ChangeStatus::Outdated);
            return (changes().map(outdated).collect(), None);
        }
        let (mut results, mut has_failed) = (Vec::new(), false);
        let first_free = self.writer.ignored.first_free_stage(&stages);
        for (number, stage) in stages.into_iter().enumerate() {
            if has_failed {
                results.extend(stage.iter().map(skipped));
                continue;
            }
            let of_stage = self.run_stage(stage, number < first_free).await;
            has_failed = of_stage.iter().any(|result| !result.status.is_success());
            results.extend(of_stage);
        }
        let history = std::mem::take(&mut *self.history.lock());
        history.wait_for(&*self.writer.stores).await;
        (results, self.settle())
    }

    pub(super) async fn probe(&self, change: &Change) -> ChangeResult {
        let _slot = self.slots.acquire().await;
        let status = self.write(change, None).await;
        self.report(change, status)
    }

    /// Looks up the earlier creations that this change may repeat. Returns `false` if the plan must
    /// be recomputed.
    fn recall(&self, change: &Change) -> bool {
        let Writer { creations, stores, .. } = self.writer;
        let mut unseen = self.unseen.lock();
        let group = creations.group_of(change).filter(|group| !unseen.contains_key(group));
        let Some(group) = group else { return true };
        let Some(unclaimed) = creations.unseen(group, &**stores) else { return false };
        let (object, subject) = (change.target.clone(), change.on_behalf_of.clone());
        unseen.insert(group, Unseen { unclaimed, object, subject });
        true
    }

    fn settle(&self) -> Option<Duration> {
        let Writer { creations, stores, .. } = self.writer;
        let recheck = |(group, Unseen { object, subject, .. })| {
            let Creation { key, uid, sent } = creations.settle(group, &**stores)?;
            let object = Target { key, uid, ..object };
            if sent.elapsed() >= WARN_OF_UNSEEN_AFTER {
                let message = format!(
                    "{object} was created, but the controller does not see it. Its cache is \
                     stale, or a selector excludes the object"
                );
                let about = subject.unwrap_or(object);
                self.writer.record(Event::warning(about, "CreationNotSeen", message));
            }
            Some(sent.elapsed().clamp(LONGEST_WAIT_FOR_STORES, REPEAT_WARNINGS_AFTER))
        };
        self.unseen.lock().drain().filter_map(recheck).min()
    }

    /// Makes the changes of one stage. `is_guard` means that later stages rely on this stage's
    /// preconditions, so even writes that the server is known to ignore are sent.
    async fn run_stage(&self, stage: Vec<Change>, is_guard: bool) -> Vec<ChangeResult> {
        // Creations of one type in one namespace share a quota, so they form one slow-start series.
        // Every other change is a separate series.
        let (mut series, mut by_quota) = (Vec::<Vec<Numbered>>::new(), HashMap::new());
        for (place, mut change) in stage.into_iter().enumerate() {
            self.history.lock().update(&mut change.target);
            let mut position = series.len();
            if self.may_use_quota(&change) {
                let quota = (change.resource(), change.key().namespace.clone());
                position = *by_quota.entry(quota).or_insert(position);
            }
            match series.get_mut(position) {
                Some(changes) => changes.push((place, change)),
                None => series.push(vec![(place, change)]),
            }
        }
        let series = stream::iter(series).map(|changes| self.run_series(changes, is_guard));
        let mut results = series.buffer_unordered(SLOTS_PER_PLAN).concat().await;
        results.sort_unstable_by_key(|(place, _)| *place);
        results.into_iter().map(|(_, result)| result).collect()
    }

    fn may_use_quota(&self, change: &Change) -> bool {
        let Target { resource, key, version, .. } = &change.target;
        let is_absent =
            || self.writer.stores.versions_of(resource, key).iter().all(Option::is_none);
        let creates = match change.operation {
            Operation::Create => true,
            Operation::Apply => version.is_none() && is_absent(),
            _ => false,
        };
        creates && !key.namespace.is_empty()
    }

    async fn run_series(
        &self,
        changes: Vec<Numbered>,
        is_guard: bool,
    ) -> Vec<(usize, ChangeResult)> {
        let (mut series, mut results) = (SlowStart::new(changes), Vec::new());
        while let Some(batch) = series.next_batch() {
            let batch = batch.into_iter().map(|change| self.run_change(change, is_guard));
            let batch = join_all(batch).await;
            let refused = batch
                .iter()
                .filter(|(_, result)| matches!(result.status, ChangeStatus::Refused { .. }));
            series.note_batch(batch.len(), refused.count());
            results.extend(batch);
        }
        let untried = series.into_untried().into_iter();
        results.extend(untried.map(|(place, change)| (place, skipped(&change))));
        results
    }

    async fn run_change(
        &self,
        (place, mut change): Numbered,
        is_guard: bool,
    ) -> (usize, ChangeResult) {
        let _slot = self.slots.acquire().await;
        if *self.failures_in_a_row.lock() >= MOST_FAILURES_IN_A_ROW {
            return (place, skipped(&change));
        }
        if !is_guard && self.writer.ignored.has(&change) {
            return (place, ChangeResult::new(&change, ChangeStatus::AlreadyDone));
        }
        let streak = self.writer.conflicts.id(&change);
        let status = match self.writer.creations.group_of(&change) {
            Some(group) => self.create(&mut change, group, streak).await,
            None => self.write(&change, Some(streak)).await,
        };
        let mut failures = self.failures_in_a_row.lock();
        match status {
            ChangeStatus::Failed { .. } | ChangeStatus::NotLeading => *failures += 1,
            _ => *failures = 0,
        }
        drop(failures);
        (place, self.report(&change, status))
    }

    fn report(&self, change: &Change, status: ChangeStatus) -> ChangeResult {
        if let ChangeStatus::Refused { message, .. } = &status {
            let mut about = change.subject().clone();
            if about.key.name.is_empty() {
                about.key.name = change.name_or_prefix().trim_end_matches('*').into();
            }
            self.writer.record(Event::warning(about, change.refusal_reason, message.clone()));
        }
        ChangeResult::new(change, status)
    }
}

fn skipped(change: &Change) -> ChangeResult {
    ChangeResult::new(change, ChangeStatus::Skipped)
}
