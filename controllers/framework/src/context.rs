//! The context that a controller receives when it runs.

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

/// Gives a running controller its writer and its work queues.
///
/// A controller gets a new context each time that this replica acquires the controller's Lease.
#[non_exhaustive]
pub struct Context {
    /// Applies the controller's plans. All changes to the cluster must go through this writer.
    pub writer: Writer,
    queue_metrics: QueueMetrics,
    in_flight: TaskTracker,
    reconcile_timeout: Duration,
    pass: Option<Pass>,
}

impl Context {
    /// Creates an empty work queue, whose metrics are labelled with the controller's name.
    pub fn queue<K: Clone + Eq + Hash>(&self) -> Queue<K> {
        let (metrics, in_flight) = (self.queue_metrics.clone(), self.in_flight.clone());
        Queue::new(metrics, in_flight, self.reconcile_timeout, self.pass.as_ref())
    }

    /// Sets the time after which the context's queues cancel a reconcile and retry it.
    pub fn with_reconcile_timeout(self, reconcile_timeout: Duration) -> Self {
        Self { reconcile_timeout, ..self }
    }

    /// Returns the tracker of the reconciles that are in progress.
    ///
    /// Once the tracker is closed, the context's queues start no new reconciles. To stop a
    /// controller gracefully, close the tracker, wait until it is empty, and then drop the
    /// controller's future.
    pub fn in_flight(&self) -> &TaskTracker {
        &self.in_flight
    }
}

/// Creates each controller's [`Context`], and holds the client, informers, Event recorder and
/// metrics that all controllers of a process share.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

impl Runtime {
    /// Creates the runtime, and spawns the task that sends Events into `tasks`.
    ///
    /// If `dry_run` is set, every [`Writer`] logs its changes instead of making them.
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

    /// Creates the context for a controller, which may write for as long as `guard` is valid.
    pub fn context(&self, controller: &'static str, guard: LeaseGuard) -> Context {
        self.context_on(self.0.api.clone(), controller, guard, None)
    }

    /// Like [`Self::context`], but gives the controller a separate connection pool.
    ///
    /// Use this for a controller that has its own Tokio runtime. If that runtime blocks or shuts
    /// down, the requests of other controllers are not affected.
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
