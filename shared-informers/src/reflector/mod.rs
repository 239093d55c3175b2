//! The reflector, which keeps the stores of one type and scope up to date. It lists, watches, and
//! relists when the watch cannot be resumed or trusted.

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
    api::next_data,
    factory::Watch,
    list::{PAGE_SIZE, Read},
    resource::escaped,
    wire::{Event, EventReader, Format, Identity, Status, check_object_size},
};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();
/// Retries stay frequent while a CRD or permission is missing, since they cost the server very
/// little.
const LONGEST_WAIT_WHILE_BLOCKED: Duration = Duration::from_secs(3);
/// Samples are also retried quickly, since they are cheap and no list or watch starts without one.
const LONGEST_WAIT_FOR_A_SAMPLE: Duration = Duration::from_secs(2);
/// Only a watch that lasted this long resets the backoff. Otherwise, a list that succeeds and a
/// watch that fails could repeat in a tight loop.
const HEALTHY_WATCH: Duration = Duration::from_secs(10);
/// The timeout of a watch, before up to 25 % of jitter is added. Drift is detected within two
/// watches.
const WATCH_TIME: Duration = Duration::from_secs(20);
/// A watch counts as dead if it is past its timeout and has delivered nothing for this long.
const SILENCE: Duration = Duration::from_secs(5);
/// How often interned values that no record uses are freed.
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
    /// A client with a single connection, so that behind a load balancer a sample tests the same
    /// server as the watch that follows it.
    api: Api,
    name: String,
    feeds: Feeds,
    sampler: Sampler,
    freshness: Freshness,
    /// The newest resource version seen. The next watch starts there, and no list is older.
    position: Option<Text>,
    must_list: bool,
    /// The page size for the next list, if it must be paginated because a larger response failed.
    page_size: Option<usize>,
    tidy: Interval,
}

impl Reflector {
    pub(crate) fn new(api: &Api, watch: Watch) -> Self {
        let name = watch.resource.qualified_name();
        for drift in [Drift::Behind, Drift::Ahead] {
            api.metrics.drifts.with_label_values(&[&name, drift.label()]);
        }
        // All reflectors start together, so their timers fire together and share one wake-up.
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
                    // With an old etcd, the watch cache of a quiet type may never reach the
                    // requested version.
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

    /// Retries with a separate, shorter backoff. With the main backoff, listing from an overloaded
    /// server would take many times as long.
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

    /// Lists into the stores. If the link turns slow, returns `Ok` with `must_list` still set, so
    /// that the list restarts with gzip.
    async fn list(&mut self, sample: &Sample) -> Result<(), ApiError> {
        // Stop the watch clock, since no watch is open during a list even if nothing has failed.
        self.feeds.progress.clock.lock().broke();
        if *self.feeds.state() == StoreState::Current {
            self.feeds.set_state(StoreState::Interrupted(format!("listing {} again", self.name)));
        }
        self.feeds.gates.before_list().await;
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
                accepted = self.feeds.add(format, object);
            }
        };
        let listed = self.api.link.unless_slowed(self.api.list_pages(&query, read, visit)).await;
        let Some(listed) = listed else { return Ok(()) };
        self.page_size = match (&listed, self.page_size) {
            // On this link, a page of this size may take longer than the server allows.
            (Err(ApiError::Connection(_) | ApiError::Decode(_)), Some(size)) if has_begun => {
                Some(SMALLEST_PAGE.max(size / 5))
            }
            // The continue token expired, and would expire again with pages this small.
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

    /// Makes the next list paginated. Returns `false` if it already was.
    fn fall_back_on_pages(&mut self) -> bool {
        let is_change = self.page_size.is_none();
        self.page_size.get_or_insert(PAGE_SIZE);
        is_change
    }

    async fn watch(&mut self, from: &str, sample: Sample) -> Result<(), Failure> {
        let lacks_a_change = self.feeds.lack_a_change(&sample, from);
        self.freshness.compare(sample, from, lacks_a_change, |key| self.feeds.version_of(key))?;
        let started = Instant::now();
        let followed = self.follow(from).await;
        // etcd may have been restored while the watch was silent.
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
        // On a slow link, data that the server sent before the timeout can arrive long after it.
        let (end, patience) = (Instant::now() + lifetime, self.api.link.patience(SILENCE));
        let deadline = || end.max(Instant::now()) + patience;
        let opened = timeout_at(deadline(), self.api.stream(request)).await;
        let (format, mut body) = opened.map_err(|_| ApiError::Timeout)??;
        let (mut events, mut is_current) = (EventReader::new(format), false);
        // Reuse one timer, which is cheaper than creating a timer for every event.
        let mut silence = pin!(sleep_until(deadline()));
        let mut gate_opened = pin!(self.feeds.gates.any_opened());
        loop {
            self.feeds.progress.clock.lock().heard();
            // Report `Current` only once the watch is open. Otherwise the state would flap under a
            // role that may list but not watch.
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
                    () = &mut gate_opened => {
                        info!(resource = self.name, "listing again, since a controller now needs more objects");
                        self.must_list = true;
                        return Ok(());
                    }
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
            Event::Added(object) => self.feeds.add(format, &object)?,
            Event::Changed(object) => self.feeds.accept(format, &object)?,
            Event::Deleted(object) => {
                let identity = Identity::of(format, &object)?;
                self.feeds.remove(&identity.key());
                Some(identity.resource_version.into())
            }
            Event::Bookmark(object) => {
                let version = Identity::of(format, &object)?.resource_version;
                // A lagging watch cache sends bookmarks with its own, older version. Ignore those.
                if !self.position.as_ref().is_some_and(|position| is_older(&version, position)) {
                    self.position = Some(version.into());
                }
                return Ok(());
            }
            Event::Error(status) => {
                let Status { code, message } = format.parse(&status)?;
                // Unless the server is only overloaded, a watch from this version would fail again.
                self.must_list = code != 429;
                let code = code.try_into().unwrap_or_default();
                return Err(ApiError::Status { code, message, retry_after: None }.into());
            }
        };
        if let Some(version) = version {
            // On a slow link, a relist would take long and cause another backlog, so keep watching.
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
            // A load balancer may route a new connection to a healthy server.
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
        // A blocked store is reported by the code that waits for it, and an expired version is
        // routine.
        if self.feeds.set_state(state) && !blocked && code != Some(410) {
            warn!(resource = self.name, %error, "cannot list or watch; retrying");
        }
        blocked
    }
}
