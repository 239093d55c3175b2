//! Hands out stores, and runs one reflector for each type and scope that was asked for.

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

/// Collects which stores are wanted from one cluster. Nothing is watched until it is started.
pub struct InformerFactory {
    api: Api,
    watches: Vec<Watch>,
    stores: Vec<Arc<Registered>>,
    reader: Option<Arc<str>>,
}

/// All that is wanted of one type in one scope.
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
    /// A factory for the cluster behind `api`.
    pub fn new(api: Api) -> Self {
        Self { api, watches: Vec::new(), stores: Vec::new(), reader: None }
    }

    /// A store of a type's objects in a scope. Asking again gives the same records.
    pub fn store<R: Record>(&mut self, kind: Kind<R>, scope: Scope) -> Store<R> {
        self.filtered_store(kind, scope, Filter::all())
    }

    /// A store of those objects that pass a filter.
    ///
    /// All stores of one type and scope share a watch. Those of one record type share their records
    /// too, which have the union of the fields that were declared.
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

    /// Says who asks for the next stores, for [`Informers::read_by`].
    pub fn set_reader(&mut self, name: &str) {
        self.reader = Some(name.into());
    }

    /// Starts the reflectors on a thread of their own. They stop with the set, and the task that is
    /// added to it ends only if one of them panics. A panic in a reader's code does not count.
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
