//! Turns many workers' single look-ups into few calls.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::provider::{Detail, Lookup, Provider, Query};

/// How long the first Node of a batch waits for company.
const GATHERING_TIME: Duration = Duration::from_millis(250);
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(750);

type Request = (Query, oneshot::Sender<Lookup>);

/// Its backlog is bounded by the number of workers, each of which waits for its answer.
pub(super) struct Batcher(mpsc::UnboundedSender<Request>);

impl Batcher {
    /// The future does the look-ups, and must be polled for as long as the batcher is used.
    pub(super) fn new(provider: &dyn Provider) -> (Self, impl Future<Output = ()>) {
        let (sender, mut requests) = mpsc::unbounded_channel::<Request>();
        let serve = async move {
            while let Some(first) = requests.recv().await {
                sleep(GATHERING_TIME).await;
                let batch =
                    std::iter::once(first).chain(std::iter::from_fn(|| requests.try_recv().ok()));
                let (queries, askers): (Vec<_>, Vec<_>) = batch.unzip();
                for (asker, lookup) in
                    askers.into_iter().zip(provider.look_up(&queries, Detail::WithLabels).await)
                {
                    asker.send(lookup).ok();
                }
                sleep(PAUSE_BETWEEN_BATCHES).await;
            }
        };
        (Self(sender), serve)
    }

    pub(super) async fn look_up(&self, query: Query) -> Result<Lookup> {
        let (asker, answer) = oneshot::channel();
        self.0.send((query, asker)).ok();
        answer.await.context("the look-up was dropped")
    }
}
