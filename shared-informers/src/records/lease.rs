use jiff::Timestamp;
use prost::Message;
use serde::Deserialize;

use super::defaults;
use crate::{
    DecodeError, Decoder, Fields, Kind, Meta, Pairs, ProtobufDecoder, Record, Resource,
    wire::{Format, Nothing, Object, Time},
};

/// The [`Kind`] for Leases.
pub const LEASES: Kind<Lease> =
    Kind::new(&Resource::new("coordination.k8s.io", "v1", "Lease", "leases"));

/// The record of a node's Lease.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Lease {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// `spec.renewTime`, by the clock of whoever renewed it.
    pub renew_time: Option<Timestamp>,
    /// The annotations that were declared with [`Kind::keeping`].
    pub annotations: Pairs,
    /// Whether the annotation [`DELEGATE_HEARTBEAT`](super::keys::DELEGATE_HEARTBEAT) is kept and
    /// is `true`.
    #[deprecated(note = "read `annotations`")]
    pub delegated: bool,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(message, required, tag = 4)]
    renew_time: Time,
}

impl Record for Lease {
    const DEFAULT_FIELDS: Fields = defaults::LEASE;

    const DECODE_PROTOBUF: Option<ProtobufDecoder<Self>> =
        Some(|message, decoder| Self::read(Format::Protobuf, message, decoder));

    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        Self::read(Format::Json, json, decoder)
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Lease {
    #[allow(deprecated, reason = "the field is still filled")]
    fn read(format: Format, object: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Object::<Spec, Nothing> { metadata, spec, .. } = format.parse(object)?;
        let annotations = decoder.annotations::<Self>(&metadata);
        Ok(Self {
            meta: decoder.meta(&metadata),
            renew_time: spec.renew_time.get(),
            delegated: annotations.has(super::keys::DELEGATE_HEARTBEAT, "true"),
            annotations,
        })
    }
}
