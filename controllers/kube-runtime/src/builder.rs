use std::{fmt::Display, hash::Hash, sync::Arc};

use anyhow::Result;
use controllers_framework::{Controller, Setup, controller};
use futures::{Stream, StreamExt};
use kube::{
    Client, Resource,
    core::{ApiResource, PartialObjectMeta},
    runtime::{
        controller::Action,
        reflector::{self, ObjectRef},
    },
};
use serde::de::DeserializeOwned;
use shared_informers::{Kind, Store, Whole};

use crate::{
    Objects,
    runner::{Runner, Watched},
    triggers::{self, Trigger, Wanted},
};

const DEFAULT_CONCURRENCY: usize = 16;
/// The Event type that kube-runtime's `Recorder` writes.
const EVENTS: shared_informers::Resource =
    shared_informers::Resource::new("events.k8s.io", "v1", "Event", "events");

/// A Kubernetes type that a hosted controller can watch.
///
/// It is implemented for the types of k8s-openapi, for types from `#[derive(CustomResource)]`, and
/// for `DynamicObject`.
pub trait Object: Resource + Clone + DeserializeOwned + Send + Sync + 'static {}

impl<K: Resource + Clone + DeserializeOwned + Send + Sync + 'static> Object for K {}

type Declaration = Box<dyn FnOnce(&mut Setup<'_>) -> Result<()> + Send + Sync>;
type Watch<K> = Box<dyn FnOnce(&mut Setup<'_>, &Store<Whole<K>>) -> Result<Trigger> + Send + Sync>;

/// Builds a [`Controller`] from a kube-runtime reconciler of `K`.
///
/// The methods mirror those of `kube::runtime::Controller`. See
/// `controller-manager/examples/roster` for a complete example.
///
/// For `--print-requirements`, the builder declares the permissions to read and update each `K` and
/// its status, to read and write the types that the controller [owns](Self::owns), and to record
/// Events. Declare any other permissions with [`permit`](Self::permit).
#[must_use]
pub struct Hosted<K> {
    name: &'static str,
    kind: Kind<Whole<K>>,
    objects: Objects,
    watches: Vec<Watch<K>>,
    declarations: Vec<Declaration>,
    concurrency: usize,
    is_safe_in_dry_run: bool,
}

impl<K: Object> Hosted<K> {
    /// Creates a builder for a controller that reconciles `objects`.
    ///
    /// `name` identifies the controller in `--controllers`, logs and metrics. It also becomes part
    /// of the Lease's name, so write `my-operator`, not `my_operator`.
    pub fn new(name: &'static str, objects: impl Into<Objects>) -> Self
    where
        K::DynamicType: Default,
    {
        Self::new_with(name, objects, &K::DynamicType::default())
    }

    /// Like [`Self::new`], but for a type that is known only at run time.
    pub fn new_with(
        name: &'static str,
        objects: impl Into<Objects>,
        of_type: &K::DynamicType,
    ) -> Self {
        Self {
            name,
            kind: Kind::of_dynamic(of_type),
            objects: objects.into(),
            watches: Vec::new(),
            declarations: Vec::new(),
            concurrency: DEFAULT_CONCURRENCY,
            is_safe_in_dry_run: false,
        }
    }

    /// Watches objects that a `K` owns, and reconciles the owner whenever one of them changes.
    ///
    /// Only the metadata of the owned objects is cached.
    pub fn owns<Child: Object<DynamicType = ()>>(self, objects: impl Into<Objects>) -> Self {
        self.owns_with::<Child>(objects, &())
    }

    /// Like [`Self::owns`], but for a type that is known only at run time.
    pub fn owns_with<Child: Object>(
        self,
        objects: impl Into<Objects>,
        of_type: &Child::DynamicType,
    ) -> Self {
        let (objects, kind) =
            (objects.into(), Kind::<Whole<PartialObjectMeta<Child>>>::of_dynamic(of_type));
        self.watch(move |setup, owners| {
            let verbs = ["get", "create", "patch", "update", "delete"];
            setup.permit_within(kind.resource, &objects.scope, &verbs);
            Ok(triggers::owners(objects.store(kind, setup)?, owners.clone()))
        })
    }

    /// Watches related objects, and reconciles each `K` that `mapper` returns for a changed object.
    ///
    /// The mapper is called for both the old and the new version of the object. If it falls 1,024
    /// changes behind, those changes are dropped and every `K` is reconciled instead.
    pub fn watches<Other: Object<DynamicType = ()>, I: IntoIterator<Item = ObjectRef<K>>>(
        self,
        objects: impl Into<Objects>,
        mapper: impl Fn(Other) -> I + Send + Sync + 'static,
    ) -> Self {
        self.watches_with(objects, &(), mapper)
    }

    /// Like [`Self::watches`], but for a type that is known only at run time.
    pub fn watches_with<Other: Object, I: IntoIterator<Item = ObjectRef<K>>>(
        self,
        objects: impl Into<Objects>,
        of_type: &Other::DynamicType,
        mapper: impl Fn(Other) -> I + Send + Sync + 'static,
    ) -> Self {
        let (objects, kind) = (objects.into(), Kind::<Whole<Other>>::of_dynamic(of_type));
        self.watch(move |setup, reconciled| {
            let store = objects.store(kind, setup)?;
            let mapper = Arc::new(move |other: &Other| Wanted::of(mapper(other.clone())));
            let changes = move || triggers::mapped(&store, mapper.clone());
            Ok(triggers::streamed(reconciled.clone(), changes))
        })
    }

    /// Reconciles each object that a stream yields, for example to react to an external system.
    ///
    /// `make_stream` is called each time that this replica acquires the controller's Lease.
    pub fn reconcile_on<S: Stream<Item = ObjectRef<K>> + Send + 'static>(
        self,
        make_stream: impl Fn() -> S + Send + Sync + 'static,
    ) -> Self {
        let wanted = move || make_stream().map(|object| Wanted::of([object]));
        self.watch(|_, reconciled| Ok(triggers::streamed(reconciled.clone(), wanted)))
    }

    /// Like [`Self::reconcile_on`], but each item of the stream triggers a reconcile of all
    /// objects.
    pub fn reconcile_all_on<S: Stream<Item = ()> + Send + 'static>(
        self,
        make_stream: impl Fn() -> S + Send + Sync + 'static,
    ) -> Self {
        let wanted = move || make_stream().map(|()| Wanted::All);
        self.watch(|_, reconciled| Ok(triggers::streamed(reconciled.clone(), wanted)))
    }

    /// Fills a store from `reflector::store()` while this replica holds the controller's Lease.
    ///
    /// Use this if your context or a mapper reads such a store. It costs a second copy of each
    /// object, but no second watch. If the controller also [watches](Self::watches) or reconciles
    /// the same type and scope, the store shows each change before the resulting reconcile starts.
    pub fn reflects<Other: Object<DynamicType = ()>>(
        self,
        objects: impl Into<Objects>,
        writer: reflector::store::Writer<Other>,
    ) -> Self {
        self.reflects_with(objects, &(), writer)
    }

    /// Like [`Self::reflects`], but for a type that is known only at run time.
    pub fn reflects_with<Other: Object<DynamicType: Clone + Eq + Hash + Send + Sync>>(
        mut self,
        objects: impl Into<Objects>,
        of_type: &Other::DynamicType,
        writer: reflector::store::Writer<Other>,
    ) -> Self {
        let (objects, kind) = (objects.into(), Kind::<Whole<Other>>::of_dynamic(of_type));
        self =
            self.watch(move |setup, _| Ok(triggers::mirror(objects.store(kind, setup)?, writer)));
        // Subscribers are notified in the order in which they subscribed. Put this one first, so
        // that the store is updated before a reconcile is triggered.
        self.watches.rotate_right(1);
        self
    }

    /// Declares that the reconciler uses these verbs on a type, in the whole cluster.
    pub fn permit<T: Resource<DynamicType = ()>>(self, verbs: &'static [&'static str]) -> Self {
        let resource = shared_informers::Resource::leak(ApiResource::erase::<T>(&()));
        self.on_setup(move |setup| {
            setup.permit(resource, verbs);
            Ok(())
        })
    }

    /// Runs `declare` during initialization, to declare anything else that a [`Controller`] can:
    /// webhooks, metrics, stores of compact records, or narrower permissions.
    pub fn on_setup(
        mut self,
        declare: impl FnOnce(&mut Setup<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.declarations.push(Box::new(declare));
        self
    }

    /// Sets how many objects are reconciled at once. The default is 16, and 0 means no limit.
    pub fn concurrency(self, concurrency: u16) -> Self {
        Self { concurrency: if concurrency == 0 { usize::MAX } else { concurrency.into() }, ..self }
    }

    /// Promises that the reconciler changes nothing except through the client that it is given.
    ///
    /// Without this promise, a dry run does not start the controller, and reports it as not judged.
    pub fn safe_in_dry_run(self) -> Self {
        Self { is_safe_in_dry_run: true, ..self }
    }

    /// Builds the controller from its `reconcile` and `error_policy` functions.
    ///
    /// `make_context` is called each time that this replica acquires the controller's Lease. It
    /// receives a client whose writes fail once the Lease is lost.
    pub fn build<C, E, RF, MF>(
        self,
        reconcile: impl Fn(Arc<K>, Arc<C>) -> RF + Send + Sync + 'static,
        error_policy: impl Fn(Arc<K>, &E, Arc<C>) -> Action + Send + Sync + 'static,
        make_context: impl Fn(Client) -> MF + Send + Sync + 'static,
    ) -> impl Controller
    where
        C: Send + Sync,
        E: Display + Send + 'static,
        RF: Future<Output = Result<Action, E>> + Send + 'static,
        MF: Future<Output = Result<Arc<C>>> + Send,
    {
        controller(self.name, move |setup| {
            let concurrency = self.concurrency;
            let watched = self.initialize(setup)?;
            Ok(Runner { watched, concurrency, reconcile, error_policy, make_context })
        })
    }

    fn watch(
        mut self,
        watch: impl FnOnce(&mut Setup<'_>, &Store<Whole<K>>) -> Result<Trigger> + Send + Sync + 'static,
    ) -> Self {
        self.watches.push(Box::new(watch));
        self
    }

    fn initialize(self, setup: &mut Setup<'_>) -> Result<Option<Watched<K>>> {
        self.declarations.into_iter().try_for_each(|declare| declare(setup))?;
        if setup.is_dry_run() && !self.is_safe_in_dry_run {
            setup.skip_in_dry_run("its reconciler may act outside Kubernetes");
            return Ok(None);
        }
        let (resource, scope) = (self.kind.resource, &self.objects.scope);
        setup.permit_within(resource, scope, &["get", "patch", "update"]);
        setup.permit_subresource_within(resource, "status", scope, &["get", "patch", "update"]);
        // Setting `blockOwnerDeletion` in an owner reference may require this permission.
        setup.permit_subresource_within(resource, "finalizers", scope, &["update"]);
        setup.permit(&EVENTS, &["create", "patch"]);
        let objects = self.objects.store(self.kind, setup)?;
        let triggers = self.watches.into_iter().map(|watch| watch(setup, &objects));
        Ok(Some(Watched { triggers: triggers.collect::<Result<_>>()?, objects }))
    }
}
