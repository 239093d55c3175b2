use prometheus::{
    Histogram, IntCounterVec, IntGauge, Registry, core::Collector, exponential_buckets,
    histogram_opts, opts,
};

/// The metrics of both controllers. They are created before the registry exists, because the
/// provider needs them that early.
#[derive(Clone)]
pub(super) struct Metrics {
    pub(super) calls: IntCounterVec,
    pub(super) deletions_held: IntGauge,
    pub(super) first_look_delay: Histogram,
    pub(super) taint_removal_delay: Histogram,
}

impl Metrics {
    pub(super) fn new() -> prometheus::Result<Self> {
        let delay = |name, help| {
            Histogram::with_opts(histogram_opts!(name, help, exponential_buckets(1.0, 4.0, 6)?))
        };
        Ok(Self {
            calls: IntCounterVec::new(
                opts!(
                    "controller_manager_cloud_calls_total",
                    "Calls to the cloud, and reads of the inventory, by result."
                ),
                &["provider", "operation", "result"],
            )?,
            deletions_held: IntGauge::new(
                "controller_manager_cloud_node_deletions_held",
                "Nodes whose instances are not found, but that are not deleted because the \
                 credentials may be for the wrong account.",
            )?,
            first_look_delay: delay(
                "node_controller_initial_node_sync_delay_seconds",
                "Time from a Node's creation to the first attempt to initialise it.",
            )?,
            taint_removal_delay: delay(
                "node_controller_cloud_provider_taint_removal_delay_seconds",
                "Time from a Node's creation to the removal of its uninitialized taint.",
            )?,
        })
    }

    /// Registers the metrics unless they are already registered. Both controllers call this, since
    /// either may run alone.
    pub(super) fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        let collectors: [Box<dyn Collector>; 4] = [
            Box::new(self.calls.clone()),
            Box::new(self.deletions_held.clone()),
            Box::new(self.first_look_delay.clone()),
            Box::new(self.taint_removal_delay.clone()),
        ];
        collectors.into_iter().try_for_each(|collector| match registry.register(collector) {
            Err(prometheus::Error::AlreadyReg) => Ok(()),
            result => result,
        })
    }
}
