use serde::Deserialize;
use shared_informers::{DecodeError, Decoder, Kind, Meta, Metadata, Record, Resource, Text};

pub(crate) const JOB_TEMPLATES: Kind<JobTemplate> =
    Kind::new(&Resource::new("flow.volcano.sh", "v1alpha1", "JobTemplate", "jobtemplates"));

/// The record of a JobTemplate. It omits the spec, which is read live to create a Job.
#[derive(Debug, PartialEq)]
pub(crate) struct JobTemplate {
    pub(crate) meta: Meta,
    /// `status.jobDependsOnList`: the Jobs that were made from it.
    pub(crate) jobs: Vec<Text>,
}

impl Record for JobTemplate {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Wire {
            metadata: Metadata,
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            job_depends_on_list: Vec<Text>,
        }
        let Wire { metadata, status } = serde_json::from_slice(json)?;
        Ok(Self { meta: decoder.meta(&metadata), jobs: status.job_depends_on_list })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
