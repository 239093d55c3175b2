//! The HTTP client with which the built-in controllers call services other than Kubernetes: AWS,
//! Hetzner and NVIDIA's Unified Fabric Manager (UFM).
//!
//! [`HttpClient`] wraps reqwest, so that all these calls follow the same rules for proxies,
//! redirects and certificates.

#[cfg(test)]
mod tests;
mod trust;

use std::env;

use anyhow::{Context, Result, anyhow};
use controllers_framework::input::proxy;
use http::{Request, Response, Uri};
use reqwest::{Body, Proxy, redirect, retry};
use shared_informers::with_tls_advice;

/// Which server certificates an [`HttpClient`] accepts.
#[derive(Clone, Debug)]
pub enum Trust {
    /// Trusts the system's CAs.
    System,
    /// Trusts only the certificates in this PEM text. Each may be a CA, or the server's own
    /// certificate.
    Only(Vec<u8>),
    /// Accepts any certificate without verifying it. The server is not authenticated.
    Anyone,
}

/// An HTTP client for one service.
///
/// It honours `HTTPS_PROXY` and `NO_PROXY`. It does not follow redirects or retry requests.
#[derive(Clone)]
pub struct HttpClient {
    client: reqwest::Client,
    base: String,
}

impl HttpClient {
    /// Creates a client for the service whose base URL is `endpoint`.
    ///
    /// Fails if `HTTPS_PROXY` is invalid, or if TLS is needed and the trusted certificates cannot
    /// be loaded.
    pub fn new(endpoint: &Uri, trust: Trust) -> Result<Self> {
        Self::with_variables(endpoint, trust, |name| env::var(name).ok())
    }

    fn with_variables(
        endpoint: &Uri,
        trust: Trust,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is linked already"
        )]
        let crypto = rustls::crypto::ring::default_provider();
        // reqwest uses the process's default crypto provider. Installing it fails only if there
        // already is one.
        crypto.clone().install_default().ok();
        let client =
            reqwest::Client::builder().redirect(redirect::Policy::none()).retry(retry::never());
        let proxy = proxy::from_variables(endpoint, variable)?;
        let is_plain = |url: &Uri| url.scheme_str() != Some("https");
        let client = match trust {
            Trust::Anyone => client.tls_danger_accept_invalid_certs(true),
            // No connection uses TLS, so the system's CAs are not loaded and need not exist.
            _ if is_plain(endpoint) && proxy.as_ref().is_none_or(is_plain) => {
                client.tls_certs_only([])
            }
            Trust::Only(pem) => client.tls_backend_preconfigured(trust::only(&pem, crypto.into())?),
            Trust::System => client,
        };
        let client = match proxy {
            None => client.no_proxy(),
            // The original error is dropped, because it could contain the proxy's password.
            Some(url) => client
                .proxy(Proxy::all(url.to_string()).ok().context("HTTPS_PROXY is not a valid URL")?),
        };
        let client =
            client.build().map_err(|error| anyhow!("cannot set up TLS: {}", cause(error)))?;
        Ok(Self { client, base: endpoint.to_string().trim_end_matches('/').into() })
    }

    /// Sends a request, whose URI must be a path that is appended to the base URL.
    ///
    /// Fails only if no response arrives, and not for an HTTP error status. There is no timeout, so
    /// the caller must apply one.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let request = self.client.request(head.method, format!("{}{}", self.base, head.uri));
        let response = request.headers(head.headers).body(body).send().await;
        response.map(Response::from).map_err(|error| anyhow!("cannot connect: {}", cause(error)))
    }
}

/// Returns the root cause of an error, since the outer errors only repeat the URL.
fn cause(error: reqwest::Error) -> String {
    with_tls_advice(anyhow::Error::from(error.without_url()).root_cause())
}
