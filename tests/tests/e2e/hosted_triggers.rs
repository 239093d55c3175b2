//! Tests what triggers a hosted controller's reconciles, and what the controller declares.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use controllers_framework::{Controller, Initializer, LeaseGuard, Runtime};
use controllers_kube_runtime::{Hosted, Objects};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use kube::{
    ResourceExt,
    core::{ApiResource, DynamicObject},
    runtime::{
        controller::Action,
        reflector::{self, ObjectRef},
        watcher::Config,
    },
};
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};
use shared_informers::records::PODS;
use tests::{metric_sum, runtime};
use tokio::{sync::Notify, task::JoinSet};

use crate::{informers::until, support::*};

/// Runs a controller until the returned task set is dropped.
fn host(
    kube: &Kube,
    mut controller: impl Controller + 'static,
    registry: &Registry,
    reconcile_timeout: Duration,
) -> Result<JoinSet<()>> {
    let (inside, mut tasks) = (runtime().enter(), JoinSet::new());
    let mut initializer = Initializer::new(kube.api().clone(), registry, false)?;
    let needs = initializer.initialize(&mut controller)?;
    let (informers, _) = initializer.start(&mut tasks)?;
    let context = Runtime::start(kube.api().clone(), informers, registry, false, &mut tasks)?
        .context(controller.name(), LeaseGuard::unlimited())
        .with_reconcile_timeout(reconcile_timeout);
    drop(inside);
    until("the first lists", || needs.stores_state().is_synced())?;
    tasks.spawn_on(async move { controller.run(context).await.unwrap() }, runtime().handle());
    Ok(tasks)
}

/// A controller for the Nodes `a` and `b` that notes the name of each Node that it reconciles.
struct Reconciles {
    names: Arc<Mutex<Vec<String>>>,
    _tasks: JoinSet<()>,
}

impl Reconciles {
    fn start(kube: &Kube, follow: impl FnOnce(Hosted<Node>) -> Hosted<Node>) -> Result<Self> {
        kube.create_all(["a", "b"].map(|name| node(name, json!({}))))?;
        let names = Arc::<Mutex<Vec<String>>>::default();
        let noted = names.clone();
        let controller = follow(Hosted::new("nodes", Config::default())).build(
            async |node: Arc<Node>, names: Arc<Mutex<Vec<String>>>| {
                names.lock().push(node.name_any());
                anyhow::Ok(Action::await_change())
            },
            |_, _, _| Action::await_change(),
            move |_| std::future::ready(Ok(noted.clone())),
        );
        let tasks = host(kube, controller, &Registry::new(), Duration::from_secs(600))?;
        let reconciles = Self { names, _tasks: tasks };
        reconciles.are(&["a", "b"]).map(|()| reconciles)
    }

    /// Waits until exactly the `expected` Nodes have been reconciled since the last call.
    fn are(&self, expected: &[&str]) -> Result<()> {
        eventually("the reconciles", || {
            let mut names = self.names.lock();
            names.sort();
            ensure!(*names == expected, "{names:?}");
            names.clear();
            Ok(())
        })
    }
}

fn config_map(name: &str, metadata: Value) -> Value {
    json!({"kind": "ConfigMap", "metadata": merged(metadata, json!({"name": name}))})
}

fn in_default() -> Objects {
    Objects::namespaced("default", Config::default())
}

#[test]
fn a_namespaced_object_leads_to_a_cluster_scoped_one_by_owner_or_by_mapper() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let mapper = |it: ConfigMap| Some(ObjectRef::new(&it.name_any()).within(&it.namespace()?));
    let reconciles = Reconciles::start(kube, |hosted| {
        hosted.owns::<ConfigMap>(in_default()).watches(in_default(), mapper)
    })?;
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "1"});
    kube.create(config_map("child", json!({"ownerReferences": [owner]})))?;
    reconciles.are(&["a"])?;
    kube.create(config_map("b", json!({})))?;
    reconciles.are(&["b"])
}

#[test]
fn an_object_that_comes_and_goes_while_the_mapper_is_busy_is_mapped() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let ((release, released), (seen, writer)) = (mpsc::channel::<()>(), reflector::store());
    let released = Arc::new(Mutex::new(released));
    let is_busy = released.clone();
    let mapper = move |it: ConfigMap| {
        if it.name_any() == "slow" {
            tokio::task::block_in_place(|| released.lock().recv().ok());
        }
        Some(ObjectRef::new(&it.name_any()))
    };
    let reconciles = Reconciles::start(kube, |hosted| {
        hosted.watches(in_default(), mapper).reflects::<ConfigMap>(in_default(), writer)
    })?;
    let shows = |name| seen.get(&ObjectRef::new(name).within("default")).is_some();
    kube.create(config_map("slow", json!({})))?;
    until("the mapper to be busy", || is_busy.is_locked())?;
    kube.create(config_map("a", json!({})))?;
    until("a reconcile could see it", || shows("a"))?;
    kube.delete("ConfigMap", "a")?;
    until("it has gone", || !shows("a"))?;
    drop(release);
    eventually("its reconcile", || {
        ensure!(reconciles.names.lock().contains(&"a".into()));
        Ok(())
    })
}

#[test]
fn a_stream_from_outside_asks_for_one_object_or_for_all() -> Result<()> {
    let cluster = empty_cluster()?;
    let (one, all) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals_of = |signal: &Arc<Notify>| {
        let signal = signal.clone();
        move || stream::repeat(signal.clone()).then(Notify::notified_owned)
    };
    let (for_one, for_all) = (signals_of(&one), signals_of(&all));
    let reconciles = Reconciles::start(&cluster.kube, |hosted| {
        hosted
            .reconcile_on(move || for_one().map(|()| ObjectRef::new("b")))
            .reconcile_all_on(for_all)
    })?;
    one.notify_one();
    reconciles.are(&["b"])?;
    all.notify_one();
    reconciles.are(&["a", "b"])
}

#[test]
fn a_type_that_is_known_only_at_run_time_can_have_a_store() -> Result<()> {
    let (cluster, nodes) = (empty_cluster()?, ApiResource::erase::<Node>(&()));
    let writer = reflector::store::Writer::<DynamicObject>::new(nodes.clone());
    let store = writer.as_reader();
    let _reconciles = Reconciles::start(&cluster.kube, |hosted| {
        hosted.reflects_with(Config::default(), &nodes, writer)
    })?;
    assert!(store.get(&ObjectRef::new_with("a", nodes)).is_some());
    Ok(())
}

/// A ConfigMap controller with four workers. Reconciles in the namespace `default` block until
/// `release` is dropped.
struct Blocking {
    names: Arc<Mutex<Vec<String>>>,
    release: mpsc::Sender<()>,
    registry: Registry,
    _tasks: JoinSet<()>,
}

impl Blocking {
    fn start(kube: &Kube) -> Result<Self> {
        let (names, (release, released)) = (Arc::new(Mutex::new(Vec::new())), mpsc::channel());
        let (shared, registry) = (Arc::new((names.clone(), Mutex::new(released))), Registry::new());
        let labelled = Config::default().labels("reconciled");
        let controller = Hosted::<ConfigMap>::new("blocking", labelled).concurrency(4).build(
            move |object, _| {
                let shared = shared.clone();
                async move {
                    let (names, released) = &*shared;
                    names.lock().push(object.name_any());
                    if object.namespace().as_deref() == Some("default") {
                        tokio::task::block_in_place(|| released.lock().recv().ok());
                    }
                    anyhow::Ok(Action::await_change())
                }
            },
            |_, _, _| Action::await_change(),
            async |_| Ok(Arc::new(())),
        );
        let tasks = host(kube, controller, &registry, Duration::from_secs(1))?;
        Ok(Self { names, release, registry, _tasks: tasks })
    }

    fn object(namespace: &str, name: &str) -> Value {
        let metadata = json!({"namespace": namespace, "name": name, "labels": {"reconciled": ""}});
        json!({"kind": "ConfigMap", "metadata": metadata})
    }

    fn wait_for_timeouts(&self, at_least: f64) -> Result<()> {
        eventually("reconciles and their retries to time out", || {
            let text = TextEncoder::new().encode_to_string(&self.registry.gather())?;
            let errors = metric_sum(&text, "controller_runtime_reconcile_errors_total", &[])?;
            ensure!(errors >= at_least, "{errors} have");
            Ok(())
        })
    }
}

#[test]
fn a_reconcile_that_blocks_in_place_times_out_and_holds_up_only_its_own_object() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let blocking = Blocking::start(&cluster.kube)?;
    cluster.kube.create(Blocking::object("default", "a"))?;
    blocking.wait_for_timeouts(2.0)?;
    cluster.kube.create(Blocking::object("kube-public", "b"))?;
    until("b, and no second reconcile of a", || *blocking.names.lock() == ["a", "b"])?;
    drop(blocking.release);
    until("the retry of a", || *blocking.names.lock() == ["a", "b", "a"])
}

#[test]
fn reconciles_that_block_past_their_timeout_leave_room_for_other_namespaces() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let blocking = Blocking::start(&cluster.kube)?;
    cluster.kube.create_all(["a", "b", "c", "d"].map(|name| Blocking::object("default", name)))?;
    blocking.wait_for_timeouts(6.0)?;
    assert_eq!(blocking.names.lock().len(), 3);
    cluster.kube.create(Blocking::object("kube-public", "other"))?;
    until("the other namespace", || blocking.names.lock().contains(&"other".into()))
}

#[test]
fn what_a_hosted_controller_declares_is_among_its_permissions() -> Result<()> {
    let cluster = empty_cluster()?;
    let mut controller = Hosted::<Node>::new("nodes", Config::default())
        .permit::<Secret>(&["get"])
        .on_setup(|setup| {
            setup.permit(PODS.resource, &["delete"]);
            Ok(())
        })
        .build(
            async |_, _| anyhow::Ok(Action::await_change()),
            |_, _, _| Action::await_change(),
            async |_| Ok(Arc::new(())),
        );
    let _inside = runtime().enter();
    let mut initializer = Initializer::new(cluster.kube.api().clone(), &Registry::new(), false)?;
    let permissions = initializer.initialize(&mut controller)?.permissions;
    let verbs_on = |resource: &str| {
        Vec::from_iter(permissions.iter().filter(|it| it.resource == resource).map(|it| it.verb))
    };
    assert_eq!([verbs_on("secrets"), verbs_on("pods")], [["get"], ["delete"]]);
    Ok(())
}
