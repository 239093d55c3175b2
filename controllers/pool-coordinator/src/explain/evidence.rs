//! Reads the Nodes and Leases that `explain` needs. A command cannot watch Leases change, so it
//! relies on their `renewTime`.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use controllers_framework::Question;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::Value;
use shared_informers::{
    Api, ObjectKey, Scope,
    records::{Lease, Node},
};

use crate::{
    Flags,
    autonomy::pool_of,
    eviction::Liveness,
    heartbeats::{self, Heartbeats},
    kinds::{LEASES, NODES, keys},
    outages::is_silent,
    view::{NODE_LEASE_NAMESPACE, node_leases},
    webhooks::EVICTIONS_PATH,
};

/// No selector finds a pool's Leases. Above this many, listing all Leases is cheaper than GETs.
const MOST_SINGLE_READS: usize = 20;
/// The moment of the reads, on the heartbeats' clock.
const NOW: Duration = Duration::ZERO;

/// A pool's nodes and their heartbeats.
pub(super) struct Evidence {
    members: Vec<Node>,
    heartbeats: Heartbeats,
    min_alive_ratio: f64,
}

impl Evidence {
    /// Reads only the node's own Lease.
    pub(super) async fn of_node(node: &Node, flags: &Flags, question: &Question) -> Result<Self> {
        Self::read(node, Vec::new(), flags, question.api()).await
    }

    pub(super) async fn of_pool(node: &Node, flags: &Flags, question: &Question) -> Result<Self> {
        let (api, mut members) = (question.api(), Vec::new());
        if let Some(pool) = pool_of(node) {
            let listed = api.list_live(NODES, &Scope::All, &format!("{}={pool}", keys::POOL)).await;
            members = listed.context("cannot list the Nodes of the pool")?;
        }
        Self::read(node, members, flags, api).await
    }

    async fn read(node: &Node, members: Vec<Node>, flags: &Flags, api: &Api) -> Result<Self> {
        let names = HashSet::<_>::from_iter(members.iter().chain([node]).map(|it| it.meta.name()));
        let leases = if names.len() > MOST_SINGLE_READS {
            let is_wanted = |lease: &Lease| names.contains(lease.meta.name());
            api.list_live_where(LEASES, &node_leases(), "", is_wanted).await
        } else {
            let keys =
                names.iter().map(|name| ObjectKey::new(NODE_LEASE_NAMESPACE, (*name).clone()));
            let reads = keys.map(async |key| api.read_live(LEASES, &key).await);
            try_join_all(reads).await.map(|leases| leases.into_iter().flatten().collect())
        };
        let mut heartbeats = Heartbeats::new(flags.node_alive_timeout);
        for lease in leases.context("cannot read the Leases of nodes")? {
            heartbeats.observe(&lease, NOW, Timestamp::now());
        }
        Ok(Self { members, heartbeats, min_alive_ratio: flags.pool_min_alive_ratio })
    }

    pub(super) fn size(&self) -> usize {
        self.members.len()
    }

    /// Returns how many of the pool's nodes renew their Leases. Evictions depend on this count.
    pub(super) fn alive(&self) -> usize {
        self.members.iter().filter(|node| self.is_alive(node.meta.name())).count()
    }

    /// Returns how many are alive or Ready. The Warning `PoolDown` depends on this count.
    pub(super) fn not_silent(&self) -> usize {
        self.members.iter().filter(|it| !is_silent(it, self.is_alive(it.meta.name()))).count()
    }

    pub(super) fn is_too_few(&self, alive: usize) -> bool {
        heartbeats::is_too_few(alive, self.size(), self.min_alive_ratio)
    }

    pub(super) fn liveness(&self, node: &str) -> Liveness {
        let pool_is_cut_off = self.is_too_few(self.alive());
        Liveness { node_is_alive: self.is_alive(node), pool_is_cut_off }
    }

    pub(super) fn is_delegated(&self, node: &str) -> bool {
        self.heartbeats.get(node).is_some_and(|it| it.is_alive(NOW) && it.delegated_renewals > 0)
    }

    fn is_alive(&self, node: &str) -> bool {
        self.heartbeats.get(node).is_some_and(|beat| beat.is_alive(NOW))
    }
}

/// Whether any ValidatingWebhookConfiguration, whatever its name, calls the eviction webhook.
pub(super) async fn has_eviction_webhook(api: &Api) -> Result<bool> {
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let list: Value = serde_json::from_slice(&api.get(path).await?)?;
    let configurations = list["items"].as_array().into_iter().flatten();
    let mut webhooks = configurations.filter_map(|it| it["webhooks"].as_array()).flatten();
    Ok(webhooks.any(|webhook| {
        let client = &webhook["clientConfig"];
        let target = client["service"]["path"].as_str().or(client["url"].as_str());
        target.is_some_and(|target| target.ends_with(EVICTIONS_PATH))
    }))
}
