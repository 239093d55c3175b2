use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Progress, Taint, defaults,
    usage::{self, Amounts, Container, ContainerStatus, PodResources, Requirements},
};
use crate::{
    DecodeError, Decoder, Fields, Kind, Meta, Owner, Pairs, ProtobufDecoder, Record, Resource,
    Resources, SelectableField, Text,
    wire::{Format, Object},
};

/// The [`Kind`] for Pods.
pub const PODS: Kind<Pod> = Kind::new(&Resource::new("", "v1", "Pod", "pods"));

/// The record of a Pod.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Pod {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// `metadata.creationTimestamp`, in Unix seconds.
    pub created: u32,
    /// The pod's controlling owner.
    pub owner: Option<Arc<Owner>>,
    /// The labels that were declared with [`Kind::keeping`].
    pub labels: Pairs,
    /// The annotations that were declared with [`Kind::keeping`].
    pub annotations: Pairs,
    /// `spec.nodeName`.
    pub node_name: Option<Text>,
    /// `spec.schedulerName`.
    pub scheduler_name: Text,
    /// `spec.priorityClassName`.
    pub priority_class: Option<Text>,
    /// `spec.tolerations`, complete and in order, if [`Self::TOLERATIONS`] was declared.
    pub tolerations: Arc<Vec<Toleration>>,
    /// The usage that a ResourceQuota counts for the running pod, if [`Self::USAGE`] was declared.
    pub usage: Arc<Resources>,
    /// Whether the pod's phase is `Succeeded` or `Failed`.
    pub finished: bool,
    /// The pod's phase and container results, if [`Self::PROGRESS`] was declared.
    pub progress: Option<Arc<Progress>>,
    /// Whether the pod is being evicted for a taint, according to its `DisruptionTarget` condition.
    pub taint_eviction: TaintEviction,
    /// The state of the `Ready` condition, if [`Self::READINESS`] was declared.
    pub readiness: Option<PodReadiness>,
}

impl Pod {
    /// The name to pass to [`Fields::costly`] to fill [`Self::tolerations`].
    pub const TOLERATIONS: &str = "tolerations";
    /// The name to pass to [`Fields::costly`] to fill [`Self::usage`].
    pub const USAGE: &str = "usage";
    /// The name to pass to [`Fields::costly`] to fill [`Self::progress`].
    pub const PROGRESS: &str = "progress";
    /// The name to pass to [`Fields::costly`] to fill [`Self::readiness`].
    ///
    /// The field is small, but it is costly because it changes often.
    pub const READINESS: &str = "readiness";

    /// Returns `true` if the pod is neither finished nor terminating.
    pub fn is_live(&self) -> bool {
        !self.finished && !self.meta.terminating
    }
}

/// The state of a pod's taint-based eviction, according to its `DisruptionTarget` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaintEviction {
    /// The pod has no such condition, or the condition was not caused by a taint.
    None,
    /// The condition is true, with the reason `DeletionByTaintManager`.
    Underway,
    /// The condition is false, because Kubernetes meant to delete the pod and then gave up.
    GivenUp,
}

/// The state of a pod's `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PodReadiness {
    /// The condition is true.
    Ready,
    /// The kubelet last reported the pod ready, but Kubernetes set the condition to false because
    /// of the node's state.
    Overruled,
    /// The kubelet reports that the pod is not ready, or has not reported yet.
    NotReady,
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
    /// How many seconds the taint is tolerated, or `None` for no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Returns `true` if this toleration matches `taint`, regardless of `toleration_seconds`.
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

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(message, repeated, tag = 2)]
    #[serde(deserialize_with = "list_or_null")]
    containers: Vec<Container>,
    #[prost(string, tag = 10)]
    node_name: String,
    #[prost(string, tag = 19)]
    scheduler_name: String,
    #[prost(message, repeated, tag = 20)]
    init_containers: Vec<Container>,
    #[prost(message, repeated, tag = 22)]
    tolerations: Vec<WireToleration>,
    #[prost(string, tag = 24)]
    priority_class_name: String,
    #[prost(btree_map = "string, message", tag = 32)]
    overhead: Amounts,
    #[prost(message, required, tag = 40)]
    resources: Requirements,
}

/// Accepts `null`, because a mutating webhook sees pods that have not been validated yet.
fn list_or_null<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Container>, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct WireToleration {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    operator: String,
    #[prost(string, tag = 3)]
    value: String,
    #[prost(string, tag = 4)]
    effect: String,
    #[prost(int64, optional, tag = 5)]
    toleration_seconds: Option<i64>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[prost(string, tag = 1)]
    phase: String,
    #[prost(message, repeated, tag = 2)]
    conditions: Vec<Condition>,
    #[prost(message, repeated, tag = 8)]
    container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = 10)]
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[prost(string, tag = 1)]
    r#type: String,
    #[prost(string, tag = 2)]
    status: String,
    #[prost(string, tag = 5)]
    reason: String,
}

impl Record for Pod {
    const DEFAULT_FIELDS: Fields = defaults::POD;

    const SELECTABLE_FIELDS: &'static [SelectableField<Self>] = &[
        ("spec.nodeName", |pod| pod.node_name.as_deref().unwrap_or_default()),
        ("spec.schedulerName", |pod| &pod.scheduler_name),
    ];

    const DECODE_PROTOBUF: Option<ProtobufDecoder<Self>> =
        Some(|message, decoder| Self::read(Format::Protobuf, message, decoder));

    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        Self::read(Format::Json, json, decoder)
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Pod {
    fn read(format: Format, object: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Object::<Spec, Status> { metadata, spec, status } = format.parse(object)?;
        let condition = |name: &str| status.conditions.iter().find(|known| known.r#type == name);
        let resources = PodResources {
            containers: &spec.containers,
            init_containers: &spec.init_containers,
            statuses: [&status.container_statuses, &status.init_container_statuses],
            resize_infeasible: condition("PodResizePending")
                .is_some_and(|resize| resize.reason == "Infeasible"),
            pod_level: &spec.resources,
            overhead: &spec.overhead,
        };
        let usage = if decoder.keeps::<Self>(Self::USAGE) {
            decoder.interner.memoized(&resources, || usage::of(&resources))?
        } else {
            decoder.share(Resources::new())
        };
        let tolerations =
            if decoder.keeps::<Self>(Self::TOLERATIONS) { spec.tolerations } else { Vec::new() };
        let toleration = |wire: WireToleration| Toleration {
            key: wire.key.into(),
            operator: wire.operator.into(),
            value: wire.value.into(),
            effect: wire.effect.into(),
            toleration_seconds: wire.toleration_seconds,
        };
        let disruption =
            condition("DisruptionTarget").map(|known| (&*known.status, &*known.reason));
        let is_true = |name| condition(name).is_some_and(|known| known.status == "True");
        let readiness = decoder.keeps::<Self>(Self::READINESS).then(|| match condition("Ready") {
            Some(ready) if ready.status == "True" => PodReadiness::Ready,
            // If the containers are ready, the kubelet reports not ready only for readiness gates.
            Some(ready)
                if is_true("ContainersReady") && ready.reason != "ReadinessGatesNotReady" =>
            {
                PodReadiness::Overruled
            }
            _ => PodReadiness::NotReady,
        });
        let progress = decoder.keeps::<Self>(Self::PROGRESS);
        let progress = progress.then(|| Progress::read(format, object, &metadata)).transpose()?;
        Ok(Self {
            meta: decoder.meta(&metadata),
            created: metadata.created().and_then(|it| it.as_second().try_into().ok()).unwrap_or(0),
            owner: decoder.controlling_owner(&metadata),
            labels: decoder.labels::<Self>(&metadata),
            annotations: decoder.annotations::<Self>(&metadata),
            node_name: decoder.optional_text(&spec.node_name),
            scheduler_name: decoder.text(&spec.scheduler_name),
            priority_class: decoder.optional_text(&spec.priority_class_name),
            tolerations: decoder.share(tolerations.into_iter().map(toleration).collect()),
            usage,
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            progress: progress.map(|progress| decoder.share(progress)),
            readiness,
            taint_eviction: match disruption {
                Some(("True", "DeletionByTaintManager")) => TaintEviction::Underway,
                // Kubernetes clears the reason when it turns the condition false.
                Some(("False", "DeletionByTaintManager" | "")) => TaintEviction::GivenUp,
                _ => TaintEviction::None,
            },
        })
    }
}
