use serde::Deserialize;

use crate::{DecodeError, Decoder, Kind, Meta, Metadata, Record, Resource};

/// The [`Kind`] for Volcano's Queues.
pub const QUEUES: Kind<Queue> =
    Kind::new(&Resource::new("scheduling.volcano.sh", "v1beta1", "Queue", "queues"));

/// The record of a Queue.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Queue {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// Whether `status.state` is `Open`. Volcano admits new PodGroups only to open queues.
    pub open: bool,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Status {
    state: String,
}

impl Record for Queue {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, status } = serde_json::from_slice(json)?;
        Ok(Self { meta: decoder.meta(&metadata), open: status.state == "Open" })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
