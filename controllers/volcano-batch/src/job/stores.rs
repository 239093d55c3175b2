//! Gathers a Job's situation from the stores, or from live reads where stale data would do harm.

use std::{collections::HashSet, sync::Arc};

use anyhow::Result;
use controllers_framework::{Queue as WorkQueue, Setup, input::names::is_label_value};
use jiff::Timestamp;
use serde::Deserialize;
use shared_informers::{
    Api, ApiError, DecodeError, Decoder, Filter, Index, Kind, Meta, Metadata, ObjectKey, Record,
    Resource, Scope, Store, Subscription, records::Pod,
};

use super::{
    departures::Departures,
    group,
    keys::{JOB_NAME, PODS},
    situation::Situation,
    uncached::{self, Uncached},
};
use crate::api::{
    COMMANDS, Command, JOBS, Job, POD_GROUPS, PodGroup, QUEUES, Queue, Status, owner_key,
};

const PRIORITY_CLASSES: Kind<PriorityClass> =
    Kind::new(&Resource::new("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses"));

#[derive(PartialEq)]
struct PriorityClass {
    meta: Meta,
    value: i32,
}

pub(super) struct Stores {
    pub(super) jobs: Store<Job>,
    pub(super) queues: Store<Queue>,
    pub(super) uncached: Uncached,
    jobs_by_queue: Index<Job, ObjectKey>,
    pods: Store<Pod>,
    pods_by_job: Index<Pod, ObjectKey>,
    groups: Store<PodGroup>,
    commands: Store<Command>,
    commands_by_job: Index<Command, ObjectKey>,
    priority_classes: Store<PriorityClass>,
}

pub(super) fn job_of(pod: &Pod) -> Option<ObjectKey> {
    owner_key(&pod.meta, pod.owner.as_deref(), JOBS.resource)
}

/// Lists a Job's pods from the API server. Pods that have lost the job-name label are not found.
pub(super) async fn labelled_pods(job: &ObjectKey, api: &Api) -> Result<Vec<Pod>, ApiError> {
    if !is_label_value(&job.name) {
        return Ok(Vec::new());
    }
    let (scope, selector) =
        (Scope::Namespace(job.namespace.clone()), format!("{JOB_NAME}={}", job.name));
    api.list_live_where(PODS, &scope, &selector, |pod| job_of(pod).as_ref() == Some(job)).await
}

impl Stores {
    pub(super) fn new(setup: &mut Setup<'_>) -> Self {
        let (jobs, commands) = (setup.store(JOBS), setup.store(COMMANDS));
        let of_jobs = Filter::all().controlled_by(JOBS.resource);
        let pods =
            setup.filtered_store(PODS, Scope::All, of_jobs.excluding(&jobs, uncached::is_unneeded));
        Self {
            jobs_by_queue: jobs.index(|job| {
                (!job.status.phase().is_final()).then(|| ObjectKey::cluster(job.spec.queue.clone()))
            }),
            uncached: Uncached::new(&jobs),
            pods_by_job: pods.index(job_of),
            commands_by_job: commands.index(Command::job),
            queues: setup.store(QUEUES),
            groups: setup.store(POD_GROUPS),
            priority_classes: setup.store(PRIORITY_CLASSES),
            jobs,
            pods,
            commands,
        }
    }

    pub(super) fn follow(
        &self,
        queue: &WorkQueue<ObjectKey>,
        departures: Departures,
    ) -> [Subscription; 5] {
        // Ignore changes to the status message. A rejection's message may differ on each attempt,
        // and writing it must not trigger a reconcile that bypasses the backoff.
        let but_message = |job: &Job| {
            let mut status: Status = job.status.clone();
            status.state.message = Default::default();
            (job.meta.clone(), job.spec.clone(), job.is_forwarded, status)
        };
        [
            queue.follow(&self.jobs, move |update| {
                update.changes(but_message).then(|| update.key.clone())
            }),
            queue.follow(&self.pods, move |update| {
                let jobs = Vec::from_iter(update.records().filter_map(job_of));
                jobs.iter().for_each(|job| departures.note(job, &update));
                jobs
            }),
            queue.follow(&self.groups, |update| {
                let job_of = |it: &PodGroup| owner_key(&it.meta, it.job.as_deref(), JOBS.resource);
                Vec::from_iter(update.records().filter_map(job_of))
            }),
            queue.follow(&self.commands, |update| {
                Vec::from_iter(update.records().filter_map(Command::job))
            }),
            queue.follow_referenced(&self.queues, &self.jobs_by_queue),
        ]
    }

    pub(super) fn commands_for(&self, job: &ObjectKey) -> Vec<Arc<Command>> {
        Command::in_order(self.commands_by_job.get(job))
    }

    pub(super) fn situation(&self, job: Arc<Job>, departures: &Departures) -> Situation {
        let key = &job.meta.key;
        let mut groups = group::keys(&job).into_iter().filter_map(|key| self.groups.get(&key));
        let priority = |name| Some(self.priority_classes.get(&ObjectKey::cluster(name?))?.value);
        let classes = job.spec.tasks.iter().map(|task| task.template.priority_class.clone());
        Situation {
            pods: self.pods_by_job.get(key),
            ghosts: Vec::new(),
            departures: departures.of(key),
            group: groups.find(|group| group::belongs_to(group, &job)),
            commands: self.commands_for(key),
            priorities: classes.map(|class| priority(class).unwrap_or(0)).collect(),
            now: Timestamp::now(),
            job,
        }
    }

    /// Like [`Self::situation`], but reads from the API server. `job` must come from a live read.
    pub(super) async fn live_situation(
        &self,
        job: Arc<Job>,
        departures: &Departures,
        api: &Api,
    ) -> Result<Situation> {
        let (key, namespace) = (&job.meta.key, Scope::Namespace(job.meta.key.namespace.clone()));
        let mut pods = labelled_pods(key, api).await?;
        // The list misses pods whose label was changed, so read those by name.
        for pod in
            self.pods_by_job.get(key).iter().filter(|pod| !pod.labels.has(JOB_NAME, &key.name))
        {
            pods.retain(|listed| listed.meta.key != pod.meta.key);
            pods.extend(api.read_live(PODS, &pod.meta.key).await?);
        }
        let is_uncached = |pod: &Pod| pod.finished && self.pods.get(&pod.meta.key).is_none();
        if self.uncached.may_affect(&job) {
            self.uncached.update(key, pods.iter().any(is_uncached));
        }
        let mut situation = self.situation(job.clone(), departures);
        let [usual, _] = group::keys(&job);
        let group_key = situation.group.as_ref().map_or(&usual, |group| &group.meta.key);
        let group = api.read_live(POD_GROUPS, group_key).await?.map(Arc::new);
        situation.group = group.filter(|group| group::belongs_to(group, &job));
        if !situation.commands.is_empty() {
            let is_for_it = |command: &Command| command.job().as_ref() == Some(key);
            let commands = api.list_live_where(COMMANDS, &namespace, "", is_for_it).await?;
            situation.commands = Command::in_order(commands.into_iter().map(Arc::new).collect());
        }

        let names = HashSet::<_>::from_iter(pods.iter().map(|pod| pod.meta.name()));
        let stored = situation.pods.iter().map(|pod| pod.meta.name());
        situation.ghosts = stored.filter(|name| !names.contains(name)).cloned().collect();
        situation.pods = pods.into_iter().map(Arc::new).collect();
        // Read the departures again, because the store drops a pod just before its departure is
        // noted.
        situation.departures = departures.of(key);
        situation.now = Timestamp::now();
        Ok(situation)
    }
}

impl Record for PriorityClass {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
            #[serde(default)]
            value: i32,
        }
        let Wire { metadata, value } = serde_json::from_slice(json)?;
        Ok(Self { meta: decoder.meta(&metadata), value })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
