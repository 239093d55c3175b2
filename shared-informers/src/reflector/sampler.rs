//! Takes samples: the first few objects of a consistent list.
//!
//! A sample has no selector. With one, the API server might read every object of the type from etcd
//! to find the first few that match.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    feeds::Feeds,
    freshness::{Sample, is_older},
};
use crate::{
    Api, ApiError, Resource, Scope, Text,
    api::REQUEST_TIMEOUT,
    list::Query,
    selector::{RawObject, Selector},
    wire::{Encoding, Format, Identity},
};

const SAMPLE_SIZE: usize = 32;
const SAMPLE_SIZE_WHEN_SLOW: usize = 4;
/// The timeout of a sample is this much longer than the previous sample took. That tolerates a slow
/// API server, but detects one that has lost etcd and never responds.
const SAMPLE_TIME: Duration = Duration::from_secs(5);
/// The shortest interval between precautionary relists. A server under uneven load fails samples
/// often, and must not get a relist for each.
const TIME_BETWEEN_DOUBTS: Duration = Duration::from_secs(600);

pub(super) struct Sampler {
    resource: &'static Resource,
    scope: Scope,
    /// The API version of the last successful sample.
    served_version: &'static str,
    patience: Duration,
    /// A sample has failed since the last list. The cause may be load or an etcd restore.
    is_in_doubt: bool,
    /// The earliest time for a relist whose only cause is `is_in_doubt`.
    doubts_wait_until: Instant,
}

impl Sampler {
    pub(super) fn new(resource: &'static Resource, scope: Scope) -> Self {
        Self {
            resource,
            scope,
            served_version: resource.version,
            patience: SAMPLE_TIME,
            is_in_doubt: false,
            doubts_wait_until: Instant::now(),
        }
    }

    /// Returns a query with the scope and API version of the last sample.
    pub(super) fn query(&self, selector: &Selector, encoding: Encoding) -> Query {
        Query { url: self.resource.query(self.served_version, &self.scope, selector), encoding }
    }

    /// Takes a sample, and sets `must_list` if the server may have been down. The server may come
    /// back with a restored etcd, whose version soon passes the store's and hides the restore.
    ///
    /// The API version can change only in a sample that is followed by a list.
    pub(super) async fn take(
        &mut self,
        api: &Api,
        feeds: &Feeds,
        must_list: &mut bool,
    ) -> Result<Sample, ApiError> {
        let asked = Instant::now();
        let read = |version| self.read(api, feeds, version);
        let answer = if *must_list {
            self.resource.in_served_version(read).await
        } else {
            read(self.served_version).await
        };
        let now = Instant::now();
        let took = now - asked;
        // A list adds load, so a precautionary relist waits until responses are fast again.
        let may_list = took < SAMPLE_TIME / 2 && now >= self.doubts_wait_until;
        if matches!(answer, Ok(_) | Err(ApiError::Timeout)) {
            self.patience = REQUEST_TIMEOUT.min(took + SAMPLE_TIME);
        }
        match answer {
            Err(ApiError::Connection(_) | ApiError::Status { code: 502 | 503, .. }) => {
                *must_list = true;
            }
            Err(ApiError::Timeout) if took >= SAMPLE_TIME * 2 => *must_list = true,
            Err(ApiError::Timeout | ApiError::Status { code: 500.., .. }) => {
                self.is_in_doubt = true;
            }
            Ok(_) if *must_list => self.is_in_doubt = false,
            Ok(_) if self.is_in_doubt && may_list => {
                (self.is_in_doubt, *must_list) = (false, true);
                self.doubts_wait_until = now + TIME_BETWEEN_DOUBTS;
            }
            _ => {}
        }
        let (version, sample) = answer?;
        self.served_version = version;
        Ok(sample)
    }

    /// Requests a sample. Like watches, samples are not rate-limited.
    async fn read(
        &self,
        api: &Api,
        feeds: &Feeds,
        version: &'static str,
    ) -> Result<(&'static str, Sample), ApiError> {
        let url = self.resource.query(version, &self.scope, &Selector::default());
        let query = Query { url, encoding: feeds.encoding };
        loop {
            let (mut objects, mut total, mut newest) = (Vec::new(), 0usize, Text::from("0"));
            let mut visit = |format: Format, object: &[u8]| {
                total += 1;
                let identity = Identity::of(format, object);
                let identity = identity.map(|it| (it.key(), Text::from(it.resource_version)));
                let object = RawObject::new(self.resource, format, object);
                if let Ok((_, version)) = &identity
                    && is_older(&newest, version)
                    && feeds.deliver(&object)
                {
                    newest = version.clone();
                }
                if identity.as_ref().map_or(true, |(key, _)| feeds.concern(key, &object)) {
                    objects.push(identity);
                }
            };
            let size = if api.link.is_slow() { SAMPLE_SIZE_WHEN_SLOW } else { SAMPLE_SIZE };
            let page =
                api.read_page(query.list(&format!("limit={size}")), self.patience, &mut visit);
            let Some(page) = api.link.unless_slowed(page).await.transpose()? else { continue };
            let remaining = if page.next.is_empty() { Some(0) } else { page.remaining_item_count };
            let sample = Sample {
                version: page.resource_version.into(),
                count: remaining.map(|remaining| total.saturating_add(remaining as usize)),
                newest,
                is_whole: page.next.is_empty(),
                objects: objects.into_iter().collect::<Result<_, _>>()?,
            };
            return Ok((version, sample));
        }
    }
}
