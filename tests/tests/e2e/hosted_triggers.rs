//! What makes a hosted controller reconcile.

use std::sync::{Arc, mpsc};

use controllers_framework::{Controller, Initializer, LeaseGuard, Runtime};
use controllers_kube_runtime::{Hosted, Objects};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    ResourceExt,
    runtime::{
        controller::Action,
        reflector::{self, ObjectRef},
        watcher::Config,
    },
};
use parking_lot::Mutex;
use prometheus::Registry;
use tests::runtime;
use tokio::{sync::Notify, task::JoinSet};

use crate::{informers::until, support::*};

/// A controller of the Nodes `a` and `b`, which notes the name of each that it reconciles.
struct Reconciles {
    names: Arc<Mutex<Vec<String>>>,
    _tasks: JoinSet<()>,
}

impl Reconciles {
    fn start(kube: &Kube, follow: impl FnOnce(Hosted<Node>) -> Hosted<Node>) -> Result<Self> {
        kube.create_all(["a", "b"].map(|name| node(name, json!({}))))?;
        let names = Arc::<Mutex<Vec<String>>>::default();
        let noted = names.clone();
        let mut controller = follow(Hosted::new("nodes", Config::default())).build(
            async |node: Arc<Node>, names: Arc<Mutex<Vec<String>>>| {
                names.lock().push(node.name_any());
                anyhow::Ok(Action::await_change())
            },
            |_, _, _| Action::await_change(),
            move |_| std::future::ready(Ok(noted.clone())),
        );
        let (inside, registry, mut tasks) = (runtime().enter(), Registry::new(), JoinSet::new());
        let mut initializer = Initializer::new(kube.api().clone(), &registry, false)?;
        let needs = initializer.initialize(&mut controller)?;
        let (informers, _) = initializer.start(&mut tasks)?;
        let context = Runtime::start(kube.api().clone(), informers, &registry, false, &mut tasks)?
            .context("nodes", LeaseGuard::unlimited());
        drop(inside);
        until("the first lists", || needs.stores_state().is_synced())?;
        tasks.spawn_on(async move { controller.run(context).await.unwrap() }, runtime().handle());
        let reconciles = Self { names, _tasks: tasks };
        reconciles.are(&["a", "b"]).map(|()| reconciles)
    }

    /// Waits for just these since the last call.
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
