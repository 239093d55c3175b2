//! Runs handlers outside the server's thread, so that a blocking handler delays only its own
//! webhook.

use std::{
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use tokio::{
    sync::{Notify, Semaphore},
    task::{JoinError, spawn_blocking},
};

/// The most threads that one webhook can occupy.
const THREADS: usize = 4;

/// One webhook's share of Tokio's blocking threads, which exist only while they are used.
pub(crate) struct Offload(Arc<Semaphore>);

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Offload {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(THREADS)))
    }

    /// Runs `future` to completion on blocking threads. It occupies a thread only while it is being
    /// polled, not while it waits. Returns an error if the future panics.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, JoinError> {
        let (mut future, woken) = (Box::pin(future), Arc::new(Woken(Notify::new())));
        loop {
            let (thread, waker) =
                (self.0.clone().acquire_owned().await, Waker::from(woken.clone()));
            let poll = move || {
                let _thread = thread;
                (future.as_mut().poll(&mut Context::from_waker(&waker)), future)
            };
            future = match spawn_blocking(poll).await? {
                (Poll::Ready(output), _) => return Ok(output),
                (Poll::Pending, future) => future,
            };
            woken.0.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn waiting_takes_no_thread_and_a_panic_gives_its_thread_back() {
        let (offload, barrier) = (Offload::new(), Arc::new(Barrier::new(10 * THREADS)));
        for _ in 0..THREADS {
            assert!(offload.run(async { panic!("a bug") }).await.unwrap_err().is_panic());
        }
        let meet = |barrier: Arc<Barrier>| offload.run(async move { barrier.wait().await });
        let met = join_all((0..10 * THREADS).map(|_| meet(barrier.clone()))).await;
        assert!(met.iter().all(Result::is_ok));
    }
}
