//! Does for Volcano Jobs what the scheduler and the kubelets would do, as fast as it can.
//!
//! It reacts to watches. The tests' `PodRunner` polls, which would slow a large cluster down.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use futures::{StreamExt, channel::mpsc};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use shared_informers::{
    ApiError, DecodeError, Decoder, Fields, Filter, Index, InformerFactory, Kind, Meta, Metadata,
    Record, Resource, Scope, Store, Subscription, Text,
    records::{POD_GROUPS, PODS, Pod, PodGroup, PodPhase},
};
use tests::{Kube, batch::pod_status, runtime};
use tokio::task::JoinSet;

use crate::full_size::{full_pod, node_name};

/// A pod with this label succeeds as soon as it has started. Any other pod keeps running.
pub const FINISHES: &str = "example.com/finishes";
/// This label on a pod holds the number of pods in its Job.
pub const GANG_SIZE: &str = "example.com/gang-size";
const JOBS: Kind<Job> = Kind::new(&Resource::new("batch.volcano.sh", "v1alpha1", "Job", "jobs"));
const JOB_PODS: Kind<Pod> =
    PODS.keeping(Fields::NONE.labels(&[FINISHES, GANG_SIZE]).costly(&[Pod::PROGRESS]));
const REQUESTS_AT_ONCE: usize = 16;

pub struct StandIn {
    pub jobs: Store<Job>,
    _subscriptions: [Subscription; 2],
    _tasks: JoinSet<()>,
}

#[derive(PartialEq)]
pub struct Job {
    pub meta: Meta,
    pub phase: Text,
}

struct Write {
    method: Method,
    path: String,
    body: Value,
}

impl StandIn {
    pub fn start(kube: &Kube, nodes: u32) -> Result<Self> {
        let (_inside, mut tasks) = (runtime().enter(), JoinSet::new());
        let mut factory = InformerFactory::new(kube.api().clone());
        let (jobs, groups) =
            (factory.store(JOBS, Scope::All), factory.store(POD_GROUPS, Scope::All));
        let of_jobs = Filter::all().labels("volcano.sh/job-name")?;
        let pods = factory.filtered_store(JOB_PODS, Scope::All, of_jobs);
        factory.start(&mut tasks)?;

        let (sender, writes) = mpsc::unbounded();
        let send = Arc::new(move |writes: Vec<Write>| {
            writes.into_iter().try_for_each(|write| sender.unbounded_send(write)).ok();
        });
        let (send_too, gangs) = (send.clone(), pods.index(gang_of));
        let _subscriptions = [
            groups.subscribe(move |update| send(Vec::from_iter(update.new.and_then(admit)))),
            pods.subscribe(move |update| match update.new {
                Some(pod) if is_waiting(pod) => send_too(bind_gang(pod, &gangs, nodes)),
                pod => send_too(Vec::from_iter(pod.and_then(advance))),
            }),
        ];
        let kube = kube.clone();
        tasks.spawn(
            writes.for_each_concurrent(REQUESTS_AT_ONCE, move |write| make(kube.clone(), write)),
        );
        Ok(Self { jobs, _subscriptions, _tasks: tasks })
    }

    /// The number of Jobs in a phase, among those whose names start with `prefix`.
    pub fn jobs_in(&self, phase: &str, prefix: &str) -> u32 {
        let is_counted =
            |job: &&Arc<Job>| job.phase == phase && job.meta.name().starts_with(prefix);
        self.jobs.all().iter().filter(is_counted).count() as u32
    }
}

async fn make(kube: Kube, Write { method, path, body }: Write) {
    let Err(error) = kube.exchange(method, &path, &body).await else { return };
    // The object was deleted or replaced in the meantime, which is expected.
    if !matches!(error.downcast_ref().and_then(ApiError::code), Some(404 | 409 | 422)) {
        eprintln!("cannot write {path}: {error}");
    }
}

fn admit(group: &PodGroup) -> Option<Write> {
    group.owner.as_ref().filter(|owner| owner.is(JOBS.resource) && group.pending)?;
    let path = Kube::path("PodGroup", &group.meta.key.to_string()).ok()?;
    Some(Write { method: Method::PATCH, path, body: json!({"status": {"phase": "Inqueue"}}) })
}

fn is_waiting(pod: &Pod) -> bool {
    pod.node_name.is_none() && pod.is_live()
}

/// The UID of the Job for whose gang the pod is waiting.
fn gang_of(pod: &Pod) -> Option<Text> {
    Some(pod.owner.as_ref().filter(|_| is_waiting(pod))?.uid.clone())
}

/// Like Volcano's scheduler, this binds none of a gang's pods until all of them exist.
fn bind_gang(pod: &Pod, gangs: &Index<Pod, Text>, nodes: u32) -> Vec<Write> {
    let members = gang_of(pod).map(|gang| gangs.get(&gang)).unwrap_or_default();
    if !pod.labels.has(GANG_SIZE, &members.len().to_string()) {
        return Vec::new();
    }
    let bind = |pod: &Arc<Pod>| {
        let target = json!({"kind": "Node", "name": node_name(fastrand::u32(..nodes))});
        let metadata = json!({"name": pod.meta.name(), "uid": pod.meta.uid});
        Write::to(pod, Method::POST, "/binding", json!({"metadata": metadata, "target": target}))
    };
    members.iter().filter_map(bind).collect()
}

/// The next step in the life of a bound pod: it starts, may finish, and is removed once deleted.
fn advance(pod: &Pod) -> Option<Write> {
    let (progress, uid) = (pod.progress.as_ref()?, &pod.meta.uid);
    if let Some(deletion) = progress.deletion {
        let at_once = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        return Write::to(pod, Method::DELETE, "", at_once).filter(|_| deletion.is_graceful);
    }
    let exit_code = match progress.phase {
        PodPhase::Pending => None,
        PodPhase::Running if pod.labels.get(FINISHES).is_some() => Some(0),
        _ => return None,
    };
    let patch = json!({"metadata": {"uid": uid}, "status": status(exit_code)});
    Write::to(pod, Method::PATCH, "/status", patch)
}

impl Write {
    fn to(pod: &Pod, method: Method, subresource: &str, body: Value) -> Option<Self> {
        let path = Kube::path("Pod", &pod.meta.key.to_string()).ok()? + subresource;
        Some(Self { method, path, body })
    }
}

/// The status of a full-size pod that is running, or that has just ended with an exit code.
pub fn status(exit_code: Option<i32>) -> Value {
    static POD: LazyLock<Value> = LazyLock::new(|| full_pod(json!({}), 0));
    pod_status(&POD, exit_code)
}

impl Record for Job {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
            #[serde(default)]
            status: Value,
        }
        let Wire { metadata, status } = serde_json::from_slice(json)?;
        let phase = decoder.text(status["state"]["phase"].as_str().unwrap_or_default());
        Ok(Self { meta: decoder.meta(&metadata), phase })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
