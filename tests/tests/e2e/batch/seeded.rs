//! The manager is killed at random moments while pods fail, succeed and are evicted.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread::sleep,
    time::Duration,
};

use super::*;

/// This Job gets one fault at a time, so each fault costs one retry.
const BY_POD: &str = "by-pod";
/// This Job gets many faults at once, and overlapping faults share a retry.
const BURST: &str = "burst";
/// This Job restarts as a whole, so all faults within one version cost one retry.
const WHOLE: &str = "whole";
/// The name, policy action and replicas of each Job.
const JOBS: [(&str, &str, u32); 3] =
    [(BY_POD, "RestartPod", 6), (BURST, "RestartPod", 3), (WHOLE, "RestartJob", 2)];
const MOST_SUCCESSES: usize = 3;

/// Injects faults into pods and records them, so that the Jobs' final status can be checked.
struct Chaos<'a> {
    kube: &'a Kube,
    random: fastrand::Rng,
    /// For each Job, the UIDs of the pods that got a fault. For `WHOLE`, the Job versions instead.
    causes: BTreeMap<String, BTreeSet<String>>,
    /// The UID of each pod that was made to succeed, by name.
    successes: BTreeMap<String, Value>,
}

/// Parses a Job's ledger, relying only on its documented format.
fn ledger(job: &Value) -> Value {
    let ledger =
        job["status"]["controlledResources"]["controller-manager.internal/ledger"].as_str();
    serde_json::from_str(ledger.unwrap_or("{}")).unwrap()
}

fn is_recorded(job: &Value, pod: &Value, state: &str) -> bool {
    let index: u32 = name_of(pod).rsplit('-').next().unwrap().parse().unwrap();
    ledger(job)["pods"]["a"][state].as_str().into_iter().flat_map(|ranges| ranges.split(',')).any(
        |range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            (first.parse().unwrap()..=last.parse().unwrap()).contains(&index)
        },
    )
}

fn retries(job: &Value) -> usize {
    job["status"]["retryCount"].as_u64().unwrap_or(0) as usize
}

impl Chaos<'_> {
    fn faults(&self, job: &str) -> usize {
        self.causes.get(job).map_or(0, BTreeSet::len)
    }

    /// Advances each pod as a scheduler and a kubelet would. Each running pod is ended or deleted
    /// with a probability of about `odds`.
    fn tick(&mut self, odds: f32) -> Result<()> {
        for group in self.kube.list("PodGroup")?.iter().filter(|group| group["status"].is_null()) {
            self.kube
                .patch("PodGroup", name_of(group), json!({"status": {"phase": "Inqueue"}}))
                .ok();
        }
        // List the pods before the Jobs, so that a ledger entry refers to the listed pod or to a
        // replacement, and never to an earlier pod.
        let pods = self.kube.list("Pod")?;
        let jobs = self.kube.list(JOB)?;
        for pod in &pods {
            let job = jobs.iter().find(|job| name_of(pod).starts_with(name_of(job))).unwrap();
            // Ignore errors. If the manager has deleted the pod meanwhile, no fault was injected.
            self.tend(job, pod, odds).ok();
        }
        Ok(())
    }

    fn tend(&mut self, job: &Value, pod: &Value, odds: f32) -> Result<()> {
        let (kube, phase) = (self.kube, pod["status"]["phase"].as_str().unwrap());
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            return match phase {
                "Running" => report(kube, pod, Some([0, 137][self.random.usize(..2)])).map(drop),
                _ => delete_pod(kube, pod, true),
            };
        }
        if phase == "Pending" {
            bind(kube, name_of(pod), "node").ok();
            return report(kube, pod, None).map(drop);
        }
        if phase == "Succeeded" && is_recorded(job, pod, "succeeded") {
            return delete_pod(kube, pod, true);
        }
        if phase != "Running" || self.random.f32() >= odds {
            return Ok(());
        }
        let is_recovering =
            retries(job) < self.faults(name_of(job)) || !ledger(job)["restarted"].is_null();
        match self.random.u8(..4) {
            0 if name_of(job) == BY_POD && self.successes.len() < MOST_SUCCESSES => {
                report(kube, pod, Some(0))?;
                self.successes.insert(name_of(pod).into(), uid(pod).clone());
                return Ok(());
            }
            _ if name_of(job) == BY_POD && is_recovering => return Ok(()),
            // Delete only recorded pods. A pod that is removed before it is recorded raises no
            // event.
            way @ (1 | 2) if is_recorded(job, pod, "live") => delete_pod(kube, pod, way == 1)?,
            _ => drop(report(kube, pod, Some(1))?),
        }
        let version = &pod["metadata"]["annotations"]["volcano.sh/job-version"];
        let cause = if name_of(job) == WHOLE { version } else { uid(pod) };
        self.causes.entry(name_of(job).into()).or_default().insert(cause.to_string());
        Ok(())
    }
}

fn run(seed: u64) -> Result<()> {
    let cluster = cluster()?;
    let (kube, since) = (&cluster.kube, cluster.kube.version("Pod")?);
    for (name, action, replicas) in JOBS {
        let spec = merged(
            policies(&[("PodFailed", action), ("PodEvicted", action)]),
            json!({"maxRetry": 1000}),
        );
        kube.create(job(name, &[task("a", replicas, "")], spec))?;
    }
    let (causes, successes) = Default::default();
    let mut chaos = Chaos { kube, random: fastrand::Rng::with_seed(seed), causes, successes };
    let mut kills = 0;
    while kills < 15
        || chaos.successes.is_empty()
        || JOBS.iter().any(|(job, ..)| chaos.faults(job) < 3)
    {
        // The rate limit spreads out a reconcile's writes, so that a kill can fall between them.
        let mut manager = start(
            &cluster,
            &[
                "--controllers=-queue,-gc,-cronjob,-jobflow,-jobtemplate,-colocation-config",
                "--kube-api-qps=40",
                "--kube-api-burst=1",
            ],
        )?;
        manager.quiet = true;
        for _ in 0..chaos.random.u8(1..6) {
            chaos.tick(0.12)?;
            sleep(Duration::from_millis(chaos.random.u64(..300)));
        }
        drop(manager);
        chaos.tick(0.12)?;
        kills += 1;
        ensure!(kills < 200, "the Jobs make no progress");
    }

    let manager = start(&cluster, &[])?;
    let succeeded = chaos.successes.len();
    let check = |chaos: &Chaos<'_>| {
        JOBS.into_iter().try_for_each(|(name, _, replicas)| {
            let (job, faults) = (kube.get(JOB, name)?, chaos.faults(name));
            let fewest = if name == BURST { 1 } else { faults };
            let succeeded = if name == BY_POD { succeeded as u64 } else { 0 };
            let status = &job["status"];
            let counts = ["running", "succeeded"].map(|count| status[count].as_u64().unwrap_or(0));
            ensure!(
                (fewest..=faults).contains(&retries(&job))
                    && counts == [u64::from(replicas) - succeeded, succeeded]
                    && status["state"]["phase"] == "Running",
                "{name} had {faults} faults: {status}"
            );
            Ok(())
        })
    };
    eventually("each fault to be counted once", || {
        chaos.tick(0.0)?;
        check(&chaos)?;
        // Check again after settling. The range allowed for `BURST` is wide enough that a status
        // from before the last faults could have passed.
        manager.settle()?;
        check(&chaos)
    })?;
    let mut last = BTreeMap::new();
    for event in kube.history("Pod", &since)?.iter().filter(|event| event["type"] == "ADDED") {
        last.insert(name_of(&event["object"]).to_owned(), uid(&event["object"]).clone());
    }
    last.retain(|name, _| chaos.successes.contains_key(name));
    assert_eq!(last, chaos.successes, "a pod that had succeeded ran again");
    println!(
        "{kills} kills, {succeeded} successes, {:?} faults",
        chaos.causes.values().map(BTreeSet::len).collect::<Vec<_>>()
    );
    Ok(())
}

/// Set `SEEDS=1,2,3` to run other seeds.
#[test]
fn no_failure_is_missed_or_counted_twice_and_no_success_runs_again() -> Result<()> {
    let seeds = std::env::var("SEEDS").unwrap_or("1".into());
    seeds.split(',').try_for_each(|seed| run(seed.parse()?).with_context(|| format!("seed {seed}")))
}
