//! Tells a writer when the stores show what it wrote.

use std::sync::Arc;

use crate::{
    Filter, Kind, ObjectKey, Record, Resource, Scope, Store, Text, feed::passes,
    selector::RawObject, state::Progress, thread::Pace, wire::Format,
};

/// The stores of a started factory.
#[derive(Clone)]
pub struct Informers {
    pub(crate) stores: Arc<[Arc<Registered>]>,
    pub(crate) pace: Arc<Pace>,
}

/// The stores of one type, told apart by whether they will show an object that was written. Made by
/// [`Informers::holders`].
#[derive(Clone)]
pub struct Holders {
    stores: Vec<(Arc<Registered>, bool)>,
    pace: Arc<Pace>,
}

/// A store of any record type.
pub(crate) struct Registered {
    reader: Option<Arc<str>>,
    resource: &'static Resource,
    scope: Scope,
    progress: Arc<Progress>,
    version_of: VersionOf,
    /// `None` if it holds every object.
    filter: Option<Passes>,
}

type VersionOf = Box<dyn Fn(&ObjectKey) -> Option<Text> + Send + Sync>;
type Passes = Box<dyn Fn(&RawObject<'_>) -> bool + Send + Sync>;

impl Registered {
    pub(crate) fn new<R: Record>(
        reader: Option<Arc<str>>,
        kind: Kind<R>,
        scope: Scope,
        filter: Filter<R>,
        store: &Store<R>,
    ) -> Arc<Self> {
        let (progress, store) = (store.progress.clone(), store.clone());
        Arc::new(Self {
            reader,
            resource: kind.resource,
            scope,
            progress,
            version_of: Box::new(move |key| Some(store.get(key)?.meta().resource_version.clone())),
            filter: (!filter.is_all()).then(|| {
                Box::new(move |object: &RawObject<'_>| passes(kind, &filter, object)) as _
            }),
        })
    }

    async fn wait_until(&self, pace: &Pace, is_done: impl Fn() -> bool) {
        loop {
            let written = self.progress.written.notified();
            if is_done() {
                return;
            }
            pace.hurry();
            written.await;
        }
    }
}

impl Informers {
    /// Only the stores that one reader asked for, and those that have no named reader.
    pub fn read_by(&self, reader: &str) -> Self {
        let is_read =
            |store: &&Arc<Registered>| store.reader.as_ref().is_none_or(|it| **it == *reader);
        Self {
            stores: self.stores.iter().filter(is_read).cloned().collect(),
            pace: self.pace.clone(),
        }
    }

    /// The type of each store.
    pub fn resources(&self) -> impl Iterator<Item = &'static Resource> {
        self.stores.iter().map(|store| store.resource)
    }

    /// The resource version of an object in each store whose scope covers it. `None` is "absent".
    pub fn versions_of(&self, resource: &Resource, key: &ObjectKey) -> Vec<Option<Text>> {
        let stores = self.of_type(resource).filter(|store| store.scope.covers(key));
        stores.map(|store| (store.version_of)(key)).collect()
    }

    /// Waits until no store holds the object at one of these resource versions, where `None`
    /// stands for "absent". After a write, that means that the stores show it.
    ///
    /// A filtered store may never show a new object. That is noticed if another store of its watch
    /// shows it. Otherwise only [`Self::holders`] can tell.
    pub async fn moved_past(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        outdated: &[Option<Text>],
    ) {
        for store in self.of_type(resource).filter(|store| store.scope.covers(key)) {
            let has_passed_by = || {
                let mut others =
                    self.stores.iter().filter(|it| Arc::ptr_eq(&it.progress, &store.progress));
                others.any(|other| {
                    let version = (other.version_of)(key);
                    version.is_some() && !outdated.contains(&version)
                }) && !store.progress.is_writing()
            };
            let is_done = || !outdated.contains(&(store.version_of)(key)) || has_passed_by();
            store.wait_until(&self.pace, is_done).await;
        }
    }

    /// Finds out which stores will show an object, from the JSON that a write was answered with.
    pub fn holders(&self, resource: &Resource, json: &[u8]) -> Holders {
        let object = RawObject::new(resource, Format::Json, json);
        let stores = self.of_type(resource).map(|store| {
            (store.clone(), store.filter.as_ref().is_none_or(|passes| passes(&object)))
        });
        Holders { stores: stores.collect(), pace: self.pace.clone() }
    }

    /// An object has one resource version, in whichever version of its API it is read.
    fn of_type(&self, resource: &Resource) -> impl Iterator<Item = &Arc<Registered>> {
        let name = (resource.group, resource.plural);
        self.stores.iter().filter(move |it| (it.resource.group, it.resource.plural) == name)
    }
}

impl Holders {
    /// Like [`Informers::moved_past`], but a store that will not show the object may lack it.
    pub async fn moved_past(&self, key: &ObjectKey, outdated: &[Option<Text>]) {
        for (store, will_show) in self.stores.iter().filter(|(it, _)| it.scope.covers(key)) {
            let is_done = || {
                let version = (store.version_of)(key);
                !outdated.contains(&version) || (version.is_none() && !will_show)
            };
            store.wait_until(&self.pace, is_done).await;
        }
    }
}
