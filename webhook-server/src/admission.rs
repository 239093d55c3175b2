//! The request and response types of `admission.k8s.io/v1`. Objects are kept as raw JSON, so that
//! each handler decodes only the fields that it needs.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

const API_VERSION: &str = "admission.k8s.io/v1";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: String,
    #[serde(borrow)]
    request: Request<'a>,
}

/// An admission request from the API server. It borrows from the JSON of the `AdmissionReview`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    uid: String,
    /// The operation that the client wants to perform.
    pub operation: Operation,
    /// The object's namespace. Use this field, because a new object's metadata may omit it.
    #[serde(default)]
    pub namespace: String,
    /// The object's name. It is empty if the API server has not generated the name yet.
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    user_info: UserInfo,
    dry_run: Option<bool>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct UserInfo {
    username: String,
}

/// The operation that an admission request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    /// An object is being created.
    Create,
    /// An object is being updated.
    Update,
    /// An object is being deleted.
    Delete,
    /// A connection to an object is being opened, as by `kubectl exec`.
    Connect,
}

impl<'a> Request<'a> {
    /// Parses the request from the JSON of an `AdmissionReview`.
    ///
    /// # Errors
    ///
    /// Returns a message if the JSON is not an `admission.k8s.io/v1` review with a request.
    pub fn parse(review: &'a [u8]) -> Result<Self, String> {
        let review: Review<'a> =
            serde_json::from_slice(review).map_err(|error| error.to_string())?;
        if review.api_version != API_VERSION {
            return Err(format!("apiVersion must be {API_VERSION}"));
        }
        Ok(review.request)
    }

    /// Returns the name of the user who made the request.
    pub fn user(&self) -> &str {
        &self.user_info.username
    }

    /// Returns `true` if the request is a dry run, whose result the API server will not store.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }

    /// Returns the JSON of the object as it would be stored, or `None` for a deletion.
    pub fn object(&self) -> Option<&'a [u8]> {
        self.object.map(|json| json.get().as_bytes())
    }

    /// Returns the JSON of the object as it is stored now, or `None` for a creation.
    pub fn old_object(&self) -> Option<&'a [u8]> {
        self.old_object.map(|json| json.get().as_bytes())
    }

    /// Returns the JSON of the new object, or of the old object for a deletion.
    ///
    /// If the request has neither, the result is the JSON value `null`.
    pub fn subject(&self) -> &'a [u8] {
        self.object().or(self.old_object()).unwrap_or(b"null")
    }
}

/// A webhook's response to a [`Request`]. The default allows the request unchanged.
#[derive(Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// The reason for denying the request, or `None` to allow it.
    pub denial: Option<String>,
    /// The JSON Patch operations to apply to the object. They are ignored if the request is denied.
    pub patch: Vec<Value>,
    /// Warnings to show to the client, whether or not the request is allowed.
    pub warnings: Vec<String>,
}

impl Verdict {
    /// Creates a verdict that allows the request unchanged.
    pub fn allow() -> Self {
        Self::default()
    }

    /// Creates a verdict that denies the request. The client sees `reason` in the error.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self { denial: Some(reason.into()), ..Self::default() }
    }

    /// Adds warnings to show to the client.
    pub fn warn(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings);
        self
    }

    /// Adds a patch operation that sets the field at `path` to `value`.
    ///
    /// `path` has one element for each level, such as `["spec", "tolerations"]`. The field's parent
    /// must already exist in the object.
    pub fn set(mut self, path: &[&str], value: Value) -> Self {
        let escape = |step: &&str| format!("/{}", step.replace('~', "~0").replace('/', "~1"));
        let pointer: String = path.iter().map(escape).collect();
        self.patch.push(json!({"op": "add", "path": pointer, "value": value}));
        self
    }

    /// Adds patch operations that set annotations on the request's object.
    ///
    /// The object's other annotations are kept.
    pub fn annotate<'k>(
        mut self,
        request: &Request<'_>,
        annotations: impl IntoIterator<Item = (&'k str, Value)>,
    ) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            annotations: Option<serde::de::IgnoredAny>,
        }

        let object = serde_json::from_slice::<Object>(request.subject());
        if object.is_ok_and(|object| object.metadata.annotations.is_none()) {
            self = self.set(&["metadata", "annotations"], json!({}));
        }
        let set =
            |verdict: Self, (key, value)| verdict.set(&["metadata", "annotations", key], value);
        annotations.into_iter().fold(self, set)
    }

    pub(crate) fn into_review(self, request: &Request<'_>) -> Value {
        let mut response = json!({"uid": request.uid, "allowed": self.denial.is_none()});
        if let Some(reason) = self.denial {
            response["status"] = json!({"code": 403, "message": reason});
        } else if !self.patch.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(Value::from(self.patch).to_string()).into();
        }
        if !self.warnings.is_empty() {
            response["warnings"] = self.warnings.into();
        }
        json!({"apiVersion": API_VERSION, "kind": "AdmissionReview", "response": response})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch_for(metadata: Value) -> Vec<Value> {
        let request = json!({"uid": "1", "operation": "CREATE", "object": {"metadata": metadata}});
        let review = json!({"apiVersion": API_VERSION, "request": request}).to_string();
        let request = Request::parse(review.as_bytes()).unwrap();
        Verdict::allow().annotate(&request, [("a/b~c", json!("v"))]).patch
    }

    #[test]
    fn a_handler_sees_the_old_object_if_there_is_one() {
        let (one, two) = (Some(&b"1"[..]), Some(&b"2"[..]));
        for (old, new, expected) in [
            (json!(null), json!(2), (None, two)),
            (json!(1), json!(2), (one, two)),
            (json!(1), json!(null), (one, None)),
        ] {
            let request =
                json!({"uid": "1", "operation": "UPDATE", "oldObject": old, "object": new});
            let review = json!({"apiVersion": API_VERSION, "request": request}).to_string();
            let request = Request::parse(review.as_bytes()).unwrap();
            assert_eq!((request.old_object(), request.object()), expected);
        }
    }

    #[test]
    fn annotations_are_escaped_and_never_replace_the_existing_ones() {
        let add = json!({"op": "add", "path": "/metadata/annotations/a~1b~0c", "value": "v"});
        let create = json!({"op": "add", "path": "/metadata/annotations", "value": {}});
        assert_eq!(patch_for(json!({})), [create, add.clone()]);
        assert_eq!(patch_for(json!({"annotations": {"other": "kept"}})), [add]);
    }
}
