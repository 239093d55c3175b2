//! Builds a graph from a set of HyperNodes, to find the Nodes below each one and its problems.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use serde::Serialize;
use shared_informers::records::{HyperNode, MemberKind, Node, Selector};

use super::matching::{Matches, Refusal, SelectorCache};

/// The limit on problems per HyperNode, which keeps the condition's message short.
const MOST_PROBLEMS: usize = 5;
/// The reason for a selector that is invalid regardless of any other object.
pub(super) const INVALID_SELECTOR: &str = "InvalidSelector";
const TOO_COSTLY: &str = "SelectorsTooCostly";
const CYCLE: &str = "Cycle";
const MULTIPLE_PARENTS: &str = "MultipleParents";

/// All HyperNodes, sorted by name. Entries refer to each other, and to Nodes, by index.
pub(super) struct Hierarchy(pub(super) Vec<Entry>);

pub(super) struct Entry {
    pub(super) record: Arc<HyperNode>,
    pub(super) children: Vec<usize>,
    pub(super) parents: Vec<usize>,
    /// The Nodes that the HyperNode selects directly.
    pub(super) nodes: Vec<usize>,
    /// The number of distinct Nodes anywhere below the HyperNode.
    pub(super) node_count: u64,
    pub(super) problems: Vec<Problem>,
}

#[derive(Serialize)]
pub(super) struct Problem {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Problem {
    /// Returns whether the problem stops Volcano's scheduler from building its tree. The scheduler
    /// tolerates all other problems.
    pub(super) fn breaks_the_tree(&self) -> bool {
        matches!(self.reason, CYCLE | MULTIPLE_PARENTS)
    }
}

impl Entry {
    pub(super) fn name(&self) -> &str {
        self.record.meta.name()
    }

    /// Returns whether some patterns or label selectors were rejected, and so select nothing here.
    pub(super) fn has_unused_selectors(&self) -> bool {
        self.problems.iter().any(|problem| matches!(problem.reason, INVALID_SELECTOR | TOO_COSTLY))
    }

    fn report(&mut self, reason: &'static str, message: String) {
        if self.problems.len() < MOST_PROBLEMS {
            self.problems.push(Problem { reason, message });
        }
    }
}

impl Hierarchy {
    pub(super) fn new(hypernodes: Vec<Arc<HyperNode>>, nodes: &[Arc<Node>]) -> Self {
        Self::with_cache(hypernodes, nodes, &mut SelectorCache::default())
    }

    pub(super) fn with_cache(
        mut hypernodes: Vec<Arc<HyperNode>>,
        nodes: &[Arc<Node>],
        cache: &mut SelectorCache,
    ) -> Self {
        hypernodes.sort_by(|a, b| a.meta.name().cmp(b.meta.name()));
        let matches = cache.select(&hypernodes, nodes);
        let entry = |record| Entry {
            record,
            children: vec![],
            parents: vec![],
            nodes: vec![],
            node_count: 0,
            problems: vec![],
        };
        let mut hierarchy = Self(hypernodes.into_iter().map(entry).collect());
        let node_named =
            nodes.iter().enumerate().map(|(at, node)| (node.meta.name().as_str(), at)).collect();
        for (at, matches) in matches.into_iter().enumerate() {
            hierarchy.resolve_members(at, matches, nodes, &node_named);
        }
        hierarchy.count_nodes_and_find_cycles(nodes.len());
        hierarchy.find_shared_children();
        hierarchy.find_shared_nodes(nodes);
        hierarchy
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.0.binary_search_by(|entry| entry.name().cmp(name)).ok()
    }

    /// The distinct Nodes anywhere below a HyperNode.
    pub(super) fn nodes_below(&self, top: usize) -> Vec<usize> {
        let (mut nodes, mut seen, mut pending) = (Vec::new(), HashSet::from([top]), vec![top]);
        while let Some(at) = pending.pop() {
            nodes.extend(&self.0[at].nodes);
            pending.extend(self.0[at].children.iter().filter(|child| seen.insert(**child)));
        }
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// The Nodes that are in no HyperNode.
    pub(super) fn nodes_outside(&self, node_total: usize) -> Vec<usize> {
        let placed: BTreeSet<_> = self.0.iter().flat_map(|entry| &entry.nodes).collect();
        (0..node_total).filter(|node| !placed.contains(node)).collect()
    }

    fn resolve_members(
        &mut self,
        at: usize,
        matches: Matches,
        nodes: &[Arc<Node>],
        node_named: &HashMap<&str, usize>,
    ) {
        self.0[at].nodes = matches.nodes;
        for refusal in matches.refusals {
            match refusal {
                Refusal::Invalid(message) => self.0[at].report(INVALID_SELECTOR, message),
                Refusal::TooCostly(message) => self.0[at].report(TOO_COSTLY, message.into()),
            }
        }
        let record = self.0[at].record.clone();
        for (member, number) in record.members.iter().zip(1..) {
            match (member.kind, &member.selector) {
                (MemberKind::Node, Some(Selector::Exact(name))) => {
                    self.0[at].nodes.extend(node_named.get(name.as_str()))
                }
                (MemberKind::HyperNode, Some(Selector::Exact(name))) if !name.is_empty() => {
                    self.link(at, name)
                }
                (MemberKind::HyperNode, Some(Selector::Regex(_) | Selector::Labels(_))) => {
                    let message = format!(
                        "member {number}: the scheduler skips HyperNodes not selected by exactMatch"
                    );
                    self.0[at].report("ChildNotExactMatch", message);
                }
                _ => {}
            }
        }
        // Sort by name, so that messages do not depend on the order of the cache.
        self.0[at].nodes.sort_by_key(|node| nodes[*node].meta.name());
        self.0[at].nodes.dedup();
    }

    fn link(&mut self, parent: usize, name: &str) {
        let Some(child) = self.position(name) else {
            return self.0[parent]
                .report("MissingChild", format!("its child {name:.253} does not exist"));
        };
        if self.0[child].parents.last() == Some(&parent) {
            return;
        }
        self.0[child].parents.push(parent);
        self.0[parent].children.push(child);
        let (own_tier, childs_tier) = (self.0[parent].record.tier, self.0[child].record.tier);
        if childs_tier >= own_tier {
            let message = format!(
                "its child {name} has tier {childs_tier}, which is not below its own {own_tier}"
            );
            self.0[parent].report("ChildTierNotLower", message);
        }
    }

    fn count_nodes_and_find_cycles(&mut self, node_total: usize) {
        let (mut entry_seen_from, mut node_seen_from) =
            (vec![None; self.0.len()], vec![None; node_total]);
        for top in 0..self.0.len() {
            let (mut pending, mut count, mut in_cycle) = (vec![top], 0, false);
            entry_seen_from[top] = Some(top);
            while let Some(at) = pending.pop() {
                let Entry { nodes, children, .. } = &self.0[at];
                count += nodes
                    .iter()
                    .filter(|node| node_seen_from[**node].replace(top) != Some(top))
                    .count();
                in_cycle |= children.contains(&top);
                pending.extend(
                    children
                        .iter()
                        .filter(|child| entry_seen_from[**child].replace(top) != Some(top)),
                );
            }
            self.0[top].node_count = count as u64;
            if in_cycle {
                // Put the cycle first, because it explains the tier problem that every cycle also
                // causes.
                self.0[top].problems.insert(
                    0,
                    Problem { reason: CYCLE, message: "it is its own descendant".into() },
                );
            }
        }
    }

    fn find_shared_children(&mut self) {
        for child in 0..self.0.len() {
            if let [first, second, ..] = self.0[child].parents[..] {
                let [name, first, second] = [child, first, second].map(|at| self.0[at].name());
                let message = format!("{name} is a child of both {first} and {second}");
                for at in self.0[child].parents.clone().into_iter().chain([child]) {
                    self.0[at].report(MULTIPLE_PARENTS, message.clone());
                }
            }
        }
    }

    fn find_shared_nodes(&mut self, nodes: &[Arc<Node>]) {
        let mut holders = vec![[None, None]; nodes.len()];
        for (at, entry) in self.0.iter().enumerate() {
            for node in &entry.nodes {
                let [first, second] = &mut holders[*node];
                if first.is_none() { first } else { second }.get_or_insert(at);
            }
        }
        for at in 0..self.0.len() {
            let other_holder = |node: &usize| {
                Some((*node, holders[*node].into_iter().flatten().find(|other| *other != at)?))
            };
            if let Some((node, other)) = self.0[at].nodes.iter().find_map(other_holder) {
                let message =
                    format!("Node {} is also in {}", nodes[node].meta.name(), self.0[other].name());
                self.0[at].report("NodeInMultipleLeaves", message);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::testing::*, *};

    fn hierarchy(hypernodes: &[Value]) -> Hierarchy {
        let nodes = [
            node("gpu-1", &[("rack", "a")]),
            node("gpu-2", &[("rack", "b")]),
            node("big-gpu-3", &[]),
            node("cpu", &[]),
        ];
        Hierarchy::new(records(hypernodes), &nodes)
    }

    fn reasons(hypernodes: &[Value]) -> Vec<Option<&'static str>> {
        hierarchy(hypernodes)
            .0
            .iter()
            .map(|entry| entry.problems.first().map(|problem| problem.reason))
            .collect()
    }

    #[test]
    fn each_selector_counts_the_existing_nodes_that_it_matches() {
        let expression = |operator, values: &[&str]| {
            json!({
                "labelMatch": {
                    "matchExpressions": [{"key": "rack", "operator": operator, "values": values}],
                },
            })
        };
        for (selector, count) in [
            (json!({"exactMatch": {"name": "cpu"}}), 1),
            (json!({"exactMatch": {"name": "gone"}}), 0),
            (json!({"regexMatch": {"pattern": r"gpu-\d"}}), 3),
            (json!({"regexMatch": {"pattern": "^gpu"}}), 2),
            (json!({"labelMatch": {"matchLabels": {"rack": "a"}}}), 1),
            (json!({"labelMatch": {}}), 0),
            (expression("In", &["a", "b"]), 2),
            (expression("NotIn", &["a"]), 3),
            (expression("Exists", &[]), 2),
            (expression("DoesNotExist", &[]), 2),
        ] {
            let entry = &hierarchy(&[selecting("a", "Node", &selector)]).0[0];
            assert_eq!((entry.node_count, entry.problems.len()), (count, 0), "{selector}");
        }
    }

    #[test]
    fn a_parent_counts_each_node_below_it_once() {
        let tree = [
            leaf("a", &["gpu-1", "gpu-2"]),
            leaf("b", &["gpu-2", "cpu"]),
            parent("c", 2, &["a", "b", "a"]),
            parent("d", 3, &["c"]),
        ];
        assert_eq!(
            hierarchy(&tree).0.iter().map(|entry| entry.node_count).collect::<Vec<_>>(),
            [2, 2, 3, 3]
        );
        assert_eq!(
            reasons(&tree),
            [Some("NodeInMultipleLeaves"), Some("NodeInMultipleLeaves"), None, None]
        );
    }

    #[test]
    fn each_problem_has_its_reason() {
        let a = || leaf("a", &["cpu"]);
        assert_eq!(reasons(&[parent("p", 2, &["gone"])]), [Some("MissingChild")]);
        assert_eq!(
            reasons(&[a(), parent("p", 2, &["a"]), parent("q", 2, &["a"])]),
            [Some("MultipleParents"); 3]
        );
        assert_eq!(reasons(&[parent("p", 2, &["q"]), parent("q", 3, &["p"])]), [Some("Cycle"); 2]);
        assert_eq!(reasons(&[a(), parent("p", 1, &["a"])]), [None, Some("ChildTierNotLower")]);
        let pattern = |text| json!({"regexMatch": {"pattern": text}});
        assert_eq!(
            reasons(&[selecting("p", "HyperNode", &pattern("a"))]),
            [Some("ChildNotExactMatch")]
        );
        for bad in ["gpu-(", "(a{1000}){1000}", &"a".repeat(20_000)] {
            assert_eq!(
                reasons(&[selecting("p", "Node", &pattern(bad))]),
                [Some("InvalidSelector")]
            );
        }
    }
}
