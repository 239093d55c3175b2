//! Hands out stores, and runs the reflectors of those that were asked for.

use std::{any::Any, io, sync::Arc};

use tokio::{sync::Notify, task::JoinSet};

use crate::{
    Api, Kind, ObjectKey, Record, Resource, Scope, Store, Text,
    reflector::Reflector,
    thread::{self, Pace},
};

/// Collects which stores are wanted from one cluster. Nothing is watched until it is started.
pub struct InformerFactory {
    api: Api,
    stores: Vec<Entry>,
    reflectors: Vec<StartReflector>,
}

type StartReflector = Box<dyn FnOnce(Api, &mut JoinSet<()>) + Send>;

struct Entry {
    resource: &'static Resource,
    scope: Scope,
    store: Box<dyn AnyStore>,
}

trait AnyStore: Any + Send + Sync {
    fn version_of(&self, key: &ObjectKey) -> Option<Text>;
    fn written(&self) -> &Notify;
}

impl<R: Record> AnyStore for Store<R> {
    fn version_of(&self, key: &ObjectKey) -> Option<Text> {
        self.get(key).map(|record| record.meta().resource_version.clone())
    }

    fn written(&self) -> &Notify {
        Store::written(self)
    }
}

impl InformerFactory {
    /// A factory for the cluster behind `api`.
    pub fn new(api: Api) -> Self {
        Self { api, stores: Vec::new(), reflectors: Vec::new() }
    }

    /// The store of a type's objects in a scope. Asking again gives the same store.
    pub fn store<R: Record>(&mut self, kind: Kind<R>, scope: Scope) -> Store<R> {
        let resource = kind.resource;
        let known =
            self.stores.iter().filter(|entry| entry.resource == resource && entry.scope == scope);
        let mut known =
            known.filter_map(|entry| (&*entry.store as &dyn Any).downcast_ref::<Store<R>>());
        if let Some(store) = known.next() {
            return store.clone();
        }
        let store = Store::new();
        let (watched, filled) = (scope.clone(), store.clone());
        self.reflectors.push(Box::new(move |api, tasks| {
            tasks.spawn(Reflector::new(api, resource, watched, filled).run());
        }));
        self.stores.push(Entry { resource, scope, store: Box::new(store.clone()) });
        store
    }

    /// Starts one reflector per store, on a thread of their own. They stop with the set, and the
    /// task that is added to it ends only if one of them panics.
    pub fn start(self, tasks: &mut JoinSet<()>) -> io::Result<Informers> {
        let Self { api, stores, reflectors } = self;
        let pace = Pace::new();
        tasks.spawn(thread::spawn(pace.clone(), async move || {
            let mut running = JoinSet::new();
            reflectors.into_iter().for_each(|start| start(api.clone(), &mut running));
            if running.join_next().await.is_none() {
                std::future::pending().await
            }
        })?);
        Ok(Informers { stores: stores.into(), pace })
    }
}

/// The stores of a started factory.
#[derive(Clone)]
pub struct Informers {
    stores: Arc<[Entry]>,
    pace: Arc<Pace>,
}

impl Informers {
    /// Waits until no store holds the object at one of these resource versions, where `None`
    /// stands for "absent". After a write, that means that the stores show it.
    pub async fn moved_past(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        outdated: &[Option<Text>],
    ) {
        let holders = self
            .stores
            .iter()
            .filter(|entry| entry.resource == resource && entry.scope.covers(key));
        for entry in holders {
            loop {
                let written = entry.store.written().notified();
                if !outdated.contains(&entry.store.version_of(key)) {
                    break;
                }
                self.pace.hurry();
                written.await;
            }
        }
    }
}
