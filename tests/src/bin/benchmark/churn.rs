//! Memory while Jobs and ReplicaSets come and go under names that never repeat.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::json;
use tests::objects::*;

use crate::{
    bench::{ARENA, Bench, in_arena, wait_until},
    contender::Contender,
    fill::PODS_PER_OWNER,
    full_size::full_pod,
    jobs::{PODS_PER_SMALL_JOB, finishing_job},
    start,
};

const JOBS_A_SECOND: u32 = 2;
/// How long a finished Job or a ReplicaSet stays.
const SECONDS_ALIVE: u32 = 5;
const SAMPLES: u32 = 5;

/// Each second brings two Jobs, which finish and expire, and one ReplicaSet with its pods.
pub fn measure(bench: &Bench<'_>, contender: &Contender) -> Result<()> {
    let kube = &bench.cluster.kube;
    let (running, _) = start::start(bench, contender)?;
    let _kubernetes = bench.cluster.start_controllers("garbagecollector", &[])?;
    let (started, mut second) = (Instant::now(), 0);
    for sample in 1..=SAMPLES {
        let until = bench.flags.churn * sample / SAMPLES;
        while started.elapsed() < until {
            arrive(bench, second)?;
            if let Some(earlier) = second.checked_sub(SECONDS_ALIVE) {
                kube.delete("ReplicaSet", &format!("{ARENA}/churn-{earlier}"))?;
            }
            second += 1;
            sleep(Duration::from_secs(second.into()).saturating_sub(started.elapsed()));
        }
        let measure = format!("Churn: Heap and stacks after {} s", until.as_secs());
        bench.record(&running, &measure, "MiB", running.usage().anonymous_mib()?);
    }
    wait_until("every Job to complete and expire", || {
        Ok(!bench.stand_in.jobs.all().iter().any(|job| job.meta.key.namespace == ARENA))
    })?;
    bench.record(&running, "Churn: Peak memory", "MiB", running.usage().peak_mib()?);
    bench.record(&running, "Churn: Jobs", "", (second * JOBS_A_SECOND).into());
    let pods_a_second = JOBS_A_SECOND * PODS_PER_SMALL_JOB + PODS_PER_OWNER;
    bench.record(&running, "Churn: Pods", "", (second * pods_a_second).into());
    bench.clear_arena()
}

fn arrive(bench: &Bench<'_>, number: u32) -> Result<()> {
    let (kube, name) = (&bench.cluster.kube, format!("churn-{number}"));
    let spec = json!({"ttlSecondsAfterFinished": SECONDS_ALIVE, "plugins": {"env": [], "svc": []}});
    let job = |n| finishing_job(&format!("{name}-job-{n}"), PODS_PER_SMALL_JOB, number);
    kube.create_all((0..JOBS_A_SECOND).map(|n| merged(job(n), json!({"spec": spec}))))?;

    let owner = kube.create(workload("ReplicaSet", &name, PODS_PER_OWNER, in_arena()))?;
    let place = merged(owned_by(&owner), in_arena());
    let pod = |n| full_pod(pod(&format!("{name}-{n}"), place.clone()), number);
    kube.create_all((0..PODS_PER_OWNER).map(pod))
}
