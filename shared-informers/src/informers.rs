//! Lets a writer wait until the stores reflect its write.

use std::sync::Arc;

use crate::{
    Filter, Kind, ObjectKey, Record, Resource, Scope, Store, Text, feed::passes,
    selector::RawObject, state::Progress, thread::Pace, wire::Format,
};

/// A handle to all stores of a started factory, used to wait until they reflect a write.
#[derive(Clone)]
pub struct Informers {
    pub(crate) stores: Arc<[Arc<Registered>]>,
    pub(crate) pace: Arc<Pace>,
}

/// The stores of one type, and for each whether a written object passes its filter.
///
/// Created by [`Informers::holders`].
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
    /// `None` if the store is unfiltered.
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
                Box::new(move |object: &RawObject<'_>| {
                    passes(kind, &filter.selector, &filter.predicates, object)
                }) as _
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
    /// Returns a handle to only the stores that `reader` requested, and those without a named
    /// reader.
    pub fn read_by(&self, reader: &str) -> Self {
        let is_read =
            |store: &&Arc<Registered>| store.reader.as_ref().is_none_or(|it| **it == *reader);
        Self {
            stores: self.stores.iter().filter(is_read).cloned().collect(),
            pace: self.pace.clone(),
        }
    }

    /// Returns the resource type of each store.
    pub fn resources(&self) -> impl Iterator<Item = &'static Resource> {
        self.stores.iter().map(|store| store.resource)
    }

    /// Returns the object's resource version in each store whose scope covers it.
    ///
    /// An entry is `None` if that store does not hold the object.
    pub fn versions_of(&self, resource: &Resource, key: &ObjectKey) -> Vec<Option<Text>> {
        let stores = self.of_type(resource).filter(|store| store.scope.covers(key));
        stores.map(|store| (store.version_of)(key)).collect()
    }

    /// Waits until no store holds the object at one of the `outdated` resource versions.
    ///
    /// `None` in `outdated` means that the object is absent. Pass the versions from before a write
    /// to wait until the stores reflect that write.
    ///
    /// A new object may never appear in a filtered store. This method detects that case only if
    /// another store of the same watch holds the object. Otherwise, use [`Self::holders`].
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

    /// Determines which stores will hold an object, given the JSON response to a write.
    pub fn holders(&self, resource: &Resource, json: &[u8]) -> Holders {
        let object = RawObject::new(resource, Format::Json, json);
        let stores = self.of_type(resource).map(|store| {
            (store.clone(), store.filter.as_ref().is_none_or(|passes| passes(&object)))
        });
        Holders { stores: stores.collect(), pace: self.pace.clone() }
    }

    /// Ignores the API version, because an object has the same resource version in all of them.
    fn of_type(&self, resource: &Resource) -> impl Iterator<Item = &Arc<Registered>> {
        let name = (resource.group, resource.plural);
        self.stores.iter().filter(move |it| (it.resource.group, it.resource.plural) == name)
    }
}

impl Holders {
    /// Waits like [`Informers::moved_past`], but not for the object to appear in a store whose
    /// filter rejects it.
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
