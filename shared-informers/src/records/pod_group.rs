use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::keys;
use crate::{
    DecodeError, Decoder, Kind, Meta, Metadata, Owner, Pairs, Record, Resource, Resources, Text,
};

/// Volcano's PodGroups.
pub const POD_GROUPS: Kind<PodGroup> =
    Kind::new(&Resource::new("scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups"));

/// What is kept of a PodGroup.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct PodGroup {
    /// Identity and version.
    pub meta: Meta,
    /// Its controlling owner, or else any owner.
    pub owner: Option<Owner>,
    /// Its labels under [`keys::VOLCANO_PREFIX`].
    pub labels: Pairs,
    /// Its annotations under [`keys::VOLCANO_PREFIX`].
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
    /// Whether the scheduler has not yet moved it past `Pending`.
    pub pending: bool,
    /// Whether the scheduler has moved it past `Inqueue` too, so that it runs or has run.
    pub started: bool,
    /// Who set the fields that a controller may have to remove.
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
    /// The same limit by the name of a tier. Volcano takes only one of the two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest_tier_name: Option<Text>,
}

/// One field in `metadata.managedFields`.
#[derive(Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FieldOwner {
    /// The field manager that set it.
    pub manager: Text,
    /// `labels`, `annotations`, `spec` or `networkTopology`.
    pub parent: &'static str,
    /// The key within that.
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

/// Read in a pass of its own, since [`Metadata`] skips it for every type.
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
    fields: Fields,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:metadata")]
    metadata: FieldSets,
    #[serde(rename = "f:spec")]
    spec: FieldSets,
}

type FieldSets = BTreeMap<String, BTreeMap<String, IgnoredAny>>;

fn field_owners(entries: &[ManagedFields], decoder: &mut Decoder) -> Vec<FieldOwner> {
    let mut owners = Vec::new();
    for ManagedFields { manager, fields } in entries {
        let mut add = |parent, name: &str| {
            owners.push(FieldOwner {
                manager: decoder.text(manager),
                parent,
                name: decoder.text(name),
            });
        };
        for parent in ["labels", "annotations"] {
            let names = children(&fields.metadata, parent);
            names
                .filter(|name| name.starts_with(keys::VOLCANO_PREFIX))
                .for_each(|name| add(parent, name));
        }
        children(&fields.spec, "networkTopology").for_each(|name| add("networkTopology", name));
        if fields.spec.contains_key("f:priorityClassName") {
            add("spec", "priorityClassName");
        }
    }
    owners
}

fn children<'a>(sets: &'a FieldSets, parent: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let names = sets.get(&format!("f:{parent}")).into_iter().flat_map(BTreeMap::keys);
    names.filter_map(|name| name.strip_prefix("f:"))
}

impl Record for PodGroup {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let managed = serde_json::from_slice::<Managed>(json)?.metadata.managed_fields;
        let owners = field_owners(&managed, decoder);
        let owner = metadata.owner_references.iter().max_by_key(|owner| owner.controller);
        let volcanos = |key: &str| key.starts_with(keys::VOLCANO_PREFIX);
        Ok(Self {
            meta: decoder.meta(&metadata),
            owner: owner.map(|owner| decoder.owner(owner)),
            labels: decoder.pairs(&metadata.labels, volcanos),
            annotations: decoder.pairs(&metadata.annotations, volcanos),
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
