//! Tests of the writer's timing and bookkeeping, with a paused clock and a mock transport. The
//! end-to-end tests check each kind of change against a real API server.

mod creations;
mod errors;
mod ignored;
mod limits;

use std::convert::Infallible;

use async_trait::async_trait;
use http::{Request, Response};
use kube::client::Body;
use prometheus::Registry;
use serde_json::{Value, json};
use shared_informers::{InformerFactory, Meta, ObjectKey, Resource, Text, records::PODS};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::*;
use crate::{Runtime, testing};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
struct Sent {
    method: String,
    namespace: String,
    name: String,
    is_list: bool,
    body: Value,
    at: Duration,
}

enum Reply {
    /// The object, at this version.
    Version(&'static str),
    /// The object, with this metadata.
    Metadata(Value),
    Error(u16, &'static str),
    /// A 429 with this message and `Retry-After`.
    Later(&'static str, u64),
    /// Success, after this time.
    Slow(Duration),
}

/// A store of pods that the test fills. With `None`, it shows every write at once.
struct FakeStore(watch::Sender<Option<HashMap<String, Text>>>);

#[async_trait]
impl Stores for FakeStore {
    fn versions_of(&self, _: &Resource, key: &ObjectKey) -> Vec<Option<Text>> {
        self.0.borrow().iter().map(|pods| pods.get(key.name.as_str()).cloned()).collect()
    }

    async fn moved_past(&self, resource: &Resource, key: &ObjectKey, outdated: &[Option<Text>]) {
        let mut changes = self.0.subscribe();
        while self.versions_of(resource, key).iter().any(|version| outdated.contains(version)) {
            changes.changed().await.unwrap();
        }
    }
}

struct Fixture {
    writer: Writer,
    store: Arc<FakeStore>,
    sent: Arc<Mutex<Vec<Sent>>>,
    events: Arc<Mutex<Vec<Value>>>,
    _tasks: JoinSet<()>,
}

impl Fixture {
    fn new(reply: impl Fn(&Sent) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(false, reply)
    }

    fn start(dry_run: bool, reply: impl Fn(&Sent) -> Reply + Send + Sync + 'static) -> Self {
        let (sent, events) = (Arc::<Mutex<Vec<Sent>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let (shared, began) = (Arc::new((reply, sent.clone(), events.clone())), Instant::now());
        let transport = tower::service_fn(move |request: Request<Body>| {
            let shared = shared.clone();
            async move {
                let (reply, sent, events) = &*shared;
                let request = parse(request, began.elapsed()).await;
                if request.body["involvedObject"].is_object() {
                    events.lock().push(request.body.clone());
                    return Ok(respond(&request, Reply::Version("1")).await);
                }
                sent.lock().push(request.clone());
                Ok::<_, Infallible>(respond(&request, reply(&request)).await)
            }
        });
        let (registry, mut tasks) = (Registry::new(), JoinSet::new());
        let mut config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(Vec::new());
        let api = Api::new(config, &registry).unwrap();
        let api = api.with_client(kube::Client::new(transport, "default"));
        let informers = InformerFactory::new(api.clone()).start(&mut tasks).unwrap();
        let runtime = Runtime::start(api, informers, &registry, dry_run, &mut tasks).unwrap();
        let mut writer = runtime.context("test", LeaseGuard::unlimited()).writer;
        let store = Arc::new(FakeStore(watch::Sender::new(None)));
        writer.stores = store.clone();
        Self { writer, store, sent, events, _tasks: tasks }
    }

    /// From now on the store has just these pods, by name and version.
    fn show(&self, pods: &[(&str, &str)]) {
        let pods = pods.iter().map(|(name, version)| ((*name).into(), (*version).into()));
        self.store.0.send_replace(Some(pods.collect()));
    }

    /// Applies a plan of one stage.
    async fn apply(&self, changes: impl IntoIterator<Item = Change>) -> (Outcome, Receipt) {
        let (mut plan, mut receipt) = (Plan::default(), Receipt::default());
        plan.then(changes);
        (self.writer.apply_with_receipt(plan, &mut receipt).await, receipt)
    }

    fn sent(&self, method: &str) -> Vec<Sent> {
        self.sent.lock().iter().filter(|sent| sent.method == method).cloned().collect()
    }

    /// Each Event so far, as `name reason message`.
    async fn events(&self) -> Vec<String> {
        sleep(SECOND).await;
        let line = |event: &Value| {
            let parts = [&event["involvedObject"]["name"], &event["reason"], &event["message"]];
            parts.map(|part| part.as_str().unwrap()).join(" ")
        };
        self.events.lock().iter().map(line).collect()
    }
}

async fn parse(request: Request<Body>, at: Duration) -> Sent {
    let (head, body) = request.into_parts();
    let body: Value =
        serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
    let path: Vec<_> = head.uri.path().split('/').collect();
    let selected = head.uri.query().and_then(|query| query.split("metadata.name%3D").nth(1));
    let name =
        path.get(6).copied().or(selected).or(body["metadata"]["name"].as_str()).unwrap().into();
    let (method, namespace) = (head.method.to_string(), path[4].into());
    Sent { method, namespace, name, is_list: selected.is_some(), body, at }
}

async fn respond(request: &Sent, reply: Reply) -> Response<Body> {
    let object = |metadata: Value| {
        let identity = json!({"uid": format!("uid-{}", request.name), "resourceVersion": "2"});
        let object = json!({"metadata": testing::merged(identity, &metadata)});
        if request.is_list { json!({"items": [object]}) } else { object }
    };
    let response = Response::builder();
    let (response, body) = match reply {
        Reply::Version(version) => (response, object(json!({"resourceVersion": version}))),
        Reply::Metadata(metadata) => (response, object(metadata)),
        Reply::Error(404, _) if request.is_list => (response, json!({"items": []})),
        Reply::Error(code, message) => (response.status(code), json!({"message": message})),
        Reply::Later(message, seconds) => {
            (response.status(429).header("retry-after", seconds), json!({"message": message}))
        }
        Reply::Slow(time) => {
            sleep(time).await;
            (response, object(json!({})))
        }
    };
    response.body(body.to_string().into_bytes().into()).unwrap()
}

fn meta(key: &str) -> Meta {
    testing::pod(key).build().meta.clone()
}

fn patch(key: &str) -> Change {
    Change::patch(&meta(key), json!({}), "a test")
}

fn create(name: &str) -> Change {
    Change::create(PODS.resource, meta(name).key, json!({}), "a test")
}

fn is_outdated(outcome: &Outcome) -> bool {
    matches!(
        outcome.as_ref().map_err(|error| error.downcast_ref()),
        Err(Some(WriteError::Outdated))
    )
}

fn retry_of(outcome: &Outcome) -> Option<Retry> {
    let error = outcome.as_ref().unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(WriteError::Failed(_))), "{error:#}");
    error.downcast_ref().copied()
}

fn statuses(receipt: &Receipt) -> Vec<String> {
    let name = |result: &ChangeResult| {
        format!("{:?}", result.status).split(' ').next().unwrap().to_owned()
    };
    receipt.results.iter().map(name).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failed_stage_stops_the_plan_and_each_change_has_a_result_in_order() {
    let fixture = Fixture::new(|sent| match sent.name.as_str() {
        "slow" => Reply::Slow(SECOND),
        "refused" => Reply::Error(403, "no"),
        "changed" => Reply::Error(409, "modified"),
        _ => Reply::Error(503, "away"),
    });
    let (mut plan, mut receipt) = (Plan::default(), Receipt::default());
    plan.then(["slow", "refused", "unanswered", "changed"].map(patch));
    plan.then([patch("later")]);
    assert_eq!(retry_of(&fixture.writer.apply_with_receipt(plan, &mut receipt).await), None);
    assert_eq!(statuses(&receipt), ["Written", "Refused", "Failed", "Outdated", "Skipped"]);
    assert_eq!(
        (receipt.written, receipt.refused),
        ([meta("slow").key].into(), [meta("refused").key].into())
    );
    assert_eq!(fixture.sent("PATCH").len(), 4);
    assert_eq!(
        fixture.events().await,
        ["refused WriteRefused cannot patch Pod default/refused: no (HTTP 403)"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_later_stage_builds_on_a_conditional_write_but_not_on_an_apply() {
    let apply = Change::apply(
        PODS.resource,
        &json!({"metadata": {"namespace": "default", "name": "a"}}),
        "",
    );
    for (first, expected) in [(patch("a"), "2"), (apply.unwrap(), "1")] {
        let (fixture, mut plan) = (Fixture::new(|_| Reply::Version("2")), Plan::default());
        plan.then([first]);
        plan.then([patch("a")]);
        fixture.writer.apply(plan).await.unwrap();
        assert_eq!(fixture.sent("PATCH")[1].body["metadata"]["resourceVersion"], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_ends_when_the_store_shows_its_writes_or_after_five_seconds() {
    let object = json!({"metadata": {"namespace": "default", "name": "a"}});
    let apply = || Change::apply(PODS.resource, &object, "").unwrap();
    let cases = [
        (patch("a"), "2", 2, 2),
        (patch("a"), "2", 60, 5),
        (apply(), "2", 2, 2),
        (apply(), "1", 2, 0),
    ];
    for (change, version, lag, expected) in cases {
        let (fixture, began) = (Fixture::new(|_| Reply::Version(version)), Instant::now());
        fixture.show(&[("a", "1")]);
        let (waited, ()) = tokio::join!(
            async {
                fixture.apply([change]).await.0.unwrap();
                began.elapsed()
            },
            async {
                sleep(SECOND * lag).await;
                fixture.show(&[("a", version)]);
            }
        );
        assert_eq!(waited, SECOND * expected);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_once_the_lease_has_run_out() {
    let (fixture, mut plan) = (Fixture::new(|_| Reply::Slow(SECOND * 2)), Plan::default());
    fixture.writer.guard.set_deadline(Instant::now() + SECOND);
    plan.then([patch("in-time")]);
    plan.then([patch("late")]);
    let error = fixture.writer.apply(plan).await.unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(WriteError::NotLeading)));
    assert_eq!(fixture.sent("PATCH").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_only_reads_and_counts_each_change_once() {
    let fixture = Fixture::start(true, |_| Reply::Version("2"));
    for _ in 0..3 {
        let finalizer = Change::add_finalizer(&meta("b"), "example.com/f", "");
        let resize = Change::patch(&meta("a"), json!({"spec": {"size": 2}}), "a test");
        let changes = [resize, finalizer, creations::generated(), creations::generated()];
        let (outcome, receipt) = fixture.apply(changes).await;
        assert_eq!((outcome.unwrap(), statuses(&receipt)), (None, vec!["DryRun".into(); 4]));
    }
    let changes = &fixture.writer.shared.metrics.changes;
    let count = |verb| changes.with_label_values(&["test", verb, "pods", "true"]).get();
    assert_eq!((count("patch"), count("create")), (2, 2));
    let sent =
        Vec::from_iter(fixture.sent.lock().iter().map(|it| format!("{} {}", it.method, it.name)));
    assert_eq!(sent, ["GET a", "GET b"]);
}
