//! The Job metrics that Volcano exports, under the same names.

use std::time::Duration;

use anyhow::Result;
use prometheus::{
    Histogram, IntCounterVec, Registry, exponential_buckets,
    register_histogram_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
};

use crate::api::{Job, Phase};

const LABELS: &[&str] = &["job_name", "queue_name"];

#[derive(Clone)]
pub(super) struct Metrics {
    completed: IntCounterVec,
    failed: IntCounterVec,
    pod_latency: Histogram,
}

impl Metrics {
    pub(super) fn register(registry: &Registry) -> Result<Self> {
        // 30 buckets, from 50 ms to one minute.
        let buckets = exponential_buckets(50.0, (60_000.0_f64 / 50.0).powf(1.0 / 29.0), 30)?;
        Ok(Self {
            completed: counter!(
                "volcano_job_completed_phase_count",
                "1 for each Job that has completed.",
                LABELS,
                registry
            )?,
            failed: counter!(
                "volcano_job_failed_phase_count",
                "1 for each Job that has failed.",
                LABELS,
                registry
            )?,
            pod_latency: histogram!(
                "volcano_controller_job_to_pod_creation_latency_milliseconds",
                "Time from the creation of a Job to that of each of its pods.",
                buckets,
                registry
            )?,
        })
    }

    pub(super) fn note_phase(&self, job: &Job, phase: Phase) {
        match phase {
            Phase::Completed => self.completed.with_label_values(&labels(job)).inc(),
            Phase::Failed => self.failed.with_label_values(&labels(job)).inc(),
            _ => {}
        }
    }

    pub(super) fn note_pod(&self, age_of_job: Duration) {
        self.pod_latency.observe(age_of_job.as_secs_f64() * 1000.0);
    }

    pub(super) fn forget(&self, job: &Job) {
        for counter in [&self.completed, &self.failed] {
            counter.remove_label_values(&labels(job)).ok();
        }
    }
}

fn labels(job: &Job) -> [String; 2] {
    [job.meta.key.to_string(), job.spec.queue.to_string()]
}
