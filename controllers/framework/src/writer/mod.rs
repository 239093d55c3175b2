//! Applies plans. It alone knows about dry runs, conflicts, throttling and Events.

mod change_log;
mod receipt;
mod request;
mod versions;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use shared_informers::{Api, ApiError, Informers, Text};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};
use tracing::warn;

pub(crate) use self::change_log::ChangeLog;
pub use self::receipt::{Receipt, WriteError};
use self::{change_log::AlreadyLogged, receipt::Failure, request::request, versions::History};
use crate::{
    Change, LeaseGuard, Outcome, Plan,
    events::Recorder,
    gate::Gate,
    metrics::Metrics,
    plan::{Action, Event},
};

/// The name under which the API server records our fields in `managedFields`.
pub const FIELD_MANAGER: &str = "controller-manager";
/// Per controller, so that one whose writes hang holds no other up. Each takes a connection.
const MOST_WRITES_AT_ONCE: usize = 16;
/// Events expire after an hour, and the problem may well outlast that.
const REPEAT_WARNINGS_AFTER: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Shared {
    pub(crate) api: Api,
    informers: Informers,
    recorder: Recorder,
    pub(crate) metrics: Metrics,
    dry_run: Option<AlreadyLogged>,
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
        let dry_run = dry_run.then(AlreadyLogged::default);
        Self { api, informers, recorder, metrics, dry_run, quiet_until: Mutex::new(Instant::now()) }
    }
}

/// One controller's way to change the cluster.
pub struct Writer {
    shared: Arc<Shared>,
    /// What changes are sent on. The writer checks the Lease and logs them itself.
    sender: Api,
    gated: Api,
    log: ChangeLog,
    controller: &'static str,
    guard: LeaseGuard,
    slots: Semaphore,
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
    pub(crate) fn new(
        shared: Arc<Shared>,
        api: Api,
        controller: &'static str,
        guard: LeaseGuard,
    ) -> Self {
        let (changes, dry_run) = (shared.metrics.changes.clone(), shared.dry_run.clone());
        let log = ChangeLog { controller, changes, dry_run };
        let slots = Semaphore::new(MOST_WRITES_AT_ONCE);
        let gated = api.with_interceptor(Gate { guard: guard.clone(), log: log.clone() });
        Self { shared, sender: api, gated, log, controller, guard, slots }
    }

    /// The client, mainly for reading objects live before a deletion. A write through it fails once
    /// the Lease is lost, and a dry run logs it and answers it locally.
    pub fn api(&self) -> &Api {
        &self.gated
    }

    /// A kube-rs client under the same rules and rate limit as [`Self::api`].
    pub fn client(&self) -> kube::Client {
        self.gated.kube_client()
    }

    /// Whether changes are only logged.
    pub fn is_dry_run(&self) -> bool {
        self.log.is_dry_run()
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
        plan.warnings.drain(..).for_each(|warning| self.record(warning));
        if self.is_dry_run() {
            plan.changes().for_each(|change| self.log(change));
            return Ok(plan.recheck);
        }

        let mut history = History::default();
        let mut result = Ok(());
        for stage in plan.stages {
            result = self.apply_stage(stage, &mut history, receipt).await;
            if result.is_err() {
                break;
            }
        }
        history.wait_for(&self.shared.informers).await;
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
                Err(failure) => receipt.note_failure(change.key(), failure, &mut result),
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
        stage.iter_mut().for_each(|change| history.update(&mut change.target));
        let writes = stream::iter(stage).map(|change| async { (self.make(&change).await, change) });
        let mut writes = writes.buffer_unordered(MOST_WRITES_AT_ONCE);
        let mut result = Ok(());
        while let Some((written, Change { target, .. })) = writes.next().await {
            match written {
                Ok(version) => {
                    receipt.written.insert(target.key.clone());
                    history.note_written(&target, version);
                }
                Err(failure) => {
                    if matches!(failure, Failure::Other(WriteError::Outdated)) {
                        history.note_outdated(&target);
                    }
                    receipt.note_failure(&target.key, failure, &mut result);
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
        let api = self.sender.take_turn().await;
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
        self.log(change);
        let Change { target, reason, .. } = change;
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

    fn log(&self, change: &Change) {
        let Change { target, reason, .. } = change;
        let (plural, object) = (target.resource.plural, target.to_string());
        self.log.record(change.verb(), plural, &object, target.uid.as_deref(), reason);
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
