//! Reads Volcano's Queues one at a time, and only when a decision depends on one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use shared_informers::{Api, ObjectKey, Scope, Text, records::QUEUES};
use tokio::{sync::OnceCell, time::Instant};
use tracing::debug;

/// The queue that Volcano's CRD defaults a group to.
pub(super) const DEFAULT_QUEUE: &str = "default";
/// How long a refusal is cached, so that all groups that wait for one queue share a read.
const REMEMBER_FOR: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum QueueState {
    Open,
    NotOpen,
    Missing,
    /// Queues may not be listed or their CRD is missing, so nothing is known about this queue.
    Unknown,
}

impl QueueState {
    /// Whether Volcano's admission is known to refuse a new group in the queue.
    pub(super) fn refuses_groups(self) -> bool {
        matches!(self, Self::NotOpen | Self::Missing)
    }

    /// If the queue refuses groups, returns the Warning's reason and what is wrong with the queue.
    pub(super) fn refusal(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Missing => Some(("QueueMissing", "does not exist")),
            Self::NotOpen => Some(("QueueNotOpen", "is not Open")),
            Self::Open | Self::Unknown => None,
        }
    }
}

/// Reads the state of queues. It caches only the answers that prevent a write, so that no write is
/// based on an outdated answer.
#[derive(Default)]
pub(super) struct Queues {
    refusals: Mutex<HashMap<Text, (QueueState, Instant)>>,
    /// Set only for the `plan` command, which writes nothing and can therefore cache every answer.
    all: Option<Mutex<HashMap<Text, Arc<OnceCell<QueueState>>>>>,
}

impl Queues {
    pub(super) fn new(is_planning: bool) -> Self {
        Self { all: is_planning.then(Mutex::default), ..Self::default() }
    }

    pub(super) async fn read(&self, api: &Api, name: &Text) -> Result<QueueState> {
        let Some(all) = &self.all else { return self.read_again(api, name).await };
        let answer = all.lock().entry(name.clone()).or_default().clone();
        answer.get_or_try_init(|| self.read_again(api, name)).await.copied()
    }

    async fn read_again(&self, api: &Api, name: &Text) -> Result<QueueState> {
        if let Some(state) = self.remembered(name) {
            return Ok(state);
        }
        // A GET would answer 404 both for a missing Queue and for a missing CRD.
        let only = Scope::Object(ObjectKey::cluster(name.clone()));
        let state = match api.list_live(QUEUES, &only, "").await.as_deref() {
            Ok([]) => QueueState::Missing,
            Ok([queue, ..]) if queue.open => QueueState::Open,
            Ok(_) => QueueState::NotOpen,
            // The user of `plan` may lack a permission that the manager has. Ignoring the queue
            // would then show decisions that the manager would not make.
            Err(error) if error.code() == Some(403) && self.all.is_some() => bail!(
                "cannot read the queue {name:?}, so grant list on queues.scheduling.volcano.sh: {error}"
            ),
            Err(error) if matches!(error.code(), Some(403 | 404)) => {
                debug!(%error, "cannot list Queues, so their state is ignored");
                QueueState::Unknown
            }
            Err(error) => bail!("cannot read the queue {name:?}: {error}"),
        };
        if state.refuses_groups() {
            self.refusals.lock().insert(name.clone(), (state, Instant::now()));
        }
        Ok(state)
    }

    fn remembered(&self, name: &Text) -> Option<QueueState> {
        let mut answers = self.refusals.lock();
        answers.retain(|_, (_, read)| read.elapsed() < REMEMBER_FOR);
        answers.get(name).map(|(state, _)| *state)
    }
}
