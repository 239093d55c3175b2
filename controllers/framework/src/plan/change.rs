//! The kinds of write that a plan can hold.

use kube::api::PropagationPolicy;
use serde::Serialize;
use serde_json::{Value, json};
use shared_informers::{Meta, ObjectKey, Resource, Text};

use super::{Event, Target};

/// One write. Unless its constructor says otherwise, it succeeds only on the version of the object
/// that it was decided on, and fails as [`Outdated`](crate::WriteError::Outdated) on any other.
///
/// Each constructor takes a `reason`, which says in the log why the change is made.
#[derive(Debug)]
pub struct Change {
    pub(crate) target: Target,
    pub(crate) operation: Operation,
    /// JSON, kept as text. As a [`Value`] it is thirty times the size, and a plan may be large.
    pub(crate) body: Box<str>,
    pub(crate) reason: String,
    pub(crate) announcement: Option<&'static str>,
    pub(crate) events: Vec<Event>,
    pub(crate) refusal_reason: &'static str,
    pub(crate) field_manager: Option<&'static str>,
    pub(crate) on_behalf_of: Option<Target>,
    pub(crate) propagation: Option<PropagationPolicy>,
    pub(crate) is_terminal_if_invalid: bool,
}

/// What a [`Change`] does. Each is named after the constructor that makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// See [`Change::create`] and [`Change::create_object`].
    Create,
    /// See [`Change::patch`].
    Patch,
    /// See [`Change::patch_status`].
    PatchStatus,
    /// See [`Change::patch_condition`].
    PatchCondition,
    /// See [`Change::apply`].
    Apply,
    /// See [`Change::apply_status`].
    ApplyStatus,
    /// See [`Change::add_finalizer`].
    AddFinalizer,
    /// See [`Change::remove_finalizer`].
    RemoveFinalizer,
    /// See [`Change::delete`].
    Delete,
    /// See [`Change::delete_gracefully`].
    DeleteGracefully,
    /// See [`Change::update`].
    Update,
}

/// Why a typed object cannot be made into a [`Change`].
#[derive(Debug, thiserror::Error)]
#[error("cannot write a {kind}: {cause}")]
pub struct InvalidObject {
    kind: &'static str,
    cause: String,
}

impl Change {
    fn new(target: Target, operation: Operation, body: &Value, reason: impl Into<String>) -> Self {
        Self {
            target,
            operation,
            body: body.to_string().into(),
            reason: reason.into(),
            announcement: None,
            events: Vec::new(),
            refusal_reason: "WriteRefused",
            field_manager: None,
            on_behalf_of: None,
            propagation: None,
            is_terminal_if_invalid: false,
        }
    }

    /// Creates an object. Its type, namespace and name are filled in. If the key's name is empty,
    /// one is made from the object's `metadata.generateName`.
    pub fn create(
        resource: &'static Resource,
        key: ObjectKey,
        object: Value,
        reason: impl Into<String>,
    ) -> Self {
        let target = Target { resource, key, uid: None, version: None };
        Self::new(target, Operation::Create, &object, reason)
    }

    /// Creates a typed object, such as a Pod of k8s-openapi or a custom resource. Its metadata
    /// gives the namespace, and the `name` or `generateName`.
    pub fn create_object(
        resource: &'static Resource,
        object: &impl Serialize,
        reason: impl Into<String>,
    ) -> Result<Self, InvalidObject> {
        let (Target { key, .. }, object) = identify(resource, object)?;
        if key.name.is_empty() && text(&object, "generateName").is_none() {
            return Err(invalid(resource, "it has neither a name nor a generateName"));
        }
        Ok(Self::create(resource, key, object, reason))
    }

    /// Replaces an object, for a role that may not patch it. `body` must be the whole object as it
    /// was read at this version, with the edits made.
    pub fn update(object: &Meta, body: Value, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::Update, &body, reason)
    }

    /// Applies a JSON merge patch.
    pub fn patch(object: &Meta, body: Value, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::Patch, &body, reason)
    }

    /// Applies a JSON merge patch, such as `{"status": {"ready": 2}}`, to the status subresource.
    pub fn patch_status(object: &Meta, body: Value, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::PatchStatus, &body, reason)
    }

    /// Sets fields of one condition in the status of a built-in type, keeping the others.
    pub fn patch_condition(object: &Meta, condition: Value, reason: impl Into<String>) -> Self {
        let body = json!({"status": {"conditions": [condition]}});
        Self::new(object.into(), Operation::PatchCondition, &body, reason)
    }

    /// Creates or updates an object with server-side apply. The controller takes over the fields
    /// that `object` has, and those that it applied before and now leaves out are removed.
    ///
    /// It succeeds on any version, unless the object's metadata has a `resourceVersion`.
    pub fn apply(
        resource: &'static Resource,
        object: &impl Serialize,
        reason: impl Into<String>,
    ) -> Result<Self, InvalidObject> {
        let (target, object) = identify(resource, object)?;
        if target.key.name.is_empty() {
            return Err(invalid(resource, "server-side apply needs its name"));
        }
        Ok(Self::new(target, Operation::Apply, &object, reason))
    }

    /// Writes the status subresource with server-side apply. `status` is the value of the object's
    /// `status` field, such as a `PodStatus`.
    pub fn apply_status(
        object: &Meta,
        status: &impl Serialize,
        reason: impl Into<String>,
    ) -> Result<Self, InvalidObject> {
        let body = json!({"status": to_json(object.resource, status)?});
        Ok(Self::new(object.into(), Operation::ApplyStatus, &body, reason))
    }

    /// Adds a finalizer, unless the object has it, and keeps all others. The writer reads them from
    /// the API server, so a controller with no store of the object needs the verb `get`.
    pub fn add_finalizer(object: &Meta, finalizer: &str, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::AddFinalizer, &finalizer.into(), reason)
    }

    /// Removes a finalizer in the same way. It also succeeds if the object is gone.
    pub fn remove_finalizer(object: &Meta, finalizer: &str, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::RemoveFinalizer, &finalizer.into(), reason)
    }

    /// Deletes an object, so that later stages can count on its absence. While a finalizer or a
    /// grace period keeps it, the change fails as outdated.
    pub fn delete(object: &Meta, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::Delete, &Value::Null, reason)
    }

    /// Starts an object's deletion. It succeeds once the object is terminating or gone.
    pub fn delete_gracefully(object: &Meta, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::DeleteGracefully, &Value::Null, reason)
    }

    /// Says what a deletion does to the object's dependents. Without it, the type's default holds.
    /// It has no effect on other changes.
    pub fn with_propagation(self, policy: PropagationPolicy) -> Self {
        Self { propagation: Some(policy), ..self }
    }

    /// Also records the change as a Normal Event with this reason, once it is made.
    pub fn announced_as(self, reason: &'static str) -> Self {
        Self { announcement: Some(reason), ..self }
    }

    /// Also records a Normal Event on any object, once the change is made. There may be several.
    pub fn with_event(
        mut self,
        about: &Meta,
        reason: &'static str,
        message: impl Into<String>,
    ) -> Self {
        let message = message.into();
        self.events.push(Event { about: about.into(), warning: false, reason, message });
        self
    }

    /// If the change is refused, the Warning has this reason and not `WriteRefused`.
    pub fn refused_as(self, reason: &'static str) -> Self {
        Self { refusal_reason: reason, ..self }
    }

    /// Writes under another program's field manager, so that the program can take its fields back
    /// with an apply that is not forced.
    pub fn as_field_manager(self, name: &'static str) -> Self {
        Self { field_manager: Some(name), ..self }
    }

    /// If the change is refused, the Warning goes on this object and not on the one written.
    pub fn on_behalf_of(self, object: &Meta) -> Self {
        Self { on_behalf_of: Some(object.into()), ..self }
    }

    /// If the API server finds the change invalid (HTTP 422), and nothing else fails, the key is
    /// not retried until it is added again or the plan's recheck is due.
    pub fn terminal_if_invalid(self) -> Self {
        Self { is_terminal_if_invalid: true, ..self }
    }

    /// The object that is written. The name is empty if it is yet to be generated.
    pub fn key(&self) -> &ObjectKey {
        &self.target.key
    }

    /// The type of the object that is written.
    pub fn resource(&self) -> &'static Resource {
        self.target.resource
    }

    /// The UID of the object that the change was decided on, if there was one.
    pub fn uid(&self) -> Option<&str> {
        self.target.uid.as_deref()
    }

    /// The version on which alone the change succeeds, if there is one.
    pub fn resource_version(&self) -> Option<&str> {
        self.target.version.as_deref()
    }

    /// What the change does.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The API verb, which is `create`, `update`, `patch` or `delete`.
    pub fn verb(&self) -> &'static str {
        match self.operation {
            Operation::Create => "create",
            Operation::Update => "update",
            Operation::Delete | Operation::DeleteGracefully => "delete",
            _ => "patch",
        }
    }

    /// The object or the patch, without what the writer fills in. It is the name of a finalizer
    /// that is added or removed, and null for a deletion.
    pub fn body(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// Why the change is made.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// What [`Self::with_propagation`] was given.
    pub fn propagation(&self) -> Option<&PropagationPolicy> {
        self.propagation.as_ref()
    }

    /// What [`Self::announced_as`] was given.
    pub fn announcement(&self) -> Option<&'static str> {
        self.announcement
    }

    /// The reason and message of each Event that [`Self::with_event`] was given.
    pub fn events(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.events.iter().map(|event| (event.reason, event.message.as_str()))
    }

    /// The object that gets the Warning if the change is refused.
    pub fn warns_on(&self) -> (&'static Resource, &ObjectKey) {
        let about = self.subject();
        (about.resource, &about.key)
    }

    /// Whether [`Self::terminal_if_invalid`] was called.
    pub fn is_terminal_if_invalid(&self) -> bool {
        self.is_terminal_if_invalid
    }

    /// The object's name, or `web-*` for the `generateName` `web-`.
    pub(crate) fn name_or_prefix(&self) -> Text {
        match self.key().name.as_str() {
            "" => format!("{}*", text(&self.body(), "generateName").unwrap_or_default()).into(),
            _ => self.key().name.clone(),
        }
    }

    pub(crate) fn subject(&self) -> &Target {
        self.on_behalf_of.as_ref().unwrap_or(&self.target)
    }
}

fn invalid(resource: &Resource, cause: impl ToString) -> InvalidObject {
    InvalidObject { kind: resource.kind, cause: cause.to_string() }
}

fn to_json(resource: &Resource, object: &impl Serialize) -> Result<Value, InvalidObject> {
    match serde_json::to_value(object).map_err(|error| invalid(resource, error))? {
        object @ Value::Object(_) => Ok(object),
        _ => Err(invalid(resource, "it is not a JSON object")),
    }
}

fn text(object: &Value, field: &str) -> Option<Text> {
    object["metadata"][field].as_str().filter(|text| !text.is_empty()).map(Into::into)
}

fn identify(
    resource: &'static Resource,
    object: &impl Serialize,
) -> Result<(Target, Value), InvalidObject> {
    let object = to_json(resource, object)?;
    if let Some(kind) = object["kind"].as_str().filter(|kind| *kind != resource.kind) {
        return Err(invalid(resource, format_args!("it is a {kind}")));
    }
    let field = |name| text(&object, name);
    let [namespace, name] = ["namespace", "name"].map(|name| field(name).unwrap_or_default());
    let key = ObjectKey { namespace, name };
    Ok((Target { resource, key, uid: field("uid"), version: field("resourceVersion") }, object))
}
