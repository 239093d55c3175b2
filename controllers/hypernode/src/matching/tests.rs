use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};
use shared_informers::records::{HyperNode, Node};

use super::{cache::Work, *};
use crate::testing::*;

fn with_selectors(name: &str, selectors: impl IntoIterator<Item = Value>) -> Arc<HyperNode> {
    let member = |selector| json!({"type": "Node", "selector": selector});
    let members: Vec<_> = selectors.into_iter().map(member).collect();
    records([&json!({"metadata": {"name": name}, "spec": {"members": members}})]).remove(0)
}

fn with_patterns<S: AsRef<str>>(name: &str, all: impl IntoIterator<Item = S>) -> Arc<HyperNode> {
    with_selectors(
        name,
        all.into_iter().map(|one| json!({"regexMatch": {"pattern": one.as_ref()}})),
    )
}

fn in_rack(rack: &str) -> Value {
    json!({"labelMatch": {"matchLabels": {"rack": rack}}})
}

fn nodes(names: impl IntoIterator<Item = String>) -> Vec<Arc<Node>> {
    names.into_iter().map(|name| node(&name, &[])).collect()
}

/// Returns the first refusal, or the number of matched Nodes if there is none.
fn summary(matches: &Matches) -> String {
    match matches.refusals.first() {
        None => matches.nodes.len().to_string(),
        Some(Refusal::Invalid(message)) => message.clone(),
        Some(Refusal::TooCostly(message)) => (*message).into(),
    }
}

fn summaries(all: &[Arc<HyperNode>], nodes: &[Arc<Node>]) -> Vec<String> {
    SelectorCache::default().select(all, nodes).iter().map(summary).collect()
}

/// Each line of the test data has a pattern and the names that it matches in Go 1.26, or `!` if Go
/// rejects it.
#[test]
fn patterns_mean_what_they_mean_in_go() {
    let mut lines = include_str!("testdata/go-matches.tsv").lines();
    let names: Vec<_> = lines.next().unwrap().split('\t').skip(1).collect();
    for (pattern, expected) in lines.map(|line| line.split_once('\t').unwrap()) {
        let found = Patterns::single(pattern).map_or("!".into(), |patterns| {
            let mut matches = patterns.matcher();
            let found: Vec<_> =
                names.iter().copied().filter(|name| matches(name).unwrap()).collect();
            format!("[{}]", found.join(" "))
        });
        assert_eq!(found, expected, "{pattern}");
    }
}

#[test]
fn what_only_rust_accepts_still_compiles() {
    for pattern in ["(?x) gpu - 1", "(?-u)gpu", "(?iu:GPU)", r"\u0067pu", "g{1,1001}", "gp**u"] {
        assert_eq!(Patterns::single(pattern).unwrap().matcher()("gpu-1"), Some(true), "{pattern}");
    }
}

#[test]
fn a_thousand_patterns_are_compiled_once_and_meet_each_node_once() {
    let patterns = || (0..1000).map(|rack| format!(r"^gpu-r{rack}-\w{{1,30}}$"));
    let mut nodes = nodes((0..5000).map(|n| format!("gpu-r{}-node{n:020}", n % 1250)));
    let cache = &mut SelectorCache::default();
    let count = |cache: &mut SelectorCache, nodes: &[Arc<Node>]| {
        // A new record each time, as after a write to its status.
        summary(&cache.select(&[with_patterns("a", patterns())], nodes)[0])
    };
    // The review comes first, and the controller may look before the object is stored.
    cache.note_review(&with_patterns("a", patterns()), None);
    assert_eq!(count(cache, &nodes), "4000");
    cache.select(&[], &nodes);
    nodes.reverse();
    assert_eq!(count(cache, &nodes), "4000");
    assert_eq!(cache.work, Work { compilations: 1, nodes_matched: 5000 });

    nodes.truncate(4990);
    nodes.push(node("gpu-r7-new", &[]));
    assert_eq!(count(cache, &nodes), "3991");
    assert_eq!(cache.work, Work { compilations: 1, nodes_matched: 5001 });
}

#[test]
fn a_thousand_patterns_that_all_fit_every_name_are_within_the_limits() {
    let nodes =
        nodes((0..5000u64).map(|n| format!("gpu-r7-{:030x}", n.wrapping_mul(u64::MAX / 997))));
    assert_eq!(summaries(&[with_patterns("a", [r"^gpu-r7-\w{1,30}$"; 1000])], &nodes), ["5000"]);
}

#[test]
fn the_cache_holds_only_what_is_stored_or_under_review() {
    let (cache, nodes) = (&mut SelectorCache::default(), nodes(["a".into()]));
    let version = |number: u32| with_patterns("a", [format!("{number}.{{500}}")]);
    cache.select(&[version(10)], &nodes);
    let one = cache.compiled_bytes();
    for number in 11..50 {
        cache.select(&[version(number)], &nodes);
    }
    assert_eq!(cache.compiled_bytes(), one);

    // Reviews that lead to no write leave the stored version compiled.
    for number in 50..60 {
        cache.note_review(&version(number), Some(&version(49)));
        cache.select(&[version(number)], &nodes);
    }
    cache.select(&[version(49)], &nodes);
    assert_eq!((cache.compiled_bytes(), cache.work.compilations), (2 * one, 50));

    cache.forget(&version(49), Some(&version(49)));
    cache.forget(&version(59), None);
    assert_eq!(cache.compiled_bytes(), one);
}

#[test]
fn a_hypernode_past_its_limits_is_refused_alone() {
    // Every name makes this pattern build new, large automaton states.
    let slow = (0..10).map(|digit| format!("{digit}.{{1,40}}(.?){{1000}}!"));
    let nodes = nodes((1..500u128).map(|n| format!("n{}", n.wrapping_mul(u128::MAX / 997))));
    let all = [
        with_patterns("fine", ["^n"]),
        with_patterns("one", ["^n", "(a{1000}){1000}"]),
        with_patterns("many", ["(a{1000}){80}"; 10]),
        with_selectors("labels", (0..6000).map(|rack| in_rack(&rack.to_string()))),
        with_patterns("slow", slow),
        with_selectors("none", [json!({})]),
    ];
    let expected = [
        "499",
        "member 2: the pattern would take over 2 MiB when compiled",
        "from member 5 on, its patterns would take over 8 MiB when compiled",
        "from member 5001 on, its label selectors have over 5,000 requirements",
        "its patterns take too much work to match. Anchor them with ^, or lower their repeat counts",
        "member 1: it needs exactly one of exactMatch, regexMatch and labelMatch",
    ];
    let cache = &mut SelectorCache::default();
    assert_eq!(cache.select(&all, &nodes).iter().map(summary).collect::<Vec<_>>(), expected);
    let work = cache.work;
    assert_eq!(cache.select(&all, &nodes).iter().map(summary).collect::<Vec<_>>(), expected);
    assert_eq!(cache.work, work);
}

#[test]
fn the_largest_patterns_go_without_until_there_is_room() {
    let large = |size| with_patterns("a", vec![format!("^(a{{1000}}){{{size}}}"); 4]);
    let mut all: Vec<_> =
        (80..85).rev().map(large).chain([with_patterns("small", ["n"])]).collect();
    let (cache, nodes) = (&mut SelectorCache::default(), nodes(["n".into()]));
    let found: Vec<_> = cache.select(&all, &nodes).iter().map(summary).collect();
    assert!(
        found[0].contains("over 32 MiB") && found[1..] == ["0", "0", "0", "0", "1"],
        "{found:?}"
    );
    assert!(cache.compiled_bytes() <= 32 << 20);
    all.remove(1);
    assert_eq!(summary(&cache.select(&all, &nodes)[0]), "0");
}

#[test]
fn the_widest_selectors_go_without_if_there_are_too_many_matches() {
    let mut all = vec![with_patterns("wide", ["n"]); 501];
    all.push(with_patterns("narrow", ["^n7$"]));
    let found = summaries(&all, &nodes((0..2000).map(|n| format!("n{n}"))));
    assert_eq!([&found[498], &found[501]], ["2000", "1"]);
    assert!(found[500].contains("over 1,000,000 matches"), "{}", found[500]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_cache_follows_nodes_that_come_go_and_are_relabelled(
        steps in prop::collection::vec((any::<[bool; 2]>(), prop::collection::btree_map(0..70u8, any::<bool>(), 0..70)), 1..8),
    ) {
        let both = [with_patterns("a", ["1$"]), with_selectors("b", [in_rack("true")])];
        let cache = &mut SelectorCache::default();
        cache.note_review(&both[1], None);
        for (present, racks) in steps {
            let nodes: Vec<_> = racks.iter().map(|(n, rack)| node(&format!("n{n}"), &[("rack", &rack.to_string())])).collect();
            let all: Vec<_> = both.iter().zip(present).filter(|(_, is)| *is).map(|(one, _)| one.clone()).collect();
            for (hypernode, mut matches) in all.iter().zip(cache.select(&all, &nodes)) {
                let is_match = |(n, rack): (&u8, &bool)| if *hypernode.meta.name() == "a" { n % 10 == 1 } else { *rack };
                let expected: Vec<_> = racks.iter().enumerate().filter(|(_, node)| is_match(*node)).map(|(at, _)| at).collect();
                matches.nodes.sort();
                prop_assert_eq!(matches.nodes, expected);
            }
        }
    }

    #[test]
    fn no_pattern_panics(pattern in r"([\[\](){}\\^:?<>,QEpPxu0-3é-]|.){1,12}") {
        Patterns::single(&pattern).map(|patterns| patterns.matcher()("n-1")).ok();
    }
}
