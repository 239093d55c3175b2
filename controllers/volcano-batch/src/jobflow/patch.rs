//! Merges a step's `patch` into its JobTemplate's spec.

use serde_json::{Map, Value};

/// How a field of the patch meets that of the template. Any field without a rule is replaced.
enum Rule {
    /// An object, field by field.
    Fields(&'static [(&'static str, Rule)]),
    /// A list, entry by entry. The first of these keys that an entry shares with one of the
    /// template's says which that is. An entry that matches none is added.
    Entries(&'static [&'static str], &'static Rule),
    Replace,
}

use Rule::{Entries, Fields, Replace};

const MAP: Rule = Fields(&[]);
const CONTAINER: Rule = Fields(&[
    ("env", Entries(&["name"], &Replace)),
    ("volumeMounts", Entries(&["mountPath", "name"], &MAP)),
    ("resources", Fields(&[("requests", MAP), ("limits", MAP)])),
    ("ports", Entries(&["containerPort"], &MAP)),
]);
const POD: Rule = Fields(&[
    ("containers", Entries(&["name"], &CONTAINER)),
    ("initContainers", Entries(&["name"], &CONTAINER)),
    ("volumes", Entries(&["name"], &Replace)),
    ("nodeSelector", MAP),
    ("tolerations", Entries(&["key"], &MAP)),
    ("hostAliases", Entries(&["ip"], &MAP)),
]);
const TEMPLATE: Rule =
    Fields(&[("metadata", Fields(&[("labels", MAP), ("annotations", MAP)])), ("spec", POD)]);
const JOB: Rule = Fields(&[
    ("tasks", Entries(&["name"], &Fields(&[("template", TEMPLATE)]))),
    ("volumes", Entries(&["mountPath", "volumeClaimName"], &Replace)),
    ("plugins", MAP),
]);

/// Both are the spec of a Job.
pub(super) fn patched(mut spec: Value, mut patch: Value) -> Value {
    let Some(fields) = patch.as_object_mut() else { return spec };
    // The CRD fills these into every patch, so they say nothing of what the user wants.
    fields.retain(|name, value| {
        !(name == "queue" && value == "default" || name == "maxRetry" && value == 3)
    });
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
            let mut unmatched = Vec::from_iter(0..target.len());
            for entry in patch {
                // By position among those that are left, so that no two entries land on one.
                let matches = |key: &&str| {
                    unmatched
                        .iter()
                        .position(|at| !entry[key].is_null() && target[*at][key] == entry[key])
                };
                match keys.iter().find_map(matches) {
                    Some(found) => merge(&mut target[unmatched.remove(found)], entry, rule),
                    None => target.push(entry),
                }
            }
        }
        (_, target, patch) => *target = patch,
    }
}
