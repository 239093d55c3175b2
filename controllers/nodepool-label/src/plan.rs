//! Decides which labels and taints a Node gets from its Machine.

use std::collections::{BTreeMap, BTreeSet};

use controllers_framework::{
    Change, Plan,
    input::names::{is_label_key, is_label_value},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use shared_informers::{
    Text,
    records::{Machine, Node, Taint},
};

use crate::kinds::keys;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum SyncMode {
    /// Apply them once, as HyperShift does, so that admins can change them afterwards
    Once,
    /// Also apply later edits, and remove what is removed from the Machine
    Continuous,
}

/// The value of [`keys::NODE_POOL_APPLIED`]: the labels and taints that this controller added or
/// adopted, and may therefore remove again.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Applied {
    labels: BTreeSet<Text>,
    /// Each taint is written as `key:effect`.
    taints: BTreeSet<String>,
}

/// Changes to labels or annotations, in which `None` removes the key.
type Edits<'a> = BTreeMap<&'a str, Option<&'a str>>;

pub(super) fn plan(node: &Node, machine: &Machine, sync: SyncMode) -> Plan {
    let mut plan = Plan::default();
    let Some(pool) = machine.annotations.get(keys::NODE_POOL) else { return plan };
    let machine_key = &machine.meta.key;
    // A kubelet can write its own Node's annotations, and so claim any Machine.
    if let Some(other) = machine.node_name.as_ref().filter(|name| *name != node.meta.name()) {
        plan.warn(
            &node.meta,
            "MachineOfAnotherNode",
            format!(
                "its annotations name Machine {machine_key}, which belongs to Node {other}, so no \
                 labels or taints are applied"
            ),
        );
        return plan;
    }
    let mut warn = |reason, problem: String| {
        plan.warn(&node.meta, reason, format!("Machine {machine_key}: {problem}"))
    };

    let stored = node.annotations.get(keys::NODE_POOL_APPLIED);
    let recorded = stored.and_then(|json| serde_json::from_str::<Applied>(json).ok());
    let recorded = recorded.unwrap_or_default();
    let (mut applied, mut taints) = (recorded.clone(), node.taints.to_vec());
    let (mut labels, mut annotations) = (Edits::new(), Edits::new());
    let is_synced = node.annotations.has(keys::LABELS_SYNCED, "true");
    // A synced Node without the annotation was synced by HyperShift, which applies everything on
    // the Machine and keeps no list of it.
    let adopts = is_synced && stored.is_none() && sync == SyncMode::Continuous;
    let syncs = !is_synced || sync == SyncMode::Continuous;
    // The annotation is written even if it lists nothing, because its presence prevents a later
    // adoption.
    let mut writes_record = syncs;
    if syncs {
        let (wanted, invalid): (BTreeMap<_, _>, BTreeMap<_, _>) =
            wanted_labels(machine).partition(|(key, _)| is_label_key(key));
        invalid
            .keys()
            .for_each(|key| warn("InvalidLabel", format!("{key:?} is not a valid label key")));
        for (key, value) in wanted.iter().filter(|(key, value)| !node.labels.has(key, value)) {
            labels.insert(key, Some(value));
            applied.labels.insert((*key).into());
        }
        applied.labels.extend(wanted.keys().filter(|_| adopts).map(|key| Text::from(*key)));
        for key in recorded
            .labels
            .iter()
            .filter(|key| sync == SyncMode::Continuous && !wanted.contains_key(key.as_str()))
        {
            labels.insert(key, None);
            applied.labels.remove(key);
        }
        match wanted_taints(machine) {
            Ok(wanted) => {
                applied.taints.extend(wanted.iter().filter(|_| adopts).map(id));
                apply_taints(&mut taints, wanted, sync, &mut applied.taints);
                annotations.extend((!is_synced).then_some((keys::LABELS_SYNCED, Some("true"))));
            }
            Err(problem) => {
                warn(
                    "InvalidTaints",
                    format!("the annotation {} is invalid: {problem}", keys::NODE_POOL_TAINTS),
                );
                // Adoption happens only once, so it waits until the taints can be adopted too.
                writes_record = !adopts;
            }
        }
    }
    let pool = pool.split_once('/').map_or(pool.as_str(), |(_, name)| name);
    if pool.is_empty() || !is_label_value(pool) {
        warn(
            "InvalidNodePoolName",
            format!("the NodePool's name {pool:?} is not a valid label value"),
        );
    } else if !node.labels.has(keys::NODE_POOL, pool) {
        labels.insert(keys::NODE_POOL, Some(pool));
    }

    let record = json!(applied).to_string();
    if writes_record && (stored.is_none() || applied != recorded) {
        annotations.insert(keys::NODE_POOL_APPLIED, Some(&record));
    }
    let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
    if taints != *node.taints {
        patch["spec"] = json!({"taints": taints});
    } else if labels.is_empty() && annotations.is_empty() {
        return plan;
    }
    plan.then([Change::patch(
        &node.meta,
        patch,
        format!("its labels and taints are synced from Machine {machine_key} of NodePool {pool}"),
    )]);
    plan
}

fn wanted_labels(machine: &Machine) -> impl Iterator<Item = (&str, &str)> {
    let labels = machine.labels.iter().filter_map(|(key, value)| {
        Some((key.strip_prefix(keys::MANAGED_LABEL_PREFIX)?, value.as_str()))
    });
    labels.filter(|(key, _)| *key != keys::NODE_POOL)
}

fn wanted_taints(machine: &Machine) -> Result<Vec<Taint>, String> {
    let Some(json) =
        machine.annotations.get(keys::NODE_POOL_TAINTS).filter(|json| !json.trim().is_empty())
    else {
        return Ok(Vec::new());
    };
    let taints = serde_json::from_str::<Option<Vec<Taint>>>(json)
        .map_err(|error| error.to_string())?
        .unwrap_or_default();
    let is_valid = |taint: &Taint| {
        is_label_key(&taint.key)
            && is_label_value(&taint.value)
            && matches!(taint.effect.as_str(), "NoSchedule" | "PreferNoSchedule" | "NoExecute")
    };
    match taints.iter().position(|taint| !is_valid(taint)) {
        Some(invalid) => Err(format!("taint {} has an invalid key, value or effect", invalid + 1)),
        None => Ok(taints),
    }
}

fn id(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

fn apply_taints(
    taints: &mut Vec<Taint>,
    wanted: Vec<Taint>,
    sync: SyncMode,
    applied: &mut BTreeSet<String>,
) {
    let mut wanted_ids = BTreeSet::new();
    for taint in wanted.into_iter().filter(|taint| wanted_ids.insert(id(taint))) {
        match taints.iter_mut().find(|present| id(present) == id(&taint)) {
            Some(present) if present.value == taint.value => continue,
            Some(present) => present.value = taint.value.clone(),
            None => taints.push(taint.clone()),
        }
        applied.insert(id(&taint));
    }
    if sync == SyncMode::Continuous {
        taints.retain(|taint| wanted_ids.contains(&id(taint)) || !applied.contains(&id(taint)));
        applied.retain(|id| wanted_ids.contains(id));
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::{merged, record};
    use serde_json::Value;

    use super::*;
    use crate::kinds::{MACHINES, NODES};

    fn machine(labels: &[(&str, &str)], taints: &str) -> Value {
        let labels: BTreeMap<_, _> = labels
            .iter()
            .map(|(key, value)| (format!("{}{key}", keys::MANAGED_LABEL_PREFIX), value))
            .collect();
        json!({
            "metadata": {
                "labels": labels,
                "annotations": {keys::NODE_POOL: "clusters/gpu", keys::NODE_POOL_TAINTS: taints},
            },
        })
    }

    /// Returns the patched Node and the Warnings. Asserts that a second pass finds nothing to do.
    fn synced(node: Value, machine: &Value, sync: SyncMode) -> (Value, Vec<&'static str>) {
        let plan_for = |node: &Value| plan(&record(NODES, node), &record(MACHINES, machine), sync);
        let node = merged(node, &json!({"metadata": {"name": "n"}}));
        let plan = plan_for(&node);
        let node = plan.bodies().iter().fold(node, merged);
        assert_eq!(plan_for(&node).summary(), [""; 0]);
        (node, plan.warning_reasons())
    }

    const TAINT: &str = r#"[{"key": "t", "value": "1", "effect": "NoSchedule"}]"#;

    #[test]
    fn what_was_applied_is_recorded_in_a_stored_format() {
        let (node, _) = synced(json!({}), &machine(&[("a.com/k", "v")], TAINT), SyncMode::Once);
        let applied = r#"{"labels":["a.com/k"],"taints":["t:NoSchedule"]}"#;
        assert_eq!(
            node["metadata"]["annotations"],
            json!({keys::LABELS_SYNCED: "true", keys::NODE_POOL_APPLIED: applied})
        );
        assert_eq!(node["metadata"]["labels"], json!({"a.com/k": "v", keys::NODE_POOL: "gpu"}));
        assert_eq!(node["spec"]["taints"], serde_json::from_str::<Value>(TAINT).unwrap());
    }

    #[test]
    fn after_the_first_time_only_the_pool_label_is_kept_right() {
        let node = json!({
            "metadata": {
                "labels": {keys::NODE_POOL: "wrong"},
                "annotations": {keys::LABELS_SYNCED: "true"},
            },
        });
        let (node, _) = synced(node, &machine(&[("k", "v")], TAINT), SyncMode::Once);
        assert_eq!(
            (&node["metadata"]["labels"], &node["spec"]),
            (&json!({keys::NODE_POOL: "gpu"}), &Value::Null)
        );
    }

    #[test]
    fn continuous_sync_removes_only_what_we_put_there() {
        let theirs = json!({"key": "theirs", "effect": "NoSchedule"});
        let node = json!({"metadata": {"labels": {"theirs": "v"}}, "spec": {"taints": [theirs]}});
        let both = json!([theirs, {"key": "t", "effect": "NoExecute"}]).to_string();
        let (node, _) =
            synced(node, &machine(&[("theirs", "v"), ("ours", "v")], &both), SyncMode::Once);
        let (node, _) = synced(node, &machine(&[("ours", "new")], &both), SyncMode::Continuous);
        assert_eq!(node["metadata"]["labels"]["ours"], "new");
        let (node, _) = synced(node, &machine(&[], "null"), SyncMode::Continuous);
        assert_eq!(node["metadata"]["labels"], json!({"theirs": "v", keys::NODE_POOL: "gpu"}));
        let record = &node["metadata"]["annotations"][keys::NODE_POOL_APPLIED];
        assert_eq!(record, r#"{"labels":[],"taints":[]}"#);
        assert_eq!(node["spec"]["taints"], json!([theirs]));
    }

    /// Returns a Node that HyperShift has synced, with a label and a taint that its Machine no
    /// longer has.
    fn synced_by_hypershift() -> Value {
        json!({
            "metadata": {
                "labels": {"k": "v", "former": "v", keys::NODE_POOL: "gpu"},
                "annotations": {keys::LABELS_SYNCED: "true"},
            },
            "spec": {"taints": [
                {"key": "former", "effect": "NoSchedule"},
                {"key": "t", "value": "1", "effect": "NoSchedule"},
            ]},
        })
    }

    #[test]
    fn continuous_sync_adopts_what_hypershift_applied_and_the_machine_still_has() {
        let both = machine(&[("k", "v")], TAINT);
        let (untouched, _) = synced(synced_by_hypershift(), &both, SyncMode::Once);
        assert_eq!(untouched["metadata"]["annotations"], json!({keys::LABELS_SYNCED: "true"}));

        let (unreadable, _) =
            synced(untouched.clone(), &machine(&[("k", "v")], "[{"), SyncMode::Continuous);
        assert_eq!(unreadable, untouched, "the adoption waits for the taints");

        let (adopted, _) = synced(untouched.clone(), &both, SyncMode::Continuous);
        let record = r#"{"labels":["k"],"taints":["t:NoSchedule"]}"#;
        let annotation = json!({"metadata": {"annotations": {keys::NODE_POOL_APPLIED: record}}});
        assert_eq!(adopted, merged(untouched, &annotation));

        let (node, _) = synced(adopted, &machine(&[], "[]"), SyncMode::Continuous);
        assert_eq!(node["metadata"]["labels"], json!({"former": "v", keys::NODE_POOL: "gpu"}));
        assert_eq!(node["spec"]["taints"], json!([{"key": "former", "effect": "NoSchedule"}]));
    }

    #[test]
    fn what_a_node_had_before_our_own_sync_is_not_adopted() {
        let joined = merged(synced_by_hypershift(), &json!({"metadata": {"annotations": null}}));
        let both = machine(&[("k", "v")], TAINT);
        for first in [SyncMode::Once, SyncMode::Continuous] {
            let (node, _) = synced(joined.clone(), &both, first);
            let (node, _) = synced(node, &both, SyncMode::Continuous);
            let (node, _) = synced(node, &machine(&[], "[]"), SyncMode::Continuous);
            assert_eq!(node["metadata"]["labels"], joined["metadata"]["labels"]);
            assert_eq!(node["spec"], joined["spec"]);
        }
    }

    #[test]
    fn a_machine_that_had_nothing_adopts_nothing_later() {
        let empty = machine(&[], "[]");
        let (mut node, _) = synced(synced_by_hypershift(), &empty, SyncMode::Continuous);
        for machine in [machine(&[("k", "v")], TAINT), empty] {
            node = synced(node, &machine, SyncMode::Continuous).0;
        }
        assert_eq!(node["metadata"]["labels"], synced_by_hypershift()["metadata"]["labels"]);
        assert_eq!(node["spec"], synced_by_hypershift()["spec"]);
    }

    #[test]
    fn no_two_taints_have_the_same_key_and_effect() {
        let taint = |value, effect| json!({"key": "t", "value": value, "effect": effect});
        let wanted =
            json!([taint("1", "NoSchedule"), taint("2", "NoSchedule"), taint("3", "NoExecute")])
                .to_string();
        let (node, _) = synced(
            json!({"spec": {"taints": [taint("0", "NoSchedule")]}}),
            &machine(&[], &wanted),
            SyncMode::Once,
        );
        assert_eq!(
            node["spec"]["taints"],
            json!([taint("1", "NoSchedule"), taint("3", "NoExecute")])
        );
    }

    #[test]
    fn unreadable_taints_hold_up_neither_the_labels_nor_a_later_sync() {
        for taints in ["[{", r#"[{"key": "t", "effect": "Never"}]"#] {
            let (node, warnings) =
                synced(json!({}), &machine(&[("k", "v"), ("-k", "v")], taints), SyncMode::Once);
            assert_eq!(warnings, ["InvalidLabel", "InvalidTaints"]);
            assert_eq!(node["metadata"]["labels"], json!({"k": "v", keys::NODE_POOL: "gpu"}));
            assert_eq!(node["metadata"]["annotations"][keys::LABELS_SYNCED], Value::Null);
        }
        let (tainted, _) = synced(json!({}), &machine(&[], TAINT), SyncMode::Continuous);
        assert_eq!(synced(tainted.clone(), &machine(&[], "[{"), SyncMode::Continuous).0, tainted);
    }

    #[test]
    fn a_machine_that_is_incomplete_or_not_the_nodes_labels_nothing() {
        let pool = |name: Value| json!({"metadata": {"annotations": {keys::NODE_POOL: name}}});
        for (patch, warnings) in [
            (pool(Value::Null), &[][..]),
            (pool(json!(format!("ns/{}", "x".repeat(64)))), &["InvalidNodePoolName"]),
            (json!({"status": {"nodeRef": {"name": "other"}}}), &["MachineOfAnotherNode"]),
        ] {
            let (node, reasons) =
                synced(json!({}), &merged(machine(&[], ""), &patch), SyncMode::Once);
            assert_eq!(
                (&node["metadata"]["labels"][keys::NODE_POOL], &reasons[..]),
                (&Value::Null, warnings)
            );
        }
    }
}
