//! Serves `/metrics`, `/healthz`, `/livez` and `/readyz`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Result;
use axum::{
    Router,
    http::{StatusCode, Uri, header},
    response::IntoResponse,
    routing::get,
};
use prometheus::{
    IntGaugeVec, Registry, TextEncoder, register_int_gauge_vec_with_registry as gauge,
};
use shared_informers::Api;
use tokio::{sync::Mutex, task::spawn_blocking};
use tokio_util::sync::CancellationToken;
use webhook_server::Certificate;

use crate::supervisor::{STATES, Supervised};

pub(crate) struct Health {
    pub(crate) api: Api,
    pub(crate) certificate: Option<Certificate>,
    pub(crate) controllers: Vec<Arc<Supervised>>,
    /// Whether the API server has ever answered an attempt to acquire a Lease. True from the start
    /// if leader election is off.
    pub(crate) has_taken_part: Arc<AtomicBool>,
    pub(crate) shutdown: CancellationToken,
}

impl Health {
    pub(crate) fn into_router(self, registry: &Registry) -> Result<Router> {
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let build = gauge!("controller_manager_build_info", "Always 1.", &["version"], registry)?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let states = gauge!(
            "controller_manager_controller_state",
            "1 for the state that a controller is in.",
            &["controller", "state"],
            registry
        )?;

        let (health, registry) = (Arc::new(self), registry.clone());
        let (for_metrics, one_at_a_time) = (health.clone(), Arc::new(Mutex::new(())));
        // A controller may register a collector of its own, which may block.
        let scrape = move || async move {
            let turn = one_at_a_time.lock_owned().await;
            let gather = move || {
                let _turn = turn;
                for_metrics.metrics(&states, &registry)
            };
            spawn_blocking(gather).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        };
        // Liveness does not depend on the API server, because a restart would not fix an outage.
        Ok(Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/livez", get(async || "ok\n"))
            .route("/readyz", get(move |uri: Uri| async move { health.readiness(&uri) }))
            .route("/metrics", get(scrape)))
    }

    fn metrics(&self, states: &IntGaugeVec, registry: &Registry) -> impl IntoResponse + use<> {
        for supervised in &self.controllers {
            let (present, _) = supervised.state();
            for state in STATES {
                states
                    .with_label_values(&[supervised.controller.name(), state])
                    .set((state == present).into());
            }
        }
        let text = TextEncoder::new().encode_to_string(&registry.gather());
        text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }

    fn readiness(&self, uri: &Uri) -> (StatusCode, String) {
        let check = |name: &str, is_met, otherwise| {
            (is_met, format!("{name} {}", if is_met { "ok" } else { otherwise }))
        };
        // Only the first election attempt affects readiness. Otherwise an outage would make all
        // replicas unready at once, and take down the webhooks that protect pods from eviction.
        let can_elect = self.has_taken_part.load(Ordering::Relaxed)
            || !self.controllers.iter().any(|supervised| supervised.can_run());
        // Controllers that a dry run skips may make no request at all.
        let is_idle = self.controllers.iter().all(|supervised| supervised.needs.skipped.is_some());
        let mut checks = vec![
            check("process", !self.shutdown.is_cancelled(), "is shutting down"),
            check("api-server", self.api.has_answered() || is_idle, "has not answered"),
            check("credentials", !self.api.is_unauthorized(), "are refused by the API server"),
            check("election", can_elect, "has had no answer yet"),
        ];
        checks.extend(
            self.certificate
                .iter()
                .map(|certificate| check("certificate", certificate.is_loaded(), "is not loaded")),
        );
        checks.extend(self.controllers.iter().map(|supervised| {
            let (state, reason) = supervised.state();
            let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
            (state != "syncing", format!("{} {state}{reason}", supervised.controller.name()))
        }));

        let is_ready = checks.iter().all(|(is_met, _)| *is_met);
        let is_verbose = uri.query().is_some_and(|query| {
            query.split('&').any(|pair| pair.split('=').next() == Some("verbose"))
        });
        let lines = checks.iter().filter(|(is_met, _)| is_verbose || !is_met);
        let lines: String = lines
            .map(|(is_met, text)| format!("[{}]{text}\n", if *is_met { '+' } else { '-' }))
            .collect();
        if is_ready {
            (StatusCode::OK, lines + "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, lines + "not ready\n")
        }
    }
}
