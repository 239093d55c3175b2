//! Tests stores against the real API server.

use std::sync::Arc;

use parking_lot::Mutex;
use shared_informers::{
    InformerFactory, ObjectKey, Scope, StoreState,
    records::{HYPER_NODES, MACHINES, NODES},
};
use tests::{crd, runtime};
use tokio::task::JoinSet;

use crate::support::{
    proxy::{Fault, Proxy},
    *,
};

pub fn start(factory: InformerFactory) -> JoinSet<()> {
    let (_inside, mut tasks) = (runtime().enter(), JoinSet::new());
    factory.start(&mut tasks).unwrap();
    tasks
}

pub fn until(what: &str, is_true: impl Fn() -> bool) -> Result<()> {
    eventually(what, || is_true().then_some(()).context("not yet"))
}

#[test]
fn a_store_is_shared_and_silent_about_fields_that_it_does_not_keep() -> Result<()> {
    let cluster = empty_cluster()?;
    cluster.kube.create_all(["n1", "n2"].map(|name| node(name, json!({}))))?;
    let mut factory = InformerFactory::new(cluster.client(User::Manager)?.api().clone());
    let (nodes, again) = (factory.store(NODES, Scope::All), factory.store(NODES, Scope::All));
    let _tasks = start(factory);
    until("the first list", || [&nodes, &again].iter().all(|store| store.all().len() == 2))?;
    let [one, other] = [&nodes, &again].map(|store| store.get(&ObjectKey::cluster("n1")).unwrap());
    assert!(Arc::ptr_eq(&one, &other), "each store has a record of its own");

    let changed = Arc::new(Mutex::new(Vec::new()));
    let heard = changed.clone();
    let _subscription = nodes
        .subscribe(move |update| heard.lock().extend(update.old.map(|_| update.key.to_string())));
    cluster.kube.patch_status("Node", "n1", json!({"capacity": {"cpu": "8"}}))?;
    cluster.kube.patch("Node", "n2", labelled(json!({"a": "b"})))?;
    until("the label", || !changed.lock().is_empty())?;
    assert_eq!(*changed.lock(), ["n2"]);
    Ok(())
}

#[test]
fn a_list_comes_whole_from_the_cache_or_else_in_pages() -> Result<()> {
    let cluster = empty_cluster()?;
    let (proxy, padding) = (Proxy::start(&cluster)?, annotated(json!({"a": "x".repeat(4000)})));
    cluster.kube.create_all((0..1020).map(|n| node(&format!("n{n}"), padding.clone())))?;
    for (fault, requests) in [(Fault::None, 2), (Fault::CutCachedLists, 2 + 1 + 3)] {
        proxy.set(fault);
        let mut factory = InformerFactory::new(proxy.api(&cluster, &prometheus::Registry::new())?);
        let nodes = factory.store(NODES, Scope::All);
        let _tasks = start(factory);
        eventually("the list", || {
            // With an old etcd, the API server's watch cache reaches the cluster's resource version
            // only when an object of its type changes.
            let beat = labelled(json!({"beat": fastrand::u32(..).to_string()}));
            cluster.kube.patch("Node", "n0", beat)?;
            ensure!(nodes.status().state() == StoreState::Current && nodes.all().len() == 1020);
            Ok(())
        })?;
        let answers = proxy.take_content_types().len();
        assert_eq!(answers, requests + 2, "each list after a sample, and a watch after another");
    }
    Ok(())
}

#[test]
fn a_bad_object_is_skipped_and_an_older_version_is_found() -> Result<()> {
    let cluster = ControlPlane::start_without_crds()?;
    let (kube, mut lax, mut old) = (&cluster.kube, crd("HyperNode")?, crd("Machine")?);
    lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let versions = old["spec"]["versions"].as_array_mut().unwrap();
    versions.retain(|version| version["name"] == "v1beta1");
    versions[0]["storage"] = true.into();
    kube.create_all([lax, old])?;
    let bad = json!({"spec": {"tier": "top"}});
    eventually("the CRD", || kube.create(merged(hypernode("bad", 1, &["n"]), bad.clone())))?;
    kube.create(hypernode("good", 1, &["n"]))?;
    let machine =
        merged(machine("m", "p", json!({})), json!({"apiVersion": "cluster.x-k8s.io/v1beta1"}));
    eventually("the CRD", || {
        kube.send(
            http::Method::POST,
            "/apis/cluster.x-k8s.io/v1beta1/namespaces/default/machines",
            &machine,
        )
    })?;

    let (registry, proxy) = (prometheus::Registry::new(), Proxy::start(&cluster)?);
    let mut factory = InformerFactory::new(proxy.api(&cluster, &registry)?);
    let (hypernodes, machines) =
        (factory.store(HYPER_NODES, Scope::All), factory.store(MACHINES, Scope::All));
    let _tasks = start(factory);
    until("both lists", || hypernodes.all().len() == 1 && machines.all().len() == 1)?;

    kube.patch("HyperNode", "good", bad)?;
    kube.create(hypernode("later", 1, &["n"]))?;
    until("the watch to go on", || hypernodes.all().len() == 2)?;
    assert_eq!(
        hypernodes.get(&ObjectKey::cluster("good")).unwrap().tier,
        1,
        "the last good record stays"
    );
    let metrics = prometheus::TextEncoder::new().encode_to_string(&registry.gather())?;
    assert_eq!(
        tests::metric_sum(&metrics, "controller_manager_informer_undecodable_total", &[])?,
        2.0
    );

    proxy.set(Fault::CutWatches);
    until("the break", || matches!(hypernodes.status().state(), StoreState::Interrupted(_)))?;
    let stopped_at = hypernodes.time_watched();
    holds_for(1, "the watch's clock stands still", || {
        (hypernodes.time_watched() == stopped_at).then_some(()).context("it runs")
    })?;
    proxy.set(Fault::None);
    until("the watch to resume", || hypernodes.status().state() == StoreState::Current)?;
    let later = prometheus::TextEncoder::new().encode_to_string(&registry.gather())?;
    let drifts = tests::metric_sum(&later, "controller_manager_informer_drifts_total", &[])?;
    assert_eq!(drifts, 0.0, "what was skipped is no sign of drift");
    Ok(())
}
