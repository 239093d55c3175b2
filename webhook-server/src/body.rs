//! Reads the bodies of admission requests, and limits the memory that they use in total.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// Reviews up to this size, which is nearly all of them, do not count against a budget. The limit
/// on connections already bounds their total memory.
const SMALL: usize = 64 << 10;
const MEDIUM: usize = 1 << 20;
const LARGEST: usize = 8 << 20;
const MEDIUM_BUDGET: usize = 8 << 20;
const LARGE_BUDGET: usize = 24 << 20;
/// The timeout for reserving memory, and separately for receiving the body.
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub(crate) type Refusal = (StatusCode, String);

/// The memory available for reviews. Medium and large reviews have separate budgets, so that a
/// review never waits behind a much larger one.
pub(crate) struct Budget {
    medium: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

/// A review's JSON, which counts against the budget until it is dropped.
pub(crate) struct Review {
    pub(crate) json: Vec<u8>,
    room: Option<OwnedSemaphorePermit>,
}

fn too_large() -> Refusal {
    (StatusCode::PAYLOAD_TOO_LARGE, "the request body is over 8 MiB".into())
}

fn unreadable(error: axum::Error) -> Refusal {
    (StatusCode::BAD_REQUEST, format!("cannot read the request body: {error}"))
}

impl Budget {
    pub(crate) fn new() -> Self {
        let share = |bytes| Arc::new(Semaphore::new(bytes));
        Self { medium: share(MEDIUM_BUDGET), large: share(LARGE_BUDGET) }
    }

    /// Creates a budget that shares only the memory for large reviews with this one. Pod reviews
    /// are nearly always smaller, so they do not wait when reviews pile up at another webhook.
    pub(crate) fn for_another_webhook(&self) -> Self {
        Self { large: self.large.clone(), ..Self::new() }
    }

    /// Reads a review. Memory for the whole review is reserved in one step, so that partly read
    /// reviews cannot deadlock by waiting for each other's memory.
    pub(crate) async fn read(&self, mut body: Body) -> Result<Review, Refusal> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let room = self.reserve(declared).await?;
        let mut review = Review { json: Vec::with_capacity(declared), room };
        let receive = async {
            while let Some(frame) = body.frame().await {
                let data = frame.map_err(unreadable)?.into_data().unwrap_or_default();
                let size = review.json.len() + data.len();
                if size > LARGEST {
                    return Err(too_large());
                }
                // A body without a declared length can have any size, so reserve the maximum.
                if size > SMALL && review.room.is_none() {
                    review.room = self.reserve(LARGEST).await?;
                    review.json.reserve_exact(LARGEST - review.json.len());
                }
                review.json.extend_from_slice(&data);
            }
            Ok(review)
        };
        let late = || (StatusCode::REQUEST_TIMEOUT, "the review took over 10 s to arrive".into());
        timeout(TIME_LIMIT, receive).await.map_err(|_| late())?
    }

    async fn reserve(&self, bytes: usize) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
        let share = match bytes {
            _ if bytes <= SMALL => return Ok(None),
            _ if bytes <= MEDIUM => &self.medium,
            _ if bytes <= LARGEST => &self.large,
            _ => return Err(too_large()),
        };
        match timeout(TIME_LIMIT, share.clone().acquire_many_owned(bytes as u32)).await {
            Ok(Ok(room)) => Ok(Some(room)),
            _ => {
                Err((StatusCode::TOO_MANY_REQUESTS, "too many large reviews are under way".into()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, future::join_all, stream};
    use tokio::time::{Instant, sleep};

    use super::*;

    fn of_size(bytes: usize) -> Body {
        vec![b' '; bytes].into()
    }

    /// Returns a body stream that does not declare its length.
    fn in_pieces(count: usize) -> impl futures::Stream<Item = std::io::Result<Vec<u8>>> {
        stream::repeat_with(|| Ok(vec![b' '; SMALL])).take(count)
    }

    #[tokio::test(start_paused = true)]
    async fn large_reviews_take_turns_and_smaller_ones_pass_them() {
        let (budget, started) = (Budget::new(), Instant::now());
        let judge = async |bytes| {
            let review = budget.read(of_size(bytes)).await.unwrap();
            let began = started.elapsed().as_secs();
            sleep(Duration::from_secs(1)).await;
            assert_eq!(review.json.len(), bytes);
            began
        };
        let sizes = [7 << 20; 7].into_iter().chain([MEDIUM, SMALL]);
        assert_eq!(join_all(sizes.map(judge)).await, [0, 0, 0, 1, 1, 1, 2, 0, 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn reviews_of_unknown_length_count_too_and_every_wait_ends() {
        let budget = Budget::new();
        let code = async |body| budget.read(body).await.err().map(|(code, _)| code.as_u16());
        assert_eq!(code(Body::from_stream(in_pieces(129))).await, Some(413));
        let reset = stream::iter([Err(std::io::Error::other("connection reset"))]);
        assert_eq!(code(Body::from_stream(in_pieces(2).chain(reset))).await, Some(400));
        assert_eq!(code(Body::from_stream(in_pieces(2).chain(stream::pending()))).await, Some(408));

        let held = join_all([(); 3].map(|()| budget.read(Body::from_stream(in_pieces(2))))).await;
        assert_eq!(code(of_size(MEDIUM + 1)).await, Some(429));
        assert!(budget.for_another_webhook().read(of_size(MEDIUM + 1)).await.is_err());
        assert_eq!(code(Body::from_stream(in_pieces(1))).now_or_never(), Some(None));
        drop(held);
        assert_eq!(code(of_size(LARGEST)).await, None);
    }
}
