//! What a module adds to the manager: controllers, flags, subcommands and clean-up.

use std::{collections::HashSet, rc::Rc};

use anyhow::{Result, ensure};
use clap::{ArgMatches, Args, Command};
use controllers_framework::{Built, Controller, Writer};
use futures::{FutureExt, future::LocalBoxFuture};
use shared_informers::Api;

use crate::cleanup;

/// Connects to the cluster that the command line names. A subcommand that needs no cluster does
/// not call it.
pub type Connect = Box<dyn FnOnce() -> Result<Api>>;

type Build = Box<dyn Fn(&ArgMatches) -> Result<Built>>;
type Run = Box<dyn Fn(&ArgMatches, Connect) -> Result<LocalBoxFuture<'static, Result<String>>>>;
type Cleanup = Box<dyn Fn(&Writer) -> LocalBoxFuture<'_, Result<()>>>;

/// One or more controllers that share their flags.
pub struct Module {
    /// For each controller: its name, then any others that `--controllers` accepts.
    pub(crate) names: Vec<Vec<&'static str>>,
    /// An error is the Cargo feature that this build lacks.
    pub(crate) parts: Result<Parts, &'static str>,
    pub(crate) subcommands: Vec<Subcommand>,
    pub(crate) cleanups: Vec<Cleanup>,
}

pub(crate) struct Parts {
    pub(crate) add_flags: fn(Command) -> Command,
    pub(crate) build: Build,
}

pub(crate) struct Subcommand {
    pub(crate) definition: Command,
    pub(crate) run: Run,
}

impl Module {
    /// A module with flags. `names` has a list per controller: its name, then any aliases. `build`
    /// is called only if one of them is selected.
    pub fn new<F: Args + 'static>(
        names: &'static [&'static [&'static str]],
        build: fn(F) -> Result<Built>,
    ) -> Self {
        let build = Box::new(move |matches: &ArgMatches| build(F::from_arg_matches(matches)?));
        Self::from_parts(names, Ok(Parts { add_flags: F::augment_args, build }))
    }

    /// A module with one controller and no flags. `name` must be the controller's own name, and
    /// `make` is called only if it is selected.
    pub fn single<C: Controller + 'static>(
        name: &'static str,
        make: impl Fn() -> C + 'static,
    ) -> Self {
        let build = Box::new(move |_: &ArgMatches| Ok(Built::one(make())));
        Self::from_parts(&[&[name]], Ok(Parts { add_flags: |command| command, build }))
    }

    #[allow(dead_code, reason = "a build with every feature leaves nothing out")]
    pub(crate) fn left_out(names: &[&[&'static str]], feature: &'static str) -> Self {
        Self::from_parts(names, Err(feature))
    }

    fn from_parts(names: &[&[&'static str]], parts: Result<Parts, &'static str>) -> Self {
        let names = names.iter().map(|names| names.to_vec()).collect();
        Self { names, parts, subcommands: Vec::new(), cleanups: Vec::new() }
    }

    /// Adds a subcommand with the flags `F`, whose doc comment is its help. The text that `run`
    /// returns goes to standard output.
    pub fn with_subcommand<F: Args, R: Future<Output = Result<String>> + 'static>(
        mut self,
        name: &'static str,
        run: impl Fn(F, Connect) -> R + 'static,
    ) -> Self {
        self.subcommands.push(Subcommand {
            definition: F::augment_args(Command::new(name)),
            run: Box::new(move |matches, connect| {
                Ok(run(F::from_arg_matches(matches)?, connect).boxed_local())
            }),
        });
        self
    }

    /// Adds a step to the `cleanup` command, to undo what the module's controllers did to the
    /// cluster. That command then refuses to run while one of their Leases is held.
    pub fn with_cleanup(mut self, cleanup: impl AsyncFn(&Writer) -> Result<()> + 'static) -> Self {
        let cleanup = Rc::new(cleanup);
        self.cleanups.push(Box::new(move |writer| {
            let cleanup = cleanup.clone();
            async move { cleanup(writer).await }.boxed_local()
        }));
        self
    }

    /// Whether one of its controllers has this name. Use it to take a module out of
    /// [`built_in`](crate::built_in) before you add your own in its place.
    pub fn has_controller(&self, name: &str) -> bool {
        self.controller_names().any(|known| known == name)
    }

    pub(crate) fn controller_names(&self) -> impl Iterator<Item = &'static str> {
        self.names.iter().filter_map(|names| names.first().copied())
    }
}

/// The names of the controllers in this build, for people to read.
pub(crate) fn choices(modules: &[Module]) -> String {
    let built = modules.iter().filter(|module| module.parts.is_ok());
    built.flat_map(Module::controller_names).collect::<Vec<_>>().join(", ")
}

/// Two controllers of one name would share a Lease and metrics, and one subcommand hide the other.
pub(crate) fn check_names(modules: &[Module]) -> Result<()> {
    let (mut controllers, mut subcommands) = (HashSet::new(), HashSet::from([cleanup::NAME]));
    for module in modules.iter().filter(|module| module.parts.is_ok()) {
        for name in module.controller_names() {
            ensure!(controllers.insert(name), "two controllers are named {name}");
        }
        for name in module.subcommands.iter().map(|known| known.definition.get_name()) {
            ensure!(subcommands.insert(name), "two subcommands are named {name}");
        }
    }
    Ok(())
}
