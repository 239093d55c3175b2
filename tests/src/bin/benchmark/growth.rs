//! What ten times the size costs. Each size gets a new cluster, and its objects arrive while the
//! manager runs, because that exposes work that is repeated for each arrival.

use std::{thread::sleep, time::Instant};

use anyhow::Result;
use serde_json::json;
use tests::{Kube, objects::*};

use crate::{
    Flags,
    bench::{wait_for_no_requests, wait_until},
    contender::Contender,
    fill::{self, lease},
    full_size::{node_name, small_node},
    jobs::{PODS_PER_SMALL_JOB, finishing_job},
    report::Report,
    stand_in::StandIn,
};

#[derive(Clone, Copy, PartialEq)]
enum Dimension {
    Jobs,
    PodsInJob,
    Nodes,
    Pods,
    Group,
    Pool,
}

pub fn measure(flags: &Flags, ours: &Contender, report: &Report) -> Result<()> {
    let dimensions = [
        (Dimension::Jobs, flags.jobs / 2, "Jobs"),
        (Dimension::PodsInJob, flags.pods / 6, "pods in one Job"),
        (Dimension::Nodes, flags.nodes, "Nodes"),
        (Dimension::Pods, flags.pods, "pods"),
        (Dimension::Group, flags.pods / 3, "pods in one PodGroup"),
        (Dimension::Pool, flags.nodes, "Nodes in one pool"),
    ];
    let dimensions = dimensions.into_iter().filter(|(_, size, _)| *size >= 10);
    for (dimension, size, name) in (0..flags.runs).flat_map(|_| dimensions.clone()) {
        for (column, count) in [("Small", size / 10), ("Large", size)] {
            for (measure, unit, value) in dimension.measure(count, flags, ours)? {
                let measure = format!("Growth: {measure}, for {} and {size} {name}", size / 10);
                report.record(column, &measure, unit, value);
            }
        }
    }
    Ok(())
}

impl Dimension {
    fn measure(
        self,
        count: u32,
        flags: &Flags,
        ours: &Contender,
    ) -> Result<Vec<(&'static str, &'static str, f64)>> {
        let cluster = fill::prepared_cluster(if self == Self::Nodes { count } else { 0 })?;
        // With this timeout, every pod whose eviction is held is rechecked twice in a window.
        let timeout = format!("--node-alive-timeout={}ms", flags.window.as_millis() * 2);
        let running = ours.start(&cluster, &[&timeout])?;
        let (manager, usage) = (running.manager()?, running.usage());
        wait_until("the manager to be ready", || Ok(manager.web.get("/readyz").is_ok()))?;

        let (started, mut cpu_before) = (Instant::now(), usage.cpu_seconds()?);
        self.add(&cluster.kube, count, flags)?;
        let time = started.elapsed().as_secs_f64();
        wait_for_no_requests(&cluster)?;
        // A pool that is cut off is ongoing work, so its CPU is measured over a fixed time.
        if self == Self::Pool {
            cpu_before = usage.cpu_seconds()?;
            sleep(flags.window);
        }
        let cpu = usage.cpu_seconds()? - cpu_before;
        // In the other dimensions, the time would be that of creating the objects.
        let time = matches!(self, Self::Jobs | Self::PodsInJob).then_some(("Time", "s", time));
        let usage = [("CPU", "s", cpu), ("Peak memory", "MiB", usage.peak_mib()?)];
        Ok(time.into_iter().chain(usage).collect())
    }

    fn add(self, kube: &Kube, count: u32, flags: &Flags) -> Result<()> {
        let run_jobs = |jobs, pods| {
            let stand_in = StandIn::start(kube, flags.nodes)?;
            kube.create_all((0..jobs).map(|n| finishing_job(&format!("job-{n}"), pods, n)))?;
            wait_until("the Jobs to complete", || Ok(stand_in.jobs_in("Completed", "") == jobs))
        };
        match self {
            Self::Jobs => run_jobs(count, PODS_PER_SMALL_JOB),
            Self::PodsInJob => run_jobs(1, count),
            Self::Nodes => kube.create_all((0..count).flat_map(|n| [small_node(n), lease(n)])),
            Self::Pods => fill::with_pods(kube, 0..count, flags.nodes, |pod, _| pod),
            Self::Group => {
                let owner = kube.create(workload("ReplicaSet", "gang", flags.pods, json!({})))?;
                kube.create_all((0..count).map(|n| pod(&format!("gang-{n}"), owned_by(&owner))))
            }
            Self::Pool => (0..count).try_for_each(|n| add_to_cut_off_pool(kube, n)),
        }
    }
}

/// A Node that is down, with a pod that Kubernetes has tried to evict.
fn add_to_cut_off_pool(kube: &Kube, number: u32) -> Result<()> {
    let name = node_name(number);
    let node = merged(edge_node(&name, "edge"), unreachable());
    kube.create_all([node, lease(number), edge_pod(&name, &name, "pool")])?;
    let condition = json!({"type": "DisruptionTarget", "status": "False"});
    kube.patch_status("Pod", &name, json!({"conditions": [condition]})).map(drop)
}
