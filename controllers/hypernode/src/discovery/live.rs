//! Repeats a decision with live reads before anything is written.
//!
//! A write has preconditions only on its own object. Whether the write is correct also depends on
//! the other HyperNodes, the configuration and the Nodes, whose caches may be stale. The reads use
//! `list`, because the controller's RBAC role does not allow `get`.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use controllers_framework::input::names::is_dns_subdomain;
use futures::{StreamExt, TryStreamExt, stream};
use shared_informers::{Api, ObjectKey, Pairs, Scope, Text, records::Node};
use tracing::info;

use super::{
    super::partial,
    decision::{Decision, Inputs},
};
use crate::kinds::{CONFIG_MAPS, NODES, keys};

/// For more Nodes than this, one list of all Nodes is faster than single reads.
const MOST_SINGLE_READS: usize = 100;
const MOST_READS_AT_ONCE: usize = 8;
/// The requeue delay after a cache was found stale. A cache that catches up usually triggers a
/// reconcile itself, but not if the missed change has been reverted in the meantime.
pub(super) const STALE_STORE_RECHECK: Duration = Duration::from_secs(30);

/// Decides again on live objects. Returns `None` if the ConfigMap no longer holds `configuration`.
pub(super) async fn decide(
    inputs: &Inputs<'_>,
    configuration: Option<&str>,
    stored_nodes: &[Arc<Node>],
    api: &Api,
) -> Result<Option<Decision>> {
    let scope = Scope::Object(inputs.config_map.key.clone());
    let live = api.list_live(CONFIG_MAPS, &scope, "").await.context("cannot read the ConfigMap")?;
    if live.first().is_none_or(|live| {
        live.data.get(keys::DISCOVERY_CONFIG).map(|text| text.as_str()) != configuration
    }) {
        info!("the discovery ConfigMap has changed, so writes wait until the cache catches up");
        return Ok(None);
    }
    let existing = partial::list(api).await.context("cannot read the HyperNodes")?;
    let existing: Vec<_> = existing.into_iter().map(|read| Arc::new(read.hypernode)).collect();

    let mut nodes = stored_nodes.to_vec();
    let (mut read, mut is_stale) = (HashSet::new(), false);
    loop {
        let mut decision = inputs.decide(&existing, &nodes);
        let unread: Vec<_> =
            decision.displaced.iter().filter(|name| !read.contains(*name)).cloned().collect();
        let reads_all = decision.shrinks || read.len() + unread.len() > MOST_SINGLE_READS;
        if reads_all {
            let live = read_nodes(api, Scope::All).await?;
            if labels_by_name(&live) != labels_by_name(&nodes) {
                (decision, is_stale) = (inputs.decide(&existing, &live), true);
            }
        } else {
            read.extend(unread.iter().cloned());
            if refresh(&mut nodes, unread, api).await? {
                // Decide again with the refreshed Nodes, which may displace further Nodes.
                is_stale = true;
                continue;
            }
        }
        if is_stale {
            decision.plan.recheck_in(STALE_STORE_RECHECK);
        }
        return Ok(Some(decision));
    }
}

/// Replaces the named Nodes with their live versions, and returns whether that changed anything.
async fn refresh(nodes: &mut Vec<Arc<Node>>, names: Vec<Text>, api: &Api) -> Result<bool> {
    let before: Vec<_> = nodes.extract_if(.., |node| names.contains(node.meta.name())).collect();
    // A hand-edited member may be an invalid name, which the API server would reject in a query.
    let names: Vec<_> = names.into_iter().filter(|name| is_dns_subdomain(name)).collect();
    let reads =
        stream::iter(names).map(|name| read_nodes(api, Scope::Object(ObjectKey::cluster(name))));
    let live: Vec<_> = reads.buffer_unordered(MOST_READS_AT_ONCE).try_concat().await?;
    let differs = labels_by_name(&live) != labels_by_name(&before);
    nodes.extend(live);
    Ok(differs)
}

async fn read_nodes(api: &Api, scope: Scope) -> Result<Vec<Arc<Node>>> {
    let nodes = api.list_live(NODES, &scope, "").await.context("cannot read the Nodes")?;
    Ok(nodes.into_iter().map(Arc::new).collect())
}

/// Returns the names and labels of Nodes, which are all that discovery reads from them.
fn labels_by_name(nodes: &[Arc<Node>]) -> BTreeMap<&Text, &Pairs> {
    nodes.iter().map(|node| (node.meta.name(), &node.labels)).collect()
}
