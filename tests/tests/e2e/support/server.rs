//! A loopback HTTP server for mock services.

use std::sync::Arc;

use anyhow::Result;
use axum::{Router, body::Bytes, response::Response};
use http::request::Parts;
use tests::{Certificate, runtime};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

pub struct Server {
    pub url: String,
    _stop: DropGuard,
}

impl Server {
    /// Starts a server. If `handler` returns no response, the request hangs forever.
    pub fn start(
        tls: Option<&Certificate>,
        handler: impl Fn(&Parts, &[u8]) -> Option<Response> + Send + Sync + 'static,
    ) -> Result<Self> {
        let handler = Arc::new(handler);
        let serve = move |request: Parts, body: Bytes| async move {
            match handler(&request, &body) {
                Some(response) => response,
                None => std::future::pending().await,
            }
        };
        Self::route(tls, Router::new().fallback(serve))
    }

    pub fn route(tls: Option<&Certificate>, router: Router) -> Result<Self> {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr()?
        );
        let (certificate, stop) = (
            webhook_server::Certificate::new(&prometheus::Registry::new())?,
            CancellationToken::new(),
        );
        tls.map(|tls| certificate.set_pem(tls.certificate.as_bytes(), tls.key.as_bytes()))
            .transpose()?;
        runtime().spawn(webhook_server::serve(
            listener,
            router,
            tls.map(|_| certificate),
            stop.clone(),
        ));
        Ok(Self { url, _stop: stop.drop_guard() })
    }
}

pub fn answer(status: u16, body: impl ToString) -> Option<Response> {
    Response::builder()
        .status(status)
        .header("content-type", "application/json")
        .body(body.to_string().into())
        .ok()
}
