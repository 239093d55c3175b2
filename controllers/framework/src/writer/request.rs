//! The HTTP request that makes a change.

use http::Method;
use serde_json::json;
use shared_informers::{MERGE_PATCH, STRATEGIC_MERGE_PATCH};

use super::FIELD_MANAGER;
use crate::{
    Change,
    plan::{Action, Target},
};

pub(super) fn request(
    change: &Change,
    is_probe: bool,
) -> serde_json::Result<(Method, String, &'static str, String)> {
    let Target { resource, key, uid, version } = &change.target;
    let (method, mut path, content_type, mut body) = match &change.action {
        Action::Create(object) => {
            let mut object = object.parse()?;
            object["apiVersion"] = resource.api_version().into();
            object["kind"] = resource.kind.into();
            object["metadata"]["name"] = json!(key.name);
            let path = format!(
                "{}?fieldManager={FIELD_MANAGER}",
                resource.collection_path(&key.namespace)
            );
            (Method::POST, path, "application/json", object)
        }
        Action::Patch { body, status, strategic } => {
            let mut body = body.parse()?;
            body["metadata"]["resourceVersion"] = json!(version);
            let subresource = if *status { "/status" } else { "" };
            let path =
                format!("{}{subresource}?fieldManager={FIELD_MANAGER}", resource.object_path(key));
            (
                Method::PATCH,
                path,
                if *strategic { STRATEGIC_MERGE_PATCH } else { MERGE_PATCH },
                body,
            )
        }
        Action::Delete => {
            let options = json!({"preconditions": {"uid": uid, "resourceVersion": version}});
            (Method::DELETE, resource.object_path(key), "application/json", options)
        }
    };
    if is_probe {
        path += if path.contains('?') { "&dryRun=All" } else { "?dryRun=All" };
        // The server ignores the query of a deletion that has a body.
        if change.action == Action::Delete {
            body["dryRun"] = json!(["All"]);
        }
    }
    Ok((method, path, content_type, body.to_string()))
}
