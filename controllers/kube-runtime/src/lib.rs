//! Runs ordinary kube-runtime reconcilers in controller-manager.
//!
//! [`Hosted`] takes the place of `kube::runtime::Controller`. The `reconcile` and `error_policy`
//! functions stay as they are, and get a Lease, metrics, readiness and the manager's shared watches.

mod action;
mod builder;
mod objects;
mod runner;
mod tasks;
mod triggers;

pub use self::{
    builder::{Hosted, Object},
    objects::Objects,
};
