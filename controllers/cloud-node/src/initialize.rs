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

use anyhow::{Result, anyhow};
use controllers_framework::{Context, Outcome, Plan, Queue, Runnable, Setup, WriteError, Writer};
use futures::future::join;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::Histogram;
use shared_informers::{ObjectKey, Store, Text, records::Node};
use tracing::warn;

use super::{
    UNINITIALIZED,
    batcher::Batcher,
    claims::Unclaimed,
    metrics::Metrics,
    node_plan::{self, Rules},
    provider::{Lookup, Provider, Purpose, Query},
};
use crate::kinds::NODES;

/// Workers mostly wait for the batcher, so this number sets the largest batch and adds little load.
const WORKERS: usize = 1000;
const REVISION_PERIOD: Duration = Duration::from_secs(2);
/// Many clients write to a new Node, so conflicts are common. A write is tried this many times
/// before the cloud is asked again.
const WRITE_ATTEMPTS: usize = 5;

pub(super) struct CloudNode {
    provider: Arc<dyn Provider>,
    metrics: Metrics,
    rules: Rules,
    refresh_period: Duration,
    nodes: Store<Node>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Task {
    Initialize(ObjectKey),
    /// Refreshes one Node. Each Node has its own task, so that a refused write is retried without
    /// the other Nodes.
    Refresh(ObjectKey),
    RefreshAll,
    CheckRevision,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Initialize(key) | Self::Refresh(key) => key.fmt(f),
            Self::RefreshAll => f.write_str("(nodes)"),
            Self::CheckRevision => f.write_str("(inventory)"),
        }
    }
}

/// The controller's state for as long as this replica is the leader.
struct Term<'a> {
    controller: &'a CloudNode,
    nodes: &'a Store<Node>,
    writer: &'a Writer,
    queue: Queue<Task>,
    new_nodes: Batcher,
    initialized_nodes: Batcher,
    revision: AtomicU64,
    attempted: Mutex<HashSet<Text>>,
}

impl CloudNode {
    pub(super) const NAME: &str = "cloud-node";

    pub(super) fn new(
        setup: &mut Setup<'_>,
        provider: Arc<dyn Provider>,
        metrics: Metrics,
        rules: Rules,
        refresh_period: Duration,
    ) -> Result<Self> {
        setup.permit(NODES.resource, &["patch"]);
        setup.permit_status(NODES.resource);
        provider.initialize(setup);
        metrics.register(setup.registry())?;
        Ok(Self { provider, metrics, rules, refresh_period, nodes: setup.store(NODES) })
    }
}

impl Runnable for CloudNode {
    async fn run(&self, context: Context) -> Result<()> {
        let nodes = &self.nodes;
        let unclaimed = Unclaimed { provider: &*self.provider, api: context.writer.api() };
        let (new_nodes, first_batches) = Batcher::new(&unclaimed, Purpose::Initialize);
        let (initialized_nodes, later_batches) = Batcher::new(&*self.provider, Purpose::Monitor);
        let term = Term {
            controller: self,
            nodes,
            writer: &context.writer,
            queue: context.queue(),
            new_nodes,
            initialized_nodes,
            revision: self.provider.revision().into(),
            attempted: Mutex::default(),
        };
        let follows_labels = self.rules.follows_labels;
        let _subscription = term.queue.follow(nodes, move |update| {
            let node = update.new?;
            let is_relabelled =
                |old: &Node| old.labels != node.labels || old.annotations != node.annotations;
            if node.has_taint(UNINITIALIZED) || node_plan::modernize_labels(node).is_some() {
                Some(Task::Initialize(update.key.clone()))
            } else {
                // This also fires for the write that initialised the Node, which may have raced
                // with an edit of the inventory.
                (follows_labels && update.old.is_some_and(is_relabelled))
                    .then(|| Task::Refresh(update.key.clone()))
            }
        });
        term.queue.add_periodic(Task::RefreshAll, self.refresh_period);
        term.queue.add_periodic(Task::CheckRevision, REVISION_PERIOD);
        tokio::select! {
            result = term.queue.run(WORKERS, |task| term.reconcile(task)) => result,
            _ = join(first_batches, later_batches) => Err(anyhow!("the look-ups have stopped")),
        }
    }
}

impl Term<'_> {
    async fn reconcile(&self, task: Task) -> Outcome {
        match task {
            Task::RefreshAll => self.refresh_all().await,
            Task::CheckRevision => self.check_revision(),
            Task::Refresh(key) => self.refresh(&key).await,
            Task::Initialize(key) => match self.nodes.get(&key) {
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
        let CloudNode { metrics, rules, .. } = self.controller;
        if self.attempted.lock().insert(node.meta.name().clone()) {
            observe_age(&metrics.first_look_delay, node);
        }
        let lookup = self.new_nodes.look_up(node.into()).await?;
        for _ in 0..WRITE_ATTEMPTS {
            let Some(node) = self.same_node(node).filter(|node| node.has_taint(UNINITIALIZED))
            else {
                break;
            };
            let plan = lookup
                .instance()
                .and_then(|instance| node_plan::initialize(&node, instance, *rules));
            let plan = match plan {
                Ok(plan) => plan,
                Err(obstacle) => {
                    let mut plan = Plan::default();
                    plan.warn(
                        &node.meta,
                        "NotInitialized",
                        format!("it stays tainted: {obstacle}"),
                    );
                    self.check_provider_id(&node, &mut plan);
                    self.writer.apply(plan).await?;
                    // The error only serves to trigger a retry. The `plan` command does not need
                    // one, because the Warning is its result.
                    if self.writer.is_planning() {
                        return lookup.check().map(|()| None);
                    }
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

    /// Returns the newest cached version of a Node. Returns `None` if its UID or provider ID has
    /// changed, because an earlier answer from the provider then no longer applies.
    fn same_node(&self, node: &Node) -> Option<Arc<Node>> {
        self.nodes.get(&node.meta.key).filter(|newest| {
            newest.meta.uid == node.meta.uid && newest.provider_id == node.provider_id
        })
    }

    fn check_provider_id(&self, node: &Node, plan: &mut Plan) {
        let listed = self.controller.provider.id_for_name(node.meta.name());
        node_plan::check_provider_id(node, listed, plan);
    }

    fn refresh_plan(&self, node: &Node, lookup: &Lookup) -> Plan {
        let mut plan = node_plan::refresh(node, lookup, self.controller.rules);
        self.check_provider_id(node, &mut plan);
        plan
    }

    async fn refresh(&self, key: &ObjectKey) -> Outcome {
        let is_initialized = |node: &Arc<Node>| !node.has_taint(UNINITIALIZED);
        let Some(node) = self.nodes.get(key).filter(is_initialized) else { return Ok(None) };
        let lookup = self.initialized_nodes.look_up((&*node).into()).await?;
        if self.writer.is_planning() {
            lookup.check()?;
        }
        if let Some(node) = self.same_node(&node).filter(is_initialized) {
            self.writer.apply(self.refresh_plan(&node, &lookup)).await?;
        }
        // The next refresh of all Nodes repeats any Warning.
        Ok(None)
    }

    async fn refresh_all(&self) -> Outcome {
        let mut nodes = self.nodes.all();
        nodes.retain(|node| !node.has_taint(UNINITIALIZED));
        let queries: Vec<Query> = nodes.iter().map(|node| (&**node).into()).collect();
        let lookups = self.controller.provider.look_up(&queries, Purpose::Monitor).await;
        if let Some(Lookup::Error(error)) =
            lookups.iter().find(|lookup| matches!(lookup, Lookup::Error(_)))
        {
            warn!(controller = CloudNode::NAME, error, "cannot refresh some Nodes' addresses");
        }
        let verdict =
            lookups.iter().filter(|_| self.writer.is_planning()).try_for_each(Lookup::check);

        let has_work = |(node, lookup): &(Arc<Node>, Lookup)| {
            let plan = self.refresh_plan(node, lookup);
            !plan.is_empty()
        };
        let (nodes, lookups): (Vec<_>, Vec<_>) =
            nodes.into_iter().zip(lookups).filter(has_work).unzip();
        self.initialized_nodes.offer(nodes.iter().map(|node| (&**node).into()).zip(lookups));
        nodes.iter().for_each(|node| self.queue.add(Task::Refresh(node.meta.key.clone())));
        verdict.map(|()| None)
    }

    fn check_revision(&self) -> Outcome {
        let revision = self.controller.provider.revision();
        if self.revision.swap(revision, Ordering::Relaxed) != revision {
            let waiting = self.nodes.all().into_iter().filter(|node| node.has_taint(UNINITIALIZED));
            waiting.for_each(|node| self.queue.add(Task::Initialize(node.meta.key.clone())));
            self.queue.add(Task::RefreshAll);
        }
        Ok(None)
    }
}

fn observe_age(histogram: &Histogram, node: &Node) {
    node.created.inspect(|created| {
        histogram.observe(Timestamp::now().duration_since(*created).as_secs_f64().max(0.0))
    });
}
