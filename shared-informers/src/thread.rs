//! The thread on which reflectors run.
//!
//! Waking the thread for an event costs several times more than reading the event, and a large
//! cluster sends hundreds per second. The thread therefore lets events collect in its sockets for a
//! moment, and reads them in a batch.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

/// The interval between wake-ups under a steady stream of events, which is also the longest delay.
const PERIOD: Duration = Duration::from_millis(50);
/// The number of undelayed wake-ups after a quiet period.
const BURST: u32 = 20;

/// A token bucket for the thread's wake-ups.
pub(crate) struct Pace {
    full_at: Mutex<Instant>,
    refilled: Condvar,
}

impl Pace {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { full_at: Mutex::new(Instant::now()), refilled: Condvar::new() })
    }

    /// Refills the bucket and wakes the thread, because a controller is waiting for an event.
    pub(crate) fn hurry(&self) {
        *self.full_at.lock() = Instant::now();
        self.refilled.notify_one();
    }

    fn rest(&self) {
        let mut full_at = self.full_at.lock();
        let wait = take_token(&mut full_at, Instant::now());
        self.refilled.wait_for(&mut full_at, wait);
    }
}

/// Takes a token, and returns how long to wait until it is available.
fn take_token(full_at: &mut Instant, now: Instant) -> Duration {
    *full_at = now.max(*full_at) + PERIOD;
    (*full_at - now).saturating_sub(PERIOD * BURST)
}

/// Starts `work` on a new thread. The returned future completes when `work` ends or panics.
/// Dropping the future stops `work`.
pub(crate) fn spawn<F: Future>(
    pace: Arc<Pace>,
    work: impl FnOnce() -> F + Send + 'static,
) -> io::Result<impl Future<Output = ()> + Send> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .on_thread_park(move || pace.rest())
        .build()?;
    let (mut alive, ended) = oneshot::channel::<()>();
    std::thread::Builder::new().name("informers".into()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = work() => {}
                () = alive.closed() => {}
            }
        });
    })?;
    Ok(async { drop(ended.await) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_not_delayed_and_a_stream_by_one_period_at_most() {
        let (mut full_at, mut now) = (Instant::now(), Instant::now());
        for _ in 0..2 {
            let mut wake_up = || {
                let wait = take_token(&mut full_at, now);
                now += wait;
                wait
            };
            assert!((0..BURST).all(|_| wake_up().is_zero()));
            assert!((0..100).all(|_| wake_up() == PERIOD));
            now += PERIOD * BURST;
        }
    }

    #[tokio::test]
    async fn a_panic_ends_the_future_and_dropping_the_future_ends_the_work() {
        spawn(Pace::new(), async || panic!("a bug")).unwrap().await;

        let (held_by_work, released) = oneshot::channel::<()>();
        drop(spawn(Pace::new(), async move || {
            let _held = held_by_work;
            std::future::pending::<()>().await
        }));
        released.await.unwrap_err();
    }
}
