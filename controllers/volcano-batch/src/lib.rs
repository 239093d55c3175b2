//! Volcano's controllers for Jobs, queues, CronJobs, JobFlows and colocation.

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

/// For the controllers that have no flag for it.
const WORKERS: usize = 16;

/// The flags of the seven controllers.
#[derive(clap::Args)]
#[group(id = "volcano-batch")]
#[command(next_help_heading = "job, queue, gc and cronjob")]
pub struct Flags {
    /// How many Jobs are worked on at once
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads: NonZeroUsize,

    /// The same for queues
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads_for_queue: NonZeroUsize,

    /// The same for Jobs that have expired
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads_for_gc: NonZeroUsize,

    /// The same for CronJobs
    #[arg(long, value_name = "N", default_value = "16")]
    worker_threads_for_cronjob: NonZeroUsize,

    /// Volcano gives up after this many tries. Here a Job waits for as long as it takes
    #[arg(long = "max-requeue-num", hide = true, allow_negative_numbers = true)]
    _max_requeue_num: Option<i64>,

    /// Volcano's chart passes this, even with sharding off
    #[arg(long = "sharding-configmap", hide = true)]
    _sharding_configmap: Option<String>,

    /// Likewise
    #[arg(long = "sharding-configmap-namespace", hide = true)]
    _sharding_configmap_namespace: Option<String>,
}

/// Makes `job`, `queue`, `gc`, `cronjob`, `jobflow`, `jobtemplate` and `colocation-config`.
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
