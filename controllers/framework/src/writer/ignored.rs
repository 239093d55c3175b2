//! Remembers writes that the API server accepted but did not store, so that they are not repeated.
//!
//! The API server prunes the fields that a CRD's schema lacks, and restores the schema's defaults.
//! A mutating webhook can do the same. The controller then sees the same difference again, and
//! would plan the same write for ever.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tracing::warn;

use super::request::Answer;
use crate::{Change, Operation, plan::Target};

/// An ignored write is sent again after this time, in case the CRD has been upgraded.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);
const MOST_WRITES: usize = 50_000;
/// Limits the warnings. Label and annotation keys count as fields, so field sets are unbounded.
const MOST_LOG_LINES: usize = 100;
const MOST_NAMED_FIELDS: usize = 10;

#[derive(Default)]
pub(super) struct IgnoredWrites {
    hasher: RandomState,
    state: Mutex<State>,
}

/// Groups the ignored writes by cause, which is a set of fields of one type in one namespace. Only
/// one write of each cause is sent again, and its result applies to all of them.
#[derive(Default)]
struct State {
    cause_of_write: HashMap<u64, u64>,
    causes: HashMap<u64, Cause>,
    logged: HashSet<u64>,
}

struct Cause {
    since: Instant,
    /// The write that is let through to see whether the cause still holds.
    trial: Option<u64>,
}

impl IgnoredWrites {
    /// Returns `true` if the same write to the same resourceVersion was ignored before, and is not
    /// due to be sent again.
    pub(super) fn has(&self, change: &Change) -> bool {
        let State { cause_of_write, causes, .. } = &mut *self.state.lock();
        if cause_of_write.is_empty() {
            return false;
        }
        let id = self.id(change);
        let Some(cause) = cause_of_write.get(&id).and_then(|it| causes.get_mut(it)) else {
            return false;
        };
        if cause.since.elapsed() >= TRY_AGAIN_AFTER {
            *cause = Cause { since: Instant::now(), trial: Some(id) };
        }
        cause.trial != Some(id)
    }

    /// Returns the index of the first stage that may skip ignored writes. Earlier stages must send
    /// them, because their preconditions keep later stages from acting on a stale store.
    pub(super) fn first_free_stage(&self, stages: &[Vec<Change>]) -> usize {
        // `has` picks a cause's trial write. Going from the front puts the trial in an early stage,
        // so that few stages before it have to send their ignored writes.
        let needed = stages.iter().enumerate().filter(|(_, it)| !it.iter().all(|it| self.has(it)));
        needed.fold(0, |_, (number, _)| number)
    }

    /// Examines the response to a write. Returns `true` if the API server ignored the write.
    pub(super) fn note(&self, change: &Change, answer: &Answer, controller: &str) -> bool {
        let Target { resource, key, version, .. } = &change.target;
        if version.is_none() || answer.resource_version != *version {
            self.end_trial(change);
            return false;
        }
        let fields = fields_not_kept(change, &answer.json);
        if fields.is_empty() {
            return false;
        }
        let mut state = self.state.lock();
        if state.cause_of_write.len().max(state.causes.len()) >= MOST_WRITES {
            state.cause_of_write.clear();
            state.causes.clear();
        }
        let cause = self.hasher.hash_one((resource, &key.namespace, &fields));
        state.cause_of_write.insert(self.id(change), cause);
        state.causes.insert(cause, Cause { since: Instant::now(), trial: None });
        let topic = self.hasher.hash_one((resource, &fields));
        if state.logged.len() < MOST_LOG_LINES && state.logged.insert(topic) {
            let fields = Vec::from_iter(fields.into_iter().take(MOST_NAMED_FIELDS)).join(", ");
            warn!(
                controller,
                object = change.target.to_string(),
                "the API server does not keep what is written to {fields} of a {}, so that write \
                 is not repeated. The CRD may lack the field or have a default for it, or a \
                 mutating webhook may change it",
                resource.kind
            );
        }
        true
    }

    /// Forgets the cause of a write that has now taken effect, so that the other writes with that
    /// cause are sent too.
    fn end_trial(&self, change: &Change) {
        let State { cause_of_write, causes, .. } = &mut *self.state.lock();
        if !cause_of_write.is_empty()
            && let Some(cause) = cause_of_write.remove(&self.id(change))
        {
            causes.remove(&cause);
        }
    }

    fn id(&self, change: &Change) -> u64 {
        let Target { resource, key, uid, version } = &change.target;
        self.hasher.hash_one((resource, key, uid, version, change.operation, &change.body))
    }
}

/// Returns the paths at which the `stored` object differs from what the change sent.
fn fields_not_kept(change: &Change, stored: &[u8]) -> BTreeSet<String> {
    let (sent, mut fields) = (change.body(), BTreeSet::new());
    // A deletion and a change to a finalizer have no fields.
    if let (Value::Object(_), Ok(stored)) = (&sent, serde_json::from_slice(stored)) {
        compare(change.operation, "", &sent, &stored, &mut fields);
    }
    fields
}

fn compare(how: Operation, path: &str, sent: &Value, stored: &Value, out: &mut BTreeSet<String>) {
    use Operation::*;
    match (sent, stored) {
        (Value::Object(members), Value::Object(_) | Value::Null) => {
            // An update removes a field by omitting it, so extra stored fields are differences. The
            // top level and the metadata are exempt, because the server adds fields there.
            let removes = how == Update && !matches!(path, "" | ".metadata");
            let others =
                stored.as_object().filter(|_| removes).into_iter().flat_map(|it| it.keys());
            for name in members.keys().chain(others.filter(|name| !members.contains_key(*name))) {
                compare(how, &format!("{path}.{name}"), &sent[name], &stored[name], out);
            }
        }
        (Value::Array(items), Value::Null) if items.is_empty() => {}
        // These operations merge lists, so the stored list may have additional items.
        (Value::Array(items), Value::Array(kept))
            if matches!(how, PatchCondition | Apply | ApplyStatus) =>
        {
            let is_kept_as = |item, kept| {
                let mut differences = BTreeSet::new();
                compare(how, path, item, kept, &mut differences);
                differences.is_empty()
            };
            if !items.iter().all(|item| kept.iter().any(|kept| is_kept_as(item, kept))) {
                out.insert(path[1..].into());
            }
        }
        _ if sent == stored => {}
        _ => drop(out.insert(path.trim_start_matches('.').into())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn pruned_and_defaulted_fields_are_named() {
        let meta = &testing::pod("a").build().meta;
        let stored = json!({
            "metadata": {"name": "a"},
            "spec": {"size": 1, "parts": [{"name": "a", "mode": "hard"}]},
            "status": {"conditions": [{"type": "A"}, {"type": "B", "status": "True"}]},
        });
        let patch = |spec| Change::patch(meta, json!({"spec": spec}), "");
        let condition = |condition| Change::patch_condition(meta, condition, "");
        let whole = json!({"metadata": {}, "spec": {"parts": stored["spec"]["parts"]}});
        for (change, expected) in [
            (patch(json!({"size": 1, "gone": null, "none": [], "empty": {}})), ""),
            (patch(json!({"size": 1, "new": {"name": "x"}})), "spec.new.name"),
            (patch(json!({"size": null, "parts": [{"name": "a"}]})), "spec.parts spec.size"),
            (Change::update(meta, whole, ""), "spec.size"),
            (condition(json!({"type": "B"})), ""),
            (condition(json!({"type": "B", "since": 1})), "status.conditions"),
            (Change::remove_finalizer(meta, "example.com/f", ""), ""),
        ] {
            let fields = fields_not_kept(&change, stored.to_string().as_bytes());
            assert_eq!(Vec::from_iter(fields).join(" "), expected);
        }
    }
}
