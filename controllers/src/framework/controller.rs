use std::{hash::Hash, sync::Arc};

use anyhow::Result;
use async_trait::async_trait;
use prometheus::Registry;
use shared_informers::{Api, Informers};
use tokio::task::JoinSet;

use super::{
    events::Recorder,
    metrics::{Metrics, QueueMetrics},
    writer::Shared,
};
use crate::{Permit, Queue, Setup, Writer};

/// One job of the manager.
#[async_trait]
pub trait Controller: Send + Sync {
    /// What `--controllers`, logs and metrics call it.
    fn name(&self) -> &'static str;

    /// Asks for stores, and declares permissions and webhooks. It runs once on every replica,
    /// before any watch starts, and writes nothing.
    fn initialize(&mut self, setup: &mut Setup<'_>) -> Result<()>;

    /// Does the work. It is called with synced stores each time this replica wins the controller's
    /// Lease, and dropped when it loses it. If it returns or panics, it is called again.
    async fn run(&self, context: Context) -> Result<()>;
}

/// What a controller module makes of its flags.
#[non_exhaustive]
pub enum Built {
    /// Its controllers. Most modules have one.
    Controllers(Vec<Box<dyn Controller>>),
    /// Nothing, because this flag is not set.
    Needs(&'static str),
}

impl Built {
    /// A single controller.
    pub fn one(controller: impl Controller + 'static) -> Self {
        Self::Controllers(vec![Box::new(controller)])
    }
}

/// What a controller works with during one term of leadership.
#[non_exhaustive]
pub struct Context {
    /// The only way to change the cluster.
    pub writer: Writer,
    queue_metrics: QueueMetrics,
}

impl Context {
    /// An empty work queue that reports under the controller's name.
    pub fn queue<K: Clone + Eq + Hash>(&self) -> Queue<K> {
        Queue::new(self.queue_metrics.clone())
    }
}

/// What all controllers of a process share while they run.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

impl Runtime {
    /// Spawns the task that sends Events. In a dry run, writers log changes and make none.
    pub fn start(
        api: Api,
        informers: Informers,
        registry: &Registry,
        dry_run: bool,
        tasks: &mut JoinSet<()>,
    ) -> Result<Self> {
        let (recorder, sender) = Recorder::new(api.clone());
        tasks.spawn(sender);
        Ok(Self(Arc::new(Shared::new(
            api,
            informers,
            recorder,
            Metrics::register(registry)?,
            dry_run,
        ))))
    }

    /// The context for a controller that may write while `permit` lasts.
    pub fn context(&self, controller: &'static str, permit: Permit) -> Context {
        Context {
            queue_metrics: self.0.metrics.of_queue(controller),
            writer: Writer::new(self.0.clone(), controller, permit),
        }
    }
}
