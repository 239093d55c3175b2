//! Runs a controller once over the cluster, for the `plan` command.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use shared_informers::Api;
use tokio::{sync::watch, time::timeout};

use super::{ObjectName, PlannedChange, Previewer};
use crate::{Controller, Runtime, plan::Target};

/// A controller without a queue gives no sign that it has finished, so its pass ends once it has
/// been idle for this long.
const QUIET_WITHOUT_QUEUE: Duration = Duration::from_secs(3);
/// The idle time for a controller with queues, which may start one queue after another has
/// finished.
const QUIET: Duration = Duration::from_millis(100);

/// One dry run of a controller for the `plan` command.
///
/// A pass runs the controller until its queues are empty, writes nothing, and collects the changes
/// that the controller would make.
#[derive(Clone)]
pub struct Pass(Arc<Shared>);

struct Shared {
    /// Objects that were created after this time are left out of the report.
    newest: Option<Timestamp>,
    report: Mutex<PassReport>,
    /// The number of [`Ticket`]s that exist.
    busy: watch::Sender<usize>,
}

/// The results of a [`Pass`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PassReport {
    /// The changes that the controller would make, in the order in which they were found.
    pub changes: Vec<PlannedChange>,
    /// The Warning Events that the controller would record.
    pub warnings: BTreeSet<Remark>,
    /// The controller's [forecasts](crate::Plan::forecast).
    pub forecasts: BTreeSet<Remark>,
    /// The objects whose changes, Warnings or forecasts were left out because the objects are
    /// younger than the minimum age.
    pub too_new: BTreeSet<ObjectName>,
    /// Each key whose last reconcile failed, with the error.
    pub failures: Vec<String>,
    /// Whether the controller created a queue. If it did not, the pass may have ended before the
    /// controller had handled every object.
    pub has_queue: bool,
}

/// A Warning or a forecast.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Remark {
    /// The machine-readable reason of a Warning, or `None` for a forecast.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    /// The object that the remark is about.
    pub object: ObjectName,
    /// The object's topmost known owner, such as a pod's Deployment.
    pub workload: Option<ObjectName>,
    /// The human-readable message.
    pub message: String,
}

/// Represents work in progress. The pass does not end while a ticket exists.
pub(crate) struct Ticket(Pass);

impl Pass {
    /// Creates a pass. Its report leaves out objects that are younger than `min_age` at this
    /// moment.
    pub fn new(min_age: Option<Duration>) -> Self {
        let newest = min_age.map(|age| Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN));
        Self(Arc::new(Shared { newest, report: Mutex::default(), busy: watch::Sender::new(0) }))
    }

    /// Runs a controller until it is idle. The controller's stores must have synced.
    ///
    /// If the controller returns an error, this function returns that error.
    pub async fn run(
        &self,
        controller: &dyn Controller,
        runtime: &Runtime,
        reconcile_timeout: Duration,
    ) -> Result<()> {
        let context = runtime.context_for_pass(controller.name(), self.clone());
        tokio::select! {
            biased;
            ended = controller.run(context.with_reconcile_timeout(reconcile_timeout)) => ended,
            () = self.until_quiet() => Ok(()),
        }
    }

    /// Returns the number of changes found so far.
    pub fn count_changes(&self) -> usize {
        self.0.report.lock().changes.len()
    }

    /// Returns the results so far, and leaves an empty report in their place.
    pub fn take_report(&self) -> PassReport {
        std::mem::take(&mut self.0.report.lock())
    }

    async fn until_quiet(&self) {
        let mut busy = self.0.busy.subscribe();
        loop {
            busy.wait_for(|tickets| *tickets == 0).await.ok();
            let quiet = if self.0.report.lock().has_queue { QUIET } else { QUIET_WITHOUT_QUEUE };
            if timeout(quiet, busy.changed()).await.is_err() {
                return;
            }
        }
    }

    pub(crate) fn ticket(&self) -> Ticket {
        self.0.busy.send_modify(|tickets| *tickets += 1);
        Ticket(self.clone())
    }

    pub(crate) fn ticket_for_queue(&self) -> Ticket {
        self.0.report.lock().has_queue = true;
        self.ticket()
    }

    pub(crate) fn add_change(&self, change: PlannedChange) {
        if self.admits(&change.object, change.created) {
            self.0.report.lock().changes.push(change);
        }
    }

    /// Adds a Warning if there is a `reason`, and a forecast otherwise.
    pub(crate) async fn add_remark(
        &self,
        (previewer, api): (&Previewer, &Api),
        about: Target,
        reason: Option<&'static str>,
        message: String,
    ) {
        let object = ObjectName::new(about.resource, about.key.clone());
        let (workload, created) = previewer.origin_of(api, &about).await;
        if self.admits(&object, created) {
            let PassReport { warnings, forecasts, .. } = &mut *self.0.report.lock();
            let remarks = if reason.is_some() { warnings } else { forecasts };
            remarks.insert(Remark { reason, object, workload, message });
        }
    }

    fn admits(&self, object: &ObjectName, created: Option<Timestamp>) -> bool {
        let is_too_new = created.zip(self.0.newest).is_some_and(|(at, newest)| at > newest);
        if is_too_new {
            self.0.report.lock().too_new.insert(object.clone());
        }
        !is_too_new
    }
}

impl Ticket {
    /// Adds a finished queue's failures to the report, and releases the queue's ticket.
    pub(crate) fn finish(self, failures: impl Iterator<Item = String>) {
        self.0.0.report.lock().failures.extend(failures);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.0.busy.send_modify(|tickets| *tickets -= 1);
    }
}
