use std::{collections::BTreeMap, sync::Arc};

use prost::Message;
use serde::Deserialize;

use super::defaults;
use crate::{
    DecodeError, Decoder, Fields, Kind, Meta, Metadata, Owner, Pairs, ProtobufDecoder, Record,
    Resource, Text,
    wire::{Format, Nothing, Object},
};

/// The [`Kind`] for ReplicaSets.
pub const REPLICA_SETS: Kind<Workload> =
    Kind::new(&Resource::new("apps", "v1", "ReplicaSet", "replicasets"));
/// The [`Kind`] for StatefulSets.
pub const STATEFUL_SETS: Kind<Workload> =
    Kind::new(&Resource::new("apps", "v1", "StatefulSet", "statefulsets"));
/// The [`Kind`] for DaemonSets.
pub const DAEMON_SETS: Kind<Workload> =
    Kind::new(&Resource::new("apps", "v1", "DaemonSet", "daemonsets"));
/// The [`Kind`] for Kubernetes Jobs.
pub const JOBS: Kind<Workload> = Kind::new(&Resource::new("batch", "v1", "Job", "jobs"));

/// The record of a ReplicaSet, StatefulSet, DaemonSet or Job.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// The workload's controlling owner, such as a Deployment.
    pub owner: Option<Arc<Owner>>,
    /// The annotations that were declared with [`Kind::keeping`].
    pub annotations: Pairs,
    /// `spec.replicas`, which only ReplicaSets and StatefulSets have.
    pub replicas: Option<u32>,
    /// How many pods the workload runs at once: `spec.replicas`, a Job's `spec.parallelism`, or a
    /// DaemonSet's `status.desiredNumberScheduled`.
    pub concurrent_pods: Option<u32>,
    /// How many live pods the workload wants now. This is 0 for a suspended or finished Job.
    pub wanted_pods: u32,
    /// Whether the workload is a Job that has succeeded or failed, and so creates no more pods.
    pub finished: bool,
    /// The workload's `matchLabels` as a label selector. It matches all of the workload's pods, and
    /// possibly others.
    pub pod_selector: Text,
    /// A StatefulSet's `status.updateRevision`.
    pub update_revision: Option<Text>,
    /// Whether the workload is a StatefulSet that creates each pod only after the previous one is
    /// ready.
    pub ordered_ready: bool,
}

/// The spec of a ReplicaSet or StatefulSet.
#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct SetSpec {
    #[prost(uint32, optional, tag = 1)]
    replicas: Option<u32>,
    #[prost(message, optional, tag = 2)]
    selector: Option<Selector>,
    /// A ReplicaSet has no field with this tag.
    #[prost(string, tag = 6)]
    pod_management_policy: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct StatefulSetStatus {
    #[prost(string, tag = 7)]
    update_revision: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct DaemonSetSpec {
    #[prost(message, optional, tag = 1)]
    selector: Option<Selector>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct DaemonSetStatus {
    #[prost(uint32, optional, tag = 3)]
    desired_number_scheduled: Option<u32>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct JobSpec {
    #[prost(uint32, optional, tag = 1)]
    parallelism: Option<u32>,
    #[prost(uint32, optional, tag = 2)]
    completions: Option<u32>,
    #[prost(message, optional, tag = 4)]
    selector: Option<Selector>,
    #[prost(bool, tag = 10)]
    suspend: bool,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct JobStatus {
    #[prost(message, repeated, tag = 1)]
    conditions: Vec<JobCondition>,
    #[prost(uint32, tag = 5)]
    succeeded: u32,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct JobCondition {
    #[prost(string, tag = 1)]
    r#type: String,
    #[prost(string, tag = 2)]
    status: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    #[prost(btree_map = "string, string", tag = 1)]
    match_labels: BTreeMap<String, String>,
}

impl Record for Workload {
    const DEFAULT_FIELDS: Fields = defaults::WORKLOAD;

    const DECODE_PROTOBUF: Option<ProtobufDecoder<Self>> =
        Some(|message, decoder| Self::read(Format::Protobuf, message, decoder));

    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        Self::read(Format::Json, json, decoder)
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Workload {
    fn read(format: Format, object: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let resource = decoder.resource;
        Ok(if resource == JOBS.resource {
            let Object::<JobSpec, JobStatus> { metadata, spec, status } = format.parse(object)?;
            let finished = status.conditions.iter().any(|condition| {
                condition.status == "True" && matches!(&*condition.r#type, "Complete" | "Failed")
            });
            let left =
                spec.completions.map_or(u32::MAX, |all| all.saturating_sub(status.succeeded));
            let at_once = if finished || spec.suspend { 0 } else { spec.parallelism.unwrap_or(1) };
            Self {
                concurrent_pods: spec.parallelism,
                wanted_pods: at_once.min(left),
                finished,
                ..Self::new(&metadata, spec.selector, None, decoder)
            }
        } else if resource == DAEMON_SETS.resource {
            let Object::<DaemonSetSpec, DaemonSetStatus> { metadata, spec, status } =
                format.parse(object)?;
            Self {
                concurrent_pods: status.desired_number_scheduled,
                wanted_pods: status.desired_number_scheduled.unwrap_or(0),
                ..Self::new(&metadata, spec.selector, None, decoder)
            }
        } else if resource == STATEFUL_SETS.resource {
            let Object::<SetSpec, StatefulSetStatus> { metadata, spec, status } =
                format.parse(object)?;
            Self {
                update_revision: decoder.optional_text(&status.update_revision),
                ordered_ready: spec.pod_management_policy == "OrderedReady",
                ..Self::new(&metadata, spec.selector, spec.replicas, decoder)
            }
        } else {
            let Object::<SetSpec, Nothing> { metadata, spec, .. } = format.parse(object)?;
            Self::new(&metadata, spec.selector, spec.replicas, decoder)
        })
    }

    fn new(
        metadata: &Metadata,
        selector: Option<Selector>,
        replicas: Option<u32>,
        decoder: &mut Decoder,
    ) -> Self {
        let labels = selector.unwrap_or_default().match_labels;
        let terms: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Self {
            meta: decoder.meta(metadata),
            owner: decoder.controlling_owner(metadata),
            annotations: decoder.annotations::<Self>(metadata),
            replicas,
            concurrent_pods: replicas,
            wanted_pods: replicas.unwrap_or(1),
            finished: false,
            pod_selector: terms.join(",").into(),
            update_revision: None,
            ordered_ready: false,
        }
    }
}
