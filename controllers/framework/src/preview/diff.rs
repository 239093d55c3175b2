//! Computes the fields in which two versions of an object differ.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use serde_json::Value;

const NOT_WRITTEN_BY_CLIENTS: [&str; 9] = [
    "apiVersion",
    "kind",
    "metadata.creationTimestamp",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.name",
    "metadata.namespace",
    "metadata.resourceVersion",
    "metadata.uid",
];
/// All other values of a Secret are hidden. That includes annotations, which may copy the data.
const SHOWN_OF_SECRETS: [&str; 5] =
    ["type", "immutable", "metadata.labels", "metadata.ownerReferences", "metadata.finalizers"];
const HIDDEN: &str = "(hidden)";
/// The length at which text output truncates a value. JSON output has the whole value.
const LONGEST_VALUE: usize = 160;

/// One field that a change would set, alter or remove.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FieldChange {
    /// The field's path, such as `spec.minMember`, `metadata.labels["example.com/a"]` or
    /// `status.conditions[type="Ready"].status`. A path such as `spec.members[]` means one item of
    /// that list.
    pub path: String,
    /// The current value, or null if the field is not set.
    pub old: Value,
    /// The new value, or null if the field would be removed.
    pub new: Value,
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text =
            |value: &Value| if value.is_null() { "(none)".into() } else { value.to_string() };
        let (old, new) = (text(&self.old), text(&self.new));
        // Long values often share a prefix, so show the part where they start to differ.
        let alike = old.bytes().zip(new.bytes()).take_while(|(old, new)| old == new).count();
        let from = if alike > LONGEST_VALUE / 2 { alike - LONGEST_VALUE / 4 } else { 0 };
        write!(f, "{}: {} -> {}", self.path, excerpt(&old, from), excerpt(&new, from))
    }
}

fn excerpt(text: &str, from: usize) -> String {
    if text.len() <= LONGEST_VALUE {
        return text.into();
    }
    let [from, to] = [from, from + LONGEST_VALUE].map(|at| text.floor_char_boundary(at));
    let dots = |is_cut| if is_cut { "..." } else { "" };
    format!("{}{}{}", dots(from > 0), &text[from..to], dots(to < text.len()))
}

/// Returns the fields that differ. `before` is null for an object that is being created.
pub(crate) fn between(before: &Value, after: &Value, is_secret: bool) -> Vec<FieldChange> {
    let mut fields = Vec::new();
    compare(String::new(), before, after, &mut fields);
    // Omit a new object's owner references, because the report already names its workload.
    fields.retain(|it| !(before.is_null() && it.path.starts_with("metadata.ownerReferences")));
    for field in fields.iter_mut().filter(|_| is_secret) {
        if !SHOWN_OF_SECRETS.iter().any(|shown| field.path.starts_with(shown)) {
            let values = [&mut field.old, &mut field.new].into_iter();
            values.filter(|value| !value.is_null()).for_each(|value| *value = HIDDEN.into());
        }
    }
    fields
}

fn compare(path: String, old: &Value, new: &Value, out: &mut Vec<FieldChange>) {
    if old == new || NOT_WRITTEN_BY_CLIENTS.contains(&&*path) {
        return;
    }
    let is_map = |value: &Value| value.is_object() || value.is_null();
    if is_map(old) && is_map(new) {
        let maps = [old, new].into_iter().filter_map(Value::as_object);
        let names = BTreeSet::from_iter(maps.flat_map(|map| map.keys()));
        // An empty map can be a setting, such as `emptyDir: {}`.
        let is_setting = path.starts_with("spec.")
            && !path.ends_with("labels")
            && !path.ends_with("annotations");
        if !names.is_empty() || !is_setting {
            return names
                .into_iter()
                .for_each(|it| compare(child(&path, it), &old[it], &new[it], out));
        }
    } else if let (Some(old), Some(new)) = (items(old), items(new))
        && compare_lists(&path, old, new, out)
    {
        return;
    }
    out.push(FieldChange { path, old: old.clone(), new: new.clone() });
}

fn items(value: &Value) -> Option<&[Value]> {
    value.as_array().map(Vec::as_slice).or(value.is_null().then_some(&[]))
}

fn child(path: &str, name: &str) -> String {
    match path {
        _ if !name.chars().all(|it| it.is_ascii_alphanumeric()) => format!("{path}[{name:?}]"),
        "" => name.into(),
        _ => format!("{path}.{name}"),
    }
}

/// Compares two lists item by item. Returns `false` if they should be shown whole instead.
fn compare_lists(path: &str, old: &[Value], new: &[Value], out: &mut Vec<FieldChange>) -> bool {
    if old.is_empty() && new.is_empty() {
        return true;
    } else if !old.iter().chain(new).all(Value::is_object) {
        return false;
    }
    // `type` identifies only conditions. In other lists, such as a HyperNode's members, it may be
    // unique by coincidence.
    let key = merge_key(old, new).filter(|key| *key != "type" || path.ends_with("conditions"));
    let found = out.len();
    let is_same =
        |one: &Value, other: &Value| key.map_or(one == other, |key| one[key] == other[key]);
    let path_of = |item: &Value| match key {
        Some(key) => format!("{path}[{key}={}]", item[key]),
        None => format!("{path}[]"),
    };
    for item in old {
        match new.iter().find(|other| is_same(item, other)) {
            Some(other) => compare(path_of(item), item, other, out),
            None => {
                out.push(FieldChange { path: path_of(item), old: item.clone(), new: Value::Null })
            }
        }
    }
    for item in new.iter().filter(|item| !old.iter().any(|other| is_same(item, other))) {
        out.push(FieldChange { path: path_of(item), old: Value::Null, new: item.clone() });
    }
    // If no item differs, the lists differ only in their order, and are shown whole.
    out.len() > found
}

/// Returns the first of `name`, `type` and `key` that identifies each item within both lists.
pub(super) fn merge_key(one: &[Value], other: &[Value]) -> Option<&'static str> {
    ["name", "type", "key"].into_iter().find(|key| {
        [one, other].into_iter().all(|items| {
            BTreeSet::from_iter(items.iter().filter_map(|it| it[key].as_str())).len() == items.len()
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(before: Value, after: Value, is_secret: bool) -> Vec<String> {
        between(&before, &after, is_secret).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn each_field_and_each_item_that_differs_has_a_line() {
        let before = json!({
            "metadata": {"resourceVersion": "1", "labels": {"a.io/b": "1"}},
            "spec": {"size": 1, "members": [{"a": 1}, {"a": 2}], "args": ["x"], "order": [{"a": 1}, {"a": 2}]},
            "status": {"conditions": [{"type": "A", "status": "True"}, {"type": "B"}]},
        });
        let after = json!({
            "metadata": {"resourceVersion": "2", "annotations": {}, "finalizers": []},
            "spec": {
                "size": "1",
                "members": [{"a": 2}, {"a": 3}],
                "args": ["x", "y"],
                "order": [{"a": 2}, {"a": 1}],
                "emptyDir": {},
            },
            "status": {"conditions": [{"type": "A", "status": "False"}, {"type": "B"}]},
        });
        let expected = [
            r#"metadata.labels["a.io/b"]: "1" -> (none)"#,
            r#"spec.args: ["x"] -> ["x","y"]"#,
            r#"spec.emptyDir: (none) -> {}"#,
            r#"spec.members[]: {"a":1} -> (none)"#,
            r#"spec.members[]: (none) -> {"a":3}"#,
            r#"spec.order: [{"a":1},{"a":2}] -> [{"a":2},{"a":1}]"#,
            r#"spec.size: 1 -> "1""#,
            r#"status.conditions[type="A"].status: "True" -> "False""#,
        ];
        assert_eq!(lines(before, after, false), expected);
    }

    #[test]
    fn a_secret_shows_its_keys_and_labels_but_no_value() {
        let secret = |value: &str| {
            let pairs = json!({"a": value});
            json!({"metadata": {"annotations": pairs, "labels": pairs}, "data": pairs})
        };
        let expected = [
            r#"data.a: "(hidden)" -> "(hidden)""#,
            r#"metadata.annotations.a: "(hidden)" -> "(hidden)""#,
            r#"metadata.labels.a: "old" -> "new""#,
        ];
        assert_eq!(lines(secret("old"), secret("new"), true), expected);
        let created = lines(Value::Null, json!({"stringData": {"a": "new"}}), true);
        assert_eq!(created, [r#"stringData.a: (none) -> "(hidden)""#]);
    }

    #[test]
    fn a_long_value_is_shown_where_it_differs() {
        let long = |middle: &str| json!({"a": format!("{0}{middle}{0}", "é".repeat(500))});
        let line = lines(long("old"), long("new"), false).remove(0);
        assert!(line.len() < 350 && line.contains("éoldé") && line.contains("énewé"), "{line}");
    }
}
