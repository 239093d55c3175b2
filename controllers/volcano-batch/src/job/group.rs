//! A Job's PodGroup.

use anyhow::Result;
use controllers_framework::Change;
use serde_json::{Value, json};
use shared_informers::{Api, ApiError, ObjectKey};

use crate::api::{GroupSpec, Job, Live, POD_GROUPS, PodGroup, controlled_by, merge_patch};

pub(super) const REFUSAL: &str = "PodGroupError";

/// Returns the key of the Job's PodGroup, and the key that Volcano used before version 1.5.
pub(super) fn keys(job: &Job) -> [ObjectKey; 2] {
    let name = format!("{}-{}", job.meta.name(), job.meta.uid);
    [ObjectKey::new(job.meta.key.namespace.clone(), name), job.meta.key.clone()]
}

/// Whether `group` is the Job's PodGroup. A group with the old-style name, which has no UID in it,
/// must also be controlled by the Job.
pub(super) fn belongs_to(group: &PodGroup, job: &Job) -> bool {
    group.meta.key != job.meta.key || job.controls(group.job.as_deref())
}

/// Reads the Job's PodGroup from the API server.
pub(super) async fn read(job: &Job, api: &Api) -> Result<Option<PodGroup>, ApiError> {
    for key in keys(job) {
        let group = api.read_live(POD_GROUPS, &key).await?;
        if let Some(group) = group.filter(|group| belongs_to(group, job)) {
            return Ok(Some(group));
        }
    }
    Ok(None)
}

pub(super) fn creation(live: &Live<Job>, wanted: &GroupSpec) -> Result<Change> {
    let (job, json, mut spec) = (&live.record, live.parse::<Value>()?, json!(wanted));
    spec["queue"] = json!(job.spec.queue);
    spec["networkTopology"] = json["spec"]["networkTopology"].clone();
    if let Some(topology) = spec["networkTopology"].as_object_mut()
        && topology.contains_key("highestTierAllowed")
    {
        topology.remove("highestTierName");
    }
    let metadata = json!({
        "labels": json["metadata"]["labels"],
        "annotations": json["metadata"]["annotations"],
        "ownerReferences": controlled_by(&job.meta),
    });
    let ([key, _], group) = (keys(job), json!({"metadata": metadata, "spec": spec}));
    Ok(of_job(Change::create(POD_GROUPS.resource, key, group, "its Job needs it"), job))
}

pub(super) fn update(job: &Job, group: &PodGroup, wanted: &GroupSpec) -> Option<Change> {
    (group.job.is_some() && *group.spec != *wanted).then(|| {
        let patch = merge_patch("spec", &*group.spec, wanted);
        of_job(Change::patch(&group.meta, patch, "its Job's minimums have changed"), job)
    })
}

pub(super) fn removal(job: &Job, group: &PodGroup) -> Option<Change> {
    let reason = "its Job has stopped or is restarting";
    (!group.meta.terminating).then(|| of_job(Change::delete_gracefully(&group.meta, reason), job))
}

fn of_job(change: Change, job: &Job) -> Change {
    change.on_behalf_of(&job.meta).refused_as(REFUSAL)
}
