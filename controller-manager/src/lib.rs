//! Runs many Kubernetes controllers in one process.
//!
//! This crate provides the command line, leader election, health probes and metrics. Pass a list of
//! [`Module`]s to [`run`]. [`built_in`] returns the modules of the `controller-manager` binary, and
//! you can add your own to that list.

mod catalog;
mod ccm_flags;
mod certificates;
mod cleanup;
mod cluster;
mod command_line;
mod election;
mod explain;
mod flags;
mod health;
mod leadership;
mod listen;
mod logging;
mod manager;
mod module;
mod output;
mod plan;
mod requirements;
mod selection;
mod supervisor;
mod threads;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::ArgMatches;
use controllers_framework::CheckFailed;
use prometheus::Registry;

pub use self::{
    catalog::built_in,
    module::{Connect, Module},
};
use self::{
    command_line::{Action, CommandLine},
    flags::Flags,
    threads::Threads,
};

/// Parses the process's command line, and runs the manager or a subcommand with `modules`.
///
/// Call this from `main`, outside any Tokio runtime, and return the exit code. It blocks until the
/// command finishes or the manager shuts down, and prints any error to standard error. For
/// `--help`, `--version` or an invalid command line, it exits the process instead of returning.
pub fn run(modules: &[Module]) -> ExitCode {
    let (kept, placeholders) = module::without_clashes(modules);
    let modules = &Vec::from_iter(kept.into_iter().chain(&placeholders));
    let outcome = module::check_names(modules).and_then(|()| {
        let CommandLine { action, mut flags, matches } = command_line::parse(modules);
        flags.logging.install(matches!(action, Action::Plan(_) | Action::Explain(_)))?;
        ccm_flags::apply(&mut flags, &matches)?;
        // A hosted controller's dependencies may enable a second crypto provider. rustls then needs
        // an explicit default.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is linked already"
        )]
        rustls::crypto::ring::default_provider().install_default().ok();
        let threads = Threads::start()?;
        let outcome = execute(action, modules, &flags, &matches, &threads);
        threads.abandon();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(
    action: Action<'_>,
    modules: &[&Module],
    flags: &Flags,
    matches: &ArgMatches,
    threads: &Threads,
) -> Result<ExitCode> {
    let services = &threads.services;
    let selected =
        || services.block_on(async { selection::build(&flags.controllers, modules, matches) });
    match action {
        Action::Manage if flags.print_requirements != requirements::Format::Off => {
            print(&services.block_on(requirements::describe(flags, selected()?))?)?
        }
        Action::Manage => manager::run(flags, selected()?, threads)?,
        Action::Plan(options) => {
            let (report, code) = plan::run(&options, flags, modules, selected()?, threads)?;
            return print(&report).map(|()| code);
        }
        Action::Explain(options) => {
            print(&services.block_on(explain::run(&options, flags, modules, matches))?)?
        }
        Action::Cleanup => services.block_on(cleanup::run(flags, modules))?,
        Action::OfModule(subcommand, matches) => {
            let cluster = flags.cluster.clone();
            let connect = Box::new(move || cluster.connect(&Registry::new()));
            let outcome = services.block_on(async { (subcommand.run)(&matches, connect)?.await });
            if let Some(CheckFailed { output, .. }) =
                outcome.as_ref().err().and_then(|error| error.downcast_ref())
            {
                print(output)?;
            }
            print(&outcome?)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
