//! An HTTP proxy between the manager and the real API server that injects faults.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::{
    Router,
    body::{Body, Bytes},
    response::Response,
};
use futures::{StreamExt, stream};
use http::{Request, request::Parts};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use prometheus::Registry;
use shared_informers::Api;
use tests::{ControlPlane, User, Web, runtime};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::server::{Server, answer};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// Ends all open responses, and refuses new watches.
    CutWatches,
    /// Stalls all open responses and new requests forever.
    Silence,
    /// Stalls only the sample lists that stores use to detect drift.
    LoseSamples,
    /// Fails half of all requests with 429 or 500. Some requests that get 500 still take effect.
    Storm,
    /// Delays the requests whose path contains this text by this duration.
    Slow(&'static str, std::time::Duration),
    /// Requests JSON from the API server, whatever the client accepts.
    JsonOnly,
    /// Cuts off lists from the API server's cache after 100 kB.
    CutCachedLists,
}

pub struct Proxy {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

struct State {
    fault: Fault,
    /// The resource whose watch events are being delayed.
    held_back: watch::Sender<Option<&'static str>>,
    /// Resources whose watches and cached lists go to another API server, and that server.
    diversion: Option<(&'static [&'static str], Arc<Web>)>,
    cut: CancellationToken,
    silenced: CancellationToken,
    random: fastrand::Rng,
    content_types: Vec<String>,
    /// Each request's path and query, and its `Accept` header.
    accepts: Vec<(String, String)>,
}

impl Proxy {
    pub fn start(cluster: &ControlPlane) -> Result<Self> {
        let state = State {
            fault: Fault::None,
            held_back: watch::Sender::new(None),
            diversion: None,
            cut: CancellationToken::new(),
            silenced: CancellationToken::new(),
            random: fastrand::Rng::with_seed(1),
            content_types: Vec::new(),
            accepts: Vec::new(),
        };
        let (state, upstream) =
            (Arc::new(Mutex::new(state)), Web::new(&cluster.url, Some(&cluster.certificate))?);
        let shared = state.clone();
        let serve = move |request: Parts, body: Bytes| async move {
            forward(&upstream, &shared, request, body)
                .await
                .or(answer(502, "the API server is away"))
                .unwrap()
        };
        Ok(Self { server: Server::route(None, Router::new().fallback(serve))?, state })
    }

    /// Returns the flag that makes a manager connect through the proxy.
    pub fn flag(&self) -> String {
        format!("--master={}", self.server.url)
    }

    /// Returns a client that connects through the proxy.
    pub fn api(&self, cluster: &ControlPlane, registry: &Registry) -> Result<Api> {
        let mut config = kube::Config::new(self.server.url.parse()?);
        (config.root_cert, config.auth_info.token) =
            (Some(Vec::new()), Some(cluster.token(User::Manager).into()));
        let _inside = runtime().enter();
        Api::new(config, registry).map_err(|error| anyhow!(error))
    }

    /// Returns the content types of the responses since the last call.
    pub fn take_content_types(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().content_types)
    }

    /// Returns the `Accept` header of each request whose path and query contain `part`.
    pub fn accepts(&self, part: &str) -> Vec<String> {
        let state = self.state.lock();
        state.accepts.iter().filter(|(uri, _)| uri.contains(part)).map(|it| it.1.clone()).collect()
    }

    /// Delays the watch events of one resource until the next [`set`](Self::set).
    pub fn hold_back(&self, resource: &'static str) {
        self.state.lock().held_back.send_replace(Some(resource));
    }

    /// Diverts the watches and cached lists of some resources to another API server, until the next
    /// [`set`](Self::set). That server can answer them without etcd, so this is the worst that a
    /// load balancer can do.
    pub fn divert(
        &self,
        resources: &'static [&'static str],
        url: &str,
        cluster: &ControlPlane,
    ) -> Result<()> {
        let server = Web::new(url, Some(&cluster.certificate))?;
        self.state.lock().diversion = Some((resources, server.into()));
        Ok(())
    }

    pub fn set(&self, fault: Fault) {
        let mut state = self.state.lock();
        state.held_back.send_replace(None);
        (state.fault, state.diversion) = (fault, None);
        match fault {
            Fault::CutWatches => std::mem::take(&mut state.cut).cancel(),
            Fault::Silence => std::mem::take(&mut state.silenced).cancel(),
            _ => {}
        }
    }
}

async fn forward(
    upstream: &Web,
    state: &Mutex<State>,
    mut request: Parts,
    body: Bytes,
) -> Option<Response> {
    let (fault, cut, silenced, roll) = {
        let mut state = state.lock();
        let accept = request.headers.get("accept").and_then(|value| value.to_str().ok());
        state.accepts.extend(accept.map(|accept| (request.uri.to_string(), accept.into())));
        (state.fault, state.cut.clone(), state.silenced.clone(), state.random.u8(..6))
    };
    match (fault, roll) {
        (Fault::Silence, _) => return std::future::pending().await,
        (Fault::LoseSamples, _) if request.uri.to_string().ends_with("limit=32") => {
            return std::future::pending().await;
        }
        (Fault::CutWatches, _) if request.uri.to_string().contains("watch=true") => {
            return answer(503, "no watches");
        }
        (Fault::Storm, 0) => {
            return Response::builder()
                .status(429)
                .header("retry-after", "1")
                .body("Too many requests".into())
                .ok();
        }
        (Fault::Slow(path, delay), _) if request.uri.path().contains(path) => {
            tokio::time::sleep(delay).await;
        }
        (Fault::Storm, 1) => return answer(500, "a storm"),
        (Fault::JsonOnly, _) => drop(request.headers.remove("accept")),
        _ => {}
    }
    request.headers.remove("host");
    let (uri, held_back) = (request.uri.to_string(), state.lock().held_back.subscribe());
    let is_cached_list = uri.contains("resourceVersion=") && !uri.contains("watch=true");
    let diversion = state.lock().diversion.clone().filter(|(resources, _)| {
        uri.contains("resourceVersion=")
            && resources.iter().any(|resource| uri.contains(&format!("/{resource}?")))
    });
    let upstream = diversion.as_ref().map_or(upstream, |(_, other)| other);
    let gate = move |data| {
        let (uri, mut held_back) = (uri.clone(), held_back.clone());
        async move {
            held_back
                .wait_for(|resource| {
                    resource.is_none_or(|resource| {
                        !uri.contains(&format!("/{resource}?")) || !uri.contains("watch=true")
                    })
                })
                .await
                .ok();
            data
        }
    };
    let (head, body) = upstream
        .0
        .send(Request::from_parts(request, body.to_vec().into()))
        .await
        .ok()?
        .into_parts();
    if (fault, roll) == (Fault::Storm, 2) {
        return answer(500, "a storm");
    }
    let content_type = head.headers.get("content-type").and_then(|value| value.to_str().ok());
    state.lock().content_types.extend(content_type.map(Into::into));
    let body = body
        .into_data_stream()
        .scan(0, move |sent, piece| {
            let is_cut = fault == Fault::CutCachedLists && is_cached_list && *sent > 100_000;
            *sent += piece.as_ref().map_or(0, Bytes::len);
            std::future::ready((!is_cut).then_some(piece))
        })
        .then(gate)
        .take_until(cut.cancelled_owned())
        .take_until(silenced.clone().cancelled_owned());
    let stall = stream::once(async move {
        if silenced.is_cancelled() { std::future::pending().await } else { Ok(Bytes::new()) }
    });
    Some(Response::from_parts(head, Body::from_stream(body.chain(stall))))
}
