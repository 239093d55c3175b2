//! Prunes and defaults a custom resource as the API server would, using its OpenAPI schema.
//!
//! Without this, a field that an older CRD lacks would be reported as a change in every run.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use shared_informers::{Api, ApiError, Text};
use tokio::sync::Mutex;
use tracing::debug;

use super::ObjectName;

/// A cache of the schemas of each API version that has been needed so far.
#[derive(Default)]
pub(super) struct Schemas(Mutex<HashMap<Text, Vec<Schema>>>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Schema {
    r#type: String,
    properties: HashMap<String, Schema>,
    additional_properties: Option<Additional>,
    items: Option<Box<Schema>>,
    default: Option<Value>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    keeps_unknown: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    is_embedded: bool,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<GroupVersionKind>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Additional {
    Allowed(bool),
    Like(Box<Schema>),
}

#[derive(Deserialize)]
struct GroupVersionKind {
    kind: String,
}

impl Schemas {
    /// Prunes and defaults `object`. Does nothing if its type is built in or has no readable
    /// schema.
    pub(super) async fn conform(&self, api: &Api, name: &ObjectName, object: &mut Value) {
        let group = name.api_version.split_once('/').map_or("", |(group, _)| group);
        if !group.contains('.') || group.ends_with(".k8s.io") {
            return;
        }
        let mut known = self.0.lock().await;
        if !known.contains_key(&name.api_version) {
            let schemas = fetch(api, &name.api_version).await;
            let schemas = schemas.inspect_err(|error| debug!(%error, "cannot read a schema"));
            known.insert(name.api_version.clone(), schemas.unwrap_or_default());
        }
        let mut schemas = known.get(&name.api_version).into_iter().flatten();
        if let Some(schema) = schemas.find(|it| it.kinds.iter().any(|it| *name.kind == it.kind)) {
            schema.conform(object);
        }
    }
}

async fn fetch(api: &Api, api_version: &str) -> Result<Vec<Schema>, ApiError> {
    #[derive(Deserialize)]
    struct Document {
        components: Components,
    }
    #[derive(Deserialize)]
    struct Components {
        schemas: HashMap<String, Schema>,
    }
    let json = api.get(&format!("/openapi/v3/apis/{api_version}")).await?;
    let schemas = serde_json::from_slice::<Document>(&json)?.components.schemas.into_iter();
    // Skip the built-in types that every document includes, such as Status and Scale.
    Ok(schemas.filter(|(name, _)| !name.starts_with("io.k8s.api")).map(|(_, it)| it).collect())
}

impl Schema {
    fn conform(&self, value: &mut Value) {
        match (value, &self.items) {
            (Value::Array(items), Some(schema)) => {
                items.iter_mut().for_each(|it| schema.conform(it))
            }
            // The schema of `metadata` is a reference without a type, so metadata is not pruned.
            (Value::Object(fields), _) if self.r#type == "object" && !self.is_embedded => {
                fields.retain(|name, value| {
                    match (self.properties.get(name), &self.additional_properties) {
                        (Some(schema), _) => schema.conform(value),
                        (None, Some(Additional::Like(schema))) => schema.conform(value),
                        (None, Some(Additional::Allowed(true))) => {}
                        (None, _) => return self.keeps_unknown,
                    }
                    true
                });
                for (name, schema) in &self.properties {
                    if let Some(default) = &schema.default {
                        fields.entry(name).or_insert_with(|| default.clone());
                    }
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_fields_go_and_defaults_come_but_only_where_the_schema_says_so() {
        let tier =
            json!({"type": "object", "properties": {"tier": {"type": "integer", "default": 1}}});
        let schema = Schema::deserialize(json!({"type": "object", "properties": {
            "metadata": {"allOf": [{"$ref": "#/components/schemas/ObjectMeta"}]},
            "list": {"type": "array", "items": tier},
            "map": {"type": "object", "additionalProperties": tier},
            "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            "absent": tier,
        }}));
        let odd = json!({"odd": true});
        let mut object = json!({"metadata": odd, "list": [odd, {"tier": 2}], "map": {"a": odd}, "free": odd, "odd": 1});
        schema.unwrap().conform(&mut object);
        let (list, map) = (json!([{"tier": 1}, {"tier": 2}]), json!({"a": {"tier": 1}}));
        assert_eq!(object, json!({"metadata": odd, "list": list, "map": map, "free": odd}));
    }
}
