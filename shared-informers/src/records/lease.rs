use jiff::Timestamp;
use serde::Deserialize;

use super::keys;
use crate::{DecodeError, Decoder, Kind, Meta, Metadata, Record, Resource};

/// Leases.
pub const LEASES: Kind<Lease> =
    Kind::new(&Resource::new("coordination.k8s.io", "v1", "Lease", "leases"));

/// What is kept of a node's Lease.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Lease {
    /// Identity and version.
    pub meta: Meta,
    /// `spec.renewTime`, by the clock of whoever renewed it.
    pub renew_time: Option<Timestamp>,
    /// Whether a peer renewed it on the node's behalf.
    pub delegated: bool,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct Spec {
    renew_time: Option<Timestamp>,
}

impl Record for Lease {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, spec } = serde_json::from_slice(json)?;
        Ok(Self {
            meta: decoder.meta(&metadata),
            renew_time: spec.renew_time,
            delegated: metadata
                .annotations
                .get(keys::DELEGATE_HEARTBEAT)
                .is_some_and(|mark| mark == "true"),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
