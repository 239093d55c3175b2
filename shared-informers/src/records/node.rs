use std::sync::Arc;

use jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{condition::Condition, defaults};
use crate::{
    DecodeError, Decoder, Fields, Kind, Meta, Pairs, ProtobufDecoder, Record, Resource, Text,
    wire::{Format, Object, Time},
};

/// The [`Kind`] for Nodes.
pub const NODES: Kind<Node> = Kind::new(&Resource::new("", "v1", "Node", "nodes"));

/// The record of a Node.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// `metadata.creationTimestamp`.
    pub created: Option<Timestamp>,
    /// The labels that were declared with [`Kind::keeping`].
    pub labels: Pairs,
    /// The annotations that were declared with [`Kind::keeping`].
    pub annotations: Pairs,
    /// `spec.providerID`.
    pub provider_id: Option<Text>,
    /// `spec.taints`, complete and in order.
    pub taints: Arc<Vec<Taint>>,
    /// `status.addresses`, if [`Self::ADDRESSES`] was declared.
    pub addresses: Box<[Address]>,
    /// The status of the `Ready` condition.
    pub readiness: Readiness,
    /// The `lastTransitionTime` of the `Ready` condition.
    pub readiness_since: Option<Timestamp>,
}

impl Node {
    /// The name to pass to [`Fields::costly`] to fill [`Self::addresses`].
    pub const ADDRESSES: &str = "addresses";

    /// Returns `true` if the Node has a taint with this key.
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

/// The status of a Node's `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// `True`.
    Ready,
    /// `False`.
    NotReady,
    /// `Unknown`: the kubelet has stopped reporting.
    Unknown,
    /// The Node has no such condition yet.
    Unreported,
}

/// An entry of a Node's `spec.taints`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Taint {
    /// The key.
    pub key: Text,
    /// The value, empty if absent.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub value: Text,
    /// `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
    pub effect: Text,
    /// When a `NoExecute` taint was added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Timestamp>,
}

impl Taint {
    /// Creates a taint without `timeAdded`.
    pub fn new(key: &str, value: &str, effect: &str) -> Self {
        Self { key: key.into(), value: value.into(), effect: effect.into(), time_added: None }
    }
}

/// An entry of a Node's `status.addresses`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The address's `type`, such as `InternalIP`.
    #[serde(rename = "type")]
    pub kind: Text,
    /// An IP address or a name.
    pub address: Text,
}

impl Address {
    /// Creates an address with the type `kind`.
    pub fn new(kind: &str, address: &str) -> Self {
        Self { kind: kind.into(), address: address.into() }
    }
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(string, tag = 3)]
    #[serde(rename = "providerID")]
    provider_id: String,
    #[prost(message, repeated, tag = 5)]
    taints: Vec<WireTaint>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct WireTaint {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
    #[prost(string, tag = 3)]
    effect: String,
    #[prost(message, required, tag = 4)]
    time_added: Time,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[prost(message, repeated, tag = 4)]
    conditions: Vec<Condition>,
    #[prost(message, repeated, tag = 5)]
    addresses: Vec<WireAddress>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct WireAddress {
    #[prost(string, tag = 1)]
    r#type: String,
    #[prost(string, tag = 2)]
    address: String,
}

impl Record for Node {
    const DEFAULT_FIELDS: Fields = defaults::NODE;

    const DECODE_PROTOBUF: Option<ProtobufDecoder<Self>> =
        Some(|message, decoder| Self::read(Format::Protobuf, message, decoder));

    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        Self::read(Format::Json, json, decoder)
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Node {
    fn read(format: Format, object: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Object::<Spec, Status> { metadata, spec, status } = format.parse(object)?;
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let taint = |taint: &WireTaint| Taint {
            time_added: taint.time_added.get(),
            ..Taint::new(&taint.key, &taint.value, &taint.effect)
        };
        let addresses =
            if decoder.keeps::<Self>(Self::ADDRESSES) { status.addresses } else { Vec::new() };
        let address = |WireAddress { r#type, address }| Address {
            kind: decoder.text(&r#type),
            address: address.into(),
        };
        Ok(Self {
            addresses: addresses.into_iter().map(address).collect(),
            meta: decoder.meta(&metadata),
            created: metadata.created(),
            labels: decoder.labels::<Self>(&metadata),
            annotations: decoder.annotations::<Self>(&metadata),
            provider_id: Some(spec.provider_id).filter(|id| !id.is_empty()).map(Text::from),
            taints: decoder.share(spec.taints.iter().map(taint).collect()),
            readiness: match ready.map(|ready| ready.status.as_str()) {
                Some("True") => Readiness::Ready,
                Some("False") => Readiness::NotReady,
                Some(_) => Readiness::Unknown,
                None => Readiness::Unreported,
            },
            readiness_since: ready.and_then(|ready| ready.last_transition_time.get()),
        })
    }
}
