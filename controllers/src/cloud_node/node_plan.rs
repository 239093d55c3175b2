//! The decisions of `cloud-node`.

use std::collections::BTreeMap;

use serde_json::json;
use shared_informers::records::Node;

use super::{
    UNINITIALIZED, addresses,
    provider::{Instance, REGION_LABEL},
};
use crate::{Change, Plan, taints};

/// Instance type, zone and region, each under its present and its old key.
const STANDARD_LABELS: [[&str; 2]; 3] = [
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"],
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
    [REGION_LABEL, "failure-domain.beta.kubernetes.io/region"],
];

/// An error says why the Node must stay tainted.
pub(super) fn initialize(node: &Node, instance: &Instance) -> Result<Plan, String> {
    let mut plan = Plan::default();
    // First, so that no pod starts on a node without addresses.
    plan.then(set_addresses(node, instance)?);

    let others = instance
        .labels
        .iter()
        .filter(|(key, _)| node.labels.get(key).is_none() && !is_reserved(key));
    let mut labels: BTreeMap<_, _> = others.map(|(key, value)| (key.as_str(), value)).collect();
    for (keys, value) in
        STANDARD_LABELS.into_iter().zip([&instance.instance_type, &instance.zone, &instance.region])
    {
        labels.extend(value.iter().flat_map(|value| keys.map(|key| (key, value))));
    }
    let mut patch = json!({
        "metadata": {"labels": labels},
        "spec": {"taints": taints::without(node, UNINITIALIZED)},
    });
    if node.provider_id.is_none() {
        patch["spec"]["providerID"] = json!(instance.provider_id);
    }
    let reason = format!("initialised from {}", instance.provider_id);
    plan.then([Change::patch(&node.meta, patch, reason).announced_as("Synced")]);
    Ok(plan)
}

pub(super) fn set_addresses(node: &Node, instance: &Instance) -> Result<Option<Change>, String> {
    Ok(addresses::wanted(node, &instance.addresses)?.map(|addresses| {
        let listed: Vec<_> = addresses.iter().map(|address| address.address.as_str()).collect();
        let reason = format!("its addresses are {}", listed.join(", "));
        Change::patch_status(&node.meta, json!({"status": {"addresses": addresses}}), reason)
    }))
}

/// Adds the present form of a label of which a Node has only the old one.
pub(super) fn modernize_labels(node: &Node) -> Option<Change> {
    let missing =
        STANDARD_LABELS.into_iter().filter(|[present, _]| node.labels.get(present).is_none());
    let labels: BTreeMap<_, _> =
        missing.filter_map(|[present, old]| Some((present, node.labels.get(old)?))).collect();
    (!labels.is_empty()).then(|| {
        Change::patch(
            &node.meta,
            json!({"metadata": {"labels": labels}}),
            "it has only the old form of a label",
        )
    })
}

fn is_reserved(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    ["kubernetes.io", "k8s.io"].iter().any(|reserved| {
        domain.strip_suffix(reserved).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    })
}

#[cfg(test)]
mod tests {
    use shared_informers::records::{Address, NODES};

    use super::*;
    use crate::framework::testing::record;

    #[test]
    fn addresses_come_first_and_the_rest_is_one_write() {
        let taint = |key| json!({"key": key, "effect": "NoSchedule"});
        let node = json!({
            "metadata": {"labels": {"a.com/taken": "mine"}},
            "spec": {"taints": [taint(UNINITIALIZED), taint("other")]},
        });
        let labels =
            ["a.com/taken", "a.com/free", "notk8s.io/x", "k8s.io/x", "node-role.kubernetes.io/x"];
        let instance = Instance {
            provider_id: "p://1".into(),
            zone: Some("z".into()),
            addresses: vec![Address::new("InternalIP", "192.0.2.1")],
            labels: labels.map(|key| (key.into(), "v".into())).into(),
            ..Instance::default()
        };
        let plan = initialize(&record(NODES, &node), &instance).unwrap();
        let [zone, old_zone] = STANDARD_LABELS[1];
        let rest = json!({
            "metadata": {
                "labels": {"a.com/free": "v", "notk8s.io/x": "v", zone: "z", old_zone: "z"},
            },
            "spec": {"providerID": "p://1", "taints": [taint("other")]},
        });
        assert_eq!(plan.bodies(), [json!({"status": {"addresses": instance.addresses}}), rest]);
        assert_eq!(plan.stages.len(), 2);
    }

    #[test]
    fn only_a_missing_new_label_is_added() {
        let [[kind, old_kind], [zone, old_zone], _] = STANDARD_LABELS;
        let node = record(
            NODES,
            &json!({"metadata": {"labels": {old_kind: "m", old_zone: "old", zone: "new"}}}),
        );
        assert_eq!(
            modernize_labels(&node).unwrap().body(),
            json!({"metadata": {"labels": {kind: "m"}}})
        );
    }
}
