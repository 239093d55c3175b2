//! Merges a step's `patch` into its JobTemplate's spec.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Map, Value};

/// How a field of the patch is merged into the template. A field without a rule is replaced.
enum Rule {
    /// Merges an object field by field.
    Fields(&'static [(&'static str, Rule)]),
    /// Merges a list entry by entry. Entries are matched by the first of these keys that gives a
    /// match, and an entry without a match is appended. A key such as `a+b` compares two fields.
    Entries(&'static [&'static str], &'static Rule),
    /// Ignores this JSON value if the template sets the field, because the CRD adds it to every
    /// patch as a default.
    Defaulted(&'static str),
    Replace,
}

use Rule::{Defaulted, Entries, Fields, Replace};

const MAP: Rule = Fields(&[]);
const PORT: Rule = Fields(&[("protocol", Defaulted(r#""TCP""#))]);
const CONTAINER: Rule = Fields(&[
    ("env", Entries(&["name"], &Replace)),
    ("volumeMounts", Entries(&["mountPath", "name"], &MAP)),
    ("resources", Fields(&[("requests", MAP), ("limits", MAP)])),
    ("ports", Entries(&["containerPort+protocol", "containerPort"], &PORT)),
]);
const POD: Rule = Fields(&[
    ("containers", Entries(&["name"], &CONTAINER)),
    ("initContainers", Entries(&["name"], &CONTAINER)),
    ("volumes", Entries(&["name"], &Replace)),
    ("nodeSelector", MAP),
    ("tolerations", Entries(&["key"], &Replace)),
    ("hostAliases", Entries(&["ip"], &MAP)),
]);
const TEMPLATE: Rule =
    Fields(&[("metadata", Fields(&[("labels", MAP), ("annotations", MAP)])), ("spec", POD)]);
const JOB: Rule = Fields(&[
    ("tasks", Entries(&["name"], &Fields(&[("template", TEMPLATE)]))),
    ("volumes", Entries(&["mountPath", "volumeClaimName"], &Replace)),
    ("plugins", MAP),
    ("queue", Defaulted(r#""default""#)),
    ("maxRetry", Defaulted("3")),
]);

/// Returns `spec` with `patch` merged into it. Both have the shape of a Job's spec.
pub(super) fn patched(mut spec: Value, mut patch: Value) -> Value {
    let Some(fields) = patch.as_object_mut() else { return spec };
    name_tasks(&mut spec, fields);
    merge(&mut spec, patch, &JOB);
    spec
}

/// Gives each unnamed task of the patch the name of the template's task at the same position.
fn name_tasks(spec: &mut Value, patch: &mut Map<String, Value>) {
    let tasks = spec.get_mut("tasks").and_then(Value::as_array_mut).into_iter().flatten();
    let mut patches = patch.get_mut("tasks").and_then(Value::as_array_mut).into_iter().flatten();
    for (position, task) in tasks.enumerate() {
        let (task, patch) = (task.as_object_mut(), patches.next().and_then(Value::as_object_mut));
        // Admission would give an unnamed task this name.
        let name =
            task.map(|task| task.entry("name").or_insert(format!("default{position}").into()));
        if let Some((name, patch)) = name.zip(patch) {
            patch.entry("name").or_insert(name.clone());
        }
    }
}

fn merge(target: &mut Value, patch: Value, rule: &Rule) {
    match (rule, target, patch) {
        (_, _, Value::Null) => {}
        (Fields(rules), Value::Object(target), Value::Object(patch)) => {
            for (name, value) in patch {
                let rule =
                    rules.iter().find(|(known, _)| *known == name).map_or(&Replace, |it| &it.1);
                merge(target.entry(name).or_insert(Value::Null), value, rule);
            }
        }
        (Entries(keys, rule), Value::Array(target), Value::Array(patch)) => {
            merge_entries(target, patch, keys, rule);
        }
        (Defaulted(json), target, patch)
            if !target.is_null() && json.parse().ok().as_ref() == Some(&patch) => {}
        (_, target, patch) => *target = patch,
    }
}

fn merge_entries(target: &mut Vec<Value>, patch: Vec<Value>, keys: &[&str], rule: &Rule) {
    let values = |entry: &Value, key: &str| -> Option<Vec<Value>> {
        key.split('+').map(|field| entry.get(field).filter(|it| !it.is_null()).cloned()).collect()
    };
    let mut positions = HashMap::<_, VecDeque<_>>::new();
    for (position, entry) in target.iter().enumerate() {
        for key in keys.iter().filter_map(|key| Some((key, values(entry, key)?))) {
            positions.entry(key).or_default().push_back(position);
        }
    }
    // Each entry of the template is matched at most once, and earlier keys take precedence.
    let (mut taken, mut places) = (HashSet::new(), vec![None; patch.len()]);
    for key in keys {
        for (entry, place) in patch.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
            let candidates = values(entry, key).and_then(|it| positions.get_mut(&(key, it)));
            *place = candidates
                .and_then(|it| std::iter::from_fn(|| it.pop_front()).find(|at| taken.insert(*at)));
        }
    }
    for (entry, place) in patch.into_iter().zip(places) {
        match place {
            Some(position) => merge(&mut target[position], entry, rule),
            None => target.push(entry),
        }
    }
}
