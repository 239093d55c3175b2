//! What the webhooks and the controller both see. Every replica keeps it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::RwLock;
use shared_informers::{
    Index, ObjectKey, Scope, Store, Subscription, Text,
    records::{LEASES, Lease, NODES, Node, PODS, Pod},
};

use super::{
    autonomy::{moves_with_its_pool, pool_of},
    census::Census,
    eviction::{self, Liveness},
    heartbeats::{Heartbeat, Heartbeats},
};
use crate::Setup;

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
    census: Census,
    heartbeats: Arc<RwLock<Heartbeats>>,
    _heartbeats_subscription: Subscription,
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
        let subscription = leases.subscribe(move |update| match update.new {
            Some(lease) => tracked.write().observe(lease, clock.time_watched(), Timestamp::now()),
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
            census: Census::new(alive_timeout),
            heartbeats,
            _heartbeats_subscription: subscription,
        }
    }

    pub(super) fn node_of(&self, pod: &Pod) -> Option<Arc<Node>> {
        self.nodes.get(&ObjectKey::cluster(pod.node_name.clone()?))
    }

    pub(super) fn heartbeat(&self, node: &str) -> Option<Heartbeat> {
        self.heartbeats.read().get(node)
    }

    /// Why a pod must not be evicted now, if there is a reason.
    pub(super) fn objection(&self, pod: &Pod) -> Option<String> {
        self.objection_on(pod, &*self.node_of(pod)?)
    }

    pub(super) fn objection_on(&self, pod: &Pod, node: &Node) -> Option<String> {
        let liveness = moves_with_its_pool(pod).then(|| self.liveness(node));
        eviction::objection(pod, node, liveness.unwrap_or_default(), Timestamp::now())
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
                .is_some_and(|pool| self.census.is_cut_off(pool, is_cut_off)),
        }
    }
}
