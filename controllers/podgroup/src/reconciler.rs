//! Gathers each group's situation and applies the plan for it.
//!
//! It reads from the caches, and from the API server where outdated data could cause harm.

use std::{collections::HashMap, fmt, time::Duration};

use anyhow::{Result, bail};
use controllers_framework::{Outcome, Plan, Queue, Writer};
use parking_lot::Mutex;
use shared_informers::{ObjectKey, Text};
use tokio::time::Instant;
use tracing::warn;

use super::{
    forecast::{forecast, next_queue},
    lineage::{Gap, Lineage},
    live,
    membership::GroupId,
    missing_groups::MissingGroups,
    owner_kinds::OwnerKinds,
    plan::{LONGEST_NAME, plan, refusal, repeat_for_author, unusable_queue},
    queues::{DEFAULT_QUEUE, Queues},
    rollout::Rollout,
    situation::Situation,
    stores::{Stores, job_set_of},
    sweeper::{SWEEP_EVERY, Sweeper},
};
use crate::kinds::POD_GROUPS;

/// How long a stall must last to be reported. A healthy rollout looks stalled between two steps,
/// and so does a JobSet between the creation of two Jobs.
const STALLED_AFTER: Duration = Duration::from_secs(10);
/// How long to wait before checking a new group's queue. A queue that was applied together with its
/// workload has no state at first.
const QUEUE_SETTLES_IN: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Group(GroupId),
    /// The groups under a listed owner that has changed.
    GroupsUnder(GroupId),
    /// A group of any name that pods wait for.
    AwaitedGroup(ObjectKey),
    /// A new group whose queue may be missing or not open.
    QueueOf(GroupId),
    UnusedGroupsIn(Text),
    DueSweeps,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(id) => id.fmt(f),
            Self::GroupsUnder(id) => write!(f, "{id} and the groups under its owner"),
            Self::AwaitedGroup(key) => write!(f, "{key}, which pods name"),
            Self::QueueOf(id) => write!(f, "{id} and its queue"),
            Self::UnusedGroupsIn(namespace) => write!(f, "the unused groups in {namespace}"),
            Self::DueSweeps => f.write_str("(unused groups)"),
        }
    }
}

/// The controller's state for one term of leadership.
pub(super) struct Reconciler<'a> {
    stores: &'a Stores,
    kinds: &'a OwnerKinds,
    writer: &'a Writer,
    inherit: bool,
    queues: Queues,
    sweeper: Sweeper<'a>,
    missing_groups: MissingGroups,
    /// New groups outside the default queue that await a check of it, with their creation times.
    new_groups: Mutex<Vec<(GroupId, Instant)>>,
    /// Since when the creation of each delayed group has been waiting.
    waiting_since: Mutex<HashMap<GroupId, Instant>>,
    /// Since when each rollout or JobSet has looked stalled, with its number of pods at that time.
    stalled_since: Mutex<HashMap<GroupId, (Option<u32>, Instant)>>,
}

impl<'a> Reconciler<'a> {
    pub(super) fn new(
        stores: &'a Stores,
        kinds: &'a OwnerKinds,
        writer: &'a Writer,
        inherit: bool,
    ) -> Self {
        Self {
            stores,
            kinds,
            writer,
            inherit,
            queues: Queues::new(writer.is_planning()),
            sweeper: Sweeper::new(stores, writer),
            missing_groups: MissingGroups::default(),
            new_groups: Mutex::default(),
            waiting_since: Mutex::default(),
            stalled_since: Mutex::default(),
        }
    }

    pub(super) async fn run(&self, queue: Queue<Key>, workers: usize) -> Result<()> {
        let keys = queue.clone();
        let _subscriptions = self.stores.subscribe(move |id| keys.add(Key::Group(id)));
        let keys = queue.clone();
        let _awaited =
            self.stores.subscribe_to_awaited(move |key| keys.add(Key::AwaitedGroup(key)));
        queue.add_periodic(Key::DueSweeps, SWEEP_EVERY);
        let queue = &queue;
        let reconcile = |key| async move {
            match key {
                Key::Group(id) => self.reconcile(id, queue).await,
                Key::GroupsUnder(id) => {
                    let groups = self.kinds.groups_under(id, self.stores);
                    groups.into_iter().for_each(|id| queue.add(Key::Group(id)));
                    Ok(None)
                }
                Key::AwaitedGroup(key) => {
                    self.missing_groups.check(key, self.stores, self.kinds, self.writer).await
                }
                Key::UnusedGroupsIn(namespace) => {
                    self.sweeper.sweep(&namespace, &self.queues).await
                }
                Key::QueueOf(id) => self.check_queue(id).await,
                Key::DueSweeps => {
                    let mut new_groups = self.new_groups.lock();
                    let due =
                        new_groups.extract_if(.., |(_, made)| made.elapsed() >= QUEUE_SETTLES_IN);
                    due.for_each(|(id, _)| queue.add(Key::QueueOf(id)));
                    let due = self.sweeper.due_namespaces();
                    due.into_iter().for_each(|name| queue.add(Key::UnusedGroupsIn(name)));
                    Ok(None)
                }
            }
        };
        // `plan` looks at each group once, and reads its owners then.
        if self.writer.is_planning() {
            return queue.run(workers, reconcile).await;
        }
        let keys = queue.clone();
        let owners = self.kinds.watch(self.writer.api(), move |id| keys.add(Key::GroupsUnder(id)));
        tokio::try_join!(queue.run(workers, reconcile), owners).map(drop)
    }

    async fn reconcile(&self, id: GroupId, queue: &Queue<Key>) -> Outcome {
        self.sweeper.consider(&id);
        let since = self.waiting_since.lock().remove(&id).unwrap_or_else(Instant::now);
        let (mut situation, size) = self.gather(id).await?;
        situation.waited = if self.writer.is_planning() { Duration::MAX } else { since.elapsed() };
        let mut plan = self.decide(&mut situation).await?;
        if plan.recheck().is_some() && situation.group.is_none() {
            self.waiting_since.lock().insert(situation.id.clone(), since);
        }
        let may_get_jobs = situation.shortfall().is_some() && !situation.has_lasting_shortfall;
        if situation.rollout == Rollout::Short || may_get_jobs {
            plan.recheck_in(STALLED_AFTER);
        }
        if !situation.members.is_empty() {
            queue.debounce(&Key::Group(situation.id.clone()), size);
        }
        if let Some(set) = situation.job_set.as_ref().filter(|_| !situation.is_shared()) {
            queue.add(Key::Group(GroupId { uid: set.owner.uid.clone(), ..situation.id.clone() }));
        }
        if self.writer.is_planning() {
            self.look_ahead(&mut situation, &mut plan).await?;
        }
        let creates = situation.group.is_none() && writes_group(&plan);
        let outcome = self.writer.apply(plan).await;
        if creates && outcome.is_err() && self.stores.group(&situation.id).is_none() {
            self.explain_refusal(&situation).await;
        } else if creates
            && !self.writer.is_dry_run()
            && next_queue(&situation).is_some_and(|queue| queue != DEFAULT_QUEUE)
        {
            self.new_groups.lock().push((situation.id, Instant::now()));
        }
        outcome
    }

    /// Returns the group's situation, and how many pods were examined to gather it.
    async fn gather(&self, id: GroupId) -> Result<(Situation, usize)> {
        let mut situation =
            Situation::new(id.clone(), self.stores.group(&id), self.stores.pods_of(&id));
        let size = situation.members.len();
        situation.inherit = self.inherit;
        situation.members.retain(|pod| self.stores.is_member(&id, pod));
        situation.job_set = self.stores.job_set(&id);
        situation.members.extend(self.stores.members_across_jobs(&id));
        situation.workload = match situation.owner() {
            Some(owner) if self.stores.watches(owner) => self.stores.workload(&id, owner),
            // An unwatched owner of scheduled pods is not read. Otherwise a starting manager would
            // read every such owner while new gangs wait.
            Some(_) if situation.is_placed() => None,
            Some(owner) => live::workload(&id, owner, self.writer.api()).await?,
            None => None,
        };
        if let Some(job) = situation.workload.as_ref().filter(|_| situation.group.is_none())
            && let Some(set) = job_set_of(job)
        {
            situation.job_set = self.stores.job_set(&GroupId::above(&job.meta, set));
        }
        if situation.group.is_none() && !situation.group_vanished() {
            let job = situation.workload.as_deref();
            situation.group_of_former_job_set =
                job.and_then(|job| self.stores.group_of_former_job_set(job));
        }
        let size = size.max(situation.members.len());
        Ok((situation, size))
    }

    async fn decide(&self, situation: &mut Situation) -> Result<Plan> {
        // A dry run skips most live reads: it writes nothing, so each pod change would repeat them.
        let (api, is_at_stake) = (self.writer.api(), !self.writer.is_dry_run());
        if is_at_stake {
            live::before_moves(situation, api).await?;
        }
        let has_shared_group = situation.job_set.as_ref().is_some_and(|set| set.has_group);
        let may_create =
            situation.group.is_none() && !has_shared_group && !situation.members.is_empty();
        let is_live = (is_at_stake && may_create) || situation.group_vanished();
        if is_live {
            live::before_creation(situation, api).await?;
        }
        live::unabridge(situation, self.stores, api).await?;
        self.read_lineage(situation, is_live).await?;
        self.read_new_queue(situation).await?;
        self.judge_progress(situation);
        let mut draft = plan(situation);
        // Before Volcano 1.14 the CRD puts `highestTierAllowed: 1` back whenever it is removed.
        self.writer.remove_ignored(&mut draft);
        if situation.group.is_none() || !writes_group(&draft) {
            return Ok(draft);
        }
        if situation.follows_listed_owner() && live::is_sized_by_others(&situation.id, api).await? {
            situation.is_sized_by_others = true;
            draft = plan(situation);
        }
        if !(is_at_stake && writes_group(&draft)) {
            return Ok(draft);
        }
        let queue = situation.new_queue().cloned();
        if situation.follows_newest_pod() {
            live::before_update(situation, self.stores, api).await?;
            live::before_moves(situation, api).await?;
        }
        self.read_lineage(situation, true).await?;
        if situation.rests_on_waiting() {
            live::before_change_of_waiting_group(situation, api).await?;
        }
        if situation.runs() {
            situation.lineage = Lineage::default();
        }
        live::unabridge(situation, self.stores, api).await?;
        if situation.new_queue() != queue.as_ref() {
            self.read_new_queue(situation).await?;
        }
        Ok(plan(situation))
    }

    /// Reads the listed owners, unless the group is running and they no longer affect it.
    async fn read_lineage(&self, situation: &mut Situation, is_live: bool) -> Result<()> {
        if situation.group.is_none() || !situation.runs() {
            situation.lineage = self.lineage(situation, is_live).await?;
        }
        Ok(())
    }

    async fn lineage(&self, situation: &Situation, is_live: bool) -> Result<Lineage> {
        let matters = !situation.members.is_empty() || situation.is_held_back_by_split();
        if self.kinds.is_empty() || !matters {
            return Ok(Lineage::default());
        }
        let stores = (!is_live).then_some(self.stores);
        let lineage = Lineage::read(situation, self.kinds, stores, self.writer.api()).await;
        match &lineage.gap {
            Some(Gap::Unreadable(owner, error)) if self.writer.is_planning() => {
                bail!("cannot read {} {}: {error}", owner.kind, owner.name)
            }
            _ => Ok(lineage),
        }
    }

    /// Reads the queue that the group is asked to move to. A failure delays only that move.
    async fn read_new_queue(&self, situation: &mut Situation) -> Result<()> {
        let Some(name) = situation.new_queue() else { return Ok(()) };
        situation.state_of_new_queue = match self.queues.read(self.writer.api(), name).await {
            Err(error) if self.writer.is_planning() => return Err(error),
            state => state
                .inspect_err(|error| {
                    warn!(group = %situation.id, %error, "delaying a group's move to another queue")
                })
                .ok(),
        };
        Ok(())
    }

    fn judge_progress(&self, situation: &mut Situation) {
        let earlier = self.stalled_since.lock().remove(&situation.id);
        let has_lasted = |id: &GroupId, pods| {
            let since = earlier.filter(|(then, _)| *then == pods);
            let since = since.map_or_else(Instant::now, |(_, since)| since);
            self.stalled_since.lock().insert(id.clone(), (pods, since));
            self.writer.is_planning() || since.elapsed() >= STALLED_AFTER
        };
        if let Some(set) = Rollout::in_question(situation) {
            situation.rollout = match Rollout::of(situation, &self.stores.siblings(set)) {
                Rollout::Stalled if !has_lasted(&situation.id, set.replicas) => Rollout::Short,
                rollout => rollout,
            };
        } else if let pods @ Some(_) = situation.shortfall() {
            situation.has_lasting_shortfall = has_lasted(&situation.id, pods);
        }
    }

    /// Adds a Warning if the queue is why a group was rejected, which is the usual cause. The
    /// rejection itself is reported in any case.
    async fn explain_refusal(&self, situation: &Situation) {
        let Some(queue) = next_queue(situation) else { return };
        let Ok(state) = self.queues.read(self.writer.api(), &queue).await else { return };
        let mut plan = refusal(situation, &queue, state);
        repeat_for_author(situation, &mut plan);
        // The plan has only Warnings, so applying it cannot fail.
        drop(self.writer.apply(plan).await);
    }

    /// Warns if a new group's queue is missing or not open. Without Volcano's webhook, such a group
    /// is created anyway. The queue is not read if the scheduler has admitted the group.
    async fn check_queue(&self, id: GroupId) -> Outcome {
        let waiting = self.stores.group(&id).filter(|group| group.pending);
        let Some(queue) = waiting.and_then(|group| group.queue.clone()) else { return Ok(None) };
        let state = self.queues.read(self.writer.api(), &queue).await?;
        if !state.refuses_groups() {
            return Ok(None);
        }
        let (mut situation, _) = self.gather(id).await?;
        self.read_lineage(&mut situation, false).await?;
        let mut plan = unusable_queue(&situation, &queue, state);
        repeat_for_author(&situation, &mut plan);
        self.writer.apply(plan).await
    }

    async fn look_ahead(&self, situation: &mut Situation, plan: &mut Plan) -> Result<()> {
        // The decision skipped this owner, as a running manager does, but the forecast needs it.
        let unread = situation.owner().filter(|owner| !self.stores.watches(owner));
        if let Some(owner) = unread.filter(|_| situation.is_placed()) {
            situation.workload = live::workload(&situation.id, owner, self.writer.api()).await?;
        }
        if situation.group.is_some() && situation.runs() {
            situation.lineage = self.lineage(situation, false).await?;
        }
        let Some(queue) = next_queue(situation) else { return Ok(()) };
        let state = match queue.len() > LONGEST_NAME {
            true => None,
            false => Some(self.queues.read(self.writer.api(), &queue).await?),
        };
        forecast(situation, &queue, state, plan);
        Ok(())
    }
}

fn writes_group(plan: &Plan) -> bool {
    plan.changes().any(|it| it.resource() == POD_GROUPS.resource)
}
