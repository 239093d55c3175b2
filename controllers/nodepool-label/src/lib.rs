//! The `nodepool-label` controller, which labels each Node with the HyperShift NodePool that
//! created it.
//!
//! It reads the NodePool's name, labels and taints from the Node's Cluster API Machine, which may
//! be in a separate management cluster.

mod kinds;
mod plan;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use controllers_framework::{
    Built, Context, Plan, Runnable, Setup, controller,
    input::{kubeconfig, names},
};
use prometheus::PullingGauge;
use shared_informers::{
    Api, Index, ObjectKey, Scope, Store, StoreState, StoreStatus,
    records::{Machine, Node},
    with_tls_advice,
};

use self::plan::SyncMode;
use crate::kinds::{MACHINES, NODES, keys};

const WORKERS: usize = 16;
const RECHECK_STALE_AFTER: Duration = Duration::from_secs(60);

/// The flags of `nodepool-label`.
#[derive(clap::Args)]
#[group(id = "nodepool-label")]
#[command(next_help_heading = "nodepool-label")]
pub struct Flags {
    /// The kubeconfig of the cluster that holds the Machines [default: the Nodes' cluster]
    #[arg(long, value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,

    /// The namespace of the Machines [default: all]
    #[arg(long, value_name = "NAMESPACE", value_parser = names::namespace)]
    management_namespace: Option<String>,

    /// When a Machine's labels and taints are applied to its Node
    #[arg(long, value_enum, value_name = "MODE", default_value = "once")]
    nodepool_sync: SyncMode,
}

/// Builds the `nodepool-label` controller.
///
/// Fails if the file that `--management-kubeconfig` names is unreadable or invalid.
pub fn build(flags: Flags) -> Result<Built> {
    let read = |path: PathBuf| kubeconfig::from_file(&path).map(|config| (config, path));
    let management = flags.management_kubeconfig.map(read).transpose();
    let management = management.context("--management-kubeconfig")?;
    let scope = flags
        .management_namespace
        .map_or(Scope::All, |namespace| Scope::Namespace(namespace.into()));
    Ok(Built::one(controller("nodepool-label", move |setup| {
        NodePoolLabel::new(setup, management, scope, flags.nodepool_sync)
    })))
}

struct NodePoolLabel {
    sync: SyncMode,
    nodes: Store<Node>,
    nodes_by_machine: Index<Node, ObjectKey>,
    machines: Store<Machine>,
    /// The cluster that holds the Machines.
    management: Api,
}

fn machine_of(node: &Node) -> Option<ObjectKey> {
    let annotation = |key| node.annotations.get(key).cloned();
    Some(ObjectKey::new(annotation(keys::MACHINE_NAMESPACE)?, annotation(keys::MACHINE_NAME)?))
}

/// Returns whether the Machine CRD is missing. Most clusters have no Cluster API, so this should
/// not raise an alert, whereas a missing permission should.
fn lacks_its_crd(store: &StoreStatus) -> bool {
    matches!(store.state(), StoreState::Blocked(reason) if reason.ends_with("is not installed"))
}

impl NodePoolLabel {
    fn new(
        setup: &mut Setup<'_>,
        management: Option<(kube::Config, PathBuf)>,
        scope: Scope,
        sync: SyncMode,
    ) -> Result<Self> {
        setup.permit(NODES.resource, &["patch"]);
        let nodes = setup.store(NODES);
        let is_local = management.is_none();
        let (machines, management) = match management {
            Some((cluster, path)) => {
                let api = setup.api().for_cluster(cluster);
                let api =
                    api.map_err(|it| anyhow!("--management-kubeconfig: {}", with_tls_advice(it)))?;
                api.reload_with(move || kubeconfig::from_file(&path));
                (setup.remote_store_from(api.clone(), MACHINES, scope), api)
            }
            None => (setup.scoped_store(MACHINES, scope), setup.api().clone()),
        };
        let status = machines.status();
        setup.registry().register(Box::new(PullingGauge::new(
            "controller_manager_cluster_api_absent",
            "1 if this cluster has no Machine CRD, and no management cluster is named.",
            Box::new(move || (is_local && lacks_its_crd(&status)).into()),
        )?))?;
        let nodes_by_machine = nodes.index(machine_of);
        Ok(Self { sync, nodes_by_machine, nodes, machines, management })
    }

    /// Plans the changes to a Node. Adding a taint or removing a label can evict pods, so every
    /// write is based on a live read of the Machine.
    async fn plan(&self, node: &ObjectKey) -> Result<Plan> {
        let Some(node) = self.nodes.get(node) else { return Ok(Plan::default()) };
        let Some(machine) = machine_of(&node).and_then(|key| self.machines.get(&key)) else {
            return Ok(Plan::default());
        };
        let plan = plan::plan(&node, &machine, self.sync);
        if plan.changes().next().is_none() {
            return Ok(plan);
        }
        // The Machine is read with `list`, so that the role does not have to allow `get`.
        let key = &machine.meta.key;
        let live = self.management.list_live(MACHINES, &Scope::Object(key.clone()), "").await;
        let live = live.with_context(|| format!("cannot read Machine {key}"))?;
        let mut plan =
            live.first().map(|live| plan::plan(&node, live, self.sync)).unwrap_or_default();
        if live.first() != Some(&*machine) {
            // The cache is behind. If the Machine changes back before a relist, no event will
            // arrive, so the Node is checked again later.
            plan.recheck_in(RECHECK_STALE_AFTER);
        }
        Ok(plan)
    }
}

impl Runnable for NodePoolLabel {
    async fn run(&self, context: Context) -> Result<()> {
        let Self { nodes, nodes_by_machine, machines, .. } = self;
        let (queue, writer) = (context.queue(), &context.writer);
        let _subscriptions = [
            queue.follow(nodes, |update| {
                update.new.and_then(machine_of).map(|_| update.key.clone())
            }),
            queue.follow_referenced(machines, nodes_by_machine),
        ];
        let reconcile = |key| async move { writer.apply(self.plan(&key).await?).await };
        queue.run(WORKERS, reconcile).await
    }
}
