//! Competes for a Lease while its controllers can run, and runs them while this replica holds it.

#[cfg(test)]
mod tests;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use controllers_framework::LeaseGuard;
use futures::{
    FutureExt,
    future::{join, join_all, select_all},
};
use prometheus::IntGauge;
use shared_informers::ApiError;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::{
    election::Elector,
    supervisor::{Activity, Environment, Supervised},
};

/// The controllers that share one Lease.
pub(crate) struct Candidate {
    pub(crate) members: Vec<Arc<Supervised>>,
    pub(crate) shared: Environment,
    /// Set once the API server has answered an attempt in time, even with an error.
    pub(crate) has_taken_part: Arc<AtomicBool>,
}

/// One period of leadership. Dropping it stops further writes and puts the controllers on standby,
/// even if the future that owns it is cancelled.
struct Term<'a> {
    members: &'a [Arc<Supervised>],
    guard: LeaseGuard,
    is_leading: Option<&'a IntGauge>,
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.guard.set_deadline(Instant::now());
        self.is_leading.inspect(|is_leading| is_leading.set(0));
        for member in self.members {
            member.set(Activity::Standby);
        }
    }
}

impl Candidate {
    /// Runs until shutdown. Before it returns, it stops the controllers and releases the Lease, in
    /// that order.
    pub(crate) async fn run(self, mut election: Option<(Elector, IntGauge)>) {
        let work = async {
            match &mut election {
                Some((elector, is_leading)) => self.campaign(elector, is_leading).await,
                None => self.run_members(&self.term(LeaseGuard::unlimited(), None)).await,
            }
        };
        let announcements = join_all(self.members.iter().map(|member| member.announce_waits()));
        join(work, self.shared.shutdown.run_until_cancelled(announcements)).await;
    }

    fn term<'a>(&'a self, guard: LeaseGuard, is_leading: Option<&'a IntGauge>) -> Term<'a> {
        Term { members: &self.members, guard, is_leading }
    }

    /// Competes for the Lease only while at least one controller can run. Otherwise it releases the
    /// Lease, so that a healthier replica can take over.
    async fn campaign(&self, elector: &mut Elector, is_leading: &IntGauge) {
        while self.shared.shutdown.run_until_cancelled(self.until_one_can_run()).await.is_some() {
            tokio::select! {
                // Poll the term first, so that a controller whose store failed is marked as failed.
                biased;
                () = self.serve_a_term(elector, is_leading) => continue,
                () = self.until_none_can_run() => {}
            }
            elector.release().await;
        }
        elector.release().await;
    }

    /// Acquires the Lease and runs the controllers. The Lease is renewed until they have stopped,
    /// even during a shutdown.
    async fn serve_a_term(&self, elector: &mut Elector, is_leading: &IntGauge) {
        let lease = elector.key.to_string();
        let acquire = elector.acquire(|error| self.report_attempt(&lease, error));
        let Some(guard) = self.shared.shutdown.run_until_cancelled(acquire).await else { return };
        let term = self.term(guard, Some(is_leading));
        is_leading.set(1);
        info!(lease, "leading");
        tokio::select! {
            // Poll the Lease first, so that a process that was frozen notices its loss before it
            // does more work.
            biased;
            reason = elector.hold(&term.guard) => warn!(
                lease,
                reason,
                "lost the Lease; standing by",
            ),
            () = self.run_members(&term) => {}
        }
    }

    fn report_attempt(&self, lease: &str, error: Option<&ApiError>) {
        // An error response counts as an answer. It would hit every replica alike, and making them
        // all unready would take down the webhooks.
        let is_answered = error.is_none_or(|error| error.code().is_some());
        self.has_taken_part.fetch_or(is_answered, Ordering::Relaxed);
        let activity = error.map_or(Activity::Standby, |error| {
            Activity::CannotElect(format!("cannot use Lease {lease}: {error}"))
        });
        let changes = self.members.iter().filter(|member| member.set(activity.clone())).count();
        if let Some(error) = error.filter(|_| changes > 0) {
            warn!(lease, %error, "cannot take part in the election");
        }
    }

    async fn run_members(&self, term: &Term<'_>) {
        let runs = self.members.iter().map(|member| member.keep_running(&self.shared, &term.guard));
        join_all(runs).await;
    }

    async fn until_one_can_run(&self) {
        select_all(self.members.iter().map(|member| member.until_it_can_run().map(drop).boxed()))
            .await;
    }

    async fn until_none_can_run(&self) {
        while let Some(member) = self.members.iter().find(|member| member.can_run()) {
            member.until_it_cannot_run().await;
        }
    }
}
