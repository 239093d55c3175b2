//! Decides on an eviction by reading the Node from the API server.
//!
//! If that read fails, the caches only tell which pods are protected, and their evictions are
//! denied.

use std::{sync::Arc, time::Duration};

use shared_informers::{Api, ApiError, ObjectKey, records::Pod};
use tokio::{sync::Semaphore, time::timeout};

use super::{autonomy::is_protected, view::View};
use crate::kinds::NODES;

/// This is below the chart's webhook timeout of 3 s, after which a pod without the autonomy
/// annotation would be evicted.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// Reads are limited because each takes a connection to the API server.
const MOST_READS_AT_ONCE: usize = 8;

pub(super) struct EvictionValidator {
    view: Arc<View>,
    api: Api,
    slots: Semaphore,
}

impl EvictionValidator {
    pub(super) fn new(view: Arc<View>, api: &Api) -> Self {
        // The evictor's own rate limit paces these reads, and they must not queue behind our writes.
        Self { view, api: api.without_rate_limit(), slots: Semaphore::new(MOST_READS_AT_ONCE) }
    }

    /// Why a pod must not be evicted now, if there is a reason.
    pub(super) async fn objection(&self, pod: &Pod) -> Option<String> {
        let node = ObjectKey::cluster(pod.node_name.clone().filter(|_| pod.is_live())?);
        let ask = async {
            let _slot = self.slots.acquire().await;
            match self.api.read_live(NODES, &node).await? {
                Some(node) => self.view.live_objection(&self.api, pod, &node).await,
                None => Ok(None),
            }
        };
        timeout(TIME_LIMIT, ask).await.unwrap_or(Err(ApiError::Timeout)).unwrap_or_else(|error| {
            is_protected(pod, self.view.node_of(pod).as_deref())
                .then(|| format!("the state of node {node} is in doubt: {error}"))
        })
    }
}
