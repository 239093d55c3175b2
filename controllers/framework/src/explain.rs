//! The types through which a module contributes to the `explain` command.

use std::{cmp::Reverse, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared_informers::{Api, ApiError, Kind, ObjectKey, Record, Resource};

use crate::{
    Plan,
    events::{self, EVENTS},
    gate::ReadOnly,
};

/// An object that the `explain` command asks the modules about.
///
/// The object is read from the API server once, and each module decodes its own record from it.
#[derive(Clone)]
pub struct Question {
    api: Api,
    resource: &'static Resource,
    key: ObjectKey,
    json: Arc<[u8]>,
    now: Timestamp,
    is_thorough: bool,
}

impl Question {
    /// Reads the object from the API server. Returns `None` if the object or its type does not
    /// exist.
    pub async fn read(
        api: &Api,
        resource: &'static Resource,
        key: ObjectKey,
    ) -> Result<Option<Self>, ApiError> {
        let json = match api.get(&resource.object_path(&key)).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            json => json?[..].into(),
        };
        let api = api.with_interceptor(ReadOnly);
        Ok(Some(Self { api, resource, key, json, now: Timestamp::now(), is_thorough: false }))
    }

    /// Decodes the object as a record of `kind`. Returns `None` if the object has another type.
    pub fn about<R: Record>(&self, kind: Kind<R>) -> Result<Option<R>> {
        let decode = || kind.decode(&self.json);
        let record = self.is_about(kind.resource).then(decode).transpose();
        record.with_context(|| format!("cannot read {} {}", self.resource.kind, self.key))
    }

    /// Returns `true` if the object has this type, in any API version.
    pub fn is_about(&self, resource: &Resource) -> bool {
        (resource.group, resource.plural) == (self.resource.group, self.resource.plural)
    }

    /// Marks the question as thorough, which allows expensive checks. See [`Explanation::put_off`].
    pub fn thorough(self) -> Self {
        Self { is_thorough: true, ..self }
    }

    /// Returns `true` if the explainer may make expensive reads, such as cluster-wide lists.
    pub fn is_thorough(&self) -> bool {
        self.is_thorough
    }

    /// Returns the object's type.
    pub fn resource(&self) -> &'static Resource {
        self.resource
    }

    /// Returns the object's namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// Returns the whole object as JSON, for fields that no record keeps.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// Returns a read-only client, with which an explainer can read other objects.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Returns the time at which the object was read.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Lists the Warning Events that the named controller has recorded on the object, newest first.
    ///
    /// These Events reveal problems that only the running controller can see. They may be out of
    /// date, because an Event remains for up to an hour after its cause has gone.
    pub async fn reported_by(&self, controller: &str) -> Result<Vec<StoredEvent>> {
        self.events_where(&format!("type=Warning,source=controller-manager/{controller}")).await
    }

    /// Lists the object's Events that have this reason, newest first. The list includes Normal and
    /// Warning Events from any source.
    pub async fn events(&self, reason: &'static str) -> Result<Vec<StoredEvent>> {
        self.events_where(&format!("reason={reason}")).await
    }

    async fn events_where(&self, terms: &str) -> Result<Vec<StoredEvent>> {
        let object: Value = serde_json::from_slice(&self.json)?;
        let uid = object["metadata"]["uid"].as_str().unwrap_or_default();
        let selector = format!("involvedObject.uid={uid},{terms}");
        let selector: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
        let collection = EVENTS.collection_path(events::namespace_for(&self.key));
        let json = self.api.get(&format!("{collection}?fieldSelector={selector}")).await;
        let mut list: Value = serde_json::from_slice(&json.context("cannot list its Events")?)?;
        let items = list["items"].as_array_mut().into_iter().flatten();
        let mut events: Vec<StoredEvent> =
            items.filter_map(|event| serde_json::from_value(event.take()).ok()).collect();
        events.sort_by_key(|event| Reverse(event.at));
        Ok(events)
    }
}

/// An Event that is stored in the cluster.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct StoredEvent {
    /// The Event's machine-readable reason, such as `NotInitialized`.
    pub reason: String,
    /// The Event's human-readable message.
    pub message: String,
    /// The time at which the Event was last recorded.
    #[serde(rename = "lastTimestamp")]
    pub at: Timestamp,
}

/// One module's answer to a [`Question`]: its findings, and the related objects to explain too.
#[derive(Debug, Default)]
pub struct Explanation {
    findings: Vec<Finding>,
    related: Vec<(&'static Resource, ObjectKey)>,
    put_off: Option<&'static str>,
}

/// One statement about an object in the output of the `explain` command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The severity of the finding.
    pub level: Level,
    /// A machine-readable code, such as `QueueMissing`.
    pub reason: String,
    /// A human-readable description of what was found.
    pub message: String,
    /// What the user can do about the finding, if anything.
    pub advice: Option<String>,
}

/// The severity of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// The finding is only informative. Nothing is wrong.
    Fact,
    /// Something blocks the object's progress.
    Problem,
    /// A setting does not do what its author intended, but it does not block the object.
    Mistake,
    /// The object is waiting or has failed, and another finding may give the cause.
    Symptom,
    /// Something could not be checked, for example for lack of a permission.
    Unknown,
}

impl Finding {
    /// Sets the advice, which tells the user in full sentences what to do.
    pub fn advise(&mut self, advice: impl Into<String>) {
        self.advice = Some(advice.into());
    }
}

impl Explanation {
    /// Adds an informative finding, which is not a problem.
    pub fn fact(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Fact, reason, message.into())
    }

    /// Adds a finding about something that blocks the object's progress.
    pub fn problem(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Problem, reason, message.into())
    }

    /// Adds a finding about a setting that is wrong or has no effect, but does not block the
    /// object.
    pub fn mistake(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Mistake, reason, message.into())
    }

    /// Adds a sign of trouble that is not itself the cause, such as a pod that has no node.
    ///
    /// The command highlights a symptom only if no module finds a problem.
    pub fn symptom(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Symptom, reason, message.into())
    }

    /// Notes that the explainer skipped an expensive check, such as `Capacity`.
    ///
    /// If no module finds a problem, the explainer is called again with a
    /// [thorough](Question::is_thorough) question.
    pub fn put_off(&mut self, check: &'static str) {
        self.put_off = Some(check);
    }

    /// Returns the name of the check that was skipped with [`Self::put_off`], if any.
    pub fn check_put_off(&self) -> Option<&'static str> {
        self.put_off
    }

    /// Adds a finding about something that could not be checked.
    pub fn unknown(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Unknown, reason, message.into())
    }

    /// Adds each Warning of a plan as a problem.
    pub fn warnings_of(&mut self, plan: &Plan) {
        for warning in plan.warnings() {
            let (kind, name) = (warning.resource.kind, &warning.key.name);
            self.problem(warning.reason, format!("{kind} {name}: {}", warning.message));
        }
    }

    /// Asks all modules to explain a related object too, such as a pod's PodGroup.
    ///
    /// This lets modules cooperate without depending on each other. If the related object does not
    /// exist, it is skipped.
    pub fn see_also(&mut self, resource: &'static Resource, key: ObjectKey) {
        self.related.push((resource, key));
    }

    /// Returns the findings, in the order in which they were added.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Returns the related objects that were added with [`Self::see_also`].
    pub fn related(&self) -> &[(&'static Resource, ObjectKey)] {
        &self.related
    }

    fn add(&mut self, level: Level, reason: &str, message: String) -> &mut Finding {
        self.findings.push_mut(Finding { level, reason: reason.into(), message, advice: None })
    }
}
