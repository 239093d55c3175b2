//! Runs Volcano Jobs. docs/jobs.md describes what users see.
//!
//! [`machine::step`] is a pure function that decides what to do from a [`situation::Situation`].
//! The reconciler gathers that input. It then orders the writes so that a crash between any two of
//! them loses nothing.
//!
//! A *step* is the work of one reconcile. The *ledger* is what the controller has stored about a
//! Job's pods, and the *roster* is the pods that exist now. Differences between the two raise the
//! events that policies react to. A pod is *doomed* once the controller has decided to delete it. A
//! Job is *frozen* once it has finished and all its pods have stopped.

mod actions;
mod departures;
mod dependencies;
mod draft;
pub(crate) mod explain;
mod gang;
mod group;
mod keys;
mod ledger;
mod machine;
mod metrics;
mod obstacle;
mod outlook;
mod phases;
mod plugins;
mod pod;
mod policies;
mod reconciler;
mod retries;
mod rivals;
mod roster;
mod situation;
mod stores;
#[cfg(test)]
mod tests;
mod uncached;
mod upkeep;
mod validation;
mod volumes;

use anyhow::Result;
use controllers_framework::{Context, Runnable, Setup};
use jiff::Timestamp;
use shared_informers::Subscription;

pub(crate) use self::keys::{JOB_NAME, TASK_NAME};
use self::{
    departures::Departures,
    metrics::Metrics,
    plugins::objects::{CONFIG_MAPS, NETWORK_POLICIES, SECRETS, SERVICES},
    reconciler::Reconciler,
    rivals::Rivals,
    stores::Stores,
};
use crate::api::{COMMANDS, JOBS, POD_GROUPS};

struct JobController {
    stores: Stores,
    metrics: Metrics,
    workers: usize,
    /// Removes the metrics of deleted Jobs. Like the metrics, it outlives a leadership term.
    _forget_metrics: Subscription,
}

pub(crate) fn new(setup: &mut Setup<'_>, workers: usize) -> Result<impl Runnable + use<>> {
    setup.permit(JOBS.resource, &["get", "update"]);
    setup.permit_status(JOBS.resource);
    // Clusters with OwnerReferencesPermissionEnforcement require this for `blockOwnerDeletion`.
    setup.permit_subresource(JOBS.resource, "finalizers", &["update"]);
    setup.permit(COMMANDS.resource, &["delete"]);
    setup.permit(keys::PODS.resource, &["get", "create", "patch", "delete"]);
    setup.permit(POD_GROUPS.resource, &["get", "create", "patch", "delete"]);
    setup.permit(volumes::CLAIMS.resource, &["get", "create"]);
    for resource in [SERVICES, NETWORK_POLICIES] {
        setup.permit(resource, &["get", "create", "delete"]);
    }
    for resource in [CONFIG_MAPS, SECRETS] {
        setup.permit(resource, &["get", "create", "update", "delete"]);
    }

    let (stores, metrics) = (Stores::new(setup), Metrics::register(setup.registry())?);
    let of_jobs = metrics.clone();
    let _forget_metrics = stores.jobs.subscribe(move |update| {
        if let Some(old) = update.old.filter(|_| update.changes(|job| &job.meta.uid)) {
            of_jobs.forget(old);
        }
    });
    Ok(JobController { stores, metrics, workers, _forget_metrics })
}

impl Runnable for JobController {
    async fn run(&self, context: Context) -> Result<()> {
        let (queue, departures) = (context.queue(), Departures::default());
        let _subscriptions = self.stores.follow(&queue, departures.clone());
        let reconciler = Reconciler {
            stores: &self.stores,
            writer: &context.writer,
            metrics: &self.metrics,
            queue: queue.clone(),
            departures,
            rivals: Rivals::new(&self.stores.jobs.all(), Timestamp::now()),
        };
        queue.run(self.workers, |key| reconciler.reconcile(key)).await
    }
}
