//! The manager with controllers that have bugs: two panic, one blocks its threads, and one has a
//! name that no Lease can have.

use std::{
    path::PathBuf,
    process::ExitCode,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use anyhow::Result;
use controller_manager::Module;
use controllers_framework::{Built, Change, Context, Plan, Runnable, Setup, Webhook, controller};
use serde_json::json;
use shared_informers::{
    DecodeError, Decoder, Filter, Index, Kind, Meta, ObjectKey, Record, Resource, Scope,
    Subscription,
    records::{PODS, Pod},
};
use tracing::info;
use webhook_server::{Operation, Verdict};

const CONFIG_MAPS: Resource = Resource::new("", "v1", "ConfigMap", "configmaps");

/// Panics the first two times that it runs.
#[derive(Default)]
struct Faulty {
    runs: AtomicU32,
}

impl Runnable for Faulty {
    async fn run(&self, _: Context) -> Result<()> {
        assert!(self.runs.fetch_add(1, Ordering::Relaxed) >= 2, "a bug in the controller");
        std::future::pending().await
    }
}

/// Each of its parts that run on the informers' thread panics on a pod with that part's name.
struct Fussy {
    _index: Index<FussyPod, ()>,
    _subscription: Subscription,
}

#[derive(PartialEq)]
struct FussyPod(Pod);

impl FussyPod {
    fn upsets(&self, part: &str) {
        assert!(*self.0.meta.name() != part, "a bug in the {part}");
    }
}

impl Record for FussyPod {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        Pod::decode(json, decoder).map(Self).inspect(|pod| pod.upsets("decoder"))
    }

    fn meta(&self) -> &Meta {
        &self.0.meta
    }
}

impl Fussy {
    fn new(setup: &mut Setup<'_>) -> Result<Self> {
        let filter = Filter::all().matching(|pod: &FussyPod| {
            pod.upsets("filter");
            true
        });
        let pods = setup.filtered_store(Kind::new(PODS.resource), Scope::All, filter);
        Ok(Self {
            _index: pods.index(|pod| {
                pod.upsets("index");
                None
            }),
            _subscription: pods
                .subscribe(|update| update.records().for_each(|pod| pod.upsets("subscriber"))),
        })
    }
}

impl Runnable for Fussy {
    async fn run(&self, _: Context) -> Result<()> {
        std::future::pending().await
    }
}

#[derive(clap::Args)]
struct BlockerFlags {
    /// `blocker` and its webhook block their threads while this file exists
    #[arg(long)]
    block_while: Option<PathBuf>,
}

/// Blocks, and then creates a ConfigMap.
#[derive(Clone)]
struct Blocker(PathBuf);

impl Blocker {
    fn build(flags: BlockerFlags) -> Result<Built> {
        let Some(blocker) = flags.block_while.map(Self) else {
            return Ok(Built::Needs("--block-while"));
        };
        Ok(Built::one(controller("blocker", |setup| {
            setup.skip_in_dry_run("it reads a file");
            let for_webhook = blocker.clone();
            let webhook = Webhook::validating("/blocker", &CONFIG_MAPS, &[Operation::Create]);
            setup.webhook(webhook, move |_| {
                for_webhook.block("webhook");
                Verdict::allow()
            });
            Ok(blocker)
        })))
    }

    fn block(&self, part: &str) {
        info!("the {part} blocks");
        while self.0.exists() {
            std::thread::sleep(Duration::from_millis(20));
        }
        info!("the {part} woke");
    }
}

impl Runnable for Blocker {
    async fn run(&self, context: Context) -> Result<()> {
        let queue = context.queue();
        queue.add(ObjectKey::new("default", "blocker"));
        let reconcile = |key| {
            self.block("controller");
            let mut plan = Plan::default();
            plan.then([Change::create(&CONFIG_MAPS, key, json!({}), "it woke")]);
            context.writer.apply(plan)
        };
        queue.run(1, reconcile).await
    }
}

#[derive(clap::Args)]
struct MisnamedFlags {
    /// Run `snake_case`
    #[arg(long)]
    misnamed: bool,
}

fn misnamed(flags: MisnamedFlags) -> Result<Built> {
    let make = || Built::one(controller("snake_case", Fussy::new));
    Ok(if flags.misnamed { make() } else { Built::Needs("--misnamed") })
}

/// Say hello
#[derive(clap::Args)]
struct Greeting {
    #[arg(long)]
    to: String,
}

fn main() -> ExitCode {
    let mut modules = controller_manager::built_in();
    modules.push(
        Module::single("faulty", || controller("faulty", |_| Ok(Faulty::default())))
            .with_subcommand("greet", async |Greeting { to }, _| Ok(format!("hello, {to}\n"))),
    );
    modules.push(Module::new(&[&["blocker"]], Blocker::build).with_cleanup(async |writer| {
        let path = CONFIG_MAPS.object_path(&ObjectKey::new("default", "blocker"));
        info!(is_there = writer.api().get(&path).await.is_ok(), "cleaning up after blocker");
        Ok(())
    }));
    tests::add_own_cloud(&mut modules);
    modules.push(Module::single("fussy", || controller("fussy", Fussy::new)));
    modules.push(Module::new(&[&["snake_case"]], misnamed));
    controller_manager::run(&modules)
}
