//! The stores that a controller reads.

use anyhow::Result;
use shared_informers::{InformerFactory, Kind, Record, Scope, Store};

use super::needs::Dependency;
use crate::Setup;

impl Setup<'_> {
    /// The shared store of all objects of a type.
    pub fn store<R: Record>(&mut self, kind: Kind<R>) -> Store<R> {
        self.scoped_store(kind, Scope::All)
    }

    /// The shared store of some objects of a type.
    pub fn scoped_store<R: Record>(&mut self, kind: Kind<R>, scope: Scope) -> Store<R> {
        self.permit_within(kind.resource, &scope, &["list", "watch"]);
        let store = self.initializer.informers.store(kind, scope);
        self.needs.stores.push(Dependency { status: store.status(), remote: false });
        store
    }

    /// A store of another cluster's objects. That cluster being away leaves the process ready.
    pub fn remote_store<R: Record>(
        &mut self,
        cluster: kube::Config,
        kind: Kind<R>,
        scope: Scope,
    ) -> Result<Store<R>> {
        let mut factory = InformerFactory::new(self.initializer.api.for_cluster(cluster)?);
        let store = factory.store(kind, scope);
        self.initializer.remote_informers.push(factory);
        self.needs.stores.push(Dependency { status: store.status(), remote: true });
        Ok(store)
    }
}
