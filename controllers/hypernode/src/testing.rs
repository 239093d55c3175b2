//! Builders for this controller's tests.

use std::{collections::BTreeMap, sync::Arc};

use controllers_framework::testing::record;
use proptest::{prelude::ProptestConfig, test_runner::RngSeed};
use serde_json::{Value, json};
use shared_informers::records::{HyperNode, Node};

use crate::kinds::{HYPER_NODES, NODES};

pub(super) fn node(name: &str, labels: &[(&str, &str)]) -> Arc<Node> {
    let labels: BTreeMap<_, _> = labels.iter().copied().collect();
    record(NODES, &json!({"metadata": {"name": name, "labels": labels}}))
}

pub(super) fn records<'a>(hypernodes: impl IntoIterator<Item = &'a Value>) -> Vec<Arc<HyperNode>> {
    hypernodes.into_iter().map(|hypernode| record(HYPER_NODES, hypernode)).collect()
}

fn listing(name: &str, tier: u64, kind: &str, members: &[&str]) -> Value {
    let members: Vec<_> = members
        .iter()
        .map(|name| json!({"type": kind, "selector": {"exactMatch": {"name": name}}}))
        .collect();
    json!({"metadata": {"name": name}, "spec": {"tier": tier, "members": members}})
}

pub(super) fn leaf(name: &str, nodes: &[&str]) -> Value {
    listing(name, 1, "Node", nodes)
}

pub(super) fn parent(name: &str, tier: u64, children: &[&str]) -> Value {
    listing(name, tier, "HyperNode", children)
}

pub(super) fn selecting(name: &str, kind: &str, selector: &Value) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"tier": 1, "members": [{"type": kind, "selector": selector}]},
    })
}

/// Returns variants of a text, as different editors and operating systems would save it.
pub(super) fn respellings(text: &str) -> Vec<String> {
    vec![
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        text.replace('\n', " \t \n"),
        format!("\n{}\n", text.replace('\n', "\n\n")),
        text.trim_end().to_owned(),
    ]
}

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
