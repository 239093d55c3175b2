//! Requests at a set rate.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep_until};

const MOST_AT_ONCE: usize = 16;

/// Makes `rate` requests a second, evenly spaced, and gives each its number. If the server is too
/// slow for that, all are still made, and it takes longer than `duration`.
pub async fn paced<F: Future<Output = Result<()>>>(
    rate: u32,
    duration: Duration,
    request: impl Fn(u32) -> F,
) -> Result<()> {
    let (started, count) = (Instant::now(), (duration * rate).as_secs_f64().ceil() as u32);
    let due = stream::iter(0..count).then(async |number| {
        sleep_until(started + Duration::from_secs(number.into()) / rate).await;
        number
    });
    due.map(request).buffer_unordered(MOST_AT_ONCE).try_collect().await
}
