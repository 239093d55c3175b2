//! The stores that a controller reads.

use anyhow::Result;
use shared_informers::{Api, Filter, InformerFactory, Kind, Record, Scope, Store};

use super::needs::Dependency;
use crate::Setup;

impl Setup<'_> {
    /// Returns the shared store of all objects of a type.
    ///
    /// Use [`Kind::keeping`] to declare the labels, annotations and optional fields that you read.
    pub fn store<R: Record>(&mut self, kind: Kind<R>) -> Store<R> {
        self.scoped_store(kind, Scope::All)
    }

    /// Returns the shared store of the objects of a type that are in `scope`.
    pub fn scoped_store<R: Record>(&mut self, kind: Kind<R>, scope: Scope) -> Store<R> {
        self.filtered_store(kind, scope, Filter::all())
    }

    /// Returns a store of the objects in `scope` that pass a filter.
    ///
    /// The store shares its watch with all other stores of the same type and scope, but shows only
    /// the objects that pass its own filter.
    pub fn filtered_store<R: Record>(
        &mut self,
        kind: Kind<R>,
        scope: Scope,
        filter: Filter<R>,
    ) -> Store<R> {
        self.permit_within(kind.resource, &scope, &["list", "watch"]);
        let store = self.initializer.informers.filtered_store(kind, scope, filter);
        self.needs.stores.push(Dependency { status: store.status(), remote: false });
        store
    }

    /// Returns a store of objects in another cluster.
    ///
    /// If that cluster is unreachable, the process still counts as ready.
    pub fn remote_store<R: Record>(
        &mut self,
        cluster: kube::Config,
        kind: Kind<R>,
        scope: Scope,
    ) -> Result<Store<R>> {
        let api = self.initializer.api.for_cluster(cluster)?;
        Ok(self.remote_store_from(api, kind, scope))
    }

    /// Like [`Self::remote_store`], but takes a client from [`Api::for_cluster`], so that the
    /// controller can use the same client for other requests.
    pub fn remote_store_from<R: Record>(
        &mut self,
        api: Api,
        kind: Kind<R>,
        scope: Scope,
    ) -> Store<R> {
        let mut factory = InformerFactory::new(api);
        let store = factory.store(kind, scope);
        self.initializer.remote_informers.push(factory);
        self.needs.stores.push(Dependency { status: store.status(), remote: true });
        store
    }
}
