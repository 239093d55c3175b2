//! The list of controllers.

use anyhow::Result;
use clap::{ArgMatches, Args, Command};
use controllers_framework::Built;

/// For each controller of a module: its name, then any others that `--controllers` accepts.
pub(crate) type Names = &'static [&'static [&'static str]];

/// A module whose Cargo feature is off stays in the list, so that naming it gets a clear error.
macro_rules! modules {
    ($($feature:literal: $module:ident $([$($name:literal),+])+,)+) => {
        vec![$({
            const NAMES: Names = &[$(&[$($name),+]),+];
            #[cfg(feature = $feature)]
            let module = Module::new(NAMES, $module::build);
            #[cfg(not(feature = $feature))]
            let module = Module { names: NAMES, parts: Err($feature) };
            module
        }),+]
    };
}

/// The modules of the `controller-manager` binary.
pub fn built_in() -> Vec<Module> {
    modules! {
        "podgroup": controllers_podgroup ["podgroup", "pg-controller"],
        "hypernode": controllers_hypernode ["hypernode", "hyperNode-controller"],
        "cloud-node": controllers_cloud_node ["cloud-node", "cloud-node-controller"]
            ["cloud-node-lifecycle", "cloud-node-lifecycle-controller"],
        "pool-coordinator": controllers_pool_coordinator ["pool-coordinator", "poolcoordinator"],
        "nodepool-label": controllers_nodepool_label ["nodepool-label"],
    }
}

/// The names of the controllers in this build, for people to read.
pub(crate) fn choices(modules: &[Module]) -> String {
    let built = modules.iter().filter(|module| module.parts.is_ok());
    built.flat_map(Module::controller_names).collect::<Vec<_>>().join(", ")
}

/// One or more controllers that share their flags.
pub struct Module {
    pub(crate) names: Names,
    /// An error is the Cargo feature that this build lacks.
    pub(crate) parts: Result<Parts, &'static str>,
}

type Build = Box<dyn Fn(&ArgMatches) -> Result<Built>>;

pub(crate) struct Parts {
    pub(crate) add_flags: fn(Command) -> Command,
    pub(crate) build: Build,
}

impl Module {
    /// `names` has a list per controller: its name, then any aliases. `build` is called only if one
    /// of them is selected.
    pub fn new<F: Args + 'static>(
        names: &'static [&'static [&'static str]],
        build: fn(F) -> Result<Built>,
    ) -> Self {
        let build = Box::new(move |matches: &ArgMatches| build(F::from_arg_matches(matches)?));
        Self { names, parts: Ok(Parts { add_flags: F::augment_args, build }) }
    }

    pub(crate) fn controller_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.iter().filter_map(|names| names.first().copied())
    }
}
