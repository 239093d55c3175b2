//! Decisions as values.

use std::{fmt, time::Duration};

use serde_json::Value;
use shared_informers::{Meta, ObjectKey, Resource, Text};

/// What a controller has decided for one key: changes in order, Warnings, and when to look again.
#[derive(Debug, Default)]
pub struct Plan {
    /// A stage starts once the one before it has succeeded. Its changes are made in any order.
    pub(crate) stages: Vec<Vec<Change>>,
    pub(crate) warnings: Vec<Event>,
    pub(crate) recheck: Option<Duration>,
}

impl Plan {
    /// Adds changes that may be made in any order, after all earlier ones have succeeded.
    pub fn then(&mut self, changes: impl IntoIterator<Item = Change>) {
        let stage: Vec<_> = changes.into_iter().collect();
        if !stage.is_empty() {
            self.stages.push(stage);
        }
    }

    /// Adds changes that must succeed before all others.
    pub fn prepend(&mut self, changes: impl IntoIterator<Item = Change>) {
        let stages = std::mem::take(&mut self.stages);
        self.then(changes);
        self.stages.extend(stages);
    }

    /// Takes the changes out, stage by stage, and leaves the Warnings.
    pub fn take_stages(&mut self) -> Vec<Vec<Change>> {
        std::mem::take(&mut self.stages)
    }

    /// The changes, grouped as [`Self::then`] added them.
    pub fn stages(&self) -> &[Vec<Change>] {
        &self.stages
    }

    /// Whether it has neither a change nor a Warning.
    pub fn is_empty(&self) -> bool {
        self.stages.is_empty() && self.warnings.is_empty()
    }

    /// Adds a Warning Event about something that a user must fix.
    pub fn warn(&mut self, about: &Meta, reason: &'static str, message: impl Into<String>) {
        self.warnings.push(Event {
            about: about.into(),
            warning: true,
            reason,
            message: message.into(),
        });
    }

    /// Asks for another look after this time at the latest.
    pub fn recheck_in(&mut self, delay: Duration) {
        self.recheck = Some(self.recheck.map_or(delay, |sooner| sooner.min(delay)));
    }

    /// When the plan asks for another look, if it does.
    pub fn recheck(&self) -> Option<Duration> {
        self.recheck
    }

    /// The changes, in an order in which they may be made.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.stages.iter().flatten()
    }
}

/// One write. It succeeds only on the version of the object that it was decided on.
#[derive(Debug)]
pub struct Change {
    pub(crate) target: Target,
    pub(crate) action: Action,
    pub(crate) reason: String,
    pub(crate) announcement: Option<&'static str>,
    pub(crate) on_behalf_of: Option<Target>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Create(Body),
    Patch { body: Body, status: bool, strategic: bool },
    Delete,
}

/// JSON, kept as text. As a [`Value`] it is thirty times the size, and a plan may hold a whole tree.
#[derive(Debug, PartialEq)]
pub(crate) struct Body(Box<str>);

impl From<Value> for Body {
    fn from(json: Value) -> Self {
        Self(json.to_string().into())
    }
}

impl Body {
    pub(crate) fn parse(&self) -> serde_json::Result<Value> {
        serde_json::from_str(&self.0)
    }
}

impl Change {
    fn new(target: Target, action: Action, reason: String) -> Self {
        Self { target, action, reason, announcement: None, on_behalf_of: None }
    }

    /// Creates an object. Its type, namespace and name are filled in.
    pub fn create(
        resource: &'static Resource,
        key: ObjectKey,
        object: Value,
        reason: impl Into<String>,
    ) -> Self {
        Self::new(
            Target { resource, key, uid: None, version: None },
            Action::Create(object.into()),
            reason.into(),
        )
    }

    /// Applies a JSON merge patch.
    pub fn patch(object: &Meta, body: Value, reason: impl Into<String>) -> Self {
        Self::new(
            object.into(),
            Action::Patch { body: body.into(), status: false, strategic: false },
            reason.into(),
        )
    }

    /// Applies a JSON merge patch to the status subresource.
    pub fn patch_status(object: &Meta, body: Value, reason: impl Into<String>) -> Self {
        Self::new(
            object.into(),
            Action::Patch { body: body.into(), status: true, strategic: false },
            reason.into(),
        )
    }

    /// Sets fields of one condition in the status of a built-in type, keeping the others.
    pub fn patch_condition(object: &Meta, condition: Value, reason: impl Into<String>) -> Self {
        let body = serde_json::json!({"status": {"conditions": [condition]}});
        Self::new(
            object.into(),
            Action::Patch { body: body.into(), status: true, strategic: true },
            reason.into(),
        )
    }

    /// Deletes an object.
    pub fn delete(object: &Meta, reason: impl Into<String>) -> Self {
        Self::new(object.into(), Action::Delete, reason.into())
    }

    /// Also records the change as a Normal Event with this reason, once it is made.
    pub fn announced_as(self, reason: &'static str) -> Self {
        Self { announcement: Some(reason), ..self }
    }

    /// If the change is refused, the Warning goes on this object and not on the one written.
    pub fn on_behalf_of(self, object: &Meta) -> Self {
        Self { on_behalf_of: Some(object.into()), ..self }
    }

    /// The object that is written.
    pub fn key(&self) -> &ObjectKey {
        &self.target.key
    }

    /// The type of the object that is written.
    pub fn resource(&self) -> &'static Resource {
        self.target.resource
    }

    /// `create`, `patch` or `delete`.
    pub fn verb(&self) -> &'static str {
        match self.action {
            Action::Create(_) => "create",
            Action::Patch { .. } => "patch",
            Action::Delete => "delete",
        }
    }
}

/// An object, as it was seen. One that is yet to be created has no UID or version.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) resource: &'static Resource,
    pub(crate) key: ObjectKey,
    pub(crate) uid: Option<Text>,
    pub(crate) version: Option<Text>,
}

impl From<&Meta> for Target {
    fn from(meta: &Meta) -> Self {
        Self {
            resource: meta.resource,
            key: meta.key.clone(),
            uid: Some(meta.uid.clone()),
            version: Some(meta.resource_version.clone()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource.kind, self.key)
    }
}

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) about: Target,
    pub(crate) warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}
