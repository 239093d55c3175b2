//! The factory that creates stores, and runs one reflector per requested type and scope.

use std::{any::Any, io, sync::Arc};

use tokio::task::JoinSet;

use crate::{
    Api, Filter, Informers, Kind, Record, Resource, Scope, Store,
    feed::{AnyFeed, Feed},
    informers::Registered,
    reflector::Reflector,
    state::Progress,
    thread::{self, Pace},
};

/// A builder that creates the stores for one cluster, and then starts their watches.
///
/// The stores stay empty until [`Self::start`] is called.
pub struct InformerFactory {
    api: Api,
    watches: Vec<Watch>,
    stores: Vec<Arc<Registered>>,
    reader: Option<Arc<str>>,
}

/// Everything that readers have requested for one resource type in one scope.
pub(crate) struct Watch {
    pub(crate) resource: &'static Resource,
    pub(crate) scope: Scope,
    pub(crate) feeds: Vec<Box<dyn AnyFeed>>,
    pub(crate) progress: Arc<Progress>,
}

impl Watch {
    fn store<R: Record>(&mut self, kind: Kind<R>, filter: Filter<R>) -> Store<R> {
        let feeds = self.feeds.iter_mut().map(|feed| &mut **feed as &mut dyn Any);
        let mut feeds = feeds.filter_map(|feed| feed.downcast_mut::<Feed<R>>());
        if let Some(feed) = feeds.find(|feed| feed.can_serve(kind.fields.as_ref())) {
            return feed.add_reader(kind, filter, self.progress.clone());
        }
        let mut feed = Feed::new(kind);
        let store = feed.add_reader(kind, filter, self.progress.clone());
        self.feeds.push(Box::new(feed));
        store
    }
}

impl InformerFactory {
    /// Creates a factory for the cluster that `api` connects to.
    pub fn new(api: Api) -> Self {
        Self { api, watches: Vec::new(), stores: Vec::new(), reader: None }
    }

    /// Returns a store of all objects of a type in a scope. Repeated calls share the same records.
    pub fn store<R: Record>(&mut self, kind: Kind<R>, scope: Scope) -> Store<R> {
        self.filtered_store(kind, scope, Filter::all())
    }

    /// Returns a store of the objects that pass `filter`.
    ///
    /// All stores of one resource type and scope share a watch. Stores with the same record type
    /// also share their records, which contain the union of the declared fields.
    pub fn filtered_store<R: Record>(
        &mut self,
        kind: Kind<R>,
        scope: Scope,
        filter: Filter<R>,
    ) -> Store<R> {
        let resource = kind.resource;
        let known = self.watches.iter().position(|it| it.resource == resource && it.scope == scope);
        let place = known.unwrap_or_else(|| {
            let (feeds, progress) = Default::default();
            self.watches.push(Watch { resource, scope: scope.clone(), feeds, progress });
            self.watches.len() - 1
        });
        let store = self.watches[place].store(kind, filter.clone());
        self.stores.push(Registered::new(self.reader.clone(), kind, scope, filter, &store));
        store
    }

    /// Names the reader of the stores that are requested next, for [`Informers::read_by`].
    pub fn set_reader(&mut self, name: &str) {
        self.reader = Some(name.into());
    }

    /// Starts the reflectors on a dedicated thread, and adds a task to `tasks` that monitors them.
    ///
    /// Dropping `tasks` stops the reflectors. The task ends only if a reflector panics. A panic in
    /// a reader's code, such as a subscriber, does not end it.
    pub fn start(self, tasks: &mut JoinSet<()>) -> io::Result<Informers> {
        let (informers, run) = self.into_parts();
        tasks.spawn(thread::spawn(informers.pace.clone(), || run)?);
        Ok(informers)
    }

    pub(crate) fn into_parts(self) -> (Informers, impl Future<Output = ()> + Send) {
        let Self { api, watches, stores, .. } = self;
        let run = async move {
            let reflectors = watches.into_iter().map(|watch| Reflector::new(&api, watch).run());
            if JoinSet::from_iter(reflectors).join_next().await.is_none() {
                std::future::pending().await
            }
        };
        (Informers { stores: stores.into(), pace: Pace::new() }, run)
    }
}
