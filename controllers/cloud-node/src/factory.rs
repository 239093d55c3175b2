//! Builds the provider that `--cloud-provider` names.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::{metrics::Metrics, provider::Provider, providers};

/// Adds your own providers to the choices of `--cloud-provider`.
///
/// The fields of the implementing type become additional command-line flags.
///
/// ```
/// use std::{path::Path, sync::Arc};
///
/// use controllers_cloud_node::{Instance, Lookup, Provider, ProviderFactory, Purpose, Query};
///
/// #[derive(clap::Args)]
/// struct Acme {
///     #[arg(long)]
///     acme_zone: Option<String>,
/// }
///
/// impl ProviderFactory for Acme {
///     const NAMES: &[&str] = &["acme"];
///
///     fn build(self, _name: &str, _config: Option<&Path>) -> anyhow::Result<Arc<dyn Provider>> {
///         Ok(Arc::new(self))
///     }
/// }
///
/// #[async_trait::async_trait]
/// impl Provider for Acme {
///     async fn look_up(&self, queries: &[Query], _: Purpose) -> Vec<Lookup> {
///         let answer = |query: &Query| {
///             let mut instance = Instance::new(format!("acme://{}", query.name));
///             instance.zone = self.acme_zone.clone();
///             Lookup::Running(instance)
///         };
///         queries.iter().map(answer).collect()
///     }
/// }
///
/// // Pass this to `Module::new`, together with `controllers_cloud_node::NAMES`.
/// let build = controllers_cloud_node::build_with::<Acme>;
/// ```
pub trait ProviderFactory: clap::Args + 'static {
    /// The values of `--cloud-provider` that this factory builds. Using the name of a built-in
    /// provider replaces that provider.
    const NAMES: &[&str];

    /// Whether the built-in providers remain valid values of `--cloud-provider`.
    const KEEPS_BUILT_IN: bool = true;

    /// Builds the provider called `name`, which is one of [`NAMES`](Self::NAMES).
    ///
    /// `config` is the value of `--cloud-config`. This runs once on every replica, and an error
    /// makes the process exit.
    fn build(self, name: &str, config: Option<&Path>) -> Result<Arc<dyn Provider>>;
}

/// A [`ProviderFactory`] that adds no providers and no flags, leaving only the built-in providers.
#[derive(clap::Args)]
#[non_exhaustive]
pub struct BuiltInOnly {}

impl ProviderFactory for BuiltInOnly {
    const NAMES: &[&str] = &[];

    fn build(self, name: &str, _: Option<&Path>) -> Result<Arc<dyn Provider>> {
        bail!("there is no provider {name}")
    }
}

pub(super) fn names<P: ProviderFactory>() -> PossibleValuesParser {
    let built_in = [
        PossibleValue::new("static"),
        #[cfg(feature = "aws")]
        PossibleValue::new("aws"),
        #[cfg(feature = "hetzner")]
        PossibleValue::new("hetzner").alias("hcloud"),
    ];
    let stays = |name: &PossibleValue| P::KEEPS_BUILT_IN && !P::NAMES.contains(&name.get_name());
    let own = P::NAMES.iter().map(PossibleValue::new);
    PossibleValuesParser::new(built_in.into_iter().filter(stays).chain(own))
}

pub(super) fn built_in(
    name: &str,
    config: Option<&Path>,
    metrics: &Metrics,
) -> Result<Arc<dyn Provider>> {
    Ok(match name {
        "static" => {
            let path =
                config.context("--cloud-provider=static needs an inventory in --cloud-config")?;
            Arc::new(providers::Static::new(path, metrics)?)
        }
        #[cfg(feature = "aws")]
        "aws" => Arc::new(providers::Aws::new(config, metrics)?),
        #[cfg(feature = "hetzner")]
        "hetzner" | "hcloud" => {
            anyhow::ensure!(
                config.is_none(),
                "--cloud-provider=hetzner takes no --cloud-config. Set the HCLOUD_* environment \
                 variables instead"
            );
            Arc::new(providers::Hetzner::from_environment(metrics)?)
        }
        _ => bail!("there is no provider {name}"),
    })
}
