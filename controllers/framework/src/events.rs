//! Sends Events in the background, with deduplication and a rate limit.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use shared_informers::{Api, ApiError, MERGE_PATCH, ObjectKey, Resource};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tracing::debug;

use crate::{LeaseGuard, plan::Event};

pub(crate) const EVENTS: Resource = Resource::new("", "v1", "Event", "events");

/// Within this window, an identical Event is not sent again, and an object gets at most
/// `MOST_PER_REASON_AND_WINDOW` Events with the same reason.
const WINDOW: Duration = Duration::from_secs(5 * 60);
const MOST_PER_REASON_AND_WINDOW: usize = 10;
/// The API server's default lifetime of an Event.
const FORGET_AFTER: Duration = Duration::from_secs(3600);
const MOST_OBJECTS: usize = 10_000;
const MOST_UNSENT: usize = 5000;
const PAUSE_BETWEEN_EVENTS: Duration = Duration::from_millis(20);
const LONGEST_MESSAGE: usize = 1000;

pub(crate) struct Recorder {
    filter: Mutex<Filter>,
    unsent: mpsc::Sender<Unsent>,
}

/// The latest occurrence of an Event, and how often the same Event has occurred on its object.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Occurrence {
    id: u64,
    reason: &'static str,
    count: u32,
    at: Instant,
}

struct Unsent {
    event: Event,
    occurrence: Occurrence,
    controller: &'static str,
    guard: LeaseGuard,
}

#[derive(Default)]
struct Filter {
    /// Randomly seeded. An Event's name contains a hash, and must differ between replicas.
    hasher: RandomState,
    by_object: HashMap<u64, Vec<Occurrence>>,
}

/// Returns the namespace in which the Events about an object are stored.
pub(crate) fn namespace_for(object: &ObjectKey) -> &str {
    if object.namespace.is_empty() { "default" } else { &object.namespace }
}

impl Recorder {
    pub(crate) fn new(api: Api) -> (Self, impl Future<Output = ()>) {
        let (unsent, mut receiver) = mpsc::channel::<Unsent>(MOST_UNSENT);
        let sender = async move {
            while let Some(unsent) = receiver.recv().await {
                if let Err(error) = unsent.send(&api).await {
                    debug!(%error, "cannot record an Event");
                }
                sleep(PAUSE_BETWEEN_EVENTS).await;
            }
        };
        (Self { filter: Mutex::default(), unsent }, sender)
    }

    /// Counts an occurrence of the Event. Returns `None` if the Event is a recent duplicate, or if
    /// its object has reached the limit for this reason.
    pub(crate) fn admit(&self, event: &Event) -> Option<Occurrence> {
        self.filter.lock().admit(event)
    }

    pub(crate) fn send(
        &self,
        event: Event,
        occurrence: Occurrence,
        controller: &'static str,
        guard: LeaseGuard,
    ) {
        if self.unsent.try_send(Unsent { event, occurrence, controller, guard }).is_err() {
            debug!("dropping an Event: too many Events are waiting to be sent");
        }
    }
}

impl Filter {
    fn admit(&mut self, event: &Event) -> Option<Occurrence> {
        let object =
            self.hasher.hash_one((event.about.resource, &event.about.key, &event.about.uid));
        let id = self.hasher.hash_one((object, event.reason, &event.message));
        let is_recent = |known: &Occurrence| known.at.elapsed() < WINDOW;
        if self.by_object.len() >= MOST_OBJECTS && !self.by_object.contains_key(&object) {
            self.by_object.retain(|_, said| said.iter().any(is_recent));
            if self.by_object.len() >= MOST_OBJECTS / 2 {
                self.by_object.clear();
            }
        }

        let said = self.by_object.entry(object).or_default();
        said.retain(|known| known.at.elapsed() < FORGET_AFTER);
        let earlier = said.iter().position(|known| known.id == id);
        // The limit is per reason, so that a message that keeps changing, such as one with a count
        // in it, cannot use up the limit and hide a different problem.
        let alike = said.iter().filter(|known| is_recent(known) && known.reason == event.reason);
        if earlier.is_some_and(|earlier| is_recent(&said[earlier]))
            || alike.count() >= MOST_PER_REASON_AND_WINDOW
        {
            return None;
        }
        let count = earlier.map_or(1, |earlier| said.swap_remove(earlier).count + 1);
        let occurrence = Occurrence { id, reason: event.reason, count, at: Instant::now() };
        said.push(occurrence);
        Some(occurrence)
    }
}

impl Unsent {
    async fn send(self, api: &Api) -> Result<(), ApiError> {
        let Self {
            event: Event { about, warning, reason, message },
            occurrence,
            controller,
            guard,
        } = self;
        if !guard.is_valid() {
            return Ok(());
        }
        let namespace = namespace_for(&about.key);
        let stem = &about.key.name[..about.key.name.floor_char_boundary(200)];
        let name = format!("{}.{:016x}", stem.trim_end_matches(['.', '-']), occurrence.id);
        let now = format!("{:.0}", Timestamp::now());

        if occurrence.count > 1 {
            let path = EVENTS.object_path(&ObjectKey::new(namespace, name.as_str()));
            let patch = json!({"count": occurrence.count, "lastTimestamp": now}).to_string();
            match api.send(Method::PATCH, &path, MERGE_PATCH, patch.into_bytes()).await {
                Err(error) if error.code() == Some(404) => {}
                result => return result.map(drop),
            }
        }
        let event = json!({
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": about.resource.api_version(),
                "kind": about.resource.kind,
                "namespace": about.key.namespace,
                "name": about.key.name,
                "uid": about.uid,
            },
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message[..message.floor_char_boundary(LONGEST_MESSAGE)],
            "source": {"component": format!("controller-manager/{controller}")},
            "count": occurrence.count,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        let path = EVENTS.collection_path(namespace);
        api.send(Method::POST, &path, "application/json", event.to_string().into_bytes())
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Target;

    fn event(object: &str, message: impl ToString) -> Event {
        let about =
            Target { resource: &EVENTS, key: ObjectKey::cluster(object), uid: None, version: None };
        Event { about, warning: true, reason: "Test", message: message.to_string() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_repeat_is_held_back_and_later_counted_on_the_same_event() {
        let mut filter = Filter::default();
        let first = filter.admit(&event("a", "broken")).unwrap();
        assert!(filter.admit(&event("a", "broken")).is_none());
        assert!(filter.admit(&event("b", "broken")).is_some());
        sleep(WINDOW).await;
        let second = filter.admit(&event("a", "broken")).unwrap();
        assert_eq!((second.id, second.count), (first.id, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn one_object_gets_only_so_many_for_a_reason_and_memory_is_bounded() {
        let mut filter = Filter::default();
        let admitted = (0..100).filter_map(|attempt| filter.admit(&event("a", attempt))).count();
        assert_eq!(admitted, MOST_PER_REASON_AND_WINDOW);
        assert!(filter.admit(&Event { reason: "Other", ..event("a", "broken") }).is_some());
        for object in 0..3 * MOST_OBJECTS {
            assert!(filter.admit(&event(&object.to_string(), "broken")).is_some());
        }
        assert!(filter.by_object.len() <= MOST_OBJECTS);
    }
}
