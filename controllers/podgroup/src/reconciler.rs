//! Gathers a group's situation from the stores, or from the API server where a mistake would hurt.

use std::{collections::HashMap, fmt, time::Duration};

use anyhow::{Result, bail};
use controllers_framework::{Outcome, Plan, Queue, Writer};
use parking_lot::Mutex;
use shared_informers::Text;
use tokio::time::Instant;
use tracing::warn;

use super::{
    forecast::{forecast, next_queue},
    lineage::{Gap, Lineage},
    live,
    membership::GroupId,
    owner_kinds::OwnerKinds,
    plan::{LONGEST_NAME, plan, refusal, repeat_for_author},
    queues::Queues,
    rollout::Rollout,
    situation::Situation,
    stores::{Stores, job_set_of},
    sweeper::{SWEEP_EVERY, Sweeper},
};
use crate::kinds::POD_GROUPS;

/// A rollout that is under way looks stalled between two steps of the Deployment controller.
const STALLED_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Group(GroupId),
    /// The groups under a listed owner that has changed.
    GroupsUnder(GroupId),
    UnusedGroupsIn(Text),
    DueSweeps,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(id) => id.fmt(f),
            Self::GroupsUnder(id) => write!(f, "{id} and the groups under its owner"),
            Self::UnusedGroupsIn(namespace) => write!(f, "the unused groups in {namespace}"),
            Self::DueSweeps => f.write_str("(unused groups)"),
        }
    }
}

/// Lasts for one term of leadership.
pub(super) struct Reconciler<'a> {
    stores: &'a Stores,
    kinds: &'a OwnerKinds,
    writer: &'a Writer,
    inherit: bool,
    queues: Queues,
    sweeper: Sweeper<'a>,
    /// For the groups that are not made yet.
    waiting_since: Mutex<HashMap<GroupId, Instant>>,
    /// For the rollouts that look stalled, with their replicas at that time.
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
            waiting_since: Mutex::default(),
            stalled_since: Mutex::default(),
        }
    }

    pub(super) async fn run(&self, queue: Queue<Key>, workers: usize) -> Result<()> {
        let keys = queue.clone();
        let _subscriptions = self.stores.subscribe(move |id| keys.add(Key::Group(id)));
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
                Key::UnusedGroupsIn(namespace) => {
                    self.sweeper.sweep(&namespace, &self.queues).await
                }
                Key::DueSweeps => {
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
        if situation.rollout == Rollout::Short {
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
        let creates = situation.group.is_none() && plan.changes().next().is_some();
        let outcome = self.writer.apply(plan).await;
        if outcome.is_err() && creates && self.stores.group(&situation.id).is_none() {
            self.warn_of_queue(&situation).await;
        }
        outcome
    }

    /// Also returns how many pods it has gone through.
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
            // Or a start would read each one, while new gangs wait.
            Some(_) if situation.is_placed() && !self.writer.is_planning() => None,
            Some(owner) => live::workload(&id, owner, self.writer.api()).await?,
            None => None,
        };
        if let Some(job) = situation.workload.as_ref().filter(|_| situation.group.is_none())
            && let Some(set) = job_set_of(job)
        {
            situation.job_set = self.stores.job_set(&GroupId::above(&job.meta, set));
        }
        let size = size.max(situation.members.len());
        Ok((situation, size))
    }

    async fn decide(&self, situation: &mut Situation) -> Result<Plan> {
        // In a dry run nothing is at stake, and each change to a pod would repeat the reads.
        let (api, is_at_stake) = (self.writer.api(), !self.writer.is_dry_run());
        if is_at_stake {
            live::before_moves(situation, api).await?;
        }
        let has_shared_group = situation.job_set.as_ref().is_some_and(|set| set.has_group);
        let may_create = situation.group.is_none() && !has_shared_group;
        let is_live = (is_at_stake && may_create) || situation.group_vanished();
        if is_live {
            live::before_creation(situation, api).await?;
        }
        live::unabridge(situation, self.stores, api).await?;
        self.read_lineage(situation, is_live).await?;
        self.read_new_queue(situation).await?;
        self.judge_rollout(situation);
        let mut draft = plan(situation);
        // Before Volcano 1.14 the CRD puts `highestTierAllowed: 1` back whenever it is removed.
        self.writer.remove_ignored(&mut draft);
        let updates_group =
            |plan: &Plan| plan.changes().any(|it| it.resource() == POD_GROUPS.resource);
        if situation.group.is_none() || !updates_group(&draft) {
            return Ok(draft);
        }
        if situation.follows_listed_owner() && live::is_sized_by_others(&situation.id, api).await? {
            situation.is_sized_by_others = true;
            draft = plan(situation);
        }
        if !(is_at_stake && updates_group(&draft)) {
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

    /// Listed owners have no say in a group that runs.
    async fn read_lineage(&self, situation: &mut Situation, is_live: bool) -> Result<()> {
        if situation.group.is_none() || !situation.runs() {
            situation.lineage = self.lineage(situation, is_live).await?;
        }
        Ok(())
    }

    async fn lineage(&self, situation: &Situation, is_live: bool) -> Result<Lineage> {
        if self.kinds.is_empty() || situation.members.is_empty() {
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

    /// A failure holds back only the move.
    async fn read_new_queue(&self, situation: &mut Situation) -> Result<()> {
        let Some(name) = situation.new_queue() else { return Ok(()) };
        situation.state_of_new_queue = match self.queues.read(self.writer.api(), name).await {
            Err(error) if self.writer.is_planning() => return Err(error),
            state => state
                .inspect_err(|error| warn!(group = %situation.id, %error, "not moving a group yet"))
                .ok(),
        };
        Ok(())
    }

    fn judge_rollout(&self, situation: &mut Situation) {
        let earlier = self.stalled_since.lock().remove(&situation.id);
        let Some(set) = Rollout::in_question(situation) else { return };
        let (mut rollout, replicas) =
            (Rollout::of(situation, &self.stores.siblings(set)), set.replicas);
        if rollout == Rollout::Stalled && !self.writer.is_planning() {
            let since = earlier.filter(|(then, _)| *then == replicas);
            let since = since.map_or_else(Instant::now, |(_, since)| since);
            self.stalled_since.lock().insert(situation.id.clone(), (replicas, since));
            if since.elapsed() < STALLED_AFTER {
                rollout = Rollout::Short;
            }
        }
        situation.rollout = rollout;
    }

    /// Names the usual cause of a refused group. The refusal itself is reported either way.
    async fn warn_of_queue(&self, situation: &Situation) {
        let Some(queue) = next_queue(situation) else { return };
        let Ok(state) = self.queues.read(self.writer.api(), &queue).await else { return };
        let mut plan = refusal(situation, &queue, state);
        repeat_for_author(situation, &mut plan);
        // Only a change can fail.
        drop(self.writer.apply(plan).await);
    }

    async fn look_ahead(&self, situation: &mut Situation, plan: &mut Plan) -> Result<()> {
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
