//! What ten times the size costs. One thing grows at a time, from small objects, under a manager
//! that is already running: that is when work that is repeated for each arrival shows.

use std::{ops::Range, thread::sleep};

use anyhow::Result;
use serde_json::json;
use tests::{Kube, objects::*};

use crate::{
    Flags,
    bench::wait_for_no_requests,
    contender::Contender,
    fill::{self, lease},
    full_size::{node_name, small_node},
    report::Report,
};

#[derive(Clone, Copy, PartialEq)]
enum Dimension {
    Nodes,
    Pods,
    Group,
    Pool,
}

pub fn measure(flags: &Flags, ours: &Contender, report: &Report) -> Result<()> {
    let dimensions = [
        (Dimension::Nodes, flags.nodes, "Nodes"),
        (Dimension::Pods, flags.pods, "pods"),
        (Dimension::Group, flags.pods / 3, "pods in a group"),
        (Dimension::Pool, flags.nodes, "Nodes in a pool"),
    ];
    for (dimension, size, name) in (0..flags.runs).flat_map(|_| dimensions) {
        let cluster = fill::prepared_cluster(if dimension == Dimension::Nodes { size } else { 0 })?;
        // Every pod whose eviction is held is then looked at twice in a window.
        let timeout = format!("--node-alive-timeout={}ms", flags.window.as_millis() * 2);
        let running = ours.start(&cluster, &[&timeout])?;
        let usage = running.usage();
        let grow = |range| -> Result<_> {
            dimension.add(&cluster.kube, range, flags)?;
            wait_for_no_requests(&cluster)?;
            let mut cpu = usage.cpu_seconds()?;
            // A pool that is cut off is standing work, so its cost is that of a fixed time.
            if dimension == Dimension::Pool {
                sleep(flags.window);
                cpu = usage.cpu_seconds()? - cpu;
            }
            Ok((cpu, usage.peak_mib()?))
        };
        let (small, large) = (grow(0..size / 10)?, grow(size / 10..size)?);
        let name = format!("From {} to {size} {name}", size / 10);
        println!(
            "{name}: {:.3} and {:.3} s of CPU, {:.1} and {:.1} MiB",
            small.0, large.0, small.1, large.1
        );
        report.record(running.column, &format!("{name}: CPU"), "times", large.0 / small.0);
        report.record(running.column, &format!("{name}: peak memory"), "times", large.1 / small.1);
    }
    Ok(())
}

impl Dimension {
    fn add(self, kube: &Kube, numbers: Range<u32>, flags: &Flags) -> Result<()> {
        match self {
            Self::Nodes => kube.create_all(numbers.flat_map(|n| [small_node(n), lease(n)])),
            Self::Pods => fill::with_pods(kube, numbers, flags.nodes, |pod, _| pod),
            Self::Group => {
                if numbers.start == 0 {
                    kube.create(workload("ReplicaSet", "gang", flags.pods, json!({})))?;
                }
                let owner = owned_by(&kube.get("ReplicaSet", "gang")?);
                kube.create_all(numbers.map(|n| pod(&format!("gang-{n}"), owner.clone())))
            }
            Self::Pool => numbers.into_iter().try_for_each(|n| add_to_cut_off_pool(kube, n)),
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
