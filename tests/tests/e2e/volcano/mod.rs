//! Tests against Volcano's real programs. Each test is ignored unless an environment variable gives
//! the path of the program that it needs.

mod chart;
mod comparison;
mod installation;
mod job_comparison;
mod job_switch;
mod scheduler;
mod suites;
mod switch;

use std::{path::Path, process::Command};

use tests::Process;

use crate::support::*;

const CONTROLLER_MANAGER: &str = "VOLCANO_CONTROLLER_MANAGER";
const CONFIG_MAP: &str = "vc-controller-configmap";

fn start_theirs(program: &Path, cluster: &ControlPlane) -> Result<Process> {
    let mut command = Command::new(program);
    command.env_clear().envs([("KUBE_POD_NAMESPACE", "default"), ("HELM_RELEASE_NAME", "vc")]);
    command.args(["--controllers=pg-controller,hyperNode-controller", "--leader-elect=false"]);
    Process::start(command.args(["--kubeconfig", &cluster.kubeconfig(User::Rival)?]))
}

fn start_ours(cluster: &ControlPlane, flags: &[&str]) -> Result<Manager> {
    let config_map = format!("--hypernode-configmap=default/{CONFIG_MAP}");
    Manager::start(cluster, &[&["--controllers=podgroup,hypernode", &config_map], flags].concat())
}

fn under_volcanos_name(config_map: Value) -> Value {
    merged(config_map, json!({"metadata": {"name": CONFIG_MAP}}))
}

/// Creates a pod for each kind of owner and one without an owner, using every annotation that
/// affects a PodGroup.
fn create_pods(kube: &Kube) -> Result<()> {
    let inherited = annotated(json!({"volcano.sh/sla-waiting-time": "1h"}));
    let hints = json!({
        "scheduling.volcano.sh/queue-name": "research",
        "volcano.sh/preemptable": "true",
        "volcano.sh/jdb-max-unavailable": "1",
        "volcano.sh/network-topology-mode": "Soft", "volcano.sh/network-topology-highest-tier": "2",
    });
    let spec = json!({
        "containers": containers(8),
        "initContainers": [{
            "name": "init",
            "image": "x",
            "resources": {"limits": {"memory": "1Gi"}},
        }],
        "priorityClassName": "system-node-critical",
    });
    let details = json!({
        "metadata": {"annotations": hints, "labels": {"volcano.sh/cooldown-time": "1m"}},
        "spec": spec,
    });
    for kind in ["ReplicaSet", "StatefulSet", "Job", "DaemonSet"] {
        let owner = kube.create(workload(kind, &kind.to_lowercase(), 3, inherited.clone()))?;
        kube.create(pod(name_of(&owner), merged(owned_by(&owner), details.clone())))?;
    }
    kube.create(pod("bare", json!({}))).map(drop)
}

fn wait_until_settled(kube: &Kube, hypernodes: usize) -> Result<()> {
    eventually("every group and HyperNode", || {
        let pods = kube.list("Pod")?;
        ensure!(pods.iter().all(|pod| pod.pointer(GROUP_OF_POD).is_some()), "a pod has no group");
        let all = kube.list("HyperNode")?;
        ensure!(all.len() == hypernodes, "the HyperNodes are {:?}", tree::names(kube)?);
        ensure!(all.iter().all(|one| one["status"]["nodeCount"].is_number()), "one has no count");
        Ok(())
    })
}
