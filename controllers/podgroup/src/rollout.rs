//! Whether a Deployment's rollout can make a whole gang.
//!
//! No pod of a gang is ready before all exist. Until one is ready, the Deployment controller makes
//! only `maxSurge` plus `maxUnavailable` new pods, whatever the health of the old ones.

use std::sync::Arc;

use serde_json::Value;
use shared_informers::records::Workload;

use super::{contents::parse_count, situation::Situation};
use crate::kinds::{DEPLOYMENTS, keys};

/// Where a ReplicaSet stands among those of its Deployment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rollout {
    Unremarkable,
    /// It is on its way out, and no longer gets its Deployment's annotations.
    Superseded,
    /// It has fewer replicas than its gang needs, and may yet get more.
    Short,
    /// It has fewer, and the old ReplicaSets take up the rest of what the Deployment may have.
    Stalled,
}

impl Rollout {
    /// The ReplicaSet, if it is a Deployment's and has fewer replicas than its gang needs.
    pub(super) fn in_question(situation: &Situation) -> Option<&Workload> {
        let set = situation.workload.as_deref().filter(|set| is_of_deployment(set))?;
        (1..situation.size()).contains(&set.replicas?).then_some(set)
    }

    /// `siblings` are the Deployment's ReplicaSets, with this one, or none if they are not watched.
    /// The manager may not read the Deployment itself.
    pub(super) fn of(situation: &Situation, siblings: &[Arc<Workload>]) -> Self {
        let Some(set) = Self::in_question(situation).filter(|_| !siblings.is_empty()) else {
            return Self::Unremarkable;
        };
        if siblings.iter().any(|it| count(it, keys::REVISION) > count(set, keys::REVISION)) {
            return Self::Superseded;
        }
        if situation.runs() || count(set, keys::DESIRED_REPLICAS) < Some(situation.size()) {
            return Self::Unremarkable;
        }
        let total: u64 = siblings.iter().filter_map(|it| it.replicas).map(u64::from).sum();
        match count(set, keys::MAX_REPLICAS) {
            Some(most) if total >= most.into() => Self::Stalled,
            _ => Self::Short,
        }
    }
}

pub(super) fn is_of_deployment(workload: &Workload) -> bool {
    workload.owner.as_ref().is_some_and(|owner| owner.is(DEPLOYMENTS))
}

/// How many pods a workload runs at once when no rollout is under way.
pub(super) fn full_size(workload: &Workload) -> Option<u32> {
    let desired = count(workload, keys::DESIRED_REPLICAS).filter(|_| is_of_deployment(workload));
    desired.or(workload.concurrent_pods)
}

fn count(set: &Workload, key: &str) -> Option<u32> {
    parse_count(set.annotations.get(key)?)
}

/// `maxSurge` and `maxUnavailable` of a stored Deployment in pods, or `None` for `Recreate`.
pub(super) fn limits(deployment: &Value) -> Option<(u64, u64)> {
    let spec = &deployment["spec"];
    let (replicas, rolling) = (spec["replicas"].as_u64()?, spec["strategy"].get("rollingUpdate")?);
    let hundredths = |limit: &Value| match limit.as_str() {
        Some(text) => text.strip_suffix('%')?.parse::<u64>().ok()?.checked_mul(replicas),
        None => limit.as_u64()?.checked_mul(100),
    };
    let surge = hundredths(&rolling["maxSurge"])?.div_ceil(100);
    let unavailable = hundredths(&rolling["maxUnavailable"])? / 100;
    // Kubernetes lets one pod go where rounding would leave no way forward.
    Some((surge, unavailable.max((surge == 0).into())))
}

pub(super) fn advice(size: u32) -> String {
    format!(
        "raise maxSurge and maxUnavailable so that they add up to {size}, or replace spec.strategy \
         by {{type: Recreate}}, which stops all old pods first"
    )
}
