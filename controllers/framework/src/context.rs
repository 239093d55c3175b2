//! What controllers are given while they run.

use std::{hash::Hash, sync::Arc, time::Duration};

use anyhow::Result;
use prometheus::Registry;
use shared_informers::{Api, Informers};
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use crate::{
    LeaseGuard, Pass, Queue, Writer,
    events::Recorder,
    metrics::{Metrics, QueueMetrics},
    writer::Shared,
};

const DEFAULT_RECONCILE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// What a controller works with during one term of leadership.
#[non_exhaustive]
pub struct Context {
    /// The only way to change the cluster.
    pub writer: Writer,
    queue_metrics: QueueMetrics,
    in_flight: TaskTracker,
    reconcile_timeout: Duration,
    pass: Option<Pass>,
}

impl Context {
    /// An empty work queue that reports under the controller's name.
    pub fn queue<K: Clone + Eq + Hash>(&self) -> Queue<K> {
        let (metrics, in_flight) = (self.queue_metrics.clone(), self.in_flight.clone());
        Queue::new(metrics, in_flight, self.reconcile_timeout, self.pass.as_ref())
    }

    /// The same context, whose queues cancel and retry a reconcile that takes longer than this.
    pub fn with_reconcile_timeout(self, reconcile_timeout: Duration) -> Self {
        Self { reconcile_timeout, ..self }
    }

    /// Counts the reconciles under way. Once it is closed, the context's queues start no more, so
    /// whoever runs the controller can wait for it to empty and then drop the controller.
    pub fn in_flight(&self) -> &TaskTracker {
        &self.in_flight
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

    /// The context for a controller that may write while `guard` lasts.
    pub fn context(&self, controller: &'static str, guard: LeaseGuard) -> Context {
        self.context_on(self.0.api.clone(), controller, guard, None)
    }

    /// The same with a connection pool of its own, for a controller on the current Tokio runtime.
    /// If that runtime blocks or ends, nobody else's requests are held up.
    pub fn context_with_own_connections(
        &self,
        controller: &'static str,
        guard: LeaseGuard,
    ) -> Context {
        self.context_on(self.0.api.with_own_connections(), controller, guard, None)
    }

    pub(crate) fn context_for_pass(&self, controller: &'static str, pass: Pass) -> Context {
        let api = self.0.api.with_own_connections();
        self.context_on(api, controller, LeaseGuard::unlimited(), Some(pass))
    }

    fn context_on(
        &self,
        api: Api,
        controller: &'static str,
        guard: LeaseGuard,
        pass: Option<Pass>,
    ) -> Context {
        Context {
            queue_metrics: self.0.metrics.of_queue(controller),
            in_flight: TaskTracker::new(),
            reconcile_timeout: DEFAULT_RECONCILE_TIMEOUT,
            writer: Writer::new(self.0.clone(), api, controller, guard, pass.clone()),
            pass,
        }
    }
}
