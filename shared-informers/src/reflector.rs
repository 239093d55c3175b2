//! Keeps one store current: list, watch, and list again when the watch cannot be resumed.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use http::Method;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, info, warn};

use crate::{
    Api, ApiError, Decoder, Record, Resource, Scope, Store, StoreState, Text,
    api::{Status, check_object_size, next_data},
    resource::escaped,
    wire::{EventKind, Identity, WatchEvent},
};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();
/// Asking for a missing CRD or permission costs the server next to nothing.
const LONGEST_WAIT_WHILE_BLOCKED: Duration = Duration::from_secs(3);
/// Only a watch that lasted this long resets the backoff, so that list-then-fail cannot spin.
const HEALTHY_WATCH: Duration = Duration::from_secs(10);
/// The server is asked to end a watch after one to one and a half times this. One that is still open
/// a fifth later has gone silent.
const WATCH_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Reflector<R> {
    api: Api,
    resource: &'static Resource,
    name: String,
    scope: Scope,
    store: Store<R>,
    decoder: Decoder,
    served_version: &'static str,
    /// Where the next watch starts. `None` calls for a list.
    resume_at: Option<Text>,
}

impl<R: Record> Reflector<R> {
    pub(crate) fn new(
        api: Api,
        resource: &'static Resource,
        scope: Scope,
        store: Store<R>,
    ) -> Self {
        Self {
            api,
            resource,
            name: resource.qualified_name(),
            scope,
            store,
            decoder: Decoder::new(resource),
            served_version: resource.version,
            resume_at: None,
        }
    }

    pub(crate) async fn run(mut self) {
        self.api.metrics.undecodable.with_label_values(&[&self.name]);
        let mut backoff = BACKOFF.build();
        loop {
            let (outcome, watched_for) = match self.resume_at.clone() {
                None => match self.list().await {
                    Ok(()) => continue,
                    failure => (failure, Duration::ZERO),
                },
                Some(version) => {
                    let started = Instant::now();
                    (self.watch(&version).await, started.elapsed())
                }
            };
            if watched_for >= HEALTHY_WATCH {
                backoff = BACKOFF.build();
                if outcome.is_ok() {
                    continue;
                }
            }
            let mut delay = backoff.next().unwrap_or(HEALTHY_WATCH);
            self.store.clock().lock().broke();
            if let Err(error) = outcome {
                if self.report(&error) {
                    delay = delay.min(LONGEST_WAIT_WHILE_BLOCKED);
                }
                delay = delay.max(error.retry_after().unwrap_or_default());
            }
            sleep(delay).await;
        }
    }

    async fn list(&mut self) -> Result<(), ApiError> {
        let mut listed = self.list_version(self.resource.version).await;
        if let Some(older) = self.resource.older_version
            && listed.as_ref().is_err_and(|error| error.code() == Some(404))
        {
            listed = self.list_version(older).await;
        }
        self.resume_at = Some(listed?.into());
        self.store.finish_list();
        self.api.metrics.lists.with_label_values(&[&self.name]).inc();
        self.publish_size();
        debug!(resource = self.name, objects = self.store.len(), "listed");
        Ok(())
    }

    async fn list_version(&mut self, version: &'static str) -> Result<String, ApiError> {
        self.served_version = version;
        self.store.begin_list();
        let query = self.resource.query(version, &self.scope);
        self.api.clone().list_pages(&query, |json| drop(self.accept(json))).await
    }

    async fn watch(&mut self, from: &str) -> Result<(), ApiError> {
        let lifetime = WATCH_TIME.mul_f64(1.0 + fastrand::f64() / 2.0);
        let deadline = Instant::now() + lifetime + WATCH_TIME / 5;
        let path = format!(
            "{}watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            self.resource.query(self.served_version, &self.scope),
            lifetime.as_secs(),
            escaped(from),
        );
        timeout_at(deadline, self.follow(&path)).await.unwrap_or(Err(ApiError::Timeout))
    }

    async fn follow(&mut self, path: &str) -> Result<(), ApiError> {
        let response = self.api.open(Method::GET, path, "application/json", Vec::new()).await?;
        // Not before now: a role that may list but not watch would flap between the two states.
        let was_troubled = self.store.status().state() != StoreState::Syncing(None);
        self.store.clock().lock().heard();
        if self.store.set_state(StoreState::Current) && was_troubled {
            info!(resource = self.name, "watching");
        }

        let mut body = response.into_body();
        let mut partial_line = Vec::new();
        while let Some(data) = next_data(&mut body).await? {
            self.store.clock().lock().heard();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                partial_line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    self.handle(&partial_line)?;
                    partial_line.clear();
                }
            }
            check_object_size(partial_line.len())?;
            self.publish_size();
        }
        Ok(())
    }

    fn handle(&mut self, line: &[u8]) -> Result<(), ApiError> {
        let event: WatchEvent<'_> = serde_json::from_slice(line)?;
        let json = event.object.get().as_bytes();
        self.resume_at = match event.kind {
            EventKind::Added | EventKind::Modified => self.accept(json).or(self.resume_at.take()),
            EventKind::Deleted => {
                let identity = Identity::of(json)?;
                self.store.remove(&identity.key());
                Some(identity.resource_version)
            }
            EventKind::Bookmark => Some(Identity::of(json)?.resource_version),
            EventKind::Error => {
                let Status { code, message } = serde_json::from_slice(json)?;
                // Whatever the server cannot send from this version, it will not send next time.
                self.resume_at.take_if(|_| code != 429);
                return Err(ApiError::Status { code, message, retry_after: None });
            }
        };
        Ok(())
    }

    /// Stores an object, or reports and skips it. Returns its resource version.
    fn accept(&mut self, json: &[u8]) -> Option<Text> {
        match R::decode(json, &mut self.decoder) {
            Ok(record) => {
                let version = record.meta().resource_version.clone();
                self.store.insert(record);
                Some(version)
            }
            Err(error) => {
                let identity = Identity::of(json).ok();
                let key = identity.as_ref().map(Identity::key);
                let object = key.as_ref().map(ToString::to_string);
                warn!(
                    resource = self.name,
                    object,
                    %error,
                    "skipping an object that cannot be read",
                );
                self.api.metrics.undecodable.with_label_values(&[&self.name]).inc();
                key.inspect(|key| self.store.keep(key));
                identity.map(|identity| identity.resource_version)
            }
        }
    }

    /// Sets the store's state after a failure, and returns whether it is blocked.
    fn report(&mut self, error: &ApiError) -> bool {
        if matches!(error, ApiError::Decode(_)) || matches!(error.code(), Some(404 | 410)) {
            self.resume_at = None;
        }
        let reason = format!("cannot follow {}: {error}", self.name);
        let state = match (error.code(), self.store.status().state()) {
            (Some(404), _) => {
                StoreState::Blocked(format!("the CRD {} is not installed", self.name))
            }
            (Some(403), _) => StoreState::Blocked(reason),
            (_, StoreState::Current | StoreState::Interrupted(_)) => {
                StoreState::Interrupted(reason)
            }
            (_, blocked @ StoreState::Blocked(_)) => blocked,
            (_, StoreState::Syncing(_)) => StoreState::Syncing(Some(reason)),
        };
        let blocked = matches!(state, StoreState::Blocked(_));
        // Whoever waits for a blocked store says so, and an expired version is routine.
        if self.store.set_state(state) && !blocked && error.code() != Some(410) {
            warn!(resource = self.name, %error, "cannot list or watch; retrying");
        }
        blocked
    }

    fn publish_size(&self) {
        self.api.metrics.objects.with_label_values(&[&self.name]).set(self.store.len() as i64);
    }
}
