//! Runs one controller while its stores are usable, restarts it, and stops it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use controllers_framework::{Controller, LeaseGuard, Needs, Runtime, input::positive_duration};
use futures::FutureExt;
use parking_lot::Mutex;
use shared_informers::StoreState;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::threads::{Run, RunLock};

const FIRST_RESTART_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(60);
/// A run that has not ended this long after its cancellation is assumed to block a thread.
const STUCK_AFTER: Duration = Duration::from_secs(3);
const STUCK: &str = "its previous run still blocks a thread";

#[derive(Clone, Copy, clap::Args)]
#[group(id = "supervision")]
#[command(next_help_heading = "Time limits")]
pub(crate) struct Flags {
    /// A reconcile that takes longer is cancelled and retried
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = positive_duration)]
    pub(crate) reconcile_timeout: Duration,

    /// How long running reconciles may continue after SIGTERM, before the Leases are released
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    graceful_shutdown_timeout: Duration,
}

/// The state and settings that all supervised controllers share.
#[derive(Clone)]
pub(crate) struct Environment {
    pub(crate) runtime: Runtime,
    pub(crate) flags: Flags,
    /// [`crate::threads::isolate`], except in tests on paused time.
    pub(crate) isolate: fn(&'static str, Run, RunLock) -> Run,
    pub(crate) shutdown: CancellationToken,
}

/// An initialized controller, and what it is doing.
pub(crate) struct Supervised {
    pub(crate) controller: Box<dyn Controller>,
    pub(crate) needs: Needs,
    activity: Mutex<Activity>,
    run_lock: Arc<tokio::sync::Mutex<()>>,
    /// Whether the last wait for `run_lock` took too long, and has not succeeded since.
    was_stuck: watch::Sender<bool>,
    /// The restart backoff. It persists across leadership terms, because a failed store also ends
    /// the term.
    backoff: Mutex<Backoff>,
}

struct Backoff {
    until: Instant,
    next_delay: Duration,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Activity {
    Standby,
    CannotElect(String),
    Running,
    Failed(String),
}

/// The values of [`Supervised::state`].
pub(crate) const STATES: [&str; 6] =
    ["syncing", "waiting", "standby", "running", "failed", "skipped"];

impl Supervised {
    pub(crate) fn new(controller: Box<dyn Controller>, needs: Needs) -> Self {
        Self {
            controller,
            needs,
            activity: Mutex::new(Activity::Standby),
            run_lock: Arc::default(),
            was_stuck: watch::Sender::new(false),
            backoff: Mutex::new(Backoff { until: Instant::now(), next_delay: FIRST_RESTART_DELAY }),
        }
    }

    /// One of [`STATES`], and the reason if there is one.
    pub(crate) fn state(&self) -> (&'static str, Option<String>) {
        if let Some(reason) = &self.needs.skipped {
            return ("skipped", Some(format!("not judged in a dry run: {reason}")));
        }
        let trouble = match self.needs.stores_state() {
            StoreState::Syncing(error) => return ("syncing", error),
            StoreState::Blocked(reason) => return ("waiting", Some(reason)),
            StoreState::Failed(reason) => return ("failed", Some(reason)),
            StoreState::Interrupted(reason) => Some(reason),
            _ => None,
        };
        let (state, reason) = match self.activity.lock().clone() {
            _ if self.is_stuck() => ("failed", Some(STUCK.into())),
            Activity::Standby => ("standby", None),
            Activity::CannotElect(reason) => ("waiting", Some(reason)),
            Activity::Running => ("running", None),
            Activity::Failed(reason) => ("failed", Some(reason)),
        };
        (state, reason.into_iter().chain(trouble).reduce(|one, other| format!("{one}; {other}")))
    }

    /// Sets the activity, and returns whether it changed.
    pub(crate) fn set(&self, activity: Activity) -> bool {
        std::mem::replace(&mut *self.activity.lock(), activity.clone()) != activity
    }

    fn is_stuck(&self) -> bool {
        *self.was_stuck.borrow() && self.run_lock.try_lock().is_err()
    }

    pub(crate) fn can_run(&self) -> bool {
        self.needs.skipped.is_none() && self.needs.stores_state().is_synced() && !self.is_stuck()
    }

    /// Waits for any delay after a failure, for the previous run to be gone, and for the stores.
    pub(crate) async fn until_it_can_run(&self) -> RunLock {
        let not_before = self.backoff.lock().until;
        sleep_until(not_before).await;
        let lock = || self.run_lock.clone().lock_owned();
        let lock = match timeout(STUCK_AFTER, lock()).await {
            Ok(lock) => lock,
            Err(_) => {
                if !self.was_stuck.send_replace(true) {
                    error!(controller = self.controller.name(), "{STUCK}");
                }
                lock().await
            }
        };
        self.was_stuck.send_replace(false);
        self.until_synced_is(true).await;
        lock
    }

    pub(crate) async fn until_it_cannot_run(&self) {
        let (mut needs, mut was_stuck) = (self.needs.clone(), self.was_stuck.subscribe());
        while self.can_run() {
            tokio::select! {
                () = needs.stores_changed() => {}
                _ = was_stuck.changed() => {}
            }
        }
    }

    async fn until_synced_is(&self, wanted: bool) {
        let mut needs = self.needs.clone();
        while needs.stores_state().is_synced() != wanted {
            needs.stores_changed().await;
        }
    }

    /// Logs the reason each time the controller starts waiting, for example for a missing CRD.
    pub(crate) async fn announce_waits(&self) {
        let (mut needs, mut was_blocked) = (self.needs.clone(), false);
        loop {
            let state = needs.stores_state();
            if let (StoreState::Blocked(reason), false) = (&state, was_blocked) {
                warn!(controller = self.controller.name(), reason, "waiting");
            }
            was_blocked = matches!(state, StoreState::Blocked(_));
            needs.stores_changed().await;
        }
    }

    /// Runs the controller whenever it can run, and restarts it after a failure. Dropping the
    /// future stops the controller at once. On shutdown, this returns when the running reconciles
    /// have finished or `--graceful-shutdown-timeout` has expired.
    pub(crate) async fn keep_running(self: &Arc<Self>, shared: &Environment, guard: &LeaseGuard) {
        let (name, shutdown) = (self.controller.name(), &shared.shutdown);
        self.set(Activity::Standby);
        loop {
            let Some(lock) = shutdown.run_until_cancelled(self.until_it_can_run()).await else {
                return;
            };
            self.set(Activity::Running);
            info!(controller = name, "running");
            let (started, run) = (Instant::now(), self.clone().run(shared.clone(), guard.clone()));
            let grace = shared.flags.graceful_shutdown_timeout;
            let failure = tokio::select! {
                () = self.until_it_cannot_run() => match self.needs.stores_state() {
                    StoreState::Failed(reason) => reason,
                    _ => {
                        self.set(Activity::Standby);
                        continue;
                    }
                },
                () = shutdown.cancelled().then(|()| sleep(grace)) => {
                    return warn!(controller = name, "cancelling work that is still running after {grace:?}");
                }
                ended = (shared.isolate)(name, run.boxed(), lock) => match ended {
                    Ok(()) if shutdown.is_cancelled() => return,
                    Ok(()) => "the controller returned unexpectedly".into(),
                    Err(error) => format!("{error:#}"),
                },
            };
            let delay = self.back_off(started);
            error!(controller = name, error = failure, "stopped; restarting in {delay:?}");
            self.set(Activity::Failed(failure));
        }
    }

    /// Delays the next run, and returns the delay.
    fn back_off(&self, started: Instant) -> Duration {
        let mut backoff = self.backoff.lock();
        let ran_well = started.elapsed() > LONGEST_RESTART_DELAY;
        let delay = if ran_well { FIRST_RESTART_DELAY } else { backoff.next_delay };
        let next_delay = (delay * 2).min(LONGEST_RESTART_DELAY);
        *backoff = Backoff { until: Instant::now() + delay, next_delay };
        delay
    }

    /// This is the part that runs on the controller's own thread.
    async fn run(self: Arc<Self>, shared: Environment, guard: LeaseGuard) -> Result<()> {
        let context = shared.runtime.context_with_own_connections(self.controller.name(), guard);
        let context = context.with_reconcile_timeout(shared.flags.reconcile_timeout);
        let in_flight = context.in_flight().clone();
        let finish = async {
            shared.shutdown.cancelled().await;
            in_flight.close();
            in_flight.wait().await;
        };
        tokio::select! {
            biased;
            () = finish => Ok(()),
            ended = self.controller.run(context) => ended,
        }
    }
}
