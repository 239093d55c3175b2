//! The `plan` command. It syncs the stores, runs each controller once without writing, and reports
//! the changes.

mod access;
mod incumbents;
mod progress;
mod report;
mod text;

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use controllers_framework::{
    Controller, Initializer, Pass, Runtime,
    input::{go_duration, positive_duration},
};
use futures::{FutureExt, future::join_all};
use prometheus::Registry;
use shared_informers::StoreState;
use tokio::{
    sync::Mutex,
    task::JoinSet,
    time::{Instant, timeout_at},
};

pub(crate) use self::incumbents::Incumbent;
use self::report::{ControllerReport, Report};
use crate::{
    Module,
    flags::Flags,
    manager,
    output::{Format, Page},
    requirements,
    supervisor::{Activity, Supervised},
    threads::{self, Threads},
};

pub(crate) const NAME: &str = "plan";
const HAS_CHANGES: u8 = 2;

/// Show what the controllers would change, and exit. It needs only read access
#[derive(clap::Args)]
#[command(after_help = "All of the manager's flags are accepted too. Pass the flags that the \
    manager will use.\nThe exit code is 0 if there are no changes, 2 if there are changes, and 1 \
    after an error or if a controller could not be evaluated (\"not judged\").")]
pub(crate) struct Options {
    /// List every change, instead of only the first few of many similar ones
    #[arg(id = "--all", long = "all")]
    lists_all: bool,

    /// How to print the report. JSON lists every change
    #[arg(
        id = "--output",
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "text"
    )]
    output: Format,

    /// Leave out objects younger than this, which the controller that you are replacing may be
    /// about to handle
    #[arg(
        id = "--min-age",
        long = "min-age",
        value_name = "DURATION",
        default_value = "10s",
        value_parser = |text: &str| go_duration(text).map(Option::unwrap_or_default),
    )]
    min_age: Duration,

    /// The time that a controller has to sync and reconcile. A slower one is reported as not judged
    #[arg(
        id = "--timeout",
        long = "timeout",
        value_name = "DURATION",
        default_value = "10m",
        value_parser = positive_duration,
    )]
    timeout: Duration,
}

/// Returns the report and the exit code.
pub(crate) fn run(
    options: &Options,
    flags: &Flags,
    modules: &[&Module],
    controllers: Vec<Box<dyn Controller>>,
    Threads { control, services }: &Threads,
) -> Result<(String, ExitCode)> {
    let (registry, namespace) = (Registry::new(), flags.cluster.namespace()?);
    let (deadline, mut background) = (Instant::now() + options.timeout, JoinSet::new());
    let (api, runtime, controllers) = services.block_on(async {
        let api = flags.cluster.connect(&registry)?;
        let mut initializer = Initializer::new(api.clone(), &registry, true)?;
        let controllers = manager::initialize(&mut initializer, controllers)?;
        // Fail early if the API server is unreachable. The stores would retry forever, which is
        // right for the manager but not for an interactive command.
        let answer = timeout_at(deadline, api.get("/api")).await;
        let about = || format!("cannot read from {}", api.host());
        answer
            .ok()
            .context("it did not answer in time")
            .with_context(about)?
            .with_context(about)?;
        let (informers, _) = initializer.start(&mut background)?;
        let runtime = Runtime::start(api.clone(), informers, &registry, true, &mut background)?;
        anyhow::Ok((api, runtime, controllers))
    })?;

    let min_age = Some(options.min_age).filter(|age| !age.is_zero());
    let passes = Vec::from_iter(controllers.iter().map(|it| (it.clone(), Pass::new(min_age))));
    let report = control.block_on(async {
        let api = api.with_own_connections();
        let judgements = passes.iter().map(|(supervised, pass)| async {
            let run = run_pass(supervised, pass, &runtime, flags.supervision.reconcile_timeout);
            let obstacles = timeout_at(deadline, run).await.unwrap_or_else(|_| {
                let (state, reason) = supervised.state();
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                vec![format!("it was still {state} after --timeout={:?}{reason}", options.timeout)]
            });
            supervised.set(Activity::Standby);
            ControllerReport::new(supervised.controller.name(), obstacles, pass.take_report())
        });
        let needed = requirements::permissions(flags, &namespace, &controllers);
        let names = Vec::from_iter(controllers.iter().map(|it| it.controller.name()));
        let candidates = incumbents::candidates(modules, &names, flags);
        let all = async {
            tokio::join!(
                join_all(judgements),
                access::check(&api, &needed, deadline),
                incumbents::look_for(&api, candidates, deadline),
            )
        };
        let (controllers, access, incumbents) = progress::show(&passes, &registry, all).await;
        Report::new(controllers, access, incumbents, &registry)
    });

    let code = match &report.summary {
        summary if summary.not_judged > 0 => ExitCode::FAILURE,
        summary if summary.changes() > 0 => HAS_CHANGES.into(),
        _ => ExitCode::SUCCESS,
    };
    let text = match options.output {
        Format::Text => text::write(&report, options, Page::for_stdout()),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    };
    Ok((text, code))
}

/// Runs one controller's pass. Returns the reasons why it could not be judged, if any.
async fn run_pass(
    supervised: &Arc<Supervised>,
    pass: &Pass,
    runtime: &Runtime,
    reconcile_timeout: Duration,
) -> Vec<String> {
    let mut needs = supervised.needs.clone();
    if let Some(reason) = needs.skipped {
        return vec![reason];
    }
    while needs.stores_state() != StoreState::Current {
        match Vec::from_iter(needs.obstacles()) {
            none if none.is_empty() => needs.stores_changed().await,
            obstacles => return obstacles,
        }
    }
    supervised.set(Activity::Running);
    let run = {
        let (supervised, pass, runtime) = (supervised.clone(), pass.clone(), runtime.clone());
        async move { pass.run(&*supervised.controller, &runtime, reconcile_timeout).await }
    };
    let lock = Arc::new(Mutex::new(())).lock_owned().await;
    let ended = threads::isolate(supervised.controller.name(), run.boxed(), lock).await;
    match (ended, needs.stores_state()) {
        (Err(error), _) => vec![format!("{error:#}")],
        (_, StoreState::Interrupted(reason)) => vec![format!("its cache became stale: {reason}")],
        _ => Vec::from_iter(needs.obstacles()),
    }
}
