//! What a module says of one object, for the `explain` command.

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

/// An object that is to be explained. It is read once, and each module decodes its own record.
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
    /// Reads the object. `None` if it, or its type, does not exist.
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

    /// The object's record, or `None` if the question is about another type.
    pub fn about<R: Record>(&self, kind: Kind<R>) -> Result<Option<R>> {
        let decode = || kind.decode(&self.json);
        let record = self.is_about(kind.resource).then(decode).transpose();
        record.with_context(|| format!("cannot read {} {}", self.resource.kind, self.key))
    }

    /// Whether the object has this type, in any version.
    pub fn is_about(&self, resource: &Resource) -> bool {
        (resource.group, resource.plural) == (self.resource.group, self.resource.plural)
    }

    /// The same question, for which no read is too costly. See [`Explanation::put_off`].
    pub fn thorough(self) -> Self {
        Self { is_thorough: true, ..self }
    }

    /// Whether the answer may take reads of the whole cluster.
    pub fn is_thorough(&self) -> bool {
        self.is_thorough
    }

    /// The object's type.
    pub fn resource(&self) -> &'static Resource {
        self.resource
    }

    /// The object's namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// The whole object, for fields that no record keeps.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// A client for whatever else the answer needs. It refuses to write.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// When the object was read.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The Warning Events that a running controller has recorded on the object, newest first. They
    /// tell what only that controller can know, but an Event outlasts its cause by up to an hour.
    pub async fn reported_by(&self, controller: &str) -> Result<Vec<StoredEvent>> {
        self.events_where(&format!("type=Warning,source=controller-manager/{controller}")).await
    }

    /// The object's Events with this reason, from any program and of either type, newest first.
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
    /// One word for machines, such as `NotInitialized`.
    pub reason: String,
    /// What happened, for people.
    pub message: String,
    /// When it was last recorded.
    #[serde(rename = "lastTimestamp")]
    pub at: Timestamp,
}

/// What one module knows of an object.
#[derive(Debug, Default)]
pub struct Explanation {
    findings: Vec<Finding>,
    related: Vec<(&'static Resource, ObjectKey)>,
    put_off: Option<&'static str>,
}

/// One statement about an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub level: Level,
    /// One word for machines, such as `QueueMissing`.
    pub reason: String,
    /// What is the case, for people.
    pub message: String,
    /// What to do about it.
    pub advice: Option<String>,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// Nothing is wrong.
    Fact,
    /// Something holds the object up.
    Problem,
    /// A setting does not do what its author meant, but is not why the object waits.
    Mistake,
    /// The object waits or has failed, for a cause that may be found elsewhere.
    Symptom,
    /// Something could not be checked, for example for lack of a permission.
    Unknown,
}

impl Finding {
    /// Says what to do about it, in full sentences.
    pub fn advise(&mut self, advice: impl Into<String>) {
        self.advice = Some(advice.into());
    }
}

impl Explanation {
    /// Adds something that is so, and is no problem.
    pub fn fact(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Fact, reason, message.into())
    }

    /// Adds something that holds the object up.
    pub fn problem(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Problem, reason, message.into())
    }

    /// Adds a setting that is wrong or has no effect, and that holds nothing up.
    pub fn mistake(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Mistake, reason, message.into())
    }

    /// Adds a sign of trouble that is not its cause, such as a pod that has no node. It stands out
    /// only if no module finds a problem.
    pub fn symptom(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Symptom, reason, message.into())
    }

    /// Says that a costly check, such as `Capacity`, was left out. If no module finds a problem,
    /// this one is asked again with a [thorough](Question::is_thorough) question.
    pub fn put_off(&mut self, check: &'static str) {
        self.put_off = Some(check);
    }

    /// What [`Self::put_off`] was given.
    pub fn check_put_off(&self) -> Option<&'static str> {
        self.put_off
    }

    /// Adds something that could not be checked.
    pub fn unknown(&mut self, reason: &str, message: impl Into<String>) -> &mut Finding {
        self.add(Level::Unknown, reason, message.into())
    }

    /// Adds each Warning of a controller's own decision as a problem.
    pub fn warnings_of(&mut self, plan: &Plan) {
        for warning in plan.warnings() {
            let (kind, name) = (warning.resource.kind, &warning.key.name);
            self.problem(warning.reason, format!("{kind} {name}: {}", warning.message));
        }
    }

    /// Has every module explain another object too, such as a pod's PodGroup. That is how modules
    /// work together without knowing each other. An object that does not exist is passed over.
    pub fn see_also(&mut self, resource: &'static Resource, key: ObjectKey) {
        self.related.push((resource, key));
    }

    /// The findings, in the order in which they were added.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// What [`Self::see_also`] was given.
    pub fn related(&self) -> &[(&'static Resource, ObjectKey)] {
        &self.related
    }

    fn add(&mut self, level: Level, reason: &str, message: String) -> &mut Finding {
        self.findings.push_mut(Finding { level, reason: reason.into(), message, advice: None })
    }
}
