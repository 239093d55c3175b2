//! The list of modules. Nothing else in this crate names a controller.

use crate::Module;

/// Each entry has a Cargo feature, its crate, each controller's name and aliases, and what else
/// the module brings. One whose feature is off stays in the list, so that naming it gets a clear
/// error.
macro_rules! modules {
    ($(
        $feature:literal: $module:ident $([$($name:literal),+])+
        $(.$with:ident($($argument:expr),+))*,
    )+) => {
        vec![$({
            const NAMES: &[&[&str]] = &[$(&[$($name),+]),+];
            #[cfg(any(feature = $feature, feature = "built-in"))]
            let module = Module::new(NAMES, $module::build)$(.$with($($argument),+))*;
            #[cfg(not(any(feature = $feature, feature = "built-in")))]
            let module = Module::left_out(NAMES, $feature);
            module
        }),+]
    };
}

/// The modules of the `controller-manager` binary.
pub fn built_in() -> Vec<Module> {
    modules! {
        "podgroup": controllers_podgroup ["podgroup", "pg-controller"],
        "hypernode": controllers_hypernode ["hypernode", "hyperNode-controller"]
            .with_subcommand("topology", controllers_hypernode::topology::run),
        "cloud-node": controllers_cloud_node ["cloud-node", "cloud-node-controller"]
            ["cloud-node-lifecycle", "cloud-node-lifecycle-controller"],
        "pool-coordinator": controllers_pool_coordinator ["pool-coordinator", "poolcoordinator"]
            .with_cleanup(controllers_pool_coordinator::cleanup),
        "nodepool-label": controllers_nodepool_label ["nodepool-label"],
    }
}
