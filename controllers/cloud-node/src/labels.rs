//! Decides which of an instance's labels go on its Node. No label is ever removed, since pods may
//! depend on it.

use std::collections::BTreeMap;

use controllers_framework::Plan;
use serde_json::{Map, Value, json};
use shared_informers::records::Node;

use super::provider::{Instance, REGION_LABEL};
use crate::kinds::keys;

/// Each standard label has a current key and a deprecated key, in that order.
const INSTANCE_TYPE: [&str; 2] =
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
const ZONE: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const REGION: [&str; 2] = [REGION_LABEL, "failure-domain.beta.kubernetes.io/region"];
const STANDARD: [[&str; 2]; 3] = [INSTANCE_TYPE, ZONE, REGION];

pub(super) type Labels<'a> = BTreeMap<&'a str, &'a str>;

/// Returns the labels that a new Node gets from a cloud. Only the standard labels replace existing
/// values.
pub(super) fn initial<'a>(node: &Node, instance: &'a Instance) -> Labels<'a> {
    let mut labels = wanted(instance);
    labels.retain(|key, _| is_standard(key) || node.labels.get(key).is_none());
    labels
}

/// Returns the current key and the value of each standard label for which the Node has only the
/// deprecated key.
pub(super) fn modernized(node: &Node) -> Labels<'_> {
    let missing = STANDARD.into_iter().filter(|[present, _]| node.labels.get(present).is_none());
    missing.filter_map(|[present, old]| Some((present, node.labels.get(old)?.as_str()))).collect()
}

/// Returns the `metadata` patch that brings a Node's labels in line with its inventory entry, if a
/// patch is needed. Differences that cannot be applied are added to `plan` as Warnings.
pub(super) fn follow(
    node: &Node,
    instance: &Instance,
    is_initializing: bool,
    plan: &mut Plan,
) -> Option<Value> {
    let (wanted, annotation) = (wanted(instance), node.annotations.get(keys::INVENTORY_LABELS));
    // A Node with the annotation was initialised before, and may be running pods despite its taint.
    let is_new = is_initializing && annotation.is_none();
    let stored: Option<Map<_, _>> = annotation.and_then(|json| serde_json::from_str(json).ok());
    // A label counts as set by this manager only while its value matches the annotation. If they
    // differ, someone has edited one of the two.
    let mut ours: Labels<'_> = stored
        .iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
        .filter(|(key, value)| node.labels.has(key, value) && is_settable(key))
        .collect();

    let (mut changes, mut unchanged) = (Labels::new(), Vec::new());
    for (&key, &value) in &wanted {
        let other_value = |key| node.labels.get(key).filter(|present| **present != value);
        let place = [ZONE, REGION].into_iter().find(|forms| forms.contains(&key));
        let obstacle = match place {
            _ if is_new && is_standard(key) => None,
            Some(forms) => forms
                .into_iter()
                .find_map(other_value)
                .map(|present| (present, "this manager never changes a zone or region")),
            None => other_value(key)
                .filter(|_| !ours.contains_key(key))
                .map(|present| (present, "this manager did not set that label")),
        };
        if let Some((present, why)) = obstacle {
            unchanged.push(format!("{key} stays {present:?} instead of {value:?}, since {why}"));
        } else {
            ours.insert(key, value);
            changes.extend((!node.labels.has(key, value)).then_some((key, value)));
        }
    }

    let left_over = ours.keys().copied().filter(|key| !wanted.contains_key(key));
    let dropped = instance.labels.keys().map(String::as_str).filter(|key| is_reserved(key));
    for (reason, what, items) in [
        ("LabelNotChanged", "its labels differ from the inventory", unchanged.join("; ")),
        (
            "LabelNotRemoved",
            "these labels are no longer in the inventory, but stay until you remove them, since \
             pods may depend on them",
            Vec::from_iter(left_over).join(", "),
        ),
        (
            "LabelDropped",
            "the inventory cannot set labels under kubernetes.io or k8s.io",
            Vec::from_iter(dropped).join(", "),
        ),
    ] {
        if !items.is_empty() {
            plan.warn(&node.meta, reason, format!("{what}: {items}"));
        }
    }

    let record = json!(ours).to_string();
    let is_recorded = annotation.map_or(ours.is_empty(), |known| *known == record.as_str());
    (!changes.is_empty() || !is_recorded)
        .then(|| json!({"labels": changes, "annotations": {keys::INVENTORY_LABELS: record}}))
}

fn wanted(instance: &Instance) -> Labels<'_> {
    let others = instance.labels.iter().filter(|(key, _)| !is_reserved(key));
    let mut labels: Labels<'_> = others.map(|(key, value)| (&**key, &**value)).collect();
    let standard = [&instance.instance_type, &instance.zone, &instance.region];
    for (forms, value) in STANDARD.into_iter().zip(standard) {
        labels.extend(value.as_deref().into_iter().flat_map(|value| forms.map(|key| (key, value))));
    }
    labels
}

fn is_standard(key: &str) -> bool {
    STANDARD.as_flattened().contains(&key)
}

fn is_settable(key: &str) -> bool {
    is_standard(key) || !is_reserved(key)
}

fn is_reserved(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    ["kubernetes.io", "k8s.io"].iter().any(|reserved| {
        domain.strip_suffix(reserved).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    })
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::{merged, record};

    use super::*;
    use crate::kinds::NODES;

    const NO_WARNING: [&str; 0] = [];

    fn entry(zone: Option<&str>, labels: Value) -> Instance {
        let labels = serde_json::from_value(labels).unwrap();
        Instance { zone: zone.map(Into::into), labels, ..Instance::default() }
    }

    fn metadata(labels: Value, annotation: &str) -> Value {
        json!({"labels": labels, "annotations": {keys::INVENTORY_LABELS: annotation}})
    }

    /// Returns the Node's patched metadata and the Warnings. Asserts that a second pass writes
    /// nothing.
    fn followed(before: Value, entry: &Instance, is_initializing: bool) -> (Value, Vec<&str>) {
        let node = |metadata: &Value| record(NODES, &json!({"metadata": metadata}));
        let mut plan = Plan::default();
        let patch = follow(&node(&before), entry, is_initializing, &mut plan);
        let after = merged(before, &patch.unwrap_or(json!({})));
        assert_eq!(follow(&node(&after), entry, false, &mut Plan::default()), None);
        (after, plan.warning_reasons())
    }

    #[test]
    fn a_label_is_added_if_missing_and_changed_only_while_it_has_our_value() {
        let before = metadata(json!({"ours": "1", "edited": "x"}), r#"{"edited":"1","ours":"1"}"#);
        let entry = entry(None, json!({"ours": "2", "edited": "2", "new": "2"}));
        let after =
            metadata(json!({"ours": "2", "edited": "x", "new": "2"}), r#"{"new":"2","ours":"2"}"#);
        assert_eq!(followed(before, &entry, false), (after, vec!["LabelNotChanged"]));
    }

    #[test]
    fn without_a_readable_record_only_equal_values_are_adopted() {
        let labels = json!({"equal": "1", "other": "x", "kubernetes.io/os": "linux"});
        let entry = entry(None, json!({"equal": "1", "other": "1"}));
        let expected = (metadata(labels.clone(), r#"{"equal":"1"}"#), vec!["LabelNotChanged"]);
        assert_eq!(followed(json!({"labels": labels}), &entry, false), expected);
        for edited in [
            "",
            "{",
            "null",
            r#"["other"]"#,
            r#"{"other": 1, "a b": "c"}"#,
            r#"{"kubernetes.io/os": "linux"}"#,
        ] {
            assert_eq!(followed(metadata(labels.clone(), edited), &entry, false), expected);
        }
    }

    #[test]
    fn a_zone_is_added_but_never_changed_in_either_form() {
        let [zone, old_zone] = ZONE;
        let [a, b] = ["a", "b"].map(|zone| entry(Some(zone), json!({})));
        let (in_a, warnings) = followed(json!({}), &a, false);
        assert_eq!(in_a["labels"], json!({zone: "a", old_zone: "a"}));
        assert_eq!(warnings, NO_WARNING);
        let only_old = json!({"labels": {old_zone: "a"}});
        for (before, is_initializing) in [(&in_a, false), (&in_a, true), (&only_old, false)] {
            let expected = (before.clone(), vec!["LabelNotChanged"]);
            assert_eq!(followed(before.clone(), &b, is_initializing), expected);
        }
        // On a new Node, the entry's zone replaces the kubelet's.
        assert_eq!(followed(only_old, &b, true).0["labels"], json!({zone: "b", old_zone: "b"}));
    }

    #[test]
    fn a_label_that_leaves_the_entry_stays_until_someone_else_removes_it() {
        let (before, empty) = (metadata(json!({"a": "1"}), r#"{"a":"1"}"#), Instance::default());
        assert_eq!(followed(before.clone(), &empty, false), (before, vec!["LabelNotRemoved"]));
        let removed = metadata(json!({}), r#"{"a":"1"}"#);
        assert_eq!(followed(removed, &empty, false), (metadata(json!({}), "{}"), vec![]));
    }

    #[test]
    fn a_reserved_label_is_dropped_with_a_warning() {
        let entry = entry(None, json!({"node-role.kubernetes.io/edge": "", ZONE[0]: "a"}));
        assert_eq!(followed(json!({}), &entry, true), (json!({}), vec!["LabelDropped"]));
    }

    #[test]
    fn only_a_missing_new_label_is_added() {
        let ([kind, old_kind], [zone, old_zone]) = (INSTANCE_TYPE, ZONE);
        let labels = json!({old_kind: "m", old_zone: "old", zone: "new"});
        let node = record(NODES, &json!({"metadata": {"labels": labels}}));
        assert_eq!(modernized(&node), [(kind, "m")].into());
    }
}
