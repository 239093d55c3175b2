//! Tests leader election on paused time, against a fake API server that holds one Lease.

use std::{convert::Infallible, future::pending, sync::Arc};

use clap::{Args, Command, FromArgMatches};
use http::{Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::time::sleep;

use super::*;
use crate::cluster;

pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn flags<F: Args + FromArgMatches>(arguments: &[&str]) -> F {
    let command = F::augment_args(Command::new("test").no_binary_name(true));
    F::from_arg_matches(&command.get_matches_from(arguments)).unwrap()
}

/// The stored Lease. A write succeeds only if it carries the current resource version.
#[derive(Clone, Default)]
pub(crate) struct Stored(Arc<Mutex<Option<Lease>>>);

/// One replica's simulated connection to the API server.
#[derive(Default)]
pub(crate) struct Link {
    /// How long a request takes. It takes effect halfway through.
    pub(crate) delay: Duration,
    /// How many of the next requests are lost before they reach the server.
    pub(crate) lost_requests: usize,
    /// How many of the next requests take effect, but are never answered.
    pub(crate) lost_answers: usize,
}

impl Stored {
    pub(crate) fn holder(&self) -> String {
        self.0.lock().as_ref().map(holder).unwrap_or_default().into()
    }

    fn answer(&self, method: &Method, body: &[u8]) -> (u16, Option<Lease>) {
        let mut stored = self.0.lock();
        if method == Method::GET {
            return (if stored.is_some() { 200 } else { 404 }, stored.clone());
        }
        let mut lease: Lease = serde_json::from_slice(body).unwrap();
        let version = stored.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
        if lease.metadata.resource_version != version {
            return (409, None);
        }
        let next = version.map_or(1, |version| version.parse::<u32>().unwrap() + 1);
        lease.metadata.resource_version = Some(next.to_string());
        *stored = Some(lease);
        (200, stored.clone())
    }

    pub(crate) fn elector(&self, identity: &str) -> (Elector, Arc<Mutex<Link>>) {
        let link = Arc::new(Mutex::new(Link::default()));
        let (stored, for_requests) = (self.clone(), link.clone());
        let transport = tower::service_fn(move |request: Request<Body>| {
            let (stored, mut link) = (stored.clone(), for_requests.lock());
            let (delay, is_lost, is_unanswered) =
                (link.delay, link.lost_requests > 0, link.lost_answers > 0);
            link.lost_requests -= usize::from(is_lost);
            link.lost_answers -= usize::from(is_unanswered);
            async move {
                let (head, body) = request.into_parts();
                sleep(delay / 2).await;
                if is_lost {
                    pending::<()>().await;
                }
                let (code, lease) =
                    stored.answer(&head.method, &body.collect_bytes().await.unwrap());
                if is_unanswered {
                    pending::<()>().await;
                }
                sleep(delay / 2).await;
                let body = Body::from(serde_json::to_vec(&lease).unwrap());
                Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
            }
        });
        let api = cluster::unconnected(&Registry::new()).unwrap();
        let api = api.with_client(kube::Client::new(transport, "default"));
        let key = ObjectKey::new("default", "lease");
        (Elector::new(&api, key, identity.into(), flags(&[])), link)
    }
}

async fn acquire(elector: &mut Elector) -> LeaseGuard {
    timeout(60 * SECOND, elector.acquire(|_| {})).await.expect("it never leads")
}

/// Holds the Lease for `seconds`, and checks that `guard` stays valid throughout.
async fn hold_for(seconds: u32, elector: &mut Elector, guard: &LeaseGuard) {
    let watch = async {
        for _ in 0..seconds * 10 {
            assert!(guard.is_valid());
            sleep(SECOND / 10).await;
        }
    };
    tokio::select! {
        reason = elector.hold(guard) => panic!("{reason}"),
        () = watch => {}
    }
}

#[tokio::test(start_paused = true)]
async fn with_slow_requests_it_leads_and_then_releases_or_lets_the_lease_expire() {
    // After a cancelled renewal, a release needs three requests, which may exceed its time limit.
    for (delay, holder_after_release) in [(3 * SECOND, ""), (9 * SECOND / 2, "slow")] {
        let stored = Stored::default();
        let ((mut slow, link), (mut rival, _)) = (stored.elector("slow"), stored.elector("rival"));
        link.lock().delay = delay;
        let guard = acquire(&mut slow).await;
        tokio::select! {
            _ = rival.acquire(|_| {}) => panic!("both lead"),
            () = hold_for(120, &mut slow, &guard) => {}
        }
        timeout(LONGEST_RELEASE + SECOND, slow.release()).await.unwrap();
        assert_eq!(stored.holder(), holder_after_release);
        acquire(&mut rival).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_connection_or_a_lost_answer_costs_no_term() {
    let (mut elector, link) = Stored::default().elector("a");
    let guard = acquire(&mut elector).await;
    link.lock().lost_requests = 1;
    hold_for(30, &mut elector, &guard).await;
    link.lock().lost_answers = 1;
    hold_for(30, &mut elector, &guard).await;
    assert_eq!(link.lock().lost_answers, 0);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_well_before_a_rival_starts() {
    for delay in [Duration::ZERO, 3 * SECOND] {
        let stored = Stored::default();
        let ((mut leader, link), (mut rival, _)) = (stored.elector("a"), stored.elector("b"));
        link.lock().delay = delay;
        let guard = acquire(&mut leader).await;
        link.lock().lost_requests = usize::MAX;
        let lose = async {
            assert_eq!(leader.hold(&guard).await, "it could not be renewed in time");
            assert!(!guard.is_valid());
            Instant::now()
        };
        let (lost_at, _) = tokio::join!(lose, acquire(&mut rival));
        assert!(lost_at.elapsed() >= 5 * SECOND, "{:?}", lost_at.elapsed());
        assert_eq!(stored.holder(), "b");
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_claims_at_once_one_wins_and_only_the_winner_can_release() {
    let stored = Stored::default();
    let ((mut first, link), (mut second, other_link)) = (stored.elector("a"), stored.elector("b"));
    (link.lock().delay, other_link.lock().delay) = (SECOND, 11 * SECOND / 10);
    let (won, lost) = tokio::join!(first.attempt(), second.attempt());
    assert_eq!((won.unwrap(), lost.unwrap()), (true, false));
    second.release().await;
    assert_eq!(stored.holder(), "a");

    first.release().await;
    assert!(second.attempt().await.unwrap(), "a released Lease need not expire");
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_lease_was_taken_gives_way_and_leaves_it_alone() {
    let stored = Stored::default();
    let ((mut frozen, _), (mut rival, _)) = (stored.elector("a"), stored.elector("b"));
    let guard = acquire(&mut frozen).await;
    acquire(&mut rival).await;
    assert!(!guard.is_valid());
    frozen.release().await;
    assert!(!frozen.attempt().await.unwrap());
    assert_eq!(stored.holder(), "b");
}
