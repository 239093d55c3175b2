//! From an HTTP request to a handler and back.

use std::{
    future::ready,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{any, post},
};
use prometheus::{HistogramVec, IntCounterVec, Registry};
use tracing::info;

use crate::{Request, Verdict};

const LARGEST_REVIEW: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const LATENCY_BUCKETS: [f64; 11] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1.0, 10.0];

/// Judges one request. It must not block: it answers from memory.
pub type Handler = Box<dyn Fn(&Request<'_>) -> Verdict + Send + Sync>;

/// Judges one request after asking elsewhere. The API server waits meanwhile, so it must set itself
/// a time limit.
pub type AsyncHandler =
    Box<dyn Fn(&Request<'_>) -> Pin<Box<dyn Future<Output = Verdict> + Send>> + Send + Sync>;

/// The webhooks of one process.
pub struct Webhooks {
    router: Router,
    dry_run: bool,
    requests: IntCounterVec,
    latency: HistogramVec,
}

struct Route {
    path: &'static str,
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
    handler: AsyncHandler,
    dry_run: bool,
}

impl Webhooks {
    /// No webhook yet. In a dry run, verdicts are logged and every request is admitted unchanged.
    pub fn new(registry: &Registry, dry_run: bool) -> prometheus::Result<Self> {
        Ok(Self {
            router: Router::new(),
            dry_run,
            requests: prometheus::register_int_counter_vec_with_registry!(
                "controller_runtime_webhook_requests_total",
                "Admission requests, by webhook and HTTP status code.",
                &["webhook", "code"],
                registry
            )?,
            latency: prometheus::register_histogram_vec_with_registry!(
                "controller_runtime_webhook_latency_seconds",
                "Time from an admission request's headers to its answer.",
                &["webhook"],
                LATENCY_BUCKETS.to_vec(),
                registry
            )?,
        })
    }

    /// Serves `handler` at `path`, and 503 for as long as `is_ready` says no.
    pub fn add(
        &mut self,
        path: &'static str,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
        handler: Handler,
    ) {
        self.add_async(path, is_ready, Box::new(move |request| Box::pin(ready(handler(request)))));
    }

    /// The same for a handler that cannot answer from memory.
    pub fn add_async(
        &mut self,
        path: &'static str,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
        handler: AsyncHandler,
    ) {
        let route =
            Arc::new(Route { path, is_ready: Box::new(is_ready), handler, dry_run: self.dry_run });
        let (requests, latency) = (self.requests.clone(), self.latency.with_label_values(&[path]));
        requests.with_label_values(&[path, "200"]);
        let serve = move |headers: HeaderMap, body: Body| async move {
            let started = Instant::now();
            let response = route.answer(&headers, body).await.into_response();
            latency.observe(started.elapsed().as_secs_f64());
            requests.with_label_values(&[path, response.status().as_str()]).inc();
            response
        };
        self.router = std::mem::take(&mut self.router).route(path, post(serve));
    }

    /// Answers 200 at `path`.
    pub fn add_probe(&mut self, path: &'static str) {
        self.router = std::mem::take(&mut self.router).route(path, any(async || "ok"));
    }

    /// The routes, for [`serve`](crate::serve).
    pub fn into_router(self) -> Router {
        self.router
    }
}

impl Route {
    async fn answer(
        &self,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<Response, (StatusCode, String)> {
        let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
        if !media_type.trim().eq_ignore_ascii_case("application/json") {
            return Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the content type must be application/json".into(),
            ));
        }
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, "the review is over 8 MiB, or cut off".to_owned());
        if body.size_hint().lower() > LARGEST_REVIEW as u64 {
            return Err(too_large());
        }
        let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, LARGEST_REVIEW))
            .await
            .map_err(|_| {
                (StatusCode::REQUEST_TIMEOUT, "the review took over 10 s to arrive".into())
            })?
            .map_err(|_| too_large())?;
        let request = Request::parse(&body).map_err(|error| {
            (StatusCode::BAD_REQUEST, format!("malformed AdmissionReview: {error}"))
        })?;

        let verdict = match ((self.is_ready)(), self.dry_run) {
            (true, false) => (self.handler)(&request).await,
            (false, false) => {
                return Err((StatusCode::SERVICE_UNAVAILABLE, "the stores have not synced".into()));
            }
            (true, true) => {
                self.log(&request, (self.handler)(&request).await);
                Verdict::allow()
            }
            (false, true) => Verdict::allow(),
        };
        let review = verdict.into_review(&request).to_string();
        Ok(([(header::CONTENT_TYPE, "application/json")], review).into_response())
    }

    fn log(&self, request: &Request<'_>, verdict: Verdict) {
        let (webhook, namespace, name) = (self.path, &request.namespace, &request.name);
        if let Some(reason) = verdict.denial {
            info!(webhook, namespace, name, reason, "would deny");
        } else if !verdict.patch.is_empty() {
            info!(webhook, namespace, name, "would mutate");
        }
    }
}
