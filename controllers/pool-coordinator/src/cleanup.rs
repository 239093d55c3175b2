use anyhow::{Context, Result};
use controllers_framework::{Plan, WriteError, Writer, taints};
use shared_informers::Scope;
use tracing::warn;

use super::{
    autonomy::Autonomy,
    delegation::UNSCHEDULABLE,
    endpoints::{self, SLICES, Slice},
    tolerations,
};
use crate::kinds::{NODES, PODS_WITH_READINESS};

const ATTEMPTS: usize = 10;

/// Undoes the controller's changes, after the manager has been uninstalled.
///
/// It restores the pods' original tolerations, removes the `node.openyurt.io/unschedulable` taint,
/// and releases the endpoints that were kept ready. EndpointSlices are skipped with a warning if
/// listing them is forbidden.
///
/// # Errors
///
/// Fails if a list or a write fails. A write that conflicts with another change is retried, for up
/// to 10 attempts.
pub async fn cleanup(writer: &Writer) -> Result<()> {
    const REASON: &str = "the manager is uninstalled";
    for _ in 0..ATTEMPTS {
        let slices = marked_slices(writer).await?;
        let pods = writer
            .api()
            .list_live(PODS_WITH_READINESS, &Scope::All, "")
            .await
            .context("cannot list the pods")?;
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
                .chain(nodes.iter().filter_map(|node| taints::remove(node, UNSCHEDULABLE, REASON)))
                .chain(endpoints::release_all(&slices, &pods, REASON)),
        );
        match writer.apply(plan).await {
            Err(error) if matches!(error.downcast_ref(), Some(WriteError::Outdated)) => {}
            outcome => return outcome.map(drop),
        }
    }
    Err(WriteError::Outdated).context("objects keep changing. Is the manager still running?")
}

async fn marked_slices(writer: &Writer) -> Result<Vec<Slice>> {
    let selector = endpoints::selector();
    match writer.api().list_live_where(SLICES, &Scope::All, &selector, Slice::is_marked).await {
        // A role that was made without --keep-endpoints-ready may not list them.
        Err(error) if error.code() == Some(403) => {
            warn!(%error, "cannot list EndpointSlices, so endpoints that were kept ready are not released");
            Ok(Vec::new())
        }
        slices => slices.context("cannot list the EndpointSlices"),
    }
}
