//! Detects a slow network link to the API server.
//!
//! gzip makes a list several times smaller, but costs CPU at both ends. The client therefore
//! requests it only after a response has arrived slowly.

use std::time::Duration;

use bytes::Bytes;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tracing::info;

use crate::{ApiError, api::next_data};

/// A response is slow if it delivers less than [`SLOW_BYTES`] during this much waiting.
const WINDOW: Duration = Duration::from_secs(2);
const SLOW_BYTES: usize = 512 << 10;
/// How long a link counts as slow. Compressed responses cannot show that the link has recovered, so
/// the client then tries without compression again.
const SLOW_FOR: Duration = Duration::from_secs(10 * 60);
/// Many connections share a slow link, so each may receive nothing for a while.
const LONGEST_GAP_WHEN_SLOW: Duration = Duration::from_secs(30);

/// Tracks whether the network link to one API server is slow.
#[derive(Default)]
pub(crate) struct Link {
    slow_until: Mutex<Option<Instant>>,
    slowed: Notify,
}

impl Link {
    pub(crate) fn is_slow(&self) -> bool {
        self.slow_until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// Returns how long a response may stall, given the `usual` timeout for a fast link.
    pub(crate) fn patience(&self, usual: Duration) -> Duration {
        if self.is_slow() { usual.max(LONGEST_GAP_WHEN_SLOW) } else { usual }
    }

    /// Runs `read`, but returns `None` if the link turns slow, since restarting with gzip is
    /// faster.
    pub(crate) async fn unless_slowed<T>(&self, read: impl Future<Output = T>) -> Option<T> {
        let slowed = self.slowed.notified();
        tokio::select! {
            biased;
            result = read => Some(result),
            () = slowed, if !self.is_slow() => None,
        }
    }

    fn mark_slow(&self) {
        let was_slow = self.is_slow();
        *self.slow_until.lock() = Some(Instant::now() + SLOW_FOR);
        if !was_slow {
            info!("the link to the API server is slow; asking for gzip");
            self.slowed.notify_waiters();
        }
    }
}

/// A list's response body, which times out if it stalls and which measures the link's speed.
pub(crate) struct MeteredBody<'a> {
    link: &'a Link,
    body: Body,
    patience: Duration,
    /// The time spent waiting for data, excluding the time spent decoding it.
    waited: Duration,
    bytes: usize,
}

impl<'a> MeteredBody<'a> {
    pub(crate) fn new(link: &'a Link, body: Body, patience: Duration) -> Self {
        Self { link, body, patience, waited: Duration::ZERO, bytes: 0 }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        let asked = Instant::now();
        let data = timeout(self.link.patience(self.patience), next_data(&mut self.body)).await;
        let Some(data) = data.map_err(|_| ApiError::Timeout)?? else { return Ok(None) };
        // A single long gap suggests a busy server or a paused process rather than a slow link.
        self.waited += asked.elapsed().min(WINDOW / 2);
        self.bytes += data.len();
        if self.waited >= WINDOW || self.bytes >= SLOW_BYTES {
            if self.bytes < SLOW_BYTES {
                self.link.mark_slow();
            }
            (self.waited, self.bytes) = (Duration::ZERO, 0);
        }
        Ok(Some(data))
    }
}
