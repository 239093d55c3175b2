//! What the webhooks and the controller both see. Every replica keeps it.

use std::{sync::Arc, time::Duration};

use controllers_framework::Setup;
use jiff::Timestamp;
use parking_lot::RwLock;
use shared_informers::{
    Api, ApiError, Index, ObjectKey, Scope, Store, StoreState, Subscription, Text,
    records::{Lease, Node, Pod, Taint},
};

use super::{
    autonomy::{moves_with_its_pool, pool_of},
    cut_off_cache::CutOffCache,
    eviction::{self, Liveness},
    heartbeats::{Heartbeat, Heartbeats},
    taint_times::TaintTimes,
};
use crate::kinds::{LEASES, NODES, PODS};

const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";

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
    heartbeats: Arc<RwLock<Heartbeats>>,
    taint_times: Arc<RwLock<TaintTimes>>,
    _subscriptions: [Subscription; 2],
}

impl View {
    pub(super) fn new(
        setup: &mut Setup<'_>,
        alive_timeout: Duration,
        min_alive_ratio: f64,
    ) -> Self {
        let (nodes, pods, leases) =
            (setup.store(NODES), setup.store(PODS), setup.scoped_store(LEASES, node_leases()));
        let heartbeats = Arc::new(RwLock::new(Heartbeats::new(alive_timeout)));
        // Not through a queue, which would merge the renewals that have to be counted.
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
            heartbeats,
            taint_times,
            _subscriptions: [renewals, taints],
        }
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

    /// Why a pod must not be evicted now, as far as the stores can tell.
    pub(super) fn objection(&self, pod: &Pod, node: &Node) -> Option<String> {
        let is_counted = || self.node_of(pod).is_some_and(|seen| pool_of(&seen) == pool_of(node));
        let is_known = moves_with_its_pool(pod) && self.is_current() && is_counted();
        self.objection_given(pod, node, is_known.then(|| self.liveness(node)))
    }

    /// The same for a Node that was just read live. If the answer rests on the node being dead, its
    /// Lease is read live too.
    pub(super) async fn live_objection(
        &self,
        api: &Api,
        pod: &Pod,
        node: &Node,
    ) -> Result<Option<String>, ApiError> {
        // Taken first: a renewal that the store gets during the read must not pass for an old one.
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

    fn liveness(&self, node: &Node) -> Liveness {
        let now = self.leases.time_watched();
        let is_cut_off = |pool: &Text| {
            let (members, heartbeats) = (self.nodes_by_pool.get(pool), self.heartbeats.read());
            let steady =
                members.iter().filter(|member| heartbeats.is_steady(member.meta.name(), now));
            !members.is_empty()
                && (steady.count() as f64 / members.len() as f64) < self.min_alive_ratio
        };
        Liveness {
            node_is_alive: self.heartbeat(node.meta.name()).is_some_and(|beat| beat.is_alive(now)),
            pool_is_cut_off: pool_of(node)
                .is_some_and(|pool| self.cut_off_pools.is_cut_off(pool, is_cut_off)),
        }
    }
}
