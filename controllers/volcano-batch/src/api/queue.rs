use serde::{Deserialize, Serialize};
use shared_informers::{DecodeError, Decoder, Kind, Meta, Metadata, Record, Text, records};

pub(crate) const QUEUES: Kind<Queue> = Kind::new(records::QUEUES.resource);

/// An annotation on a queue that was closed because of its parent, and so reopens with it.
pub(crate) const CLOSED_BY_PARENT: &str = "volcano.sh/closed-by-parent";

#[derive(Debug, PartialEq)]
pub(crate) struct Queue {
    pub(crate) meta: Meta,
    pub(crate) parent: Option<Text>,
    /// `None` for a new queue.
    pub(crate) state: Option<QueueState>,
    pub(crate) is_closed_by_parent: bool,
    /// Whether it has `extendClusters`.
    pub(crate) forwards: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum QueueState {
    Open,
    Closing,
    Closed,
    #[serde(rename = "")]
    Unset,
    #[serde(other)]
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    parent: String,
    extend_clusters: Vec<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    state: Option<QueueState>,
}

impl Queue {
    pub(crate) fn is_closed_or_closing(&self) -> bool {
        matches!(self.state, Some(QueueState::Closing | QueueState::Closed))
    }
}

impl Record for Queue {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let closed_by_parent = metadata.annotations.get(CLOSED_BY_PARENT);
        Ok(Self {
            meta: decoder.meta(&metadata),
            parent: decoder.optional_text(&spec.parent),
            state: status.state.filter(|state| *state != QueueState::Unset),
            is_closed_by_parent: closed_by_parent.is_some_and(|value| value == "true"),
            forwards: !spec.extend_clusters.is_empty(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
