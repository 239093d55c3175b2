//! Runs a hosted controller for as long as this replica holds its Lease.

use std::{fmt::Display, sync::Arc};

use anyhow::Result;
use controllers_framework::{Context, Runnable};
use futures::future::join_all;
use kube::{Client, runtime::controller::Action};
use shared_informers::{ObjectKey, Store, Whole};

use crate::{action, builder::Object, tasks::Tasks, triggers::Trigger};

pub(crate) struct Runner<K, R, P, M> {
    /// `None` in a dry run that does not start the controller.
    pub(crate) watched: Option<Watched<K>>,
    pub(crate) concurrency: usize,
    pub(crate) reconcile: R,
    pub(crate) error_policy: P,
    pub(crate) make_context: M,
}

pub(crate) struct Watched<K> {
    pub(crate) objects: Store<Whole<K>>,
    pub(crate) triggers: Vec<Trigger>,
}

impl<K, C, E, R, RF, P, M, MF> Runnable for Runner<K, R, P, M>
where
    K: Object,
    C: Send + Sync,
    E: Display + Send + 'static,
    R: Fn(Arc<K>, Arc<C>) -> RF + Send + Sync + 'static,
    RF: Future<Output = Result<Action, E>> + Send + 'static,
    P: Fn(Arc<K>, &E, Arc<C>) -> Action + Send + Sync + 'static,
    M: Fn(Client) -> MF + Send + Sync + 'static,
    MF: Future<Output = Result<Arc<C>>> + Send,
{
    async fn run(&self, context: Context) -> Result<()> {
        let Some(Watched { objects, triggers }) = &self.watched else {
            return std::future::pending().await;
        };
        let queue = context.queue();
        let triggers = join_all(Vec::from_iter(triggers.iter().map(|start| start(&queue))));
        let _subscription = queue.follow(objects, |update| update.new.map(|_| update.key.clone()));
        let shared = &(self.make_context)(context.writer.client()).await?;
        let tasks = &Tasks::new(self.concurrency);
        let reconcile = |key: ObjectKey| async move {
            let slot = tasks.slot(key.clone()).await?;
            let Some(object) = objects.get(&key).map(|record| record.object.clone()) else {
                return Ok(None);
            };
            match slot.run((self.reconcile)(object.clone(), shared.clone())).await? {
                Ok(action) => action::succeeded(&action),
                Err(error) => {
                    action::failed(&error, &(self.error_policy)(object, &error, shared.clone()))
                }
            }
        };
        tokio::join!(queue.run(self.concurrency, reconcile), triggers).0
    }
}
