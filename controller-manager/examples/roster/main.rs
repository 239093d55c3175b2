//! An example that hosts an ordinary kube-runtime controller beside the built-in controllers.

mod controller;

use std::{future::ready, process::ExitCode};

use controller_manager::Module;
use controllers_framework::Controller;
use controllers_kube_runtime::Hosted;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    CustomResourceExt,
    runtime::{reflector, watcher::Config},
};

use self::controller::{Context, LABEL, Roster, error_policy, reconcile, roster_of};

fn roster() -> impl Controller {
    let (labelled, (pods, writer)) = (Config::default().labels(LABEL), reflector::store::<Pod>());
    Hosted::<Roster>::new("roster", Config::default())
        .owns::<ConfigMap>(labelled.clone())
        .watches(labelled.clone(), roster_of)
        .reflects(labelled, writer)
        .safe_in_dry_run()
        .build(reconcile, error_policy, move |client| ready(Ok(Context::new(client, pods.clone()))))
}

/// Print the Roster CRD
#[derive(clap::Args)]
struct Crd {}

fn main() -> ExitCode {
    let print_crd = async |_: Crd, _| Ok(format!("{:#}\n", serde_json::to_value(Roster::crd())?));
    let mut modules = controller_manager::built_in();
    modules.push(Module::single("roster", roster).with_subcommand("crd", print_crd));
    controller_manager::run(&modules)
}
