pub(crate) mod controller;
mod events;
mod metrics;
pub(crate) mod permit;
pub(crate) mod plan;
pub(crate) mod queue;
pub(crate) mod setup;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod writer;
