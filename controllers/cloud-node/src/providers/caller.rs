//! Applies a time limit, a size limit and backoff to every call to a cloud, and counts the calls.

use std::{error::Error, time::Duration};

use anyhow::{Result, anyhow, bail};
use controllers_http_client::HttpClient;
use http::{Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tokio::time::{Instant, sleep_until, timeout};

use super::super::metrics::Metrics;

const TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_ANSWER: usize = 32 << 20;
const ATTEMPTS_WHILE_THROTTLED: usize = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("throttled")]
    Throttled,
    /// The cloud rejected the call, with its own error code.
    #[error("{code}: {message:.200}")]
    Refused { code: String, message: String },
    #[error("{0:#}")]
    Other(#[from] anyhow::Error),
}

/// A [`CallError`] with the name of its call.
#[derive(Debug, thiserror::Error)]
#[error("{error} (in {operation})")]
struct FailedCall {
    operation: &'static str,
    error: CallError,
}

/// Returns the cloud's own error code, if the cloud rejected the call.
pub(super) fn refusal_code(error: &anyhow::Error) -> Option<&str> {
    match &error.downcast_ref::<FailedCall>()?.error {
        CallError::Refused { code, .. } => Some(code),
        _ => None,
    }
}

pub(super) struct Caller {
    provider: &'static str,
    calls: IntCounterVec,
    /// The pause is shared, because a rate limit that one call has hit applies to the others too.
    pause: Mutex<Pause>,
}

struct Pause {
    until: Instant,
    next: Duration,
}

impl Caller {
    pub(super) fn new(provider: &'static str, metrics: &Metrics) -> Self {
        Self {
            provider,
            calls: metrics.calls.clone(),
            pause: Mutex::new(Pause { until: Instant::now(), next: FIRST_PAUSE }),
        }
    }

    /// Makes a call, and repeats it a few times if it is throttled.
    pub(super) async fn call<T, F>(
        &self,
        operation: &'static str,
        attempt: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        for _ in 0..ATTEMPTS_WHILE_THROTTLED {
            let until = self.pause.lock().until;
            sleep_until(until).await;
            let result = attempt().await;
            let is_throttled = matches!(result, Err(CallError::Throttled));
            let result = self.finish(operation, result);
            let next = std::mem::replace(&mut self.pause.lock().next, FIRST_PAUSE);
            if !is_throttled {
                return result;
            }
            self.pause.lock().next = (next * 2).min(LONGEST_PAUSE);
            self.pause_for(next.mul_f64(1.0 + fastrand::f64() / 2.0));
        }
        Err(FailedCall { operation, error: CallError::Throttled }.into())
    }

    /// Counts one attempt in the metrics, and adds the operation's name to any error.
    pub(super) fn finish<T>(
        &self,
        operation: &'static str,
        result: Result<T, CallError>,
    ) -> Result<T> {
        let label = match &result {
            Ok(_) => "success",
            Err(CallError::Throttled) => "throttled",
            Err(_) => "error",
        };
        self.calls.with_label_values(&[self.provider, operation, label]).inc();
        Ok(result.map_err(|error| FailedCall { operation, error })?)
    }

    pub(super) fn pause_for(&self, time: Duration) {
        let mut pause = self.pause.lock();
        pause.until = pause.until.max(Instant::now() + time.min(LONGEST_PAUSE));
    }
}

pub(super) async fn within_time_limit<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(TIMEOUT, work).await.map_err(|_| anyhow!("no answer within 20 s"))?
}

pub(super) async fn exchange(
    client: &HttpClient,
    request: Request<Vec<u8>>,
) -> Result<Response<Vec<u8>>> {
    within_time_limit(async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok(Response::from_parts(head, read_body(body).await?))
    })
    .await
}

async fn read_body(body: impl BodyExt<Error: Error + Send + Sync + 'static>) -> Result<Vec<u8>> {
    match Limited::new(body, LARGEST_ANSWER).collect().await {
        Ok(body) => Ok(body.to_bytes().into()),
        Err(error) if error.is::<LengthLimitError>() => bail!("the answer is over 32 MiB"),
        Err(error) => bail!("the answer is cut off: {}", anyhow!(error).root_cause()),
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;

    use super::*;

    #[tokio::test]
    async fn an_answer_that_is_too_large_is_told_from_one_that_is_cut_off() {
        let bytes = vec![b' '; LARGEST_ANSWER + 1];
        assert_eq!(read_body(Full::new(&bytes[1..])).await.unwrap().len(), LARGEST_ANSWER);
        let error = read_body(Full::new(&bytes[..])).await.unwrap_err();
        assert_eq!(error.to_string(), "the answer is over 32 MiB");

        let failing = Limited::new(Full::new(&bytes[..]), 0);
        let failing = failing.map_err(|_| std::io::Error::other("connection reset"));
        let error = read_body(failing).await.unwrap_err();
        assert_eq!(error.to_string(), "the answer is cut off: connection reset");
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_while_throttled_and_end_with_a_success() {
        let (caller, times) =
            (Caller::new("test", &Metrics::new().unwrap()), Mutex::new(Vec::new()));
        let call = async |result: fn() -> Result<(), CallError>| {
            caller
                .call("Op", || async {
                    times.lock().push(Instant::now());
                    result()
                })
                .await
        };
        let error = call(|| Err(CallError::Throttled)).await.unwrap_err();
        assert_eq!(error.to_string(), "throttled (in Op)");
        call(|| Ok(())).await.unwrap();
        call(|| Ok(())).await.unwrap();
        let gaps: Vec<_> = times.lock().windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(
            gaps[0] >= FIRST_PAUSE && gaps[..4].is_sorted() && gaps[3] >= FIRST_PAUSE * 8,
            "{gaps:?}"
        );
        assert_eq!(gaps[4..], [Duration::ZERO]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_never_ends_is_an_error() {
        let error = within_time_limit(std::future::pending::<Result<()>>()).await.unwrap_err();
        assert_eq!(error.to_string(), "no answer within 20 s");
    }
}
