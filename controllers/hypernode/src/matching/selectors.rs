//! Validates the members of one HyperNode, and enforces the per-HyperNode limits.

use std::hash::{Hash, Hasher};

use shared_informers::records::{HyperNode, MemberKind, Selector};

use super::{
    labels::{self, Requirement},
    patterns::Pattern,
};

const LARGEST_PATTERNS: usize = 8 << 20;
const MOST_REQUIREMENTS: usize = 5000;
/// The limit on invalid members that are reported for one HyperNode.
const MOST_REFUSALS: usize = 5;

/// Why members select nothing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Refusal {
    /// The selector is invalid regardless of any other object.
    Invalid(String),
    /// The selectors exceed a limit that depends on other objects.
    TooCostly(&'static str),
}

/// Returns whether a HyperNode has any member other than a valid `exactMatch`.
pub(crate) fn has_selectors(hypernode: &HyperNode) -> bool {
    selectors(hypernode).next().is_some()
}

/// Returns the number, kind and selector of each member other than a valid `exactMatch`.
fn selectors(
    hypernode: &HyperNode,
) -> impl Iterator<Item = (usize, MemberKind, Option<&Selector>)> {
    let members = hypernode.members.iter().zip(1..);
    members.map(|(member, number)| (number, member.kind, member.selector.as_ref())).filter(
        |(.., selector)| !matches!(selector, Some(Selector::Exact(name)) if !name.is_empty()),
    )
}

/// Hashes exactly those parts of a HyperNode that [`Selectors::check`] reads.
pub(super) struct SelectorsOf<'a>(pub(super) &'a HyperNode);

impl Hash for SelectorsOf<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for (number, kind, selector) in selectors(self.0) {
            (number, kind, selector.map(std::mem::discriminant)).hash(state);
            match selector {
                Some(Selector::Regex(pattern)) => pattern.hash(state),
                Some(Selector::Labels(selector)) => {
                    let expressions = selector.match_expressions.iter().flatten();
                    let expressions = expressions.map(|one| (&one.key, &one.operator, &one.values));
                    (&selector.match_labels, Vec::from_iter(expressions)).hash(state);
                }
                _ => {}
            }
        }
    }
}

/// The members that select Nodes by pattern or label. An invalid member is left out. If the members
/// together exceed a limit, all of them are left out.
#[derive(Default)]
pub(super) struct Selectors {
    pub(super) patterns: Vec<Pattern>,
    /// The estimated size of the compiled patterns.
    pub(super) bytes: usize,
    pub(super) is_past_limit: bool,
    pub(super) refusals: Vec<Refusal>,
}

impl Selectors {
    pub(super) fn check(hypernode: &HyperNode) -> Self {
        let (mut checked, mut requirements) = (Self::default(), 0);
        for (number, kind, selector) in selectors(hypernode) {
            let verdict = match selector {
                Some(Selector::Exact(_)) => Err("exactMatch has no name".into()),
                Some(Selector::Regex(text)) => Pattern::parse(text).map(|pattern| {
                    checked.bytes += pattern.bytes;
                    checked.patterns.extend((kind == MemberKind::Node).then_some(pattern));
                }),
                Some(Selector::Labels(selector)) => {
                    labels::requirements(selector).map(|all| requirements += all.len().max(1))
                }
                _ => Err("it needs exactly one of exactMatch, regexMatch and labelMatch".into()),
            };
            if let Err(problem) = verdict {
                let refusal = Refusal::Invalid(format!("member {number}: {problem}"));
                checked
                    .refusals
                    .extend((checked.refusals.len() < MOST_REFUSALS).then_some(refusal));
            }
            let excess = if checked.bytes > LARGEST_PATTERNS {
                "its patterns would take over 8 MiB when compiled"
            } else if requirements > MOST_REQUIREMENTS {
                "its label selectors have over 5,000 requirements"
            } else {
                continue;
            };
            let refusals = vec![Refusal::Invalid(format!("from member {number} on, {excess}"))];
            return Self { refusals, is_past_limit: true, ..Self::default() };
        }
        checked
    }
}

/// Returns the valid label selectors for Nodes. They borrow from the record, so they are not
/// cached.
pub(super) fn label_selectors(hypernode: &HyperNode) -> Vec<Vec<Requirement<'_>>> {
    let valid = selectors(hypernode).filter_map(|(_, kind, selector)| match (kind, selector) {
        (MemberKind::Node, Some(Selector::Labels(selector))) => labels::requirements(selector).ok(),
        _ => None,
    });
    valid.collect()
}
