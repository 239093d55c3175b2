//! Gives ordinary pods the PodGroup that Volcano's scheduler needs.

mod contents;
mod kinds;
mod live;
mod membership;
mod plan;
mod queues;
mod reconciler;
mod stores;
mod sweeper;
#[cfg(test)]
mod tests;
mod topology;
mod update;
mod usage;
mod webhook;

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use controllers_framework::{Built, Context, Runnable, Setup, controller};
use shared_informers::records::QUEUES;

use self::{
    membership::{Schedulers, WORKLOADS},
    reconciler::Reconciler,
    stores::Stores,
};
use crate::kinds::{POD_GROUPS, PODS};

/// The flags of `podgroup`.
#[derive(clap::Args)]
#[group(id = "podgroup")]
#[command(next_help_heading = "podgroup")]
pub struct Flags {
    /// Schedulers whose pods get a PodGroup. Repeatable or comma-separated
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "volcano")]
    scheduler_name: Vec<String>,

    /// Take a group's size, queue and annotations from the workload that owns its pods
    #[arg(long, default_value_t = true)]
    inherit_owner_annotations: bool,

    /// The types of workload that are watched. One of another type is read when its pods change
    #[arg(
        long,
        value_name = "TYPES",
        value_delimiter = ',',
        default_value = "replicasets,statefulsets,daemonsets,jobs",
        value_parser = WORKLOADS.map(|kind| kind.resource.plural),
        hide_possible_values = true,
    )]
    watch_workloads: Vec<String>,

    /// How many groups are worked on at once
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads_for_podgroup: NonZeroUsize,
}

/// Makes the `podgroup` controller.
pub fn build(flags: Flags) -> Result<Built> {
    let schedulers = Schedulers::new(&flags.scheduler_name);
    ensure!(!schedulers.is_empty(), "--scheduler-name names no scheduler");
    Ok(Built::one(controller("podgroup", |setup| {
        Ok(PodGroupController::new(setup, schedulers, flags))
    })))
}

struct PodGroupController {
    flags: Flags,
    stores: Stores,
}

impl PodGroupController {
    fn new(setup: &mut Setup<'_>, schedulers: Schedulers, flags: Flags) -> Self {
        setup.permit(POD_GROUPS.resource, &["get", "create", "patch", "delete"]);
        setup.permit(PODS.resource, &["get", "patch"]);
        setup.permit(QUEUES.resource, &["list"]);
        let (listed, groups) = (schedulers.clone(), setup.store(POD_GROUPS));
        setup.webhook(webhook::declaration(&schedulers), move |request| {
            webhook::admit(request, &listed, |key| groups.get(key))
        });
        Self { stores: Stores::new(setup, schedulers, &flags.watch_workloads), flags }
    }
}

impl Runnable for PodGroupController {
    async fn run(&self, context: Context) -> Result<()> {
        let reconciler =
            Reconciler::new(&self.stores, &context.writer, self.flags.inherit_owner_annotations);
        reconciler.run(context.queue(), self.flags.worker_threads_for_podgroup.get()).await
    }
}

/// TO BE WRITTEN.
pub async fn explain(
    _: Flags,
    _: &controllers_framework::Question,
    _: &mut controllers_framework::Explanation,
) -> Result<()> {
    Ok(())
}
