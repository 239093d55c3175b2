//! The `podgroup` controller, which gives ordinary pods the PodGroup that Volcano's scheduler
//! needs.
//!
//! It creates a PodGroup named `podgroup-<UID>` for each pod's controlling owner, annotates the
//! pods with that name, keeps the group up to date, and deletes the group when no pod needs it. It
//! replaces Volcano's `pg-controller`.

mod causes;
mod contents;
mod explain;
mod forecast;
mod kinds;
mod lineage;
mod live;
mod membership;
mod missing_groups;
mod owner_kinds;
mod plan;
mod queues;
mod reconciler;
mod rollout;
mod situation;
mod stores;
mod sweeper;
#[cfg(test)]
mod tests;
mod topology;
mod update;
mod usage;
mod webhook;

use std::{num::NonZeroUsize, sync::Arc};

use anyhow::{Result, ensure};
use controllers_framework::{Built, Context, Runnable, Setup, controller};
use prometheus::PullingGauge;
use shared_informers::records::QUEUES;

pub use self::explain::explain;
use self::{
    membership::{Schedulers, WORKLOADS},
    owner_kinds::{OwnerKinds, TypeName},
    reconciler::Reconciler,
    stores::Stores,
};
use crate::kinds::{JOB_SETS, JOBS, POD_GROUPS, PODS};

/// The command-line flags of the `podgroup` controller.
#[derive(clap::Args)]
#[group(id = "podgroup")]
#[command(next_help_heading = "podgroup")]
pub struct Flags {
    /// Schedulers whose pods get a PodGroup. Repeatable or comma-separated
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "volcano")]
    scheduler_name: Vec<String>,

    /// Take a PodGroup's size, queue and annotations from the workload that owns its pods
    #[arg(long, default_value_t = true)]
    inherit_owner_annotations: bool,

    /// Additional owner types whose annotations set a PodGroup's size, queue and annotations, such
    /// as workflows.argoproj.io. Repeatable or comma-separated
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    podgroup_owner_kinds: Vec<String>,

    /// The workload types to watch. A workload of any other type is read only when its pods change
    #[arg(
        long,
        value_name = "TYPES",
        value_delimiter = ',',
        default_value = "replicasets,statefulsets,daemonsets,jobs",
        value_parser = WORKLOADS.map(|kind| kind.resource.plural),
        hide_possible_values = true,
    )]
    watch_workloads: Vec<String>,

    /// How many PodGroups are reconciled at once
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads_for_podgroup: NonZeroUsize,
}

/// Builds the `podgroup` controller from its flags.
///
/// # Errors
///
/// Fails if `--scheduler-name` is empty, or if `--podgroup-owner-kinds` has an invalid type or
/// conflicts with `--inherit-owner-annotations` or `--watch-workloads`.
pub fn build(flags: Flags) -> Result<Built> {
    let schedulers = Schedulers::new(&flags.scheduler_name);
    ensure!(!schedulers.is_empty(), "--scheduler-name names no scheduler");
    let listed = TypeName::parse_all(&flags.podgroup_owner_kinds)?;
    ensure!(
        listed.is_empty() || flags.inherit_owner_annotations,
        "--podgroup-owner-kinds has no effect with --inherit-owner-annotations=false"
    );
    ensure!(
        !listed.iter().any(|name| name.is(JOB_SETS))
            || flags.watch_workloads.iter().any(|plural| plural == JOBS.resource.plural),
        "--podgroup-owner-kinds lists JobSets, so --watch-workloads must list jobs"
    );
    Ok(Built::one(controller("podgroup", |setup| {
        PodGroupController::new(setup, schedulers, OwnerKinds::new(listed), flags)
    })))
}

struct PodGroupController {
    flags: Flags,
    stores: Arc<Stores>,
    kinds: OwnerKinds,
}

impl PodGroupController {
    fn new(
        setup: &mut Setup<'_>,
        schedulers: Schedulers,
        kinds: OwnerKinds,
        flags: Flags,
    ) -> Result<Self> {
        setup.permit(POD_GROUPS.resource, &["get", "create", "patch", "delete"]);
        setup.permit(PODS.resource, &["get", "patch"]);
        setup.permit(QUEUES.resource, &["list"]);
        kinds.permit(setup);
        let watched = &flags.watch_workloads;
        let stores = Arc::new(Stores::new(setup, schedulers.clone(), watched, !kinds.is_empty()));
        let known = stores.clone();
        setup.webhook(webhook::declaration(&schedulers), move |request| {
            webhook::admit(request, &schedulers, |id, owner| known.group_for(id, owner))
        });
        // The pods are counted at each scrape, because scrapes are far rarer than pod changes.
        let known = stores.clone();
        setup.registry().register(Box::new(PullingGauge::new(
            "controller_manager_pods_without_group",
            "Pods that wait for a node, and name no PodGroup or one that does not exist.",
            Box::new(move || known.pods_without_group() as f64),
        )?))?;
        Ok(Self { stores, kinds, flags })
    }
}

impl Runnable for PodGroupController {
    async fn run(&self, context: Context) -> Result<()> {
        let inherit = self.flags.inherit_owner_annotations;
        let reconciler = Reconciler::new(&self.stores, &self.kinds, &context.writer, inherit);
        reconciler.run(context.queue(), self.flags.worker_threads_for_podgroup.get()).await
    }
}
