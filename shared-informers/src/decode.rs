//! From the wire to a record.

use std::{collections::BTreeMap, hash::Hash, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use crate::{Kind, Meta, ObjectKey, Owner, Pairs, Resource, Text, intern::Interner};

/// The fields of an object that a store keeps.
///
/// Two versions of an object that give equal records cause no notification.
pub trait Record: PartialEq + Send + Sync + Sized + 'static {
    /// Reads the record from the object's JSON.
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError>;

    /// The object's identity and version.
    fn meta(&self) -> &Meta;
}

/// An object that does not have the shape of its type.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct DecodeError(#[from] serde_json::Error);

impl<R: Record> Kind<R> {
    /// Decodes one object outside any store.
    pub fn decode(self, json: &[u8]) -> Result<R, DecodeError> {
        R::decode(json, &mut Decoder::new(self.resource))
    }
}

/// An object's `metadata` as it arrives, without `managedFields` unless `M` reads them.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata<M: Default = IgnoredAny> {
    pub(crate) namespace: String,
    pub(crate) name: Text,
    pub(crate) uid: Text,
    pub(crate) resource_version: Text,
    pub(crate) generation: i64,
    pub(crate) creation_timestamp: Option<Timestamp>,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
    pub(crate) owner_references: Vec<Owner>,
    pub(crate) managed_fields: M,
    /// `metadata.labels`.
    pub labels: BTreeMap<String, String>,
    /// `metadata.annotations`.
    pub annotations: BTreeMap<String, String>,
}

/// Builds the records of one store, sharing the values that repeat between them.
pub struct Decoder {
    resource: &'static Resource,
    interner: Interner,
}

impl Decoder {
    pub(crate) fn new(resource: &'static Resource) -> Self {
        Self { resource, interner: Interner::default() }
    }

    /// The identity and version in an object's metadata.
    pub fn meta<M: Default>(&mut self, metadata: &Metadata<M>) -> Meta {
        Meta {
            resource: self.resource,
            key: ObjectKey::new(self.text(&metadata.namespace), metadata.name.clone()),
            uid: metadata.uid.clone(),
            resource_version: metadata.resource_version.clone(),
            terminating: metadata.deletion_timestamp.is_some(),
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

    /// The labels or annotations whose keys pass `keep`.
    pub fn pairs(&mut self, all: &BTreeMap<String, String>, keep: impl Fn(&str) -> bool) -> Pairs {
        let kept = all.iter().filter(|(key, _)| keep(key));
        let kept: Box<[_]> = kept.map(|(key, value)| (self.text(key), self.text(value))).collect();
        Pairs(self.share(kept))
    }
}
