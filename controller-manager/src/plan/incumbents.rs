//! Looks for programs that already do the selected controllers' work.

use std::fmt;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared_informers::{
    Api, ApiError, Resource,
    records::{LEASES, PODS},
};
use tokio::time::{Instant, timeout_at};

use crate::{Module, flags::Flags};

/// A program that a module replaces, and how to detect an installation from its usual chart.
#[derive(Clone)]
pub(crate) struct Incumbent {
    pub(crate) program: &'static str,
    /// The name of its Lease, in any namespace.
    pub(crate) lease: String,
    /// A label of its pods, to detect it when it runs without leader election.
    pub(crate) pod_label: Option<&'static str>,
}

#[derive(Serialize)]
pub(super) struct Sighting {
    program: &'static str,
    /// Whether the program seems to be running, or `None` if the check failed.
    running: Option<bool>,
    evidence: String,
}

impl fmt::Display for Sighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.running {
            Some(true) => "still seems to run",
            Some(false) => "does not seem to run",
            None => "may be running",
        };
        write!(f, "{} {verdict}: {}", self.program, self.evidence)
    }
}

const OURSELVES: &str = "controller-manager";

/// Returns the programs to look for: those that the selected controllers replace, and another
/// installation of this manager.
pub(super) fn candidates(modules: &[&Module], selected: &[&str], flags: &Flags) -> Vec<Incumbent> {
    let modules = modules.iter().filter(|it| selected.iter().any(|name| it.has_controller(name)));
    let ourselves = selected.iter().map(|name| Incumbent {
        program: OURSELVES,
        lease: flags.election.lease_of(name, "").name.to_string(),
        pod_label: None,
    });
    let mut candidates = Vec::<Incumbent>::new();
    for candidate in modules.filter_map(|module| module.incumbent.clone()).chain(ourselves) {
        if candidates.iter().all(|known| known.lease != candidate.lease) {
            candidates.push(candidate);
        }
    }
    candidates
}

pub(super) async fn look_for(
    api: &Api,
    candidates: Vec<Incumbent>,
    deadline: Instant,
) -> Vec<Sighting> {
    let sightings = candidates.iter().map(|incumbent| async move {
        let found = timeout_at(deadline, evidence(api, incumbent)).await;
        let (running, evidence) = match found.unwrap_or(Err(ApiError::Timeout)) {
            Ok(Some(evidence)) => (Some(true), evidence),
            Ok(None) => {
                let pods =
                    incumbent.pod_label.map(|label| format!(", and no running pod has {label}"));
                let lease = &incumbent.lease;
                (Some(false), format!("no Lease {lease} is held{}", pods.unwrap_or_default()))
            }
            Err(error) => (None, error.to_string()),
        };
        Sighting { program: incumbent.program, running, evidence }
    });
    let mut sightings = join_all(sightings).await;
    sightings.retain(|it| it.program != OURSELVES || it.running == Some(true));
    sightings.dedup_by_key(|it| it.program);
    sightings
}

/// Looks for a held Lease or a running pod. Either is enough, so a failed read is an error only if
/// the other check finds nothing.
async fn evidence(api: &Api, incumbent: &Incumbent) -> Result<Option<String>, ApiError> {
    match tokio::join!(held_lease(api, &incumbent.lease), running_pod(api, incumbent.pod_label)) {
        (Ok(Some(evidence)), _) | (_, Ok(Some(evidence))) => Ok(Some(evidence)),
        (lease, pod) => lease.and(pod),
    }
}

async fn held_lease(api: &Api, name: &str) -> Result<Option<String>, ApiError> {
    let query = [("fieldSelector", format!("metadata.name={name}"))];
    Ok(cached_list(api, LEASES.resource, &query).await?.iter().find_map(|lease| {
        let spec = LeaseSpec::deserialize(&lease["spec"]).ok()?;
        let age = Timestamp::now().duration_since(spec.renew_time?.0).as_secs();
        // Allow twice the duration: the holder's clock may be behind, and this is only a hint.
        let is_fresh = age <= 2 * i64::from(spec.lease_duration_seconds?);
        let holder = spec.holder_identity.filter(|holder| is_fresh && !holder.is_empty())?;
        Some(format!("the Lease {} is held by {holder}", key(lease)))
    }))
}

async fn running_pod(api: &Api, label: Option<&str>) -> Result<Option<String>, ApiError> {
    let Some(label) = label else { return Ok(None) };
    let query = [("labelSelector", label.into()), ("fieldSelector", "status.phase=Running".into())];
    let pods = cached_list(api, PODS.resource, &query).await?;
    Ok(pods.first().map(|pod| format!("the pod {} is running", key(pod))))
}

/// Lists from the API server's cache. Otherwise, the API server would read every object of the type
/// from etcd to apply the selector.
async fn cached_list(
    api: &Api,
    resource: &Resource,
    query: &[(&str, String)],
) -> Result<Vec<Value>, ApiError> {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    let json =
        api.get(&format!("{}?resourceVersion=0&{query}", resource.collection_path(""))).await?;
    Ok(serde_json::from_value(serde_json::from_slice::<Value>(&json)?["items"].take())?)
}

fn key(object: &Value) -> String {
    ["namespace", "name"].map(|it| object["metadata"][it].as_str().unwrap_or_default()).join("/")
}
