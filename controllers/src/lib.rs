//! The [`Controller`] trait, what every controller is built from, and one module per controller.
//!
//! Data runs one way: watch → record → store → key on a [`Queue`] → [`Plan`] → [`Writer`].

mod framework;
#[cfg(any(feature = "hypernode", feature = "aws", feature = "hetzner"))]
mod http_client;
pub mod input;
#[cfg(any(feature = "cloud-node", feature = "pool-coordinator"))]
mod taints;

#[cfg(feature = "cloud-node")]
pub mod cloud_node;
#[cfg(feature = "hypernode")]
pub mod hypernode;
#[cfg(feature = "nodepool-label")]
pub mod nodepool_label;
#[cfg(feature = "podgroup")]
pub mod podgroup;
#[cfg(feature = "pool-coordinator")]
pub mod pool_coordinator;

pub use framework::{
    controller::{Built, Context, Controller, Runtime},
    permit::Permit,
    plan::{Change, Plan},
    queue::{Outcome, Queue},
    setup::{Needs, Permission, Setup, Webhook, Workshop},
    writer::{WriteError, Writer},
};
