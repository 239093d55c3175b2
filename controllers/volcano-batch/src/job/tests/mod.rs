//! Tests of the state machine against an in-memory model of a cluster.

mod commands;
mod gang;
mod ledger;
mod phases;
mod policies;
mod retries;
mod take_over;

use std::{collections::BTreeMap, time::Duration};

use controllers_framework::testing::{Builder, object, pod};
use jiff::Timestamp;
use serde_json::{Value, json};
use shared_informers::records::Pod;

use super::{
    departures::{Departure, OfJob},
    keys::{JOB_VERSION, OUT_OF_SYNC, PODS},
    machine::{self, Step, Upkeep},
    situation::Situation,
};
use crate::api::{
    COMMANDS, Command, JOBS, Job, POD_GROUPS, Phase, Phase::*, PodGroup, Status, merge_patch,
};

struct World {
    job: Builder<Job>,
    /// The pods, by name without the Job's prefix.
    pods: BTreeMap<String, Builder<Pod>>,
    departures: OfJob,
    group: Option<Builder<PodGroup>>,
    commands: Vec<Builder<Command>>,
    now: Timestamp,
    /// Each pod that was created, in order.
    created: Vec<String>,
    /// Each phase that was written, in order.
    phases: Vec<Phase>,
    announcements: Vec<String>,
}

fn task(name: &str, replicas: u32) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": "1"}}});
    json!({"name": name, "replicas": replicas, "template": {"spec": {"containers": [container]}}})
}

fn with(object: Value, patch: Value) -> Value {
    controllers_framework::testing::merged(object, &patch)
}

fn on(event: &str, action: &str) -> Value {
    json!({"event": event, "action": action})
}

impl World {
    /// A new Job whose gang is all its pods, unless `spec` says otherwise.
    fn new(tasks: &[Value], spec: Value) -> Self {
        let gang: u64 = tasks.iter().filter_map(|task| task["replicas"].as_u64()).sum();
        let job = object(JOBS, "default/job").spec(&json!({"minAvailable": gang, "tasks": tasks}));
        let (pods, departures, group, commands, created, phases, announcements) =
            Default::default();
        let now = "2025-01-01T00:00:00Z".parse().unwrap();
        Self {
            job: job.spec(&spec),
            pods,
            departures,
            group,
            commands,
            now,
            created,
            phases,
            announcements,
        }
    }

    /// Creates a Job whose pods are running, and clears the history of its start.
    fn running(tasks: &[Value], spec: Value) -> Self {
        let mut world = Self::new(tasks, spec);
        world.start_pods();
        (world.created, world.phases, world.announcements) = Default::default();
        world
    }

    /// Creates a running Job with these policies and two pods of the task `a`.
    fn with_policies(policies: &[Value]) -> Self {
        Self::running(&[task("a", 2)], json!({"policies": policies}))
    }

    fn status(&self) -> Status {
        self.job.build().status.clone()
    }

    fn group_spec(&self) -> Value {
        self.group.as_ref().unwrap().json()["spec"].clone()
    }

    fn situation(&self) -> Situation {
        let job = self.job.build();
        Situation {
            pods: self.pods.values().map(Builder::build).collect(),
            ghosts: Vec::new(),
            departures: self.departures.clone(),
            group: self.group.as_ref().map(Builder::build),
            commands: self.commands.iter().map(Builder::build).collect(),
            priorities: vec![0; job.spec.tasks.len()],
            now: self.now,
            job,
        }
    }

    fn decide(&self) -> Step {
        machine::step(&self.situation())
    }

    /// Does what the reconciler does up to the write of the status. Returns whether it wrote.
    fn store(&mut self, step: &mut Step) -> bool {
        let job = self.job.build();
        match &step.upkeep {
            Upkeep::Nothing => {}
            Upkeep::Remove => (self.group, step.draft.ledger.notes.teardown) = (None, false),
            Upkeep::Provide(wanted) => {
                let new = || object(POD_GROUPS, "default/job-uid-job").owned_by(&job.meta);
                let group = self.group.take().unwrap_or_else(new);
                let patch = merge_patch("spec", &*group.build().spec, wanted);
                self.group = Some(group.with(&patch));
            }
        }
        let write = step.draft.finish(&job, (&job.meta, &job.status), self.now, "");
        self.job = self.job.clone().with(&write.as_ref().map_or(json!({}), |write| write.body()));
        if self.status().state.phase != job.status.state.phase {
            self.phases.push(self.status().phase());
        }
        self.announcements.append(&mut step.announcements);
        self.departures.retain(|name, _| self.pods.contains_key(short(name)));
        write.is_some()
    }

    /// Runs one reconcile. Returns whether it changed anything.
    fn step(&mut self) -> bool {
        let (mut step, had_group) = (self.decide(), self.group.is_some());
        let has_written = self.store(&mut step);
        for (doomed, _) in &step.doomed {
            self.edit(short(doomed.meta.name()), |pod| pod.annotation(OUT_OF_SYNC, "true"));
            self.delete(short(doomed.meta.name()));
        }
        self.commands
            .retain(|it| step.spent.iter().all(|(spent, _)| spent.meta != it.build().meta));
        let job = self.job.build();
        for slot in &step.missing {
            let name = job.pod_name(&job.spec.tasks[slot.task], slot.index);
            let uid = json!({"metadata": {"uid": fresh_uid()}});
            let new = pod(&name).of_kind(PODS).owned_by(&job.meta).with(&uid);
            self.pods.insert(
                short(&name).into(),
                new.annotation(JOB_VERSION, &job.status.version.to_string()),
            );
            self.created.push(short(&name).into());
        }
        has_written
            || had_group != self.group.is_some()
            || !(step.doomed.is_empty() && step.spent.is_empty() && step.missing.is_empty())
    }

    /// Reconciles until nothing changes. A new PodGroup is admitted at once.
    fn settle(&mut self) -> &mut Self {
        for _ in 0..20 {
            if self.group.as_ref().is_some_and(|group| group.json()["status"].is_null()) {
                self.set_group("Inqueue");
            }
            if !self.step() {
                return self;
            }
        }
        unreachable!("it does not settle: {:?}", self.status());
    }

    fn set_group(&mut self, phase: &str) -> &mut Self {
        self.group = self.group.take().map(|group| group.status(&json!({"phase": phase})));
        self
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(Builder<Pod>) -> Builder<Pod>) -> &mut Self {
        let edited = edit(self.pods.remove(name).unwrap());
        self.pods.insert(name.into(), edited);
        self
    }

    /// Settles, completes pod deletions, starts pending pods, and settles again.
    fn start_pods(&mut self) -> &mut Self {
        self.settle().finish_deletions().settle();
        for pod in self.pods.values_mut().filter(|pod| pod.json()["status"]["phase"] == "Pending") {
            *pod = pod.clone().running_on("node");
        }
        self.settle()
    }

    /// Terminates a pod's containers now, with these exit codes.
    fn end(&mut self, name: &str, codes: &[i32]) -> &mut Self {
        let state =
            |code| json!({"state": {"terminated": {"exitCode": code, "finishedAt": self.now}}});
        let phase = if codes.iter().all(|code| *code == 0) { "Succeeded" } else { "Failed" };
        let status =
            json!({"phase": phase, "containerStatuses": Vec::from_iter(codes.iter().map(state))});
        self.edit(name, |pod| pod.status(&status))
    }

    /// Deletes a pod as the API server does. Only a running pod gets a grace period.
    fn delete(&mut self, name: &str) -> &mut Self {
        if self.pods[name].json()["status"]["phase"] != "Running" {
            return self.remove(name);
        }
        self.set_deletion(name, 30)
    }

    fn set_deletion(&mut self, name: &str, grace: u64) -> &mut Self {
        let deadline = self.now + Duration::from_secs(grace);
        let metadata = json!({"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace});
        self.edit(name, |pod| pod.with(&json!({"metadata": metadata})))
    }

    /// Removes a pod while the manager is watching, so that its departure is noted.
    fn remove(&mut self, name: &str) -> &mut Self {
        let pod = self.pods.remove(name).unwrap().build();
        self.departures.insert(pod.meta.name().clone(), Departure::of(&pod));
        self
    }

    fn finish_deletions(&mut self) -> &mut Self {
        let leaving = self.pods.iter().filter(|(_, pod)| pod.build().meta.terminating);
        for name in Vec::from_iter(leaving.map(|(name, _)| name.clone())) {
            self.remove(&name);
        }
        self
    }

    /// Simulates a restart of the manager, which loses everything that is not stored in objects.
    fn restart_manager(&mut self) -> &mut Self {
        self.departures.clear();
        self
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += Duration::from_secs(seconds);
        self
    }

    fn command(&mut self, action: &str) -> &mut Self {
        let target =
            json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "job"});
        let command = object(COMMANDS, &format!("default/{}", fresh_uid()));
        self.commands.push(command.with(&json!({"action": action, "target": target})));
        self
    }

    fn names(&self) -> Vec<&str> {
        self.pods.keys().map(String::as_str).collect()
    }

    /// Returns the Job's `version` and `retryCount`.
    fn counters(&self) -> (u32, u32) {
        (self.status().version, self.status().retry_count)
    }

    fn why(&self) -> String {
        format!("{}: {}", self.status().state.reason, self.status().state.message)
    }
}

fn short(pod: &str) -> &str {
    pod.strip_prefix("job-").unwrap()
}

fn fresh_uid() -> String {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    format!("uid-{}", NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
}
