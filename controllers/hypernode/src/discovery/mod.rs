//! Turns the discovery configuration, and the data from its sources, into writes to HyperNodes.

mod config;
mod decision;
mod discoverer;
mod dropped;
mod guard;
mod leftovers;
mod live;
mod metrics;
pub(super) mod naming;
mod readings;
mod rewrite;
mod settings;
mod sync;
#[cfg(test)]
mod tests;
mod unplaced;

pub(super) use self::{discoverer::Discovery, unplaced::explain_unplaced};
