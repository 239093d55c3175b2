//! Keeps one store current: list, watch, and list again when the watch cannot be resumed or trusted.

use std::{collections::HashMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use http::Request;
use prometheus::IntGauge;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{debug, info, warn};

use crate::{
    Api, ApiError, DecodeError, Decoder, ObjectKey, Record, Resource, Scope, Store, StoreState,
    Text,
    api::{REQUEST_TIMEOUT, check_object_size, next_data},
    freshness::{Drift, Freshness, Sample, is_older},
    list::{PAGE_SIZE, Read},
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
/// A sample costs little too, and nothing is followed without one.
const LONGEST_WAIT_FOR_A_SAMPLE: Duration = Duration::from_secs(2);
/// Only a watch that lasted this long resets the backoff, so that list-then-fail cannot spin.
const HEALTHY_WATCH: Duration = Duration::from_secs(10);
/// The server is asked to end a watch after this and up to a quarter more. One that is still open
/// another quarter later has gone silent. Drift shows within two watches.
const WATCH_TIME: Duration = Duration::from_secs(20);
/// An API server that has lost etcd leaves a sample unanswered. One that is only slow gets this much
/// more time than its last attempt took.
const SAMPLE_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Drift(#[from] Drift),
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        Self::Api(error.into())
    }
}

pub(crate) struct Reflector<R> {
    /// It has one connection, so behind a balancer a sample tests the server that is then watched.
    api: Api,
    resource: &'static Resource,
    name: String,
    scope: Scope,
    store: Store<R>,
    decoder: Decoder,
    served_version: &'static str,
    format: Format,
    size: IntGauge,
    stale: IntGauge,
    /// The newest resource version seen. The next watch starts there, and no list is older.
    position: Option<Text>,
    must_list: bool,
    /// Whether the next list must come in pages, because one long answer failed.
    must_page: bool,
    freshness: Freshness,
    sample_time: Duration,
    /// The versions of the objects that were skipped, which a sample still shows.
    unreadable: HashMap<ObjectKey, Text>,
}

impl<R: Record> Reflector<R> {
    pub(crate) fn new(
        api: Api,
        resource: &'static Resource,
        scope: Scope,
        store: Store<R>,
    ) -> Self {
        let name = resource.qualified_name();
        api.metrics.undecodable.with_label_values(&[&name]);
        for drift in [Drift::Behind, Drift::Ahead] {
            api.metrics.drifts.with_label_values(&[&name, drift.label()]);
        }
        Self {
            size: api.metrics.objects.with_label_values(&[&name]),
            stale: api.metrics.stale.with_label_values(&[&name]),
            api: api.with_own_connections(),
            resource,
            name,
            scope,
            store,
            decoder: Decoder::new(resource),
            served_version: resource.version,
            format: Format::best_for::<R>(),
            position: None,
            must_list: true,
            must_page: false,
            freshness: Freshness::default(),
            sample_time: SAMPLE_TIME,
            unreadable: HashMap::new(),
        }
    }

    pub(crate) async fn run(mut self) {
        let mut backoff = BACKOFF.build();
        loop {
            let mut watched_for = Duration::ZERO;
            let sample = self.sample_until_answered().await;
            let outcome = match self.position.clone() {
                Some(position) if is_older(&sample.version, &position) => Err(Drift::Ahead.into()),
                Some(position) if !self.must_list => {
                    let started = Instant::now();
                    let outcome = self.watch(&position, sample).await;
                    watched_for = started.elapsed();
                    outcome
                }
                _ => match self.list(&sample).await {
                    Ok(()) => continue,
                    // The cache of a quiet type may stand still, and an old etcd cannot move it on.
                    Err(error) if error.code() == Some(504) && self.fall_back_on_pages() => {
                        continue;
                    }
                    Err(error) => Err(error.into()),
                },
            };
            if watched_for >= HEALTHY_WATCH {
                backoff = BACKOFF.build();
                if outcome.is_ok() {
                    continue;
                }
            }
            self.pause(outcome.err(), &mut backoff).await;
        }
    }

    /// With a backoff of its own, or an overloaded server would take many times as long to list.
    async fn sample_until_answered(&mut self) -> Sample {
        let mut backoff = BACKOFF.with_max_delay(LONGEST_WAIT_FOR_A_SAMPLE).build();
        loop {
            match self.sample().await {
                Ok(sample) => return sample,
                Err(error) => self.pause(Some(error.into()), &mut backoff).await,
            }
        }
    }

    async fn pause(&mut self, failure: Option<Failure>, backoff: &mut ExponentialBackoff) {
        let mut delay = backoff.next().unwrap_or(HEALTHY_WATCH);
        self.store.clock().lock().broke();
        if let Some(failure) = failure {
            self.prepare_retry(&failure);
            if self.report(&failure) {
                delay = delay.min(LONGEST_WAIT_WHILE_BLOCKED);
            }
            if let Failure::Api(error) = failure {
                delay = delay.max(error.retry_after().unwrap_or_default());
            }
        }
        sleep(delay).await;
    }

    async fn sample(&mut self) -> Result<Sample, ApiError> {
        let first_choice = if self.must_list { self.resource.version } else { self.served_version };
        let asked = Instant::now();
        let mut sample = self.sample_version(first_choice).await;
        if let Some(older) = self.resource.older_version.filter(|_| self.must_list)
            && sample.as_ref().is_err_and(|error| error.code() == Some(404))
        {
            sample = self.sample_version(older).await;
        }
        if matches!(sample, Ok(_) | Err(ApiError::Timeout)) {
            self.sample_time = REQUEST_TIMEOUT.min(asked.elapsed() + SAMPLE_TIME);
        }
        // A server that is down may return on a restored etcd, which soon passes our position.
        self.must_list |= match &sample {
            Err(ApiError::Connection(_) | ApiError::Status { code: 502 | 503, .. }) => true,
            // One slow answer is only load, which a list would add to.
            Err(ApiError::Timeout) => asked.elapsed() >= SAMPLE_TIME * 2,
            _ => false,
        };
        sample
    }

    async fn sample_version(&mut self, version: &'static str) -> Result<Sample, ApiError> {
        self.served_version = version;
        let query = self.resource.query(version, &self.scope);
        let sample = timeout(self.sample_time, self.api.sample(&query, self.format)).await;
        sample.unwrap_or(Err(ApiError::Timeout))
    }

    async fn list(&mut self, sample: &Sample) -> Result<(), ApiError> {
        let query = self.resource.query(self.served_version, &self.scope);
        let (api, position, wanted) = (self.api.clone(), self.position.clone(), self.format);
        let read = match sample.count {
            _ if self.must_page => Read::Paged,
            Some(..=PAGE_SIZE) => Read::Whole,
            _ => Read::NotOlderThan(position.as_ref().unwrap_or(&sample.version)),
        };
        self.store.begin_list();
        self.unreadable.clear();
        let (mut has_begun, mut accepted) = (false, Ok(None));
        let visit = |format, object: &[u8]| {
            has_begun = true;
            if accepted.is_ok() {
                accepted = self.accept(format, object);
            }
        };
        let listed = api.list_pages(&query, read, wanted, visit).await;
        if let Err(error) = &listed {
            // One answer may be too long for the link.
            self.must_page |=
                has_begun || matches!(error, ApiError::Timeout) || error.code() == Some(410);
        }
        accepted?;
        self.position = Some(listed?.into());
        (self.must_list, self.must_page) = (false, false);
        self.freshness.listed();
        self.store.finish_list();
        self.api.metrics.lists.with_label_values(&[&self.name]).inc();
        self.publish_size();
        debug!(resource = self.name, objects = self.store.len(), "listed");
        Ok(())
    }

    /// Returns whether that is a change.
    fn fall_back_on_pages(&mut self) -> bool {
        !std::mem::replace(&mut self.must_page, true)
    }

    async fn watch(&mut self, from: &str, sample: Sample) -> Result<(), Failure> {
        let stored = |key: &ObjectKey| Some(self.store.get(key)?.meta().resource_version.clone());
        let left_out = self.unreadable.keys().filter(|key| stored(key).is_none()).count();
        self.freshness.compare(sample, from, self.store.len() + left_out, |key| {
            self.unreadable.get(key).cloned().or_else(|| stored(key))
        })?;

        let (started, lifetime) = (Instant::now(), WATCH_TIME.mul_f64(1.0 + fastrand::f64() / 4.0));
        let path = format!(
            "{}watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            self.resource.query(self.served_version, &self.scope),
            lifetime.as_secs(),
            escaped(from),
        );
        let followed = timeout_at(started + lifetime + WATCH_TIME / 4, self.follow(&path)).await;
        // The silence may have hidden a restore too.
        self.must_list |= followed.is_err();
        followed.map_err(|_| ApiError::Timeout)??;
        if started.elapsed() >= HEALTHY_WATCH {
            self.freshness.watched()?;
        }
        Ok(())
    }

    async fn follow(&mut self, path: &str) -> Result<(), Failure> {
        let (format, mut body) = self.api.stream(Request::get(path), self.format).await?;
        let (mut events, mut is_current) = (EventReader::new(format), false);
        loop {
            self.store.clock().lock().heard();
            // Not before the watch is open: a role that may list but not watch would flap.
            if !is_current && self.freshness.is_in_step() {
                is_current = true;
                let was_troubled = self.store.status().state() != StoreState::Syncing(None);
                if self.set_state(StoreState::Current) && was_troubled {
                    info!(resource = self.name, "watching");
                }
            }
            let Some(data) = next_data(&mut body).await? else { return Ok(()) };
            events.feed(&data);
            while let Some(event) = events.next()? {
                self.handle(format, event)?;
            }
            check_object_size(events.pending())?;
            self.publish_size();
        }
    }

    fn handle(&mut self, format: Format, event: Event) -> Result<(), Failure> {
        let version = match event {
            Event::Changed(object) => self.accept(format, &object)?,
            Event::Deleted(object) => {
                let identity = Identity::of(format, &object)?;
                self.store.remove(&identity.key());
                self.unreadable.remove(&identity.key());
                Some(identity.resource_version.into())
            }
            Event::Bookmark(object) => {
                let version = Identity::of(format, &object)?.resource_version;
                // A cache that is behind us marks its own place.
                if !self.position.as_ref().is_some_and(|position| is_older(&version, position)) {
                    self.position = Some(version.into());
                }
                return Ok(());
            }
            Event::Error(status) => {
                let Status { code, message } = format.parse(&status)?;
                // Whatever the server cannot send from this version, it will not send next time.
                self.must_list = code != 429;
                let code = code.try_into().unwrap_or_default();
                return Err(ApiError::Status { code, message, retry_after: None }.into());
            }
        };
        if let Some(version) = version {
            self.freshness.changed(&version)?;
            self.position = Some(version);
        }
        Ok(())
    }

    /// Stores an object, or reports and skips it. Returns its resource version.
    fn accept(&mut self, format: Format, object: &[u8]) -> Result<Option<Text>, DecodeError> {
        let error = match format.record::<R>(object, &mut self.decoder) {
            Ok(record) => {
                let version = record.meta().resource_version.clone();
                self.unreadable.remove(&record.meta().key);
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
        let Some((key, identity)) = key.zip(identity) else { return Ok(None) };
        let version = Text::from(identity.resource_version);
        self.store.keep(&key);
        self.unreadable.insert(key, version.clone());
        Ok(Some(version))
    }

    fn prepare_retry(&mut self, failure: &Failure) {
        match failure {
            Failure::Drift(drift) => {
                self.api.metrics.drifts.with_label_values(&[&self.name, drift.label()]).inc();
                (self.position, self.must_list) = (None, true);
                self.freshness.drifted();
                self.api = self.api.with_own_connections();
            }
            Failure::Api(ApiError::Decode(_) | ApiError::Status { code: 404 | 410, .. }) => {
                self.must_list = true;
            }
            // A balancer may give a new connection to a better server.
            Failure::Api(ApiError::Status { code: 500.., .. }) => {
                self.api = self.api.with_own_connections();
            }
            Failure::Api(_) => {}
        }
    }

    /// Sets the store's state after a failure, and returns whether it is blocked.
    fn report(&self, error: &Failure) -> bool {
        let code = if let Failure::Api(error) = error { error.code() } else { None };
        let reason = format!("cannot follow {}: {error}", self.name);
        let state = match (code, self.store.status().state()) {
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
        if self.set_state(state) && !blocked && code != Some(410) {
            warn!(resource = self.name, %error, "cannot list or watch; retrying");
        }
        blocked
    }

    /// Returns whether that was a change.
    fn set_state(&self, state: StoreState) -> bool {
        // Up and down, since two stores of one type share the gauge.
        let is_stale = |state: &StoreState| i64::from(matches!(state, StoreState::Interrupted(_)));
        self.stale.add(is_stale(&state) - is_stale(&self.store.status().state()));
        self.store.set_state(state)
    }

    fn publish_size(&self) {
        self.size.set(self.store.len() as i64);
    }
}
