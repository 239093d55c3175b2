//! A controller's declared requirements, and whether its stores and inputs are ready.

use std::{collections::BTreeSet, future::pending};

use anyhow::{Result, bail};
use futures::{FutureExt, TryFutureExt, future::select_all};
use shared_informers::{StoreState, StoreStatus};
use tokio::sync::watch;

use crate::{Permission, Setup, Webhook};

/// The permissions, webhooks, stores and inputs that one controller declared through its [`Setup`].
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Needs {
    /// The RBAC permissions that the controller needs.
    pub permissions: BTreeSet<Permission>,
    /// The admission webhooks that the controller serves.
    pub webhooks: Vec<Webhook>,
    /// A flag that the user set and that requires the webhook server, if there is one.
    pub webhook_server_for: Option<&'static str>,
    /// The reason why a dry run must not start the controller. It is `None` outside a dry run.
    pub skipped: Option<String>,
    pub(super) stores: Vec<Dependency>,
    inputs: Vec<watch::Receiver<InputState>>,
}

/// The progress of the first read of a file that a controller needs before it can run.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum InputState {
    /// The file is being read, which takes a few seconds at most. The process is not ready yet.
    Loading,
    /// The read is taking longer than usual, for the given reason.
    Delayed(String),
    /// The file is unusable for the given reason, and a user must fix it.
    Broken(String),
    /// The file has been read. The state does not change after this.
    Loaded,
}

#[derive(Clone)]
pub(super) struct Dependency {
    pub(super) status: StoreStatus,
    pub(super) remote: bool,
}

impl Setup<'_> {
    /// Makes the controller wait until an input, such as a file, is [loaded](InputState::Loaded),
    /// just as it waits for its stores to sync.
    pub fn input(&mut self, state: watch::Receiver<InputState>) {
        self.needs.inputs.push(state);
    }
}

impl Needs {
    /// Returns the worst state among the controller's stores and inputs.
    pub fn stores_state(&self) -> StoreState {
        let states = self.stores.iter().map(|store| match store.status.state() {
            StoreState::Syncing(Some(error)) | StoreState::Interrupted(error) if store.remote => {
                StoreState::Blocked(format!("the other cluster is unavailable: {error}"))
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
            StoreState::Failed(_) => 4,
            _ => 2,
        };
        states.chain(inputs).max_by_key(distance).unwrap_or(StoreState::Current)
    }

    /// Returns the problems with the controller's stores and inputs that waiting will not resolve.
    pub fn obstacles(&self) -> BTreeSet<String> {
        let stores = self.stores.iter().filter_map(|store| match store.status.state() {
            StoreState::Blocked(reason) | StoreState::Failed(reason) => Some(reason),
            StoreState::Syncing(Some(error)) if store.remote => {
                Some(format!("the other cluster is unavailable: {error}"))
            }
            _ => None,
        });
        let inputs = self.inputs.iter().filter_map(|input| match &*input.borrow() {
            InputState::Broken(reason) => Some(reason.clone()),
            _ => None,
        });
        stores.chain(inputs).collect()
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

    /// Waits for the first read of each file that the controller needs. Returns an error if a file
    /// is unusable.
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
