//! A cloud provider as an outsider would write it, with faults to order.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use controller_manager::Module;
use controllers::cloud_node::{self, Instance, Lookup, Provider, ProviderFactory, Purpose, Query};

/// Puts `--cloud-provider=acme` beside the built-in providers.
pub fn add_own_cloud(modules: &mut Vec<Module>) {
    modules.retain(|module| !module.has_controller("cloud-node"));
    let module = Module::new(cloud_node::NAMES, cloud_node::build_with::<Flags>);
    modules.push(module.with_explainer("cloud-node", cloud_node::explain_with::<Flags>));
}

#[derive(clap::Args)]
struct Flags {
    /// The zone of every instance
    #[arg(long)]
    acme_zone: Option<String>,
}

impl ProviderFactory for Flags {
    const NAMES: &[&str] = &["acme"];

    fn build(self, _: &str, config: Option<&Path>) -> Result<Arc<dyn Provider>> {
        let fault = config.context("acme needs --cloud-config")?.into();
        Ok(Arc::new(Acme { zone: self.acme_zone, fault }))
    }
}

struct Acme {
    zone: Option<String>,
    /// A file that names the fault, if there is to be one.
    fault: PathBuf,
}

#[async_trait]
impl Provider for Acme {
    async fn look_up(&self, queries: &[Query], _: Purpose) -> Vec<Lookup> {
        let answer = |query: &Query| {
            if query.name.starts_with("gone") {
                return Lookup::Terminated;
            }
            let mut instance = Instance::new(format!("acme://{}", query.name));
            instance.zone.clone_from(&self.zone);
            Lookup::Running(instance)
        };
        match fs::read_to_string(&self.fault).unwrap_or_default().as_str() {
            "none" => queries.iter().map(answer).collect(),
            "few" => vec![Lookup::Terminated; queries.len().saturating_sub(1)],
            "many" => vec![Lookup::Terminated; queries.len() + 1],
            #[expect(clippy::panic, reason = "it is the fault")]
            "panic" => panic!("a bug in the provider"),
            _ => std::future::pending().await,
        }
    }

    fn time_limit(&self) -> Duration {
        Duration::from_millis(300)
    }
}
