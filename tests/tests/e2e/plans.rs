//! Tests each kind of change against a real API server, with the writer in the test's process.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use controllers_framework::{
    Change, ChangeStatus, LeaseGuard, Outcome, Plan, PropagationPolicy, Receipt, Retry, Runtime,
    WriteError, testing::record,
};
use http::Method;
use k8s_openapi::api::core::v1 as core;
use parking_lot::Mutex;
use prometheus::Registry;
use shared_informers::{
    Api, Filter, InformerFactory, Kind, Meta, Record, Scope, Store,
    records::{CONFIG_MAPS, POD_GROUPS, PODS, Pod},
};
use tests::{register_webhooks, runtime};
use tokio::task::JoinSet;

use crate::{
    informers::until,
    support::{
        proxy::{Fault, Proxy},
        server::{Server, answer},
        *,
    },
};

/// A controller with a store of pods.
struct Host {
    runtime: Runtime,
    writer: controllers_framework::Writer,
    pods: Store<Pod>,
    _tasks: JoinSet<()>,
}

impl Host {
    fn start(cluster: &ControlPlane) -> Result<Self> {
        Self::on(cluster.client(User::Manager)?.api().clone(), Filter::all())
    }

    fn on(api: Api, filter: Filter<Pod>) -> Result<Self> {
        let (inside, mut tasks) = (runtime().enter(), JoinSet::new());
        let mut factory = InformerFactory::new(api.clone());
        let pods = factory.filtered_store(PODS, Scope::All, filter);
        let informers = factory.start(&mut tasks)?;
        let runtime = Runtime::start(api, informers, &Registry::new(), false, &mut tasks)?;
        let writer = runtime.context("one", LeaseGuard::unlimited()).writer;
        drop(inside);
        until("the first list", || pods.status().state().is_synced())?;
        Ok(Self { runtime, writer, pods, _tasks: tasks })
    }

    /// Applies a plan of these stages.
    fn run(&self, stages: Vec<Vec<Change>>) -> (Outcome, Receipt) {
        let (mut plan, mut receipt) = (Plan::default(), Receipt::default());
        stages.into_iter().for_each(|stage| plan.then(stage));
        (runtime().block_on(self.writer.apply_with_receipt(plan, &mut receipt)), receipt)
    }

    fn make(&self, change: Change) -> Result<ChangeStatus> {
        let (outcome, mut receipt) = self.run(vec![vec![change]]);
        outcome.map(|_| receipt.results.remove(0).status)
    }
}

fn meta<R: Record>(kind: Kind<R>, object: &Value) -> Meta {
    record(kind, object).meta().clone()
}

fn typed_pod(name: &str, patch: Value) -> Result<core::Pod> {
    let pod = merged(pod(name, patch), json!({"metadata": {"namespace": "default"}}));
    Ok(serde_json::from_value(pod)?)
}

fn is_outdated<T>(result: Result<T>) -> bool {
    result.is_err_and(|error| matches!(error.downcast_ref(), Some(WriteError::Outdated)))
}

#[test]
fn server_side_apply_owns_only_its_controllers_fields() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, host) = (&cluster.kube, Host::start(&cluster)?);
    let apply =
        |labels| anyhow::Ok(Change::apply(PODS.resource, &typed_pod("p", labelled(labels))?, "")?);
    host.make(apply(json!({"a": "1", "b": "1"}))?)?;
    assert_eq!(host.pods.all().len(), 1, "the store shows it on return");

    kube.patch("Pod", "p", labelled(json!({"a": "edited", "theirs": "1"})))?;
    let mut plan = Plan::default();
    plan.then([apply(json!({"other": "1"}))?]);
    runtime().block_on(async {
        host.runtime.context("another one", LeaseGuard::unlimited()).writer.apply(plan).await
    })?;
    host.make(apply(json!({"a": "2"}))?)?;
    let labels = json!({"a": "2", "theirs": "1", "other": "1"});
    let seen = meta(PODS, &kube.check("Pod", "p", "/metadata/labels", labels)?);

    let status = core::PodStatus { message: Some("applied".into()), ..Default::default() };
    host.make(Change::apply_status(&seen, &status, "")?)?;
    kube.check("Pod", "p", "/status/message", "applied")?;
    assert!(is_outdated(host.make(Change::apply_status(&seen, &json!({"message": "old"}), "")?)));
    Ok(())
}

#[test]
fn finalizers_come_and_go_beside_those_of_others() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, host) = (&cluster.kube, Host::start(&cluster)?);
    let with = |finalizers: &[&str]| json!({"metadata": {"finalizers": finalizers}});
    let check = |finalizers: &[&str]| {
        anyhow::Ok(meta(PODS, &kube.check("Pod", "p", "/metadata/finalizers", finalizers)?))
    };
    let before = meta(PODS, &kube.create(pod("p", json!({})))?);
    let seen = meta(PODS, &kube.patch("Pod", "p", with(&["x.io/theirs"]))?);
    assert!(is_outdated(host.make(Change::add_finalizer(&before, "x.io/a", ""))));
    let add = |name| vec![Change::add_finalizer(&seen, name, "")];
    host.run(vec![add("x.io/a"), add("x.io/b"), add("x.io/a")]).0?;
    let seen = check(&["x.io/theirs", "x.io/a", "x.io/b"])?;

    let remove = |seen: &Meta, name| Change::remove_finalizer(seen, name, "");
    let delete = Change::delete_gracefully(&seen, "");
    host.run(vec![vec![delete], vec![remove(&seen, "x.io/a")]]).0?;
    check(&["x.io/theirs", "x.io/b"])?;
    let seen = meta(PODS, &kube.patch("Pod", "p", with(&["x.io/b"]))?);
    let last = host.make(remove(&seen, "x.io/b"))?;
    assert!(matches!(last, ChangeStatus::Written { resource_version: None, .. }), "{last:?}");
    assert!(!kube.exists("Pod", "p")? && host.pods.all().is_empty());
    assert_eq!(host.make(remove(&seen, "x.io/b"))?, ChangeStatus::AlreadyDone);
    Ok(())
}

#[test]
fn a_graceful_deletion_succeeds_while_the_object_lingers() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, host) = (&cluster.kube, Host::start(&cluster)?);
    let running =
        |name| anyhow::Ok(meta(PODS, &kube.create(pod(name, json!({"spec": {"nodeName": "n"}})))?));
    let (strict, graceful) = (running("strict")?, running("graceful")?);
    assert!(is_outdated(host.make(Change::delete(&strict, ""))));
    host.make(Change::delete_gracefully(&graceful, ""))?;
    assert_eq!(evicted(kube)?, ["graceful", "strict"]);

    kube.delete("Pod", "graceful")?;
    assert_eq!(host.make(Change::delete_gracefully(&graceful, ""))?, ChangeStatus::AlreadyDone);
    running("graceful")?;
    assert!(is_outdated(host.make(Change::delete_gracefully(&graceful, ""))));
    assert!(!is_evicted(kube, "graceful")?, "its successor was deleted");

    // No garbage collector runs, so the finalizer that the propagation policy adds stays in place.
    for (policy, finalizer) in [
        (PropagationPolicy::Foreground, "foregroundDeletion"),
        (PropagationPolicy::Orphan, "orphan"),
    ] {
        let owner = kube.create(json!({"kind": "ConfigMap", "metadata": {"name": "owner"}}))?;
        host.make(
            Change::delete_gracefully(&meta(CONFIG_MAPS, &owner), "").with_propagation(policy),
        )?;
        kube.check("ConfigMap", "owner", "/metadata/finalizers", json!([finalizer]))?;
        kube.patch("ConfigMap", "owner", json!({"metadata": {"finalizers": null}}))?;
    }
    Ok(())
}

#[test]
fn a_thousand_pods_over_quota_cost_a_handful_of_requests() -> Result<()> {
    const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
    let cluster = ControlPlane::start()?;
    let (kube, host) = (&cluster.kube, Host::start(&cluster)?);
    let limit = json!({"pods": "3"});
    let quota = json!({"metadata": {"name": "q"}, "spec": {"hard": limit}});
    kube.send(Method::POST, QUOTAS, &quota)?;
    let status = json!({"status": {"hard": limit, "used": {"pods": "0"}}});
    kube.send(Method::PATCH, &format!("{QUOTAS}/q/status"), &status)?;

    let create = |number| {
        Ok(Change::create_object(PODS.resource, &typed_pod(&format!("p{number}"), json!({}))?, "")?)
    };
    let (outcome, receipt) = host.run(vec![(0..1000).map(create).collect::<Result<_>>()?]);
    assert!(outcome.unwrap_err().to_string().contains("exceeded quota"));
    assert_eq!(
        (receipt.results.len(), receipt.written.len(), kube.list("Pod")?.len()),
        (1000, 3, 3)
    );
    let refused = cluster.requests()?.iter().filter(|request| request.code == 403).count();
    assert!((1..=10).contains(&refused), "{refused} were refused");
    Ok(())
}

#[test]
fn a_store_that_lags_past_the_bound_repeats_no_creation() -> Result<()> {
    let cluster = empty_cluster()?;
    let proxy = Proxy::start(&cluster)?;
    let host = Host::on(proxy.api(&cluster, &Registry::new())?, Filter::all())?;
    let template = typed_pod("", json!({"metadata": {"name": null, "generateName": "web-"}}))?;
    let scale_to = |replicas: usize| {
        let create = |_| Change::create_object(PODS.resource, &template, "").unwrap();
        host.run(vec![(host.pods.all().len()..replicas).map(create).collect()]).0
    };
    proxy.hold_back("pods");
    for _ in 0..3 {
        scale_to(2)?;
    }
    assert_eq!((host.pods.all().len(), cluster.kube.list("Pod")?.len()), (0, 2));
    proxy.set(Fault::None);
    eventually("a third pod", || scale_to(3))?;
    assert_eq!(cluster.kube.list("Pod")?.len(), 3);
    Ok(())
}

#[test]
fn a_filtered_store_that_never_shows_a_pod_repeats_no_creation() -> Result<()> {
    let cluster = empty_cluster()?;
    let api = cluster.client(User::Manager)?.api().clone();
    let host = Host::on(api, Filter::all().labels("shown")?)?;
    let generated = json!({"metadata": {"name": null, "generateName": "web-"}});
    for pod in [typed_pod("named", json!({}))?, typed_pod("", generated)?] {
        let create = || host.make(Change::create_object(PODS.resource, &pod, "")?);
        assert!(matches!(create()?, ChangeStatus::Written { .. }));
        assert_eq!(create()?, ChangeStatus::AlreadyDone);
        cluster.kube.delete("Pod", "")?;
        assert!(matches!(create()?, ChangeStatus::Written { .. }));
    }
    Ok(())
}

#[test]
fn what_can_never_pass_is_an_error_and_a_warning() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, host) = (&cluster.kube, Host::start(&cluster)?);
    let owner = kube.create(pod("owner", json!({})))?;
    let group = meta(POD_GROUPS, &kube.create(pod_group(&owner, json!({})))?);
    let patch = || host.make(Change::patch_status(&group, json!({"status": {}}), ""));
    assert!(is_outdated(patch()), "at first it may have been deleted");
    assert!(matches!(patch().unwrap_err().downcast_ref(), Some(WriteError::Failed(_))));
    kube.wait_for_event(group.name(), "no status subresource")?;

    let invalid = Change::create_object(PODS.resource, &typed_pod("Bad_Name", json!({}))?, "")?;
    let error = host.make(invalid.terminal_if_invalid().on_behalf_of(&meta(PODS, &owner)));
    assert_eq!(error.unwrap_err().downcast_ref(), Some(&Retry::Never));
    kube.wait_for_event("owner", "Warning WriteRefused cannot create Pod default/Bad_Name")
        .map(drop)
}

#[test]
fn a_webhooks_429_holds_up_only_its_key() -> Result<()> {
    const RETRY_AFTER: Duration = Duration::from_secs(30);
    let cluster = empty_cluster()?;
    let (kube, refusals) = (&cluster.kube, Arc::new(Mutex::new(Vec::new())));
    let times = refusals.clone();
    let webhook = Server::start(Some(&cluster.certificate), move |request, body| {
        let asked = &serde_json::from_slice::<Value>(body).unwrap()["request"];
        let allowed = asked["object"]["metadata"]["ownerReferences"][0]["name"] != "throttled";
        times.lock().extend((!allowed).then(Instant::now));
        let details = json!({"retryAfterSeconds": RETRY_AFTER.as_secs()});
        let status = json!({"code": 429, "message": "slow down", "details": details});
        let review = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": asked["uid"], "allowed": allowed, "status": status},
        });
        answer(if request.uri.path() == "/throttle" { 200 } else { 404 }, review)
    })?;
    let rule = json!({
        "path": "/throttle",
        "mutating": false,
        "group": "scheduling.volcano.sh",
        "resource": "podgroups",
        "operations": ["CREATE"],
    });
    register_webhooks(&cluster, &webhook.url, &[rule])?;
    kube.create(label_discovery())?;
    let manager = Manager::start(&cluster, &["--controllers=podgroup,hypernode"])?;
    kube.create(pod("throttled", json!({})))?;
    manager.wait_for_metric("controller_runtime_reconcile_errors_total", &["podgroup"], 1.0)?;

    kube.patch("Pod", "throttled", annotated(json!({"volcano.sh/preemptable": "true"})))?;
    kube.create(racked_node("new", "s", "r"))?;
    let other = kube.create(pod("other", json!({})))?;
    tree::wait_for_shape(kube, "((new))")?;
    kube.wait_for("Pod", "other", GROUP_OF_POD, group_of(&other))?;
    let refusals = refusals.lock().clone();
    assert!(refusals[0].elapsed() < RETRY_AFTER, "the others waited too");
    assert_eq!(refusals.len(), 1, "an edit cut the wait short");
    kube.wait_for_event("throttled", "slow down").map(drop)
}
