//! A pod's phase, and how its containers ended.

use jiff::Timestamp;
use prost::Message;
use serde::Deserialize;

use super::condition::Condition;
use crate::{
    DecodeError, Metadata, Text,
    wire::{Format, Time},
};

/// A pod's phase and the results of its containers. Pods with equal values share one copy.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Progress {
    /// `status.phase`.
    pub phase: PodPhase,
    /// `status.reason`, such as `Evicted`.
    pub reason: Text,
    /// Whether no container is reported as not ready. Init containers do not count.
    pub containers_ready: bool,
    /// The restarts of all containers, init containers included.
    pub restarts: u32,
    /// For a failed pod, the containers that exited with a non-zero code.
    pub failures: Vec<Exit>,
    /// For a finished pod, when its last container exited, by the node's clock.
    pub finished_at: Option<Timestamp>,
    /// When the pod's `DisruptionTarget` condition became true.
    pub disrupted_at: Option<Timestamp>,
    /// For a terminating pod, when and how its deletion began.
    pub deletion: Option<Deletion>,
}

/// A pod's `status.phase`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum PodPhase {
    /// Not all of the pod's containers have started.
    #[default]
    Pending,
    /// All containers have started, and at least one is running or will be restarted.
    Running,
    /// All containers have exited with code 0.
    Succeeded,
    /// All containers have exited and at least one failed, or the kubelet rejected or stopped the
    /// pod.
    Failed,
    /// Any other value.
    Unknown,
}

/// The exit status of a container.
#[derive(Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Exit {
    /// The container's exit code.
    pub code: i32,
    /// The reason for the exit, such as `OOMKilled`.
    pub reason: Text,
}

/// The details of a pod's deletion, taken from its metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Deletion {
    /// When the deletion began. The API server moves this time forward when it cuts the grace
    /// period to 0.
    pub began_at: Timestamp,
    /// Whether the deletion has a grace period. A pod that is deleted after it has finished has
    /// none.
    pub is_graceful: bool,
}

#[derive(Deserialize, Message)]
#[serde(default)]
struct Wire {
    #[prost(message, required, tag = 3)]
    status: Status,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[prost(string, tag = 1)]
    phase: String,
    #[prost(message, repeated, tag = 2)]
    conditions: Vec<Condition>,
    #[prost(string, tag = 4)]
    reason: String,
    #[prost(message, repeated, tag = 8)]
    container_statuses: Vec<Container>,
    #[prost(message, repeated, tag = 10)]
    init_container_statuses: Vec<Container>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    #[prost(message, required, tag = 2)]
    state: State,
    #[prost(bool, tag = 4)]
    ready: bool,
    #[prost(int32, tag = 5)]
    restart_count: i32,
}

#[derive(Deserialize, Message)]
#[serde(default)]
struct State {
    #[prost(message, optional, tag = 3)]
    terminated: Option<Terminated>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    #[prost(int32, tag = 1)]
    exit_code: i32,
    #[prost(string, tag = 3)]
    reason: String,
    #[prost(message, required, tag = 6)]
    finished_at: Time,
}

impl Progress {
    /// Decodes the pod a second time, so that only readers that declare this field pay for it.
    pub(super) fn read(
        format: Format,
        pod: &[u8],
        metadata: &Metadata,
    ) -> Result<Self, DecodeError> {
        let Wire { status } = format.parse(pod)?;
        let phase = match status.phase.as_str() {
            "" | "Pending" => PodPhase::Pending,
            "Running" => PodPhase::Running,
            "Succeeded" => PodPhase::Succeeded,
            "Failed" => PodPhase::Failed,
            _ => PodPhase::Unknown,
        };
        let all = || status.container_statuses.iter().chain(&status.init_container_statuses);
        let is_finished = matches!(phase, PodPhase::Succeeded | PodPhase::Failed);
        let ends = || all().filter_map(|it| it.state.terminated.as_ref()).filter(|_| is_finished);
        let failures = ends().filter(|end| phase == PodPhase::Failed && end.exit_code != 0);
        let exit = |end: &Terminated| Exit { code: end.exit_code, reason: (*end.reason).into() };
        let disruption = (status.conditions.iter())
            .find(|condition| condition.r#type == "DisruptionTarget" && condition.status == "True");
        let restarts = all().map(|container| container.restart_count.max(0).unsigned_abs());
        Ok(Self {
            phase,
            reason: status.reason.as_str().into(),
            containers_ready: status.container_statuses.iter().all(|container| container.ready),
            restarts: restarts.fold(0, u32::saturating_add),
            failures: failures.map(exit).collect(),
            finished_at: ends().filter_map(|end| end.finished_at.get()).max(),
            disrupted_at: disruption.and_then(|condition| condition.last_transition_time.get()),
            deletion: Deletion::of(metadata),
        })
    }
}

impl Deletion {
    fn of(metadata: &Metadata) -> Option<Self> {
        let (deadline, grace) =
            (metadata.deletion_timestamp?.get()?, metadata.deletion_grace_period_seconds);
        let began_at = Timestamp::from_second(deadline.as_second().saturating_sub(grace)).ok()?;
        Some(Self { began_at, is_graceful: grace > 0 })
    }
}
