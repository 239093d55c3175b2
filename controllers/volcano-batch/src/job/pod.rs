//! Builds a Job's pods from its templates.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};
use shared_informers::Text;

use super::{
    keys::{JOB_NAME, JOB_NAMESPACE, JOB_VERSION, OUT_OF_SYNC, PARTITION, TASK_NAME},
    ledger::Slot,
    plugins::Plugins,
    volumes,
};
use crate::api::{FORWARDING, Job, Task, controlled_by};

const PREEMPTABLE: &str = "volcano.sh/preemptable";
const COOLDOWN_TIME: &str = "volcano.sh/cooldown-time";
/// By default, etcd stores no object of over 1.5 MiB.
const MOST_ADDED_BYTES: usize = 2 << 20;

/// A pod that is being built. Fields that are not listed here are copied from the template.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NewPod {
    pub(super) metadata: Metadata,
    pub(super) spec: PodSpec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    labels: BTreeMap<String, String>,
    pub(super) annotations: BTreeMap<String, String>,
    owner_references: Value,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub(super) hostname: Text,
    pub(super) subdomain: Text,
    scheduler_name: Text,
    priority_class_name: Text,
    pub(super) containers: Vec<Container>,
    pub(super) init_containers: Vec<Container>,
    volumes: Vec<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub(super) name: String,
    pub(super) image: String,
    pub(super) command: Vec<String>,
    pub(super) env: Vec<Value>,
    ports: Vec<Value>,
    volume_mounts: Vec<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Identifies the pod that is being built.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) job: &'a Job,
    pub(super) task: &'a Task,
    pub(super) index: u32,
}

impl NewPod {
    pub(super) fn all_containers(&mut self) -> impl Iterator<Item = &mut Container> {
        self.spec.containers.iter_mut().chain(&mut self.spec.init_containers)
    }

    /// Adds a volume, and mounts it in every container, init containers included.
    pub(super) fn mount_everywhere(&mut self, volume: Value, mount: &Value) {
        self.spec.volumes.push(volume);
        self.all_containers().for_each(|container| container.volume_mounts.push(mount.clone()));
    }
}

impl Container {
    /// Appends an environment variable. It overrides any earlier variable of the same name.
    pub(super) fn set_env(&mut self, name: &str, value: impl ToString) {
        self.env.push(json!({"name": name, "value": value.to_string()}));
    }

    pub(super) fn open_port(&mut self, name: &str, port: u32) {
        if !self.ports.iter().any(|known| known["containerPort"] == port) {
            self.ports.push(json!({"name": name, "containerPort": port}));
        }
    }
}

/// The parts of a Job's full JSON that are needed to build its pods.
#[derive(Deserialize)]
pub(super) struct Source<'a> {
    metadata: JobMetadata,
    #[serde(borrow)]
    spec: Tasks<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobMetadata {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Tasks<'a> {
    #[serde(borrow)]
    tasks: Vec<Template<'a>>,
}

#[derive(Deserialize)]
struct Template<'a> {
    #[serde(borrow)]
    template: Option<&'a RawValue>,
}

/// Builds the pod for a slot. `group` is the name of the Job's PodGroup.
pub(super) fn build(
    (job, source): (&Job, &Source<'_>),
    Slot { task, index }: Slot,
    group: &str,
    plugins: &Plugins,
) -> Result<Value> {
    let place = Place { job, task: &job.spec.tasks[task], index };
    let template = source.spec.tasks[task].template.map_or("{}", RawValue::get);
    let mut pod: NewPod = serde_json::from_str(template).context("its template cannot be read")?;
    check_growth(&pod, place, plugins)?;
    describe(&mut pod.metadata, place, &source.metadata, group);
    equip(&mut pod, place, plugins);
    Ok(serde_json::to_value(pod)?)
}

/// Rejects a pod that would be too large. Every volume and host may be added to every container, so
/// a small Job can produce a huge pod.
fn check_growth(pod: &NewPod, place: Place<'_>, plugins: &Plugins) -> Result<()> {
    let mut sample = NewPod::default();
    sample.spec.containers.push(Container::default());
    equip(&mut sample, place, plugins);
    let each = serde_json::to_vec(&sample.spec.containers)?.len();
    let containers = pod.spec.containers.len() + pod.spec.init_containers.len();
    ensure!(
        each.saturating_mul(containers) <= MOST_ADDED_BYTES,
        "volumes and plugins would add over {} MiB to its containers",
        MOST_ADDED_BYTES >> 20
    );
    Ok(())
}

fn equip(pod: &mut NewPod, place @ Place { job, .. }: Place<'_>, plugins: &Plugins) {
    let spec = &mut pod.spec;
    for (own, of_job) in [
        (&mut spec.scheduler_name, &job.spec.scheduler_name),
        (&mut spec.priority_class_name, &job.spec.priority_class_name),
    ] {
        if own.is_empty() {
            own.clone_from(of_job);
        }
    }
    let mut mounted = HashSet::new();
    for (position, volume) in job.spec.volumes.iter().enumerate() {
        let claim = volumes::claim_name(job, position);
        let name = format!("{}-{}", job.meta.name(), volumes::suffix(job, &claim));
        if mounted.insert(claim.clone()) {
            spec.volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            let mount = json!({"name": name, "mountPath": volume.mount_path});
            spec.containers.iter_mut().for_each(|it| it.volume_mounts.push(mount.clone()));
        }
    }
    plugins.edit(pod, place);
}

fn describe(metadata: &mut Metadata, place: Place<'_>, of_job: &JobMetadata, group: &str) {
    let Place { job, task, index } = place;
    let Metadata { labels, annotations, owner_references } = metadata;
    let pair = |key: &str, value: &dyn ToString| (key.to_owned(), value.to_string());
    let copy = |from: &BTreeMap<_, String>, key: &str| Some(pair(key, from.get(key)?));

    let mut both = vec![
        pair(JOB_NAME, job.meta.name()),
        pair(TASK_NAME, &task.name),
        pair("volcano.sh/task-index", &index),
        pair("volcano.sh/queue-name", &job.spec.queue),
    ];
    both.extend(job.is_forwarded.then(|| pair(FORWARDING, &true)));

    labels.extend(both.clone());
    labels.extend([pair(JOB_NAMESPACE, &job.meta.key.namespace)]);
    labels.extend(task.partition_of(index).map(|partition| pair(PARTITION, &partition)));
    labels.extend(
        [PREEMPTABLE, COOLDOWN_TIME].into_iter().filter_map(|key| copy(&of_job.labels, key)),
    );

    // If the template was copied from a marked pod, every new pod would be deleted at once.
    annotations.remove(OUT_OF_SYNC);
    annotations.extend(both);
    annotations.extend([
        pair("scheduling.k8s.io/group-name", &group),
        pair(JOB_VERSION, &job.status.version),
        pair("volcano.sh/job-retry-count", &job.status.retry_count),
        pair("volcano.sh/template-uid", &format!("{}-{}", job.meta.name(), task.name)),
    ]);
    if !task.topology_policy.is_empty() {
        annotations.extend([pair("volcano.sh/numa-topology-policy", &task.topology_policy)]);
    }
    let copy = |key| copy(&of_job.annotations, key);
    annotations.extend(
        [PREEMPTABLE, COOLDOWN_TIME, "volcano.sh/revocable-zone"].into_iter().filter_map(copy),
    );
    annotations
        .extend(copy("volcano.sh/jdb-min-available").or(copy("volcano.sh/jdb-max-unavailable")));
    *owner_references = controlled_by(&job.meta);
}
