//! What a module adds to the manager: controllers, flags, subcommands and clean-up.

use std::{collections::HashSet, rc::Rc};

use anyhow::{Result, ensure};
use clap::{ArgMatches, Args, Command};
use controllers_framework::{Built, Controller, Explanation, Question, Writer};
use futures::{FutureExt, future::LocalBoxFuture};
use shared_informers::Api;

use crate::{cleanup, plan::Incumbent};

/// A function that connects to the cluster chosen on the command line.
///
/// It is passed to each [subcommand](Module::with_subcommand). A subcommand that needs no cluster
/// does not have to call it.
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

/// One or more controllers that share a set of command-line flags.
///
/// Create a module with [`Module::single`] or [`Module::new`], and pass it to [`run`](crate::run).
/// A module can also add subcommands, and take part in the `cleanup` and `explain` commands.
pub struct Module {
    /// For each controller: its name, then any others that `--controllers` accepts.
    pub(crate) names: Vec<Vec<&'static str>>,
    /// The module's flags and constructor, or the reason why this build lacks the module.
    pub(crate) parts: Result<Parts, &'static str>,
    /// A name in `--controllers` that selects this module together with others, such as `volcano`.
    pub(crate) group: Option<&'static str>,
    /// Whether `*` omits this module.
    pub(crate) is_opt_in: bool,
    /// Whether this is an upstream controller that no build has. `-NAME` is accepted and ignored.
    pub(crate) is_never_built: bool,
    /// Overrides for the defaults of flags, as pairs of a long name and a value.
    pub(crate) defaults: Vec<(&'static str, &'static str)>,
    /// The program that this module replaces.
    pub(crate) incumbent: Option<Incumbent>,
    pub(crate) subcommands: Vec<Subcommand>,
    pub(crate) cleanups: Vec<Cleanup>,
    /// The module's `explain` callbacks, each with the controller name that labels its findings.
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
    /// Creates a module with the command-line flags `F`.
    ///
    /// `names` has one list per controller: the controller's name, followed by any aliases. `build`
    /// creates the controllers from the parsed flags. It is called only if `--controllers` selects
    /// at least one of them.
    pub fn new<F: Args + 'static>(
        names: &'static [&'static [&'static str]],
        build: fn(F) -> Result<Built>,
    ) -> Self {
        let build = Box::new(move |matches: &ArgMatches| build(F::from_arg_matches(matches)?));
        Self::from_parts(names, Ok(Parts { add_flags: F::augment_args, build }))
    }

    /// Creates a module with one controller and no flags.
    ///
    /// `name` must equal the controller's [`Controller::name`]. `make` is called only if
    /// `--controllers` selects the controller.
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

    /// Adds a subcommand with the flags `F`.
    ///
    /// The doc comment of `F` becomes the subcommand's help text. The text that `run` returns is
    /// printed to standard output.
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

    /// Adds a step to the `cleanup` command, which undoes this module's changes to the cluster.
    ///
    /// `cleanup` then refuses to run while the Lease of one of this module's controllers is held.
    pub fn with_cleanup(mut self, cleanup: impl AsyncFn(&Writer) -> Result<()> + 'static) -> Self {
        let cleanup = Rc::new(cleanup);
        self.cleanups.push(Box::new(move |writer| {
            let cleanup = cleanup.clone();
            async move { cleanup(writer).await }.boxed_local()
        }));
        self
    }

    /// Adds a callback that reports a controller's findings in the `explain` command.
    ///
    /// `explain` receives the module's flags `F`. It is called for objects of every type, and
    /// should add nothing for objects that the controller does not handle. If it fails, the
    /// findings that it has already added are shown, followed by the error.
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

    /// Returns `true` if one of this module's controllers is named `name`. Aliases do not count.
    ///
    /// Use this to remove a module from [`built_in`](crate::built_in) before you add your own
    /// replacement.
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

/// Drops each opt-in module that shares a controller or flag name with a module that is not opt-in.
/// For example, a program that embeds the manager may have its own controller named `queue`, which
/// must keep working when a built-in one gets that name.
///
/// Also returns a placeholder for each dropped module, so that selecting its group is an error
/// instead of running only part of the group.
pub(crate) fn without_clashes(modules: &[Module]) -> (Vec<&Module>, Vec<Module>) {
    let others = modules.iter().filter(|module| !module.is_opt_in);
    let taken = HashSet::from_iter(others.flat_map(Module::claims));
    let (kept, clashing): (_, Vec<_>) =
        modules.iter().partition(|it| !it.is_opt_in || it.claims().is_disjoint(&taken));
    let why = "one of its controller or flag names is already used by another module";
    let placeholder = |it: &Module| Module { group: it.group, ..Module::left_out(&[], why) };
    (kept, clashing.into_iter().map(placeholder).collect())
}

/// Lists the controllers in this build, for help and error messages.
pub(crate) fn choices(modules: &[&Module]) -> String {
    let built = modules.iter().filter(|module| module.parts.is_ok());
    built.flat_map(|module| module.controller_names()).collect::<Vec<_>>().join(", ")
}

/// Rejects duplicate names. Two controllers with the same name would share a Lease and metrics, and
/// one of two subcommands with the same name would be unreachable.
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
