//! The two node controllers of a cloud-controller-manager: `cloud-node` initialises Nodes and
//! keeps their addresses current, and `cloud-node-lifecycle` follows their instances' end.

mod account;
mod addresses;
mod batcher;
mod initialize;
mod labels;
mod lifecycle;
mod lifecycle_plan;
mod metrics;
mod node_plan;
mod provider;
mod providers;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use controllers_framework::{Built, controller, input::positive_duration};

use self::{initialize::CloudNode, lifecycle::Lifecycle, metrics::Metrics, provider::Provider};

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// The flags of `cloud-node` and `cloud-node-lifecycle`.
#[derive(clap::Args)]
#[group(id = "cloud-node")]
#[command(next_help_heading = "cloud-node and cloud-node-lifecycle")]
pub struct Flags {
    /// Who knows the instances behind the Nodes. Without it, these controllers do not run
    #[arg(long, value_enum, value_name = "NAME")]
    cloud_provider: Option<ProviderName>,

    /// The inventory of the static provider, or the INI file of aws
    #[arg(long, value_name = "FILE", requires = "cloud_provider")]
    cloud_config: Option<PathBuf>,

    /// How often the addresses of initialised Nodes are refreshed
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = positive_duration)]
    node_status_update_frequency: Duration,

    /// How often the instances of Nodes that are not Ready are looked up
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = positive_duration)]
    node_monitor_period: Duration,

    /// How long an instance must stay unfound before its Node is deleted
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = positive_duration)]
    node_deletion_grace: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ProviderName {
    Static,
    #[cfg(feature = "aws")]
    Aws,
    #[cfg(feature = "hetzner")]
    #[value(alias = "hcloud")]
    Hetzner,
}

/// Makes both controllers, which share one provider and so one rate limit.
pub fn build(flags: Flags) -> Result<Built> {
    let Some(name) = flags.cloud_provider else { return Ok(Built::Needs("--cloud-provider")) };
    let (metrics, config) = (Metrics::new()?, flags.cloud_config.as_deref());
    let provider: Arc<dyn Provider> = match name {
        ProviderName::Static => {
            let path =
                config.context("--cloud-provider=static needs an inventory in --cloud-config")?;
            Arc::new(providers::Static::new(path, &metrics)?)
        }
        #[cfg(feature = "aws")]
        ProviderName::Aws => Arc::new(providers::Aws::new(config, &metrics)?),
        #[cfg(feature = "hetzner")]
        ProviderName::Hetzner => {
            anyhow::ensure!(
                config.is_none(),
                "hetzner reads HCLOUD_* variables, and no --cloud-config"
            );
            Arc::new(providers::Hetzner::from_environment(&metrics)?)
        }
    };
    let cloud_node = controller(CloudNode::NAME, {
        let (provider, metrics) = (provider.clone(), metrics.clone());
        move |setup| CloudNode::new(setup, provider, metrics, flags.node_status_update_frequency)
    });
    let lifecycle = controller(Lifecycle::NAME, move |setup| {
        let (period, grace) = (flags.node_monitor_period, flags.node_deletion_grace);
        Lifecycle::new(setup, provider, metrics, period, grace)
    });
    Ok(Built::Controllers(vec![Box::new(cloud_node), Box::new(lifecycle)]))
}
