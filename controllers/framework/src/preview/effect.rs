//! Computes what an object would look like after a write.

use serde_json::{Value, json};

use super::diff::merge_key;
use crate::{Change, Operation, writer::field_manager};

/// Returns the object as it would be after the change. `before` is null if the object does not
/// exist, and the result of a deletion is null.
pub(super) fn of_change(change: &Change, before: &Value, controller: &str) -> Value {
    use Operation::*;
    let (mut after, body) = (before.clone(), change.body());
    match change.operation {
        Delete | DeleteGracefully => return Value::Null,
        Create | Update => return body,
        Patch | PatchStatus => json_patch::merge(&mut after, &body),
        PatchCondition => merge_by_key(&mut after, &body),
        Apply => apply(&mut after, &body, &field_manager(change, controller), ""),
        ApplyStatus => apply(&mut after, &body, &field_manager(change, controller), "status"),
        AddFinalizer | RemoveFinalizer => {
            let mut all = before["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
            if change.operation == RemoveFinalizer {
                all.retain(|finalizer| *finalizer != body);
            } else if !all.contains(&body) {
                all.push(body);
            }
            json_patch::merge(&mut after, &json!({"metadata": {"finalizers": all}}));
        }
    }
    after
}

/// Simulates a server-side apply. A field is removed if `manager` applied it earlier, omits it now,
/// and is its only owner.
pub(crate) fn apply(object: &mut Value, applied: &Value, manager: &str, subresource: &str) {
    let entries = object["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
    let (own, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| {
        let of_part = entry["subresource"].as_str().unwrap_or_default();
        entry["manager"] == manager && entry["operation"] == "Apply" && of_part == subresource
    });
    let others = Vec::from_iter(others.iter().map(|entry| &entry["fieldsV1"]));
    own.iter().for_each(|entry| release(object, applied, &entry["fieldsV1"], &others));
    // Each of these managers is itself in `others`, so none of its fields is dropped. This pass
    // only removes the atomic lists that the apply replaces.
    others.iter().for_each(|fields| release(object, applied, fields, &others));
    merge_by_key(object, applied);
}

/// Removes from `value` the fields in `own` that the apply drops or replaces. `own` and `others`
/// are the parts of `managedFields` that describe `value`.
fn release(value: &mut Value, applied: &Value, own: &Value, others: &[&Value]) {
    for (entry, own) in own.as_object().into_iter().flatten() {
        let others = Vec::from_iter(others.iter().filter_map(|fields| fields.get(entry)));
        let is_leaf = own.as_object().is_some_and(|parts| parts.is_empty());
        match (entry.split_once(':'), &mut *value) {
            (Some(("f", name)), Value::Object(fields)) if is_leaf => {
                let is_dropped = applied[name].is_null() && others.is_empty();
                // A list that is a leaf in `managedFields` is atomic: it is replaced, not merged.
                let lists =
                    fields.get(name).and_then(Value::as_array).zip(applied[name].as_array());
                let is_replaced = lists.is_some_and(|(old, new)| {
                    old.len() != new.len()
                        || old.iter().zip(new).any(|(old, new)| !contains(old, new))
                });
                if is_dropped || is_replaced {
                    fields.remove(name);
                }
            }
            (Some(("f", name)), Value::Object(fields)) => {
                if let Some(field) = fields.get_mut(name) {
                    release(field, &applied[name], own, &others);
                }
            }
            (Some(("k" | "v", identity)), Value::Array(items)) => {
                let identity = serde_json::from_str(identity).unwrap_or_default();
                // The item's key may include defaulted fields that were not applied, such as a
                // port's protocol.
                let mut candidates = applied.as_array().into_iter().flatten();
                let applied = candidates.find(|item| agree(&identity, item));
                let position = items.iter().position(|item| contains(item, &identity));
                match (position, applied) {
                    (Some(at), Some(applied)) => release(&mut items[at], applied, own, &others),
                    (Some(at), None) if others.is_empty() => drop(items.remove(at)),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

/// Returns `true` if `item` and `identity` have equal values in all the fields that both have.
fn agree(identity: &Value, item: &Value) -> bool {
    match identity.as_object() {
        Some(fields) => fields.iter().all(|(name, it)| item[name].is_null() || item[name] == *it),
        None => identity == item,
    }
}

/// Approximates a strategic merge patch. List items are merged by key, which keeps defaulted fields
/// and the items of other writers.
pub(crate) fn merge_by_key(value: &mut Value, patch: &Value) {
    match (value, patch) {
        (value, _) if contains(value, patch) => {}
        (Value::Object(fields), Value::Object(patches)) => {
            for (name, patch) in patches {
                match patch {
                    Value::Null => drop(fields.remove(name)),
                    _ => merge_by_key(fields.entry(name).or_insert(Value::Null), patch),
                }
            }
        }
        (Value::Array(items), Value::Array(patches)) => {
            let Some(key) = merge_key(items, patches) else { return items.clone_from(patches) };
            for patch in patches {
                match items.iter().position(|item| item[key] == patch[key]) {
                    Some(at) if patch["$patch"] == "delete" => drop(items.remove(at)),
                    Some(at) => merge_by_key(&mut items[at], patch),
                    None => items.push(patch.clone()),
                }
            }
        }
        (value, _) => json_patch::merge(value, patch),
    }
}

/// Returns `true` if `whole` already has every field and list item of `part`.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_) | Value::Null, Value::Object(fields)) => {
            fields.iter().all(|(name, value)| contains(&whole[name], value))
        }
        (Value::Array(present), Value::Array(items)) => {
            items.iter().all(|item| present.iter().any(|known| contains(known, item)))
        }
        (Value::Null, Value::Array(items)) => items.is_empty(),
        _ => whole == part,
    }
}
