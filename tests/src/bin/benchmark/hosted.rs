//! Ten kube-runtime controllers that watch every pod: hosted in one manager, and as ten processes.

use std::{path::Path, process::Command, thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use tests::{Process, Usage, User};

use crate::bench::{Bench, wait_until};

const CONTROLLERS: usize = 10;

pub fn measure(bench: &Bench<'_>, program: &Path) -> Result<()> {
    let hosted = ["--leader-elect=false", "--listen-address=127.0.0.1:0"];
    for _ in 0..bench.flags.runs {
        measure_processes(bench, "Hosted in one manager", program, &hosted, 1)?;
        measure_processes(bench, "Ten processes", program, &["alone"], CONTROLLERS)?;
    }
    Ok(())
}

fn measure_processes(
    bench: &Bench<'_>,
    name: &str,
    program: &Path,
    arguments: &[&str],
    count: usize,
) -> Result<()> {
    let (cluster, mut processes) = (&bench.cluster, Vec::new());
    let pods = bench.flags.pods as usize + bench.stand_in.pods.all().len();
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
    let record = |measure, unit, value| {
        bench.report.record(
            name,
            &format!("Ten controllers that watch Pods: {measure}"),
            unit,
            value,
        );
    };
    let total = |of: fn(Usage) -> Result<f64>| {
        processes.iter().map(|process| of(Usage(process.id()))).sum::<Result<f64>>()
    };
    record("Watches on Pods", "", cluster.audit.most_watches(User::Manager, "pods")?.into());
    record("Peak memory", "MiB", total(Usage::peak_mib)?);
    record("CPU until each has reconciled every pod", "s", total(Usage::cpu_seconds)?);
    Ok(())
}
