//! Creates and deletes a Job's supporting objects: claims, plugins' objects and the PodGroup.

use anyhow::{Error, Result};
use controllers_framework::{ChangeStatus, Plan, Receipt, Writer};

use super::{
    draft::Draft,
    group,
    obstacle::Obstacle,
    plugins::{self, Plugins, objects},
    situation::Situation,
    volumes,
};
use crate::api::{GroupSpec, JOBS, Job, Live};

/// The reason why upkeep stopped early.
pub(super) enum Setback {
    /// An obstacle that has not been reported yet. No watch event will signal that it is resolved.
    Obstacle(Obstacle),
    /// A request failed. If the API server rejected it, the writer has already emitted a Warning.
    Error(Error, Option<Obstacle>),
    /// The Job itself was written, so the step must be decided again.
    JobEdited,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Error(error, None)
    }
}

impl From<Obstacle> for Setback {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(obstacle)
    }
}

async fn apply(writer: &Writer, plan: Plan, refusal: &'static str) -> Result<Receipt, Setback> {
    let mut receipt = Receipt::default();
    match writer.apply_with_receipt(plan, &mut receipt).await {
        Ok(_) => Ok(receipt),
        Err(error) => Err(Setback::Error(error, Obstacle::of_refusal(refusal, &receipt))),
    }
}

/// Whether the status shows that all claims and plugins' objects exist for the current replicas.
pub(super) fn is_recorded(job: &Job, Draft { status, ledger }: &Draft) -> bool {
    let mut entries = plugins::entries(job).chain(volumes::entries(job));
    entries.all(|(key, value)| status.controlled_resources.get(&key) == Some(&value))
        && ledger.notes.replicas == replicas(job)
}

fn replicas(job: &Job) -> Vec<u32> {
    job.spec.tasks.iter().filter(|_| !job.spec.plugins.is_empty()).map(|it| it.replicas).collect()
}

/// Creates or updates all supporting objects. The PodGroup is created last, because it reserves
/// capacity in the queue.
pub(super) async fn provide_all(
    writer: &Writer,
    (situation, live): (&Situation, &Live<Job>),
    (plugins, forwards): (&Plugins, bool),
    wanted: &GroupSpec,
    draft: &mut Draft,
) -> Result<(), Setback> {
    let (job, api) = (&situation.job, writer.api());
    follow_minimums(writer, situation, wanted).await?;

    let receipt =
        apply(writer, volumes::provide(live, forwards, api).await??, volumes::REFUSAL).await?;
    // Decide again only if the Job really changed. If the API server drops the edit, this would
    // otherwise loop forever.
    let mut writes =
        receipt.results.iter().filter(|it| matches!(it.status, ChangeStatus::Written { .. }));
    if writes.any(|write| write.resource == JOBS.resource) {
        return Err(Setback::JobEdited);
    }
    draft.status.controlled_resources.extend(volumes::entries(job));

    let mut plan = objects::provide(job, plugins.objects(job), api).await??;
    plugins.remarks.iter().for_each(|remark| plan.warn(&job.meta, plugins::REFUSAL, remark));
    apply(writer, plan, plugins::REFUSAL).await?;
    draft.status.controlled_resources.extend(plugins::entries(job));
    draft.ledger.notes.replicas = replicas(job);

    let creation = situation.group.is_none().then(|| group::creation(live, wanted)).transpose()?;
    apply(writer, Plan::of(creation), group::REFUSAL).await.map(drop)
}

pub(super) async fn follow_minimums(
    writer: &Writer,
    Situation { job, group, .. }: &Situation,
    wanted: &GroupSpec,
) -> Result<(), Setback> {
    let update = group.as_ref().and_then(|group| group::update(job, group, wanted));
    apply(writer, Plan::of(update), group::REFUSAL).await.map(drop)
}

/// Recreates the `svc` plugin's ConfigMap if it is missing. Containers cannot restart without it.
pub(super) async fn restore_config_map(
    writer: &Writer,
    job: &Job,
    plugins: &Plugins,
) -> Result<(), Setback> {
    let mut wanted = plugins.objects(job);
    wanted.retain(|object| object.name.resource == objects::CONFIG_MAPS);
    apply(writer, objects::provide(job, wanted, writer.api()).await??, plugins::REFUSAL)
        .await
        .map(drop)
}

pub(super) async fn remove_all(
    writer: &Writer,
    Situation { job, group, .. }: &Situation,
    draft: &mut Draft,
) -> Result<(), Setback> {
    let removal = group.as_ref().and_then(|group| group::removal(job, group));
    // Try both deletions even if the first fails. The PodGroup goes first, because it reserves
    // capacity in the queue.
    let of_group = apply(writer, Plan::of(removal), group::REFUSAL).await;
    apply(writer, objects::remove(job, writer.api()).await?, plugins::REFUSAL).await?;
    plugins::remove_entries(&mut draft.status);
    of_group?;
    draft.ledger.notes.teardown = false;
    Ok(())
}
