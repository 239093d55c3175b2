use anyhow::Context as _;
use prometheus::Registry;
use tokio::time::sleep;

use super::{schedule::LONGEST_DELAY, *};
use crate::{Retry, metrics::Metrics};

const SECOND: Duration = Duration::from_secs(1);

const TIMEOUT: Duration = Duration::from_secs(600);

fn queue<K: Clone + Eq + Hash>() -> Queue<K> {
    let metrics = Metrics::register(&Registry::new()).unwrap().of_queue("test");
    Queue::new(metrics, TaskTracker::new(), TIMEOUT, None)
}

/// Runs a queue with Tokio's clock paused, and returns the time at which each reconcile started.
async fn starts<K: Clone + Eq + Hash + Display, F: Future<Output = Outcome>>(
    keys: &[K],
    workers: usize,
    seconds: u32,
    reconcile: impl Fn(Queue<K>, K, usize) -> F,
) -> Vec<(K, Duration)> {
    let queue = queue();
    keys.iter().for_each(|key| queue.add(key.clone()));
    let (begin, log) = (Instant::now(), Mutex::new(Vec::new()));
    let run = queue.run(workers, |key: K| {
        let earlier_turns = log.lock().iter().filter(|(known, _)| *known == key).count();
        log.lock().push((key.clone(), begin.elapsed()));
        reconcile(queue.clone(), key, earlier_turns)
    });
    timeout(SECOND * seconds, run).await.unwrap_err();
    log.into_inner()
}

fn times_of<K: PartialEq>(log: &[(K, Duration)], key: K) -> Vec<u64> {
    log.iter().filter(|(known, _)| *known == key).map(|(_, at)| at.as_secs()).collect()
}

fn add_later<K: Clone + Eq + Hash + Send + 'static>(queue: &Queue<K>, key: K, seconds: u32) {
    let queue = queue.clone();
    tokio::spawn(async move {
        sleep(SECOND * seconds).await;
        queue.add(key);
    });
}

#[tokio::test(start_paused = true)]
async fn duplicates_merge_and_workers_are_bounded() {
    let log = starts(&[1, 2, 1, 3, 2], 2, 10, async |_, _, _| {
        sleep(SECOND).await;
        Ok(None)
    });
    assert_eq!(log.await, [(1, Duration::ZERO), (2, Duration::ZERO), (3, SECOND)]);
}

#[tokio::test(start_paused = true)]
async fn a_key_added_during_its_turn_gets_one_more_afterwards() {
    let log = starts(&[1], 4, 10, async |queue, key, turn| {
        if turn == 0 {
            queue.add(key);
            queue.add(key);
        }
        sleep(SECOND).await;
        Ok(None)
    });
    assert_eq!(log.await, [(1, Duration::ZERO), (1, SECOND)]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_backs_off_up_to_a_cap_and_is_never_dropped() {
    let log = starts(&[1], 1, 3600, async |_, _, _| Err(anyhow!("no"))).await;
    let gaps: Vec<_> = log.windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
    assert!(gaps[0] < SECOND / 10);
    assert!(gaps[15..].iter().all(|gap| (30..=60).contains(&gap.as_secs())), "{gaps:?}");
    assert!(log.last().unwrap().1 > SECOND * 3500);
}

#[tokio::test(start_paused = true)]
async fn success_resets_the_backoff() {
    let log = starts(&[1], 1, 3600, async |_, _, turn| match turn {
        12 => Ok(Some(SECOND)),
        14 => Ok(None),
        _ => Err(anyhow!("no")),
    });
    let log = log.await;
    assert_eq!(log.len(), 15);
    assert!(log[14].1 - log[13].1 < SECOND / 10);
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_retried_and_spares_other_keys() {
    let log = starts(&[1, 2], 1, 10, async |_, key, turn| {
        assert!(key != 1 || turn > 0, "a bug");
        Ok(None)
    });
    assert_eq!(log.await.iter().map(|(key, _)| *key).collect::<Vec<_>>(), [1, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_absurd_delay_is_shortened() {
    let log = starts(&[1], 1, 25 * 3600, async |_, _, _| Ok(Some(Duration::MAX)));
    assert_eq!(log.await, [(1, Duration::ZERO), (1, LONGEST_DELAY)]);
}

#[tokio::test(start_paused = true)]
async fn namespaces_that_hang_leave_workers_to_the_others() {
    for hanging in [1, 3] {
        let keys: Vec<_> = (0..100).map(|n| format!("slow-{}/{n}", n % hanging)).collect();
        let log = starts(&keys, 16, 300, async |queue, key, turn| {
            if key == "slow-0/0" && turn == 0 {
                (1..290).for_each(|second| add_later(&queue, format!("quick/{second}"), second));
            }
            if key.starts_with("slow") {
                sleep(SECOND * 10).await;
                return Err(anyhow!("the webhook timed out"));
            }
            Ok(None)
        });
        let log = log.await;
        assert!((1..290).all(|second| times_of(&log, format!("quick/{second}")) == [second]));
        assert_eq!(log.iter().filter(|(_, at)| at.is_zero()).count(), 12);
        assert!(keys.into_iter().all(|key| times_of(&log, key).len() > 1));
    }
}

#[tokio::test(start_paused = true)]
async fn busy_namespaces_take_turns_within_the_number_of_workers() {
    let log = starts(&["a/1", "a/2", "a/3", "b/1", "b/2", "c/1"], 1, 10, async |_, _, _| {
        sleep(SECOND).await;
        Ok(None)
    });
    let expected = ["a/1", "b/1", "c/1", "a/2", "b/2", "a/3"].into_iter().zip(0..);
    assert_eq!(log.await, Vec::from_iter(expected.map(|(key, at)| (key, SECOND * at))));
}

#[tokio::test(start_paused = true)]
async fn a_retry_yields_to_new_work_but_not_for_ever() {
    let log = starts(&[0, 1], 1, 100, async |queue, key, turn| {
        sleep(SECOND).await;
        if key == 0 {
            return if turn == 0 { Err(anyhow!("no")) } else { Ok(None) };
        }
        queue.add(key + 1);
        Ok(None)
    });
    assert_eq!(times_of(&log.await, 0), [0, 8]);
}

#[tokio::test(start_paused = true)]
async fn a_change_makes_a_waiting_retry_new_work() {
    let log = starts(&[0, 1], 1, 100, async |queue, key, turn| {
        sleep(SECOND).await;
        match (key, turn) {
            (0, 0) => return Err(anyhow!("no")),
            (1, _) => [0, 2].into_iter().for_each(|key| queue.add(key)),
            _ => {}
        }
        Ok(None)
    });
    assert_eq!(log.await.iter().map(|(key, _)| *key).collect::<Vec<_>>(), [0, 1, 0, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_can_say_when_it_is_retried() {
    let half_a_minute = SECOND * 30;
    for (retry, alone, with_a_change) in [
        (Retry::Never, &[0][..], [0, 5]),
        (Retry::After(half_a_minute), &[0, 30], [0, 5]),
        (Retry::NotBefore(half_a_minute), &[0, 30], [0, 30]),
    ] {
        let log = starts(&[1, 2], 1, 100, async |queue, key, turn| match (key, turn) {
            (1 | 2, 0) => {
                add_later(&queue, key + 1, 5);
                Err(anyhow!("no")).context(retry)
            }
            _ => Ok(None),
        });
        let log = log.await;
        assert_eq!((&times_of(&log, 1)[..], &times_of(&log, 2)[..]), (alone, &with_a_change[..]));
        assert_eq!(times_of(&log, 3), [5], "other keys go on");
    }
}

#[tokio::test(start_paused = true)]
async fn a_periodic_key_comes_back_however_its_turn_ends() {
    let log = starts(&[0], 1, 35, async |queue, key, turn| match (key, turn) {
        (0, _) => {
            queue.add_periodic(1, SECOND * 10);
            Ok(None)
        }
        (_, 1) => Err(anyhow!("no")).context(Retry::Never),
        (_, 2) => {
            assert_eq!(queue.0.metrics.rescheduled.get(), 1, "its first turn counts as such");
            Ok(Some(SECOND * 100))
        }
        _ => Ok(None),
    });
    assert_eq!(times_of(&log.await, 1), [0, 10, 20, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_large_key_pauses_without_holding_a_worker() {
    let log = starts(&[1, 2], 1, 5, async |queue, key, _| {
        if key == 1 {
            queue.debounce(&key, 100_000);
            queue.add(key);
        }
        Ok(None)
    });
    let log = log.await;
    assert_eq!((times_of(&log, 1), times_of(&log, 2)), (vec![0, 2, 4], vec![0]));
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_hangs_is_cancelled_and_retried() {
    let log = starts(&[1], 1, 700, async |_, _, _| std::future::pending().await);
    assert_eq!(times_of(&log.await, 1), [0, TIMEOUT.as_secs()]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_the_work_under_way_and_starts_no_more() {
    let (queue, finished) = (queue(), Mutex::new(Vec::new()));
    (1..5).for_each(|key| queue.add(key));
    let run = queue.run(2, async |key| {
        sleep(SECOND * 2 * key).await;
        finished.lock().push(key);
        Ok(None)
    });
    let drain = async {
        sleep(SECOND).await;
        queue.0.in_flight.close();
        queue.0.in_flight.wait().await;
        assert_eq!(*finished.lock(), [1, 2]);
        sleep(SECOND * 100).await;
    };
    tokio::select! {
        _ = run => panic!("the queue ended"),
        () = drain => assert_eq!(*finished.lock(), [1, 2]),
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_gets_its_turn_while_many_namespaces_keep_every_worker_busy() {
    let mut keys = vec!["failing/a".to_owned()];
    keys.extend((0..40).map(|number| format!("busy-{number}/a")));
    let log = starts(&keys, 16, 100, async |queue, key, turn| {
        sleep(SECOND).await;
        if key != "failing/a" {
            queue.add(key);
        } else if turn == 0 {
            return Err(anyhow!("no"));
        }
        Ok(None)
    });
    assert_eq!(times_of(&log.await, "failing/a".into()), [0, 2]);
}

#[tokio::test(start_paused = true)]
async fn retries_that_hang_in_many_namespaces_leave_workers_to_new_work() {
    let keys: Vec<_> = (0..100).map(|number| format!("slow-{number}/a")).collect();
    let log = starts(&keys, 16, 100, async |queue, key, turn| {
        if key == "slow-0/a" && turn == 0 {
            (1..90).for_each(|second| add_later(&queue, format!("quick/{second}"), second));
        }
        if key.starts_with("quick") {
            return Ok(None);
        } else if turn > 0 {
            sleep(SECOND * 100).await;
        }
        Err(anyhow!("the webhook timed out"))
    });
    let log = log.await;
    assert!((1..90).all(|second| times_of(&log, format!("quick/{second}")) == [second]));
}

#[tokio::test(start_paused = true)]
async fn fewer_than_four_workers_keep_no_reserve() {
    let log = starts(&["a/1", "a/2", "a/3"], 3, 10, async |_, _, _| std::future::pending().await);
    assert_eq!(log.await.len(), 3);
}
