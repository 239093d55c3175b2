//! Tests a supervised controller under leader election, on paused time.

use std::time::Duration;

use anyhow::{Result, ensure};
use controllers_framework::{Context, Initializer, InputState, Runnable, Runtime, controller};
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::{
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{
    cluster,
    election::tests::{Link, SECOND, Stored, flags},
    threads::{Run, RunLock},
};

/// What happened, and after how many seconds.
type Log = Arc<Mutex<Vec<(u64, &'static str)>>>;

/// A controller that reconciles two keys in turn, taking `work` for each. Fails if `work` is zero.
struct Worker {
    work: Duration,
    log: Log,
    since: Instant,
}

impl Runnable for Worker {
    async fn run(&self, context: Context) -> Result<()> {
        let note = |what| self.log.lock().push((self.since.elapsed().as_secs(), what));
        note("run");
        ensure!(!self.work.is_zero(), "a bug");
        let queue = context.queue();
        queue.add(1);
        queue.add(2);
        let reconcile = |_| async {
            note("start");
            sleep(self.work).await;
            note("finish");
            Ok(None)
        };
        queue.run(1, reconcile).await
    }
}

fn inline(_: &'static str, run: Run, lock: RunLock) -> Run {
    run.inspect(move |_| drop(lock)).boxed()
}

/// Simulates a run that blocks a thread for its first minute.
fn blocking(_: &'static str, run: Run, lock: RunLock) -> Run {
    tokio::spawn(sleep(60 * SECOND).map(move |()| drop(lock)));
    run
}

struct Replica {
    member: Arc<Supervised>,
    log: Log,
    link: Arc<Mutex<Link>>,
    stored: Stored,
    input: watch::Sender<InputState>,
    has_taken_part: Arc<AtomicBool>,
    shutdown: CancellationToken,
    task: JoinHandle<()>,
    _background: JoinSet<()>,
}

impl Replica {
    fn start(work: Duration, isolate: fn(&'static str, Run, RunLock) -> Run) -> Self {
        let (registry, mut background) = (Registry::new(), JoinSet::new());
        let api = cluster::unconnected(&registry).unwrap();
        let (log, (input, input_state)) = (Log::default(), watch::channel(InputState::Loaded));
        let worker = Worker { work, log: log.clone(), since: Instant::now() };
        let mut worker = controller("worker", |setup| {
            setup.input(input_state);
            Ok(worker)
        });
        let mut initializer = Initializer::new(api.clone(), &registry, false).unwrap();
        let needs = initializer.initialize(&mut worker).unwrap();
        let (informers, _) = initializer.start(&mut background).unwrap();
        let runtime = Runtime::start(api, informers, &registry, false, &mut background).unwrap();

        let (stored, shutdown) = (Stored::default(), CancellationToken::new());
        let (elector, link) = stored.elector("us");
        let member = Arc::new(Supervised::new(Box::new(worker), needs));
        let has_taken_part = Arc::<AtomicBool>::default();
        let candidate = Candidate {
            members: vec![member.clone()],
            shared: Environment {
                runtime,
                flags: flags(&["--reconcile-timeout=5m"]),
                isolate,
                shutdown: shutdown.clone(),
            },
            has_taken_part: has_taken_part.clone(),
        };
        let is_leading = IntGauge::new("leading", "1 while leading.").unwrap();
        let task = tokio::spawn(candidate.run(Some((elector, is_leading))));
        Self {
            member,
            log,
            link,
            stored,
            input,
            has_taken_part,
            shutdown,
            task,
            _background: background,
        }
    }

    fn times_of(&self, wanted: &str) -> Vec<u64> {
        self.log.lock().iter().filter(|(_, what)| *what == wanted).map(|(at, _)| *at).collect()
    }

    /// Waits for `seconds`, and returns the controller's state and the Lease's holder.
    async fn after(&self, seconds: u32) -> (&'static str, String) {
        sleep(seconds * SECOND).await;
        (self.member.state().0, self.stored.holder())
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_controller_is_restarted_ever_more_slowly() {
    let replica = Replica::start(Duration::ZERO, inline);
    assert_eq!(replica.after(200).await, ("failed", "us".into()));
    assert_eq!(replica.times_of("run"), [0, 1, 3, 7, 15, 31, 63, 123, 183]);
    assert_eq!(replica.member.state().1.unwrap(), "a bug");
}

#[tokio::test(start_paused = true)]
async fn at_a_shutdown_work_under_way_finishes_under_the_lease_and_no_more_starts() {
    // Without renewals, the term would end at 10 s.
    let mut replica = Replica::start(21 * SECOND / 2, inline);
    replica.after(1).await;
    replica.shutdown.cancel();
    assert_eq!(replica.after(9).await, ("running", "us".into()));
    (&mut replica.task).await.unwrap();
    assert_eq!(*replica.log.lock(), [(0, "run"), (0, "start"), (10, "finish")]);
    assert_eq!(replica.stored.holder(), "");
}

#[tokio::test(start_paused = true)]
async fn at_a_shutdown_work_that_outlasts_its_time_is_given_up() {
    let mut replica = Replica::start(60 * SECOND, blocking);
    replica.after(1).await;
    replica.shutdown.cancel();
    let asked = Instant::now();
    (&mut replica.task).await.unwrap();
    assert_eq!((asked.elapsed().as_secs(), replica.stored.holder()), (10, String::new()));
    replica.after(100).await;
    assert!(replica.times_of("finish").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_never_ends_makes_way_after_its_timeout() {
    let replica = Replica::start(3600 * SECOND, inline);
    replica.after(301).await;
    assert_eq!(replica.times_of("start"), [0, 300]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_stops_the_controller_until_it_is_won_again() {
    let replica = Replica::start(15 * SECOND, inline);
    replica.after(1).await;
    replica.link.lock().lost_requests = usize::MAX;
    assert_eq!(replica.after(20).await.0, "waiting");
    assert!(replica.times_of("finish").is_empty());
    replica.link.lock().lost_requests = 0;
    assert_eq!(replica.after(10).await, ("running", "us".into()));
    assert_eq!(replica.times_of("run").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_work_frees_the_lease() {
    let replica = Replica::start(SECOND, inline);
    assert_eq!(replica.after(1).await, ("running", "us".into()));
    replica.input.send_replace(InputState::Delayed("a slow disk".into()));
    assert_eq!(replica.after(30).await, ("waiting", String::new()));
    replica.input.send_replace(InputState::Loaded);
    assert_eq!(replica.after(1).await, ("running", "us".into()));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_blocks_a_thread_is_waited_for_without_the_lease() {
    let replica = Replica::start(Duration::ZERO, blocking);
    assert_eq!(replica.after(59).await, ("failed", String::new()));
    assert!(replica.member.state().1.unwrap().contains("blocks a thread"));
    replica.after(2).await;
    assert_eq!(replica.times_of("run"), [0, 60]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_takes_part_only_once_an_attempt_is_answered() {
    let replica = Replica::start(SECOND, inline);
    replica.link.lock().delay = 12 * SECOND;
    assert_eq!(replica.after(60).await, ("waiting", String::new()));
    assert!(!replica.has_taken_part.load(Ordering::Relaxed));
    replica.link.lock().delay = 3 * SECOND;
    assert_eq!(replica.after(15).await, ("running", "us".into()));
    assert!(replica.has_taken_part.load(Ordering::Relaxed));
}
