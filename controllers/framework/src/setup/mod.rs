//! The initialization phase, in which controllers declare what they need.

mod needs;
mod permissions;
mod stores;
mod webhooks;

use std::{collections::HashSet, sync::OnceLock};

use anyhow::{Result, ensure};
use prometheus::Registry;
use shared_informers::{Api, InformerFactory, Informers};
use tokio::task::JoinSet;
use webhook_server::{AsyncHandler, Webhooks};

pub use self::{
    needs::{InputState, Needs},
    permissions::Permission,
    webhooks::{FailurePolicy, MatchCondition, Webhook},
};
use crate::{Controller, events::EVENTS, gate::ReadOnly};

/// Initializes the controllers of a process one after another, and then starts their watches.
pub struct Initializer {
    api: Api,
    registry: Registry,
    informers: InformerFactory,
    remote_informers: Vec<InformerFactory>,
    webhooks: Webhooks,
    webhook_paths: HashSet<&'static str>,
    dry_run: bool,
}

/// Lets a controller request stores, and declare permissions and webhooks.
///
/// The manager passes it to [`Controller::initialize`].
pub struct Setup<'a> {
    initializer: &'a mut Initializer,
    needs: Needs,
    handlers: Vec<(&'static str, AsyncHandler)>,
    api: OnceLock<Api>,
}

impl Initializer {
    /// Creates an initializer for the cluster that `api` connects to.
    pub fn new(api: Api, registry: &Registry, dry_run: bool) -> Result<Self> {
        Ok(Self {
            informers: InformerFactory::new(api.clone()),
            remote_informers: Vec::new(),
            webhooks: Webhooks::new(registry, dry_run)?,
            webhook_paths: HashSet::new(),
            registry: registry.clone(),
            api,
            dry_run,
        })
    }

    /// Initializes a controller, and returns what it declared.
    pub fn initialize(&mut self, controller: &mut dyn Controller) -> Result<Needs> {
        self.informers.set_reader(controller.name());
        let mut setup = Setup {
            initializer: self,
            needs: Needs::default(),
            handlers: Vec::new(),
            api: OnceLock::new(),
        };
        setup.permit(&EVENTS, &["create", "patch"]);
        controller.initialize(&mut setup)?;
        let Setup { needs, handlers, .. } = setup;
        for Webhook { path, .. } in &needs.webhooks {
            ensure!(path.starts_with('/'), "the webhook path {path} must start with /");
            ensure!(
                handlers.iter().any(|(known, _)| known == path),
                "the webhook path {path} has no handler"
            );
        }
        for (path, handler) in handlers {
            ensure!(self.webhook_paths.insert(path), "two webhooks have the path {path}");
            let needs = needs.clone();
            self.webhooks.add_async(
                path,
                move || needs.skipped.is_none() && needs.stores_state().is_synced(),
                handler,
            );
        }
        Ok(needs)
    }

    /// Starts the watches that the controllers requested, and returns the informers and webhooks.
    pub fn start(self, tasks: &mut JoinSet<()>) -> Result<(Informers, Webhooks)> {
        for factory in self.remote_informers {
            factory.start(tasks)?;
        }
        Ok((self.informers.start(tasks)?, self.webhooks))
    }
}

impl Setup<'_> {
    /// Returns a read-only client, for reading from the API server outside [`Controller::run`].
    ///
    /// The client rejects writes, because replicas that do not hold the Lease have it too. It has
    /// its own connections, so that it is not affected if another controller's thread blocks.
    pub fn api(&self) -> &Api {
        self.api
            .get_or_init(|| self.initializer.api.with_own_connections().with_interceptor(ReadOnly))
    }

    /// Returns `true` if the process runs with `--dry-run`.
    pub fn is_dry_run(&self) -> bool {
        self.initializer.dry_run
    }

    /// Excludes the controller from dry runs, which then report it as not judged.
    ///
    /// A dry run neither starts the controller nor calls its webhooks. Use this if the controller
    /// has effects that do not go through its [`Context`](crate::Context). Stores that the
    /// controller requests are still watched. To avoid that, check [`is_dry_run`](Self::is_dry_run)
    /// first.
    pub fn skip_in_dry_run(&mut self, reason: impl Into<String>) {
        self.needs.skipped = self.is_dry_run().then(|| reason.into());
    }

    /// Returns the Prometheus registry, in which the controller can register its own metrics.
    pub fn registry(&self) -> &Registry {
        &self.initializer.registry
    }
}
