//! Opens and closes Volcano's queues. Admission accepts a Job only if its queue is open.

pub(crate) mod explain;
mod metrics;
mod plan;
mod room;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use controllers_framework::{Context, Outcome, Plan, Runnable, Setup, Writer};
use jiff::Timestamp;
use shared_informers::{Index, ObjectKey, Scope, Store};

use self::{
    metrics::Metrics,
    plan::{Situation, parent_of},
};
use crate::api::{COMMANDS, Command, POD_GROUPS, PodGroup, QUEUES, Queue};

struct QueueController {
    queues: Store<Queue>,
    children: Index<Queue, ObjectKey>,
    groups: Store<PodGroup>,
    groups_by_queue: Index<PodGroup, ObjectKey>,
    commands: Store<Command>,
    commands_by_queue: Index<Command, ObjectKey>,
    metrics: Metrics,
    workers: usize,
}

fn queue_of(group: &PodGroup) -> ObjectKey {
    ObjectKey::cluster(group.queue.clone())
}

pub(crate) fn new(setup: &mut Setup<'_>, workers: usize) -> Result<impl Runnable + use<>> {
    setup.permit(QUEUES.resource, &["get", "patch"]);
    setup.permit_status(QUEUES.resource);
    setup.permit(COMMANDS.resource, &["delete"]);
    let (queues, groups, commands) =
        (setup.store(QUEUES), setup.store(POD_GROUPS), setup.store(COMMANDS));
    Ok(QueueController {
        children: queues.index(parent_of),
        groups_by_queue: groups.index(|group| Some(queue_of(group))),
        commands_by_queue: commands.index(Command::queue),
        metrics: Metrics::register(setup.registry())?,
        queues,
        groups,
        commands,
        workers,
    })
}

impl Runnable for QueueController {
    async fn run(&self, context: Context) -> Result<()> {
        let (work, _gauges) = (context.queue(), self.metrics.until_dropped());
        let _subscriptions = [
            work.follow(&self.queues, |update| [update.key.clone()]),
            work.follow_referenced(&self.queues, &self.children),
            work.follow(&self.groups, |update| {
                let matters = update.changes(|group| (&group.queue, group.phase));
                Vec::from_iter(update.records().filter(|_| matters).map(queue_of))
            }),
            work.follow(&self.commands, |update| update.new.and_then(Command::queue)),
        ];
        let reconcile = async |key: ObjectKey| {
            let groups = self.groups_by_queue.get(&key);
            work.debounce(&key, groups.len());
            self.reconcile(key, &groups, &context.writer).await
        };
        work.run(self.workers, reconcile).await
    }
}

impl QueueController {
    async fn reconcile(
        &self,
        key: ObjectKey,
        groups: &[Arc<PodGroup>],
        writer: &Writer,
    ) -> Outcome {
        let (mut queue, mut commands) = (self.queues.get(&key), self.commands_by_queue.get(&key));
        self.metrics.set(&key.name, queue.as_ref().map(|_| groups));
        // Read live. A stale Command could undo a newer one, and a stale queue could make a Command
        // look unnecessary.
        if !commands.is_empty() {
            let is_for_it = |command: &Command| command.queue().as_ref() == Some(&key);
            let live = writer.api().list_live_where(COMMANDS, &Scope::All, "", is_for_it).await?;
            commands = Command::in_order(live.into_iter().map(Arc::new).collect());
            queue = writer.api().read_live(QUEUES, &key).await?.map(Arc::new);
        }
        let Some(queue) = queue else {
            let plan =
                Plan::of(commands.iter().map(|command| command.removal("targets a missing queue")));
            return writer.apply(plan).await;
        };
        let situation = Situation {
            parent: parent_of(&queue).and_then(|parent| self.queues.get(&parent)),
            has_groups: !groups.is_empty(),
            now: Timestamp::now(),
            queue,
            commands,
        };
        let mut plan = plan::plan(&situation);
        if writer.is_planning() {
            plan::forecast(&situation, &self.children.get(&key), &mut plan);
        }
        writer.apply(plan).await
    }
}
