//! `cargo benchmark`: the manager beside its peers, one after the other on one full cluster.

mod bench;
mod bursts;
mod churn;
mod commands;
mod contender;
mod fill;
mod full_size;
mod growth;
mod load;
mod relist;
mod report;
mod start;
mod steady;
mod trickle;
mod webhooks;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use controllers_framework::input::positive_duration;

use self::{bench::Bench, contender::Contender, report::Report};

/// Fills a local control plane, and measures this manager and its peers on it
#[derive(Parser)]
#[command(name = "cargo benchmark")]
struct Flags {
    /// How many Nodes, each with a Lease
    #[arg(long, default_value = "5000", value_parser = value_parser!(u32).range(40..=5000))]
    nodes: u32,

    /// How many pods. Ten share a ReplicaSet, and a quarter are Volcano's
    #[arg(long, default_value = "30000", value_parser = value_parser!(u32).range(300..=150_000))]
    pods: u32,

    /// A peer besides kube-controller-manager: a shell command that reads $KUBECONFIG. Repeatable
    #[arg(long, value_name = "COMMAND")]
    peer: Vec<String>,

    /// The parts to run, comma-separated [default: all]
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,

    /// How many times each figure is measured. The table has the median
    #[arg(long, value_name = "N", default_value = "3", value_parser = value_parser!(u32).range(1..=99))]
    runs: u32,

    /// How long each steady load lasts
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = positive_duration)]
    window: Duration,

    /// How long pods come and go
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = positive_duration)]
    churn: Duration,

    /// The manager to measure [default: a release build of this checkout]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,

    /// Another build of the manager to measure beside it, such as the last release
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Leave the cluster up until Ctrl-C, and print how to start the manager, for a profiler
    #[arg(long)]
    keep: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Memory, CPU and time from start to ready
    Start,
    /// The same on a cluster where nothing changes, which costs more on an old etcd
    IdleStart,
    /// The time that plan and explain take
    Commands,
    /// CPU under Lease renewals and pod updates
    Steady,
    /// Bare pods, a large Deployment, and a Node that moves
    Bursts,
    /// The webhooks' latency
    Webhooks,
    /// Memory while every store is listed again
    Relist,
    /// Memory while pods with ever-new names come and go
    Churn,
    /// CPU and memory at ten times the size, on clusters of their own
    Growth,
}

impl Flags {
    fn has(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let binary = match &flags.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => {
            println!("Building the release binary");
            tests::build(
                "--bin=controller-manager",
                &["--release", "--package=controller-manager"],
            )?
        }
    };
    let contenders = Contender::all(&binary, flags.baseline.as_deref(), &flags.peer)?;
    let report = Report::new(&contenders);
    if flags.has(Part::Growth) {
        growth::measure(&flags, &contenders[0], &report)?;
    }
    if flags.only == [Part::Growth] {
        print!("\n{report}");
        return Ok(());
    }

    let mut bench = Bench::new(&flags, &report)?;
    let outcome = compare(&mut bench, &contenders);
    // Also after a failure: what was measured until then took long.
    print!("\n{report}");
    outcome?;
    if flags.keep {
        println!("\nThe cluster stays up until Ctrl-C. To start the manager on it:");
        println!("{:?}", contenders[0].command(&bench.cluster)?);
        loop {
            std::thread::park();
        }
    }
    Ok(())
}

fn compare(bench: &mut Bench<'_>, contenders: &[Contender]) -> Result<()> {
    let flags = bench.flags;
    let command_runs = || (0..flags.runs).filter(|_| flags.has(Part::Commands));
    command_runs().try_for_each(|_| commands::measure_first_plan(bench, &contenders[0]))?;
    start::measure_first(bench, &contenders[0])?;
    command_runs().try_for_each(|_| commands::measure(bench, &contenders[0]))?;
    // Taking turns, so that a drift in the machine's speed favours nobody.
    for _ in (0..flags.runs).filter(|_| flags.has(Part::Start)) {
        contenders.iter().try_for_each(|contender| start::measure(bench, contender))?;
    }
    for _ in (0..flags.runs).filter(|_| flags.has(Part::IdleStart)) {
        start::measure_idle(bench, &contenders[0])?;
    }
    // Ours last, since it restarts the API server.
    contenders.iter().rev().try_for_each(|contender| put_to_work(bench, contender))
}

fn put_to_work(bench: &mut Bench<'_>, contender: &Contender) -> Result<()> {
    let flags = bench.flags;
    let shared_parts = [Part::Steady, Part::Bursts];
    let own_parts = [Part::Webhooks, Part::Relist, Part::Churn];
    let mut parts = shared_parts.iter().chain(own_parts.iter().filter(|_| contender.is_ours()));
    if !parts.any(|part| flags.has(*part)) {
        return Ok(());
    }
    let (running, readiness) = start::start(bench, contender)?;
    bench.wait_for_no_requests()?;
    let runs_of = |part| (0..flags.runs).filter(move |_| flags.has(part));
    runs_of(Part::Steady).try_for_each(|run| steady::measure(bench, &running, run))?;
    if flags.has(Part::Bursts) && readiness.first_group_after.is_some() {
        bursts::measure(bench, &running)?;
    }
    bench.record(
        &running,
        "Peak memory after steady load and bursts",
        "MiB",
        running.usage().peak_mib()?,
    );
    if let Some(manager) = running.manager() {
        runs_of(Part::Webhooks).try_for_each(|_| webhooks::measure(bench, &running, manager))?;
        runs_of(Part::Relist).try_for_each(|_| relist::measure(bench, &running, manager))?;
        if flags.has(Part::Churn) {
            churn::measure(bench, &running)?;
        }
    }
    Ok(())
}
