//! The kinds of writes that a plan can contain.

use kube::api::PropagationPolicy;
use serde::Serialize;
use serde_json::{Value, json};
use shared_informers::{Meta, ObjectKey, Resource, Text};

use super::{Event, Target};

/// One write to the API server, as part of a [`Plan`](crate::Plan).
///
/// Unless its constructor says otherwise, a change has a precondition on the resourceVersion that
/// the decision saw. If the object has changed since, the change fails as
/// [`Outdated`](crate::WriteError::Outdated).
///
/// Each constructor takes a `reason`, which is logged to explain why the change is made.
#[derive(Debug)]
pub struct Change {
    pub(crate) target: Target,
    pub(crate) operation: Operation,
    /// The JSON body as text. A [`Value`] takes thirty times the memory, and plans can be large.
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

/// The kind of write that a [`Change`] makes. Each variant is named after its constructor.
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

/// The error returned when a typed object cannot be converted into a [`Change`].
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

    /// Creates an object from JSON.
    ///
    /// The writer fills in the object's type, namespace and name from `resource` and `key`. If the
    /// key's name is empty, the writer generates a name from the object's `metadata.generateName`.
    pub fn create(
        resource: &'static Resource,
        key: ObjectKey,
        object: Value,
        reason: impl Into<String>,
    ) -> Self {
        let target = Target { resource, key, uid: None, version: None };
        Self::new(target, Operation::Create, &object, reason)
    }

    /// Creates a typed object, such as a Pod of k8s-openapi or a custom resource.
    ///
    /// The namespace and the `name` or `generateName` are taken from the object's metadata.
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

    /// Replaces an object. Use this if the controller's role lacks the verb `patch`.
    ///
    /// `body` must be the whole object as it was read at this resourceVersion, with your edits.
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

    /// Sets fields of one status condition of a built-in type, and keeps the other conditions.
    pub fn patch_condition(object: &Meta, condition: Value, reason: impl Into<String>) -> Self {
        let body = json!({"status": {"conditions": [condition]}});
        Self::new(object.into(), Operation::PatchCondition, &body, reason)
    }

    /// Creates or updates an object with a forced server-side apply.
    ///
    /// The controller takes ownership of the fields in `object`. Fields that the controller applied
    /// earlier and now omits are removed.
    ///
    /// The change has no precondition, unless the object's metadata has a `resourceVersion`.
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

    /// Adds a finalizer if the object lacks it, and keeps the other finalizers.
    ///
    /// The writer reads the current finalizers from the API server. If none of the controller's
    /// stores covers the object, the controller needs the verb `get`.
    pub fn add_finalizer(object: &Meta, finalizer: &str, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::AddFinalizer, &finalizer.into(), reason)
    }

    /// Removes a finalizer, and keeps the other finalizers.
    ///
    /// The writer reads the object first, as for [`Self::add_finalizer`]. The change also succeeds
    /// if the object no longer exists.
    pub fn remove_finalizer(object: &Meta, finalizer: &str, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::RemoveFinalizer, &finalizer.into(), reason)
    }

    /// Deletes an object, and succeeds only if the object is gone at once.
    ///
    /// Later stages can therefore rely on the object's absence. If a finalizer or a grace period
    /// delays the deletion, the change fails as outdated.
    pub fn delete(object: &Meta, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::Delete, &Value::Null, reason)
    }

    /// Deletes an object, and succeeds as soon as the object is terminating or gone.
    pub fn delete_gracefully(object: &Meta, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Operation::DeleteGracefully, &Value::Null, reason)
    }

    /// Sets the propagation policy of a deletion, which decides what happens to the dependents.
    ///
    /// By default, the API server uses the default policy of the object's type. This method has no
    /// effect on changes other than deletions.
    pub fn with_propagation(self, policy: PropagationPolicy) -> Self {
        Self { propagation: Some(policy), ..self }
    }

    /// Records a Normal Event with this reason on the written object, once the change is made.
    pub fn announced_as(self, reason: &'static str) -> Self {
        Self { announcement: Some(reason), ..self }
    }

    /// Records a Normal Event on the object `about`, once the change is made.
    ///
    /// Call this several times to record several Events.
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

    /// Sets the reason of the Warning that is recorded if the change is rejected. The default is
    /// `WriteRefused`.
    pub fn refused_as(self, reason: &'static str) -> Self {
        Self { refusal_reason: reason, ..self }
    }

    /// Writes under another program's field manager, so that the program can take its fields back
    /// without forcing its apply.
    pub fn as_field_manager(self, name: &'static str) -> Self {
        Self { field_manager: Some(name), ..self }
    }

    /// Records the Warning for a rejected change on `object`, instead of on the written object.
    ///
    /// Use this for every creation, since a rejected creation leaves no object to carry the
    /// Warning.
    pub fn on_behalf_of(self, object: &Meta) -> Self {
        Self { on_behalf_of: Some(object.into()), ..self }
    }

    /// Turns off retries if the API server rejects the change as invalid (HTTP 422).
    ///
    /// If nothing else in the plan fails, the key is not reconciled until it is queued again or the
    /// plan's recheck is due.
    pub fn terminal_if_invalid(self) -> Self {
        Self { is_terminal_if_invalid: true, ..self }
    }

    /// Returns the key of the object to write. The name is empty if it has yet to be generated.
    pub fn key(&self) -> &ObjectKey {
        &self.target.key
    }

    /// Returns the type of the object to write.
    pub fn resource(&self) -> &'static Resource {
        self.target.resource
    }

    /// Returns the UID of the object that the decision saw, if the object existed.
    pub fn uid(&self) -> Option<&str> {
        self.target.uid.as_deref()
    }

    /// Returns the resourceVersion that the change has as its precondition, if any.
    pub fn resource_version(&self) -> Option<&str> {
        self.target.version.as_deref()
    }

    /// Returns the kind of write.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// Returns the API verb: `create`, `update`, `patch` or `delete`.
    pub fn verb(&self) -> &'static str {
        match self.operation {
            Operation::Create => "create",
            Operation::Update => "update",
            Operation::Delete | Operation::DeleteGracefully => "delete",
            _ => "patch",
        }
    }

    /// Returns the object or the patch, without the fields that the writer fills in.
    ///
    /// For a change to a finalizer, the body is the finalizer's name. For a deletion, it is null.
    pub fn body(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// Returns the reason that was passed to the constructor.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Returns the policy that was set with [`Self::with_propagation`], if any.
    pub fn propagation(&self) -> Option<&PropagationPolicy> {
        self.propagation.as_ref()
    }

    /// Returns the Event reason that was set with [`Self::announced_as`], if any.
    pub fn announcement(&self) -> Option<&'static str> {
        self.announcement
    }

    /// Returns the reason and message of each Event that was added with [`Self::with_event`].
    pub fn events(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.events.iter().map(|event| (event.reason, event.message.as_str()))
    }

    /// Returns the type and key of the object that gets the Warning if the change is rejected.
    pub fn warns_on(&self) -> (&'static Resource, &ObjectKey) {
        let about = self.subject();
        (about.resource, &about.key)
    }

    /// Returns `true` if [`Self::terminal_if_invalid`] was called.
    pub fn is_terminal_if_invalid(&self) -> bool {
        self.is_terminal_if_invalid
    }

    /// Returns the object's name, or a pattern such as `web-*` for the `generateName` `web-`.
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
