//! Simulates the API server's response to a write, based on a read of the object.
//!
//! The simulation does no validation or defaulting, and later reads do not show the write.

use http::{Request, Response, StatusCode, header};
use json_patch::{Patch, PatchOperation};
use kube::client::Body;
use serde_json::{Value, json};
use shared_informers::{Api, MERGE_PATCH};

use super::{effect::Effect, write::Write};
use crate::{preview::effect, writer::APPLY_PATCH};

const JSON_PATCH: &str = "application/json-patch+json";
const PLACEHOLDER_UID: &str = "00000000-0000-0000-0000-000000000000";
const KEPT_BY_THE_SERVER: [&str; 5] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];

/// The simulated response, and the effect that the write would have, if any.
type Answer = (Response<Body>, Option<Effect>);

pub(super) async fn answer(
    write: Write,
    request: Request<Body>,
    api: &Api,
) -> kube::Result<Answer> {
    if write.verb == "connect" || write.plural.is_empty() || write.subresource == "proxy" {
        return Ok((refusal("a dry run cannot simulate this request"), None));
    }
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    if write.verb == "delete" && write.name.is_empty() {
        return Ok((success(), Some(Effect { write, before: Value::Null, after: Value::Null })));
    }
    let gives_status =
        write.verb == "delete" || matches!(&*write.subresource, "eviction" | "binding");
    let given = match serde_json::from_slice::<Value>(&body) {
        given if gives_status => given.unwrap_or_default(),
        Ok(given) if given.is_object() || (given.is_array() && write.verb == "patch") => given,
        _ => return Ok((failure(StatusCode::BAD_REQUEST, "BadRequest", "expected JSON"), None)),
    };
    // Always succeed for Events. A kube-runtime `Recorder` later patches the Event that it believes
    // it has created, and that Event does not exist.
    if write.plural == "events" && !gives_status && given.is_object() {
        return Ok(created(write, given));
    } else if write.verb == "create" && !gives_status {
        return create(write, given, api).await;
    }

    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let content_type = content_type.unwrap_or_default();
    let read = read(&write, api).await?;
    if read.status() == StatusCode::NOT_FOUND
        && content_type == APPLY_PATCH
        && write.subresource.is_empty()
    {
        return Ok(created(Write { verb: "create", ..write }, given));
    } else if !read.status().is_success() {
        return Ok((read, None));
    }
    let current = read.into_body().collect_bytes().await?;
    let current: Value = serde_json::from_slice(&current).map_err(kube::Error::SerdeError)?;
    let conditions = &given[if gives_status { "preconditions" } else { "metadata" }];
    if let Some(field) = unmet(conditions, &current) {
        let message = format!("the {field} of {write} does not match the precondition");
        return Ok((failure(StatusCode::CONFLICT, "Conflict", &message), None));
    } else if gives_status {
        let mut after = current.clone();
        if write.subresource == "binding" {
            json_patch::merge(&mut after, &json!({"spec": {"nodeName": given["target"]["name"]}}));
        }
        return Ok((success(), Some(Effect { write, before: current, after })));
    }
    let after = match write.verb {
        "update" => Ok(replaced(&current, &write.subresource, &given)),
        _ => patched(&write, &current, content_type, given),
    };
    Ok(match after {
        Ok(after) => {
            (respond(StatusCode::OK, &after), Some(Effect { write, before: current, after }))
        }
        Err(error) => (failure(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", &error), None),
    })
}

/// Reads the object that a write targets. A status is read through the main resource, because a
/// role that may write the status subresource may lack the permission to read that subresource.
async fn read(write: &Write, api: &Api) -> kube::Result<Response<Body>> {
    let subresource = if write.subresource == "scale" { "/scale" } else { "" };
    let request = Request::get(write.object_path() + subresource).body(Body::empty());
    api.execute(request.map_err(kube::Error::HttpError)?).await
}

async fn create(write: Write, object: Value, api: &Api) -> kube::Result<Answer> {
    let is_named = object["metadata"]["name"].is_string() && write.subresource.is_empty();
    // Many controllers try to create an object, and patch it if they get `AlreadyExists`.
    if is_named && read(&write, api).await?.status().is_success() {
        let message = format!("{} {:?} already exists", write.plural, write.name);
        return Ok((failure(StatusCode::CONFLICT, "AlreadyExists", &message), None));
    }
    Ok(created(write, object))
}

fn created(write: Write, mut object: Value) -> Answer {
    let mut metadata = json!({"uid": PLACEHOLDER_UID, "resourceVersion": "0"});
    let suffix = if object["metadata"]["generateName"] == *write.name { "xxxxx" } else { "" };
    metadata["name"] = format!("{}{suffix}", write.name).into();
    if !write.namespace.is_empty() {
        metadata["namespace"] = write.namespace.as_str().into();
    }
    json_patch::merge(&mut object, &json!({"metadata": metadata}));
    (
        respond(StatusCode::CREATED, &object),
        Some(Effect { write, before: Value::Null, after: object }),
    )
}

/// Returns the metadata field whose precondition the current object does not meet, if any.
fn unmet(conditions: &Value, current: &Value) -> Option<&'static str> {
    ["uid", "resourceVersion"].into_iter().find(|field| {
        let wanted = conditions[field].as_str().filter(|wanted| !wanted.is_empty());
        wanted.is_some_and(|wanted| current["metadata"][field] != wanted)
    })
}

fn replaced(current: &Value, subresource: &str, given: &Value) -> Value {
    // Merging drops the nulls that a Rust type writes for `None`, as the API server does.
    let mut after = json!({});
    if subresource == "status" {
        after = current.clone();
        json_patch::merge(&mut after, &json!({"status": null}));
        json_patch::merge(&mut after, &json!({"status": given["status"]}));
    } else {
        let kept = KEPT_BY_THE_SERVER.map(|field| (field, current["metadata"][field].clone()));
        json_patch::merge(&mut after, given);
        json_patch::merge(&mut after, &json!({"metadata": Value::from_iter(kept)}));
    }
    after
}

fn patched(
    write: &Write,
    current: &Value,
    content_type: &str,
    patch: Value,
) -> Result<Value, String> {
    let mut after = current.clone();
    if content_type == JSON_PATCH {
        let Patch(operations) = serde_json::from_value(patch).map_err(|error| error.to_string())?;
        for operation in operations {
            // Unlike RFC 6902, the API server treats a missing field as null in a `test`.
            let tests_for_absence = matches!(&operation, PatchOperation::Test(test)
                if test.value.is_null() && after.pointer(test.path.as_str()).is_none());
            if !tests_for_absence {
                json_patch::patch(&mut after, &[operation]).map_err(|error| error.to_string())?;
            }
        }
    } else if content_type == MERGE_PATCH {
        json_patch::merge(&mut after, &patch);
    } else if content_type == APPLY_PATCH {
        effect::apply(&mut after, &patch, &write.field_manager, &write.subresource);
    } else {
        effect::merge_by_key(&mut after, &patch);
    }
    Ok(after)
}

fn respond(code: StatusCode, body: &Value) -> Response<Body> {
    let mut response = Response::new(Body::from(body.to_string().into_bytes()));
    *response.status_mut() = code;
    response
}

fn success() -> Response<Body> {
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Success", "code": 200});
    respond(StatusCode::OK, &status)
}

pub(super) fn refusal(message: &str) -> Response<Body> {
    failure(StatusCode::FORBIDDEN, "Forbidden", message)
}

fn failure(code: StatusCode, reason: &str, message: &str) -> Response<Body> {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "reason": reason,
        "message": message,
    });
    respond(code, &status)
}
