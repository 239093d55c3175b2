//! Notices a slow link to the API server.
//!
//! gzip makes a list several times smaller, and costs both ends CPU. So it is asked for only after
//! an answer has been seen to trickle in.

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

/// An answer is slow if it is waited for this long, and brings less than [`SLOW_BYTES`] meanwhile.
const WINDOW: Duration = Duration::from_secs(2);
const SLOW_BYTES: usize = 512 << 10;
/// Compressed answers do not show that the link has become fast, so it is tried again.
const SLOW_FOR: Duration = Duration::from_secs(10 * 60);
/// Many connections share a slow link, and each may get nothing for a while.
const LONGEST_GAP_WHEN_SLOW: Duration = Duration::from_secs(30);

/// What is known of the way to one API server.
#[derive(Default)]
pub(crate) struct Link {
    slow_until: Mutex<Option<Instant>>,
    slowed: Notify,
}

impl Link {
    pub(crate) fn is_slow(&self) -> bool {
        self.slow_until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// For how long an answer may be silent, if that is `usual` on a fast link.
    pub(crate) fn patience(&self, usual: Duration) -> Duration {
        if self.is_slow() { usual.max(LONGEST_GAP_WHEN_SLOW) } else { usual }
    }

    /// Gives up on an uncompressed read once the link is found slow: starting over is quicker.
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

/// Reads the body of a list for as long as it makes progress, and measures the link by it.
pub(crate) struct MeteredBody<'a> {
    link: &'a Link,
    body: Body,
    patience: Duration,
    /// Without the time that decoding takes.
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
        // One long gap is a busy server or a paused process, and says little about the link.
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
