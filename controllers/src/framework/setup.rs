//! What a controller declares before anything runs.

use std::{collections::BTreeSet, future::pending};

use anyhow::{Result, bail};
use futures::{FutureExt, TryFutureExt, future::select_all};
use prometheus::Registry;
use shared_informers::{
    Api, InformerFactory, Informers, Kind, Record, Resource, Scope, Store, StoreState, StoreStatus,
    Text,
};
use tokio::{sync::watch, task::JoinSet};
use webhook_server::{AsyncHandler, Operation, Request, Verdict, Webhooks};

use super::events::EVENTS;
use crate::Controller;

/// Where the controllers of a process are initialized, one after the other.
pub struct Workshop {
    api: Api,
    registry: Registry,
    informers: InformerFactory,
    remote_informers: Vec<InformerFactory>,
    webhooks: Webhooks,
}

/// Handed to [`Controller::initialize`].
pub struct Setup<'a> {
    workshop: &'a mut Workshop,
    needs: Needs,
    handlers: Vec<AsyncHandler>,
}

/// What one controller has declared.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Needs {
    /// What its role must allow.
    pub permissions: BTreeSet<Permission>,
    /// The admission requests that it wants to see.
    pub webhooks: Vec<Webhook>,
    stores: Vec<Dependency>,
    inputs: Vec<watch::Receiver<InputState>>,
}

/// How far the first read of a file has come, for a controller that cannot run without it.
#[derive(Clone, PartialEq)]
pub(crate) enum InputState {
    /// It takes a few seconds at most, and the process is not ready meanwhile.
    Loading,
    /// It takes longer, for this reason.
    Delayed(String),
    /// Someone must mend the file.
    Broken(String),
    /// This state is final.
    Loaded,
}

#[derive(Clone)]
struct Dependency {
    status: StoreStatus,
    remote: bool,
}

/// One verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Permission {
    /// `None` for the whole cluster.
    pub namespace: Option<Text>,
    /// The API group.
    pub group: &'static str,
    /// The plural name, with any subresource.
    pub resource: String,
    /// `None` for every object.
    pub name: Option<Text>,
    /// Such as `patch`.
    pub verb: &'static str,
}

impl Permission {
    /// Each of `verbs` on the objects in a scope.
    pub fn each(resource: &Resource, scope: &Scope, verbs: &[&'static str]) -> Vec<Self> {
        let (namespace, name) = match scope {
            Scope::Namespace(namespace) => (Some(namespace), None),
            Scope::Object(key) => {
                (Some(&key.namespace).filter(|namespace| !namespace.is_empty()), Some(&key.name))
            }
            _ => (None, None),
        };
        let permission = |verb: &&'static str| Self {
            namespace: namespace.cloned(),
            group: resource.group,
            resource: resource.plural.into(),
            name: name.cloned(),
            verb,
        };
        verbs.iter().map(permission).collect()
    }
}

/// Which admission requests go to which path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Webhook {
    /// Its path on the webhook server.
    pub path: &'static str,
    /// Whether it may change the object.
    pub mutating: bool,
    /// The type that it judges.
    pub resource: &'static Resource,
    /// The verbs that it judges.
    pub operations: &'static [Operation],
}

impl Webhook {
    /// A webhook that may change objects.
    pub const fn mutating(
        path: &'static str,
        resource: &'static Resource,
        operations: &'static [Operation],
    ) -> Self {
        Self { path, mutating: true, resource, operations }
    }

    /// A webhook that may refuse requests.
    pub const fn validating(
        path: &'static str,
        resource: &'static Resource,
        operations: &'static [Operation],
    ) -> Self {
        Self { path, mutating: false, resource, operations }
    }
}

impl Workshop {
    /// A workshop for the cluster behind `api`.
    pub fn new(api: Api, registry: &Registry, dry_run: bool) -> Result<Self> {
        Ok(Self {
            informers: InformerFactory::new(api.clone()),
            remote_informers: Vec::new(),
            webhooks: Webhooks::new(registry, dry_run)?,
            registry: registry.clone(),
            api,
        })
    }

    /// Initializes a controller, and returns what it declared.
    pub fn initialize(&mut self, controller: &mut dyn Controller) -> Result<Needs> {
        let mut setup = Setup { workshop: self, needs: Needs::default(), handlers: Vec::new() };
        setup.permit(&EVENTS, &["create", "patch"]);
        controller.initialize(&mut setup)?;
        let Setup { needs, handlers, .. } = setup;
        for (webhook, handler) in needs.webhooks.iter().zip(handlers) {
            let needs = needs.clone();
            self.webhooks.add_async(
                webhook.path,
                move || needs.stores_state().is_synced(),
                handler,
            );
        }
        Ok(needs)
    }

    /// Starts the watches that were asked for.
    pub fn start(self, tasks: &mut JoinSet<()>) -> Result<(Informers, Webhooks)> {
        for factory in self.remote_informers {
            factory.start(tasks)?;
        }
        Ok((self.informers.start(tasks)?, self.webhooks))
    }
}

impl Setup<'_> {
    /// The shared store of all objects of a type.
    pub fn store<R: Record>(&mut self, kind: Kind<R>) -> Store<R> {
        self.scoped_store(kind, Scope::All)
    }

    /// The shared store of some objects of a type.
    pub fn scoped_store<R: Record>(&mut self, kind: Kind<R>, scope: Scope) -> Store<R> {
        self.permit_within(kind.resource, &scope, &["list", "watch"]);
        let store = self.workshop.informers.store(kind, scope);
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
        let mut factory = InformerFactory::new(self.workshop.api.for_cluster(cluster)?);
        let store = factory.store(kind, scope);
        self.workshop.remote_informers.push(factory);
        self.needs.stores.push(Dependency { status: store.status(), remote: true });
        Ok(store)
    }

    /// Makes the controller wait for an input, as it waits for its stores.
    pub(crate) fn input(&mut self, state: watch::Receiver<InputState>) {
        self.needs.inputs.push(state);
    }

    /// Declares what the controller does to a type besides watching it.
    pub fn permit(&mut self, resource: &Resource, verbs: &[&'static str]) {
        self.permit_within(resource, &Scope::All, verbs);
    }

    /// The same for only some objects of the type.
    pub fn permit_within(&mut self, resource: &Resource, scope: &Scope, verbs: &[&'static str]) {
        self.needs.permissions.extend(Permission::each(resource, scope, verbs));
    }

    /// Declares that the controller patches a type's status.
    pub fn permit_status(&mut self, resource: &Resource) {
        for mut permission in Permission::each(resource, &Scope::All, &["patch"]) {
            permission.resource.push_str("/status");
            self.needs.permissions.insert(permission);
        }
    }

    /// Registers a webhook. It answers 503 until the controller's stores have synced.
    pub fn webhook(
        &mut self,
        webhook: Webhook,
        handler: impl Fn(&Request<'_>) -> Verdict + Send + Sync + 'static,
    ) {
        self.async_webhook(webhook, move |request| std::future::ready(handler(request)));
    }

    /// The same for one that reads live. The API server waits meanwhile, so it needs a time limit.
    pub fn async_webhook<F: Future<Output = Verdict> + Send + 'static>(
        &mut self,
        webhook: Webhook,
        handler: impl Fn(&Request<'_>) -> F + Send + Sync + 'static,
    ) {
        self.needs.webhooks.push(webhook);
        self.handlers.push(Box::new(move |request| Box::pin(handler(request))));
    }

    /// The client, for reading live outside of [`Controller::run`].
    pub fn api(&self) -> &Api {
        &self.workshop.api
    }

    /// Registers a path on the webhook server that always answers 200.
    pub fn webhook_probe(&mut self, path: &'static str) {
        self.workshop.webhooks.add_probe(path);
    }

    /// Where the controller registers metrics of its own.
    pub fn registry(&self) -> &Registry {
        &self.workshop.registry
    }
}

impl Needs {
    /// The state of the store, or other input, that is furthest from usable.
    pub fn stores_state(&self) -> StoreState {
        let states = self.stores.iter().map(|store| match store.status.state() {
            StoreState::Syncing(Some(error)) | StoreState::Interrupted(error) if store.remote => {
                StoreState::Blocked(format!("the other cluster is away: {error}"))
            }
            StoreState::Syncing(None) if store.remote => {
                StoreState::Blocked("the other cluster has not answered yet".into())
            }
            state => state,
        });
        let inputs = self.inputs.iter().map(|input| match &*input.borrow() {
            InputState::Loading => StoreState::Syncing(None),
            InputState::Delayed(reason) | InputState::Broken(reason) => {
                StoreState::Blocked(reason.clone())
            }
            InputState::Loaded => StoreState::Current,
        });
        let distance = |state: &StoreState| match state {
            StoreState::Current => 0,
            StoreState::Interrupted(_) => 1,
            StoreState::Blocked(_) => 3,
            _ => 2,
        };
        states.chain(inputs).max_by_key(distance).unwrap_or(StoreState::Current)
    }

    /// Waits until one of the stores or other inputs changes state.
    pub async fn stores_changed(&mut self) {
        let stores = self.stores.iter_mut().map(|store| store.status.changed().boxed());
        let inputs = self
            .inputs
            .iter_mut()
            .map(|input| input.changed().or_else(|_| pending::<Result<()>>()).map(drop).boxed());
        select_all(stores.chain(inputs).chain([pending().boxed()])).await;
    }

    /// Waits for the first read of the files that the controller needs, and says if one is broken.
    pub async fn check_inputs(&self) -> Result<()> {
        for mut input in self.inputs.clone() {
            let is_read =
                |state: &InputState| matches!(state, InputState::Broken(_) | InputState::Loaded);
            if let InputState::Broken(reason) = &*input.wait_for(is_read).await? {
                bail!("{reason}");
            }
        }
        Ok(())
    }
}
