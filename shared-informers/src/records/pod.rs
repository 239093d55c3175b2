use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Taint, keys,
    usage::{self, Container, ContainerStatus, PodResources, Requirements},
};
use crate::{
    DecodeError, Decoder, Kind, Meta, Metadata, Owner, Pairs, Record, Resource, Resources, Text,
};

/// Pods.
pub const PODS: Kind<Pod> = Kind::new(&Resource::new("", "v1", "Pod", "pods"));

/// What is kept of a Pod.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Pod {
    /// Identity and version.
    pub meta: Meta,
    /// When it was created, in Unix seconds.
    pub created: i64,
    /// Its controlling owner.
    pub owner: Option<Arc<Owner>>,
    /// Those of its labels that [`keys`] names.
    pub labels: Pairs,
    /// Those of its annotations that [`keys`] names.
    pub annotations: Pairs,
    /// `spec.nodeName`.
    pub node_name: Option<Text>,
    /// `spec.schedulerName`.
    pub scheduler_name: Text,
    /// `spec.priorityClassName`.
    pub priority_class: Option<Text>,
    /// `spec.tolerations`, complete and in order.
    pub tolerations: Arc<Vec<Toleration>>,
    /// What a ResourceQuota counts for it while it runs.
    pub usage: Arc<Resources>,
    /// Whether its phase is `Succeeded` or `Failed`.
    pub finished: bool,
    /// What its `DisruptionTarget` condition says about taints.
    pub taint_eviction: TaintEviction,
}

impl Pod {
    /// Neither finished nor terminating.
    pub fn is_live(&self) -> bool {
        !self.finished && !self.meta.terminating
    }
}

/// The state of a pod's `DisruptionTarget` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaintEviction {
    /// There is no such condition, or it has another cause than a taint.
    None,
    /// It is true, with the reason `DeletionByTaintManager`.
    Underway,
    /// It is false: Kubernetes meant to delete the pod, and gave up.
    GivenUp,
}

/// An entry of a pod's `spec.tolerations`. Absent strings are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Toleration {
    /// The taint's key, or empty for any.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub key: Text,
    /// `Exists`, or `Equal` by default.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub operator: Text,
    /// The taint's value, for `Equal`.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub value: Text,
    /// The taint's effect, or empty for any.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub effect: Text,
    /// For how long, or `None` for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Whether this toleration applies to a taint, for however long.
    pub fn matches(&self, taint: &Taint) -> bool {
        let numbers = || Some((taint.value.parse::<i64>().ok()?, self.value.parse::<i64>().ok()?));
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "Exists" => true,
                "Lt" => numbers().is_some_and(|(taint, limit)| taint < limit),
                "Gt" => numbers().is_some_and(|(taint, limit)| taint > limit),
                _ => self.value == taint.value,
            }
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    scheduler_name: String,
    priority_class_name: String,
    tolerations: Vec<Toleration>,
    containers: Option<Vec<Container>>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Resources,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

impl Record for Pod {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let condition = |name: &str| status.conditions.iter().find(|known| known.r#type == name);
        let usage = usage::of(&PodResources {
            containers: spec.containers.as_deref().unwrap_or_default(),
            init_containers: &spec.init_containers,
            statuses: [&status.container_statuses, &status.init_container_statuses],
            resize_infeasible: condition("PodResizePending")
                .is_some_and(|resize| resize.reason == "Infeasible"),
            pod_level: &spec.resources,
            overhead: &spec.overhead,
        });
        let disruption =
            condition("DisruptionTarget").map(|known| (&*known.status, &*known.reason));
        let owner = metadata.owner_references.iter().find(|owner| owner.controller);
        Ok(Self {
            meta: decoder.meta(&metadata),
            created: metadata.creation_timestamp.map_or(0, Timestamp::as_second),
            owner: owner.map(|owner| decoder.share(owner.clone())),
            labels: decoder.pairs(&metadata.labels, |key| keys::POD_LABELS.contains(&key)),
            annotations: decoder
                .pairs(&metadata.annotations, |key| keys::POD_ANNOTATIONS.contains(&key)),
            node_name: decoder.optional_text(&spec.node_name),
            scheduler_name: decoder.text(&spec.scheduler_name),
            priority_class: decoder.optional_text(&spec.priority_class_name),
            tolerations: decoder.share(spec.tolerations),
            usage: decoder.share(usage),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            taint_eviction: match disruption {
                Some(("True", "DeletionByTaintManager")) => TaintEviction::Underway,
                // Kubernetes clears the reason when it turns the condition false.
                Some(("False", "DeletionByTaintManager" | "")) => TaintEviction::GivenUp,
                _ => TaintEviction::None,
            },
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
