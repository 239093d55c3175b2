//! Builds the HTTP request for a change, and parses the response.

use http::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use shared_informers::{
    Api, ApiError, MERGE_PATCH, ObjectKey, Resource, STRATEGIC_MERGE_PATCH, Text,
};

use super::FIELD_MANAGER;
use crate::{Change, Operation, plan::Target};

const JSON: &str = "application/json";
pub(crate) const APPLY_PATCH: &str = "application/apply-patch+yaml";

pub(super) struct Request {
    method: Method,
    path: String,
    content_type: &'static str,
    body: Vec<u8>,
}

/// The metadata of the object in a response. Some deletions return a Status instead, in which case
/// the metadata fields are empty.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Answer {
    pub(super) uid: Option<Text>,
    pub(super) resource_version: Option<Text>,
    deletion_timestamp: Option<IgnoredAny>,
    #[serde(default)]
    pub(super) finalizers: Vec<String>,
    /// The whole object, after a write.
    #[serde(skip)]
    pub(super) json: Vec<u8>,
}

impl Answer {
    pub(super) fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

/// Returns the path that lists one object, using a field selector on its name.
pub(crate) fn path_of_list_of_one(resource: &Resource, key: &ObjectKey) -> String {
    let name = key.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
    format!("{}?fieldSelector=metadata.name%3D{name}", resource.collection_path(&key.namespace))
}

pub(crate) fn field_manager(change: &Change, controller: &str) -> String {
    match (change.field_manager, change.operation) {
        (Some(name), _) => name.into(),
        // If controllers shared a field manager, their applies would remove each other's fields.
        (None, Operation::Apply | Operation::ApplyStatus) => {
            format!("{FIELD_MANAGER}/{controller}")
        }
        (None, _) => FIELD_MANAGER.into(),
    }
}

impl Request {
    /// Builds a request that reads one object. With `by_list`, it needs the verb `list` instead of
    /// `get`, at the same cost to the API server.
    pub(super) fn read(Target { resource, key, .. }: &Target, by_list: bool) -> Self {
        let path =
            if by_list { path_of_list_of_one(resource, key) } else { resource.object_path(key) };
        Self { method: Method::GET, path, content_type: JSON, body: Vec::new() }
    }

    /// Builds the request for a change. For a change to a finalizer, `finalizers` is the complete
    /// new list. With `dry_run`, the API server checks the request and stores nothing.
    pub(super) fn write(
        change: &Change,
        finalizers: &[String],
        controller: &str,
        dry_run: bool,
    ) -> Result<Self, &'static str> {
        use Operation::*;
        let Target { resource, key, uid, version } = &change.target;
        let mut path = match change.operation {
            Create => resource.collection_path(&key.namespace),
            PatchStatus | PatchCondition | ApplyStatus => resource.object_path(key) + "/status",
            _ => resource.object_path(key),
        };
        let (method, content_type) = match change.operation {
            Create => (Method::POST, JSON),
            Update => (Method::PUT, JSON),
            Patch | PatchStatus | AddFinalizer | RemoveFinalizer => (Method::PATCH, MERGE_PATCH),
            PatchCondition => (Method::PATCH, STRATEGIC_MERGE_PATCH),
            Apply | ApplyStatus => (Method::PATCH, APPLY_PATCH),
            Delete | DeleteGracefully => (Method::DELETE, JSON),
        };
        if method == Method::DELETE {
            // The server ignores the query parameters of a deletion that has a body.
            let options = json!({
                "preconditions": {"uid": uid, "resourceVersion": version},
                "propagationPolicy": change.propagation,
                "dryRun": dry_run.then_some(["All"]),
            });
            path += if dry_run { "?dryRun=All" } else { "" };
            return Ok(Self { method, path, content_type, body: options.to_string().into() });
        }

        let mut body = match change.operation {
            AddFinalizer | RemoveFinalizer => json!({"metadata": {"finalizers": finalizers}}),
            _ => change.body(),
        };
        if !body.is_object() || !matches!(body["metadata"], Value::Object(_) | Value::Null) {
            return Err("its body and its metadata must be JSON objects");
        }
        if matches!(change.operation, Create | Apply | ApplyStatus) {
            body["apiVersion"] = resource.api_version().into();
            body["kind"] = resource.kind.into();
            body["metadata"]["name"] = json!(key.name);
        }
        if let Some(version) = version {
            body["metadata"]["resourceVersion"] = json!(version);
        }
        let is_apply = content_type == APPLY_PATCH;
        path += "?fieldManager=";
        path.extend(form_urlencoded::byte_serialize(field_manager(change, controller).as_bytes()));
        path += if is_apply { "&force=true" } else { "" };
        path += if dry_run { "&dryRun=All" } else { "" };
        Ok(Self { method, path, content_type, body: body.to_string().into() })
    }

    pub(super) async fn send(self, api: &Api) -> Result<Answer, ApiError> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Answer,
        }
        #[derive(Deserialize)]
        struct List {
            items: Vec<Object>,
        }
        let is_list = self.method == Method::GET && self.path.contains('?');
        let json = api.send(self.method, &self.path, self.content_type, self.body).await?;
        if is_list {
            let found = serde_json::from_slice::<List>(&json)?.items.pop();
            let absent =
                || ApiError::Status { code: 404, message: "not found".into(), retry_after: None };
            return found.map(|object| object.metadata).ok_or_else(absent);
        }
        let Object { metadata } = serde_json::from_slice(&json)?;
        Ok(Answer { json: json.into(), ..metadata })
    }
}
