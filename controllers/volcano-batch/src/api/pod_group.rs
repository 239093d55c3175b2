use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shared_informers::{
    DecodeError, Decoder, Kind, Meta, Metadata, Owner, Record, Resources, Text, records,
};

use super::{JOBS, is_zero};

pub(crate) const POD_GROUPS: Kind<PodGroup> = Kind::new(records::POD_GROUPS.resource);

#[derive(Debug, PartialEq)]
pub(crate) struct PodGroup {
    pub(crate) meta: Meta,
    pub(crate) queue: Text,
    pub(crate) phase: GroupPhase,
    /// The Volcano Job that controls it.
    pub(crate) job: Option<Arc<Owner>>,
    pub(crate) spec: Arc<GroupSpec>,
    /// The scheduler's latest reason for not scheduling the group. It is `None` if the group has
    /// been scheduled since, or does not belong to a Job.
    pub(crate) complaint: Option<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(crate) enum GroupPhase {
    Pending,
    Inqueue,
    Running,
    Unknown,
    Completed,
    /// The scheduler has not seen it yet.
    #[default]
    #[serde(other)]
    New,
}

/// The fields of a PodGroup's spec that the controller keeps in sync with the Job.
#[derive(Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupSpec {
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) min_member: u32,
    pub(crate) min_task_member: BTreeMap<Text, u32>,
    pub(crate) min_resources: Resources,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) priority_class_name: Text,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) sub_group_policy: Vec<SubGroup>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SubGroup {
    pub(crate) name: Text,
    pub(crate) sub_group_size: u32,
    pub(crate) min_sub_groups: u32,
    pub(crate) label_selector: serde_json::Value,
    pub(crate) match_label_keys: Vec<Text>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) network_topology: Option<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire<S> {
    metadata: Metadata,
    spec: S,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Queued {
    queue: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: GroupPhase,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

impl PodGroup {
    /// Whether the scheduler has admitted the group to its queue, so that its pods may be created.
    pub(crate) fn is_admitted(&self) -> bool {
        !matches!(self.phase, GroupPhase::New | GroupPhase::Pending)
    }
}

impl Record for PodGroup {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire::<Queued> { metadata, spec: Queued { queue }, status } =
            serde_json::from_slice(json)?;
        let job = decoder.controlling_owner(&metadata).filter(|owner| owner.is(JOBS.resource));
        let (mut spec, mut complaint) = Default::default();
        if job.is_some() {
            spec = serde_json::from_slice::<Wire<GroupSpec>>(json)?.spec;
            let met = status.conditions.iter().filter(|condition| condition.status == "True");
            let latest = met.max_by_key(|it| (it.last_transition_time, it.r#type == "Scheduled"));
            complaint = latest.filter(|latest| latest.r#type != "Scheduled").map(|latest| {
                decoder.text(&format!("{}: {:.500}", latest.r#type.to_lowercase(), latest.message))
            });
        }
        Ok(Self {
            meta: decoder.meta(&metadata),
            queue: decoder.text(&queue),
            phase: status.phase,
            job,
            spec: decoder.share(spec),
            complaint,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
