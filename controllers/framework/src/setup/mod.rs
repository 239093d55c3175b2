//! What a controller declares before anything runs.

mod needs;
mod permissions;
mod stores;
mod webhooks;

use anyhow::Result;
use prometheus::Registry;
use shared_informers::{Api, InformerFactory, Informers};
use tokio::task::JoinSet;
use webhook_server::{AsyncHandler, Webhooks};

pub use self::{
    needs::{InputState, Needs},
    permissions::Permission,
    webhooks::Webhook,
};
use crate::{Controller, events::EVENTS};

/// Where the controllers of a process are initialized, one after the other.
pub struct Initializer {
    api: Api,
    registry: Registry,
    informers: InformerFactory,
    remote_informers: Vec<InformerFactory>,
    webhooks: Webhooks,
    dry_run: bool,
}

/// Handed to [`Controller::initialize`].
pub struct Setup<'a> {
    initializer: &'a mut Initializer,
    needs: Needs,
    handlers: Vec<AsyncHandler>,
}

impl Initializer {
    /// An initializer for the cluster behind `api`.
    pub fn new(api: Api, registry: &Registry, dry_run: bool) -> Result<Self> {
        Ok(Self {
            informers: InformerFactory::new(api.clone()),
            remote_informers: Vec::new(),
            webhooks: Webhooks::new(registry, dry_run)?,
            registry: registry.clone(),
            api,
            dry_run,
        })
    }

    /// Initializes a controller, and returns what it declared.
    pub fn initialize(&mut self, controller: &mut dyn Controller) -> Result<Needs> {
        self.informers.set_reader(controller.name());
        let mut setup = Setup { initializer: self, needs: Needs::default(), handlers: Vec::new() };
        setup.permit(&EVENTS, &["create", "patch"]);
        controller.initialize(&mut setup)?;
        let Setup { needs, handlers, .. } = setup;
        for (webhook, handler) in needs.webhooks.iter().zip(handlers) {
            let needs = needs.clone();
            self.webhooks.add_async(
                webhook.path,
                move || needs.skipped.is_none() && needs.stores_state().is_synced(),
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
    /// The client, for reading live outside of [`Controller::run`].
    pub fn api(&self) -> &Api {
        &self.initializer.api
    }

    /// Whether the process runs with `--dry-run`.
    pub fn is_dry_run(&self) -> bool {
        self.initializer.dry_run
    }

    /// Keeps a dry run from starting the controller or calling its webhooks, and reports it as not
    /// judged. This is for a controller that acts other than through its [`Context`](crate::Context).
    /// Stores that it asks for are still watched, which [`is_dry_run`](Self::is_dry_run) can avoid.
    pub fn skip_in_dry_run(&mut self, reason: impl Into<String>) {
        self.needs.skipped = self.is_dry_run().then(|| reason.into());
    }

    /// Where the controller registers metrics of its own.
    pub fn registry(&self) -> &Registry {
        &self.initializer.registry
    }
}
