//! Discovers a cluster's network as a tree of Volcano's HyperNodes, and maintains the status of
//! every HyperNode.
//!
//! [`build`] creates the controller and its validating webhook. [`explain()`] provides this crate's
//! part of the `explain` command, and [`topology`] implements the `topology` command.
//!
//! The comments in this crate use these terms:
//!
//! - A *source* is an origin of topology data: `label`, `ufm`, `ibnetdiscover` or `slurm`.
//! - A *fabric* is a network of switches and hosts, as described by UFM or by a file.
//! - A *layout* holds the rules for placing Nodes: a label configuration or the graph of a fabric.
//! - A *domain* is a HyperNode that a layout calls for, before it has been given a name.
//! - A *leaf* is a HyperNode whose members are Nodes. Discovery creates leaves at tier 1.
//! - A new layout is *held* if it looks like a mistake. The previous layout then stays in use.

mod capacity;
mod conflicts;
mod discovery;
mod explain;
mod hierarchy;
mod kinds;
mod matching;
mod partial;
mod projection;
mod reconciler;
mod shared_cache;
mod sources;
mod status;
#[cfg(test)]
mod testing;
pub mod topology;
mod webhook;

use std::env;

use anyhow::{Result, anyhow};
use controllers_framework::{Built, controller, input::names};
use shared_informers::ObjectKey;

pub use self::explain::explain;
use self::{reconciler::Reconciler, shared_cache::SharedCache, webhook::Validator};
use crate::kinds::{HYPER_NODES, NODES};

/// The command-line flags of the `hypernode` controller.
#[derive(clap::Args)]
#[group(id = "hypernode")]
#[command(next_help_heading = "hypernode")]
pub struct Flags {
    /// The ConfigMap with the discovery configuration [default:
    /// volcano-system/volcano-controller-configmap, where KUBE_POD_NAMESPACE overrides the
    /// namespace and HELM_RELEASE_NAME overrides the name's prefix "volcano"]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = config_map_key)]
    hypernode_configmap: Option<ObjectKey>,
}

impl Flags {
    fn config_map(self) -> Result<ObjectKey> {
        self.hypernode_configmap.map_or_else(volcanos_config_map, Ok)
    }
}

fn config_map_key(text: &str) -> Result<ObjectKey, &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("expected NAMESPACE/NAME")?;
    Ok(ObjectKey::new(names::namespace(namespace)?, names::object_name(name)?))
}

fn volcanos_config_map() -> Result<ObjectKey> {
    let variable = |name, default: &str| {
        env::var(name).ok().filter(|value| !value.is_empty()).unwrap_or(default.into())
    };
    let (namespace, release) = (
        variable("KUBE_POD_NAMESPACE", "volcano-system"),
        variable("HELM_RELEASE_NAME", "volcano"),
    );
    config_map_key(&format!("{namespace}/{release}-controller-configmap"))
        .map_err(|problem| anyhow!("KUBE_POD_NAMESPACE or HELM_RELEASE_NAME is invalid: {problem}"))
}

/// Builds the `hypernode` controller and its validating webhook.
///
/// # Errors
///
/// Fails if `--hypernode-configmap` is not set, and the environment variables `KUBE_POD_NAMESPACE`
/// and `HELM_RELEASE_NAME` do not form a valid namespace and ConfigMap name.
pub fn build(flags: Flags) -> Result<Built> {
    let config_map = flags.config_map()?;
    Ok(Built::one(controller("hypernode", |setup| {
        setup.permit(HYPER_NODES.resource, &["create", "patch", "delete"]);
        setup.permit_status(HYPER_NODES.resource);
        let (hypernodes, nodes) = (setup.store(HYPER_NODES), setup.store(NODES));
        let cache = SharedCache::new(&hypernodes);
        let validator = Validator { hypernodes, nodes, cache: cache.clone() };
        setup.async_webhook(webhook::declaration(), move |request| validator.admit(request));
        Reconciler::new(setup, config_map, cache)
    })))
}
