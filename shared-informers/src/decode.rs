//! Decoding of API responses into records.

use std::{collections::BTreeMap, fmt::Display, hash::Hash, sync::Arc};

use jiff::Timestamp;
use prost::Message;
use serde::Deserialize;

use crate::{
    Fields, InvalidQuantity, Kind, Meta, ObjectKey, Owner, Pairs, Resource, Text,
    intern::Interner,
    wire::{OwnerReference, Time},
};

/// A function that decodes a record from an object's protobuf message, without the envelope.
pub type ProtobufDecoder<R> = fn(&[u8], &mut Decoder) -> Result<R, DecodeError>;

/// A field's name in a field selector, and a function that reads the field from a record.
pub type SelectableField<R> = (&'static str, fn(&R) -> &str);

/// A compact form of a Kubernetes object, with only the fields that a store needs to cache.
///
/// Subscribers are not notified if a new version of an object decodes to an equal record.
pub trait Record: PartialEq + Send + Sync + Sized + 'static {
    /// An optional protobuf decoder, which is worthwhile for a built-in type with many objects.
    ///
    /// It must produce the same record as [`Self::decode`].
    const DECODE_PROTOBUF: Option<ProtobufDecoder<Self>> = None;

    /// The fields that are kept for a reader that does not call [`Kind::keeping`].
    const DEFAULT_FIELDS: Fields = Fields::NONE;

    /// The fields for which a field selector can be evaluated on the record itself.
    ///
    /// If a selector on any other field, apart from the name and namespace, has to be evaluated on
    /// the client, the watch uses JSON instead of protobuf.
    const SELECTABLE_FIELDS: &'static [SelectableField<Self>] = &[];

    /// Returns `true` if the record needs only metadata, so the API server may omit the rest.
    fn reads_only_metadata() -> bool {
        false
    }

    /// Decodes the record from the object's JSON.
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError>;

    /// Returns the object's identity and resource version.
    fn meta(&self) -> &Meta;
}

/// An error for an object or response that does not match the expected schema.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    /// Creates an error with `cause` as its message.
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
    /// Decodes one object from JSON into a record, without storing it.
    pub fn decode(self, json: &[u8]) -> Result<R, DecodeError> {
        R::decode(json, &mut self.decoder())
    }

    pub(crate) fn decoder(self) -> Decoder {
        let declarations = vec![self.fields];
        let (interner, no_pairs) = Default::default();
        Decoder { resource: self.resource, declarations, interner, no_pairs }
    }
}

/// An object's `metadata` as the API server sends it, for use in [`Record::decode`].
///
/// Fields that are not needed, such as `managedFields`, are skipped.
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
    /// Returns `metadata.creationTimestamp`.
    pub fn created(&self) -> Option<Timestamp> {
        self.creation_timestamp.get()
    }
}

/// A helper for building records, which interns values so that equal ones are stored once.
pub struct Decoder {
    pub(crate) resource: &'static Resource,
    /// The readers' declarations, where `None` means the default fields. Records keep their union.
    pub(crate) declarations: Vec<Option<Fields>>,
    pub(crate) interner: Interner,
    /// The empty set, which most objects have. Keeping it here saves a lookup in the interner.
    pub(crate) no_pairs: Pairs,
}

impl Decoder {
    /// Extracts the object's identity and resource version from its metadata.
    pub fn meta(&mut self, metadata: &Metadata) -> Meta {
        Meta {
            resource: self.resource,
            key: ObjectKey::new(self.text(&metadata.namespace), metadata.name.as_str()),
            uid: metadata.uid.as_str().into(),
            resource_version: metadata.resource_version.as_str().into(),
            terminating: metadata.deletion_timestamp.is_some(),
        }
    }

    /// Extracts the object's controlling owner, if it has one, from its metadata.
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

    /// Interns a string, and returns the shared copy.
    pub fn text(&mut self, text: &str) -> Text {
        self.interner.text(text)
    }

    /// Interns a string, or returns `None` if it is empty.
    ///
    /// Kubernetes' Go types do not distinguish an empty string from an absent one.
    pub fn optional_text(&mut self, text: &str) -> Option<Text> {
        (!text.is_empty()).then(|| self.text(text))
    }

    /// Interns a value of any hashable type, and returns the shared copy.
    pub fn share<T: Eq + Hash + Send + Sync + 'static>(&mut self, value: T) -> Arc<T> {
        self.interner.value(value)
    }

    /// Returns the labels or annotations whose keys satisfy `keep`, without any size limit.
    pub fn pairs(&mut self, all: &BTreeMap<String, String>, keep: impl Fn(&str) -> bool) -> Pairs {
        let kept = all.iter().filter(|(key, _)| keep(key));
        let kept = kept.map(|(key, value)| (self.text(key), self.text(value))).collect();
        self.share_pairs(kept, None, None)
    }
}
