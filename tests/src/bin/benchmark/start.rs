//! From start to settled. This is judged from outside, so it is the same for every program.

use std::{
    collections::VecDeque,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::json;
use tests::{Usage, batch, objects::*};

use crate::{
    bench::{Bench, in_arena, is_work, wait_until},
    contender::{Contender, Running},
    report, trickle,
};

const QUIET_TIME: Duration = Duration::from_secs(1);
/// A process is quiet if it uses less than this share of one core.
const QUIET_SHARE: f64 = 0.1;
const SAMPLE_PERIOD: Duration = Duration::from_millis(100);
/// A program that has created no PodGroup this long after it settled is taken to create none.
const WAIT_FOR_FIRST_GROUP: Duration = Duration::from_secs(3);

pub struct Start {
    cpu_seconds: f64,
    api_server_cpu_seconds: f64,
    settled_after: Duration,
    writes: u32,
    pub first_group_after: Option<Duration>,
}

/// Detects when a process has been nearly idle for a second.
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

fn quiet_api_server(bench: &Bench<'_>) -> Result<Usage> {
    let mut meter = QuietMeter::new(bench.api_server()?);
    wait_until("the API server to go quiet", || meter.is_quiet())?;
    Ok(meter.usage)
}

/// The first start on a cluster that has no PodGroup and no HyperNode yet.
pub fn measure_first(bench: &Bench<'_>, ours: &Contender) -> Result<Running> {
    let running = ours.start(&bench.cluster, &[])?;
    let manager = running.manager()?;
    // A long list is one request, so a silent audit log does not yet mean that the work is done.
    wait_until("the manager to be ready, and its queues to be empty", || {
        sleep(QUIET_TIME);
        let is_running =
            manager.web.get("/readyz").is_ok() && manager.changes(&["podgroup"])? > 0.0;
        let is_done = is_running && manager.metric("workqueue_depth", &[])? == 0.0;
        Ok(is_done && !bench.hypernodes.all().is_empty())
    })?;
    let writes = bench.wait_for_no_requests()?.iter().filter(|request| request.is_write()).count();
    bench.record(&running, "First start: Writes", "", writes as f64);
    bench.record(&running, "First start: Peak memory", "MiB", running.usage().peak_mib()?);
    Ok(running)
}

/// Measures what the API server uses with no program running. A long start would otherwise be
/// charged more of this than a short one.
pub fn measure_background(bench: &Bench<'_>) -> Result<()> {
    let api_server = quiet_api_server(bench)?;
    let (_trickle, before) = (trickle::start(&bench.cluster.kube)?, api_server.cpu_seconds()?);
    sleep(bench.flags.window);
    let cores = (api_server.cpu_seconds()? - before) / bench.flags.window.as_secs_f64();
    println!("With no program running, the API server uses {:.0} millicores", cores * 1000.0);
    bench.background_load.get_or_init(|| cores);
    Ok(())
}

/// Measures a start on a cluster that uses the features for which every pod must be cached.
pub fn measure_with_all_pods(bench: &Bench<'_>, ours: &Contender) -> Result<()> {
    let (kube, name) = (&bench.cluster.kube, "needs-all-pods");
    let selector = json!({"selector": {"matchLabels": {name: "true"}}});
    kube.create(batch::object("ColocationConfiguration", name, selector))?;
    kube.create(node(name, annotated(json!({"node.beta.openyurt.io/autonomy": "true"}))))?;
    let (running, _) = start(bench, ours)?;
    let measure = "Memory: Peak at a start, with colocation and node autonomy in use";
    bench.record(&running, measure, "MiB", running.usage().peak_mib()?);
    ["ColocationConfiguration", "Node"].into_iter().try_for_each(|kind| kube.delete(kind, name))
}

pub fn measure(bench: &Bench<'_>, contender: &Contender) -> Result<(Running, Start)> {
    let (running, start) = start(bench, contender)?;
    let record = |measure, unit, value| bench.record(&running, measure, unit, value);
    record(report::PEAK_AT_START, "MiB", running.usage().peak_mib()?);
    record(report::CPU_TO_SETTLE, "s", start.cpu_seconds);
    record(report::API_SERVER_CPU_TO_SETTLE, "s", start.api_server_cpu_seconds);
    record("Start: Time from start to settled", "s", start.settled_after.as_secs_f64());
    if let Some(time) = start.first_group_after {
        record("Start: Time to the first new PodGroup", "s", time.as_secs_f64());
    }
    record("Start: Writes", "", start.writes as f64);
    Ok((running, start))
}

pub fn measure_idle(bench: &Bench<'_>, ours: &Contender) -> Result<()> {
    let (running, start) = start_on(bench, ours, true)?;
    let record = |measure, unit, value| {
        bench.record(&running, &format!("Start on an idle cluster: {measure}"), unit, value);
    };
    record("Peak memory", "MiB", running.usage().peak_mib()?);
    record("The API server's CPU", "s", start.api_server_cpu_seconds);
    record("Time from start to settled", "s", start.settled_after.as_secs_f64());
    Ok(())
}

/// Starts a program while one pod waits for a PodGroup. The program has settled once it watches
/// Pods and Nodes, and has been nearly idle and done no work on the API server for a second.
pub fn start(bench: &Bench<'_>, contender: &Contender) -> Result<(Running, Start)> {
    start_on(bench, contender, false)
}

fn start_on(bench: &Bench<'_>, contender: &Contender, is_idle: bool) -> Result<(Running, Start)> {
    let cluster = &bench.cluster;
    cluster.kube.create(pod("first", in_arena()))?;
    let api_server = quiet_api_server(bench)?;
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
    let (mut offset, mut writes, mut last_work) = (0, 0, started);
    wait_until("the program to settle", || {
        running.ensure_alive()?;
        has_group();
        // A program that works through a rate limit uses little CPU, but has not settled.
        for request in cluster.audit.requests_after(&mut offset)?.into_iter().filter(is_work) {
            (writes, last_work) = (writes + u32::from(request.is_write()), Instant::now());
        }
        Ok(meter.is_quiet()?
            && last_work.elapsed() >= QUIET_TIME
            && cluster.audit.is_watched("pods")?
            && cluster.audit.is_watched("nodes")?
            // The manager is idle while it waits for the API server's cache, with lists to come.
            && running.manager().ok().is_none_or(|manager| manager.web.get("/readyz").is_ok()))
    })?;
    let settled_after = started.elapsed().saturating_sub(QUIET_TIME);
    let cpu_seconds = running.usage().cpu_seconds()?;
    let background = bench.background_load.get().filter(|_| !is_idle).unwrap_or(&0.0);
    let background = background * started.elapsed().as_secs_f64();
    let api_server_cpu_seconds = (api_server.cpu_seconds()? - api_server_cpu - background).max(0.0);

    let settled = Instant::now();
    wait_until("the first PodGroup", || {
        Ok(has_group() || settled.elapsed() > WAIT_FOR_FIRST_GROUP)
    })?;
    bench.clear_arena()?;
    let start =
        Start { cpu_seconds, api_server_cpu_seconds, settled_after, first_group_after, writes };
    Ok((running, start))
}
