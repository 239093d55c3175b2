use std::collections::BTreeMap;

use serde::Deserialize;

use super::keys;
use crate::{DecodeError, Decoder, Kind, Meta, Metadata, Pairs, Record, Resource, Text};

/// ReplicaSets.
pub const REPLICA_SETS: Kind<Workload> =
    Kind::new(&Resource::new("apps", "v1", "ReplicaSet", "replicasets"));
/// StatefulSets.
pub const STATEFUL_SETS: Kind<Workload> =
    Kind::new(&Resource::new("apps", "v1", "StatefulSet", "statefulsets"));
/// DaemonSets.
pub const DAEMON_SETS: Kind<Workload> =
    Kind::new(&Resource::new("apps", "v1", "DaemonSet", "daemonsets"));
/// Jobs.
pub const JOBS: Kind<Workload> = Kind::new(&Resource::new("batch", "v1", "Job", "jobs"));

/// What is kept of a ReplicaSet, StatefulSet, DaemonSet or Job.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    /// Identity and version.
    pub meta: Meta,
    /// Its annotations that bear on a PodGroup.
    pub annotations: Pairs,
    /// `spec.replicas`, which only ReplicaSets and StatefulSets have.
    pub replicas: Option<u32>,
    /// How many pods it runs at once, whatever its kind calls that.
    pub concurrent_pods: Option<u32>,
    /// A label selector that matches at least all of its pods.
    pub pod_selector: Text,
    /// A StatefulSet's `status.updateRevision`.
    pub update_revision: Option<Text>,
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
struct Spec {
    replicas: Option<u32>,
    parallelism: Option<u32>,
    selector: Option<Selector>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: BTreeMap<String, String>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct Status {
    update_revision: Option<Text>,
    desired_number_scheduled: Option<u32>,
}

impl Record for Workload {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let labels = spec.selector.unwrap_or_default().match_labels;
        let terms: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Ok(Self {
            meta: decoder.meta(&metadata),
            annotations: decoder.pairs(&metadata.annotations, |key| {
                key.starts_with(keys::VOLCANO_PREFIX)
                    || key == keys::GROUP_MIN_MEMBER
                    || key == keys::QUEUE_NAME
            }),
            replicas: spec.replicas,
            concurrent_pods: spec.replicas.or(spec.parallelism).or(status.desired_number_scheduled),
            pod_selector: terms.join(",").into(),
            update_revision: status.update_revision,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
