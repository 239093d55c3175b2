use prometheus::{IntCounterVec, IntGaugeVec, Registry};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) requests: IntCounterVec,
    pub(crate) objects: IntGaugeVec,
    pub(crate) lists: IntCounterVec,
    pub(crate) undecodable: IntCounterVec,
    pub(crate) stale: IntGaugeVec,
    pub(crate) drifts: IntCounterVec,
}

impl Metrics {
    pub(crate) fn register(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            requests: prometheus::register_int_counter_vec_with_registry!(
                "rest_client_requests_total",
                "Requests to an API server, by status code, method and host.",
                &["code", "method", "host"],
                registry
            )?,
            objects: prometheus::register_int_gauge_vec_with_registry!(
                "controller_manager_informer_objects",
                "Records in an informer's store.",
                &["resource"],
                registry
            )?,
            lists: prometheus::register_int_counter_vec_with_registry!(
                "controller_manager_informer_lists_total",
                "Full lists that an informer has completed, the first one included.",
                &["resource"],
                registry
            )?,
            undecodable: prometheus::register_int_counter_vec_with_registry!(
                "controller_manager_informer_undecodable_total",
                "Objects that an informer skipped because it could not read them.",
                &["resource"],
                registry
            )?,
            stale: prometheus::register_int_gauge_vec_with_registry!(
                "controller_manager_informer_stale",
                "Watches whose stores have synced before, but may now be out of date.",
                &["resource"],
                registry
            )?,
            drifts: prometheus::register_int_counter_vec_with_registry!(
                "controller_manager_informer_drifts_total",
                "Times that a store was found to be behind or ahead of the cluster.",
                &["resource", "direction"],
                registry
            )?,
        })
    }
}
