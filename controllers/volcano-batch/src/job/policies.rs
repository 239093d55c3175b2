//! Matches events against a Job's policies.

use std::{sync::Arc, time::Duration};

use controllers_framework::input::go_duration;
use jiff::Timestamp;
use serde::{
    Deserialize, Serialize,
    de::{IntoDeserializer, value::Error},
};
use shared_informers::records::Progress;

use super::ledger::Slot;
use crate::api::{Job, Policy, Spec};

/// An event that a policy can match. Simultaneous events are handled in the order of the variants,
/// because each tends to cause the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Event {
    TaskCompleted,
    PodEvicted,
    PodFailed,
    TaskFailed,
    PodPending,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Action {
    RestartJob,
    RestartTask,
    RestartPartition,
    RestartPod,
    AbortJob,
    TerminateJob,
    CompleteJob,
    ResumeJob,
}

/// An event that has happened.
pub(super) struct Raised {
    pub(super) event: Event,
    /// The pod that caused it. `Unknown` has none.
    pub(super) slot: Option<Slot>,
    /// That pod's last known state.
    pub(super) progress: Option<Arc<Progress>>,
}

#[derive(Clone, Copy)]
pub(super) struct Reaction {
    pub(super) action: Action,
    pub(super) timeout: Option<Duration>,
}

impl Event {
    pub(super) const OF_PODS: [Self; 5] = [
        Self::TaskCompleted,
        Self::PodEvicted,
        Self::PodFailed,
        Self::TaskFailed,
        Self::PodPending,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::TaskCompleted => "TaskCompleted",
            Self::PodEvicted => "PodEvicted",
            Self::PodFailed => "PodFailed",
            Self::TaskFailed => "TaskFailed",
            Self::PodPending => "PodPending",
            Self::Unknown => "Unknown",
        }
    }
}

impl Action {
    /// Parses an action. Returns `None` for any other name, which Volcano treats as a plain sync.
    pub(super) fn named(name: &str) -> Option<Self> {
        Self::deserialize(IntoDeserializer::<Error>::into_deserializer(name)).ok()
    }

    /// Whether this is a partial restart, which affects only some of the Job's pods.
    pub(super) fn is_targeted(self) -> bool {
        matches!(self, Self::RestartTask | Self::RestartPartition | Self::RestartPod)
    }

    /// Returns the first and last slot that this action restarts when the given pod triggers it.
    pub(super) fn scope(self, spec: &Spec, Slot { task, index }: Slot) -> (Slot, Slot) {
        let size = spec.tasks[task].partition_policy.as_ref().map(|it| it.partition_size);
        let size = match self {
            Self::RestartPod => 1,
            Self::RestartPartition => size.filter(|size| *size > 0).unwrap_or(u32::MAX),
            _ => u32::MAX,
        };
        let first = index - index % size;
        (Slot { task, index: first }, Slot { task, index: first.saturating_add(size - 1) })
    }
}

impl Raised {
    /// Returns the reaction of the first matching policy, or `None` if no policy matches or its
    /// action would have no effect.
    pub(super) fn reaction(&self, spec: &Spec) -> Option<Reaction> {
        let task = self.slot.map(|slot| &spec.tasks[slot.task]);
        let mut policies = task.into_iter().flat_map(|task| &task.policies).chain(&spec.policies);
        let policy = policies.find(|policy| self.matches(policy))?;
        let action = Action::named(&policy.action)?;
        let has_effect = match action {
            Action::ResumeJob => false,
            Action::RestartPartition => task.is_some_and(|task| task.partition_policy.is_some()),
            _ => task.is_some() || !action.is_targeted(),
        };
        let timeout = policy.timeout.as_deref().map_or(Ok(None), go_duration).ok()?;
        has_effect.then_some(Reaction { action, timeout })
    }

    pub(super) fn finished_at(&self) -> Option<Timestamp> {
        self.progress.as_ref()?.finished_at
    }

    fn matches(&self, policy: &Policy) -> bool {
        let mut names = policy.events.iter().chain([&policy.event]);
        let by_name = names.any(|name| *name == self.event.name() || *name == "*");
        let mut failures = self.progress.iter().flat_map(|progress| &progress.failures);
        match self.event {
            // Every pod starts out pending, so a policy without a timeout would always fire.
            Event::PodPending => by_name && policy.timeout.is_some(),
            Event::PodFailed => by_name || failures.any(|exit| Some(exit.code) == policy.exit_code),
            _ => by_name,
        }
    }

    /// Describes the event, for the Job's status and its Kubernetes Events.
    pub(super) fn describe(&self, job: &Job) -> String {
        let Some(slot) = self.slot else { return "only a part of its gang can run".into() };
        let task = &job.spec.tasks[slot.task];
        let pod = job.pod_name(task, slot.index);
        match self.event {
            Event::TaskCompleted => format!("all pods of the task {} succeeded", task.name),
            Event::PodEvicted => format!("pod {pod} was deleted"),
            Event::PodFailed => format!("pod {pod} {}", failure(self.progress.as_deref())),
            Event::TaskFailed => format!("pod {pod} and the rest of its task restarted too often"),
            Event::PodPending | Event::Unknown => format!("pod {pod} is pending"),
        }
    }
}

/// Describes a pod's failure, for example `failed with exit code 137 (OOMKilled)`.
fn failure(progress: Option<&Progress>) -> String {
    let Some(Progress { failures, reason, .. }) = progress else { return "failed".into() };
    let codes = Vec::from_iter(failures.iter().take(5).map(|exit| exit.code.to_string()));
    let with = if codes.is_empty() { "" } else { " with exit code " };
    let mut reasons = [reason].into_iter().chain(failures.iter().map(|exit| &exit.reason));
    let reason = reasons.find(|reason| !["", "Error"].contains(&reason.as_str()));
    let reason = reason.map(|reason| format!(" ({reason:.60})")).unwrap_or_default();
    format!("failed{with}{}{reason}", codes.join(" and "))
}
