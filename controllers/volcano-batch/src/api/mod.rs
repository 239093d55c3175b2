//! The records of Volcano's types that several controllers share, and helpers for writing them.

mod command;
mod job;
mod job_flow;
mod job_status;
mod job_template;
mod live;
mod pod_group;
mod queue;

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};
use shared_informers::{Meta, ObjectKey, Owner, Resource};

pub(crate) use self::{
    command::{COMMANDS, Command},
    job::{JOBS, Job, Policy, Spec, Task},
    job_flow::{
        FlowPhase, FlowStatus, FlowStep, JOB_FLOWS, JobCondition, JobFlow, JobSummary, Span,
    },
    job_status::{Condition, Counts, Phase, Status, TaskCounts},
    job_template::{JOB_TEMPLATES, JobTemplate},
    live::{Live, Owned},
    pod_group::{GroupPhase, GroupSpec, POD_GROUPS, PodGroup, SubGroup},
    queue::{CLOSED_BY_PARENT, QUEUES, Queue, QueueState},
};

/// A label and annotation on a Job. Its value is `<namespace>.<name>` of the Job's JobTemplate.
pub(crate) const CREATED_BY_TEMPLATE: &str = "volcano.sh/createdByJobTemplate";
/// Marks a Job and its pods if their queue extends to other clusters.
pub(crate) const FORWARDING: &str = "volcano.sh/job-forwarding";

/// The `ownerReferences` of an object that `owner` controls.
pub(crate) fn controlled_by(owner: &Meta) -> Value {
    let mut reference = json!(Owner::controlling(owner));
    reference["blockOwnerDeletion"] = true.into();
    json!([reference])
}

/// Returns the key of an object's owner, if that owner has the given type.
pub(crate) fn owner_key(
    object: &Meta,
    owner: Option<&Owner>,
    of_type: &Resource,
) -> Option<ObjectKey> {
    let owner = owner.filter(|owner| owner.is(of_type))?;
    Some(ObjectKey::new(object.key.namespace.clone(), owner.name.clone()))
}

/// The JSON merge patch that turns the top-level `field` from `old` into `new`.
pub(crate) fn merge_patch<T: Serialize>(field: &str, old: &T, new: &T) -> Value {
    json!({field: difference(&json!(old), json!(new))})
}

fn difference(old: &Value, new: Value) -> Value {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let removed = old.keys().filter(|key| !new.contains_key(*key));
            let mut patch: Map<_, _> = removed.map(|key| (key.clone(), Value::Null)).collect();
            for (key, value) in new {
                let before = old.get(&key).unwrap_or(&Value::Null);
                if *before != value {
                    patch.insert(key, difference(before, value));
                }
            }
            patch.into()
        }
        (_, new) => new,
    }
}

/// Whether a value is its type's default, which Go's `omitempty` leaves out of JSON.
pub(crate) fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Truncates a time to whole seconds, as the API server stores it.
pub(crate) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Returns the time from `from` to `to`, or zero if `to` is not later.
pub(crate) fn time_between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// Adds `delay` to `time`, saturating at the maximum timestamp.
pub(crate) fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

/// Formats whole seconds as a Go duration, such as `1h0m5s`.
pub(crate) fn go_text(duration: Duration) -> String {
    match (duration.as_secs() / 3600, duration.as_secs() / 60 % 60, duration.as_secs() % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::merged;

    use super::*;

    #[test]
    fn a_merge_patch_has_only_what_changed_and_removes_what_went() {
        let old = json!({"same": 1, "gone": 2, "map": {"same": 1, "gone": 2}, "list": [1, 2]});
        let new = json!({"same": 1, "map": {"same": 1, "new": {"a": 1}}, "list": [1]});
        let patch = merge_patch("status", &old, &new);
        let expected = json!({"gone": null, "map": {"gone": null, "new": {"a": 1}}, "list": [1]});
        assert_eq!(patch["status"], expected);
        assert_eq!(merged(old, &patch["status"]), new);
    }
}
