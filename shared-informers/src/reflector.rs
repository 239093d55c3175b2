//! Keeps one store current: list, watch, and list again when the watch cannot be resumed.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use http::Request;
use prometheus::IntGauge;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, info, warn};

use crate::{
    Api, ApiError, DecodeError, Decoder, Record, Resource, Scope, Store, StoreState, Text,
    api::{check_object_size, next_data},
    list::Age,
    resource::escaped,
    wire::{Event, EventReader, Format, Identity, Status},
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
    format: Format,
    size: IntGauge,
    /// The newest resource version seen. The next watch starts there, and no list is older.
    position: Option<Text>,
    must_list: bool,
    /// Whether the next list must come in pages from etcd, because the server's cache failed.
    avoid_cache: bool,
}

impl<R: Record> Reflector<R> {
    pub(crate) fn new(
        api: Api,
        resource: &'static Resource,
        scope: Scope,
        store: Store<R>,
    ) -> Self {
        let name = resource.qualified_name();
        Self {
            size: api.metrics.objects.with_label_values(&[&name]),
            api,
            resource,
            name,
            scope,
            store,
            decoder: Decoder::new(resource),
            served_version: resource.version,
            format: Format::best_for::<R>(),
            position: None,
            must_list: true,
            avoid_cache: false,
        }
    }

    pub(crate) async fn run(mut self) {
        self.api.metrics.undecodable.with_label_values(&[&self.name]);
        let mut backoff = BACKOFF.build();
        loop {
            let (outcome, watched_for) = match self.position.clone().filter(|_| !self.must_list) {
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
        self.position = Some(listed?.into());
        (self.must_list, self.avoid_cache) = (false, false);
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
        let (api, position, wanted) = (self.api.clone(), self.position.clone(), self.format);
        let age = match &position {
            _ if self.avoid_cache => Age::Latest,
            Some(position) => Age::NotOlderThan(position),
            None => Age::Any,
        };
        let (mut has_begun, mut accepted) = (false, Ok(None));
        let visit = |format, object: &[u8]| {
            has_begun = true;
            if accepted.is_ok() {
                accepted = self.accept(format, object);
            }
        };
        let listed = api.list_pages(&query, age, wanted, visit).await;
        if let Err(error) = &listed {
            // One answer may be too long for the link, and a restored etcd has no such version.
            self.avoid_cache |= has_begun
                || matches!(error, ApiError::Timeout)
                || matches!(error.code(), Some(410 | 504));
        }
        accepted?;
        listed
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
        let (format, mut body) = self.api.stream(Request::get(path), self.format).await?;
        // Not before now: a role that may list but not watch would flap between the two states.
        let was_troubled = self.store.status().state() != StoreState::Syncing(None);
        self.store.clock().lock().heard();
        if self.store.set_state(StoreState::Current) && was_troubled {
            info!(resource = self.name, "watching");
        }

        let mut events = EventReader::new(format);
        while let Some(data) = next_data(&mut body).await? {
            self.store.clock().lock().heard();
            events.feed(&data);
            while let Some(event) = events.next()? {
                self.handle(format, event)?;
            }
            check_object_size(events.pending())?;
            self.publish_size();
        }
        Ok(())
    }

    fn handle(&mut self, format: Format, event: Event) -> Result<(), ApiError> {
        let version = match event {
            Event::Changed(object) => self.accept(format, &object)?,
            Event::Deleted(object) => {
                let identity = Identity::of(format, &object)?;
                self.store.remove(&identity.key());
                Some(identity.resource_version.into())
            }
            Event::Bookmark(object) => Some(Identity::of(format, &object)?.resource_version.into()),
            Event::Error(status) => {
                let Status { code, message } = format.parse(&status)?;
                // Whatever the server cannot send from this version, it will not send next time.
                self.must_list = code != 429;
                let code = code.try_into().unwrap_or_default();
                return Err(ApiError::Status { code, message, retry_after: None });
            }
        };
        self.position = version.or(self.position.take());
        Ok(())
    }

    /// Stores an object, or reports and skips it. Returns its resource version.
    fn accept(&mut self, format: Format, object: &[u8]) -> Result<Option<Text>, DecodeError> {
        let error = match format.record::<R>(object, &mut self.decoder) {
            Ok(record) => {
                let version = record.meta().resource_version.clone();
                self.store.insert(record);
                return Ok(Some(version));
            }
            Err(error) => error,
        };
        let identity = Identity::of(format, object).ok();
        let key = identity.as_ref().map(Identity::key);
        let object = key.as_ref().map(ToString::to_string);
        if format == Format::Protobuf {
            // A string there can be any bytes, which the server mends only for JSON.
            warn!(resource = self.name, object, %error, "changing from protobuf to JSON");
            self.format = Format::Json;
            return Err(error);
        }
        warn!(resource = self.name, object, %error, "skipping an object that cannot be read");
        self.api.metrics.undecodable.with_label_values(&[&self.name]).inc();
        key.inspect(|key| self.store.keep(key));
        Ok(identity.map(|identity| identity.resource_version.into()))
    }

    /// Sets the store's state after a failure, and returns whether it is blocked.
    fn report(&mut self, error: &ApiError) -> bool {
        if matches!(error, ApiError::Decode(_)) || matches!(error.code(), Some(404 | 410)) {
            self.must_list = true;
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
        self.size.set(self.store.len() as i64);
    }
}
