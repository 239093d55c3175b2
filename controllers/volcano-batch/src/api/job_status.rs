//! A Job's status, which serializes to the same JSON as Volcano's.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shared_informers::Text;

use super::is_zero;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) state: State,
    #[serde(flatten)]
    pub(crate) counts: Counts,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) task_status_count: BTreeMap<Text, TaskCounts>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) min_available: u32,
    /// Increases each time the whole Job restarts or stops. Each pod is annotated with the version
    /// that it was created for.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) version: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) retry_count: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) running_duration: Option<Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) controlled_resources: BTreeMap<Text, Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct State {
    /// `None` for a new Job.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) phase: Option<Phase>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) reason: Text,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) message: Text,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Pending,
    Running,
    Restarting,
    Aborting,
    Aborted,
    Completing,
    Completed,
    Terminating,
    Terminated,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Counts {
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) pending: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) running: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) succeeded: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) failed: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) terminating: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) unknown: u32,
}

/// The number of a task's pods in each phase that has any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskCounts {
    pub(crate) phase: BTreeMap<Text, u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    pub(crate) status: Phase,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) last_transition_time: Option<Timestamp>,
}

impl Phase {
    /// Whether a Job can never leave this phase.
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Terminated)
    }
}

impl Status {
    pub(crate) fn phase(&self) -> Phase {
        self.state.phase.unwrap_or(Phase::Pending)
    }

    pub(crate) fn set_reason(&mut self, reason: &str, message: &str) {
        (self.state.reason, self.state.message) = (reason.into(), message.into());
    }
}

impl Counts {
    /// Whether no pod is pending, running or terminating.
    pub(crate) fn is_still(&self) -> bool {
        (self.pending, self.running, self.terminating) == (0, 0, 0)
    }
}
