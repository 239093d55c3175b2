//! Discovers and watches the types of `--podgroup-owner-kinds`.
//!
//! This runs alongside the reconciles, so a type that is not installed or not permitted does not
//! block the pods of other owners.

use std::{collections::HashSet, fmt, future::pending, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use controllers_framework::{Setup, input::names};
use futures::future::try_join_all;
use parking_lot::Mutex;
use shared_informers::{
    Api, ApiError, Index, InformerFactory, Kind, ObjectKey, Owner, Resource, Scope, ServedType,
    Store, StoreState, Text,
};
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    lineage::{Ancestor, LONGEST_CHAIN},
    membership::{GroupId, VOLCANO_JOBS, WORKLOADS},
    stores::Stores,
};
use crate::kinds::OF_OWNERS;

/// How often discovery is retried. A pod whose owner has a new type triggers it at once.
const DISCOVER_EVERY: Duration = Duration::from_secs(30);

/// A type's plural name and API group, such as `workflows.argoproj.io`.
#[derive(PartialEq)]
pub(super) struct TypeName {
    plural: String,
    group: String,
}

impl TypeName {
    pub(super) fn parse_all(texts: &[String]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for text in texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty()) {
            let name = Self::parse(text)
                .with_context(|| format!("--podgroup-owner-kinds cannot include {text:?}"))?;
            if !all.contains(&name) {
                all.push(name);
            }
        }
        Ok(all)
    }

    fn parse(text: &str) -> Result<Self> {
        let Some((plural, group)) = text.split_once('.').filter(|_| names::is_dns_subdomain(text))
        else {
            bail!("expected a plural name and its API group, such as workflows.argoproj.io");
        };
        let name = Self { plural: plural.into(), group: group.into() };
        ensure!(
            !WORKLOADS.iter().any(|kind| name.is(kind.resource)),
            "workloads are always read, so they need not be listed"
        );
        ensure!(!name.is(&VOLCANO_JOBS), "a Volcano Job makes its own PodGroup");
        Ok(name)
    }

    pub(super) fn is(&self, resource: &Resource) -> bool {
        self.group == resource.group && self.plural == resource.plural
    }
}

impl fmt::Display for TypeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.plural, self.group)
    }
}

/// A type that has been discovered.
#[derive(Clone, Copy)]
pub(super) struct OwnerType {
    pub(super) kind: Kind<Ancestor>,
    namespaced: bool,
}

impl OwnerType {
    fn new(served: &ServedType) -> Self {
        Self { kind: Kind::new(served.leak()).keeping(OF_OWNERS), namespaced: served.namespaced }
    }

    pub(super) fn key(&self, namespace: &Text, owner: &Owner) -> ObjectKey {
        let namespace = if self.namespaced { namespace.clone() } else { Text::default() };
        ObjectKey::new(namespace, owner.name.clone())
    }
}

pub(super) struct OwnerKinds {
    listed: Vec<Listed>,
    /// Whether every type counts as listed.
    is_all: bool,
}

struct Listed {
    name: TypeName,
    found: Mutex<Option<(ServedType, OwnerType)>>,
    was_found: Notify,
    watched: Mutex<Option<Watched>>,
}

struct Watched {
    store: Store<Ancestor>,
    by_owner: Index<Ancestor, GroupId>,
}

/// Forgets a store when its watch ends, which it does with each term of leadership.
struct WhileWatched<'a>(&'a Listed);

impl Drop for WhileWatched<'_> {
    fn drop(&mut self) {
        self.0.watched.lock().take();
    }
}

impl OwnerKinds {
    pub(super) fn new(names: Vec<TypeName>) -> Self {
        let listed = |name| {
            let (found, was_found, watched) = Default::default();
            Listed { name, found, was_found, watched }
        };
        Self { listed: names.into_iter().map(listed).collect(), is_all: false }
    }

    /// Treats every type as listed, so that `explain` also sees the owners that the manager
    /// ignores.
    pub(super) fn all() -> Self {
        Self { listed: Vec::new(), is_all: true }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    pub(super) fn permit(&self, setup: &mut Setup<'_>) {
        for Listed { name: TypeName { plural, group }, .. } in &self.listed {
            // An RBAC rule needs neither the version nor the kind.
            let resource = Resource::new(group.clone().leak(), "", "", plural.clone().leak());
            setup.permit(&resource, &["get", "list", "watch"]);
        }
    }

    /// Returns the owner's type if it is listed.
    ///
    /// Listed types of the owner's API group that were not installed are looked up again first.
    /// Otherwise the first gang of a newly installed CRD would get a group of size 1.
    pub(super) async fn type_of(
        &self,
        owner: &Owner,
        api: &Api,
    ) -> Result<Option<OwnerType>, ApiError> {
        if self.is_all {
            return Ok(api.discover_owner(owner).await?.as_ref().map(OwnerType::new));
        }
        let is_owners = |found: &OwnerType| owner.is(found.kind.resource);
        if let Some(known) = self.listed.iter().filter_map(Listed::known).find(is_owners) {
            return Ok(Some(known));
        }
        for listed in self.listed.iter().filter(|listed| listed.name.group == owner.group()) {
            let found = match listed.known() {
                None => listed.discover(api).await?,
                known => known,
            };
            if found.as_ref().is_some_and(is_owners) {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Returns an owner from its type's cache, if that cache is synced.
    pub(super) fn stored(&self, resource: &Resource, key: &ObjectKey) -> Option<Arc<Ancestor>> {
        let listed = self.listed.iter().find(|listed| listed.name.is(resource))?;
        let store = listed.watched.lock().as_ref()?.store.clone();
        store.get(key).filter(|_| store.status().state().is_synced())
    }

    /// Returns the groups that an owner and all of its descendants would own.
    pub(super) fn groups_under(&self, id: GroupId, stores: &Stores) -> HashSet<GroupId> {
        let (mut all, mut level) = (HashSet::from([id.clone()]), vec![id]);
        for _ in 0..LONGEST_CHAIN {
            let mut below: Vec<_> = level.iter().flat_map(|id| stores.children(id)).collect();
            for listed in &self.listed {
                if let Some(Watched { by_owner, .. }) = &*listed.watched.lock() {
                    let owned = level.iter().flat_map(|id| by_owner.get(id));
                    below.extend(owned.map(|owner| GroupId::owned_by(&owner.meta)));
                }
            }
            below.retain(|id| all.insert(id.clone()));
            level = below;
        }
        all
    }

    /// Watches each type once it is installed, and calls `changed` for each owner and each change.
    pub(super) async fn watch(
        &self,
        api: &Api,
        changed: impl Fn(GroupId) + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        try_join_all(self.listed.iter().map(|listed| listed.watch(api, changed.clone()))).await?;
        pending().await
    }
}

impl Listed {
    fn known(&self) -> Option<OwnerType> {
        self.found.lock().as_ref().map(|(_, found)| *found)
    }

    async fn discover(&self, api: &Api) -> Result<Option<OwnerType>, ApiError> {
        let Some(served) = api.discover(&self.name.group, &self.name.plural).await? else {
            return Ok(None);
        };
        let mut found = self.found.lock();
        if found.as_ref().is_none_or(|(known, _)| *known != served) {
            *found = Some((served.clone(), OwnerType::new(&served)));
            self.was_found.notify_one();
        }
        Ok(found.as_ref().map(|(_, found)| *found))
    }

    async fn wait_until_installed(&self, api: &Api) -> OwnerType {
        let mut said = None;
        loop {
            let problem = match self.discover(api).await {
                Ok(Some(found)) => return found,
                Ok(None) => "it is not installed".into(),
                Err(error) => error.to_string(),
            };
            self.complain(problem, &mut said);
            drop(timeout(DISCOVER_EVERY, self.was_found.notified()).await);
        }
    }

    fn complain(&self, problem: String, said: &mut Option<String>) {
        if said.as_ref() != Some(&problem) {
            warn!(resource = %self.name, problem, "not watching a type of --podgroup-owner-kinds yet");
            *said = Some(problem);
        }
    }

    async fn watch(
        &self,
        api: &Api,
        changed: impl Fn(GroupId) + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        loop {
            let kind = self.wait_until_installed(api).await.kind;
            info!(resource = %self.name, version = kind.resource.version, "watching a listed owner type");
            let (mut factory, mut tasks) = (InformerFactory::new(api.clone()), JoinSet::new());
            let (store, changed) = (factory.store(kind, Scope::All), changed.clone());
            let by_owner = store.index(|it| Some(GroupId::above(&it.meta, it.owner.as_ref()?)));
            let _subscription = store.subscribe(move |update| {
                update.records().for_each(|owner| changed(GroupId::owned_by(&owner.meta)));
            });
            let mut status = store.status();
            *self.watched.lock() = Some(Watched { store, by_owner });
            let (_watched, mut said) = (WhileWatched(self), None);
            factory.start(&mut tasks)?;
            // An upgrade of the CRD may take the version away.
            while self.known().is_some_and(|known| known.kind.resource == kind.resource) {
                tokio::select! {
                    () = status.changed() => {}
                    () = sleep(DISCOVER_EVERY) => {}
                    _ = tasks.join_next() => bail!("the watch of {} has ended", self.name),
                }
                if let StoreState::Blocked(problem) = status.state() {
                    self.complain(problem, &mut said);
                    // If discovery fails, the current version is kept until the next attempt.
                    drop(self.discover(api).await);
                }
            }
        }
    }
}
