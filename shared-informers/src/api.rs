//! The API server client, which applies timeouts and rate limits and counts requests.

use std::{
    error::Error,
    fmt,
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{Method, Request, Response, header, request::Builder};
use http_body_util::BodyExt;
use kube::client::Body;
use prometheus::Registry;

use crate::{
    DecodeError, Interceptor, Kind, ObjectKey, Record,
    link::Link,
    metrics::Metrics,
    pool::Pool,
    wire::{Encoding, Format, Status},
    with_tls_advice,
};

/// The content type of a JSON merge patch.
pub const MERGE_PATCH: &str = "application/merge-patch+json";
/// The content type of a strategic merge patch, which only built-in types accept.
pub const STRATEGIC_MERGE_PATCH: &str = "application/strategic-merge-patch+json";

/// The API server times out a request after 60 s, so a longer silence means a dead connection.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
pub(crate) const USER_AGENT: &str = concat!("controller-manager/", env!("CARGO_PKG_VERSION"));

/// An error from a request to the API server.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ApiError {
    /// The server answered with an error.
    #[error("{message} (HTTP {code})")]
    Status {
        /// The HTTP status code.
        code: u16,
        /// The error message from the server.
        message: String,
        /// The delay from the server's `Retry-After` header, capped at 60 s.
        retry_after: Option<Duration>,
    },
    /// The server could not be reached, or the connection broke.
    #[error("cannot reach the API server: {0}")]
    Connection(String),
    /// The server did not answer in time.
    #[error("the API server did not answer in time")]
    Timeout,
    /// The response could not be decoded.
    #[error("cannot read the API server's answer: {0}")]
    Decode(#[from] DecodeError),
}

impl ApiError {
    /// Returns the HTTP status code, if the server responded.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Returns the delay from the server's `Retry-After` header, if there was one.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// Wraps the innermost cause of `error`, because the outer layers only say "client error".
    pub(crate) fn connection(error: impl Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        Self::Connection(with_tls_advice(causes.last().unwrap_or(&error)))
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Decode(error.into())
    }
}

/// A client for one API server, with a connection pool that its clones share.
///
/// It never retries a request, because only the caller knows how long it can wait.
#[derive(Clone)]
pub struct Api {
    pub(crate) pool: Arc<Pool>,
    pub(crate) link: Arc<Link>,
    host: Arc<str>,
    pub(crate) answered: Arc<AtomicBool>,
    limiter: Option<Arc<DefaultDirectRateLimiter>>,
    pub(crate) interceptors: Vec<Arc<dyn Interceptor>>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Api {
    /// Creates a client, and registers its metrics and those of its informers in `registry`.
    pub fn new(
        config: kube::Config,
        registry: &Registry,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        Ok(Self::with_metrics(config, Arc::new(Metrics::register(registry)?))?)
    }

    /// Creates a client for another cluster, with the same metrics and interceptors.
    pub fn for_cluster(&self, config: kube::Config) -> Result<Self, kube::Error> {
        let other = Self::with_metrics(config, self.metrics.clone())?;
        Ok(Self { interceptors: self.interceptors.clone(), ..other })
    }

    fn with_metrics(mut config: kube::Config, metrics: Arc<Metrics>) -> Result<Self, kube::Error> {
        config.default_retry = false;
        let host = config.cluster_url.authority().map_or("", |authority| authority.as_str());
        let host = host.rsplit('@').next().unwrap_or_default().into();
        Ok(Self {
            pool: Pool::new(config)?,
            link: Arc::default(),
            host,
            answered: Arc::default(),
            limiter: None,
            interceptors: Vec::new(),
            metrics,
        })
    }

    /// Returns a clone with a new connection pool.
    ///
    /// If no pool can be created, for example because the credentials cannot be loaded at the
    /// moment, the clone shares this client's pool.
    pub fn with_own_connections(&self) -> Self {
        let pool = self.pool.source.clone().and_then(|source| Pool::from_source(source).ok());
        Self { pool: pool.unwrap_or_else(|| self.pool.clone()), ..self.clone() }
    }

    /// Sets the function that reloads the kubeconfig, for this client and its clones.
    ///
    /// `load` is called when the server responds with 401 or 403 or cannot be reached, so that
    /// rotated credentials are picked up. A configuration that names a different server is ignored.
    pub fn reload_with<E: fmt::Display>(
        &self,
        load: impl Fn() -> Result<kube::Config, E> + Send + Sync + 'static,
    ) {
        if let Some(source) = &self.pool.source {
            let reload = move || load().map_err(|error| format!("{error:#}").into());
            *source.reload.lock() = Some(Box::new(reload));
        }
    }

    /// Returns a clone that is limited to one request per `interval`, with bursts of `burst`.
    ///
    /// Clones of the returned client share the limit.
    pub fn with_rate_limit(&self, interval: Duration, burst: NonZeroU32) -> Self {
        let quota = Quota::with_period(interval).map(|quota| quota.allow_burst(burst));
        Self { limiter: quota.map(|quota| Arc::new(RateLimiter::direct(quota))), ..self.clone() }
    }

    /// Returns a clone without a rate limit, for requests that must not wait.
    pub fn without_rate_limit(&self) -> Self {
        Self { limiter: None, ..self.clone() }
    }

    /// Waits until the rate limit allows a request, and returns an unlimited client to send it
    /// with.
    pub async fn take_turn(&self) -> Self {
        if let Some(limiter) = &self.limiter {
            limiter.until_ready().await;
        }
        self.without_rate_limit()
    }

    /// Returns the server's host and port.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Returns `true` if the server has ever responded, even with an error.
    pub fn has_answered(&self) -> bool {
        self.answered.load(Ordering::Relaxed)
    }

    /// Returns `true` if the server's latest response was 401, meaning that it rejects the
    /// credentials.
    pub fn is_unauthorized(&self) -> bool {
        self.pool.source.as_ref().is_some_and(|it| it.is_unauthorized.load(Ordering::Relaxed))
    }

    /// Sends a GET request for `path`, and returns the response body.
    pub async fn get(&self, path: &str) -> Result<Bytes, ApiError> {
        self.send(Method::GET, path, "application/json", Vec::new()).await
    }

    /// Sends a request, and returns the whole response body.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Bytes, ApiError> {
        let request =
            Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        self.exchange(request, Encoding::Json, body).await
    }

    async fn exchange(
        &self,
        request: Builder,
        answer: Encoding,
        body: Vec<u8>,
    ) -> Result<Bytes, ApiError> {
        self.take_turn().await;
        let request = request.header(header::ACCEPT, answer.accept_for_object());
        let exchange = async { read_body(self.open(request, body).await?).await };
        tokio::time::timeout(REQUEST_TIMEOUT, exchange).await.unwrap_or(Err(ApiError::Timeout))
    }

    /// Reads an object from the API server, bypassing the stores.
    ///
    /// Returns `None` if the object does not exist.
    pub async fn read_live<R: Record>(
        &self,
        kind: Kind<R>,
        key: &ObjectKey,
    ) -> Result<Option<R>, ApiError> {
        let answer = if R::reads_only_metadata() { Encoding::Metadata } else { Encoding::Json };
        match self.exchange(Request::get(kind.resource.object_path(key)), answer, Vec::new()).await
        {
            Ok(json) => Ok(Some(kind.decode(&json)?)),
            Err(error) if error.code() == Some(404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Opens a list or a watch without rate limiting, and returns the server's format and the body.
    pub(crate) async fn stream(&self, request: Builder) -> Result<(Format, Body), ApiError> {
        let response = self.open(request, Vec::new()).await?;
        Ok((Format::of_answer(response.headers()), response.into_body()))
    }

    /// Sends a request, and returns as soon as the headers of a successful response arrive.
    async fn open(&self, request: Builder, body: Vec<u8>) -> Result<Response<Body>, ApiError> {
        let request = request
            .header(header::USER_AGENT, USER_AGENT)
            .body(Body::from(body))
            .map_err(ApiError::connection)?;
        let response = self.execute(request).await.map_err(ApiError::connection)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let code = response.status().as_u16();
        let retry_after = response.headers().get(header::RETRY_AFTER);
        let retry_after =
            retry_after.and_then(|seconds| seconds.to_str().ok()?.parse::<u64>().ok());
        let format = Format::of_answer(response.headers());
        let body = read_body(response).await?;
        let message =
            match format.unwrap(body.clone()).and_then(|body| format.parse::<Status>(&body)) {
                Ok(status) => status.message,
                Err(_) => String::from_utf8_lossy(&body).trim().chars().take(200).collect(),
            };
        let retry_after = retry_after.map(|seconds| Duration::from_secs(seconds.min(60)));
        Err(ApiError::Status { code, message, retry_after })
    }
}

async fn read_body(response: Response<Body>) -> Result<Bytes, ApiError> {
    let mut body = response.into_body();
    let mut all = Vec::new();
    // Copying each frame lets the connection reuse its buffer. Collecting the frames first would
    // hold the body in memory twice.
    while let Some(data) = next_data(&mut body).await? {
        all.extend_from_slice(&data);
    }
    Ok(all.into())
}

pub(crate) async fn next_data(body: &mut Body) -> Result<Option<Bytes>, ApiError> {
    let frame = body.frame().await.transpose().map_err(ApiError::connection)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
