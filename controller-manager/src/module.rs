//! What a module adds to the manager: controllers, flags, subcommands and clean-up.

use std::{collections::HashSet, rc::Rc};

use anyhow::{Result, ensure};
use clap::{ArgMatches, Args, Command};
use controllers_framework::{Built, Controller, Explanation, Question, Writer};
use futures::{FutureExt, future::LocalBoxFuture};
use shared_informers::Api;

use crate::{cleanup, plan::Incumbent};

/// Connects to the cluster that the command line names. A subcommand that needs no cluster does
/// not call it.
pub type Connect = Box<dyn FnOnce() -> Result<Api>>;

type Build = Box<dyn Fn(&ArgMatches) -> Result<Built>>;
type Run = Box<dyn Fn(&ArgMatches, Connect) -> Result<LocalBoxFuture<'static, Result<String>>>>;
type Cleanup = Box<dyn Fn(&Writer) -> LocalBoxFuture<'_, Result<()>>>;
pub(crate) type Explain = Box<
    dyn for<'a> Fn(
        &'a ArgMatches,
        &'a Question,
        &'a mut Explanation,
    ) -> LocalBoxFuture<'a, Result<()>>,
>;

/// One or more controllers that share their flags.
pub struct Module {
    /// For each controller: its name, then any others that `--controllers` accepts.
    pub(crate) names: Vec<Vec<&'static str>>,
    /// An error says why this build lacks it.
    pub(crate) parts: Result<Parts, &'static str>,
    /// A name under which `--controllers` takes it together with others.
    pub(crate) group: Option<&'static str>,
    /// Whether `*` leaves it out.
    pub(crate) is_opt_in: bool,
    /// Whether no build has it. Then it may be removed, which asks for nothing.
    pub(crate) is_never_built: bool,
    /// Other defaults for flags, by their long names.
    pub(crate) defaults: Vec<(&'static str, &'static str)>,
    /// The program that it takes the place of.
    pub(crate) incumbent: Option<Incumbent>,
    pub(crate) subcommands: Vec<Subcommand>,
    pub(crate) cleanups: Vec<Cleanup>,
    /// Each with the name of the controller that it speaks for.
    pub(crate) explainers: Vec<(&'static str, Explain)>,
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

    pub(crate) fn left_out(names: &[&[&'static str]], why: &'static str) -> Self {
        Self::from_parts(names, Err(why))
    }

    pub(crate) fn never_built(names: &[&[&'static str]], why: &'static str) -> Self {
        Self { is_opt_in: true, is_never_built: true, ..Self::left_out(names, why) }
    }

    fn from_parts(names: &[&[&'static str]], parts: Result<Parts, &'static str>) -> Self {
        let names = names.iter().map(|names| names.to_vec()).collect();
        Self {
            names,
            parts,
            group: None,
            is_opt_in: false,
            is_never_built: false,
            defaults: Vec::new(),
            incumbent: None,
            subcommands: Vec::new(),
            cleanups: Vec::new(),
            explainers: Vec::new(),
        }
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

    /// Lets a controller take part in the `explain` command. `explain` gets the module's flags `F`.
    /// It is asked about objects of any type, and adds nothing for those that are not its business.
    /// If it fails, what it has added is still shown, followed by the error.
    pub fn with_explainer<F: Args + 'static>(
        mut self,
        controller: &'static str,
        explain: impl AsyncFn(F, &Question, &mut Explanation) -> Result<()> + 'static,
    ) -> Self {
        let explain = Rc::new(explain);
        let explain: Explain = Box::new(move |matches, question, explanation| {
            let explain = explain.clone();
            async move { explain(F::from_arg_matches(matches)?, question, explanation).await }
                .boxed_local()
        });
        self.explainers.push((controller, explain));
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

    /// The names of its controllers and flags, which no other module may have.
    fn claims(&self) -> HashSet<String> {
        let flags = self.parts.as_ref().map(|parts| (parts.add_flags)(Command::new("")));
        let flags = flags.iter().flat_map(Command::get_arguments).flat_map(|flag| {
            [flag.get_id().as_str(), flag.get_long().unwrap_or(flag.get_id().as_str())]
                .map(|name| format!("--{name}"))
        });
        flags.chain(self.names.iter().flatten().map(|name| name.to_lowercase())).collect()
    }
}

/// Leaves out each opt-in module that claims a name of one that is not. A program that was written
/// before such a module came may have its own controller called `queue`, and must go on working.
///
/// Also returns a placeholder for each, so that its group is refused and not run in part.
pub(crate) fn without_clashes(modules: &[Module]) -> (Vec<&Module>, Vec<Module>) {
    let others = modules.iter().filter(|module| !module.is_opt_in);
    let taken = HashSet::from_iter(others.flat_map(Module::claims));
    let (kept, clashing): (_, Vec<_>) =
        modules.iter().partition(|it| !it.is_opt_in || it.claims().is_disjoint(&taken));
    let why = "the program has a controller or a flag of its own with one of its names";
    let placeholder = |it: &Module| Module { group: it.group, ..Module::left_out(&[], why) };
    (kept, clashing.into_iter().map(placeholder).collect())
}

/// The names of the controllers in this build, for people to read.
pub(crate) fn choices(modules: &[&Module]) -> String {
    let built = modules.iter().filter(|module| module.parts.is_ok());
    built.flat_map(|module| module.controller_names()).collect::<Vec<_>>().join(", ")
}

/// Two controllers of one name would share a Lease and metrics, and one subcommand hide the other.
pub(crate) fn check_names(modules: &[&Module]) -> Result<()> {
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
