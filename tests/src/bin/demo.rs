//! `cargo demo`: the controllers at work on a real API server.

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::{Value, json};
use tests::{
    BATCH_KINDS, ControlPlane, EVICTION_CONTROLLERS, EVICTION_FLAGS, Kube, Kubelets, Manager,
    PodRunner, User, batch, eventually, manager_command, objects::*,
};

const INVENTORY: &str = "\
instances:
  - name: metal-1
    instanceType: r650
    zone: hall-a
    region: berlin
    addresses: [{type: InternalIP, address: 192.0.2.10}]
";
const GPU_NODES: u32 = 8;
const EDGE_NODES: [&str; 3] = ["shop-1", "shop-2", "shop-3"];

/// Starts a local control plane and the manager, and shows what each controller does
#[derive(Parser)]
#[command(name = "cargo demo")]
struct Flags {
    /// Stay up afterwards, and print a kubeconfig to explore with
    #[arg(long)]
    keep: bool,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    println!("Starting etcd, kube-apiserver and kube-controller-manager on loopback");
    let cluster = ControlPlane::start()?;
    cluster.install_crds(&BATCH_KINDS)?;
    let _kubernetes = cluster.start_controllers(
        &format!("deployment,replicaset,garbagecollector,{EVICTION_CONTROLLERS}"),
        EVICTION_FLAGS,
    )?;
    let inventory = cluster.files.write("inventory.yaml", INVENTORY)?;
    let (kube, kubelets) = (&cluster.kube, Kubelets::new(&cluster.kube));
    kube.create(batch::object("Queue", "default", json!({})))?;
    kube.patch_status("Queue", "default", json!({"state": "Open"}))?;
    plan(&cluster)?;

    let mut command = Manager::command(&cluster, User::Manager)?;
    command.args([
        "--controllers=*,volcano",
        "--cloud-provider=static",
        "--cloud-config",
        &inventory,
        "--node-alive-timeout=4s",
    ]);
    let mut manager = Manager::start_with_webhooks(&cluster, &mut command)?;

    podgroup(kube)?;
    hypernode(&cluster, &kubelets)?;
    explain(&cluster)?;
    volcano_job(kube)?;
    cloud_node(kube, &kubelets)?;
    nodepool_label(kube)?;
    pool_coordinator(kube, &kubelets)?;
    println!(
        "\nAll did their work, with {} changes in all.",
        manager.metric("controller_manager_changes_total", &[])?
    );
    manager.quiet = true;

    if flags.keep {
        println!("\n  export KUBECONFIG={}", cluster.kubeconfig(User::Admin)?);
        println!("  kubectl get hypernodes,podgroups,jobs.batch.volcano.sh,nodes,pods");
        println!("  curl http://{}/metrics\n\nPress Ctrl-C to stop.", manager.address);
        loop {
            std::thread::park();
        }
    }
    manager.stop("TERM")
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Runs a command of the binary as a user would, and checks its exit code.
fn show(cluster: &ControlPlane, arguments: &str, code: i32) -> Result<String> {
    let mut command = manager_command()?;
    let ended = command
        .env("KUBECONFIG", cluster.kubeconfig(User::Admin)?)
        .args(arguments.split(' '))
        .output()?;
    let (text, errors) = (String::from_utf8(ended.stdout)?, String::from_utf8(ended.stderr)?);
    println!("  $ controller-manager {arguments}");
    text.lines().for_each(|line| println!("{}", format!("  {line}").trim_end()));
    ensure!(ended.status.code() == Some(code), "it ended with {}: {errors}", ended.status);
    Ok(text)
}

fn plan(cluster: &ControlPlane) -> Result<()> {
    println!(
        "\nplan: a Deployment asks for a gang of 4 pods with 8 GPUs each, and no manager runs yet"
    );
    let in_one_rack = annotated(json!({
        "volcano.sh/network-topology-mode": "hard",
        "volcano.sh/network-topology-highest-tier": "1",
    }));
    let template = merged(in_one_rack, json!({"spec": {"containers": containers(8)}}));
    let spec = json!({"strategy": {"type": "Recreate"}, "template": template});
    cluster.kube.create(workload("Deployment", "train", 4, json!({"spec": spec})))?;
    eventually("its pods", || {
        (cluster.kube.list("Pod")?.len() == 4).then_some(()).context("some are missing")
    })?;
    show(cluster, "plan --controllers=podgroup --min-age=0", 2).map(drop)
}

fn hypernode(cluster: &ControlPlane, kubelets: &Kubelets) -> Result<()> {
    println!("\nhypernode: {GPU_NODES} GPU nodes carry spine and rack labels");
    for number in 0..GPU_NODES {
        let name = format!("gpu-{}", number + 1);
        let (spine, rack) =
            (["east", "west"][number as usize / 6], format!("rack-{}", number / 3 + 1));
        let size = json!({"cpu": "64", "pods": "110", "nvidia.com/gpu": "8"});
        let status = json!({"status": {"capacity": size, "allocatable": size}});
        cluster.kube.create(merged(racked_node(&name, spine, &rack), status))?;
        kubelets.connect(&name)?;
    }
    cluster.kube.create(label_discovery())?;
    eventually("the tree", || {
        let counts: u64 = cluster
            .kube
            .list("HyperNode")?
            .iter()
            .filter_map(|hypernode| hypernode["status"]["nodeCount"].as_u64())
            .sum();
        (counts == u64::from(2 * GPU_NODES))
            .then_some(())
            .context("not every Node is counted at both tiers")
    })?;
    show(cluster, "topology --capacity", 0).map(drop)
}

fn explain(cluster: &ControlPlane) -> Result<()> {
    println!("\nexplain: the gang must stay within one rack, and waits");
    cluster.kube.wait_for("Queue", "default", "/status/state", "Open")?;
    let pods = cluster.kube.list("Pod")?;
    let answer = show(cluster, &format!("explain pod {}", name_of(&pods[0])), 0)?;
    ensure!(answer.contains("needs 32 nvidia.com/gpu, and the largest tier-1 HyperNode has 24"));
    Ok(())
}

fn podgroup(kube: &Kube) -> Result<()> {
    println!("\npodgroup: the manager starts, and does what the plan said");
    let name = eventually("4 pods in a group", || {
        let groups: Vec<_> = kube
            .list("Pod")?
            .iter()
            .filter_map(|pod| pod.pointer(GROUP_OF_POD).map(text))
            .collect();
        ensure!(
            groups.len() == 4 && groups.iter().all(|group| *group == groups[0]),
            "their groups are {groups:?}"
        );
        Ok(groups[0].clone())
    })?;
    let spec = &kube.check("PodGroup", &name, "/spec/minResources/nvidia.com~1gpu", "32")?["spec"];
    let (gpus, cpus) =
        (text(&spec["minResources"]["nvidia.com/gpu"]), text(&spec["minResources"]["cpu"]));
    println!(
        "  all 4 name {name}\n  it has minMember {}, and needs {gpus} GPUs and {cpus} CPUs",
        spec["minMember"]
    );
    Ok(())
}

fn volcano_job(kube: &Kube) -> Result<()> {
    println!("\njob: a Volcano Job of a master and 2 workers restarts if a pod fails");
    let (_pods, since) = (PodRunner::start(kube, Some("gpu-1")), kube.version("VolcanoJob")?);
    let tasks = [batch::task("master", 1, "sleep 4"), batch::task("worker", 2, "sleep 4")];
    let plugins = json!({"plugins": {"svc": [], "pytorch": []}});
    let spec = merged(plugins, batch::policies(&[("PodFailed", "RestartJob")]));
    kube.create(batch::job("mnist", &tasks, spec))?;
    kube.wait_for("VolcanoJob", "mnist", "/status/running", 3)?;
    batch::report(kube, &kube.get("Pod", "mnist-worker-1")?, Some(137))?;
    let job = kube.wait_for("VolcanoJob", "mnist", "/status/state/phase", "Completed")?;
    ensure!(job["status"]["retryCount"] == 1, "it ended with {}", job["status"]);

    let mut history = kube.history("VolcanoJob", &since)?;
    let mut states =
        Vec::from_iter(history.iter_mut().map(|it| it["object"]["status"]["state"].take()));
    states.dedup_by(|state, before| state["phase"] == before["phase"]);
    for state in states.iter().filter(|state| !state.is_null()) {
        let (phase, message) =
            (text(&state["phase"]), state["message"].as_str().unwrap_or_default());
        println!("{}", format!("  {phase:<10}  {message}").trim_end());
    }
    Ok(())
}

fn cloud_node(kube: &Kube, kubelets: &Kubelets) -> Result<()> {
    println!("\ncloud-node: metal-1 registers with the uninitialized taint");
    kube.create(uninitialized_node("metal-1", json!({})))?;
    kubelets.connect("metal-1")?;
    let node = kube.wait_for("Node", "metal-1", "/spec/taints", Value::Null)?;
    kube.check("Node", "metal-1", "/status/addresses/0/address", "192.0.2.10")?;
    let [id, address, zone] = [
        &node["spec"]["providerID"],
        &node["status"]["addresses"][0]["address"],
        &node["metadata"]["labels"]["topology.kubernetes.io/zone"],
    ]
    .map(text);
    println!("  it is now {id} at {address} in zone {zone}, with no taint");
    Ok(())
}

fn nodepool_label(kube: &Kube) -> Result<()> {
    println!("\nnodepool-label: gpu-1 names a Machine of the NodePool h100");
    kube.create(machine(
        "h100-abcde",
        "h100",
        labelled(json!({"managed.hypershift.openshift.io.team": "research"})),
    ))?;
    kube.patch("Node", "gpu-1", of_machine("h100-abcde"))?;
    let labels = &kube.wait_for("Node", "gpu-1", POOL_OF_NODE, "h100")?["metadata"]["labels"];
    println!(
        "  it has hypershift.openshift.io/nodePool={} and team={}",
        text(&labels["hypershift.openshift.io/nodePool"]),
        text(&labels["team"])
    );
    Ok(())
}

fn pool_coordinator(kube: &Kube, kubelets: &Kubelets) -> Result<()> {
    println!("\npool-coordinator: three edge nodes form a pool");
    for name in EDGE_NODES {
        kube.create(edge_node(name, "shop"))?;
        kubelets.connect(name)?;
    }
    let pods = [
        ("ordinary", "shop-1", ""),
        ("pinned", "shop-3", "node"),
        ("pooled-1", "shop-1", "pool"),
        ("pooled-3", "shop-3", "pool"),
    ];
    kube.create_all(pods.map(|(name, node, autonomy)| edge_pod(name, node, autonomy)))?;
    let report = |when: &str, expected: &[&str]| {
        let evicted = eventually(when, || {
            let all = kube.list("Pod")?;
            let evicted: Vec<_> = all
                .iter()
                .filter(|pod| !pod["metadata"]["deletionTimestamp"].is_null())
                .map(name_of)
                .collect();
            ensure!(evicted == expected, "the evicted pods are {evicted:?}");
            Ok(evicted.join(", "))
        })?;
        let staying: Vec<_> =
            pods.iter().map(|(name, ..)| *name).filter(|name| !expected.contains(name)).collect();
        println!("  {when}\n    evicted: {evicted}\n    staying: {}", staying.join(", "));
        anyhow::Ok(())
    };

    kubelets.delegate("shop-2");
    let node =
        kube.wait_for("Node", "shop-2", "/spec/taints/0/key", "node.openyurt.io/unschedulable")?;
    println!(
        "  a peer renews the Lease of shop-2, which is tainted {}",
        taint_keys(&node).join(", ")
    );

    EDGE_NODES.iter().for_each(|name| kubelets.cut_off(name));
    for name in ["pooled-1", "pooled-3"] {
        kube.wait_for("Pod", name, "/status/conditions/0/reason", "DeletionByTaintManager")?;
    }
    report("the pool's link goes down, and Kubernetes starts to evict", &["ordinary"])?;
    EDGE_NODES[..2].iter().try_for_each(|name| kubelets.connect(name))?;
    report("the link returns, but shop-3 does not", &["ordinary", "pooled-3"])
}
