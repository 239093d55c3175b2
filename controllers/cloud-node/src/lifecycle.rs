//! The `cloud-node-lifecycle` controller.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use controllers_framework::{Context, Outcome, Plan, Queue, Runnable, Setup, Writer};
use parking_lot::Mutex;
use shared_informers::{
    ObjectKey, Store, Text,
    records::{Node, Readiness},
};
use tokio::{sync::Semaphore, time::Instant};
use tracing::warn;

use super::{
    account::{self, Doubt},
    batcher::Batcher,
    lifecycle_plan::{Action, change, decide, unmark_if_ready},
    metrics::Metrics,
    pace::Pace,
    provider::{Lookup, Provider, Purpose, Query},
};
use crate::kinds::NODES;

/// Checking the account looks up every Node, so its result is used for a while.
const ACCOUNT_CHECK_LASTS: Duration = Duration::from_secs(60);
/// Workers mostly wait for the batcher. There are many, so that one is free for the monitor task.
const WORKERS: usize = 1000;
/// Limits concurrent live reads of Nodes, because each read takes a connection.
const MOST_READS_AT_ONCE: usize = 16;

pub(super) struct Lifecycle {
    provider: Arc<dyn Provider>,
    metrics: Metrics,
    period: Duration,
    grace: Duration,
    nodes: Store<Node>,
}

/// Each Node's write is a separate task, so that a refused write is retried without the other
/// Nodes.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Task {
    Monitor,
    /// Taints or deletes a Node whose instance has ended.
    Retire(ObjectKey),
    Unmark(ObjectKey),
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Monitor => f.write_str("(nodes)"),
            Self::Retire(key) | Self::Unmark(key) => key.fmt(f),
        }
    }
}

/// The controller's state for as long as this replica is the leader.
struct Term<'a> {
    controller: &'a Lifecycle,
    nodes: &'a Store<Node>,
    writer: &'a Writer,
    queue: Queue<Task>,
    batcher: Batcher,
    reads: Semaphore,
    state: Mutex<State>,
}

/// This state is lost when the leader changes. That is safe, because the next leader only starts
/// the grace period again.
#[derive(Default)]
struct State {
    unfound_since: HashMap<Text, Instant>,
    /// The Nodes with an unfinished task. Adding one again would cut its backoff short.
    retiring: HashSet<ObjectKey>,
    /// When each account was last checked, and why the check failed, if it did.
    account_checks: HashMap<&'static str, (Instant, Option<Doubt>)>,
    pace: Pace,
    last_error: Option<String>,
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        // A replica that is no longer the leader must not report held deletions.
        self.controller.metrics.deletions_held.set(0);
    }
}

impl Lifecycle {
    pub(super) const NAME: &str = "cloud-node-lifecycle";

    pub(super) fn new(
        setup: &mut Setup<'_>,
        provider: Arc<dyn Provider>,
        metrics: Metrics,
        period: Duration,
        grace: Duration,
    ) -> Result<Self> {
        setup.permit(NODES.resource, &["get", "patch", "delete"]);
        provider.initialize(setup);
        metrics.register(setup.registry())?;
        Ok(Self { provider, metrics, period, grace, nodes: setup.store(NODES) })
    }
}

impl Runnable for Lifecycle {
    async fn run(&self, context: Context) -> Result<()> {
        let nodes = &self.nodes;
        let (batcher, batches) = Batcher::new(&*self.provider, Purpose::Monitor);
        let term = Term {
            controller: self,
            nodes,
            writer: &context.writer,
            queue: context.queue(),
            batcher,
            reads: Semaphore::new(MOST_READS_AT_ONCE),
            state: Mutex::default(),
        };
        // The shutdown taint is removed without asking the provider, so that a slow provider cannot
        // keep pods off a node that is Ready again.
        let _subscription = term.queue.follow(nodes, |update| {
            update.new.and_then(unmark_if_ready).map(|_| Task::Unmark(update.key.clone()))
        });
        term.queue.add_periodic(Task::Monitor, self.period);
        tokio::select! {
            result = term.queue.run(WORKERS, |task| term.reconcile(task)) => result,
            () = batches => Err(anyhow!("the look-ups have stopped")),
        }
    }
}

impl Term<'_> {
    async fn reconcile(&self, task: Task) -> Outcome {
        match task {
            Task::Monitor => self.monitor().await,
            Task::Retire(key) => {
                self.retire(&key).await?;
                self.state.lock().retiring.remove(&key);
                Ok(None)
            }
            Task::Unmark(key) => {
                let mut plan = Plan::default();
                plan.then(self.nodes.get(&key).and_then(|node| unmark_if_ready(&node)));
                self.writer.apply(plan).await
            }
        }
    }

    /// Finds the Nodes to taint or delete, and queues a task for each. It writes to no Node itself,
    /// so one refused write cannot delay the other Nodes.
    async fn monitor(&self) -> Outcome {
        let mut down = self.nodes.all();
        down.retain(|node| node.readiness != Readiness::Ready);
        let queries: Vec<Query> = down.iter().map(|node| (&**node).into()).collect();
        let Lifecycle { provider, grace, metrics, .. } = self.controller;
        let is_planning = self.writer.is_planning();
        let is_due = self.state.lock().is_due(&queries, provider.longest_monitor_period(), *grace);
        // The `plan` command ignores the pace. Otherwise its retry after a failure would skip the
        // look-up and appear to succeed.
        if !is_due && !is_planning {
            return Ok(None);
        }
        let started = Instant::now();
        let lookups = provider.look_up(&queries, Purpose::Monitor).await;
        self.state.lock().pace.note(started, queries, &lookups);
        let mut verdict = lookups.iter().filter(|_| is_planning).try_for_each(Lookup::check);
        let answers: Vec<_> = down.into_iter().zip(lookups).collect();
        self.state.lock().note(&answers);

        let (mut ended, mut unfound) = (Vec::new(), Vec::new());
        for (node, lookup) in &answers {
            match self.decide(node, lookup) {
                Action::DeleteIfAccountIsRight => unfound.push(node),
                action => ended.extend(change(node, &action, None).map(|_| node)),
            }
        }
        let is_offered =
            |(node, lookup): &&(Arc<Node>, Lookup)| self.decide(node, lookup) != Action::Keep;
        let offered = answers.iter().filter(is_offered);
        self.batcher.offer(offered.map(|(node, lookup)| ((&**node).into(), lookup.clone())));
        self.start_retiring(&ended);

        let (mut plan, mut held) = (Plan::default(), 0);
        let account_of = |node: &&Arc<Node>| account::of(&**provider, node);
        unfound.sort_by_key(account_of);
        for nodes in unfound.chunk_by(|one, other| account_of(one) == account_of(other)) {
            let account = account_of(&nodes[0]);
            let Some(Doubt { reason, is_failure }) = self.doubt(account).await? else {
                self.start_retiring(nodes);
                continue;
            };
            if is_planning && is_failure {
                verdict = Err(anyhow!("cannot check the account: {reason}"));
            }
            let message = format!(
                "its instance is not found, but {reason}. {}. The Node is not deleted until the \
                 account check passes",
                account::advice(account)
            );
            nodes.iter().for_each(|node| plan.warn(&node.meta, "DeletionHeld", &message));
            held += nodes.len();
        }
        metrics.deletions_held.set(held as i64);
        let outcome = self.writer.apply(plan).await;
        verdict.and(outcome)
    }

    fn start_retiring(&self, nodes: &[&Arc<Node>]) {
        for node in nodes {
            if self.state.lock().retiring.insert(node.meta.key.clone()) {
                self.queue.add(Task::Retire(node.meta.key.clone()));
            }
        }
    }

    /// Taints or deletes a Node, if a current answer and a live read of the Node both still call
    /// for that.
    async fn retire(&self, key: &ObjectKey) -> Result<()> {
        let Some(node) = self.nodes.get(key) else { return Ok(()) };
        let query = Query::from(&*node);
        let lookup = self.batcher.look_up(query.clone()).await?;
        let is_planning = self.writer.is_planning();
        if is_planning {
            lookup.check()?;
        }
        let action = self.decide(&node, &lookup);
        if action == Action::DeleteIfAccountIsRight {
            let provider = &*self.controller.provider;
            let is_gone = self.state.lock().is_gone(&node, account::of(provider, &node));
            if !(is_gone && provider.confirm_not_found(&query).await) {
                ensure!(!is_planning, "cannot confirm that its instance is gone");
                return Ok(());
            }
        }
        let live = {
            let _slot = self.reads.acquire().await;
            self.writer.api().read_live(NODES, key).await?
        };
        let agrees = |live: &Node| {
            live.meta.uid == node.meta.uid
                && Query::from(live) == query
                && self.decide(live, &lookup) == action
        };
        let mut plan = Plan::default();
        let skipped_grace = is_planning.then_some(self.controller.grace);
        plan.then(live.filter(agrees).and_then(|live| change(&live, &action, skipped_grace)));
        self.writer.apply(plan).await.map(drop)
    }

    fn decide(&self, node: &Node, lookup: &Lookup) -> Action {
        let since = self.state.lock().unfound_since.get(&node.meta.uid).copied();
        let unfound_for = since.map_or(Duration::ZERO, |since| since.elapsed());
        let grace = if self.writer.is_planning() { Duration::ZERO } else { self.controller.grace };
        decide(node, lookup, unfound_for, grace)
    }

    async fn doubt(&self, account: &'static str) -> Result<Option<Doubt>> {
        let Lifecycle { provider, grace, .. } = self.controller;
        // A check is reused for no longer than the grace period. This ensures that it was made when
        // the instance was already missing.
        let is_recent = |(at, _): &&(Instant, _)| at.elapsed() < ACCOUNT_CHECK_LASTS.min(*grace);
        if let Some((_, doubt)) = self.state.lock().account_checks.get(account).filter(is_recent) {
            return Ok(doubt.clone());
        }
        let started = Instant::now();
        let check = account::check(&**provider, account, self.nodes.all(), self.writer.api());
        let doubt = match check.await {
            Ok(warnings) => self.writer.apply(warnings).await.map(|_| None)?,
            Err(doubt) => Some(doubt),
        };
        self.state.lock().account_checks.insert(account, (started, doubt.clone()));
        Ok(doubt)
    }
}

impl State {
    /// Returns whether the account passed a check at a time when the Node's instance was already
    /// missing.
    fn is_gone(&self, node: &Node, account: &str) -> bool {
        let (check, since) =
            (self.account_checks.get(account), self.unfound_since.get(&node.meta.uid));
        matches!((check, since), (Some((checked, None)), Some(since)) if checked >= since)
    }

    /// Returns whether a look-up is due. One is due at the end of each grace period, so that a
    /// slower pace does not delay a deletion.
    fn is_due(&self, queries: &[Query], longest: Duration, grace: Duration) -> bool {
        self.pace.is_due(queries, longest, self.unfound_since.values().map(|since| *since + grace))
    }

    fn note(&mut self, answers: &[(Arc<Node>, Lookup)]) {
        let unfound = answers
            .iter()
            .filter(|(_, lookup)| *lookup == Lookup::NotFound)
            .map(|(node, _)| &node.meta.uid);
        let since = |uid: &Text| {
            (uid.clone(), self.unfound_since.get(uid).copied().unwrap_or_else(Instant::now))
        };
        self.unfound_since = unfound.map(since).collect();

        let error = answers.iter().find_map(|(_, lookup)| {
            if let Lookup::Error(error) = lookup { Some(error) } else { None }
        });
        if let Some(error) = error.filter(|error| self.last_error.as_ref() != Some(error)) {
            warn!(error, "cannot look up Nodes that are not Ready; keeping them");
        }
        self.last_error = error.cloned();
    }
}
