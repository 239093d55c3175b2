//! The `pool-coordinator` controller, which keeps pods on edge nodes that have lost their link.
//!
//! Users ask for this with OpenYurt's autonomy annotations. The controller extends the pods'
//! tolerations, denies taint evictions in an admission webhook, and can keep the pods' endpoints
//! ready. A pool is the set of nodes behind one link. Comparing their Leases tells a lost link from
//! a dead node.

mod autonomy;
mod cleanup;
mod cut_off_cache;
mod delegation;
mod endpoints;
mod eviction;
mod explain;
mod heartbeats;
mod kinds;
mod outages;
mod reconciler;
mod taint_times;
#[cfg(test)]
mod tests;
mod tolerations;
mod validator;
mod view;
mod webhooks;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use controllers_framework::{
    Built, Context, Runnable, Setup, controller, input::positive_duration,
};

pub use self::{cleanup::cleanup, explain::explain};
use self::{endpoints::Endpoints, validator::EvictionValidator, view::View};
use crate::kinds::{LEASES, NODES, PODS};

/// The command-line flags of the `pool-coordinator` controller.
#[derive(clap::Args)]
#[group(id = "pool-coordinator")]
#[command(next_help_heading = "pool-coordinator")]
pub struct Flags {
    /// A node is alive if its Lease was renewed within this time
    #[arg(long, value_name = "DURATION", default_value = "40s", value_parser = positive_duration)]
    node_alive_timeout: Duration,

    /// A pool's link counts as down if less than this share of its nodes is alive
    #[arg(long, value_name = "RATIO", default_value = "0.35", value_parser = ratio)]
    pool_min_alive_ratio: f64,

    /// Users whose taint evictions the webhook may deny. Repeatable, and replaces the default
    #[arg(
        long,
        value_name = "USER",
        default_values = [
            "system:serviceaccount:kube-system:node-controller",
            "system:kube-controller-manager",
        ]
    )]
    evictor_user: Vec<String>,

    /// Keep a protected pod's endpoints ready while its node is cut off. Needs the webhooks
    #[arg(long)]
    keep_endpoints_ready: bool,
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|ratio| (0.0..=1.0).contains(ratio))
        .ok_or("expected a number from 0 to 1")
}

/// Builds the `pool-coordinator` controller from its flags.
pub fn build(flags: Flags) -> Result<Built> {
    Ok(Built::one(controller("pool-coordinator", |setup| PoolCoordinator::new(setup, flags))))
}

struct PoolCoordinator {
    view: Arc<View>,
    endpoints: Option<Arc<Endpoints>>,
    metrics: outages::Metrics,
}

impl PoolCoordinator {
    fn new(setup: &mut Setup<'_>, flags: Flags) -> Result<Self> {
        setup.permit(NODES.resource, &["get", "patch"]);
        setup.permit_status(NODES.resource);
        setup.permit(PODS.resource, &["get", "patch", "delete"]);
        setup.permit_within(LEASES.resource, &view::node_leases(), &["get"]);
        let (timeout, ratio) = (flags.node_alive_timeout, flags.pool_min_alive_ratio);
        let view = Arc::new(View::new(setup, flags.keep_endpoints_ready, timeout, ratio));

        let (for_mutation, evictors) = (view.clone(), flags.evictor_user);
        let validator = Arc::new(EvictionValidator::new(view.clone(), setup.api()));
        setup.webhook(webhooks::of_creations(), move |request| {
            webhooks::mutate(request, |pod| for_mutation.node_of(pod))
        });
        let [of_annotated_pods, of_other_pods] = webhooks::of_evictions(&evictors);
        setup.async_webhook(of_annotated_pods, move |request| {
            webhooks::validate(webhooks::pod_under_eviction(request, &evictors), validator.clone())
        });
        setup.additional_webhook(of_other_pods);
        setup.webhook_probe("/pool-coordinator-webhook-health");
        let endpoints =
            flags.keep_endpoints_ready.then(|| Endpoints::new(setup, view.clone())).transpose()?;
        Ok(Self { view, endpoints, metrics: outages::Metrics::register(setup.registry())? })
    }
}

impl Runnable for PoolCoordinator {
    async fn run(&self, context: Context) -> Result<()> {
        let Self { view, endpoints, metrics } = self;
        if context.writer.is_planning() {
            view.judge_at_a_glance();
            outages::report_once(view, metrics, &context.writer).await?;
            return reconciler::run(view, endpoints.as_ref(), &context).await;
        }
        tokio::select! {
            ended = reconciler::run(view, endpoints.as_ref(), &context) => ended,
            ended = outages::report(view, endpoints.as_deref(), metrics, &context.writer) => ended,
        }
    }
}
