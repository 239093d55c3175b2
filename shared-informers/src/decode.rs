//! From the wire to a record.

use std::{collections::BTreeMap, fmt::Display, hash::Hash, num::NonZeroU64, sync::Arc};

use jiff::Timestamp;
use prost::Message;
use serde::Deserialize;

use crate::{
    Fields, InvalidQuantity, Kind, Meta, ObjectKey, Owner, Pairs, Resource, Text,
    intern::Interner,
    meta::KeptPairs,
    wire::{OwnerReference, Time},
};

/// Reads a record from an object's protobuf message, without its envelope.
pub type ProtobufDecoder<R> = fn(&[u8], &mut Decoder) -> Result<R, DecodeError>;

/// The name of a field in a field selector, and how to read it from a record.
pub type SelectableField<R> = (&'static str, fn(&R) -> &str);

/// The fields of an object that a store keeps.
///
/// Two versions of an object that give equal records cause no notification.
pub trait Record: PartialEq + Send + Sync + Sized + 'static {
    /// For a built-in type with many objects. It must give the same record as [`Self::decode`].
    const DECODE_PROTOBUF: Option<ProtobufDecoder<Self>> = None;

    /// What is kept for a reader who declares nothing with [`Kind::keeping`].
    const DEFAULT_FIELDS: Fields = Fields::NONE;

    /// The fields that a selector can be checked against in the record. For any other field, a watch
    /// whose readers select differently has to be in JSON.
    const SELECTABLE_FIELDS: &'static [SelectableField<Self>] = &[];

    /// Whether the API server may leave out everything but the metadata.
    fn reads_only_metadata() -> bool {
        false
    }

    /// Reads the record from the object's JSON.
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError>;

    /// The object's identity and version.
    fn meta(&self) -> &Meta;
}

/// An object that does not have the shape of its type.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    /// An error with this message.
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::new(error)
    }
}

impl From<prost::DecodeError> for DecodeError {
    fn from(error: prost::DecodeError) -> Self {
        Self::new(error)
    }
}

impl From<InvalidQuantity> for DecodeError {
    fn from(error: InvalidQuantity) -> Self {
        Self::new(error)
    }
}

impl<R: Record> Kind<R> {
    /// Decodes one object outside any store.
    pub fn decode(self, json: &[u8]) -> Result<R, DecodeError> {
        R::decode(json, &mut self.decoder())
    }

    pub(crate) fn decoder(self) -> Decoder {
        let declarations = vec![self.fields];
        let (interner, no_pairs) = Default::default();
        Decoder { resource: self.resource, declarations, interner, no_pairs }
    }
}

/// An object's `metadata` as it arrives, without `managedFields`.
#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(string, tag = 3)]
    pub(crate) namespace: String,
    #[prost(string, tag = 5)]
    uid: String,
    #[prost(string, tag = 6)]
    resource_version: String,
    #[prost(int64, tag = 7)]
    pub(crate) generation: i64,
    #[prost(message, required, tag = 8)]
    creation_timestamp: Time,
    #[prost(message, optional, tag = 9)]
    pub(crate) deletion_timestamp: Option<Time>,
    #[prost(int64, tag = 10)]
    pub(crate) deletion_grace_period_seconds: i64,
    /// `metadata.labels`.
    #[prost(btree_map = "string, string", tag = 11)]
    pub labels: BTreeMap<String, String>,
    /// `metadata.annotations`.
    #[prost(btree_map = "string, string", tag = 12)]
    pub annotations: BTreeMap<String, String>,
    #[prost(message, repeated, tag = 13)]
    pub(crate) owner_references: Vec<OwnerReference>,
}

impl Metadata {
    /// `metadata.creationTimestamp`.
    pub fn created(&self) -> Option<Timestamp> {
        self.creation_timestamp.get()
    }
}

/// Builds the records of one store, sharing the values that repeat between them.
pub struct Decoder {
    pub(crate) resource: &'static Resource,
    /// One for each reader, where `None` is the default. A record has their union.
    pub(crate) declarations: Vec<Option<Fields>>,
    pub(crate) interner: Interner,
    /// What most objects get, without a look in the interner.
    no_pairs: Pairs,
}

impl Decoder {
    /// The identity and version in an object's metadata.
    pub fn meta(&mut self, metadata: &Metadata) -> Meta {
        Meta {
            resource: self.resource,
            key: ObjectKey::new(self.text(&metadata.namespace), metadata.name.as_str()),
            uid: metadata.uid.as_str().into(),
            resource_version: metadata.resource_version.as_str().into(),
            terminating: metadata.deletion_timestamp.is_some(),
        }
    }

    /// The controlling owner in an object's metadata.
    pub fn controlling_owner(&mut self, metadata: &Metadata) -> Option<Arc<Owner>> {
        let owner = self.owner(metadata.owner_references.iter().find(|owner| owner.controller)?);
        Some(self.share(owner))
    }

    pub(crate) fn owner(&mut self, reference: &OwnerReference) -> Owner {
        Owner {
            api_version: self.text(&reference.api_version),
            kind: self.text(&reference.kind),
            name: reference.name.as_str().into(),
            uid: reference.uid.as_str().into(),
            controller: reference.controller,
        }
    }

    /// The shared copy of a string.
    pub fn text(&mut self, text: &str) -> Text {
        self.interner.text(text)
    }

    /// The shared copy of a string, or `None` for the empty one, which Go does not tell from absent.
    pub fn optional_text(&mut self, text: &str) -> Option<Text> {
        (!text.is_empty()).then(|| self.text(text))
    }

    /// The shared copy of any other value.
    pub fn share<T: Eq + Hash + Send + Sync + 'static>(&mut self, value: T) -> Arc<T> {
        self.interner.value(value)
    }

    /// The labels or annotations whose keys pass `keep`, without limit.
    pub fn pairs(&mut self, all: &BTreeMap<String, String>, keep: impl Fn(&str) -> bool) -> Pairs {
        let kept = all.iter().filter(|(key, _)| keep(key));
        let kept: Box<[_]> = kept.map(|(key, value)| (self.text(key), self.text(value))).collect();
        self.share_pairs(kept, None)
    }

    pub(crate) fn share_pairs(
        &mut self,
        pairs: Box<[(Text, Text)]>,
        left_out: Option<u64>,
    ) -> Pairs {
        if pairs.is_empty() && left_out.is_none() {
            return self.no_pairs.clone();
        }
        let left_out = left_out.map(|digest| NonZeroU64::MIN | digest);
        Pairs(self.share(KeptPairs { pairs, left_out }))
    }
}
