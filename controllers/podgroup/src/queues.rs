//! Reads Volcano's Queues one at a time, and only when a decision depends on one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use shared_informers::{Api, ObjectKey, Scope, Text, records::QUEUES};
use tokio::{sync::OnceCell, time::Instant};
use tracing::debug;

/// What Volcano's CRD gives a group that names no queue.
pub(super) const DEFAULT_QUEUE: &str = "default";
/// All groups that wait for one queue share a read in this time.
const REMEMBER_FOR: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum QueueState {
    Open,
    NotOpen,
    Missing,
    /// The role or the cluster has no Queues, which says nothing about this one.
    Unknown,
}

impl QueueState {
    /// Whether Volcano's admission is known to refuse a new group in the queue.
    pub(super) fn refuses_groups(self) -> bool {
        matches!(self, Self::NotOpen | Self::Missing)
    }

    /// The Warning's reason for such a refusal, and what is wrong with the queue.
    pub(super) fn refusal(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Missing => Some(("QueueMissing", "does not exist")),
            Self::NotOpen => Some(("QueueNotOpen", "is not Open")),
            Self::Open | Self::Unknown => None,
        }
    }
}

/// Remembers only the answers that hold a write back, so a write never rests on an old one.
#[derive(Default)]
pub(super) struct Queues {
    refusals: Mutex<HashMap<Text, (QueueState, Instant)>>,
    /// `plan` writes nothing, so it remembers every answer for good.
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
            // The reader of a plan may lack what the manager has, and would be shown other decisions.
            Err(error) if error.code() == Some(403) && self.all.is_some() => bail!(
                "cannot read the queue {name:?}, so grant list on queues.scheduling.volcano.sh: {error}"
            ),
            Err(error) if matches!(error.code(), Some(403 | 404)) => {
                debug!(%error, "going on without Queues");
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
