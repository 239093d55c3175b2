//! The [`Controller`] trait, what every controller is built from, and one module per controller.
//!
//! Data runs one way: watch → record → store → key on a [`Queue`] → [`Plan`] → [`Writer`].

mod framework;
mod http_client;
pub mod input;
mod taints;

pub mod cloud_node;
pub mod hypernode;
pub mod nodepool_label;
pub mod podgroup;
pub mod pool_coordinator;

pub use framework::{
    controller::{Built, Context, Controller, Runtime},
    permit::Permit,
    plan::{Change, Plan},
    queue::{Outcome, Queue},
    setup::{Needs, Permission, Setup, Webhook, Workshop},
    writer::{WriteError, Writer},
};
