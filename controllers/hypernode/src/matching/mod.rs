//! Finds the Nodes that a HyperNode's patterns and label selectors match. The status, the webhook
//! and the commands all use this module.

mod cache;
mod go_syntax;
pub(super) mod labels;
mod node_table;
mod patterns;
mod selectors;
#[cfg(test)]
mod tests;

pub(super) use self::{
    cache::{Matches, SelectorCache},
    patterns::Patterns,
    selectors::{Refusal, has_selectors},
};
