//! The cached state that the webhooks and the controller share. Every replica maintains it.

use std::{sync::Arc, time::Duration};

use controllers_framework::Setup;
use jiff::Timestamp;
use parking_lot::RwLock;
use shared_informers::{
    Api, ApiError, Filter, Index, ObjectKey, Scope, Store, StoreState, Subscription, Text,
    records::{Lease, Node, Pod, Taint},
};

use super::{
    autonomy::{is_autonomous, is_marked, moves_with_its_pool, pool_of},
    cut_off_cache::CutOffCache,
    eviction::{self, Liveness},
    heartbeats::{self, Heartbeat, Heartbeats},
    taint_times::TaintTimes,
};
use crate::kinds::{LEASES, NODES, PODS, PODS_WITH_READINESS};

pub(super) const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";

pub(super) fn node_leases() -> Scope {
    Scope::Namespace(NODE_LEASE_NAMESPACE.into())
}

pub(super) struct View {
    pub(super) nodes: Store<Node>,
    pub(super) pods: Store<Pod>,
    pub(super) leases: Store<Lease>,
    pub(super) pods_by_node: Index<Pod, Text>,
    pub(super) alive_timeout: Duration,
    nodes_by_pool: Index<Node, Text>,
    min_alive_ratio: f64,
    cut_off_pools: CutOffCache,
    /// Caches, for each node, whether it went silent together with its pool.
    cut_off_nodes: CutOffCache,
    heartbeats: Arc<RwLock<Heartbeats>>,
    taint_times: Arc<RwLock<TaintTimes>>,
    _subscriptions: [Subscription; 2],
}

impl View {
    pub(super) fn new(
        setup: &mut Setup<'_>,
        keeps_endpoints_ready: bool,
        alive_timeout: Duration,
        min_alive_ratio: f64,
    ) -> Self {
        let (nodes, leases) = (setup.store(NODES), setup.scoped_store(LEASES, node_leases()));
        let pods = if keeps_endpoints_ready {
            // The endpoints webhook cannot wait for a new list when a node becomes autonomous.
            setup.store(PODS_WITH_READINESS)
        } else {
            let filter = Filter::all().matching_until(is_marked, &nodes, is_autonomous);
            setup.filtered_store(PODS, Scope::All, filter)
        };
        let heartbeats = Arc::new(RwLock::new(Heartbeats::new(alive_timeout)));
        // This bypasses the work queue, which would merge renewals that must each be counted.
        let (tracked, clock) = (heartbeats.clone(), leases.clone());
        let renewals = leases.subscribe(move |update| match update.new {
            Some(lease) => tracked.write().observe(lease, clock.time_watched(), Timestamp::now()),
            None => tracked.write().forget(&update.key.name),
        });
        let taint_times = Arc::new(RwLock::new(TaintTimes::default()));
        let tracked = taint_times.clone();
        let taints = nodes.subscribe(move |update| match update.new {
            Some(node) => tracked.write().observe(node, Timestamp::now()),
            None => tracked.write().forget(&update.key.name),
        });
        Self {
            pods_by_node: pods.index(|pod| pod.node_name.clone()),
            nodes_by_pool: nodes.index(pool_of),
            nodes,
            pods,
            leases,
            alive_timeout,
            min_alive_ratio,
            cut_off_pools: CutOffCache::new(alive_timeout),
            cut_off_nodes: CutOffCache::new(alive_timeout),
            heartbeats,
            taint_times,
            _subscriptions: [renewals, taints],
        }
    }

    /// Only for the `plan` command. See [`Heartbeats::judge_at_a_glance`].
    pub(super) fn judge_at_a_glance(&self) {
        self.heartbeats.write().judge_at_a_glance();
    }

    pub(super) fn node_of(&self, pod: &Pod) -> Option<Arc<Node>> {
        self.nodes.get(&ObjectKey::cluster(pod.node_name.clone()?))
    }

    pub(super) fn heartbeat(&self, node: &str) -> Option<Heartbeat> {
        self.heartbeats.read().get(node)
    }

    pub(super) fn evicting_taints(&self, node: &Node) -> Vec<Taint> {
        self.taint_times.read().evicting_taints(node)
    }

    pub(super) fn is_current(&self) -> bool {
        let stores = [self.nodes.status(), self.leases.status()];
        stores.iter().all(|store| store.state() == StoreState::Current)
    }

    /// Returns why a pod must not be evicted now, according to the caches.
    pub(super) fn objection(&self, pod: &Pod, node: &Node) -> Option<String> {
        self.objection_given(pod, node, self.knows_liveness(pod, node).then(|| self.liveness(node)))
    }

    /// Like [`Self::objection`], for a Node that was just read from the API server. If the eviction
    /// is allowed only because the node is dead, the Lease is read from there too.
    pub(super) async fn live_objection(
        &self,
        api: &Api,
        pod: &Pod,
        node: &Node,
    ) -> Result<Option<String>, ApiError> {
        // This is taken before the read. Otherwise a renewal that reaches the cache during the read
        // would look like an old one.
        let seen = self.heartbeat(node.meta.name()).and_then(|beat| beat.renew_time);
        let objection = self.objection(pod, node);
        if objection.is_some() || self.objection_given(pod, node, None).is_none() {
            return Ok(objection);
        }
        let key = ObjectKey::new(NODE_LEASE_NAMESPACE, node.meta.name().clone());
        let renewed = api.read_live(LEASES, &key).await?.and_then(|lease| lease.renew_time);
        let liveness = Liveness { node_is_alive: renewed != seen, pool_is_cut_off: false };
        Ok(self.objection_given(pod, node, Some(liveness)))
    }

    fn objection_given(
        &self,
        pod: &Pod,
        node: &Node,
        liveness: Option<Liveness>,
    ) -> Option<String> {
        eviction::objection(pod, node, &self.evicting_taints(node), liveness, Timestamp::now())
    }

    pub(super) fn is_alive(&self, node: &Node) -> bool {
        let now = self.leases.time_watched();
        self.heartbeat(node.meta.name()).is_some_and(|beat| beat.is_alive(now))
    }

    pub(super) fn is_too_few(&self, alive: usize, members: usize) -> bool {
        heartbeats::is_too_few(alive, members, self.min_alive_ratio)
    }

    /// Whether this is a `pool` pod and the caches can tell if its node and pool are alive.
    fn knows_liveness(&self, pod: &Pod, node: &Node) -> bool {
        let is_counted = || self.node_of(pod).is_some_and(|seen| pool_of(&seen) == pool_of(node));
        moves_with_its_pool(pod) && self.is_current() && is_counted()
    }

    fn liveness(&self, node: &Node) -> Liveness {
        let is_cut_off = |pool: &Text| self.has_too_few(pool, |_, _| true);
        Liveness {
            node_is_alive: self.is_alive(node),
            pool_is_cut_off: pool_of(node)
                .is_some_and(|pool| self.cut_off_pools.is_cut_off(pool, is_cut_off)),
        }
    }

    /// Returns the liveness to use at the moment when Kubernetes marks a node as unreachable.
    ///
    /// Peers that lost the link together with the node may count as alive for a few more seconds.
    /// Only peers that renewed their Lease well after the node are therefore counted.
    pub(super) fn early_liveness(&self, pod: &Pod, node: &Node) -> Option<Liveness> {
        let is_cut_off = |name: &Text| {
            pool_of(node).is_some_and(|pool| {
                self.has_too_few(&pool, |all, peer| all.has_outlived(peer, name))
            })
        };
        self.knows_liveness(pod, node).then(|| Liveness {
            node_is_alive: self.is_alive(node),
            pool_is_cut_off: self.cut_off_nodes.is_cut_off(node.meta.name().clone(), is_cut_off),
        })
    }

    /// Whether too few of a pool's nodes have been alive for a whole timeout and satisfy `counts`.
    fn has_too_few(&self, pool: &Text, counts: impl Fn(&Heartbeats, &str) -> bool) -> bool {
        let now = self.leases.time_watched();
        let (members, heartbeats) = (self.nodes_by_pool.get(pool), self.heartbeats.read());
        let names = members.iter().map(|member| member.meta.name());
        let alive =
            names.filter(|name| heartbeats.is_steady(name, now) && counts(&heartbeats, name));
        self.is_too_few(alive.count(), members.len())
    }
}
