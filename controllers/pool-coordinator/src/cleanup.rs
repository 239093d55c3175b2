use anyhow::{Context, Result};
use controllers_framework::{Plan, WriteError, Writer, taints};
use shared_informers::Scope;

use super::{autonomy::Autonomy, delegation::UNSCHEDULABLE, tolerations};
use crate::kinds::{NODES, PODS};

const ATTEMPTS: usize = 10;

/// For after an uninstall: restores the tolerations that were changed, and removes the pool taints.
pub async fn cleanup(writer: &Writer) -> Result<()> {
    const REASON: &str = "the manager is uninstalled";
    for _ in 0..ATTEMPTS {
        let pods =
            writer.api().list_live(PODS, &Scope::All, "").await.context("cannot list the pods")?;
        let nodes = writer
            .api()
            .list_live(NODES, &Scope::All, "")
            .await
            .context("cannot list the Nodes")?;
        let restored = pods.iter().filter_map(|pod| {
            Some(tolerations::edit(pod, Autonomy::Off)?.into_change(pod, REASON))
        });
        let mut plan = Plan::default();
        plan.then(
            restored
                .chain(nodes.iter().filter_map(|node| taints::remove(node, UNSCHEDULABLE, REASON))),
        );
        match writer.apply(plan).await {
            Err(error) if matches!(error.downcast_ref(), Some(WriteError::Outdated)) => {}
            outcome => return outcome.map(drop),
        }
    }
    Err(WriteError::Outdated).context("objects keep changing. Is the manager still running?")
}
