//! The feeds that one watch fills, and their metrics.

use std::sync::Arc;

use hashbrown::HashSet;
use prometheus::{IntCounter, IntGauge};
use tracing::warn;

use super::freshness::{Sample, is_older};
use crate::{
    DecodeError, ObjectKey, Resource, StoreState, Text,
    factory::Watch,
    feed::AnyFeed,
    gate::ClosedGates,
    metrics::Metrics,
    selector::{RawObject, Selector},
    state::Progress,
    wire::{Encoding, Format, Identity},
};

pub(super) struct Feeds {
    resource: &'static Resource,
    feeds: Vec<Box<dyn AnyFeed>>,
    /// The selector that is sent to the API server.
    pub(super) selector: Selector,
    pub(super) encoding: Encoding,
    pub(super) progress: Arc<Progress>,
    pub(super) gates: ClosedGates,
    /// The number of objects that the API server has sent and not deleted, stored or not.
    objects_sent: usize,
    state: StoreState,
    /// This watch's share of `size`. Watches of one type share their gauges.
    published_size: i64,
    size: IntGauge,
    stale: IntGauge,
    undecodable: IntCounter,
}

impl Feeds {
    pub(super) fn new(watch: Watch, metrics: &Metrics) -> Self {
        let Watch { resource, mut feeds, progress, .. } = watch;
        let selector = Selector::union(feeds.iter().flat_map(|feed| feed.selectors()));
        let encodings = feeds.iter_mut().map(|feed| feed.prepare(&selector));
        let encoding =
            encodings.reduce(|one, other| if one == other { one } else { Encoding::Json });
        let name = [resource.qualified_name()];
        Self {
            resource,
            gates: ClosedGates(feeds.iter().flat_map(|feed| feed.gates()).collect()),
            objects_sent: 0,
            feeds,
            selector,
            encoding: encoding.unwrap_or(Encoding::Json),
            progress,
            state: StoreState::Syncing(None),
            published_size: 0,
            size: metrics.objects.with_label_values(&name),
            stale: metrics.stale.with_label_values(&name),
            undecodable: metrics.undecodable.with_label_values(&name),
        }
    }

    /// Like [`Self::accept`], for an object that is new or comes from a list.
    pub(super) fn add(
        &mut self,
        format: Format,
        bytes: &[u8],
    ) -> Result<Option<Text>, DecodeError> {
        self.objects_sent += 1;
        self.accept(format, bytes)
    }

    /// Stores an object, or reports and skips it. Returns its resource version.
    pub(super) fn accept(
        &mut self,
        format: Format,
        bytes: &[u8],
    ) -> Result<Option<Text>, DecodeError> {
        let object = RawObject::new(self.resource, format, bytes);
        let (mut version, mut failure) = (None, None);
        self.write(|feed| match feed.accept(&object) {
            Ok(read) => version = version.take().or(read),
            Err(error) => failure = Some(error),
        });
        let identity = || Identity::of(format, bytes).ok();
        if let Some(error) = failure {
            let resource = self.resource.qualified_name();
            let object = identity().map(|identity| identity.key().to_string());
            if format == Format::Protobuf {
                // A protobuf string can contain invalid UTF-8. The server repairs it only in JSON.
                warn!(resource, object, %error, "cannot decode protobuf; switching to JSON");
                self.encoding = Encoding::Json;
                return Err(error);
            }
            warn!(resource, object, %error, "skipping an object that cannot be read");
            self.undecodable.inc();
        }
        Ok(version.or_else(|| Some(identity()?.resource_version.into())))
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) {
        self.objects_sent = self.objects_sent.saturating_sub(1);
        self.write(|feed| feed.remove(key));
    }

    pub(super) fn begin_list(&mut self) {
        self.objects_sent = 0;
        self.feeds.iter_mut().for_each(|feed| feed.begin_list());
    }

    pub(super) fn finish_list(&mut self) {
        self.write(|feed| feed.finish_list());
        self.publish_size();
    }

    pub(super) fn tidy(&mut self) {
        self.write(|feed| feed.tidy());
        self.publish_size();
    }

    fn write(&mut self, mut write: impl FnMut(&mut dyn AnyFeed)) {
        self.progress.write(|| self.feeds.iter_mut().for_each(|feed| write(&mut **feed)));
    }

    /// Whether the watch has delivered this sampled object, or is expected to.
    pub(super) fn concern(&self, key: &ObjectKey, object: &RawObject<'_>) -> bool {
        self.version_of(key).is_some() || self.feeds.iter().any(|feed| feed.must_know(object))
    }

    /// Whether the watch is certain to deliver changes to this object, kept or not.
    pub(super) fn deliver(&self, object: &RawObject<'_>) -> bool {
        self.selector.0.is_empty() || self.feeds.iter().any(|feed| feed.is_selected(object))
    }

    pub(super) fn version_of(&self, key: &ObjectKey) -> Option<Text> {
        self.feeds.iter().find_map(|feed| feed.version_of(key))
    }

    /// Whether a sample shows a change after `position`, judging without the stored versions.
    ///
    /// Objects that the watch delivers are evidence even if no store keeps them. If the watch has a
    /// selector, the counts are comparable only when the sample contains every object.
    pub(super) fn lack_a_change(&self, sample: &Sample, position: &str) -> bool {
        if is_older(position, &sample.newest) {
            return true;
        }
        let is_unselected = self.selector.0.is_empty();
        let known = self.feeds.iter().find_map(|feed| feed.count());
        match known.or(is_unselected.then_some(self.objects_sent)) {
            Some(known) => sample.count.is_some_and(|sampled| sampled != known),
            None if sample.is_whole => {
                let known: HashSet<_> = self.feeds.iter().flat_map(|feed| feed.keys()).collect();
                known.len() != sample.objects.len()
            }
            None => false,
        }
    }

    pub(super) fn state(&self) -> &StoreState {
        &self.state
    }

    /// Sets the state of every store, and returns whether it changed.
    pub(super) fn set_state(&mut self, state: StoreState) -> bool {
        let is_stale = |state: &StoreState| i64::from(matches!(state, StoreState::Interrupted(_)));
        self.stale.add(is_stale(&state) - is_stale(&self.state));
        self.feeds.iter().for_each(|feed| feed.set_state(&state));
        std::mem::replace(&mut self.state, state) != self.state
    }

    pub(super) fn publish_size(&mut self) {
        let size = self.feeds.iter().map(|feed| feed.len() as i64).sum();
        self.size.add(size - std::mem::replace(&mut self.published_size, size));
    }
}

impl Drop for Feeds {
    fn drop(&mut self) {
        self.size.sub(self.published_size);
        self.stale.sub(matches!(self.state, StoreState::Interrupted(_)).into());
    }
}
