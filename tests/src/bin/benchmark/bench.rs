//! The cluster on which the programs are measured, and ways to observe it.

use std::{
    cell::OnceCell,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use shared_informers::{
    InformerFactory, Scope, Store,
    records::{HYPER_NODES, HyperNode, POD_GROUPS, PODS, Pod, PodGroup},
};
use tests::{ControlPlane, Request, Usage, runtime};
use tokio::task::JoinSet;

use crate::{Flags, contender::Running, fill, report::Report, stand_in::StandIn};

/// The namespace of the objects that the loads create and delete.
pub const ARENA: &str = "arena";
pub const POLL_PERIOD: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(20 * 60);

pub struct Bench<'a> {
    pub flags: &'a Flags,
    pub report: &'a Report,
    /// The pods and PodGroups in the arena. Reading a store costs the API server nothing.
    pub pods: Store<Pod>,
    pub groups: Store<PodGroup>,
    pub hypernodes: Store<HyperNode>,
    pub stand_in: StandIn,
    /// The cores that the API server uses during a start when no program runs.
    pub background_load: OnceCell<f64>,
    _reflectors: JoinSet<()>,
    pub cluster: ControlPlane,
}

impl<'a> Bench<'a> {
    pub fn new(flags: &'a Flags, report: &'a Report) -> Result<Self> {
        let cluster = fill::prepared_cluster(flags.nodes)?;
        fill::with_full_size_objects(&cluster.kube, flags.nodes, flags.pods)?;
        let stand_in = StandIn::start(&cluster.kube, flags.nodes)?;
        let (_inside, mut _reflectors) = (runtime().enter(), JoinSet::new());
        let mut factory = InformerFactory::new(cluster.kube.api().clone());
        let pods = factory.store(PODS, Scope::Namespace(ARENA.into()));
        let groups = factory.store(POD_GROUPS, Scope::Namespace(ARENA.into()));
        let hypernodes = factory.store(HYPER_NODES, Scope::All);
        factory.start(&mut _reflectors)?;
        Ok(Self {
            flags,
            report,
            pods,
            groups,
            hypernodes,
            stand_in,
            background_load: OnceCell::new(),
            _reflectors,
            cluster,
        })
    }

    pub fn record(&self, running: &Running, measure: &str, unit: &'static str, value: f64) {
        self.report.record(&running.name, measure, unit, value);
    }

    pub fn api_server(&self) -> Result<Usage> {
        Ok(Usage(self.cluster.api_server_id()?))
    }

    /// The number of pods in a burst. It is 1,000 on all but small clusters.
    pub fn burst_size(&self) -> u32 {
        (self.flags.pods / 6).min(1000)
    }

    pub fn wait_for_no_requests(&self) -> Result<Vec<Request>> {
        wait_for_no_requests(&self.cluster)
    }

    /// Times some work, and counts the program's requests until it is idle again.
    pub fn time(
        &self,
        running: &Running,
        name: &str,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let record = |measure, unit, value| {
            self.record(running, &format!("{name}: {measure}"), unit, value);
        };
        self.cluster.forget_requests()?;
        let (api_server, program) = (self.api_server()?, running.usage());
        let cpu_before = (api_server.cpu_seconds()?, program.cpu_seconds()?);
        let started = Instant::now();
        work()?;
        record("Time", "s", started.elapsed().as_secs_f64());
        record("The API server's CPU", "s", api_server.cpu_seconds()? - cpu_before.0);

        // A Job's pods are still starting, and the writes that report this count too.
        wait_until("every Job to run", || {
            let jobs = self.stand_in.jobs.all();
            Ok(jobs.iter().all(|job| job.phase == "Running" || job.phase == "Completed"))
        })?;
        let requests = self.wait_for_no_requests()?;
        record("The program's CPU", "s", program.cpu_seconds()? - cpu_before.1);
        let count = |test: fn(&&Request) -> bool| requests.iter().filter(test).count() as f64;
        let new_pods = count(|it| it.verb == "create" && it.resource == "pods" && it.code == 201);
        record("Writes, not counting new pods", "", count(|it| it.is_write()) - new_pods);
        record("Reads", "", count(|it| !it.is_write()));
        Ok(())
    }

    /// Empties the arena, and waits until the running program has dealt with that.
    pub fn clear_arena(&self) -> Result<()> {
        // A controller that has not yet seen its Job's deletion may create more, so this repeats.
        wait_until("an empty arena", || {
            self.cluster.forget_requests()?;
            for kind in ["VolcanoJob", "Deployment", "ReplicaSet", "Pod", "PodGroup"] {
                // Emptying a large collection can outlast the API server's timeout.
                self.cluster
                    .kube
                    .delete(kind, &format!("{ARENA}/"))
                    .inspect_err(|error| {
                        eprintln!("cannot delete every {kind} yet: {error}");
                    })
                    .ok();
            }
            self.wait_for_no_requests()?;
            Ok(self.pods.all().is_empty() && self.groups.all().is_empty())
        })
    }
}

pub fn in_arena() -> serde_json::Value {
    json!({"metadata": {"namespace": ARENA}})
}

pub fn wait_until(what: &str, mut is_true: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_true()? {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(POLL_PERIOD);
    }
    Ok(())
}

/// Whether a request is more than the upkeep of an idle program.
pub fn is_work(request: &Request) -> bool {
    request.verb != "watch" && request.resource != "leases"
}

/// Waits for two seconds in which no program does any work. Returns the requests that were work
/// since the audit log was last emptied.
pub fn wait_for_no_requests(cluster: &ControlPlane) -> Result<Vec<Request>> {
    let (mut work, mut offset) = (Vec::new(), 0);
    let mut read_on = || {
        let known = work.len();
        work.extend(cluster.audit.requests_after(&mut offset)?.into_iter().filter(is_work));
        anyhow::Ok(work.len() - known)
    };
    read_on()?;
    wait_until("the requests to end", || {
        sleep(Duration::from_secs(2));
        Ok(read_on()? == 0)
    })?;
    Ok(work)
}
