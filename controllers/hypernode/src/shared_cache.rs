//! The one [`SelectorCache`] that the controller and the webhook share.

use std::sync::Arc;

use anyhow::Result;
use shared_informers::{
    Store, Subscription,
    records::{HyperNode, Node},
};
use tokio::{sync::Mutex, task::spawn_blocking};

use crate::{
    hierarchy::Hierarchy,
    matching::{SelectorCache, has_selectors},
};

#[derive(Clone)]
pub(super) struct SharedCache {
    cache: Arc<Mutex<SelectorCache>>,
    _subscription: Arc<Subscription>,
}

impl SharedCache {
    pub(super) fn new(hypernodes: &Store<HyperNode>) -> Self {
        let cache: Arc<Mutex<SelectorCache>> = Arc::default();
        // Evict old versions as they change, since a standby may not use the cache again for a long
        // time. If the cache is locked, do not block the watch: the next use evicts them.
        let shared = cache.clone();
        let subscription = hypernodes.subscribe(move |update| {
            if let (Some(old), Ok(mut cache)) = (update.old, shared.try_lock()) {
                cache.forget(old, update.new);
            }
        });
        Self { cache, _subscription: subscription.into() }
    }

    /// Builds the hierarchy of `hypernodes`. If `subject` is given, it replaces its stored version.
    pub(super) async fn hierarchy(
        &self,
        mut hypernodes: Vec<Arc<HyperNode>>,
        subject: Option<Arc<HyperNode>>,
        nodes: Vec<Arc<Node>>,
    ) -> Result<Hierarchy> {
        let is_replaced = |other: &mut Arc<HyperNode>| {
            subject.as_ref().is_some_and(|subject| subject.meta.key == other.meta.key)
        };
        let replaced = hypernodes.extract_if(.., is_replaced).next();
        hypernodes.extend(subject.clone());
        if !hypernodes.iter().any(|hypernode| has_selectors(hypernode)) {
            return Ok(Hierarchy::new(hypernodes, &nodes));
        }
        // Compiling new patterns may take a second, which is too long to block an async worker
        // thread.
        let mut cache = self.cache.clone().lock_owned().await;
        let build = move || {
            subject.inspect(|subject| cache.note_review(subject, replaced.as_deref()));
            Hierarchy::with_cache(hypernodes, &nodes, &mut cache)
        };
        Ok(spawn_blocking(build).await?)
    }
}
