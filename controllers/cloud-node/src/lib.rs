//! The two node controllers of a cloud-controller-manager.
//!
//! `cloud-node` initialises new Nodes and keeps their addresses current. `cloud-node-lifecycle`
//! taints a Node whose instance (its machine) is stopped, and deletes a Node whose instance is
//! gone.
//!
//! For a cloud that is not built in, implement [`Provider`] and [`ProviderFactory`].

mod account;
mod addresses;
mod batcher;
mod claims;
mod explain;
mod factory;
mod guarded;
mod initialize;
mod kinds;
mod labels;
mod lifecycle;
mod lifecycle_plan;
mod metrics;
mod names;
mod node_plan;
mod pace;
mod provider;
mod providers;

use std::{ffi::OsString, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use controllers_framework::{Built, controller, input::positive_duration};

pub use self::{
    explain::{explain, explain_with},
    factory::{BuiltInOnly, ProviderFactory},
    provider::{Instance, Lookup, Provider, Purpose, Query},
};
use self::{
    guarded::Guarded, initialize::CloudNode, lifecycle::Lifecycle, metrics::Metrics,
    node_plan::Rules,
};

/// The names and aliases of both controllers, for `Module::new`.
pub const NAMES: &[&[&str]] = &[
    &[CloudNode::NAME, "cloud-node-controller"],
    &[Lifecycle::NAME, "cloud-node-lifecycle-controller"],
];

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// The flags of `cloud-node` and `cloud-node-lifecycle`, with only the built-in providers.
pub type Flags = FlagsWith<BuiltInOnly>;

/// The flags of `cloud-node` and `cloud-node-lifecycle`, extended with the providers and flags of
/// the factory `P`.
#[derive(clap::Args)]
#[group(id = "cloud-node")]
#[command(next_help_heading = "cloud-node and cloud-node-lifecycle")]
pub struct FlagsWith<P: ProviderFactory> {
    /// The source of information about the Nodes' machines. These controllers run only if it is set
    #[arg(long, value_name = "NAME", value_parser = factory::names::<P>())]
    cloud_provider: Option<String>,

    /// The inventory file for the static provider, or the INI file for aws
    #[arg(long, value_name = "FILE", requires = "cloud_provider")]
    cloud_config: Option<OsString>,

    /// How often the addresses of initialised Nodes are refreshed
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = positive_duration)]
    node_status_update_frequency: Duration,

    /// Accept a kubelet's --node-ip that the provider does not know, such as a WireGuard address
    #[arg(long)]
    allow_unknown_node_ip: bool,

    /// How often the instances of Nodes that are not Ready are looked up
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = positive_duration)]
    node_monitor_period: Duration,

    /// How long the provider must keep answering "not found" before a Node is deleted
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = positive_duration)]
    node_deletion_grace: Duration,

    #[command(flatten)]
    factory: P,
}

/// Builds both controllers with the built-in provider that `--cloud-provider` names.
///
/// The controllers share one provider, and therefore one rate limit. Without `--cloud-provider`,
/// this returns [`Built::Needs`]. It fails if the provider's settings are missing or invalid.
pub fn build(flags: Flags) -> Result<Built> {
    build_with(flags)
}

/// Builds both controllers as [`build`] does, but also accepts the providers of the factory `P` as
/// values of `--cloud-provider`.
pub fn build_with<P: ProviderFactory>(flags: FlagsWith<P>) -> Result<Built> {
    let (refresh_period, period) = (flags.node_status_update_frequency, flags.node_monitor_period);
    let Some(Cloud { provider, metrics, rules, grace }) = Cloud::of(flags)? else {
        return Ok(Built::Needs("--cloud-provider"));
    };
    let cloud_node = controller(CloudNode::NAME, {
        let (provider, metrics) = (provider.clone(), metrics.clone());
        move |setup| CloudNode::new(setup, provider, metrics, rules, refresh_period)
    });
    let lifecycle = controller(Lifecycle::NAME, move |setup| {
        Lifecycle::new(setup, provider, metrics, period, grace)
    });
    Ok(Built::Controllers(vec![Box::new(cloud_node), Box::new(lifecycle)]))
}

/// The provider, together with the flags that affect the controllers' decisions.
struct Cloud {
    provider: Arc<dyn Provider>,
    metrics: Metrics,
    rules: Rules,
    grace: Duration,
}

impl Cloud {
    /// Builds the provider that the flags name. Returns `None` without `--cloud-provider`.
    fn of<P: ProviderFactory>(flags: FlagsWith<P>) -> Result<Option<Self>> {
        let Some(name) = flags.cloud_provider else { return Ok(None) };
        // Some installers pass an empty value to mean that there is no file.
        let config = flags.cloud_config.as_deref().filter(|path| !path.is_empty()).map(Path::new);
        let metrics = Metrics::new()?;
        let provider = if P::NAMES.contains(&name.as_str()) {
            flags.factory.build(&name, config)?
        } else {
            factory::built_in(&name, config, &metrics)?
        };
        let provider = Arc::new(Guarded(provider));
        let rules = Rules {
            follows_labels: provider.has_editable_labels(),
            allows_unknown_node_ip: flags.allow_unknown_node_ip,
        };
        Ok(Some(Self { provider, metrics, rules, grace: flags.node_deletion_grace }))
    }
}
