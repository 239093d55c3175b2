//! What a controller has declared, and whether it is there yet.

use std::{collections::BTreeSet, future::pending};

use anyhow::{Result, bail};
use futures::{FutureExt, TryFutureExt, future::select_all};
use shared_informers::{StoreState, StoreStatus};
use tokio::sync::watch;

use crate::{Permission, Setup, Webhook};

/// What one controller has declared.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Needs {
    /// What its role must allow.
    pub permissions: BTreeSet<Permission>,
    /// The admission requests that it wants to see.
    pub webhooks: Vec<Webhook>,
    /// A flag that was given, and that does nothing unless the webhooks are served.
    pub webhook_server_for: Option<&'static str>,
    /// Why this dry run must not start it, if there is a reason.
    pub skipped: Option<String>,
    pub(super) stores: Vec<Dependency>,
    inputs: Vec<watch::Receiver<InputState>>,
}

/// How far the first read of a file has come, for a controller that cannot run without it.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum InputState {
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
pub(super) struct Dependency {
    pub(super) status: StoreStatus,
    pub(super) remote: bool,
}

impl Setup<'_> {
    /// Makes the controller wait for an input, as it waits for its stores.
    pub fn input(&mut self, state: watch::Receiver<InputState>) {
        self.needs.inputs.push(state);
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
            StoreState::Failed(_) => 4,
            _ => 2,
        };
        states.chain(inputs).max_by_key(distance).unwrap_or(StoreState::Current)
    }

    /// What keeps its stores and other inputs from being usable, and will not pass by waiting.
    pub fn obstacles(&self) -> BTreeSet<String> {
        let stores = self.stores.iter().filter_map(|store| match store.status.state() {
            StoreState::Blocked(reason) | StoreState::Failed(reason) => Some(reason),
            StoreState::Syncing(Some(error)) if store.remote => {
                Some(format!("the other cluster is away: {error}"))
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
