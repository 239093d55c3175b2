//! For the benchmark: the manager hosting ten kube-runtime controllers that reconcile every pod.
//! With the argument `alone`, it runs one such controller as an ordinary kube-rs program.

use std::{
    convert::Infallible,
    env,
    future::ready,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use anyhow::Result;
use controller_manager::Module;
use controllers_kube_runtime::Hosted;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    runtime::{Controller, controller::Action, watcher::Config},
};

const NAMES: [&str; 10] =
    ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"];

/// The number of pods that a controller has yet to reconcile.
type Remaining = Arc<AtomicI64>;

fn remaining() -> Result<Remaining> {
    Ok(Arc::new(AtomicI64::new(env::var("EXPECTED_PODS")?.parse()?)))
}

async fn reconcile(_: Arc<Pod>, remaining: Remaining) -> Result<Action, Infallible> {
    if remaining.fetch_sub(1, Ordering::Relaxed) == 1 {
        println!("reconciled every pod");
    }
    Ok(Action::await_change())
}

fn error_policy(_: Arc<Pod>, error: &Infallible, _: Remaining) -> Action {
    match *error {}
}

#[tokio::main]
async fn run_alone() -> Result<()> {
    let controller = Controller::new(Api::all(Client::try_default().await?), Config::default());
    controller.run(reconcile, error_policy, remaining()?).for_each(|_| ready(())).await;
    Ok(())
}

fn main() -> Result<ExitCode> {
    if env::args_os().nth(1).is_some_and(|argument| argument == "alone") {
        return run_alone().map(|()| ExitCode::SUCCESS);
    }
    let module = |name| {
        Module::single(name, move || {
            let controller = Hosted::<Pod>::new(name, Config::default());
            controller.build(reconcile, error_policy, |_| ready(remaining()))
        })
    };
    Ok(controller_manager::run(&NAMES.map(module)))
}
