//! The cached form of an EndpointSlice.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use shared_informers::{
    DecodeError, Decoder, Fields, Kind, Meta, Metadata, ObjectKey, Record, Resource, Text,
};

use crate::kinds::keys;

pub(crate) const SLICES: Kind<Slice> =
    Kind::new(&Resource::new("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices"))
        .keeping(Fields::NONE.labels(&[keys::MANAGED_BY]).whole_annotations(&[keys::KEPT_READY]));

/// The value of [`keys::MANAGED_BY`] on the slices whose conditions follow those of pods.
pub(super) const KUBERNETES: &str = "endpointslice-controller.k8s.io";

#[derive(Debug, PartialEq)]
pub(crate) struct Slice {
    pub(crate) meta: Meta,
    pub(super) is_from_kubernetes: bool,
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) ports: Value,
    /// The UIDs in [`keys::KEPT_READY`].
    pub(super) marked: BTreeSet<Text>,
    /// The endpoints in full, since a patch replaces them all. Empty unless one is marked.
    pub(super) json: Box<str>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Endpoint {
    pub(super) addresses: Vec<Text>,
    pub(super) conditions: Conditions,
    pub(super) target_ref: Target,
    pub(super) hints: Option<Value>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Conditions {
    pub(super) ready: Option<bool>,
    pub(super) serving: Option<bool>,
    pub(super) terminating: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Target {
    kind: Text,
    name: Text,
    pub(super) uid: Text,
}

impl Target {
    /// Kubernetes puts only the pods of a slice's own namespace into it.
    pub(super) fn key(&self, slice: &Meta) -> ObjectKey {
        ObjectKey::new(slice.key.namespace.clone(), self.name.clone())
    }
}

impl Endpoint {
    /// Whether this is the endpoint of a ready pod. With `publishNotReadyAddresses` every endpoint
    /// is `ready`, so `serving` is checked too.
    pub(super) fn is_a_ready_pod(&self) -> bool {
        let Conditions { ready, serving, .. } = self.conditions;
        let Target { kind, name, .. } = &self.target_ref;
        (ready, serving) == (Some(true), Some(true)) && *kind == "Pod" && !name.is_empty()
    }
}

impl Slice {
    pub(crate) fn is_marked(&self) -> bool {
        !self.marked.is_empty()
    }

    /// Returns the endpoints that may be ready only because they are kept, with their positions.
    pub(super) fn kept(&self) -> impl Iterator<Item = (usize, &Target)> {
        let is_kept =
            |it: &Endpoint| it.is_a_ready_pod() && self.marked.contains(&it.target_ref.uid);
        let endpoints = self.endpoints.iter().enumerate();
        endpoints
            .filter(move |(_, it)| is_kept(it))
            .map(|(position, it)| (position, &it.target_ref))
    }
}

/// Returns the value of [`keys::KEPT_READY`] for these UIDs, or null if there are none.
pub(super) fn mark<'a>(uids: impl IntoIterator<Item = &'a Text>) -> Value {
    let uids = Vec::from_iter(BTreeSet::from_iter(uids.into_iter().map(Text::as_str)));
    (!uids.is_empty()).then(|| uids.join(",")).into()
}

#[derive(Deserialize)]
struct Wire<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    endpoints: Option<&'a RawValue>,
    #[serde(default)]
    ports: Value,
}

impl Record for Slice {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, endpoints, ports } = serde_json::from_slice(json)?;
        let endpoints = endpoints.map_or("[]", RawValue::get);
        let annotations = decoder.annotations::<Self>(&metadata);
        let mark = annotations.get(keys::KEPT_READY);
        Ok(Self {
            meta: decoder.meta(&metadata),
            is_from_kubernetes: decoder.labels::<Self>(&metadata).has(keys::MANAGED_BY, KUBERNETES),
            endpoints: serde_json::from_str(endpoints)?,
            ports,
            marked: mark.iter().flat_map(|uids| uids.split(',')).map(Text::from).collect(),
            json: mark.map_or("", |_| endpoints).into(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
