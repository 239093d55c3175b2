//! Reads Volcano's Queues one at a time, and only when a decision depends on one.

use std::{collections::HashMap, time::Duration};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use shared_informers::{Api, ObjectKey, Scope, Text, records::QUEUES};
use tokio::time::Instant;
use tracing::debug;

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
}

/// Remembers only the answers that hold a write back, so a write never rests on an old one.
#[derive(Default)]
pub(super) struct Queues(Mutex<HashMap<Text, (QueueState, Instant)>>);

impl Queues {
    pub(super) async fn read(&self, api: &Api, name: &Text) -> Result<QueueState> {
        if let Some(state) = self.remembered(name) {
            return Ok(state);
        }
        // A GET would answer 404 both for a missing Queue and for a missing CRD.
        let only = Scope::Object(ObjectKey::cluster(name.clone()));
        let state = match api.list_live(QUEUES, &only, "").await.as_deref() {
            Ok([]) => QueueState::Missing,
            Ok([queue, ..]) if queue.open => QueueState::Open,
            Ok(_) => QueueState::NotOpen,
            Err(error) if matches!(error.code(), Some(403 | 404)) => {
                debug!(%error, "going on without Queues");
                QueueState::Unknown
            }
            Err(error) => bail!("cannot read the queue {name:?}: {error}"),
        };
        if state.refuses_groups() {
            self.0.lock().insert(name.clone(), (state, Instant::now()));
        }
        Ok(state)
    }

    fn remembered(&self, name: &Text) -> Option<QueueState> {
        let mut answers = self.0.lock();
        answers.retain(|_, (_, read)| read.elapsed() < REMEMBER_FOR);
        answers.get(name).map(|(state, _)| *state)
    }
}
