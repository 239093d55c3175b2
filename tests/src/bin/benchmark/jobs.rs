//! Volcano Jobs: the ones that the cluster starts with, and the loads that are timed.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::{batch, objects::merged};

use crate::{
    bench::{ARENA, Bench, in_arena, wait_until},
    contender::Running,
    fill::namespace_of,
    full_size::full_pod,
    stand_in::{self, FINISHES, GANG_SIZE},
};

pub const PODS_PER_SMALL_JOB: u32 = 4;
/// This many Jobs of the fill are created at a time, which keeps the backlog of watches short.
const FILL_BATCH: u32 = 250;

/// A Job of full-size pods that keep running. All its pods are restarted if one fails.
pub fn running_job(name: &str, pods: u32, application: u32) -> Value {
    let mut task = batch::task("worker", pods, "");
    task["template"] = full_pod(task["template"].take(), application);
    task["template"]["metadata"]["labels"][GANG_SIZE] = pods.to_string().into();
    let job = batch::job(name, &[task], batch::policies(&[("PodFailed", "RestartJob")]));
    merged(job, in_arena())
}

/// A Job whose pods succeed as soon as they have started.
pub fn finishing_job(name: &str, pods: u32, application: u32) -> Value {
    let mut job = running_job(name, pods, application);
    job["spec"]["tasks"][0]["template"]["metadata"]["labels"][FINISHES] = "true".into();
    job
}

/// Adds the finished and the running Jobs, with their pods. The manager must be running.
pub fn fill(bench: &Bench<'_>) -> Result<()> {
    let finished =
        ("finished", "Completed", bench.flags.jobs, finishing_job as fn(&str, _, _) -> _);
    let running = ("running", "Running", bench.flags.jobs / 10, running_job as _);
    for (prefix, phase, total, build) in [finished, running] {
        let job = |number| {
            let job = build(&format!("{prefix}-{number}"), PODS_PER_SMALL_JOB, number);
            merged(job, json!({"metadata": {"namespace": namespace_of(number)}}))
        };
        for first in (0..total).step_by(FILL_BATCH as usize) {
            let end = total.min(first + FILL_BATCH);
            println!("Creating {prefix} Jobs: {end} of {total}");
            bench.cluster.kube.create_all((first..end).map(job))?;
            wait_until("the Jobs to run", || Ok(bench.stand_in.jobs_in(phase, prefix) == end))?;
        }
    }
    bench.wait_for_no_requests().map(drop)
}

pub fn measure(bench: &Bench<'_>, running: &Running) -> Result<()> {
    let (kube, size) = (&bench.cluster.kube, bench.burst_size());
    let uids = || HashSet::<_>::from_iter(bench.pods.all().iter().map(|pod| pod.meta.uid.clone()));
    bench.time(running, &format!("One Job of {size} pods, until all exist"), || {
        kube.create(running_job("large", size, 0))?;
        wait_until("the Job's pods", || Ok(bench.pods.all().len() == size as usize))
    })?;

    // Under the chart's rate limit, this would measure nothing but the limit.
    if running.role.is_unlimited() {
        let old = uids();
        let pod = bench.pods.all().pop().context("the Job has no pod")?.meta.key.to_string();
        bench.time(running, "A failed pod in that Job, until all its pods exist again", || {
            kube.patch_status("Pod", &pod, stand_in::status(Some(1)))?;
            wait_until("the Job's new pods", || Ok(uids().difference(&old).count() == old.len()))
        })?;
    }
    bench.clear_arena()?;

    let count = size / 2;
    let job = |number| finishing_job(&format!("{ARENA}-{number}"), PODS_PER_SMALL_JOB, number);
    let jobs = Vec::from_iter((0..count).map(job));
    let name = format!("{count} Jobs of {PODS_PER_SMALL_JOB} pods, until all have completed");
    bench.time(running, &name, || {
        kube.create_all(jobs)?;
        wait_until("the Jobs to complete", || {
            Ok(bench.stand_in.jobs_in("Completed", ARENA) == count)
        })
    })?;
    bench.clear_arena()
}
