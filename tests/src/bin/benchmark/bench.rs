//! The cluster on which contenders are measured, and ways to watch it.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use shared_informers::{
    InformerFactory, Scope, Store,
    records::{HYPER_NODES, HyperNode, POD_GROUPS, PODS, Pod, PodGroup},
};
use tests::{ControlPlane, Request, Usage, runtime};
use tokio::task::JoinSet;

use crate::{Flags, contender::Running, fill, report::Report};

/// The namespace of the pods that come and go.
pub const ARENA: &str = "arena";
pub const POLL_PERIOD: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(20 * 60);

pub struct Bench<'a> {
    pub flags: &'a Flags,
    pub report: &'a Report,
    /// The pods and groups of the arena. Looking at a store costs the API server nothing.
    pub pods: Store<Pod>,
    pub groups: Store<PodGroup>,
    pub hypernodes: Store<HyperNode>,
    _reflectors: JoinSet<()>,
    pub cluster: ControlPlane,
}

impl<'a> Bench<'a> {
    pub fn new(flags: &'a Flags, report: &'a Report) -> Result<Self> {
        let cluster = fill::prepared_cluster(flags.nodes)?;
        fill::with_full_size_objects(&cluster.kube, flags.nodes, flags.pods)?;
        let (_inside, mut reflectors) = (runtime().enter(), JoinSet::new());
        let mut factory = InformerFactory::new(cluster.kube.api().clone());
        let pods = factory.store(PODS, Scope::Namespace(ARENA.into()));
        let groups = factory.store(POD_GROUPS, Scope::Namespace(ARENA.into()));
        let hypernodes = factory.store(HYPER_NODES, Scope::All);
        factory.start(&mut reflectors)?;
        Ok(Self { flags, report, pods, groups, hypernodes, _reflectors: reflectors, cluster })
    }

    pub fn record(&self, running: &Running, measure: &str, unit: &'static str, value: f64) {
        self.report.record(running.column, measure, unit, value);
    }

    pub fn api_server(&self) -> Result<Usage> {
        Ok(Usage(self.cluster.api_server_id()?))
    }

    pub fn wait_for_no_requests(&self) -> Result<Vec<Request>> {
        wait_for_no_requests(&self.cluster)
    }

    pub fn clear_arena(&self) -> Result<()> {
        for kind in ["Deployment", "ReplicaSet", "Pod", "PodGroup"] {
            self.cluster.kube.delete(kind, &format!("{ARENA}/"))?;
        }
        wait_until("an empty arena", || {
            Ok(self.pods.all().is_empty() && self.groups.all().is_empty())
        })
    }
}

pub fn in_arena() -> serde_json::Value {
    json!({"metadata": {"namespace": ARENA}})
}

pub fn wait_until(what: &str, mut is_true: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_true()? {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(POLL_PERIOD);
    }
    Ok(())
}

/// Waits for two seconds with nothing but watches and Leases. Returns the other requests since the
/// audit log was last emptied.
pub fn wait_for_no_requests(cluster: &ControlPlane) -> Result<Vec<Request>> {
    let (mut work, mut offset) = (Vec::new(), 0);
    let is_work = |request: &Request| request.verb != "watch" && request.resource != "leases";
    wait_until("the requests to end", || {
        sleep(Duration::from_secs(2));
        let known = work.len();
        work.extend(cluster.audit.requests_after(&mut offset)?.into_iter().filter(is_work));
        Ok(work.len() == known)
    })?;
    Ok(work)
}
