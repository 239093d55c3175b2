//! Applies plans. It alone knows about dry runs, conflicts, throttling and Events.

use std::{
    collections::{HashMap, HashSet},
    hash::BuildHasher,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use http::Method;
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use shared_informers::{
    Api, ApiError, Informers, MERGE_PATCH, ObjectKey, Resource, STRATEGIC_MERGE_PATCH, Text,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until, timeout},
};
use tracing::{info, warn};

use crate::{
    Change, LeaseGuard, Outcome, Plan,
    events::Recorder,
    metrics::Metrics,
    plan::{Action, Event, Target},
};

/// The name under which the API server records our fields in `managedFields`.
pub const FIELD_MANAGER: &str = "controller-manager";
/// Per controller, so that one whose writes hang holds no other up. Each takes a connection.
const MOST_WRITES_AT_ONCE: usize = 16;
const LONGEST_WAIT_FOR_STORES: Duration = Duration::from_secs(5);
/// Events expire after an hour, and the problem may well outlast that.
const REPEAT_WARNINGS_AFTER: Duration = Duration::from_secs(30 * 60);
const MOST_REMEMBERED_IN_DRY_RUN: usize = 500_000;

/// Why a plan was not applied in full.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// An object changed since the decision was made. Deciding again is all that it takes.
    #[error("an object changed meanwhile")]
    Outdated,
    /// The controller's Lease may have passed to another replica.
    #[error("this replica no longer leads")]
    NotLeading,
    /// The API server refused a change, or did not answer.
    #[error("{0}")]
    Failed(String),
}

/// What became of the objects of a plan.
#[derive(Default)]
pub struct Receipt {
    pub written: HashSet<ObjectKey>,
    /// Those that the API server would not let us write, as opposed to being unable to.
    pub refused: HashSet<ObjectKey>,
}

/// Why one change was not made.
enum Failure {
    Refused(String),
    Other(WriteError),
}

pub(crate) struct Shared {
    api: Api,
    informers: Informers,
    recorder: Recorder,
    pub(crate) metrics: Metrics,
    /// In a dry run, the changes already logged: the cluster never gets them, so they recur.
    rehearsed: Option<Mutex<HashSet<u64>>>,
    quiet_until: Mutex<Instant>,
}

impl Shared {
    pub(crate) fn new(
        api: Api,
        informers: Informers,
        recorder: Recorder,
        metrics: Metrics,
        dry_run: bool,
    ) -> Self {
        let rehearsed = dry_run.then(Mutex::default);
        Self {
            api,
            informers,
            recorder,
            metrics,
            rehearsed,
            quiet_until: Mutex::new(Instant::now()),
        }
    }
}

/// One controller's way to change the cluster.
pub struct Writer {
    shared: Arc<Shared>,
    controller: &'static str,
    guard: LeaseGuard,
    slots: Semaphore,
}

/// The versions that each object of a plan has gone through, `None` being "absent".
type History = HashMap<(&'static Resource, ObjectKey), Versions>;

struct Versions {
    latest: Option<Text>,
    outdated: Vec<Option<Text>>,
}

/// The part of an answer that matters: an object's metadata, or a Status, which has none of this.
#[derive(Deserialize)]
struct Answer {
    metadata: AnswerMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnswerMetadata {
    resource_version: Option<Text>,
    deletion_timestamp: Option<IgnoredAny>,
}

impl Writer {
    pub(crate) fn new(shared: Arc<Shared>, controller: &'static str, guard: LeaseGuard) -> Self {
        Self { shared, controller, guard, slots: Semaphore::new(MOST_WRITES_AT_ONCE) }
    }

    /// The client, for reading objects live before a deletion.
    pub fn api(&self) -> &Api {
        &self.shared.api
    }

    /// Whether changes are only logged.
    pub fn is_dry_run(&self) -> bool {
        self.shared.rehearsed.is_some()
    }

    /// Records the plan's Warnings and makes its changes, stopping after a stage that fails.
    ///
    /// It then waits for the stores to show the changes, so that the next decision does not
    /// repeat them.
    pub async fn apply(&self, plan: Plan) -> Outcome {
        self.apply_with_receipt(plan, &mut Receipt::default()).await
    }

    /// The same, for a caller that goes on to plan around the objects that were refused.
    pub async fn apply_with_receipt(&self, mut plan: Plan, receipt: &mut Receipt) -> Outcome {
        if !plan.warnings.is_empty() {
            plan.recheck_in(REPEAT_WARNINGS_AFTER);
        }
        plan.warnings.into_iter().for_each(|warning| self.record(warning));
        if let Some(rehearsed) = &self.shared.rehearsed {
            plan.stages
                .iter()
                .flatten()
                .for_each(|change| self.rehearse(change, &mut rehearsed.lock()));
            return Ok(plan.recheck);
        }

        let mut history = History::new();
        let mut result = Ok(());
        for stage in plan.stages {
            result = self.apply_stage(stage, &mut history, receipt).await;
            if result.is_err() {
                break;
            }
        }
        let catch_up = async {
            for ((resource, key), versions) in
                history.iter().filter(|(_, seen)| !seen.outdated.is_empty())
            {
                self.shared.informers.moved_past(resource, key, &versions.outdated).await;
            }
        };
        timeout(LONGEST_WAIT_FOR_STORES, catch_up).await.ok();
        result?;
        Ok(plan.recheck)
    }

    /// Asks the API server whether it would allow these changes, and makes none of them.
    pub async fn probe(
        &self,
        changes: Vec<&Change>,
        receipt: &mut Receipt,
    ) -> Result<(), WriteError> {
        if self.is_dry_run() {
            return Ok(());
        }
        let mut probes = Vec::new();
        for change in changes {
            probes.push(async move { (self.send(change, true).await, change) });
        }
        let mut result = Ok(());
        for (answer, change) in futures::future::join_all(probes).await {
            match answer {
                Ok(_) => {}
                // The plan may delete the object that has the name.
                Err(Failure::Other(WriteError::Outdated)) if change.verb() == "create" => {}
                Err(Failure::Other(error)) => result = result.and(Err(error)),
                Err(Failure::Refused(message)) => {
                    receipt.refused.insert(change.key().clone());
                    result = Err(WriteError::Failed(message));
                }
            }
        }
        result
    }

    async fn apply_stage(
        &self,
        mut stage: Vec<Change>,
        history: &mut History,
        receipt: &mut Receipt,
    ) -> Result<(), WriteError> {
        for Change { target, .. } in &mut stage {
            // An earlier stage may have written the same object.
            if let Some(versions) = history.get(&(target.resource, target.key.clone())) {
                target.version.clone_from(&versions.latest);
            }
        }
        let writes = stream::iter(stage).map(|change| async { (self.make(&change).await, change) });
        let mut writes = writes.buffer_unordered(MOST_WRITES_AT_ONCE);
        let mut result = Ok(());
        while let Some((written, Change { target, .. })) = writes.next().await {
            let unwritten = Versions { latest: target.version.clone(), outdated: Vec::new() };
            let versions =
                history.entry((target.resource, target.key.clone())).or_insert(unwritten);
            if written.is_ok() {
                receipt.written.insert(target.key.clone());
            }
            match written {
                Ok(version) if version == target.version => {}
                Ok(version) => {
                    versions.outdated.retain(|outdated| *outdated != version);
                    versions.outdated.push(std::mem::replace(&mut versions.latest, version));
                }
                Err(Failure::Other(WriteError::Outdated)) => {
                    versions.outdated.push(target.version);
                    result = result.and(Err(WriteError::Outdated));
                }
                Err(Failure::Other(error)) => result = Err(error),
                Err(Failure::Refused(message)) => {
                    receipt.refused.insert(target.key);
                    result = Err(WriteError::Failed(message));
                }
            }
        }
        result
    }

    async fn send(&self, change: &Change, is_probe: bool) -> Result<AnswerMetadata, Failure> {
        let _slot = self.slots.acquire().await;
        let quiet_until = *self.shared.quiet_until.lock();
        if quiet_until > Instant::now() {
            sleep_until(quiet_until).await;
        }
        let api = self.shared.api.take_turn().await;
        if !self.guard.is_valid() {
            return Err(Failure::Other(WriteError::NotLeading));
        }
        let (method, path, content_type, body) =
            request(change, is_probe).map_err(|error| self.explain(change, &error.into()))?;
        let answer = api.send(method, &path, content_type, body.into_bytes()).await;
        let answer = answer.and_then(|json| Ok(serde_json::from_slice::<Answer>(&json)?));
        Ok(answer.map_err(|error| self.explain(change, &error))?.metadata)
    }

    /// Returns the object's new version, or `None` if it is gone.
    async fn make(&self, change: &Change) -> Result<Option<Text>, Failure> {
        let metadata = self.send(change, false).await?;
        self.count(change);
        let Change { target, reason, .. } = change;
        info!(
            controller = self.controller,
            object = target.to_string(),
            reason,
            "{}",
            change.verb()
        );
        if let Some(announcement) = change.announcement {
            self.record(Event {
                about: target.clone(),
                warning: false,
                reason: announcement,
                message: reason.clone(),
            });
        }
        match change.action {
            // A finalizer or a grace period keeps it for now, and later stages may count on its
            // absence.
            Action::Delete if metadata.deletion_timestamp.is_some() => {
                Err(Failure::Other(WriteError::Outdated))
            }
            Action::Delete => Ok(None),
            _ => Ok(metadata.resource_version),
        }
    }

    fn explain(&self, change: &Change, error: &ApiError) -> Failure {
        if let Some(delay) = error.retry_after() {
            *self.shared.quiet_until.lock() = Instant::now() + delay;
        }
        let creating = matches!(change.action, Action::Create(_));
        let message = format!("cannot {} {}: {error}", change.verb(), change.target);
        match error.code() {
            Some(409) => Failure::Other(WriteError::Outdated),
            Some(404) if !creating => Failure::Other(WriteError::Outdated),
            // Overload and outages are not this object's fault. A webhook that is down gives 500.
            None | Some(429 | 502..) => Failure::Other(WriteError::Failed(message)),
            Some(_) => {
                let about = change.on_behalf_of.as_ref().or((!creating).then_some(&change.target));
                if let Some(about) = about.cloned() {
                    self.record(Event {
                        about,
                        warning: true,
                        reason: "WriteRefused",
                        message: message.clone(),
                    });
                }
                Failure::Refused(message)
            }
        }
    }

    fn rehearse(&self, change: &Change, rehearsed: &mut HashSet<u64>) {
        let (object, verb, reason) = (change.target.to_string(), change.verb(), &change.reason);
        if rehearsed.len() >= MOST_REMEMBERED_IN_DRY_RUN {
            rehearsed.clear();
        }
        if rehearsed.insert(rehearsed.hasher().hash_one((
            &object,
            &change.target.uid,
            verb,
            reason,
        ))) {
            self.count(change);
            info!(controller = self.controller, object, reason, "would {verb}");
        }
    }

    fn count(&self, change: &Change) {
        let dry_run = if self.is_dry_run() { "true" } else { "false" };
        let labels = [self.controller, change.verb(), change.target.resource.plural, dry_run];
        self.shared.metrics.changes.with_label_values(&labels).inc();
    }

    fn record(&self, event: Event) {
        let Some(occurrence) = self.shared.recorder.admit(&event) else { return };
        if event.warning {
            let Event { about, reason, message, .. } = &event;
            warn!(controller = self.controller, object = about.to_string(), reason, "{message}");
            self.shared.metrics.warnings.with_label_values(&[self.controller, reason]).inc();
        }
        if !self.is_dry_run() {
            self.shared.recorder.send(event, occurrence, self.controller, self.guard.clone());
        }
    }
}

fn request(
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
