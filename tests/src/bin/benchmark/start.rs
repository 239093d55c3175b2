//! From start to ready, judged from outside and so in the same way for every program.

use std::{
    collections::VecDeque,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tests::{Usage, objects::pod};

use crate::{
    bench::{Bench, in_arena, wait_until},
    contender::{Contender, Running},
    trickle,
};

const QUIET_TIME: Duration = Duration::from_secs(1);
/// Of one core.
const QUIET_SHARE: f64 = 0.1;
const SAMPLE_PERIOD: Duration = Duration::from_millis(100);
/// After that, a program that is ready and has made no PodGroup is taken to make none.
const WAIT_FOR_FIRST_GROUP: Duration = Duration::from_secs(3);

pub struct Readiness {
    cpu_seconds: f64,
    api_server_cpu_seconds: f64,
    after: Duration,
    pub first_group_after: Option<Duration>,
}

/// Says when a process has been nearly idle for a second.
struct QuietMeter {
    usage: Usage,
    samples: VecDeque<(Instant, f64)>,
}

impl QuietMeter {
    fn new(usage: Usage) -> Self {
        Self { usage, samples: VecDeque::new() }
    }

    fn is_quiet(&mut self) -> Result<bool> {
        if self.samples.back().is_some_and(|(at, _)| at.elapsed() < SAMPLE_PERIOD) {
            return Ok(false);
        }
        let cpu = self.usage.cpu_seconds()?;
        self.samples.push_back((Instant::now(), cpu));
        let earlier = self.samples.pop_front_if(|(at, _)| at.elapsed() >= QUIET_TIME);
        Ok(earlier
            .is_some_and(|(at, before)| cpu - before < at.elapsed().as_secs_f64() * QUIET_SHARE))
    }
}

/// The start on a cluster with no group and no tree, which leaves it settled.
pub fn measure_first(bench: &Bench<'_>, ours: &Contender) -> Result<()> {
    let running = ours.start(&bench.cluster, &[])?;
    let manager = running.manager().context("this is a peer")?;
    // A long list is one request, so a silent audit log does not yet mean that the work is done.
    wait_until("every pod to be stored, and the queues to be empty", || {
        sleep(QUIET_TIME);
        let stored = manager.metric("controller_manager_informer_objects", &["\"pods\""])?;
        let is_running = manager.changes(&["podgroup"])? > 0.0;
        let is_done = is_running && manager.metric("workqueue_depth", &[])? == 0.0;
        Ok(stored == f64::from(bench.flags.pods) && is_done && !bench.hypernodes.all().is_empty())
    })?;
    let writes = bench.wait_for_no_requests()?.iter().filter(|request| request.is_write()).count();
    bench.record(&running, "First start: writes", "", writes as f64);
    bench.record(&running, "First start: peak memory", "MiB", running.usage().peak_mib()?);
    Ok(())
}

pub fn measure(bench: &Bench<'_>, contender: &Contender) -> Result<()> {
    let (running, readiness) = start(bench, contender)?;
    let record = |measure, unit, value| bench.record(&running, measure, unit, value);
    record("Start: peak memory", "MiB", running.usage().peak_mib()?);
    record("Start: CPU", "s", readiness.cpu_seconds);
    record("Start: the API server's CPU", "s", readiness.api_server_cpu_seconds);
    record("Start: time to ready", "s", readiness.after.as_secs_f64());
    if let Some(time) = readiness.first_group_after {
        record("Start: time to the first PodGroup", "s", time.as_secs_f64());
    }
    Ok(())
}

pub fn measure_idle(bench: &Bench<'_>, ours: &Contender) -> Result<()> {
    let (running, readiness) = start_on(bench, ours, true)?;
    let record = |measure, unit, value| bench.record(&running, measure, unit, value);
    record("Idle start: peak memory", "MiB", running.usage().peak_mib()?);
    record("Idle start: the API server's CPU", "s", readiness.api_server_cpu_seconds);
    record("Idle start: time to ready", "s", readiness.after.as_secs_f64());
    Ok(())
}

/// Starts a program while one pod waits for a group. It is ready once it watches Pods and Nodes,
/// and has gone quiet.
pub fn start(bench: &Bench<'_>, contender: &Contender) -> Result<(Running, Readiness)> {
    start_on(bench, contender, false)
}

fn start_on(
    bench: &Bench<'_>,
    contender: &Contender,
    is_idle: bool,
) -> Result<(Running, Readiness)> {
    let (cluster, api_server) = (&bench.cluster, bench.api_server()?);
    cluster.kube.create(pod("first", in_arena()))?;
    let mut meter = QuietMeter::new(api_server);
    wait_until("the API server to go quiet", || meter.is_quiet())?;
    cluster.forget_requests()?;

    let _trickle = (!is_idle).then(|| trickle::start(&cluster.kube)).transpose()?;
    let (started, api_server_cpu) = (Instant::now(), api_server.cpu_seconds()?);
    let mut running = contender.start(cluster, &[])?;
    let (mut meter, mut first_group_after) = (QuietMeter::new(running.usage()), None);
    let mut has_group = || {
        if !bench.groups.all().is_empty() {
            first_group_after.get_or_insert(started.elapsed());
        }
        first_group_after.is_some()
    };
    wait_until("the program to be ready", || {
        running.ensure_alive()?;
        has_group();
        Ok(meter.is_quiet()?
            && cluster.audit.is_watched("pods")?
            && cluster.audit.is_watched("nodes")?
            // Ours is quiet while it waits for a cache, with lists still to come.
            && running.manager().is_none_or(|manager| manager.web.get("/readyz").is_ok()))
    })?;
    let after = started.elapsed().saturating_sub(QUIET_TIME);
    let cpu_seconds = running.usage().cpu_seconds()?;
    let api_server_cpu_seconds = api_server.cpu_seconds()? - api_server_cpu;

    let ready = Instant::now();
    wait_until("the first PodGroup", || Ok(has_group() || ready.elapsed() > WAIT_FOR_FIRST_GROUP))?;
    // Lets a write that is under way land before the pod goes.
    sleep(SAMPLE_PERIOD);
    bench.clear_arena()?;
    Ok((running, Readiness { cpu_seconds, api_server_cpu_seconds, after, first_group_after }))
}
