//! The process's Tokio runtimes. Controller code may block, so it never shares a thread with
//! elections, probes or another controller.
//!
//! A connection's task lives on the runtime that opened it, so each runtime also needs its own
//! connection pool.

use std::io;

use anyhow::{Context, Result, anyhow};
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    runtime::{Builder, Runtime},
    sync::OwnedMutexGuard,
    task::spawn_blocking,
};
use tokio_util::task::AbortOnDropHandle;

/// The runtimes that last as long as the process.
pub(crate) struct Threads {
    /// The main thread: signals, elections, supervision and probes. No module's code runs on it.
    pub(crate) control: Runtime,
    /// The webhook server, certificates, Events, and whatever a module spawns while it is set up.
    pub(crate) services: Runtime,
}

impl Threads {
    pub(crate) fn start() -> io::Result<Self> {
        let control = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { control, services: single_worker("services")? })
    }

    /// Shuts the runtimes down without waiting, so that a blocked thread cannot delay the exit.
    pub(crate) fn abandon(self) {
        self.control.shutdown_background();
        self.services.shutdown_background();
    }
}

/// Builds a runtime with one worker. Unlike a current-thread runtime, it allows `block_in_place`.
fn single_worker(name: &str) -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name(name).max_io_events_per_tick(64).enable_all().build()
}

/// A lock that ensures that only one run of a controller exists at a time.
pub(crate) type RunLock = OwnedMutexGuard<()>;
/// One run of a controller.
pub(crate) type Run = BoxFuture<'static, Result<()>>;

/// Executes `run` on a new runtime. When the returned future completes or is dropped, every task
/// that the run spawned is cancelled. `lock` is held until all the runtime's threads have stopped.
pub(crate) fn isolate(name: &'static str, run: Run, lock: RunLock) -> Run {
    async move {
        let runtime = single_worker(name).context("cannot start its thread")?;
        let task = runtime.spawn(run);
        let _shutdown = ShutdownOnDrop(Some((runtime, lock)));
        AbortOnDropHandle::new(task).await.unwrap_or_else(|_| Err(anyhow!("it panicked")))
    }
    .boxed()
}

struct ShutdownOnDrop(Option<(Runtime, RunLock)>);

impl Drop for ShutdownOnDrop {
    fn drop(&mut self) {
        // Dropping a runtime waits for its threads, and the lock is dropped after it.
        let runtime_and_lock = self.0.take();
        spawn_blocking(move || drop(runtime_and_lock));
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::pending,
        sync::{Arc, mpsc},
        time::Duration,
    };

    use tokio::{
        sync::{Mutex, oneshot},
        task::block_in_place,
        time::timeout,
    };

    use super::*;

    #[tokio::test]
    async fn what_a_run_spawns_ends_with_it_and_the_lock_outlasts_its_threads() {
        let lock = Arc::new(Mutex::new(()));
        let ((held_by_task, task_ended), (wake, blocked)) =
            (oneshot::channel::<()>(), mpsc::channel::<()>());
        let run = async move {
            tokio::spawn(async move {
                let _held = held_by_task;
                pending::<()>().await
            });
            let (started, has_started) = mpsc::channel();
            spawn_blocking(move || started.send(()).map(|()| blocked.recv()));
            Ok(block_in_place(|| has_started.recv())?)
        };
        isolate("test", run.boxed(), lock.clone().lock_owned().await).await.unwrap();

        task_ended.await.unwrap_err();
        timeout(Duration::from_millis(200), lock.lock()).await.unwrap_err();
        drop(wake);
        drop(lock.lock().await);
    }
}
