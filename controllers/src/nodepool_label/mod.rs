//! Labels each Node with the HyperShift NodePool that made it.

mod plan;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use shared_informers::{
    Api, Index, ObjectKey, Scope, Store,
    records::{MACHINES, Machine, NODES, Node, keys},
};

use self::plan::SyncMode;
use crate::{
    Built, Context, Controller, Plan, Setup,
    input::{kubeconfig, names},
};

const WORKERS: usize = 16;
const RECHECK_STALE_AFTER: Duration = Duration::from_secs(60);

/// The flags of `nodepool-label`.
#[derive(clap::Args)]
#[group(id = "nodepool-label")]
#[command(next_help_heading = "nodepool-label")]
pub struct Flags {
    /// The cluster that holds the Machines [default: this one]
    #[arg(long, value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,

    /// The namespace of the Machines [default: all]
    #[arg(long, value_name = "NAMESPACE", value_parser = names::namespace)]
    management_namespace: Option<String>,

    /// When a Machine's labels and taints are applied to its Node
    #[arg(long, value_enum, value_name = "MODE", default_value = "once")]
    nodepool_sync: SyncMode,
}

/// Makes the `nodepool-label` controller.
pub fn build(flags: Flags) -> Result<Built> {
    let management = flags.management_kubeconfig.as_deref().map(kubeconfig::from_file).transpose();
    Ok(Built::one(NodePoolLabel {
        management: management.context("--management-kubeconfig")?,
        scope: flags
            .management_namespace
            .map_or(Scope::All, |namespace| Scope::Namespace(namespace.into())),
        sync: flags.nodepool_sync,
        stores: None,
    }))
}

struct NodePoolLabel {
    management: Option<kube::Config>,
    scope: Scope,
    sync: SyncMode,
    stores: Option<Stores>,
}

struct Stores {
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

#[async_trait]
impl Controller for NodePoolLabel {
    fn name(&self) -> &'static str {
        "nodepool-label"
    }

    fn initialize(&mut self, setup: &mut Setup<'_>) -> Result<()> {
        setup.permit(NODES.resource, &["patch"]);
        let nodes = setup.store(NODES);
        let (machines, management) = match self.management.take() {
            Some(cluster) => {
                let api = setup.api().for_cluster(cluster.clone());
                let store = setup.remote_store(cluster, MACHINES, self.scope.clone());
                store.and_then(|store| Ok((store, api?))).context("--management-kubeconfig")?
            }
            None => (setup.scoped_store(MACHINES, self.scope.clone()), setup.api().clone()),
        };
        let nodes_by_machine = nodes.index(machine_of);
        self.stores = Some(Stores { nodes_by_machine, nodes, machines, management });
        Ok(())
    }

    async fn run(&self, context: Context) -> Result<()> {
        let stores = self.stores.as_ref().context("not initialized")?;
        let Stores { nodes, nodes_by_machine, machines, .. } = stores;
        let (queue, nodes_by_machine, writer) =
            (context.queue(), nodes_by_machine.clone(), &context.writer);
        let _subscriptions = [
            queue.follow(nodes, |update| {
                update.new.and_then(machine_of).map(|_| update.key.clone())
            }),
            queue.follow(machines, move |update| {
                nodes_by_machine.get(update.key).into_iter().map(|node| node.meta.key.clone())
            }),
        ];
        let reconcile =
            |key| async move { writer.apply(stores.plan(&key, self.sync).await?).await };
        queue.run(WORKERS, reconcile).await
    }
}

impl Stores {
    /// A taint that is added, or a label that is taken away, can cost a pod its node. So whatever
    /// is written comes from a live read of the Machine.
    async fn plan(&self, node: &ObjectKey, sync: SyncMode) -> Result<Plan> {
        let Some(node) = self.nodes.get(node) else { return Ok(Plan::default()) };
        let Some(machine) = machine_of(&node).and_then(|key| self.machines.get(&key)) else {
            return Ok(Plan::default());
        };
        let plan = plan::plan(&node, &machine, sync);
        if plan.changes().next().is_none() {
            return Ok(plan);
        }
        // As a list, since the role need not allow `get`.
        let key = &machine.meta.key;
        let live = self.management.list_live(MACHINES, &Scope::Object(key.clone()), "").await;
        let live = live.with_context(|| format!("cannot read Machine {key}"))?;
        let mut plan = live.first().map(|live| plan::plan(&node, live, sync)).unwrap_or_default();
        if live.first() != Some(&*machine) {
            // A relist would not announce a change that was taken back meanwhile.
            plan.recheck_in(RECHECK_STALE_AFTER);
        }
        Ok(plan)
    }
}
