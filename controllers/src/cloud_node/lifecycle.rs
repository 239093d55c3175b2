//! The `cloud-node-lifecycle` controller.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use shared_informers::{
    Store, Text,
    records::{NODES, Node, Readiness},
};
use tokio::{sync::Mutex, time::Instant};
use tracing::warn;

use super::{
    lifecycle_plan::{Fate, doubt, fate, mark_shut_down, unmark_if_ready},
    metrics::Metrics,
    provider::{Detail, Lookup, Provider, Query},
};
use crate::{Change, Context, Controller, Outcome, Plan, Setup, Writer};

/// Checking the account looks up every Node, so its result is used for a while.
const ACCOUNT_CHECK_LASTS: Duration = Duration::from_secs(60);

pub(super) struct Lifecycle {
    provider: Arc<dyn Provider>,
    metrics: Metrics,
    period: Duration,
    grace: Duration,
    nodes: Option<Store<Node>>,
}

/// Lost with the Lease, which only makes the next leader wait again.
#[derive(Default)]
struct Memory {
    unfound_since: HashMap<Text, Instant>,
    /// When the account was last checked, and the doubt that this found.
    account_check: Option<(Instant, Option<String>)>,
    last_error: Option<String>,
}

/// A replica that no longer leads holds no deletion.
struct ZeroOnDrop<'a>(&'a prometheus::IntGauge);

impl Drop for ZeroOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

#[async_trait]
impl Controller for Lifecycle {
    fn name(&self) -> &'static str {
        "cloud-node-lifecycle"
    }

    fn initialize(&mut self, setup: &mut Setup<'_>) -> Result<()> {
        setup.permit(NODES.resource, &["get", "patch", "delete"]);
        self.nodes = Some(setup.store(NODES));
        Ok(self.metrics.register(setup.registry())?)
    }

    async fn run(&self, context: Context) -> Result<()> {
        let nodes = self.nodes.as_ref().context("not initialized")?;
        let (queue, memory, writer) = (context.queue(), Mutex::default(), &context.writer);
        let _held = ZeroOnDrop(&self.metrics.deletions_held);
        queue.add("(nodes)");
        queue
            .run(1, |_| async { self.monitor(nodes, &mut *memory.lock().await, writer).await })
            .await
    }
}

impl Lifecycle {
    pub(super) fn new(
        provider: Arc<dyn Provider>,
        metrics: Metrics,
        period: Duration,
        grace: Duration,
    ) -> Self {
        Self { provider, metrics, period, grace, nodes: None }
    }

    async fn monitor(&self, nodes: &Store<Node>, memory: &mut Memory, writer: &Writer) -> Outcome {
        // Before any call, so that a slow provider keeps no pod off a node that is back.
        let mut returned = Plan::default();
        returned.then(nodes.all().iter().filter_map(|node| unmark_if_ready(node)));
        let unmarked = writer.apply(returned).await;

        let down = self.look_up(nodes, |node| node.readiness != Readiness::Ready).await;
        memory.note(&down);
        let fate_of = |node: &Node, lookup, memory: &Memory| {
            let unfound_for =
                memory.unfound_since.get(&node.meta.uid).map_or(Duration::ZERO, Instant::elapsed);
            fate(node, lookup, unfound_for, self.grace)
        };
        let fates: Vec<_> =
            down.iter().map(|(node, lookup)| fate_of(node, lookup, memory)).collect();
        let unfound = fates.iter().filter(|fate| **fate == Fate::DeleteIfAccountIsRight).count();
        let doubt = if unfound > 0 { self.doubt(nodes, memory).await } else { None };
        self.metrics.deletions_held.set(if doubt.is_some() { unfound as i64 } else { 0 });

        let (mut plan, mut changes) = (Plan::default(), Vec::new());
        for ((node, lookup), fate) in down.iter().zip(fates) {
            match (&fate, &doubt) {
                (Fate::Keep, _) => {}
                (Fate::MarkShutDown, _) => changes.extend(mark_shut_down(node)),
                (Fate::DeleteIfAccountIsRight, Some(doubt)) => {
                    let message = format!(
                        "its instance is not found, but {doubt}. Check the account, project and \
                         region"
                    );
                    plan.warn(&node.meta, "DeletionHeld", message);
                }
                (Fate::Delete | Fate::DeleteIfAccountIsRight, _) => {
                    let live = writer.api().read_live(NODES, &node.meta.key).await?;
                    let is_same = |live: &Node| {
                        live.meta.uid == node.meta.uid && Query::from(live) == Query::from(&**node)
                    };
                    let live =
                        live.filter(|live| is_same(live) && fate_of(live, lookup, memory) == fate);
                    let reason = if fate == Fate::Delete {
                        "its instance is terminated"
                    } else {
                        "its instance no longer exists"
                    };
                    changes.extend(live.map(|live| {
                        Change::delete(&live.meta, reason).announced_as("DeletingNode")
                    }));
                }
            }
        }
        plan.then(changes);
        plan.recheck_in(self.period);
        unmarked.and(writer.apply(plan).await)
    }

    async fn look_up(
        &self,
        nodes: &Store<Node>,
        is_wanted: impl Fn(&Node) -> bool,
    ) -> Vec<(Arc<Node>, Lookup)> {
        let mut nodes = nodes.all();
        nodes.retain(|node| is_wanted(node));
        nodes.sort_by(|a, b| a.meta.name().cmp(b.meta.name()));
        let queries: Vec<Query> = nodes.iter().map(|node| (&**node).into()).collect();
        nodes.into_iter().zip(self.provider.look_up(&queries, Detail::Basic).await).collect()
    }

    async fn doubt(&self, nodes: &Store<Node>, memory: &mut Memory) -> Option<String> {
        // Never longer than the grace, so that it dates from when the instance was already unfound.
        let is_recent = |(at, _): &(Instant, _)| at.elapsed() < self.grace.min(ACCOUNT_CHECK_LASTS);
        if !memory.account_check.as_ref().is_some_and(is_recent) {
            let started = Instant::now();
            // By ID only: another account may well have instances with the same names.
            let answers = self.look_up(nodes, |node| node.provider_id.is_some()).await;
            let doubt = doubt(answers.iter().map(|(node, lookup)| (&**node, lookup)));
            memory.account_check = Some((started, doubt));
        }
        memory.account_check.as_ref()?.1.clone()
    }
}

impl Memory {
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
