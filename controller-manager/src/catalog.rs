//! The list of modules. Nothing else in this crate names a controller.

use std::{env, path::Path};

use crate::{Module, ccm_flags, plan::Incumbent};

/// The name in `--controllers` that selects all of Volcano's controllers.
const VOLCANO: &str = "volcano";
/// The name of Volcano's controller manager binary, and of its Lease.
const VOLCANOS_NAME: &str = "vc-controller-manager";

/// Builds the list of modules. Each entry has a Cargo feature, a crate, the name and aliases of
/// each controller, and any `with_*` calls. A module whose feature is off stays in the list as a
/// placeholder, so that selecting it gives a clear error.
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
            let module = Module::left_out(
                NAMES,
                concat!("it lacks the Cargo feature ", $feature),
            );
            module
        }),+]
    };
}

/// Returns the modules of the `controller-manager` binary.
///
/// Pass them to [`run`](crate::run), together with any modules of your own. A module whose Cargo
/// feature is off is included as a placeholder, which reports an error if it is selected by name.
pub fn built_in() -> Vec<Module> {
    let mut modules = modules! {
        "podgroup": controllers_podgroup ["podgroup", "pg-controller"]
            .with_explainer("podgroup", controllers_podgroup::explain),
        "hypernode": controllers_hypernode ["hypernode", "hyperNode-controller"]
            .with_explainer("hypernode", controllers_hypernode::explain)
            .with_subcommand("topology", controllers_hypernode::topology::run),
        "volcano-batch": controllers_volcano_batch ["job", "job-controller"]
            ["queue", "queue-controller"] ["gc", "gc-controller"] ["cronjob", "cronjob-controller"]
            ["jobflow", "jobflow-controller"] ["jobtemplate", "jobtemplate-controller"]
            ["colocation-config", "colocation-config-controller"]
            .with_explainer("job", controllers_volcano_batch::explain_job)
            .with_explainer("queue", controllers_volcano_batch::explain_queue),
        "cloud-node": controllers_cloud_node ["cloud-node", "cloud-node-controller"]
            ["cloud-node-lifecycle", "cloud-node-lifecycle-controller"]
            .with_explainer("cloud-node", controllers_cloud_node::explain),
        "pool-coordinator": controllers_pool_coordinator ["pool-coordinator", "poolcoordinator"]
            .with_explainer("pool-coordinator", controllers_pool_coordinator::explain)
            .with_cleanup(controllers_pool_coordinator::cleanup),
        "nodepool-label": controllers_nodepool_label ["nodepool-label"],
    };
    let is_drop_in = is_drop_in();
    for module in &mut modules {
        let is_volcanos =
            ["podgroup", "hypernode", "job"].iter().any(|it| module.has_controller(it));
        module.group = is_volcanos.then_some(VOLCANO);
        module.incumbent = incumbent_of(module);
        // An upgrade must not start a second job controller beside Volcano's.
        module.is_opt_in = if is_drop_in { !is_volcanos } else { module.has_controller("job") };
        if is_drop_in && module.has_controller("podgroup") {
            // Volcano's role does not allow listing DaemonSets or Kubernetes Jobs.
            module.defaults.push(("watch-workloads", "replicasets,statefulsets"));
        }
        if is_drop_in && module.has_controller("job") {
            module.defaults.push(("leader-elect-resource-name", VOLCANOS_NAME));
        }
    }
    modules.push(Module::never_built(
        &[&["sharding", "sharding-controller"]],
        "only Volcano's controller manager has it. If you need it, keep that program running with \
         only this controller enabled",
    ));
    for names in [ccm_flags::SERVICE, ccm_flags::ROUTE, &["tagging", "tagging-controller"]] {
        modules.push(Module::never_built(
            &[names],
            "this program does not manage load balancers, routes or tags. Keep your \
             cloud-controller-manager running for them",
        ));
    }
    modules
}

/// Returns the program that a module replaces. `nodepool-label` has none, because HyperShift's
/// operator runs in another cluster and keeps running.
fn incumbent_of(module: &Module) -> Option<Incumbent> {
    let (program, lease, pod_label) = match module.controller_names().next()? {
        _ if module.group == Some(VOLCANO) => {
            ("Volcano's controller manager", VOLCANOS_NAME, "app=volcano-controller")
        }
        // The label is Hetzner's, because its manager runs without leader election by default and
        // so has no Lease to find.
        "cloud-node" => (
            "A cloud-controller-manager",
            "cloud-controller-manager",
            "app.kubernetes.io/name=hcloud-cloud-controller-manager",
        ),
        "pool-coordinator" => {
            ("OpenYurt's yurt-manager", "cloud-yurt-manager", "app.kubernetes.io/name=yurt-manager")
        }
        _ => return None,
    };
    Some(Incumbent { program, lease: lease.into(), pod_label: Some(pod_label) })
}

/// Whether this program runs as the drop-in for Volcano's controller manager.
fn is_drop_in() -> bool {
    let has_only_volcanos = cfg!(all(
        feature = "volcano",
        not(any(
            feature = "cloud-node",
            feature = "pool-coordinator",
            feature = "nodepool-label",
            feature = "built-in"
        ))
    ));
    has_only_volcanos
        || env::args_os().next().is_some_and(|it| Path::new(&it).ends_with(VOLCANOS_NAME))
}
