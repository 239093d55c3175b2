//! The record of a Volcano Job. It omits the pod templates, which are read live to build a pod.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use shared_informers::{
    DecodeError, Decoder, Fields, Kind, Meta, Metadata, ObjectKey, Owner, Record, Resource,
    Resources, Text,
    records::{PODS, Pod},
};

use super::{CREATED_BY_TEMPLATE, FORWARDING, Status, owner_key};

pub(crate) const JOBS: Kind<Job> =
    Kind::new(&Resource::new("batch.volcano.sh", "v1alpha1", "Job", "jobs"));

const DEFAULT_TASK_RESTARTS: u32 = 3;

#[derive(Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) meta: Meta,
    pub(crate) created: Timestamp,
    pub(crate) owner: Option<Arc<Owner>>,
    /// The label [`CREATED_BY_TEMPLATE`].
    pub(crate) template: Option<Text>,
    /// Whether it has the annotation [`FORWARDING`].
    pub(crate) is_forwarded: bool,
    pub(crate) spec: Arc<Spec>,
    pub(crate) status: Status,
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) queue: Text,
    pub(crate) scheduler_name: Text,
    pub(crate) priority_class_name: Text,
    pub(crate) min_available: u32,
    pub(crate) min_success: Option<u32>,
    pub(crate) max_retry: u32,
    pub(crate) ttl_seconds_after_finished: Option<u32>,
    pub(crate) tasks: Vec<Task>,
    pub(crate) policies: Vec<Policy>,
    pub(crate) plugins: BTreeMap<Text, Option<Vec<Text>>>,
    pub(crate) volumes: Vec<Volume>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Task {
    pub(crate) name: Text,
    pub(crate) replicas: u32,
    min_available: Option<u32>,
    /// How many container restarts raise `TaskFailed`. 0 means the default, and -1 means no limit.
    max_retry: i32,
    pub(crate) policies: Vec<Policy>,
    pub(crate) topology_policy: Text,
    pub(crate) depends_on: DependsOn,
    pub(crate) partition_policy: Option<Partitions>,
    pub(crate) template: Template,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct DependsOn {
    pub(crate) name: Vec<Text>,
    /// `any` if one of the named tasks is enough. Any other value requires all of them.
    iteration: Text,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Partitions {
    pub(crate) partition_size: u32,
    pub(crate) min_partitions: u32,
    pub(crate) network_topology: Option<Value>,
}

/// The parts of a pod template that the state machine needs.
#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireTemplate")]
pub(crate) struct Template {
    pub(crate) hostname: Text,
    pub(crate) subdomain: Text,
    pub(crate) priority_class: Option<Text>,
    /// What a ResourceQuota would count for one pod.
    pub(crate) usage: Arc<Resources>,
    /// The parse error, if the template is invalid. The rest of the Job is still decoded, so that
    /// the controller can report the error.
    pub(crate) defect: Option<Text>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Policy {
    pub(crate) action: Text,
    pub(crate) event: Text,
    pub(crate) events: Vec<Text>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) timeout: Option<Text>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Volume {
    pub(crate) mount_path: Text,
    pub(crate) volume_claim_name: Text,
}

/// Matches the defaults of the CRD.
impl Default for Spec {
    fn default() -> Self {
        Self {
            queue: "default".into(),
            scheduler_name: Text::default(),
            priority_class_name: Text::default(),
            min_available: 0,
            min_success: None,
            max_retry: 3,
            ttl_seconds_after_finished: None,
            tasks: Vec::new(),
            policies: Vec::new(),
            plugins: BTreeMap::new(),
            volumes: Vec::new(),
        }
    }
}

impl Spec {
    pub(crate) fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    /// Maps task names to their positions. If two tasks have the same name, the first one wins.
    pub(crate) fn positions(&self) -> HashMap<&str, usize> {
        self.tasks.iter().enumerate().rev().map(|(at, task)| (&*task.name, at)).collect()
    }

    pub(crate) fn replicas(&self) -> u32 {
        self.tasks.iter().map(|task| task.replicas).fold(0, u32::saturating_add)
    }

    /// Whether the tasks' own minimums apply, which requires `minAvailable` to be at least their
    /// sum.
    pub(crate) fn has_task_minimums(&self) -> bool {
        self.min_available >= self.tasks.iter().map(Task::minimum).fold(0, u32::saturating_add)
    }
}

impl DependsOn {
    pub(crate) fn needs_only_one(&self) -> bool {
        self.iteration == "any"
    }
}

impl Task {
    /// Returns how many container restarts raise `TaskFailed`, or `None` if there is no limit.
    pub(crate) fn restart_limit(&self) -> Option<u32> {
        match self.max_retry {
            0 => Some(DEFAULT_TASK_RESTARTS),
            limit => limit.try_into().ok(),
        }
    }

    pub(crate) fn minimum(&self) -> u32 {
        let partitions = self.partition_policy.as_ref();
        let of_partitions =
            partitions.map(|it| it.min_partitions.saturating_mul(it.partition_size));
        self.min_available.or(of_partitions.filter(|pods| *pods > 0)).unwrap_or(self.replicas)
    }

    pub(crate) fn partition_of(&self, index: u32) -> Option<u32> {
        Some(index.checked_div(self.partition_policy.as_ref()?.partition_size).unwrap_or(0))
    }
}

impl Job {
    pub(crate) fn pod_name(&self, task: &Task, index: u32) -> String {
        format!("{}-{}-{index}", self.meta.name(), task.name)
    }

    /// Returns the key of the Job's controlling owner, if that owner has the given type.
    pub(crate) fn owner_of_type(&self, resource: &Resource) -> Option<ObjectKey> {
        owner_key(&self.meta, self.owner.as_deref(), resource)
    }

    pub(crate) fn is_controlled_by(&self, owner: &Meta) -> bool {
        self.owner.as_ref().is_some_and(|known| known.uid == owner.uid)
    }

    pub(crate) fn controls(&self, owner: Option<&Owner>) -> bool {
        owner.is_some_and(|owner| owner.uid == self.meta.uid)
    }
}

#[derive(Deserialize)]
struct WireTemplate {
    spec: Option<Box<RawValue>>,
}

impl From<WireTemplate> for Template {
    fn from(WireTemplate { spec }: WireTemplate) -> Self {
        let read = Self::read(spec.as_ref().map_or("{}", |spec| spec.get()));
        read.unwrap_or_else(|error| Self {
            defect: Some(error.to_string().into()),
            ..Self::default()
        })
    }
}

impl Template {
    fn read(spec: &str) -> Result<Self, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Names {
            hostname: Text,
            subdomain: Text,
        }
        let Names { hostname, subdomain } = serde_json::from_str(spec)?;
        let pod = format!(r#"{{"metadata": {{}}, "spec": {spec}}}"#);
        let Pod { priority_class, usage, .. } =
            PODS.keeping(Fields::NONE.costly(&[Pod::USAGE])).decode(pod.as_bytes())?;
        Ok(Self { hostname, subdomain, priority_class, usage, defect: None })
    }
}

impl Record for Job {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Wire {
            metadata: Metadata,
            spec: Spec,
            status: Status,
        }
        let Wire { metadata, mut spec, status } = serde_json::from_slice(json)?;
        for (position, task) in spec.tasks.iter_mut().enumerate() {
            if task.name.is_empty() {
                task.name = format!("default{position}").into();
            }
            let usage = Arc::unwrap_or_clone(std::mem::take(&mut task.template.usage));
            task.template.usage = decoder.share(usage);
        }
        Ok(Self {
            meta: decoder.meta(&metadata),
            created: metadata.created().unwrap_or_default(),
            owner: decoder.controlling_owner(&metadata),
            template: metadata.labels.get(CREATED_BY_TEMPLATE).map(|label| decoder.text(label)),
            is_forwarded: metadata.annotations.get(FORWARDING).is_some_and(|it| it == "true"),
            spec: decoder.share(spec),
            status,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
