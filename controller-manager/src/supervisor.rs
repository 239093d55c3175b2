//! Runs controllers while their stores are usable and their Lease is ours.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use controllers_framework::{Controller, LeaseGuard, Needs, Runtime};
use futures::{
    FutureExt,
    future::{join_all, select_all},
};
use parking_lot::Mutex;
use prometheus::IntGauge;
use shared_informers::{ApiError, StoreState};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::election::Elector;

const FIRST_RESTART_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(60);

/// An initialized controller, and what it is doing.
pub(crate) struct Supervised {
    pub(crate) controller: Box<dyn Controller>,
    pub(crate) needs: Needs,
    activity: Mutex<Activity>,
}

#[derive(Clone, PartialEq)]
enum Activity {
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
        Self { controller, needs, activity: Mutex::new(Activity::Standby) }
    }

    /// One of [`STATES`], and the reason if there is one.
    pub(crate) fn state(&self) -> (&'static str, Option<String>) {
        if let Some(reason) = &self.needs.skipped {
            return ("skipped", Some(format!("not judged in a dry run: {reason}")));
        }
        let trouble = match self.needs.stores_state() {
            StoreState::Syncing(error) => return ("syncing", error),
            StoreState::Blocked(reason) => return ("waiting", Some(reason)),
            StoreState::Interrupted(reason) => Some(reason),
            _ => None,
        };
        let (state, reason) = match self.activity.lock().clone() {
            Activity::Standby => ("standby", None),
            Activity::CannotElect(reason) => ("waiting", Some(reason)),
            Activity::Running => ("running", None),
            Activity::Failed(reason) => ("failed", Some(reason)),
        };
        (state, reason.into_iter().chain(trouble).reduce(|one, other| format!("{one}; {other}")))
    }

    /// Returns whether that was a change.
    fn set(&self, activity: Activity) -> bool {
        std::mem::replace(&mut *self.activity.lock(), activity.clone()) != activity
    }

    async fn until_synced_is(&self, wanted: bool) {
        let mut needs = self.needs.clone();
        while needs.stores_state().is_synced() != wanted {
            needs.stores_changed().await;
        }
    }

    /// Says what the controller waits for, once each time.
    async fn announce_waits(&self) {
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

    /// Keeps the controller running, whenever its stores allow, until this future is dropped.
    async fn keep_running(&self, runtime: &Runtime, guard: &LeaseGuard) {
        let name = self.controller.name();
        let mut delay = FIRST_RESTART_DELAY;
        loop {
            self.set(Activity::Standby);
            self.until_synced_is(true).await;
            self.set(Activity::Running);
            info!(controller = name, "running");
            let started = Instant::now();
            let run = AssertUnwindSafe(self.controller.run(runtime.context(name, guard.clone())))
                .catch_unwind();
            let failure = tokio::select! {
                () = self.until_synced_is(false) => continue,
                ended = run => match ended {
                    Ok(Ok(())) => "it returned".into(),
                    Ok(Err(error)) => format!("{error:#}"),
                    Err(_) => "it panicked".into(),
                },
            };
            if started.elapsed() > LONGEST_RESTART_DELAY {
                delay = FIRST_RESTART_DELAY;
            }
            error!(controller = name, error = failure, "stopped; restarting in {delay:?}");
            self.set(Activity::Failed(failure));
            sleep(delay).await;
            delay = (delay * 2).min(LONGEST_RESTART_DELAY);
        }
    }
}

/// The controllers behind one Lease.
pub(crate) struct Seat {
    pub(crate) members: Vec<Arc<Supervised>>,
    pub(crate) runtime: Runtime,
}

/// Ends a term however its future ends.
struct Term<'a> {
    seat: &'a Seat,
    guard: LeaseGuard,
    is_leading: &'a IntGauge,
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.guard.set_deadline(Instant::now());
        self.is_leading.set(0);
        for member in &self.seat.members {
            member.set(Activity::Standby);
        }
    }
}

impl Seat {
    /// Returns after `shutdown`, with the controllers stopped and then the Lease released.
    pub(crate) async fn occupy(
        self,
        mut election: Option<(Elector, IntGauge)>,
        shutdown: CancellationToken,
    ) {
        let work = async {
            match &mut election {
                Some((elector, is_leading)) => self.campaign(elector, is_leading).await,
                None => self.run_members(&LeaseGuard::unlimited()).await,
            }
        };
        let announcements = join_all(self.members.iter().map(|member| member.announce_waits()));
        shutdown.run_until_cancelled(futures::future::join(work, announcements)).await;
        if let Some((elector, _)) = &mut election {
            elector.release().await;
        }
    }

    /// A replica that cannot work leaves the Lease to one that may.
    async fn campaign(&self, elector: &mut Elector, is_leading: &IntGauge) {
        loop {
            select_all(self.members.iter().map(|member| member.until_synced_is(true).boxed()))
                .await;
            tokio::select! {
                () = self.serve_a_term(elector, is_leading) => continue,
                () = self.until_none_can_run() => {}
            }
            elector.release().await;
        }
    }

    async fn serve_a_term(&self, elector: &mut Elector, is_leading: &IntGauge) {
        let lease = elector.key.to_string();
        let guard = elector.acquire(|error| self.report_attempt(&lease, error)).await;
        let term = Term { seat: self, guard, is_leading };
        is_leading.set(1);
        info!(lease, "leading");
        tokio::select! {
            // First, so that a process that wakes from a freeze notices before it works.
            biased;
            reason = elector.hold(&term.guard) => warn!(
                lease,
                reason,
                "lost the Lease; standing by",
            ),
            () = self.run_members(&term.guard) => {}
        }
    }

    fn report_attempt(&self, lease: &str, error: Option<&ApiError>) {
        let activity = error.map_or(Activity::Standby, |error| {
            Activity::CannotElect(format!("cannot use Lease {lease}: {error}"))
        });
        let changes = self.members.iter().filter(|member| member.set(activity.clone())).count();
        if let Some(error) = error.filter(|_| changes > 0) {
            warn!(lease, %error, "cannot take part in the election");
        }
    }

    async fn run_members(&self, guard: &LeaseGuard) {
        join_all(self.members.iter().map(|member| member.keep_running(&self.runtime, guard))).await;
    }

    async fn until_none_can_run(&self) {
        while let Some(member) =
            self.members.iter().find(|member| member.needs.stores_state().is_synced())
        {
            member.until_synced_is(false).await;
        }
    }
}
