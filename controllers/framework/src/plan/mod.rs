//! Decisions as values.

mod change;

use std::{fmt, time::Duration};

use shared_informers::{Meta, ObjectKey, Resource, Text};

pub use self::change::{Change, InvalidObject, Operation};

/// What a controller has decided for one key: changes in order, Warnings, and when to look again.
#[derive(Debug, Default)]
pub struct Plan {
    /// A stage starts once the one before it has succeeded. Its changes are made in any order.
    pub(crate) stages: Vec<Vec<Change>>,
    pub(crate) warnings: Vec<Event>,
    pub(crate) forecasts: Vec<(Target, String)>,
    pub(crate) recheck: Option<Duration>,
    pub(crate) failure: Option<String>,
}

impl Plan {
    /// A plan whose first stage has these changes.
    pub fn of(changes: impl IntoIterator<Item = Change>) -> Self {
        let mut plan = Self::default();
        plan.then(changes);
        plan
    }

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
        self.warnings.push(Event::warning(about.into(), reason, message.into()));
    }

    /// Adds a Warning, and makes the reconcile end in an error that is not retried, for a problem
    /// that only an edit can fix. The plan's changes are made all the same.
    pub fn fail(&mut self, about: &Meta, reason: &'static str, message: impl Into<String>) {
        let message = message.into();
        self.warn(about, reason, &message);
        self.failure.get_or_insert(message);
    }

    /// Tells the `plan` command what will differ later, though nothing changes now. A running
    /// manager ignores it, so work it out only if [`is_planning`](crate::Writer::is_planning).
    pub fn forecast(&mut self, about: &Meta, message: impl Into<String>) {
        self.forecasts.push((about.into(), message.into()));
    }

    /// The object and the message of each [forecast](Self::forecast).
    pub fn forecasts(&self) -> impl Iterator<Item = (&ObjectKey, &str)> {
        self.forecasts.iter().map(|(about, message)| (&about.key, message.as_str()))
    }

    /// The message that [`Self::fail`] was first given.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// The Warnings, in the order in which they were added.
    pub fn warnings(&self) -> impl Iterator<Item = Warning<'_>> {
        self.warnings.iter().map(|Event { about, reason, message, .. }| Warning {
            resource: about.resource,
            key: &about.key,
            reason,
            message,
        })
    }

    /// The message of the first Warning with this reason.
    pub fn warning(&self, reason: &str) -> Option<String> {
        Some(self.warnings().find(|warning| warning.reason == reason)?.message.into())
    }

    /// The reason of each Warning.
    pub fn warning_reasons(&self) -> Vec<&'static str> {
        self.warnings().map(|warning| warning.reason).collect()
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

    /// The verb and name of each change, such as `["create group", "patch pod", "create web-*"]`.
    /// The last has a `generateName`.
    pub fn summary(&self) -> Vec<String> {
        let line = |change: &Change| format!("{} {}", change.verb(), change.name_or_prefix());
        self.changes().map(line).collect()
    }

    /// The [body](Change::body) of each change.
    pub fn bodies(&self) -> Vec<serde_json::Value> {
        self.changes().map(Change::body).collect()
    }
}

/// A Warning Event that a plan holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning<'a> {
    /// The type of the object that it is about.
    pub resource: &'static Resource,
    /// The object that it is about.
    pub key: &'a ObjectKey,
    /// One word for machines, such as `QueueMissing`.
    pub reason: &'static str,
    /// What is wrong, for people.
    pub message: &'a str,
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
