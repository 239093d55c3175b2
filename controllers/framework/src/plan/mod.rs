//! Plans, which describe a controller's writes as plain data.

mod change;

use std::{fmt, time::Duration};

use shared_informers::{Meta, ObjectKey, Resource, Text};

pub use self::change::{Change, InvalidObject, Operation};

/// The result of a controller's decision for one key: the changes to make, the Warning Events to
/// record, and when to reconcile again.
///
/// The changes are grouped into stages, which [`Writer::apply`](crate::Writer::apply) runs in
/// order. A stage starts only after every change of the previous stage has succeeded.
#[derive(Debug, Default)]
pub struct Plan {
    /// The changes within one stage may be made in any order.
    pub(crate) stages: Vec<Vec<Change>>,
    pub(crate) warnings: Vec<Event>,
    pub(crate) forecasts: Vec<(Target, String)>,
    pub(crate) recheck: Option<Duration>,
    pub(crate) failure: Option<String>,
}

impl Plan {
    /// Creates a plan whose first stage has these changes.
    pub fn of(changes: impl IntoIterator<Item = Change>) -> Self {
        let mut plan = Self::default();
        plan.then(changes);
        plan
    }

    /// Appends a stage. Its changes are made in any order, after all earlier stages have succeeded.
    pub fn then(&mut self, changes: impl IntoIterator<Item = Change>) {
        let stage: Vec<_> = changes.into_iter().collect();
        if !stage.is_empty() {
            self.stages.push(stage);
        }
    }

    /// Inserts a stage at the front, so that its changes must succeed before any others are made.
    pub fn prepend(&mut self, changes: impl IntoIterator<Item = Change>) {
        let stages = std::mem::take(&mut self.stages);
        self.then(changes);
        self.stages.extend(stages);
    }

    /// Removes and returns the stages. The rest of the plan, such as its Warnings, is kept.
    pub fn take_stages(&mut self) -> Vec<Vec<Change>> {
        std::mem::take(&mut self.stages)
    }

    /// Returns the changes, grouped by stage.
    pub fn stages(&self) -> &[Vec<Change>] {
        &self.stages
    }

    /// Returns `true` if the plan has no changes and no Warnings.
    pub fn is_empty(&self) -> bool {
        self.stages.is_empty() && self.warnings.is_empty()
    }

    /// Adds a Warning Event about something that a user must fix.
    pub fn warn(&mut self, about: &Meta, reason: &'static str, message: impl Into<String>) {
        self.warnings.push(Event::warning(about.into(), reason, message.into()));
    }

    /// Adds a Warning, and makes the reconcile end in an error that is not retried.
    ///
    /// Use this for a problem that only a user's edit can fix. The plan's changes are still made.
    pub fn fail(&mut self, about: &Meta, reason: &'static str, message: impl Into<String>) {
        let message = message.into();
        self.warn(about, reason, &message);
        self.failure.get_or_insert(message);
    }

    /// Adds a note to the report of the `plan` command about something that does not change now,
    /// but will behave differently later.
    ///
    /// A running manager ignores forecasts, so compute them only if
    /// [`is_planning`](crate::Writer::is_planning) returns `true`.
    pub fn forecast(&mut self, about: &Meta, message: impl Into<String>) {
        self.forecasts.push((about.into(), message.into()));
    }

    /// Returns the object and the message of each [forecast](Self::forecast).
    pub fn forecasts(&self) -> impl Iterator<Item = (&ObjectKey, &str)> {
        self.forecasts.iter().map(|(about, message)| (&about.key, message.as_str()))
    }

    /// Returns the message of the first call to [`Self::fail`], if any.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Returns the Warnings, in the order in which they were added.
    pub fn warnings(&self) -> impl Iterator<Item = Warning<'_>> {
        self.warnings.iter().map(|Event { about, reason, message, .. }| Warning {
            resource: about.resource,
            key: &about.key,
            reason,
            message,
        })
    }

    /// Returns the message of the first Warning with this reason.
    pub fn warning(&self, reason: &str) -> Option<String> {
        Some(self.warnings().find(|warning| warning.reason == reason)?.message.into())
    }

    /// Returns the reason of each Warning.
    pub fn warning_reasons(&self) -> Vec<&'static str> {
        self.warnings().map(|warning| warning.reason).collect()
    }

    /// Requeues the key after `delay`. If this is called more than once, the shortest delay
    /// applies.
    pub fn recheck_in(&mut self, delay: Duration) {
        self.recheck = Some(self.recheck.map_or(delay, |sooner| sooner.min(delay)));
    }

    /// Returns the delay that was set with [`Self::recheck_in`], if any.
    pub fn recheck(&self) -> Option<Duration> {
        self.recheck
    }

    /// Returns all changes, stage by stage.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.stages.iter().flatten()
    }

    /// Returns the verb and object name of each change, such as `["create group", "patch pod"]`.
    ///
    /// An object with the `generateName` `web-` appears as `web-*`.
    pub fn summary(&self) -> Vec<String> {
        let line = |change: &Change| format!("{} {}", change.verb(), change.name_or_prefix());
        self.changes().map(line).collect()
    }

    /// Returns the [body](Change::body) of each change.
    pub fn bodies(&self) -> Vec<serde_json::Value> {
        self.changes().map(Change::body).collect()
    }
}

/// A Warning Event in a [`Plan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning<'a> {
    /// The type of the object that the Warning is about.
    pub resource: &'static Resource,
    /// The namespace and name of the object that the Warning is about.
    pub key: &'a ObjectKey,
    /// The machine-readable reason, such as `QueueMissing`.
    pub reason: &'static str,
    /// The human-readable description of the problem.
    pub message: &'a str,
}

/// Identifies an object as the decision saw it. An object that has yet to be created has no UID or
/// resourceVersion.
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

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub(crate) about: Target,
    pub(crate) warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Event {
    pub(crate) fn warning(about: Target, reason: &'static str, message: String) -> Self {
        Self { about, warning: true, reason, message }
    }
}
