//! Replacements for Volcano's controllers for Jobs, queues, CronJobs, JobFlows and colocation.
//!
//! [`build`] creates the controllers from their [`Flags`]. [`explain_job`] and [`explain_queue`]
//! provide their part of the `explain` command.

mod api;
mod colocation;
mod cronjob;
mod gc;
mod graph;
mod job;
mod jobflow;
mod jobtemplate;
mod queue;

use std::num::NonZeroUsize;

use anyhow::Result;
use controllers_framework::{Built, controller};

pub use self::{job::explain::explain_job, queue::explain::explain_queue};

/// The number of workers for controllers that have no flag to set it.
const WORKERS: usize = 16;

/// The command-line flags of the controllers that [`build`] creates.
#[derive(clap::Args)]
#[group(id = "volcano-batch")]
#[command(next_help_heading = "job, queue, gc and cronjob")]
pub struct Flags {
    /// Number of Volcano Jobs that are reconciled concurrently
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads: NonZeroUsize,

    /// Number of queues that are reconciled concurrently
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads_for_queue: NonZeroUsize,

    /// Number of expired Jobs that are deleted concurrently
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads_for_gc: NonZeroUsize,

    /// Number of CronJobs that are reconciled concurrently
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads_for_cronjob: NonZeroUsize,

    /// Ignored. Volcano gives up on a Job after this many retries, but here the Job keeps waiting
    #[arg(long = "max-requeue-num", hide = true, allow_negative_numbers = true)]
    _max_requeue_num: Option<i64>,

    /// Ignored. Volcano's chart passes this flag even when sharding is off
    #[arg(long = "sharding-configmap", hide = true)]
    _sharding_configmap: Option<String>,

    /// Ignored. Volcano's chart passes this flag even when sharding is off
    #[arg(long = "sharding-configmap-namespace", hide = true)]
    _sharding_configmap_namespace: Option<String>,
}

/// Creates the controllers `job`, `queue`, `gc`, `cronjob`, `jobflow`, `jobtemplate` and
/// `colocation-config`.
pub fn build(flags: Flags) -> Result<Built> {
    Ok(Built::Controllers(vec![
        Box::new(controller("job", move |setup| job::new(setup, flags.worker_threads.get()))),
        Box::new(controller("queue", move |setup| {
            queue::new(setup, flags.worker_threads_for_queue.get())
        })),
        Box::new(controller("gc", move |setup| {
            Ok(gc::new(setup, flags.worker_threads_for_gc.get()))
        })),
        Box::new(controller("cronjob", move |setup| {
            Ok(cronjob::new(setup, flags.worker_threads_for_cronjob.get()))
        })),
        Box::new(controller("jobflow", jobflow::new)),
        Box::new(controller("jobtemplate", |setup| Ok(jobtemplate::new(setup)))),
        Box::new(controller("colocation-config", |setup| Ok(colocation::new(setup)))),
    ]))
}
