//! Runs Volcano's scheduler on this manager's objects, with none of Volcano's controllers running.

use http::Method;

use super::*;

const CONFIGURATION: &str = "
actions: enqueue, allocate, backfill
tiers:
  - plugins: [{name: priority}, {name: gang}]
  - plugins: [{name: predicates}, {name: proportion}, {name: network-topology-aware}]
";

fn any_shape_crd(group: &str, version: &str, kind: &str, plural: &str) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// Starts the scheduler, and creates the objects that it needs from other components.
fn start_scheduler(program: &Path, cluster: &ControlPlane) -> Result<Process> {
    let kube = &cluster.kube;
    kube.create_all([
        any_shape_crd("scheduling.volcano.sh", "v1beta1", "Queue", "queues"),
        any_shape_crd("nodeinfo.volcano.sh", "v1alpha1", "Numatopology", "numatopologies"),
    ])?;
    // No queue controller runs here, so the test opens the queue itself.
    let queue = json!({
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "Queue",
        "metadata": {"name": "default"},
        "spec": {"weight": 1},
        "status": {"state": "Open"},
    });
    eventually("the CRD", || {
        kube.send(Method::POST, "/apis/scheduling.volcano.sh/v1beta1/queues", &queue)
    })?;
    let mut command = Command::new(program);
    command.env_clear().env("DEBUG_SOCKET_DIR", cluster.files.path("sockets"));
    command.args(["--leader-elect=false", "--cache-dumper=false", "--schedule-period=200ms"]);
    command.args(["--scheduler-conf", &cluster.files.write("scheduler.conf", CONFIGURATION)?]);
    Process::start(command.args(["--kubeconfig", &cluster.kubeconfig(User::Rival)?]))
}

/// Returns a Node with room for one pod of a gang. The first letter of its name is its rack.
fn gpu_node(name: &str) -> Value {
    let room = json!({"cpu": "8", "memory": "8Gi", "pods": "10", "nvidia.com/gpu": "8"});
    let status = json!({"status": {"capacity": room, "allocatable": room}});
    merged(racked_node(name, "s", &name[..1]), status)
}

fn create_gang(kube: &Kube, name: &str, size: u32, annotations: &Value) -> Result<()> {
    let template =
        json!({"metadata": {"annotations": annotations}, "spec": {"containers": containers(8)}});
    kube.create(workload("Deployment", name, size, json!({"spec": {"template": template}})))
        .map(drop)
}

fn pods_of(kube: &Kube, gang: &str) -> Result<Vec<Value>> {
    let mut pods = kube.list("Pod")?;
    pods.retain(|pod| pod["metadata"]["labels"]["app"] == gang);
    Ok(pods)
}

/// Returns the rack of each bound pod of a gang, such as `"aab"`.
fn racks_of(kube: &Kube, gang: &str) -> Result<String> {
    let rack = |pod: &Value| pod["spec"]["nodeName"].as_str()?.chars().next();
    let mut racks: Vec<_> = pods_of(kube, gang)?.iter().filter_map(rack).collect();
    racks.sort_unstable();
    Ok(racks.into_iter().collect())
}

fn wait_for_racks(kube: &Kube, gang: &str, expected: &str) -> Result<()> {
    eventually(&format!("{gang} to be bound"), || {
        let racks = racks_of(kube, gang)?;
        ensure!(
            racks == expected,
            "it is on {racks:?}, and the groups are {}",
            json!(kube.list("PodGroup")?)
        );
        Ok(())
    })
}

fn stays_unbound(kube: &Kube, gang: &str) -> Result<()> {
    eventually("the scheduler's verdict", || {
        let pods = pods_of(kube, gang)?;
        let group =
            pods.first().and_then(|pod| pod.pointer(GROUP_OF_POD)?.as_str()).context("no group")?;
        kube.check("PodGroup", group, "/status/conditions/0/type", "Unschedulable")
    })?;
    holds_for(4, "no pod is bound", || {
        racks_of(kube, gang)?.is_empty().then_some(()).context("one is")
    })
}

#[test]
#[cfg_attr(not(VOLCANO_SCHEDULER), ignore = "needs VOLCANO_SCHEDULER")]
fn the_scheduler_binds_gangs_whole_and_within_the_leaves_that_we_discover() -> Result<()> {
    let program = upstream("VOLCANO_SCHEDULER")?;
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    kube.create_all(["a1", "a2", "b1", "b2", "b3", "c1"].map(gpu_node))?;
    kube.create(under_volcanos_name(label_discovery()))?;
    let _kubernetes = cluster.start_controllers("deployment,replicaset", &[])?;
    let (_scheduler, ours) = (start_scheduler(&program, &cluster)?, start_ours(&cluster, &[])?);

    create_gang(kube, "seven", 7, &json!({}))?;
    stays_unbound(kube, "seven")?;
    kube.create(gpu_node("c2"))?;
    wait_for_racks(kube, "seven", "aabbbcc")?;
    for kind in ["Deployment", "ReplicaSet", "Pod", "PodGroup"] {
        kube.delete(kind, "")?;
    }

    let one_leaf = json!({"volcano.sh/network-topology-mode": "hard", "volcano.sh/network-topology-highest-tier": "1"});
    tree::wait_for_shape(kube, "((a1 a2) (b1 b2 b3) (c1 c2))")?;
    create_gang(kube, "three", 3, &one_leaf)?;
    wait_for_racks(kube, "three", "bbb")?;
    // Four Nodes are free, but no leaf HyperNode has all four until two of them are moved.
    create_gang(kube, "four", 4, &one_leaf)?;
    stays_unbound(kube, "four")?;
    for name in ["c1", "c2"] {
        kube.patch("Node", name, labelled(json!({"example.com/rack": "a"})))?;
    }
    wait_for_racks(kube, "four", "aacc")?;

    // The scheduler also writes to PodGroups. Neither side may undo the other's writes.
    ours.settle()?;
    cluster.forget_requests()?;
    holds_for(2, "no group is written", || {
        let writes = cluster.writes()?;
        ensure!(!writes.iter().any(|write| write.starts_with("patch podgroups")), "{writes:?}");
        Ok(())
    })
}
