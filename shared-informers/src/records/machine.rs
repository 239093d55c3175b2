use serde::Deserialize;

use super::defaults;
use crate::{DecodeError, Decoder, Fields, Kind, Meta, Metadata, Pairs, Record, Resource, Text};

/// The [`Kind`] for Cluster API's Machines, in `v1beta2` or else `v1beta1`.
pub const MACHINES: Kind<Machine> = Kind::new(
    &Resource::new("cluster.x-k8s.io", "v1beta2", "Machine", "machines").or_version("v1beta1"),
);

/// The record of a Machine.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Machine {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// The labels that were declared with [`Kind::keeping`].
    pub labels: Pairs,
    /// The annotations that were declared with [`Kind::keeping`].
    pub annotations: Pairs,
    /// `status.nodeRef.name`.
    pub node_name: Option<Text>,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_ref: NodeRef,
}

#[derive(Deserialize, Default)]
struct NodeRef {
    name: Option<Text>,
}

impl Record for Machine {
    const DEFAULT_FIELDS: Fields = defaults::MACHINE;

    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, status } = serde_json::from_slice(json)?;
        Ok(Self {
            meta: decoder.meta(&metadata),
            labels: decoder.labels::<Self>(&metadata),
            annotations: decoder.annotations::<Self>(&metadata),
            node_name: status.node_ref.name.filter(|name| !name.is_empty()),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
