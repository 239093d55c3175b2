//! Checks whether a Deployment's rollout can create all the pods of a gang.
//!
//! No pod of a gang is ready before all exist. Until a new pod is ready, the Deployment controller
//! creates only `maxSurge` plus `maxUnavailable` new pods, however healthy the old ones are.

use std::sync::Arc;

use serde_json::Value;
use shared_informers::records::Workload;

use super::{contents::parse_count, situation::Situation};
use crate::kinds::{DEPLOYMENTS, keys};

/// The state of a ReplicaSet in its Deployment's rollout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rollout {
    Unremarkable,
    /// A newer ReplicaSet exists, so this one no longer gets its Deployment's annotations.
    Superseded,
    /// The ReplicaSet has fewer replicas than its gang needs, but may still get more.
    Short,
    /// The ReplicaSet has too few replicas and cannot get more, because the old ReplicaSets hold
    /// the rest of the pods that the Deployment may have.
    Stalled,
}

impl Rollout {
    /// Returns the ReplicaSet if it belongs to a Deployment and has too few replicas for its gang.
    pub(super) fn in_question(situation: &Situation) -> Option<&Workload> {
        let set = situation.workload.as_deref().filter(|set| is_of_deployment(set))?;
        (1..situation.size()).contains(&set.replicas?).then_some(set)
    }

    /// Works out the state from `siblings`, because the manager may not read the Deployment itself.
    ///
    /// `siblings` are all of the Deployment's ReplicaSets, including this one. The slice is empty
    /// if ReplicaSets are not watched.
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

/// Returns a Deployment's `maxSurge` and `maxUnavailable` as pod counts, or `None` for `Recreate`.
pub(super) fn limits(deployment: &Value) -> Option<(u64, u64)> {
    let spec = &deployment["spec"];
    let (replicas, rolling) = (spec["replicas"].as_u64()?, spec["strategy"].get("rollingUpdate")?);
    let hundredths = |limit: &Value| match limit.as_str() {
        Some(text) => text.strip_suffix('%')?.parse::<u64>().ok()?.checked_mul(replicas),
        None => limit.as_u64()?.checked_mul(100),
    };
    let surge = hundredths(&rolling["maxSurge"])?.div_ceil(100);
    let unavailable = hundredths(&rolling["maxUnavailable"])? / 100;
    // If both round to 0, Kubernetes allows one unavailable pod so that the rollout can proceed.
    Some((surge, unavailable.max((surge == 0).into())))
}

pub(super) fn advice(size: u32) -> String {
    format!(
        "raise maxSurge and maxUnavailable so that they add up to {size}, or replace spec.strategy \
         with {{type: Recreate}}, which stops all old pods first"
    )
}
