//! Makes an outage visible: which pools are down, and which evictions are held.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use controllers_framework::{Plan, Writer};
use jiff::Timestamp;
use prometheus::{
    IntGauge, IntGaugeVec, Registry, register_int_gauge_vec_with_registry as gauges,
    register_int_gauge_with_registry as gauge,
};
use shared_informers::{
    Meta, Text,
    records::{Node, Readiness},
};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::{autonomy::pool_of, endpoints::Endpoints, eviction, view::View};

/// Events expire after an hour, and an outage may well outlast that.
const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);
/// All controllers share one queue of Events, which a large outage must not fill.
const MOST_WARNINGS_AT_ONCE: usize = 200;

pub(super) struct Metrics {
    pool_down: IntGaugeVec,
    evictions_held: IntGauge,
    endpoints_kept: IntGauge,
}

impl Metrics {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            pool_down: gauges!(
                "controller_manager_pool_down",
                "1 while too few of an edge pool's nodes are alive.",
                &["pool"],
                registry
            )?,
            evictions_held: gauge!(
                "controller_manager_pool_evictions_held",
                "Pods that Kubernetes would have evicted from a node that is down.",
                registry
            )?,
            endpoints_kept: gauge!(
                "controller_manager_pool_endpoints_kept",
                "Endpoints that are kept ready although their pods are not.",
                registry
            )?,
        })
    }
}

/// The reporting state for one term of leadership.
struct Reporter<'a> {
    view: &'a View,
    metrics: &'a Metrics,
    /// Whether each pool was down at the last check.
    pools: BTreeMap<Text, bool>,
    warnings: Warnings,
}

pub(super) async fn report(
    view: &View,
    endpoints: Option<&Endpoints>,
    metrics: &Metrics,
    writer: &Writer,
) -> Result<()> {
    let mut reporter =
        Reporter { view, metrics, pools: BTreeMap::new(), warnings: Warnings::default() };
    loop {
        // Stale caches cannot show whether nodes are alive, so the last results are kept.
        if view.is_current() {
            writer.apply(reporter.round()).await?;
        }
        metrics.endpoints_kept.set(endpoints.map_or(0, Endpoints::count_kept) as i64);
        sleep(view.alive_timeout / 4).await;
    }
}

/// Reports once, for the `plan` command. It sends no Events, so the Warnings are not limited.
pub(super) async fn report_once(view: &View, metrics: &Metrics, writer: &Writer) -> Result<()> {
    ensure!(view.is_current(), "the store of Nodes or Leases is stale");
    let warnings = Warnings { is_unlimited: true, ..Warnings::default() };
    let plan = Reporter { view, metrics, pools: BTreeMap::new(), warnings }.round();
    writer.apply(plan).await.map(drop)
}

/// Whether a node is neither alive nor Ready. Readiness counts too, because a slow clock on the
/// node makes its Lease look old until the manager has seen the Lease change.
pub(super) fn is_silent(node: &Node, is_alive: bool) -> bool {
    node.readiness != Readiness::Ready && !is_alive
}

impl Reporter<'_> {
    fn round(&mut self) -> Plan {
        let nodes = self.view.nodes.all();
        self.report_pools(&nodes);
        self.report_evictions(&nodes);
        self.warnings.finish_round()
    }

    fn report_pools(&mut self, nodes: &[Arc<Node>]) {
        let mut members: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (pool, node) in nodes.iter().filter_map(|node| Some((pool_of(node)?, node))) {
            members.entry(pool).or_default().push(node);
        }
        let mut before = std::mem::take(&mut self.pools);
        for (pool, members) in members {
            let silent = members.iter().filter(|node| is_silent(node, self.view.is_alive(node)));
            let silent: Vec<_> = silent.collect();
            let (alive, size) = (members.len() - silent.len(), members.len());
            let is_down = self.view.is_too_few(alive, size);
            for node in silent.iter().filter(|_| is_down) {
                self.warnings.add(&node.meta, "PoolDown", || {
                    format!("pool {pool} is down: {alive} of its {size} nodes are alive")
                });
            }
            if before.remove(&pool) == Some(true) && !is_down {
                info!(%pool, alive, size, "the pool is up again");
            }
            self.metrics.pool_down.with_label_values(&[pool.as_str()]).set(is_down.into());
            self.pools.insert(pool, is_down);
        }
        for gone in before.keys() {
            self.metrics.pool_down.remove_label_values(&[gone.as_str()]).ok();
        }
    }

    fn report_evictions(&mut self, nodes: &[Arc<Node>]) {
        let (now, mut held) = (Timestamp::now(), 0);
        for node in nodes {
            let taints = self.view.evicting_taints(node);
            if taints.is_empty() {
                continue;
            }
            let pods = self.view.pods_by_node.get(node.meta.name());
            for pod in pods.iter().filter(|pod| eviction::is_due_for_outage(pod, &taints, now)) {
                let Some(reason) = self.view.objection(pod, node) else { continue };
                held += 1;
                self.warnings
                    .add(&pod.meta, "EvictionHeld", || format!("it is not evicted: {reason}"));
            }
        }
        self.metrics.evictions_held.set(held);
    }
}

/// Resets the metrics, so that a former leader does not keep reporting an outage that has ended.
impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        self.metrics.pool_down.reset();
        self.metrics.evictions_held.set(0);
        self.metrics.endpoints_kept.set(0);
    }
}

/// Repeats each object's Warning only every [`REPEAT_AFTER`], as long as its problem persists.
#[derive(Default)]
struct Warnings {
    /// When each object last got a Warning, by UID.
    earlier: HashMap<Text, Instant>,
    present: HashMap<Text, Instant>,
    plan: Plan,
    planned: usize,
    is_unlimited: bool,
}

impl Warnings {
    fn add(&mut self, about: &Meta, reason: &'static str, message: impl FnOnce() -> String) {
        let at = match self.earlier.get(&about.uid) {
            Some(at) if at.elapsed() < REPEAT_AFTER => *at,
            _ if self.planned == MOST_WARNINGS_AT_ONCE && !self.is_unlimited => return,
            _ => {
                self.plan.warn(about, reason, message());
                self.planned += 1;
                Instant::now()
            }
        };
        self.present.insert(about.uid.clone(), at);
    }

    fn finish_round(&mut self) -> Plan {
        let Self { present, plan, .. } = std::mem::take(self);
        self.earlier = present;
        plan
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::node;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_large_outage_is_told_in_portions_and_repeated_rarely() {
        let nodes = Vec::from_iter((0..250).map(|number| node(&format!("n{number}")).build()));
        let mut warnings = Warnings::default();
        let mut round = |down: usize| {
            nodes[..down].iter().for_each(|node| warnings.add(&node.meta, "Down", String::new));
            warnings.finish_round().warnings().count()
        };
        assert_eq!([round(250), round(250), round(250)], [200, 50, 0]);
        assert_eq!([round(240), round(250)], [0, 10], "a second outage is news");
        tokio::time::advance(REPEAT_AFTER).await;
        assert_eq!([round(250), round(250), round(250)], [200, 50, 0]);
    }
}
