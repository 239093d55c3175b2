//! Applies plans, and handles dry runs, conflicts, throttling and Events on behalf of controllers.

mod change_log;
mod conflicts;
mod creations;
mod dry_run;
mod ignored;
mod overload;
mod receipt;
mod request;
mod send;
mod slots;
mod slow_start;
mod stages;
#[cfg(test)]
mod tests;
mod versions;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::anyhow;
use futures::future::join_all;
use parking_lot::Mutex;
use shared_informers::{Api, Informers};
use tracing::warn;

pub use self::receipt::{ChangeResult, ChangeStatus, Receipt, WriteError};
pub(crate) use self::{
    change_log::ChangeLog,
    request::{APPLY_PATCH, field_manager, path_of_list_of_one},
};
use self::{
    change_log::DryRun, conflicts::Conflicts, creations::Creations, ignored::IgnoredWrites,
    overload::Overload, slots::Slots, stages::Execution, versions::Stores,
};
use crate::{
    Change, LeaseGuard, Outcome, Plan, Retry, events::Recorder, gate::Gate, metrics::Metrics,
    plan::Event, preview::Pass,
};

/// The field manager under which the API server records the manager's writes in `managedFields`.
///
/// A server-side apply uses this name followed by `/` and the controller's name.
pub const FIELD_MANAGER: &str = "controller-manager";
/// Events expire after an hour, so a Warning is repeated for as long as its problem lasts.
const REPEAT_WARNINGS_AFTER: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Shared {
    pub(crate) api: Api,
    informers: Informers,
    recorder: Recorder,
    pub(crate) metrics: Metrics,
    dry_run: Option<Arc<DryRun>>,
    /// The unseen creations of each controller. They are kept when the controller loses its Lease,
    /// because a store may still lag when the controller acquires the Lease again.
    creations: Mutex<HashMap<&'static str, Arc<Creations>>>,
}

impl Shared {
    pub(crate) fn new(
        api: Api,
        informers: Informers,
        recorder: Recorder,
        metrics: Metrics,
        dry_run: bool,
    ) -> Self {
        let dry_run = dry_run.then(|| DryRun::new(&informers));
        Self { api, informers, recorder, metrics, dry_run, creations: Mutex::default() }
    }
}

/// Applies one controller's [`Plan`]s to the cluster.
pub struct Writer {
    shared: Arc<Shared>,
    /// The client for plans. It bypasses the `Gate`, because the writer checks the Lease and logs
    /// the changes itself.
    sender: Api,
    gated: Api,
    log: ChangeLog,
    controller: &'static str,
    guard: LeaseGuard,
    stores: Arc<dyn Stores>,
    creations: Arc<Creations>,
    conflicts: Conflicts,
    ignored: IgnoredWrites,
    overload: Overload,
    slots: Slots,
}

impl Writer {
    pub(crate) fn new(
        shared: Arc<Shared>,
        api: Api,
        controller: &'static str,
        guard: LeaseGuard,
        pass: Option<Pass>,
    ) -> Self {
        // A pass must never write, even if the `Runtime` was not started as a dry run.
        let own = || pass.as_ref().map(|_| DryRun::new(&shared.informers));
        let (changes, dry_run) =
            (shared.metrics.changes.clone(), shared.dry_run.clone().or_else(own));
        let log = ChangeLog { controller, changes, dry_run, pass };
        let gated = api.with_interceptor(Gate::new(guard.clone(), log.clone()));
        let creations = shared.creations.lock().entry(controller).or_default().clone();
        Self {
            stores: Arc::new(shared.informers.read_by(controller)),
            shared,
            sender: api,
            gated,
            log,
            controller,
            guard,
            creations,
            conflicts: Conflicts::default(),
            ignored: IgnoredWrites::default(),
            overload: Overload::default(),
            slots: Slots::default(),
        }
    }

    /// Returns the controller's client, which is mainly for live reads before a deletion.
    ///
    /// A write through this client fails once the Lease is lost. In a dry run, the write is logged
    /// and gets a simulated response.
    pub fn api(&self) -> &Api {
        &self.gated
    }

    /// Returns a kube-rs client with the same rules and rate limit as [`Self::api`].
    pub fn client(&self) -> kube::Client {
        self.gated.kube_client()
    }

    /// Returns `true` if changes are only logged, and not made.
    pub fn is_dry_run(&self) -> bool {
        self.log.is_dry_run()
    }

    /// Returns `true` under the `plan` command, a dry run that ends once every key is reconciled.
    ///
    /// A controller that normally waits before it acts should then skip the wait. Otherwise the
    /// report misses the change.
    pub fn is_planning(&self) -> bool {
        self.log.pass.is_some()
    }

    /// Records the plan's Warnings and makes its changes, stopping after a stage that fails.
    ///
    /// The writer then waits up to 5 s for the stores to show the changes, so that the next
    /// decision does not repeat them. If a change fails, the error is a [`WriteError`]. It has a
    /// [`Retry`] as its context if the usual backoff does not apply.
    pub async fn apply(&self, plan: Plan) -> Outcome {
        self.apply_with_receipt(plan, &mut Receipt::default()).await
    }

    /// Like [`Self::apply`], but also adds the result of each change to `receipt`.
    pub async fn apply_with_receipt(&self, mut plan: Plan, receipt: &mut Receipt) -> Outcome {
        let terminal = plan.recheck.map_or(Retry::Never, Retry::After);
        if !plan.warnings.is_empty() {
            plan.recheck_in(REPEAT_WARNINGS_AFTER);
        }
        let _ticket = self.log.pass.as_ref().map(Pass::ticket);
        if let Some(pass) = &self.log.pass {
            Box::pin(self.hand_remarks_to(pass, &mut plan)).await;
        }
        plan.warnings.drain(..).for_each(|warning| self.record(warning));
        self.creations.sweep(&*self.stores);
        let results = if self.is_dry_run() {
            Box::pin(self.log_only(&plan)).await
        } else if plan.stages.is_empty() {
            Vec::new()
        } else {
            // Boxed, to keep the future small for the many reconciles that write nothing.
            let execution = Box::pin(Execution::new(self, false).run(plan.take_stages()));
            let (results, recheck) = execution.await;
            recheck.inspect(|delay| plan.recheck_in(*delay));
            results
        };
        if let Some((error, retry)) = receipt.add(results, terminal) {
            return Err(retry.into_iter().fold(error.into(), anyhow::Error::context));
        }
        match plan.failure {
            Some(message) => Err(anyhow!(message).context(terminal)),
            None => Ok(plan.recheck),
        }
    }

    /// Removes the changes that the API server has recently ignored from a plan. Returns `true` if
    /// any were removed.
    ///
    /// Call this before checking a plan with live reads, to avoid the reads for those changes.
    /// Unlike [`Self::apply`], this method removes them from every stage, so later stages must not
    /// rely on their preconditions.
    pub fn remove_ignored(&self, plan: &mut Plan) -> bool {
        let before = plan.changes().count();
        for stage in &mut plan.stages {
            stage.retain(|change| !self.ignored.has(change));
        }
        plan.stages.retain(|stage| !stage.is_empty());
        plan.changes().count() < before
    }

    /// Checks with a server-side dry run whether the API server would allow these changes, and adds
    /// the results to `receipt`.
    ///
    /// If the manager itself is in a dry run, this sends nothing and returns `Ok`.
    pub async fn probe(
        &self,
        changes: Vec<&Change>,
        receipt: &mut Receipt,
    ) -> Result<(), WriteError> {
        if self.is_dry_run() {
            return Ok(());
        }
        let (execution, mut probes) = (Execution::new(self, true), Vec::new());
        for change in changes {
            probes.push(execution.probe(change));
        }
        receipt.add(join_all(probes).await, Retry::Never).map_or(Ok(()), |(error, _)| Err(error))
    }

    fn record(&self, event: Event) {
        let Some(occurrence) = self.shared.recorder.admit(&event) else { return };
        if event.warning {
            let Event { about, reason, message, .. } = &event;
            warn!(controller = self.controller, object = about.to_string(), reason, "{message}");
            self.shared.metrics.warnings.with_label_values(&[self.controller, reason]).inc();
        }
        if !self.is_dry_run() {
            self.shared.recorder.send(event, occurrence, self.controller, self.guard.clone());
        }
    }
}
