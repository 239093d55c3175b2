//! The record of a CronJob. It omits the Job template, which is read live to create a Job.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shared_informers::{DecodeError, Decoder, Kind, Meta, Metadata, Record, Resource, Text};

use crate::api::is_zero;

pub(super) const CRON_JOBS: Kind<CronJob> =
    Kind::new(&Resource::new("batch.volcano.sh", "v1alpha1", "CronJob", "cronjobs"));

#[derive(PartialEq)]
pub(super) struct CronJob {
    pub(super) meta: Meta,
    pub(super) created: Timestamp,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) schedule: Text,
    pub(super) time_zone: Option<Text>,
    pub(super) starting_deadline_seconds: Option<u64>,
    /// `Forbid` or `Replace`. Any other value allows concurrent runs.
    pub(super) concurrency_policy: Text,
    pub(super) suspend: bool,
    pub(super) successful_jobs_history_limit: Option<usize>,
    pub(super) failed_jobs_history_limit: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) active: Vec<Reference>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) last_schedule_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) last_successful_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Reference {
    pub(super) api_version: Text,
    pub(super) kind: Text,
    pub(super) namespace: Text,
    pub(super) name: Text,
    pub(super) uid: Text,
    pub(super) resource_version: Text,
}

impl Record for CronJob {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Wire {
            metadata: Metadata,
            spec: Spec,
            status: Status,
        }
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let created = metadata.created().unwrap_or_default();
        Ok(Self { meta: decoder.meta(&metadata), created, spec, status })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
