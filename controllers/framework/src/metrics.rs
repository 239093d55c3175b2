//! The metrics of queues and writers. Where controller-runtime or client-go has the same metric,
//! its name is used, so that existing dashboards work.

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry,
    register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
    register_int_gauge_vec_with_registry as gauge,
};

const SECONDS: [f64; 12] = [0.0001, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 30.0, 60.0];
const CONTROLLER: &[&str] = &["controller"];
const QUEUE: &[&str] = &["name", "controller"];

pub(crate) struct Metrics {
    pub(crate) changes: IntCounterVec,
    pub(crate) warnings: IntCounterVec,
    reconciles: IntCounterVec,
    errors: IntCounterVec,
    reconcile_time: HistogramVec,
    active_workers: IntGaugeVec,
    depth: IntGaugeVec,
    adds: IntCounterVec,
    retries: IntCounterVec,
    queue_time: HistogramVec,
    work_time: HistogramVec,
}

#[derive(Clone)]
pub(crate) struct QueueMetrics {
    pub(crate) controller: &'static str,
    pub(crate) succeeded: IntCounter,
    pub(crate) rescheduled: IntCounter,
    pub(crate) requeued: IntCounter,
    /// Failed reconciles, which two metrics count.
    pub(crate) failed: [IntCounter; 2],
    /// The duration of reconciles, which two metrics record.
    pub(crate) work_time: [Histogram; 2],
    pub(crate) active_workers: IntGauge,
    pub(crate) depth: IntGauge,
    pub(crate) adds: IntCounter,
    pub(crate) retries: IntCounter,
    pub(crate) queue_time: Histogram,
}

impl Metrics {
    pub(crate) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let seconds =
            |name, help, labels| histogram!(name, help, labels, SECONDS.to_vec(), registry);
        Ok(Self {
            changes: counter!(
                "controller_manager_changes_total",
                "Changes made to the cluster, or that a dry run would make.",
                &["controller", "verb", "resource", "dry_run"],
                registry
            )?,
            warnings: counter!(
                "controller_manager_warnings_total",
                "Warning Events, after deduplication.",
                &["controller", "reason"],
                registry
            )?,
            reconciles: counter!(
                "controller_runtime_reconcile_total",
                "Reconciliations, by result.",
                &["controller", "result"],
                registry
            )?,
            errors: counter!(
                "controller_runtime_reconcile_errors_total",
                "Reconciliations that failed.",
                CONTROLLER,
                registry
            )?,
            reconcile_time: seconds(
                "controller_runtime_reconcile_time_seconds",
                "Time per reconciliation.",
                CONTROLLER,
            )?,
            active_workers: gauge!(
                "controller_runtime_active_workers",
                "Reconciliations under way.",
                CONTROLLER,
                registry
            )?,
            depth: gauge!("workqueue_depth", "Keys that wait for a worker.", QUEUE, registry)?,
            adds: counter!("workqueue_adds_total", "Keys put on a queue.", QUEUE, registry)?,
            retries: counter!(
                "workqueue_retries_total",
                "Keys scheduled for a retry.",
                QUEUE,
                registry
            )?,
            queue_time: seconds(
                "workqueue_queue_duration_seconds",
                "Time that a key waited for a worker.",
                QUEUE,
            )?,
            work_time: seconds(
                "workqueue_work_duration_seconds",
                "Time that a worker spent on a key.",
                QUEUE,
            )?,
        })
    }

    pub(crate) fn of_queue(&self, controller: &'static str) -> QueueMetrics {
        let queue = [controller, controller];
        let result = |result| self.reconciles.with_label_values(&[controller, result]);
        QueueMetrics {
            controller,
            succeeded: result("success"),
            rescheduled: result("requeue_after"),
            requeued: result("requeue"),
            failed: [result("error"), self.errors.with_label_values(&[controller])],
            work_time: [
                self.reconcile_time.with_label_values(&[controller]),
                self.work_time.with_label_values(&queue),
            ],
            active_workers: self.active_workers.with_label_values(&[controller]),
            depth: self.depth.with_label_values(&queue),
            adds: self.adds.with_label_values(&queue),
            retries: self.retries.with_label_values(&queue),
            queue_time: self.queue_time.with_label_values(&queue),
        }
    }
}
