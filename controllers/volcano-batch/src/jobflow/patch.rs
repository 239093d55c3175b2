//! Merges a step's `patch` into its JobTemplate's spec.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Map, Value};

/// How a field of the patch meets that of the template. Any field without a rule is replaced.
enum Rule {
    /// An object, field by field.
    Fields(&'static [(&'static str, Rule)]),
    /// A list, entry by entry. The first of these keys that an entry shares with one of the
    /// template's says which that is. An entry that matches none is added. `+` joins fields.
    Entries(&'static [&'static str], &'static Rule),
    /// The CRD fills this JSON into every patch, so it says nothing of what the user wants.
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

/// Both are the spec of a Job.
pub(super) fn patched(mut spec: Value, mut patch: Value) -> Value {
    let Some(fields) = patch.as_object_mut() else { return spec };
    name_tasks(&mut spec, fields);
    merge(&mut spec, patch, &JOB);
    spec
}

/// A task of the patch that has no name means the template's task at the same position.
fn name_tasks(spec: &mut Value, patch: &mut Map<String, Value>) {
    let tasks = spec.get_mut("tasks").and_then(Value::as_array_mut).into_iter().flatten();
    let mut patches = patch.get_mut("tasks").and_then(Value::as_array_mut).into_iter().flatten();
    for (position, task) in tasks.enumerate() {
        let (task, patch) = (task.as_object_mut(), patches.next().and_then(Value::as_object_mut));
        // It is the name that admission would give it.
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
    // No two entries of the patch land on the same one, and a better key has the first choice.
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
