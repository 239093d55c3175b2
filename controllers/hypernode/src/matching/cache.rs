//! Compiles each HyperNode's selectors once, and matches each Node against them once.

use std::{
    collections::{HashMap, HashSet},
    hash::BuildHasher,
    sync::Arc,
};

use shared_informers::records::{HyperNode, Node};

use super::{
    labels,
    node_table::{NodeSet, NodeTable},
    patterns::Patterns,
    selectors::{Refusal, Selectors, SelectorsOf, has_selectors, label_selectors},
};

/// This limit and the next apply to all HyperNodes together. When one is exceeded, the selectors of
/// the most expensive HyperNodes are disabled.
const MOST_COMPILED_BYTES: usize = 32 << 20;
const MOST_MATCHES: usize = 1_000_000;

const NO_ROOM: Refusal = Refusal::TooCostly(
    "the patterns of all HyperNodes would take over 32 MiB when compiled, and its own are among \
     the largest",
);
const TOO_MANY_MATCHES: Refusal = Refusal::TooCostly(
    "the selectors of all HyperNodes have over 1,000,000 matches, and its own are among the widest",
);
const TOO_SLOW: Refusal = Refusal::TooCostly(
    "its patterns take too much work to match. Anchor them with ^, or lower their repeat counts",
);

/// The Nodes that a HyperNode selects by pattern or label, and any selectors that were rejected.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Matches {
    /// Indexes into the list of Nodes.
    pub(crate) nodes: Vec<usize>,
    pub(crate) refusals: Vec<Refusal>,
}

/// A hash of a HyperNode's selectors. The seed is random, so nobody can craft a collision.
type Key = u64;

#[derive(Default)]
pub(crate) struct SelectorCache {
    entries: HashMap<Key, Entry>,
    nodes: NodeTable,
    /// The selectors from the last admission review, whose object is about to be stored.
    reviewed: Option<Key>,
    /// The selectors of the stored version that the object under review would replace.
    replaced: Option<Key>,
    pub(super) work: Work,
}

/// Counts the work done since the cache was created.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Work {
    pub(super) compilations: usize,
    pub(super) nodes_matched: usize,
}

#[derive(Default)]
struct Entry {
    refusals: Vec<Refusal>,
    selects_nothing: bool,
    bytes: usize,
    /// `None` while the entry does not fit the memory budget, or if it selects nothing.
    compiled: Option<Compiled>,
}

#[derive(Default)]
struct Compiled {
    patterns: Option<Patterns>,
    matched: NodeSet,
    /// The revision of the table that `matched` is for.
    revision: u64,
}

impl SelectorCache {
    /// Returns the matches of each HyperNode. Pass all HyperNodes, because the entries of any
    /// others are evicted.
    pub(crate) fn select(&mut self, all: &[Arc<HyperNode>], nodes: &[Arc<Node>]) -> Vec<Matches> {
        let keys: Vec<_> = all.iter().map(|hypernode| self.key(hypernode)).collect();
        let others = [self.reviewed, self.replaced.take()];
        let wanted: HashSet<_> = keys.iter().chain(&others).flatten().collect();
        self.entries.retain(|key, _| wanted.contains(key));
        let mut seen = HashSet::new();
        let distinct: Vec<_> = (keys.iter().zip(all))
            .filter_map(|(key, hypernode)| Some(((*key)?, &**hypernode)))
            .filter(|(key, _)| seen.insert(*key))
            .collect();
        if !distinct.is_empty() {
            self.nodes.update(nodes);
            self.compile(&distinct);
        } else if self.entries.is_empty() {
            self.nodes = NodeTable::default();
        }
        for (key, hypernode) in distinct {
            self.match_changed_nodes(key, hypernode);
        }

        let entries: Vec<_> = keys.iter().map(|key| self.entries.get(key.as_ref()?)).collect();
        let counts: Vec<_> = entries.iter().map(|entry| self.positions(*entry).count()).collect();
        let matches = |(entry, fits): (Option<&Entry>, bool)| {
            let mut refusals = entry.map(|entry| entry.refusals.clone()).unwrap_or_default();
            let lacks_room = |entry: &Entry| entry.compiled.is_none() && !entry.selects_nothing;
            refusals.extend(entry.is_some_and(lacks_room).then_some(NO_ROOM));
            refusals.extend((!fits).then_some(TOO_MANY_MATCHES));
            Matches { nodes: self.positions(entry.filter(|_| fits)).collect(), refusals }
        };
        entries.into_iter().zip(smallest_that_fit(&counts, MOST_MATCHES)).map(matches).collect()
    }

    /// Notes an admission review, so that neither version is recompiled whether or not the write
    /// succeeds. Both versions survive the next [`select`](Self::select), and the new version is
    /// kept until the next review.
    pub(crate) fn note_review(&mut self, subject: &HyperNode, stored: Option<&HyperNode>) {
        self.reviewed = self.key(subject).or(self.reviewed);
        self.replaced = stored.and_then(|stored| self.key(stored));
    }

    /// Evicts the entry of an old version, unless the new version has the same selectors.
    pub(crate) fn forget(&mut self, old: &HyperNode, new: Option<&HyperNode>) {
        let kept = new.and_then(|new| self.key(new));
        if let Some(key) = self.key(old).filter(|key| Some(*key) != kept) {
            self.entries.remove(&key);
        }
    }

    #[cfg(test)]
    pub(super) fn compiled_bytes(&self) -> usize {
        self.entries
            .values()
            .filter(|entry| entry.compiled.is_some())
            .map(|entry| entry.bytes)
            .sum()
    }

    fn key(&self, hypernode: &HyperNode) -> Option<Key> {
        has_selectors(hypernode).then(|| self.entries.hasher().hash_one(SelectorsOf(hypernode)))
    }

    /// Compiles the entries that fit the memory budget, and frees the automata of the others.
    fn compile(&mut self, distinct: &[(Key, &HyperNode)]) {
        let compiled = self.entries.values().filter(|entry| entry.compiled.is_some());
        let mut held: usize = compiled.map(|entry| entry.bytes).sum();
        let mut sizes = Vec::new();
        for (key, hypernode) in distinct {
            let entry = self.entries.entry(*key).or_insert_with(|| {
                let mut selectors = Selectors::check(hypernode);
                let mut entry = Entry {
                    refusals: std::mem::take(&mut selectors.refusals),
                    selects_nothing: selectors.is_past_limit,
                    bytes: selectors.bytes,
                    compiled: None,
                };
                // The budget is rarely exceeded. Compiling now avoids parsing the patterns twice.
                if held + entry.bytes <= MOST_COMPILED_BYTES && !entry.selects_nothing {
                    held += entry.bytes;
                    entry.compile(selectors, &mut self.work);
                }
                entry
            });
            sizes.push(entry.bytes);
        }
        let mut verdicts: Vec<_> =
            distinct.iter().zip(smallest_that_fit(&sizes, MOST_COMPILED_BYTES)).collect();
        // Free automata before compiling new ones, to stay within the budget.
        verdicts.sort_by_key(|(_, fits)| *fits);
        for ((key, hypernode), fits) in verdicts {
            match self.entries.get_mut(key) {
                Some(entry) if !fits => entry.compiled = None,
                Some(entry) if entry.compiled.is_none() && !entry.selects_nothing => {
                    entry.compile(Selectors::check(hypernode), &mut self.work)
                }
                _ => {}
            }
        }
    }

    fn match_changed_nodes(&mut self, key: Key, hypernode: &HyperNode) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        let is_behind = |compiled: &&mut Compiled| compiled.revision != self.nodes.revision;
        let Some(Compiled { patterns, matched, revision }) =
            entry.compiled.as_mut().filter(is_behind)
        else {
            return;
        };
        let changed = self.nodes.changed_since(std::mem::replace(revision, self.nodes.revision));
        self.work.nodes_matched += changed.len();
        let by_labels = label_selectors(hypernode);
        let mut by_name = patterns.as_ref().map(Patterns::matcher);
        let finished = changed.into_iter().try_for_each(|(number, node)| {
            let is_match = by_name.as_mut().map_or(Some(false), |matches| matches(&node.name))?
                || by_labels.iter().any(|selector| labels::matches(selector, &node.labels));
            matched.set(number, is_match);
            Some(())
        });
        drop(by_name);
        if finished.is_none() {
            entry.give_up(TOO_SLOW);
        }
    }

    fn positions(&self, entry: Option<&Entry>) -> impl Iterator<Item = usize> {
        let compiled = entry.and_then(|entry| entry.compiled.as_ref());
        let numbers = compiled.into_iter().flat_map(|compiled| compiled.matched.iter());
        numbers.filter_map(|number| Some(self.nodes.get(number)?.position))
    }
}

impl Entry {
    fn compile(&mut self, Selectors { patterns, .. }: Selectors, work: &mut Work) {
        work.compilations += 1;
        match (!patterns.is_empty()).then(|| Patterns::compile(patterns)).transpose() {
            Ok(patterns) => self.compiled = Some(Compiled { patterns, ..Compiled::default() }),
            Err(cause) => {
                self.give_up(Refusal::Invalid(format!("its patterns do not compile: {cause}")))
            }
        }
    }

    /// Makes the entry select nothing until its selectors are edited.
    fn give_up(&mut self, refusal: Refusal) {
        self.refusals.insert(0, refusal);
        (self.selects_nothing, self.bytes, self.compiled) = (true, 0, None);
    }
}

/// Returns which sizes fit a budget. The smallest are taken first, so that one large entry cannot
/// displace the others.
fn smallest_that_fit(sizes: &[usize], budget: usize) -> Vec<bool> {
    let mut order: Vec<_> = (0..sizes.len()).collect();
    order.sort_by_key(|at| sizes[*at]);
    let (mut fits, mut total) = (vec![false; sizes.len()], 0);
    for at in order {
        total += sizes[at];
        fits[at] = total <= budget;
    }
    fits
}
