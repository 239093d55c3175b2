//! Which Nodes a HyperNode's patterns and label selectors match. Status, the webhook and `topology`
//! all ask here.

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
