//! Puts Nodes, ReplicaSets and pods into a cluster.

use std::ops::Range;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use shared_informers::{Owner, Scope, records::REPLICA_SETS};
use tests::{BATCH_KINDS, ControlPlane, Kube, batch, objects::*, runtime};

use crate::{bench::ARENA, full_size::*};

/// The namespace and name of the ConfigMap from which Volcano reads its discovery settings.
pub const DISCOVERY: [&str; 2] = ["volcano-system", "volcano-controller-configmap"];
pub const INVENTORY: &str = "inventory";
pub const PODS_PER_OWNER: u32 = 10;
const NAMESPACES: u32 = 100;

/// A control plane with namespaces, a discovery configuration and an inventory.
pub fn prepared_cluster(nodes: u32) -> Result<ControlPlane> {
    let cluster = ControlPlane::start()?;
    let [namespace, name] = DISCOVERY;
    let namespaces = (0..NAMESPACES).map(namespace_of).chain([namespace, ARENA].map(Into::into));
    let kube = &cluster.kube;
    kube.create_all(
        namespaces.map(|name| json!({"kind": "Namespace", "metadata": {"name": name}})),
    )?;
    kube.create(merged(
        label_discovery(),
        json!({"metadata": {"namespace": namespace, "name": name}}),
    ))?;
    cluster.install_crds(&BATCH_KINDS)?;
    // Volcano's scheduler creates these two when it starts.
    kube.create(batch::object("Queue", "root", json!({"weight": 1})))?;
    kube.create(batch::object("Queue", "default", json!({"weight": 1, "parent": "root"})))?;
    let instance = |number| json!({"name": node_name(number), "addresses": addresses(number)});
    let inventory = json!({"instances": Vec::from_iter((0..nodes).map(instance))});
    cluster.files.write(INVENTORY, inventory.to_string())?;
    Ok(cluster)
}

pub fn with_full_size_objects(kube: &Kube, nodes: u32, pods: u32) -> Result<()> {
    create(kube, "Nodes", (0..nodes).map(full_node))?;
    create(kube, "Leases", (0..nodes).map(lease))?;
    with_pods(kube, 0..pods, nodes, full_pod)?;
    let size = |kind, name: &str| kube.get(kind, name).map(|object| object.to_string().len());
    let (node, pod) = (size("Node", &node_name(0))?, size("Pod", &pod_name(0))?);
    println!("A Node is {node} bytes of JSON, and a pod {pod}");
    Ok(())
}

/// Creates pods with their ReplicaSets. `finish` gets each pod and its owner's number.
pub fn with_pods(
    kube: &Kube,
    pods: Range<u32>,
    nodes: u32,
    finish: fn(Value, u32) -> Value,
) -> Result<()> {
    let replica_set = |number| {
        let place = json!({"metadata": {"namespace": namespace_of(number)}});
        workload("ReplicaSet", &owner_name(number), PODS_PER_OWNER, place)
    };
    let owners = pods.start.div_ceil(PODS_PER_OWNER)..pods.end.div_ceil(PODS_PER_OWNER);
    create(kube, "ReplicaSets", owners.map(replica_set))?;
    let mut owners = runtime().block_on(kube.api().list_live(REPLICA_SETS, &Scope::All, ""))?;
    owners.sort_by(|a, b| a.meta.name().cmp(b.meta.name()));
    owners.get(((pods.end - 1) / PODS_PER_OWNER) as usize).context("a ReplicaSet is missing")?;

    let pod = |number: u32| {
        let application = number / PODS_PER_OWNER;
        let (owner, name) = (&owners[application as usize].meta, pod_name(number));
        let details = json!({
            "metadata": {
                "namespace": owner.key.namespace,
                "labels": {"app": owner.name()},
                "ownerReferences": [Owner::controlling(owner)],
            },
            "spec": {
                "schedulerName": if application.is_multiple_of(4) { "volcano" } else { "default-scheduler" },
                "nodeName": node_name(number % nodes),
            },
        });
        finish(pod(name.rsplit('/').next().unwrap_or_default(), details), application)
    };
    create(kube, "pods", pods.map(pod))
}

pub fn lease(number: u32) -> Value {
    let name = node_name(number);
    json!({
        "kind": "Lease",
        "metadata": {"namespace": "kube-node-lease", "name": name},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40},
    })
}

/// Returns `namespace/name`.
pub fn pod_name(number: u32) -> String {
    let owner = number / PODS_PER_OWNER;
    format!("{}/{}-{:05}", namespace_of(owner), owner_name(owner), number % PODS_PER_OWNER)
}

/// The name is as long as one that a Deployment generates, and sorts by its number.
fn owner_name(number: u32) -> String {
    format!("application-{number:010}")
}

pub fn namespace_of(owner: u32) -> String {
    format!("team-{}", owner % NAMESPACES)
}

fn create(kube: &Kube, what: &str, objects: impl ExactSizeIterator<Item = Value>) -> Result<()> {
    let total = objects.len();
    kube.create_all(objects.zip(1..).map(|(object, count)| {
        if count % 5000 == 0 || count == total {
            println!("Creating {what}: {count} of {total}");
        }
        object
    }))
}
