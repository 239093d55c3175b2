use std::collections::BTreeMap;

use serde::Deserialize;

use super::keys;
use crate::{DecodeError, Decoder, Kind, Meta, Metadata, Record, Resource};

/// ConfigMaps.
pub const CONFIG_MAPS: Kind<ConfigMap> =
    Kind::new(&Resource::new("", "v1", "ConfigMap", "configmaps"));

/// What is kept of a ConfigMap.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct ConfigMap {
    /// Identity and version.
    pub meta: Meta,
    /// The text under [`keys::DISCOVERY_CONFIG`].
    pub discovery_config: Option<String>,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Record for ConfigMap {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, mut data } = serde_json::from_slice(json)?;
        Ok(Self {
            meta: decoder.meta(&metadata),
            discovery_config: data.remove(keys::DISCOVERY_CONFIG),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
