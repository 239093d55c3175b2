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
mod module;
mod requirements;
mod selection;
mod supervisor;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use prometheus::Registry;

use self::flags::Flags;
pub use self::{
    catalog::built_in,
    module::{Connect, Module},
};

/// Reads the command line, and does what it says with these modules.
pub fn run(modules: &[Module]) -> ExitCode {
    let outcome = module::check_names(modules).and_then(|()| {
        let (flags, matches) = flags::parse(modules);
        execute(modules, flags, &matches)
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(modules: &[Module], flags: Flags, matches: &clap::ArgMatches) -> Result<()> {
    flags.logging.install()?;
    // Two threads besides the informers' are enough, and each more would cost memory on a large host.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        match matches.subcommand() {
            Some((cleanup::NAME, _)) => cleanup::run(&flags, modules).await,
            Some((name, matches)) => {
                let mut subcommands = modules.iter().flat_map(|module| &module.subcommands);
                let subcommand = subcommands.find(|known| known.definition.get_name() == name);
                let subcommand = subcommand.with_context(|| format!("no module has {name}"))?;
                let cluster = flags.cluster.clone();
                let connect = Box::new(move || cluster.connect(&Registry::new()));
                print(&(subcommand.run)(matches, connect)?.await?)
            }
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
