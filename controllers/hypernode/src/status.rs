//! `status.nodeCount` and the `Valid` condition, with its gauge.

use std::hash::Hash;

use controllers_framework::{Change, Plan};
use jiff::Timestamp;
use prometheus::{IntGaugeVec, Registry, register_int_gauge_vec_with_registry as gauge};
use serde_json::json;
use shared_informers::records::Condition;

use super::hierarchy::{Entry, Hierarchy};

const VALID: &str = "Valid";

/// The gauge of invalid HyperNodes. It is a vector without labels, so that it can be absent.
pub(super) struct InvalidGauge(IntGaugeVec);

/// Clears the gauge when dropped, so that a former leader does not report a stale value.
struct ClearOnDrop(IntGaugeVec);

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        self.0.reset();
    }
}

impl InvalidGauge {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let help = "The HyperNodes whose condition Valid is false.";
        gauge!("controller_manager_hypernodes_invalid", help, &[], registry).map(Self)
    }

    /// Sets the gauge to 0, and returns a guard that clears it. The initial value is needed because
    /// a cluster without Nodes and HyperNodes is never reconciled.
    pub(super) fn begin_term(&self) -> impl Send + use<> {
        self.note(&Hierarchy(Vec::new()));
        ClearOnDrop(self.0.clone())
    }

    pub(super) fn note(&self, hierarchy: &Hierarchy) {
        let is_invalid = |it: &&Entry| !it.problems.is_empty() && !it.record.meta.terminating;
        let count = hierarchy.0.iter().filter(is_invalid).count();
        self.0.with_label_values::<&str>(&[]).set(count as i64);
    }
}

pub(super) fn plan(hierarchy: &Hierarchy, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let mut changes = Vec::new();
    for entry in hierarchy.0.iter().filter(|entry| !entry.record.meta.terminating) {
        let record = &entry.record;
        let mut conditions = record.conditions.to_vec();
        let known = conditions.iter().position(|condition| condition.kind == VALID);
        let valid = validity(entry, known.map(|known| &conditions[known]), now);
        if let Some(problem) = entry.problems.first() {
            plan.warn(&record.meta, problem.reason, valid.message.as_str());
        }
        let reason =
            format!("its node count is {} and Valid is {}", entry.node_count, valid.status);
        match known {
            Some(known) => conditions[known] = valid,
            None => conditions.push(valid),
        }
        if record.node_count != Some(entry.node_count) || *record.conditions != conditions {
            let status =
                json!({"status": {"nodeCount": entry.node_count, "conditions": conditions}});
            changes.push(Change::patch_status(&record.meta, status, reason));
        }
    }
    plan.then(changes);
    plan
}

/// Returns everything that the statuses depend on. While this value stays the same, each status
/// should need only one write.
pub(super) fn goal(hierarchy: &Hierarchy) -> impl Hash {
    let inputs = hierarchy.0.iter().map(|Entry { record, node_count, problems, .. }| {
        let messages: Vec<_> = problems.iter().map(|problem| &problem.message).collect();
        (&record.meta.uid, record.generation, node_count, messages)
    });
    inputs.collect::<Vec<_>>()
}

fn validity(entry: &Entry, before: Option<&Condition>, now: Timestamp) -> Condition {
    let status = if entry.problems.is_empty() { "True" } else { "False" };
    let messages: Vec<_> = entry.problems.iter().map(|problem| problem.message.as_str()).collect();
    let since = before
        .filter(|before| before.status == status)
        .map(|before| before.last_transition_time.clone());
    Condition {
        kind: VALID.into(),
        status: status.into(),
        reason: entry.problems.first().map_or(VALID, |problem| problem.reason).into(),
        message: messages.join("; ").into(),
        last_transition_time: since.unwrap_or_else(|| format!("{now:.0}").into()),
        observed_generation: Some(entry.record.generation),
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::merged;
    use serde_json::Value;

    use super::{super::testing::*, *};

    fn patches(hypernode: &Value, second: i64) -> Vec<Value> {
        let hierarchy = Hierarchy::new(records([hypernode]), &[node("n", &[])]);
        plan(&hierarchy, Timestamp::from_second(second).unwrap()).bodies()
    }

    #[test]
    fn other_conditions_survive_and_a_right_status_is_not_written_again() {
        let theirs = json!({
            "type": "Healthy",
            "status": "True",
            "reason": "R",
            "message": "",
            "lastTransitionTime": "t",
        });
        let hypernode = merged(leaf("a", &["n"]), &json!({"status": {"conditions": [theirs]}}));
        let patch = patches(&hypernode, 0).remove(0);
        assert_eq!(patch["status"]["nodeCount"], 1);
        assert_eq!(patch["status"]["conditions"][0], theirs);
        assert_eq!(patch["status"]["conditions"][1]["lastTransitionTime"], "1970-01-01T00:00:00Z");
        assert!(patches(&merged(hypernode, &patch), 60).is_empty());
    }
}
