//! A Job's PersistentVolumeClaims. They survive restarts, and are deleted only with the Job.

use anyhow::Result;
use controllers_framework::{Change, Plan};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use shared_informers::{Api, Kind, ObjectKey, Resource, Text};

use super::obstacle::Obstacle;
use crate::api::{FORWARDING, Job, Live, Owned, controlled_by};

pub(super) const CLAIMS: Kind<Owned> =
    Kind::new(&Resource::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims"));
pub(super) const REFUSAL: &str = "PVCError";

/// Returns a name suffix that looks like Volcano's 12 random characters. It is deterministic, so
/// that a retry does not create a second object.
pub(super) fn suffix(job: &Job, purpose: &str) -> String {
    let hash = digest(&SHA256, format!("{}/{purpose}", job.meta.uid).as_bytes());
    hash.as_ref()
        .iter()
        .take(12)
        .filter_map(|byte| char::from_digit(u32::from(*byte) % 36, 36))
        .collect()
}

/// Returns the claim name for an entry of `spec.volumes`, generating one if the entry has none.
pub(super) fn claim_name(job: &Job, position: usize) -> Text {
    match &job.spec.volumes[position].volume_claim_name {
        name if name.is_empty() => {
            format!("{}-pvc-{}", job.meta.name(), suffix(job, &position.to_string())).into()
        }
        name => name.clone(),
    }
}

/// Returns the claims' entries for `status.controlledResources`.
pub(super) fn entries(job: &Job) -> impl Iterator<Item = (Text, Text)> {
    let names = (0..job.spec.volumes.len()).map(|position| claim_name(job, position));
    names.map(|name| (format!("volume-pvc-{name}").into(), name))
}

/// Plans to create a claim for each volume that names none, and then to write the names into the
/// Job. If `forwards` is true, the same write adds the job-forwarding annotation.
pub(super) async fn provide(
    live: &Live<Job>,
    forwards: bool,
    api: &Api,
) -> Result<Result<Plan, Obstacle>> {
    let (job, mut unnamed) = (&live.record, Vec::new());
    for (position, volume) in job.spec.volumes.iter().enumerate() {
        let key = ObjectKey::new(job.meta.key.namespace.clone(), claim_name(job, position));
        let exists = api.read_live(CLAIMS, &key).await?.is_some();
        if volume.volume_claim_name.is_empty() {
            unnamed.push((position, key, exists));
        } else if !exists {
            let message = format!("the PersistentVolumeClaim {:.253?} does not exist", key.name);
            return Ok(Err(Obstacle::new(REFUSAL, message)));
        }
    }
    if unnamed.is_empty() && (job.is_forwarded || !forwards) {
        return Ok(Ok(Plan::default()));
    }

    let (mut creations, mut edited) = (Vec::new(), live.parse::<Value>()?);
    for (position, key, exists) in unnamed {
        let volume = &mut edited["spec"]["volumes"][position];
        if !volume["volumeClaim"].is_object() {
            let path = &job.spec.volumes[position].mount_path;
            return Ok(Err(Obstacle::new(
                REFUSAL,
                format!("the volume at {path:.80?} has no claim"),
            )));
        }
        volume["volumeClaimName"] = json!(key.name);
        if !exists {
            let metadata = json!({"ownerReferences": controlled_by(&job.meta)});
            let claim = json!({"metadata": metadata, "spec": volume["volumeClaim"]});
            creations.push(Change::create(CLAIMS.resource, key, claim, "a Job asks for it"));
        }
    }
    if forwards {
        edited["metadata"]["annotations"][FORWARDING] = Value::from("true");
    }
    let (mut plan, of_job) =
        (Plan::default(), |it: Change| it.on_behalf_of(&job.meta).refused_as(REFUSAL));
    let reason = "it needs the names of its claims, or the job-forwarding annotation";
    plan.then(creations.into_iter().map(of_job));
    plan.then([of_job(Change::update(&job.meta, edited, reason))]);
    Ok(Ok(plan))
}
