//! Routes admission requests to their handlers, and turns the verdicts into HTTP responses.

use std::{future::ready, pin::Pin, sync::Arc, time::Instant};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{any, post},
};
use prometheus::{HistogramVec, IntCounterVec, Registry};
use tracing::info;

use crate::{
    Request, Verdict,
    body::{Budget, Refusal, Review},
    offload::Offload,
};

const LATENCY_BUCKETS: [f64; 11] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1.0, 10.0];

/// A function that decides on an admission request from data that is already in memory.
///
/// A handler that blocks or panics affects only its own webhook.
pub type Handler = Box<dyn Fn(&Request<'_>) -> Verdict + Send + Sync>;

/// A function that decides on an admission request asynchronously, for example after an API call.
///
/// The API server waits for the verdict, so the handler must apply a timeout to its own work.
pub type AsyncHandler =
    Box<dyn Fn(&Request<'_>) -> Pin<Box<dyn Future<Output = Verdict> + Send>> + Send + Sync>;

/// A set of admission webhooks, each with a URL path and a handler.
///
/// Add the webhooks, then pass the result of [`into_router`](Self::into_router) to
/// [`serve`](crate::serve).
pub struct Webhooks {
    router: Router,
    dry_run: bool,
    budget: Budget,
    requests: IntCounterVec,
    latency: HistogramVec,
}

struct Route {
    path: &'static str,
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
    handler: AsyncHandler,
    dry_run: bool,
    budget: Budget,
    offload: Offload,
}

impl Webhooks {
    /// Creates an empty set, and registers the webhook metrics in `registry`.
    ///
    /// If `dry_run` is `true`, every request is allowed unchanged, and verdicts that would deny or
    /// patch a request are only logged.
    pub fn new(registry: &Registry, dry_run: bool) -> prometheus::Result<Self> {
        Ok(Self {
            router: Router::new(),
            dry_run,
            budget: Budget::new(),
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

    /// Adds a webhook that passes the requests for `path` to `handler`.
    ///
    /// While `is_ready` returns `false`, the handler is not called and requests get status 503. In
    /// a dry run, they are allowed instead.
    pub fn add(
        &mut self,
        path: &'static str,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
        handler: Handler,
    ) {
        self.add_async(path, is_ready, Box::new(move |request| Box::pin(ready(handler(request)))));
    }

    /// Adds a webhook like [`add`](Self::add), but with an asynchronous handler.
    pub fn add_async(
        &mut self,
        path: &'static str,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
        handler: AsyncHandler,
    ) {
        let route = Arc::new(Route {
            path,
            is_ready: Box::new(is_ready),
            handler,
            dry_run: self.dry_run,
            budget: self.budget.for_another_webhook(),
            offload: Offload::new(),
        });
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

    /// Adds a health probe at `path`, which always returns status 200.
    pub fn add_probe(&mut self, path: &'static str) {
        self.router = std::mem::take(&mut self.router).route(path, any(async || "ok"));
    }

    /// Converts the set into a router to pass to [`serve`](crate::serve).
    pub fn into_router(self) -> Router {
        self.router
    }
}

impl Route {
    async fn answer(self: Arc<Self>, headers: &HeaderMap, body: Body) -> Result<Response, Refusal> {
        let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
        if !media_type.trim().eq_ignore_ascii_case("application/json") {
            return Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the content type must be application/json".into(),
            ));
        }
        let review = self.budget.read(body).await?;
        let answer = self.offload.run(self.clone().decide(review)).await;
        answer.map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "the webhook panicked".into()))?
    }

    async fn decide(self: Arc<Self>, review: Review) -> Result<Response, Refusal> {
        let request = Request::parse(&review.json).map_err(|error| {
            (StatusCode::BAD_REQUEST, format!("malformed AdmissionReview: {error}"))
        })?;

        let verdict = match ((self.is_ready)(), self.dry_run) {
            (true, false) => (self.handler)(&request).await,
            (false, false) => {
                return Err((
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the webhook's caches have not synced yet".into(),
                ));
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
