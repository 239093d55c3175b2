//! The `cloud-node` controller.

use std::{
    collections::HashSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow};
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::Histogram;
use shared_informers::{
    ObjectKey, Store, Text,
    records::{NODES, Node},
};
use tokio::time::sleep;
use tracing::warn;

use super::{
    UNINITIALIZED,
    batcher::Batcher,
    metrics::Metrics,
    node_plan,
    provider::{Detail, Lookup, Provider, Query},
};
use crate::{Context, Controller, Outcome, Plan, Queue, Setup, WriteError, Writer};

/// Workers mostly wait for the batcher, so this is the largest batch, not a load on anyone.
const WORKERS: usize = 1000;
const REVISION_PERIOD: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILED_REFRESH: Duration = Duration::from_secs(30);
/// A new Node has many writers. One lost race is no reason to ask the cloud again.
const WRITE_ATTEMPTS: usize = 5;

pub(super) struct CloudNode {
    provider: Arc<dyn Provider>,
    metrics: Metrics,
    refresh_period: Duration,
    nodes: Option<Store<Node>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Task {
    Node(ObjectKey),
    RefreshAddresses,
    CheckRevision,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(key) => key.fmt(f),
            Self::RefreshAddresses => f.write_str("(addresses)"),
            Self::CheckRevision => f.write_str("(inventory)"),
        }
    }
}

/// One term of leadership.
struct Term<'a> {
    controller: &'a CloudNode,
    nodes: &'a Store<Node>,
    writer: &'a Writer,
    queue: Queue<Task>,
    batcher: Batcher,
    revision: AtomicU64,
    attempted: Mutex<HashSet<Text>>,
}

impl CloudNode {
    pub(super) fn new(
        provider: Arc<dyn Provider>,
        metrics: Metrics,
        refresh_period: Duration,
    ) -> Self {
        Self { provider, metrics, refresh_period, nodes: None }
    }
}

#[async_trait]
impl Controller for CloudNode {
    fn name(&self) -> &'static str {
        "cloud-node"
    }

    fn initialize(&mut self, setup: &mut Setup<'_>) -> Result<()> {
        setup.permit(NODES.resource, &["patch"]);
        setup.permit_status(NODES.resource);
        self.nodes = Some(setup.store(NODES));
        Ok(self.metrics.register(setup.registry())?)
    }

    async fn run(&self, context: Context) -> Result<()> {
        let nodes = self.nodes.as_ref().context("not initialized")?;
        let (batcher, batches) = Batcher::new(&*self.provider);
        let revision = self.provider.revision().await.into();
        let term = Term {
            controller: self,
            nodes,
            writer: &context.writer,
            queue: context.queue(),
            batcher,
            revision,
            attempted: Mutex::default(),
        };
        let _subscription = term.queue.follow(nodes, |update| {
            let has_work = |node: &Node| {
                node.has_taint(UNINITIALIZED) || node_plan::modernize_labels(node).is_some()
            };
            update.new.is_some_and(has_work).then(|| Task::Node(update.key.clone()))
        });
        term.queue.add(Task::RefreshAddresses);
        term.queue.add(Task::CheckRevision);
        tokio::select! {
            result = term.queue.run(WORKERS, |task| term.reconcile(task)) => result,
            () = batches => Err(anyhow!("the look-ups have stopped")),
        }
    }
}

impl Term<'_> {
    async fn reconcile(&self, task: Task) -> Outcome {
        match task {
            Task::RefreshAddresses => self.refresh_addresses().await,
            Task::CheckRevision => self.check_revision().await,
            Task::Node(key) => match self.nodes.get(&key) {
                Some(node) if node.has_taint(UNINITIALIZED) => self.initialize(&node).await,
                node => {
                    self.attempted.lock().remove(&key.name);
                    let mut plan = Plan::default();
                    plan.then(node.and_then(|node| node_plan::modernize_labels(&node)));
                    self.writer.apply(plan).await
                }
            },
        }
    }

    async fn initialize(&self, node: &Node) -> Outcome {
        let metrics = &self.controller.metrics;
        if self.attempted.lock().insert(node.meta.name().clone()) {
            observe_age(&metrics.first_look_delay, node);
        }
        let lookup = self.batcher.look_up(node.into()).await?;
        for _ in 0..WRITE_ATTEMPTS {
            let Some(node) = self.same_node(node).filter(|node| node.has_taint(UNINITIALIZED))
            else {
                break;
            };
            let plan =
                match lookup.instance().and_then(|instance| node_plan::initialize(&node, instance))
                {
                    Ok(plan) => plan,
                    Err(obstacle) => {
                        let mut plan = Plan::default();
                        plan.warn(
                            &node.meta,
                            "NotInitialized",
                            format!("it stays tainted: {obstacle}"),
                        );
                        self.writer.apply(plan).await?;
                        return Err(anyhow!(obstacle));
                    }
                };
            match self.writer.apply(plan).await {
                Err(error) if matches!(error.downcast_ref(), Some(WriteError::Outdated)) => {}
                outcome => {
                    outcome?;
                    self.attempted.lock().remove(node.meta.name());
                    if !self.writer.is_dry_run() {
                        observe_age(&metrics.taint_removal_delay, &node);
                    }
                    return Ok(None);
                }
            }
        }
        Err(WriteError::Outdated.into())
    }

    /// The newest record of a Node, unless an answer about the older one no longer applies to it.
    fn same_node(&self, node: &Node) -> Option<Arc<Node>> {
        self.nodes.get(&node.meta.key).filter(|newest| {
            newest.meta.uid == node.meta.uid && newest.provider_id == node.provider_id
        })
    }

    async fn refresh_addresses(&self) -> Outcome {
        let mut nodes = self.nodes.all();
        nodes.retain(|node| !node.has_taint(UNINITIALIZED));
        let queries: Vec<Query> = nodes.iter().map(|node| (&**node).into()).collect();
        let lookups = self.controller.provider.look_up(&queries, Detail::Basic).await;
        if let Some(Lookup::Error(error)) =
            lookups.iter().find(|lookup| matches!(lookup, Lookup::Error(_)))
        {
            warn!(controller = self.controller.name(), error, "cannot refresh all addresses");
        }

        let (mut plan, mut changes) = (Plan::default(), Vec::new());
        // A stopped instance has given up its public address, which is no news worth a write.
        for (node, lookup) in nodes.iter().zip(&lookups) {
            let (Some(node), Lookup::Running(instance)) = (self.same_node(node), lookup) else {
                continue;
            };
            match node_plan::set_addresses(&node, instance) {
                Ok(change) => changes.extend(change),
                Err(problem) => plan.warn(&node.meta, "AddressesNotRefreshed", problem),
            }
        }
        plan.then(changes);
        plan.recheck_in(self.controller.refresh_period);
        let outcome = self.writer.apply(plan).await;
        if outcome.is_err() {
            // A retry asks the cloud about every Node, which the queue's quick ones must not.
            sleep(self.controller.refresh_period.min(PAUSE_AFTER_FAILED_REFRESH)).await;
        }
        outcome
    }

    async fn check_revision(&self) -> Outcome {
        let revision = self.controller.provider.revision().await;
        if self.revision.swap(revision, Ordering::Relaxed) != revision {
            let waiting = self.nodes.all().into_iter().filter(|node| node.has_taint(UNINITIALIZED));
            waiting.for_each(|node| self.queue.add(Task::Node(node.meta.key.clone())));
            self.queue.add(Task::RefreshAddresses);
        }
        Ok(Some(REVISION_PERIOD))
    }
}

fn observe_age(histogram: &Histogram, node: &Node) {
    node.created.inspect(|created| {
        histogram.observe(Timestamp::now().duration_since(*created).as_secs_f64().max(0.0))
    });
}
