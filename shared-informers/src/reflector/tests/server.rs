//! A minimal fake API server for reflector tests, on paused time. It ignores selectors.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream, stream::BoxStream};
use http::{Request, Response, header};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::{Mutex, MutexGuard};
use prometheus::Registry;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{Api, InformerFactory, Informers};

/// The size of a TLS record.
const CHUNK: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Server {
    state: Arc<Mutex<State>>,
    pub(super) api: Api,
}

#[derive(Default)]
pub(super) struct State {
    objects: BTreeMap<String, Value>,
    /// The event of version `n` is at `n - 1`.
    events: Vec<String>,
    pub(super) requests: Vec<Asked>,
    /// Requests whose URL has this text get this status.
    pub(super) refusal: Option<(&'static str, u16)>,
    pub(super) bytes_per_second: Option<u32>,
    /// Answers to requests whose URL has this text stop after their first bytes, and stay open.
    pub(super) stall: Option<&'static str>,
    pub(super) stall_spares_watches: bool,
    /// Answers to requests whose URL has this text end after their first bytes.
    pub(super) cut: Option<&'static str>,
    /// Answers to requests whose URL has this text fail after this many chunks.
    pub(super) reset: Option<(&'static str, usize)>,
    /// Watches deliver no events, as when the server's watch cache has lost etcd.
    pub(super) are_watches_stale: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Asked {
    pub(super) url: String,
    pub(super) accept: String,
    pub(super) allows_gzip: bool,
}

impl Asked {
    pub(super) fn is_watch(&self) -> bool {
        self.url.contains("watch=true")
    }

    pub(super) fn is_list(&self) -> bool {
        !self.is_watch() && !self.url.ends_with("limit=32") && !self.url.ends_with("limit=4")
    }

    pub(super) fn number(&self, name: &str) -> Option<usize> {
        let mut parameters = self.url.split(['?', '&']);
        parameters.find_map(|it| it.strip_prefix(name)?.strip_prefix('='))?.parse().ok()
    }
}

impl Server {
    pub(super) fn new() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap());
            let asked = Asked {
                url: request.uri().to_string(),
                accept: header(header::ACCEPT).unwrap().into(),
                allows_gzip: header(header::ACCEPT_ENCODING) != Some("identity"),
            };
            let reset = shared.lock().reset.filter(|(text, _)| asked.url.contains(text));
            let (code, body) = answer(&shared, asked);
            let body = StreamBody::new(body.enumerate().map(move |(at, data)| match reset {
                Some((_, chunks)) if at >= chunks => Err(io::Error::other("connection reset")),
                _ => Ok(Frame::data(data)),
            }));
            std::future::ready(Response::builder().status(code).body(body))
        });
        let mut config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(Vec::new());
        let api = Api::new(config, &Registry::new()).unwrap();
        Self { state, api: api.with_client(kube::Client::new(service, "default")) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn factory(&self) -> InformerFactory {
        InformerFactory::new(self.api.clone())
    }

    /// Creates or replaces a pod, and returns it as it is stored.
    pub(super) fn put(&self, name: &str, mut pod: Value) -> Value {
        let mut state = self.state();
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["resourceVersion"] = (state.events.len() + 1).to_string().into();
        let is_new = state.objects.insert(name.into(), pod.clone()).is_none();
        let event = json!({"type": if is_new { "ADDED" } else { "MODIFIED" }, "object": pod});
        state.events.push(format!("{event}\n"));
        pod
    }

    /// Brings an object back at the first resource version, with no event, as a restore would.
    pub(super) fn restore(&self, name: &str, mut pod: Value) {
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["resourceVersion"] = "1".into();
        self.state().objects.insert(name.into(), pod);
    }

    pub(super) fn delete(&self, name: &str) {
        let mut state = self.state();
        let mut pod = state.objects.remove(name).unwrap();
        pod["metadata"]["resourceVersion"] = (state.events.len() + 1).to_string().into();
        state.events.push(format!("{}\n", json!({"type": "DELETED", "object": pod})));
    }

    pub(super) fn asked(&self, is_meant: impl Fn(&Asked) -> bool) -> Vec<Asked> {
        self.state().requests.iter().filter(|asked| is_meant(asked)).cloned().collect()
    }
}

/// Runs the reflectors on the test's own runtime, and gives them a second.
pub(super) async fn start(factory: InformerFactory) -> Informers {
    let (informers, run) = factory.into_parts();
    tokio::spawn(run);
    pass(1).await;
    informers
}

pub(super) async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

fn answer(shared: &Arc<Mutex<State>>, asked: Asked) -> (u16, BoxStream<'static, Bytes>) {
    let mut state = shared.lock();
    state.requests.push(asked.clone());
    if let Some((_, code)) = state.refusal.filter(|(text, _)| asked.url.contains(text)) {
        return (code, stream::iter([Bytes::from("refused")]).boxed());
    }
    let texts = if asked.is_watch() {
        watch(shared.clone(), &asked)
    } else {
        stream::iter([page(&state, &asked)]).boxed()
    };
    let chunks = texts.flat_map(|text| {
        stream::iter(Vec::from_iter(text.as_bytes().chunks(CHUNK).map(Bytes::copy_from_slice)))
    });
    let is_spared = state.stall_spares_watches && asked.is_watch();
    if !is_spared && state.stall.is_some_and(|text| asked.url.contains(text)) {
        return (200, chunks.take(1).chain(stream::pending()).boxed());
    }
    if state.cut.is_some_and(|text| asked.url.contains(text)) {
        return (200, chunks.take(1).boxed());
    }
    let rate = state.bytes_per_second;
    let delay = move |chunk: Bytes| async move {
        if let Some(rate) = rate {
            sleep(Duration::from_secs(chunk.len() as u64) / rate).await;
        }
        chunk
    };
    (200, chunks.then(delay).boxed())
}

fn page(state: &State, asked: &Asked) -> String {
    let from = asked.number("continue").unwrap_or(0);
    let items = state.objects.values().skip(from).take(asked.number("limit").unwrap_or(usize::MAX));
    let items = Vec::from_iter(items);
    let mut metadata = json!({"resourceVersion": state.events.len().to_string()});
    if let left @ 1.. = state.objects.len() - from - items.len() {
        metadata["continue"] = (from + items.len()).to_string().into();
        metadata["remainingItemCount"] = left.into();
    }
    json!({"metadata": metadata, "items": items}).to_string()
}

fn watch(shared: Arc<Mutex<State>>, asked: &Asked) -> BoxStream<'static, String> {
    let end = Instant::now() + Duration::from_secs(asked.number("timeoutSeconds").unwrap() as u64);
    let next = move |seen: usize| {
        let shared = shared.clone();
        async move {
            while Instant::now() < end {
                let event = {
                    let state = shared.lock();
                    state.events.get(seen).filter(|_| !state.are_watches_stale).cloned()
                };
                match event {
                    Some(event) => return Some((event, seen + 1)),
                    None => sleep(Duration::from_millis(100)).await,
                }
            }
            None
        }
    };
    stream::unfold(asked.number("resourceVersion").unwrap(), next).boxed()
}
