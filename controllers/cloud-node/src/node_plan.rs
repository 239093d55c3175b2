//! The decisions of `cloud-node`.

use controllers_framework::{Change, Plan, taints};
use serde_json::json;
use shared_informers::records::Node;

use super::{
    UNINITIALIZED, account, addresses, labels,
    provider::{Instance, Lookup},
};

/// The settings from the provider and the flags that affect these decisions.
#[derive(Clone, Copy, Default)]
pub(super) struct Rules {
    pub(super) follows_labels: bool,
    pub(super) allows_unknown_node_ip: bool,
}

/// Returns the writes that initialise a Node, or the reason why the Node must stay tainted.
pub(super) fn initialize(node: &Node, instance: &Instance, rules: Rules) -> Result<Plan, String> {
    let mut plan = Plan::default();
    // The addresses are written first, so that no pod starts on a node without addresses.
    plan.then(set_addresses(node, instance, rules)?);

    let metadata = if rules.follows_labels {
        labels::follow(node, instance, true, &mut plan).unwrap_or(json!({}))
    } else {
        json!({"labels": labels::initial(node, instance)})
    };
    let mut patch =
        json!({"metadata": metadata, "spec": {"taints": taints::without(node, UNINITIALIZED)}});
    if node.provider_id.is_none() {
        patch["spec"]["providerID"] = json!(instance.provider_id);
    }
    let reason = format!("initialised from {}", instance.provider_id);
    plan.then([Change::patch(&node.meta, patch, reason).announced_as("Synced")]);
    Ok(plan)
}

/// Brings an initialised Node up to date.
pub(super) fn refresh(node: &Node, lookup: &Lookup, rules: Rules) -> Plan {
    let mut plan = Plan::default();
    account::warn_if_missed(node, lookup, &mut plan);
    // A stopped instance lacks its public address only until it starts, so its addresses are not
    // refreshed.
    if let Lookup::Running(instance) = lookup {
        match set_addresses(node, instance, rules) {
            Ok(change) => plan.then(change),
            Err(problem) => plan.warn(&node.meta, "AddressesNotRefreshed", problem),
        }
    }
    if rules.follows_labels
        && let Ok(instance) = lookup.instance()
        && let Some(metadata) = labels::follow(node, instance, false, &mut plan)
    {
        let reason = format!("its labels are synced with the inventory: {}", metadata["labels"]);
        plan.then([Change::patch(&node.meta, json!({"metadata": metadata}), reason)]);
    }
    plan
}

/// Warns if the provider has another ID for the Node's name.
pub(super) fn check_provider_id(node: &Node, listed: Option<String>, plan: &mut Plan) {
    if let Some((id, listed)) = node.provider_id.as_ref().zip(listed)
        && *id != listed.as_str()
    {
        let message = format!(
            "its providerID is {id}, but the inventory has {listed} for its name. Kubernetes does \
             not let a providerID change, so correct the entry or register the Node again"
        );
        plan.warn(&node.meta, "ProviderIDMismatch", message);
    }
}

fn set_addresses(node: &Node, instance: &Instance, rules: Rules) -> Result<Option<Change>, String> {
    Ok(addresses::wanted(node, instance, rules.allows_unknown_node_ip)?.map(|addresses| {
        let listed: Vec<_> = addresses.iter().map(|address| address.address.as_str()).collect();
        let reason = format!("its addresses are {}", listed.join(", "));
        Change::patch_status(&node.meta, json!({"status": {"addresses": addresses}}), reason)
    }))
}

/// Adds the current key of each standard label for which the Node has only the deprecated key.
pub(super) fn modernize_labels(node: &Node) -> Option<Change> {
    let labels = labels::modernized(node);
    (!labels.is_empty()).then(|| {
        Change::patch(
            &node.meta,
            json!({"metadata": {"labels": labels}}),
            "it has a standard label only under its deprecated key",
        )
    })
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::record;
    use shared_informers::records::Address;

    use super::*;
    use crate::kinds::NODES;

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
        let plan = initialize(&record(NODES, &node), &instance, Rules::default()).unwrap();
        let [zone, old_zone] =
            ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
        let rest = json!({
            "metadata": {
                "labels": {"a.com/free": "v", "notk8s.io/x": "v", zone: "z", old_zone: "z"},
            },
            "spec": {"providerID": "p://1", "taints": [taint("other")]},
        });
        assert_eq!(plan.bodies(), [json!({"status": {"addresses": instance.addresses}}), rest]);
        assert_eq!(plan.stages().len(), 2);
    }
}
