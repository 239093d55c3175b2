use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};

use super::defaults;
use crate::{DecodeError, Decoder, Fields, Kind, Meta, Metadata, Pairs, Record, Resource, Text};

/// The [`Kind`] for Volcano's HyperNodes.
pub const HYPER_NODES: Kind<HyperNode> =
    Kind::new(&Resource::new("topology.volcano.sh", "v1alpha1", "HyperNode", "hypernodes"));

/// The record of a HyperNode.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct HyperNode {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// `metadata.generation`.
    pub generation: i64,
    /// The labels that were declared with [`Kind::keeping`].
    pub labels: Pairs,
    /// The annotations that were declared with [`Kind::keeping`].
    pub annotations: Pairs,
    /// The annotation [`DROPPED_NODES`](super::keys::DROPPED_NODES), if it is kept.
    #[deprecated(note = "read `annotations`")]
    pub dropped_nodes: Option<Text>,
    /// `spec.tier`. Leaf HyperNodes are at tier 1.
    pub tier: u64,
    /// `spec.tierName`.
    pub tier_name: Option<Text>,
    /// `spec.members`.
    pub members: Box<[Member]>,
    /// `status.nodeCount`.
    pub node_count: Option<u64>,
    /// `status.conditions`, complete and in order.
    pub conditions: Box<[Condition]>,
}

impl HyperNode {
    /// Returns the names of the `exactMatch` members of one kind.
    pub fn exact_members(&self, kind: MemberKind) -> impl Iterator<Item = &Text> {
        self.members.iter().filter_map(move |member| match &member.selector {
            Some(Selector::Exact(name)) if member.kind == kind => Some(name),
            _ => None,
        })
    }
}

/// An entry of a HyperNode's `spec.members`.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Member {
    /// Whether the member selects Nodes or HyperNodes.
    pub kind: MemberKind,
    /// The member's selector, or `None` if it does not have exactly one.
    pub selector: Option<Selector>,
}

impl Member {
    /// Creates a member that selects `name` with `exactMatch`.
    pub fn exact(kind: MemberKind, name: Text) -> Self {
        Self { kind, selector: Some(Selector::Exact(name)) }
    }
}

/// The type of object that a HyperNode's member selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MemberKind {
    /// Nodes.
    Node,
    /// Other HyperNodes.
    HyperNode,
}

/// The selector of a HyperNode's member.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub enum Selector {
    /// `exactMatch`, which selects one object by name.
    Exact(Text),
    /// `regexMatch`, which selects objects whose names match a regular expression.
    Regex(Text),
    /// `labelMatch`, which selects objects by their labels.
    Labels(Box<LabelSelector>),
}

/// An entry of `status.conditions`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// The condition's `type`, such as `Valid`.
    #[serde(rename = "type")]
    pub kind: Text,
    /// `True`, `False` or `Unknown`.
    pub status: Text,
    /// The machine-readable reason for the status.
    pub reason: Text,
    /// The human-readable explanation of the status.
    pub message: Text,
    /// When `status` last changed.
    pub last_transition_time: Text,
    /// The `metadata.generation` that the condition was computed from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    tier: u64,
    tier_name: String,
    members: Vec<WireMember>,
}

#[derive(Deserialize)]
struct WireMember {
    r#type: MemberKind,
    #[serde(default)]
    selector: Selectors,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct Selectors {
    exact_match: Option<ExactMatch>,
    regex_match: Option<RegexMatch>,
    label_match: Option<Box<LabelSelector>>,
}

#[derive(Deserialize)]
struct ExactMatch {
    #[serde(default)]
    name: Text,
}

#[derive(Deserialize)]
struct RegexMatch {
    #[serde(default)]
    pattern: Text,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_count: Option<u64>,
    conditions: Vec<Condition>,
}

impl From<WireMember> for Member {
    fn from(WireMember { r#type, selector }: WireMember) -> Self {
        let selector = match (selector.exact_match, selector.regex_match, selector.label_match) {
            (Some(exact), None, None) => Some(Selector::Exact(exact.name)),
            (None, Some(regex), None) => Some(Selector::Regex(regex.pattern)),
            (None, None, Some(labels)) => Some(Selector::Labels(labels)),
            _ => None,
        };
        Self { kind: r#type, selector }
    }
}

impl Record for HyperNode {
    const DEFAULT_FIELDS: Fields = defaults::HYPER_NODE;

    #[allow(deprecated, reason = "the field is still filled")]
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let annotations = decoder.annotations::<Self>(&metadata);
        Ok(Self {
            meta: decoder.meta(&metadata),
            generation: metadata.generation,
            labels: decoder.labels::<Self>(&metadata),
            dropped_nodes: annotations.get(super::keys::DROPPED_NODES).cloned(),
            annotations,
            tier: spec.tier,
            tier_name: decoder.optional_text(&spec.tier_name),
            members: spec.members.into_iter().map(Member::from).collect(),
            node_count: status.node_count,
            conditions: status.conditions.into(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
