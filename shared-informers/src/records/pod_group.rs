use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::defaults;
use crate::{
    DecodeError, Decoder, Fields, Kind, Meta, Metadata, Owner, Pairs, Record, Resource, Resources,
    Text, fields::Part,
};

/// The [`Kind`] for Volcano's PodGroups.
pub const POD_GROUPS: Kind<PodGroup> =
    Kind::new(&Resource::new("scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups"));

/// The record of a PodGroup.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct PodGroup {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// The controlling owner, or another owner if none is controlling.
    pub owner: Option<Owner>,
    /// The labels that were declared with [`Kind::keeping`].
    pub labels: Pairs,
    /// The annotations that were declared with [`Kind::keeping`].
    pub annotations: Pairs,
    /// `spec.minMember`.
    pub min_member: u32,
    /// `spec.minResources`.
    pub min_resources: Arc<Resources>,
    /// `spec.queue`.
    pub queue: Option<Text>,
    /// `spec.priorityClassName`.
    pub priority_class: Option<Text>,
    /// `spec.networkTopology`.
    pub network_topology: Option<NetworkTopology>,
    /// Whether `status.phase` is empty or `Pending`.
    pub pending: bool,
    /// Whether `status.phase` is past `Pending` and `Inqueue`, so the group is running or has run.
    pub started: bool,
    /// The field managers of the fields that a controller may have to remove.
    pub field_owners: Arc<Vec<FieldOwner>>,
}

/// A PodGroup's `spec.networkTopology`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct NetworkTopology {
    /// `hard` or `soft`.
    pub mode: Text,
    /// The highest tier that the gang may span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest_tier_allowed: Option<u64>,
    /// The same limit, given as the name of a tier. Volcano accepts only one of the two fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest_tier_name: Option<Text>,
}

/// A field of a PodGroup and its field manager, from `metadata.managedFields`.
#[derive(Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FieldOwner {
    /// The field manager that set the field.
    pub manager: Text,
    /// The field's parent: `labels`, `annotations`, `spec` or `networkTopology`.
    pub parent: &'static str,
    /// The field's name within `parent`.
    pub name: Text,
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
    min_member: u32,
    min_resources: Resources,
    queue: String,
    priority_class_name: String,
    network_topology: Option<NetworkTopology>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Status {
    phase: String,
}

/// `managedFields` is decoded in a second pass, because [`Metadata`] skips it for every type.
#[derive(Deserialize)]
struct Managed {
    metadata: ManagedMetadata,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct ManagedMetadata {
    managed_fields: Vec<ManagedFields>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ManagedFields {
    manager: String,
    #[serde(rename = "fieldsV1")]
    fields: FieldsV1,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct FieldsV1 {
    #[serde(rename = "f:metadata")]
    metadata: FieldSets,
    #[serde(rename = "f:spec")]
    spec: FieldSets,
}

type FieldSets = BTreeMap<String, BTreeMap<String, IgnoredAny>>;

fn field_owners(
    entries: &[ManagedFields],
    labels: &Pairs,
    annotations: &Pairs,
    decoder: &mut Decoder,
) -> Vec<FieldOwner> {
    let mut owners = Vec::new();
    for ManagedFields { manager, fields } in entries {
        let mut names = Vec::new();
        for (parent, part, kept) in
            [("labels", Part::Labels, labels), ("annotations", Part::Annotations, annotations)]
        {
            let is_kept = |name: &&str| {
                decoder.keeps_key::<PodGroup>(part, name)
                    && (!kept.is_abridged() || kept.get(name).is_some())
            };
            names.extend(
                children(&fields.metadata, parent).filter(is_kept).map(|name| (parent, name)),
            );
        }
        names.extend(
            children(&fields.spec, "networkTopology").map(|name| ("networkTopology", name)),
        );
        if fields.spec.contains_key("f:priorityClassName") {
            names.push(("spec", "priorityClassName"));
        }
        owners.extend(names.into_iter().map(|(parent, name)| FieldOwner {
            manager: decoder.text(manager),
            parent,
            name: decoder.text(name),
        }));
    }
    owners
}

fn children<'a>(sets: &'a FieldSets, parent: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let names = sets.get(&format!("f:{parent}")).into_iter().flat_map(BTreeMap::keys);
    names.filter_map(|name| name.strip_prefix("f:"))
}

impl Record for PodGroup {
    const DEFAULT_FIELDS: Fields = defaults::POD_GROUP;

    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let managed = serde_json::from_slice::<Managed>(json)?.metadata.managed_fields;
        let (labels, annotations) =
            (decoder.labels::<Self>(&metadata), decoder.annotations::<Self>(&metadata));
        let owners = field_owners(&managed, &labels, &annotations, decoder);
        let owner = metadata.owner_references.iter().max_by_key(|owner| owner.controller);
        Ok(Self {
            meta: decoder.meta(&metadata),
            owner: owner.map(|owner| decoder.owner(owner)),
            labels,
            annotations,
            min_member: spec.min_member,
            min_resources: decoder.share(spec.min_resources),
            queue: decoder.optional_text(&spec.queue),
            priority_class: decoder.optional_text(&spec.priority_class_name),
            network_topology: spec.network_topology,
            pending: matches!(status.phase.as_str(), "" | "Pending"),
            started: !matches!(status.phase.as_str(), "" | "Pending" | "Inqueue"),
            field_owners: decoder.share(owners),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
