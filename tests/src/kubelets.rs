//! The heartbeats of nodes that do not exist.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use crate::{Kube, objects};

/// Kubernetes' controllers that evict pods from nodes that are down.
pub const EVICTION_CONTROLLERS: &str = "node-lifecycle-controller,taint-eviction-controller";

/// Makes those give up on a node after 6 s, however many others are down too.
pub const EVICTION_FLAGS: &[&str] = &[
    "--node-monitor-grace-period=6s",
    "--node-monitor-period=500ms",
    "--node-eviction-rate=100",
    "--unhealthy-zone-threshold=0.99",
];

/// Renews Leases a few times a second, until it is dropped.
pub struct Kubelets {
    kube: Kube,
    /// For each node whose Lease is renewed, whether a peer does it.
    renewed: Arc<Mutex<BTreeMap<String, bool>>>,
    thread: Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>,
}

impl Kubelets {
    /// No node yet.
    pub fn new(kube: &Kube) -> Self {
        let (renewed, (stop, stopped)) =
            (Arc::<Mutex<BTreeMap<String, bool>>>::default(), mpsc::channel());
        let (client, nodes) = (kube.clone(), renewed.clone());
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(300))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                for (node, delegated) in &*nodes.lock() {
                    // Like a kubelet, it rides out an API server that is away.
                    Self::renew(&client, node, *delegated).ok();
                }
            }
        });
        Self { kube: kube.clone(), renewed, thread: Some((stop, thread)) }
    }

    /// Renews a node's Lease once, creating it if need be.
    pub fn renew(kube: &Kube, node: &str, delegated: bool) -> Result<()> {
        let annotations = json!({"openyurt.io/delegate-heartbeat": delegated.then_some("true")});
        let spec = json!({"holderIdentity": node, "renewTime": format!("{:.6}", Timestamp::now())});
        let (name, patch) = (
            format!("kube-node-lease/{node}"),
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        );
        if kube.patch("Lease", &name, patch.clone()).is_err() {
            kube.create(objects::merged(
                json!({
                    "kind": "Lease",
                    "metadata": {"namespace": "kube-node-lease", "name": node},
                }),
                patch,
            ))?;
        }
        Ok(())
    }

    /// The node's kubelet reaches the API server, reports Ready, and renews its own Lease.
    pub fn connect(&self, node: &str) -> Result<()> {
        let mut renewed = self.renewed.lock();
        Self::renew(&self.kube, node, false)?;
        renewed.insert(node.into(), false);
        self.kube.patch_status("Node", node, objects::readiness("True")).map(drop)
    }

    /// The node's Lease is renewed by a peer.
    pub fn delegate(&self, node: &str) {
        self.renewed.lock().insert(node.into(), true);
    }

    /// The node's Lease is renewed no more.
    pub fn cut_off(&self, node: &str) {
        self.renewed.lock().remove(node);
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}
