//! Combines the single look-ups of many workers into a few calls to the provider.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use super::provider::{Lookup, Provider, Purpose, Query};

/// How long the first query of a batch waits for more queries to arrive.
const GATHERING_TIME: Duration = Duration::from_millis(250);
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(750);
/// An answer that is older than this is too stale to act on.
const ANSWER_LASTS: Duration = Duration::from_secs(10);

type Request = (Query, oneshot::Sender<Lookup>);

/// Batches look-ups. The channel needs no bound, because each worker waits for its answer before it
/// sends another query.
pub(super) struct Batcher {
    requests: mpsc::UnboundedSender<Request>,
    offered: Mutex<HashMap<Query, (Lookup, Instant)>>,
}

impl Batcher {
    /// Returns the batcher and a future that performs its look-ups. The caller must poll the future
    /// for as long as it uses the batcher.
    pub(super) fn new(
        provider: &dyn Provider,
        purpose: Purpose,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, mut requests) = mpsc::unbounded_channel::<Request>();
        let serve = async move {
            while let Some(first) = requests.recv().await {
                sleep(GATHERING_TIME).await;
                let batch =
                    std::iter::once(first).chain(std::iter::from_fn(|| requests.try_recv().ok()));
                let (queries, askers): (Vec<_>, Vec<_>) = batch.unzip();
                for (asker, lookup) in
                    askers.into_iter().zip(provider.look_up(&queries, purpose).await)
                {
                    asker.send(lookup).ok();
                }
                sleep(PAUSE_BETWEEN_BATCHES).await;
            }
        };
        (Self { requests: sender, offered: Mutex::default() }, serve)
    }

    /// Stores answers that the caller has just received, replacing all stored answers. Each can
    /// serve one look-up within [`ANSWER_LASTS`].
    pub(super) fn offer(&self, answers: impl IntoIterator<Item = (Query, Lookup)>) {
        let dated = answers.into_iter().map(|(query, lookup)| (query, (lookup, Instant::now())));
        *self.offered.lock() = dated.collect();
    }

    pub(super) async fn look_up(&self, query: Query) -> Result<Lookup> {
        let offered = self.offered.lock().remove(&query);
        if let Some((lookup, _)) = offered.filter(|(_, since)| since.elapsed() < ANSWER_LASTS) {
            return Ok(lookup);
        }
        let (asker, answer) = oneshot::channel();
        self.requests.send((query, asker)).ok();
        answer.await.context("the look-up was dropped")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct KnowsNothing;

    #[async_trait::async_trait]
    impl Provider for KnowsNothing {
        async fn look_up(&self, queries: &[Query], _: Purpose) -> Vec<Lookup> {
            vec![Lookup::NotFound; queries.len()]
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_offered_answer_is_used_once_and_only_while_it_is_new() {
        let (batcher, batches) = Batcher::new(&KnowsNothing, Purpose::Monitor);
        tokio::spawn(batches);
        let query = Query::new("n");
        let offer = || batcher.offer([(query.clone(), Lookup::Terminated)]);
        let look_up = async || batcher.look_up(query.clone()).await.unwrap();
        offer();
        assert_eq!([look_up().await, look_up().await], [Lookup::Terminated, Lookup::NotFound]);
        offer();
        sleep(ANSWER_LASTS).await;
        assert_eq!(look_up().await, Lookup::NotFound);
    }
}
