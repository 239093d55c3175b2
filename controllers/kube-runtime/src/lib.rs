//! Runs ordinary kube-runtime reconcilers in controller-manager.
//!
//! [`Hosted`] takes the place of `kube::runtime::Controller`. The `reconcile` and `error_policy`
//! functions run unchanged. The manager provides leader election, metrics, a readiness check and
//! shared watches.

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
