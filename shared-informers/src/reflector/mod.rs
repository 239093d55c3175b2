//! Keeps the stores of one type and scope current: list, watch, and list again when the watch cannot
//! be resumed or trusted.

mod feeds;
mod freshness;
mod sampler;
#[cfg(test)]
mod tests;

use std::{pin::pin, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{
    Instant, Interval, MissedTickBehavior, interval, sleep, sleep_until, timeout_at,
};
use tracing::{debug, info, warn};

use self::{
    feeds::Feeds,
    freshness::{Drift, Freshness, Sample, is_older},
    sampler::Sampler,
};
use crate::{
    Api, ApiError, DecodeError, StoreState, Text,
    api::{check_object_size, next_data},
    factory::Watch,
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
/// The server is asked to end a watch after this and up to a quarter more. Drift shows within two
/// watches.
const WATCH_TIME: Duration = Duration::from_secs(20);
/// A watch that is past its time, and has brought nothing for this long, has gone silent.
const SILENCE: Duration = Duration::from_secs(5);
/// How often shared values that no record has any more are freed.
const TIDY_EVERY: Duration = Duration::from_secs(5);
const SMALLEST_PAGE: usize = 4;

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

pub(crate) struct Reflector {
    /// It has one connection, so behind a balancer a sample tests the server that is then watched.
    api: Api,
    name: String,
    feeds: Feeds,
    sampler: Sampler,
    freshness: Freshness,
    /// The newest resource version seen. The next watch starts there, and no list is older.
    position: Option<Text>,
    must_list: bool,
    /// The size of the next list's pages, if it must have pages because a longer answer failed.
    page_size: Option<usize>,
    tidy: Interval,
}

impl Reflector {
    pub(crate) fn new(api: &Api, watch: Watch) -> Self {
        let name = watch.resource.qualified_name();
        for drift in [Drift::Behind, Drift::Ahead] {
            api.metrics.drifts.with_label_values(&[&name, drift.label()]);
        }
        // All reflectors start together, and so they keep waking together.
        let mut tidy = interval(TIDY_EVERY);
        tidy.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self {
            api: api.with_own_connections(),
            name,
            sampler: Sampler::new(watch.resource, watch.scope.clone()),
            feeds: Feeds::new(watch, &api.metrics),
            freshness: Freshness::default(),
            position: None,
            must_list: true,
            page_size: None,
            tidy,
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
            match self.sampler.take(&self.api, &self.feeds, &mut self.must_list).await {
                Ok(sample) => return sample,
                Err(error) => self.pause(Some(error.into()), &mut backoff).await,
            }
        }
    }

    async fn pause(&mut self, failure: Option<Failure>, backoff: &mut ExponentialBackoff) {
        let mut delay = backoff.next().unwrap_or(HEALTHY_WATCH);
        self.feeds.progress.clock.lock().broke();
        self.feeds.tidy();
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

    /// Leaves `must_list` set if it is better to start over.
    async fn list(&mut self, sample: &Sample) -> Result<(), ApiError> {
        // No watch is open during a list, even if no failure came just before it.
        self.feeds.progress.clock.lock().broke();
        if *self.feeds.state() == StoreState::Current {
            self.feeds.set_state(StoreState::Interrupted(format!("listing {} again", self.name)));
        }
        let query = self.sampler.query(&self.feeds.selector, self.feeds.encoding);
        let read = match (self.page_size, sample.count) {
            (Some(size), _) => Read::Paged(size),
            (_, Some(..=PAGE_SIZE)) => Read::Whole,
            _ => Read::NotOlderThan(self.position.as_ref().unwrap_or(&sample.version)),
        };
        self.feeds.begin_list();
        let (mut has_begun, mut accepted) = (false, Ok(None));
        let visit = |format, object: &[u8]| {
            has_begun = true;
            if accepted.is_ok() {
                accepted = self.feeds.accept(format, object);
            }
        };
        let listed = self.api.link.unless_slowed(self.api.list_pages(&query, read, visit)).await;
        let Some(listed) = listed else { return Ok(()) };
        self.page_size = match (&listed, self.page_size) {
            // One answer may take longer on this link than the server allows.
            (Err(ApiError::Connection(_) | ApiError::Decode(_)), Some(size)) if has_begun => {
                Some(SMALLEST_PAGE.max(size / 5))
            }
            // The continue token has expired, and with pages this small it would again.
            (Err(ApiError::Status { code: 410, .. }), Some(size)) => Some(PAGE_SIZE.min(size * 5)),
            (Err(error), None)
                if has_begun || matches!(error, ApiError::Timeout) || error.code() == Some(410) =>
            {
                Some(PAGE_SIZE)
            }
            (_, size) => size,
        };
        accepted?;
        self.position = Some(listed?.into());
        (self.must_list, self.page_size) = (false, None);
        self.freshness.listed();
        self.feeds.finish_list();
        self.api.metrics.lists.with_label_values(&[&self.name]).inc();
        debug!(resource = self.name, "listed");
        Ok(())
    }

    /// Returns whether that is a change.
    fn fall_back_on_pages(&mut self) -> bool {
        let is_change = self.page_size.is_none();
        self.page_size.get_or_insert(PAGE_SIZE);
        is_change
    }

    async fn watch(&mut self, from: &str, sample: Sample) -> Result<(), Failure> {
        let differ_in_number = self.feeds.differ_in_number(&sample);
        self.freshness.compare(sample, from, differ_in_number, |key| self.feeds.version_of(key))?;
        let started = Instant::now();
        let followed = self.follow(from).await;
        // The silence may have hidden a restore too.
        self.must_list |= matches!(followed, Err(Failure::Api(ApiError::Timeout)));
        followed?;
        if started.elapsed() >= HEALTHY_WATCH {
            self.freshness.watched()?;
        }
        Ok(())
    }

    async fn follow(&mut self, from: &str) -> Result<(), Failure> {
        let lifetime = WATCH_TIME.mul_f64(1.0 + fastrand::f64() / 4.0);
        let request =
            self.sampler.query(&self.feeds.selector, self.feeds.encoding).watch(&format!(
                "allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                lifetime.as_secs(),
                escaped(from),
            ));
        // On a slow link, what the server sent in time may go on arriving for long.
        let (end, patience) = (Instant::now() + lifetime, self.api.link.patience(SILENCE));
        let deadline = || end.max(Instant::now()) + patience;
        let opened = timeout_at(deadline(), self.api.stream(request)).await;
        let (format, mut body) = opened.map_err(|_| ApiError::Timeout)??;
        let (mut events, mut is_current) = (EventReader::new(format), false);
        // One timer for the whole watch, since each event arrives on its own.
        let mut silence = pin!(sleep_until(deadline()));
        loop {
            self.feeds.progress.clock.lock().heard();
            // Not before the watch is open: a role that may list but not watch would flap.
            if !is_current && self.freshness.is_in_step() {
                is_current = true;
                let was_troubled = *self.feeds.state() != StoreState::Syncing(None);
                if self.feeds.set_state(StoreState::Current) && was_troubled {
                    info!(resource = self.name, "watching");
                }
            }
            silence.as_mut().reset(deadline());
            let data = loop {
                tokio::select! {
                    biased;
                    _ = self.tidy.tick() => self.feeds.tidy(),
                    data = next_data(&mut body) => break data?,
                    () = &mut silence => return Err(ApiError::Timeout.into()),
                }
            };
            let Some(data) = data else { return Ok(()) };
            events.feed(&data);
            while let Some(event) = events.next()? {
                self.handle(format, event)?;
            }
            check_object_size(events.pending())?;
            self.feeds.publish_size();
        }
    }

    fn handle(&mut self, format: Format, event: Event) -> Result<(), Failure> {
        let version = match event {
            Event::Changed(object) => self.feeds.accept(format, &object)?,
            Event::Deleted(object) => {
                let identity = Identity::of(format, &object)?;
                self.feeds.remove(&identity.key());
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
            // A new list would take long on a slow link, and leave another backlog.
            if self.api.link.is_slow() && self.freshness.excuse_if_late(&version) {
                self.report(&Drift::Behind.into());
            }
            self.freshness.changed(&version)?;
            self.position = Some(version);
        }
        Ok(())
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
    fn report(&mut self, error: &Failure) -> bool {
        let code = if let Failure::Api(error) = error { error.code() } else { None };
        let reason = format!("cannot follow {}: {error}", self.name);
        let state = match (code, self.feeds.state().clone()) {
            (Some(404), _) => {
                StoreState::Blocked(format!("the CRD {} is not installed", self.name))
            }
            (Some(403), _) => StoreState::Blocked(reason),
            // The server cannot select by one of the fields.
            (Some(400), _) if !self.feeds.selector.0.is_empty() => StoreState::Blocked(reason),
            (_, StoreState::Current | StoreState::Interrupted(_)) => {
                StoreState::Interrupted(reason)
            }
            (_, blocked @ StoreState::Blocked(_)) => blocked,
            _ => StoreState::Syncing(Some(reason)),
        };
        let blocked = matches!(state, StoreState::Blocked(_));
        // Whoever waits for a blocked store says so, and an expired version is routine.
        if self.feeds.set_state(state) && !blocked && code != Some(410) {
            warn!(resource = self.name, %error, "cannot list or watch; retrying");
        }
        blocked
    }
}
