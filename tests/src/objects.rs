//! Small objects to create. Each builder takes a merge patch for whatever else a test wants.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// The taint of a node that waits for the cloud.
pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// The pointer to a pod's group.
pub const GROUP_OF_POD: &str = "/metadata/annotations/scheduling.k8s.io~1group-name";
/// The pointer to a Node's NodePool.
pub const POOL_OF_NODE: &str = "/metadata/labels/hypershift.openshift.io~1nodePool";

/// `object` with a JSON merge patch applied.
pub fn merged(object: Value, patch: Value) -> Value {
    controllers_framework::testing::merged(object, &patch)
}

/// A patch that sets labels.
pub fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

/// A patch that sets annotations.
pub fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// A patch that makes a stored object the controlling owner.
pub fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference = json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name,
        "uid": uid,
        "controller": true,
    });
    json!({"metadata": {"ownerReferences": [reference], "labels": {"app": name}}})
}

/// An object's name.
pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The name of the PodGroup that a stored object would own.
pub fn group_of(owner: &Value) -> String {
    format!("podgroup-{}", owner["metadata"]["uid"].as_str().unwrap_or_default())
}

/// The keys of a Node's taints, sorted.
pub fn taint_keys(node: &Value) -> Vec<&str> {
    let mut keys: Vec<_> = node["spec"]["taints"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|taint| taint["key"].as_str())
        .collect();
    keys.sort_unstable();
    keys
}

/// A Node's status, with `Ready` as `True`, `False` or `Unknown`.
pub fn readiness(status: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    json!({
        "conditions": [{
            "type": "Ready",
            "status": status,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        }],
    })
}

/// A Node that is Ready.
pub fn node(name: &str, patch: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
    merged(json!({"kind": "Node", "metadata": metadata, "status": readiness("True")}), patch)
}

/// A Node in a rack of [`label_discovery`].
pub fn racked_node(name: &str, spine: &str, rack: &str) -> Value {
    node(name, labelled(json!({"example.com/spine": spine, "example.com/rack": rack})))
}

/// A Node that waits for the cloud.
pub fn uninitialized_node(name: &str, patch: Value) -> Value {
    let taint = json!({"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"});
    merged(node(name, json!({"spec": {"taints": [taint]}})), patch)
}

/// A Node in an edge pool.
pub fn edge_node(name: &str, pool: &str) -> Value {
    node(name, labelled(json!({"apps.openyurt.io/nodepool": pool})))
}

/// A patch that makes a Node unreachable since an hour ago.
pub fn unreachable() -> Value {
    let since = Timestamp::now() - SignedDuration::from_hours(1);
    json!({
        "spec": {
            "taints": [{
                "key": "node.kubernetes.io/unreachable",
                "effect": "NoExecute",
                "timeAdded": format!("{since:.0}"),
            }],
        },
    })
}

/// A patch that makes a Node name a Machine.
pub fn of_machine(name: &str) -> Value {
    annotated(
        json!({"cluster.x-k8s.io/cluster-namespace": "default", "cluster.x-k8s.io/machine": name}),
    )
}

/// A Machine of a NodePool.
pub fn machine(name: &str, pool: &str, patch: Value) -> Value {
    let infrastructure =
        json!({"apiGroup": "infrastructure.example.com", "kind": "Box", "name": name});
    let spec = json!({
        "clusterName": "c",
        "bootstrap": {"dataSecretName": "s"},
        "infrastructureRef": infrastructure,
    });
    let metadata = json!({
        "name": name,
        "annotations": {"hypershift.openshift.io/nodePool": format!("clusters/{pool}")},
    });
    merged(json!({"kind": "Machine", "metadata": metadata, "spec": spec}), patch)
}

/// The containers of a pod that asks for half a CPU and some GPUs.
pub fn containers(gpus: u32) -> Value {
    let limits = if gpus > 0 { json!({"nvidia.com/gpu": gpus}) } else { json!({}) };
    json!([{
        "name": "main",
        "image": "example.com/app",
        "resources": {"requests": {"cpu": "500m"}, "limits": limits},
    }])
}

/// A pod for Volcano's scheduler.
pub fn pod(name: &str, patch: Value) -> Value {
    merged(
        json!({
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {"schedulerName": "volcano", "containers": containers(0)},
        }),
        patch,
    )
}

/// A RuntimeClass whose pods have this overhead.
pub fn runtime_class(name: &str, overhead: &Value) -> Value {
    json!({"kind": "RuntimeClass", "metadata": {"name": name}, "handler": "h", "overhead": {"podFixed": overhead}})
}

/// Tolerations of a node that is down, for some seconds or for ever.
pub fn outage_tolerations(seconds: Option<u32>) -> Value {
    let toleration = |key| {
        merged(
            json!({"key": key, "operator": "Exists", "effect": "NoExecute"}),
            json!({"tolerationSeconds": seconds}),
        )
    };
    json!(["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(toleration))
}

/// A pod on a node, which it leaves a second after that goes down. `autonomy` may be empty.
pub fn edge_pod(name: &str, node: &str, autonomy: &str) -> Value {
    let spec = json!({
        "schedulerName": null,
        "nodeName": node,
        "tolerations": outage_tolerations(Some(1)),
    });
    let annotations =
        json!({"apps.openyurt.io/autonomy": (!autonomy.is_empty()).then_some(autonomy)});
    pod(name, json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

/// A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job of such pods, which is one gang.
pub fn workload(kind: &str, name: &str, size: u32, patch: Value) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": pod("", json!({}))["spec"]});
    let selector = json!({"matchLabels": {"app": name}});
    let spec = match kind {
        "Job" => {
            json!({
                "parallelism": size,
                "template": merged(template, json!({"spec": {"restartPolicy": "Never"}})),
            })
        }
        "DaemonSet" => json!({"selector": selector, "template": template}),
        _ => json!({"replicas": size, "selector": selector, "template": template}),
    };
    let annotations = json!({"scheduling.volcano.sh/group-min-member": size.to_string()});
    merged(
        json!({"kind": kind, "metadata": {"name": name, "annotations": annotations}, "spec": spec}),
        patch,
    )
}

/// The status of a Job that has failed.
pub fn job_failure() -> Value {
    let conditions =
        ["FailureTarget", "Failed"].map(|name| json!({"type": name, "status": "True"}));
    json!({"startTime": format!("{:.0}", Timestamp::now()), "conditions": conditions})
}

/// An owner of a kind that the manager does not read, for [`owned_by`] and [`group_of`].
pub fn workflow(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Workflow", "metadata": {"name": name, "uid": name}})
}

/// The PodGroup of a stored owner, with nothing in its spec.
pub fn pod_group(owner: &Value, patch: Value) -> Value {
    let group = json!({"kind": "PodGroup", "metadata": {"name": group_of(owner)}, "spec": {}});
    merged(merged(group, owned_by(owner)), patch)
}

/// A HyperNode whose members are of one kind, and selected by name.
pub fn hypernode(name: &str, tier: u32, members: &[&str]) -> Value {
    let kind = if tier == 1 { "Node" } else { "HyperNode" };
    let members: Vec<_> = members
        .iter()
        .map(|name| json!({"type": kind, "selector": {"exactMatch": {"name": name}}}))
        .collect();
    json!({
        "kind": "HyperNode",
        "metadata": {"name": name},
        "spec": {"tier": tier, "members": members},
    })
}

/// An entry of the discovery configuration for label keys, top first.
pub fn label_source(keys: &[&str]) -> Value {
    let levels: Vec<_> = keys
        .iter()
        .chain(&["kubernetes.io/hostname"])
        .map(|key| json!({"nodeLabel": key}))
        .collect();
    json!({"source": "label", "enabled": true, "config": {"networkTopologyTypes": {"gpu": levels}}})
}

/// The ConfigMap `discovery`, with one entry.
pub fn discovery(entry: Value) -> Value {
    let text = json!({"networkTopologyDiscovery": [entry]}).to_string();
    json!({
        "kind": "ConfigMap",
        "metadata": {"name": "discovery"},
        "data": {"volcano-controller.conf": text},
    })
}

/// The same for the spines and racks of [`racked_node`].
pub fn label_discovery() -> Value {
    discovery(label_source(&["example.com/spine", "example.com/rack"]))
}
