//! Exports the tree as Graphviz DOT or as YAML manifests.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use shared_informers::{
    Text,
    records::{Member, Selector},
};

use super::{super::hierarchy::Hierarchy, outline::count};
use crate::kinds::HYPER_NODES;

pub(super) fn dot(hierarchy: &Hierarchy) -> String {
    let mut lines =
        vec!["digraph topology {".to_owned(), "  rankdir=LR;".into(), "  node [shape=box];".into()];
    for entry in &hierarchy.0 {
        let record = &entry.record;
        let tier_name =
            record.tier_name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let mut label = format!(
            "{}\ntier {}{tier_name}\n{}",
            entry.name(),
            record.tier,
            count(entry.node_count, "node")
        );
        entry.problems.iter().for_each(|problem| label += &format!("\n{}", problem.message));
        let colour = if entry.problems.is_empty() { "" } else { ", color=red" };
        lines.push(format!("  {} [label={}{colour}];", quoted(entry.name()), quoted(&label)));
        let edge = |child: &usize| {
            format!("  {} -> {};", quoted(entry.name()), quoted(hierarchy.0[*child].name()))
        };
        lines.extend(entry.children.iter().map(edge));
    }
    lines.join("\n") + "\n}\n"
}

fn quoted(text: &str) -> String {
    let escaped =
        text.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', r"\n");
    format!("\"{}\"", escaped.replace(char::is_control, " "))
}

/// Returns manifests with lower tiers first, so that applying them never creates a parent before
/// its children.
pub(super) fn yaml(hierarchy: &Hierarchy) -> Result<String> {
    let mut records: Vec<_> = hierarchy.0.iter().map(|entry| &entry.record).collect();
    records.sort_by_key(|record| record.tier);
    let mut documents = String::new();
    for record in records {
        let object = Object {
            api_version: HYPER_NODES.resource.api_version().to_string(),
            kind: HYPER_NODES.resource.kind,
            metadata: json!({
                "name": record.meta.name(),
                "labels": BTreeMap::from_iter(record.labels.iter()),
            }),
            spec: Spec {
                members: &record.members,
                tier: record.tier,
                tier_name: record.tier_name.as_ref(),
            },
        };
        documents += "---\n";
        serde_saphyr::to_fmt_writer(&mut documents, &object)?;
    }
    Ok(documents)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Object<'a> {
    api_version: String,
    kind: &'a str,
    metadata: Value,
    spec: Spec<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec<'a> {
    #[serde(serialize_with = "one_by_one")]
    members: &'a [Member],
    tier: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    tier_name: Option<&'a Text>,
}

/// Serializes members one at a time. Each takes 2 kB as a JSON value, and a leaf in a preview may
/// have 200,000 of them.
fn one_by_one<S: Serializer>(members: &[Member], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(members.iter().map(member))
}

fn member(member: &Member) -> Value {
    let selector = match &member.selector {
        Some(Selector::Exact(name)) => json!({"exactMatch": {"name": name}}),
        Some(Selector::Regex(pattern)) => json!({"regexMatch": {"pattern": pattern}}),
        Some(Selector::Labels(labels)) => json!({"labelMatch": labels}),
        _ => json!({}),
    };
    json!({"type": member.kind, "selector": selector})
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::merged;

    use super::{super::super::testing::*, *};

    #[test]
    fn a_tier_name_stays_text_in_dot() {
        let odd = merged(leaf("a", &["n"]), &json!({"spec": {"tierName": "x\\\"]; b [\r"}}));
        let dot = dot(&Hierarchy::new(records(&[odd, parent("p", 2, &["a"])]), &[]));
        assert!(dot.contains(r#"  "a" [label="a\ntier 1 (x\\\"]; b [ )\n0 nodes"];"#), "{dot}");
        assert!(dot.contains(r#"  "p" -> "a";"#));
    }
}
