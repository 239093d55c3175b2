//! The code path shared by all requests of an [`Api`], and a `kube::Client` built on it.

use std::sync::{Arc, atomic::Ordering};

use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, header};
use kube::client::{Body, retry::RetryPolicy};
use tower::{BoxError, ServiceBuilder};

use crate::{Api, api::USER_AGENT, pool::Pool};

/// Middleware that receives each request of an [`Api`] after the rate limit has admitted it.
pub trait Interceptor: Send + Sync {
    /// Responds to the request, or forwards it by calling [`Api::execute`] on `next`.
    fn intercept(
        &self,
        request: Request<Body>,
        next: Api,
    ) -> BoxFuture<'_, kube::Result<Response<Body>>>;
}

impl Api {
    /// Returns a clone that sends its requests through `client`, such as a mock in a unit test.
    pub fn with_client(&self, client: kube::Client) -> Self {
        let mut api = self.clone();
        api.pool = Pool::from_client(client);
        api
    }

    /// Returns a clone whose requests go through `interceptor`, and then through any earlier
    /// interceptors. Clones of the returned client use the same interceptors.
    pub fn with_interceptor(&self, interceptor: impl Interceptor + 'static) -> Self {
        let mut api = self.clone();
        api.interceptors.push(Arc::new(interceptor));
        api
    }

    /// Returns a kube-rs client that shares this client's connections, rate limit, metrics and
    /// interceptors.
    ///
    /// Like the default kube-rs client, it retries when the server is overloaded. This method must
    /// be called within a Tokio runtime.
    pub fn kube_client(&self) -> kube::Client {
        let api = self.clone();
        let send = move |mut request: Request<Body>| {
            let api = api.clone();
            let headers = request.headers_mut();
            headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
            async move { api.take_turn().await.execute(request).await.map_err(BoxError::from) }
        };
        let service = ServiceBuilder::new().retry(RetryPolicy::server_retry()).service_fn(send);
        kube::Client::new(service, self.pool.client().default_namespace())
    }

    /// Sends a prepared request without waiting for the rate limit, and counts it in the metrics.
    pub async fn execute(&self, mut request: Request<Body>) -> kube::Result<Response<Body>> {
        if let Some(interceptor) = self.interceptors.last() {
            let mut next = self.clone();
            next.interceptors.pop();
            return interceptor.intercept(request, next).await;
        }
        if !self.link.is_slow() {
            // Without this header, kube asks for gzip.
            let encoding = request.headers_mut().entry(header::ACCEPT_ENCODING);
            encoding.or_insert(HeaderValue::from_static("identity"));
        }
        let method = request.method().clone();
        let response = self.pool.send(request).await;
        let status = response.as_ref().map(Response::status).ok();
        let code = status.as_ref().map_or("<error>", |status| status.as_str());
        self.metrics.requests.with_label_values(&[code, method.as_str(), self.host()]).inc();
        response.inspect(|_| self.answered.store(true, Ordering::Relaxed))
    }
}
