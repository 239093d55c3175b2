//! One controller's single round of decisions, for the `plan` command.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use shared_informers::Api;
use tokio::{sync::watch, time::timeout};

use super::{ObjectName, PlannedChange, Previewer};
use crate::{Controller, Runtime, plan::Target};

/// Nothing tells when a controller without a queue has seen everything, so it gets this long.
const QUIET_WITHOUT_QUEUE: Duration = Duration::from_secs(3);
/// A controller may start one queue once another is done.
const QUIET: Duration = Duration::from_millis(100);

/// Runs a controller until its queues are empty, writes nothing, and collects what it would change.
#[derive(Clone)]
pub struct Pass(Arc<Shared>);

struct Shared {
    /// Objects that were created after this are left out.
    newest: Option<Timestamp>,
    report: Mutex<PassReport>,
    /// How many [`Ticket`]s are out.
    busy: watch::Sender<usize>,
}

/// What a [`Pass`] has found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PassReport {
    /// In the order in which they were found.
    pub changes: Vec<PlannedChange>,
    /// The Warning Events that it would record.
    pub warnings: BTreeSet<Remark>,
    /// What [will differ later](crate::Plan::forecast).
    pub forecasts: BTreeSet<Remark>,
    /// The objects that were too new to be judged, and that it would change or warn of.
    pub too_new: BTreeSet<ObjectName>,
    /// Each key whose last reconcile failed, with the error.
    pub failures: Vec<String>,
    /// Whether it has made a queue. Without one, it may not have been through every object.
    pub has_queue: bool,
}

/// A Warning or a forecast.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Remark {
    /// A Warning's word for machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    /// What it is about.
    pub object: ObjectName,
    /// The topmost of that object's owners that is known.
    pub workload: Option<ObjectName>,
    /// For people.
    pub message: String,
}

/// The pass goes on while one of these exists.
pub(crate) struct Ticket(Pass);

impl Pass {
    /// A pass that leaves out the objects that are younger than `min_age` now.
    pub fn new(min_age: Option<Duration>) -> Self {
        let newest = min_age.map(|age| Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN));
        Self(Arc::new(Shared { newest, report: Mutex::default(), busy: watch::Sender::new(0) }))
    }

    /// Runs a controller whose stores have synced. An error is one that the controller returned.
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

    /// How many changes it has found so far.
    pub fn count_changes(&self) -> usize {
        self.0.report.lock().changes.len()
    }

    /// What it has found so far. That is then forgotten.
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

    /// Adds a Warning if there is a `reason`, and else a forecast.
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
    /// Ends a queue's part in the pass.
    pub(crate) fn finish(self, failures: impl Iterator<Item = String>) {
        self.0.0.report.lock().failures.extend(failures);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.0.busy.send_modify(|tickets| *tickets -= 1);
    }
}
