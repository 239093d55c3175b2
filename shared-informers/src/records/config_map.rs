use std::collections::BTreeMap;

use serde::Deserialize;

use super::defaults;
use crate::{
    DecodeError, Decoder, Fields, Kind, Meta, Metadata, Pairs, Record, Resource, fields::Part,
};

/// The [`Kind`] for ConfigMaps.
pub const CONFIG_MAPS: Kind<ConfigMap> =
    Kind::new(&Resource::new("", "v1", "ConfigMap", "configmaps"));

/// The record of a ConfigMap.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct ConfigMap {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// The entries of `data` that were declared with [`Fields::data`].
    pub data: Pairs,
    /// The text under [`DISCOVERY_CONFIG`](super::keys::DISCOVERY_CONFIG), if that is kept.
    #[deprecated(note = "read `data`")]
    pub discovery_config: Option<String>,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Record for ConfigMap {
    const DEFAULT_FIELDS: Fields = defaults::CONFIG_MAP;

    #[allow(deprecated, reason = "the field is still filled")]
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, data } = serde_json::from_slice(json)?;
        let data = decoder.declared::<Self>(Part::Data, &data, None);
        Ok(Self {
            meta: decoder.meta(&metadata),
            discovery_config: data.get(super::keys::DISCOVERY_CONFIG).map(ToString::to_string),
            data,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
