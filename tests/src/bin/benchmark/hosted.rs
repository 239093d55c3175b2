//! Ten kube-runtime controllers that watch every pod: hosted in one manager, and as ten processes.

use std::{path::Path, process::Command, thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use tests::{ControlPlane, Process, Usage, User};

use crate::{Flags, bench::wait_until, fill, full_size::full_pod, report::Report};

const CONTROLLERS: usize = 10;
const HOSTED: [&str; 2] = ["--leader-elect=false", "--listen-address=127.0.0.1:0"];

/// This uses a smaller cluster, because ten copies of 30,000 whole pods take about 20 GiB.
pub fn measure(flags: &Flags, program: &Path, report: &Report) -> Result<()> {
    let (cluster, pods) = (fill::prepared_cluster(0)?, flags.pods / 6);
    fill::with_pods(&cluster.kube, 0..pods, flags.nodes, full_pod)?;
    let layouts =
        [("Hosted in one manager", &HOSTED[..], 1), ("Ten processes", &["alone"], CONTROLLERS)];
    for (name, arguments, count) in (0..flags.runs).flat_map(|_| layouts) {
        for (measure, unit, value) in measure_processes(&cluster, pods, program, arguments, count)?
        {
            let measure = format!("Ten controllers that watch {pods} pods: {measure}");
            report.record(name, &measure, unit, value);
        }
    }
    Ok(())
}

fn measure_processes(
    cluster: &ControlPlane,
    pods: u32,
    program: &Path,
    arguments: &[&str],
    count: usize,
) -> Result<[(&'static str, &'static str, f64); 3]> {
    let mut processes = Vec::new();
    cluster.forget_requests()?;
    // They start one at a time, because ten lists at once can exhaust the API server's memory.
    for _ in 0..count {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", "/nonexistent").env("EXPECTED_PODS", pods.to_string());
        command.env("KUBECONFIG", cluster.kubeconfig(User::Manager)?).args(arguments);
        let mut process = Process::start(&mut command)?;
        wait_until("each controller to reconcile every pod", || {
            sleep(Duration::from_millis(200));
            let log = process.log();
            ensure!(process.status()?.is_none(), "pod-watchers has exited:\n{log}");
            Ok(log.matches("reconciled every pod").count() == CONTROLLERS / count)
        })?;
        processes.push(process);
    }
    wait_until("the last watch", || cluster.audit.is_watched("pods"))?;
    let total = |of: fn(Usage) -> Result<f64>| {
        processes.iter().map(|process| of(Usage(process.id()))).sum::<Result<f64>>()
    };
    Ok([
        ("Watches on Pods", "", cluster.audit.most_watches(User::Manager, "pods")?.into()),
        ("Peak memory", "MiB", total(Usage::peak_mib)?),
        ("CPU until each has reconciled every pod", "s", total(Usage::cpu_seconds)?),
    ])
}
