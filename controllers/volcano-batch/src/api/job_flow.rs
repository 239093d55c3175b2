//! The record of a JobFlow. It omits the patches, which are read live to create a Job.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shared_informers::{DecodeError, Decoder, Kind, Meta, Metadata, Record, Resource, Text};

use super::{Phase, TaskCounts, is_zero};

pub(crate) const JOB_FLOWS: Kind<JobFlow> =
    Kind::new(&Resource::new("flow.volcano.sh", "v1alpha1", "JobFlow", "jobflows"));

#[derive(Debug, PartialEq)]
pub(crate) struct JobFlow {
    pub(crate) meta: Meta,
    pub(crate) steps: Vec<FlowStep>,
    /// Whether `jobRetainPolicy` is `delete`.
    pub(crate) deletes_jobs: bool,
    pub(crate) status: FlowStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FlowStep {
    /// The name of the step, and of its JobTemplate.
    pub(crate) name: Text,
    pub(crate) depends_on: Targets,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Targets {
    pub(crate) targets: Vec<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FlowStatus {
    pub(crate) state: FlowState,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) pending_jobs: Vec<Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) running_jobs: Vec<Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) failed_jobs: Vec<Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) completed_jobs: Vec<Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) terminated_jobs: Vec<Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) un_know_jobs: Vec<Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) job_status_list: Vec<JobSummary>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) conditions: BTreeMap<Text, JobCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FlowState {
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) phase: Option<FlowPhase>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum FlowPhase {
    Pending,
    Running,
    Succeed,
    Failed,
    Terminating,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct JobSummary {
    pub(crate) name: Text,
    #[serde(flatten)]
    pub(crate) span: Span,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) restart_count: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) running_histories: Vec<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Span {
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) state: Option<Phase>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) start_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) end_timestamp: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct JobCondition {
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) phase: Option<Phase>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) create_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) running_duration: Option<Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) task_status_count: BTreeMap<Text, TaskCounts>,
}

impl FlowStatus {
    /// Whether steps may still start.
    pub(crate) fn is_under_way(&self) -> bool {
        matches!(self.state.phase, None | Some(FlowPhase::Pending | FlowPhase::Running))
    }

    /// Returns the last recorded phase of a Job, even if the Job has since been deleted.
    pub(crate) fn phase_of(&self, job: &str) -> Option<Phase> {
        self.job_status_list.iter().find(|summary| summary.name == job)?.span.state
    }
}

impl Record for JobFlow {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Wire {
            metadata: Metadata,
            spec: Spec,
            status: FlowStatus,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            flows: Vec<FlowStep>,
            job_retain_policy: String,
        }
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let deletes_jobs = spec.job_retain_policy == "delete";
        Ok(Self { meta: decoder.meta(&metadata), steps: spec.flows, deletes_jobs, status })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
