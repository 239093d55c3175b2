//! `cargo benchmark`: measures the manager and the programs that it replaces on one large cluster.

mod bench;
mod bursts;
mod chart;
mod churn;
mod commands;
mod contender;
mod fill;
mod flags;
mod full_size;
mod growth;
mod hosted;
mod jobs;
mod load;
mod relist;
mod report;
mod stand_in;
mod start;
mod steady;
mod trickle;
mod webhooks;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use self::{
    bench::Bench,
    contender::{Contender, Role},
    flags::{Flags, Part},
    report::Report,
};

fn main() -> Result<()> {
    let flags = Flags::parse();
    let build = |program: &str, given: Option<&PathBuf>, arguments: &str| {
        given.cloned().map_or_else(|| build_release(program, arguments), Ok)
    };
    let of_manager = "--package=controller-manager";
    let manager = build("controller-manager", flags.binary.as_ref(), of_manager)?;
    let drop_in = build(
        "controller-manager",
        flags.drop_in.as_ref().or(flags.binary.as_ref()),
        &format!(
            "{of_manager} --no-default-features --features=volcano --target-dir=target/drop-in"
        ),
    )?;
    let pod_watchers = flags
        .has(Part::Hosted)
        .then(|| build("pod-watchers", flags.pod_watchers.as_ref(), "--package=tests"));
    let pod_watchers = pod_watchers.transpose()?;

    let contenders = Contender::selected(&flags, &manager, &drop_in)?;
    let (manager, report) = (Contender::new(Role::EveryController, &manager), Report::default());
    let mut kept = None;
    let mut measure = || {
        if flags.has(Part::Growth) {
            growth::measure(&flags, &manager, &report)?;
        }
        if let Some(program) = &pod_watchers {
            hosted::measure(&flags, program, &report)?;
        }
        if !flags.needs_the_large_cluster() {
            return Ok(());
        }
        let bench = kept.insert(Bench::new(&flags, &report)?);
        settle(bench, &manager)?;
        compare(bench, &contenders)
    };
    let outcome = measure();
    // The figures so far took long to get, so they are printed and drawn even after a failure.
    print!("{report}");
    outcome.and(flags.chart.as_ref().map_or(Ok(()), |file| chart::save(&report, file)))?;

    if let Some(bench) = kept.filter(|_| flags.keep) {
        println!("\nThe cluster stays up until Ctrl-C. These commands start the programs on it:");
        for contender in &contenders {
            println!("{:?}", contender.command(&bench.cluster)?);
        }
        loop {
            std::thread::park();
        }
    }
    Ok(())
}

fn build_release(program: &str, arguments: &str) -> Result<PathBuf> {
    println!("Building {program} with --release {arguments}");
    let arguments = Vec::from_iter(arguments.split(' ').chain(["--release"]));
    tests::build(&format!("--bin={program}"), &arguments)
}

/// Has the manager create the PodGroups and HyperNodes and run the Jobs, so that every program
/// finds the same settled cluster. The parts that measure only the manager run on the way.
fn settle(bench: &Bench<'_>, manager: &Contender) -> Result<()> {
    let flags = bench.flags;
    flags.runs_of(Part::Commands).try_for_each(|_| commands::measure_first_plan(bench, manager))?;
    let running = start::measure_first(bench, manager)?;
    jobs::fill(bench)?;
    drop(running);
    flags.runs_of(Part::Commands).try_for_each(|_| commands::measure(bench, manager))?;
    flags.runs_of(Part::IdleStart).try_for_each(|_| start::measure_idle(bench, manager))?;
    start::measure_background(bench)
}

fn compare(bench: &mut Bench<'_>, contenders: &[Contender]) -> Result<()> {
    let flags = bench.flags;
    // The programs take turns, so that a drift in the machine's speed favours none of them.
    for run in 0..flags.runs {
        contenders.iter().try_for_each(|contender| put_to_work(bench, contender, run))?;
    }
    let limited = contenders.iter().filter(|it| it.role.is_ours() && !it.role.is_unlimited());
    for _ in flags.runs_of(Part::AllPods) {
        limited.clone().try_for_each(|ours| start::measure_with_all_pods(bench, ours))?;
    }
    let with_role =
        |role, part| contenders.iter().filter(move |it| it.role == role && flags.has(part));
    with_role(Role::DropInUnlimited, Part::Churn).try_for_each(|it| churn::measure(bench, it))?;
    // This comes last, because it restarts the API server.
    with_role(Role::EveryController, Part::Relist).try_for_each(|it| relist::measure(bench, it))
}

/// Starts a program once, and puts it under each load that it can take.
fn put_to_work(bench: &Bench<'_>, contender: &Contender, run: u32) -> Result<()> {
    let flags = bench.flags;
    let has_steady = flags.has(Part::Steady);
    let has_jobs = flags.has(Part::Jobs) && contender.role.runs_under_volcanos_chart();
    let has_webhooks = flags.has(Part::Webhooks) && contender.role == Role::EveryController;
    if !(flags.has(Part::Start)
        || flags.has(Part::Bursts)
        || has_steady
        || has_jobs
        || has_webhooks)
    {
        return Ok(());
    }
    let (running, start) = start::measure(bench, contender)?;
    let has_bursts = flags.has(Part::Bursts) && start.first_group_after.is_some();
    if has_steady {
        steady::measure(bench, &running, run)?;
    }
    if has_bursts {
        bursts::measure(bench, &running)?;
    }
    if has_jobs {
        jobs::measure(bench, &running)?;
    }
    if has_steady || has_bursts || has_jobs {
        bench.record(&running, report::PEAK_AFTER_LOADS, "MiB", running.usage().peak_mib()?);
    }
    if has_webhooks {
        webhooks::measure(bench, &running, running.manager()?)?;
    }
    Ok(())
}
