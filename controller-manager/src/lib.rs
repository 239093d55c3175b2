//! Runs a list of controller modules as one process: flags, leadership, health and metrics.

mod catalog;
mod certificates;
mod cleanup;
mod cluster;
mod election;
mod flags;
mod health;
mod listen;
mod logging;
mod manager;
mod requirements;
mod selection;
mod supervisor;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use anyhow::Result;
use prometheus::Registry;

pub use self::catalog::{Module, built_in};
use self::flags::{Command, Flags};

/// Reads the command line, and does what it says with these modules.
pub fn run(modules: &[Module]) -> ExitCode {
    let (flags, matches) = flags::parse(modules);
    match execute(modules, flags, &matches) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(modules: &[Module], mut flags: Flags, matches: &clap::ArgMatches) -> Result<()> {
    flags.logging.install()?;
    // Two threads besides the informers' are enough, and each more would cost memory on a large host.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        match flags.command.take() {
            #[cfg(feature = "hypernode")]
            Some(Command::Topology(topology)) => print(
                &controllers_hypernode::topology::run(topology, || {
                    flags.cluster.connect(&Registry::new())
                })
                .await?,
            ),
            Some(Command::Cleanup) => cleanup::run(&flags, modules).await,
            None => {
                let controllers = selection::build(&flags.controllers, modules, matches)?;
                if flags.print_requirements {
                    return print(
                        &requirements::describe(&flags, controllers, &Registry::new()).await?,
                    );
                }
                manager::run(&flags, controllers).await
            }
        }
    });
    // A read from a hung file system must not keep the process alive.
    runtime.shutdown_background();
    result
}

fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
