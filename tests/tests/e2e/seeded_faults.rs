//! Injects every fault in turn under two replicas, while the cluster keeps changing.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use crate::{
    faults::{check_groups, start},
    support::{
        proxy::{Fault, Proxy},
        relay::{Relay, SecondApiServer},
        *,
    },
};

const POOL: [&str; 3] = ["shop-1", "shop-2", "shop-3"];

/// Computes the expected tree from the Nodes' spine and rack labels, without the manager's code.
fn expected_tree(kube: &Kube) -> Result<String> {
    let (nodes, mut spines) = (kube.list("Node")?, BTreeMap::<_, BTreeMap<_, Vec<_>>>::new());
    for node in &nodes {
        if let [Some(spine), Some(rack)] = ["example.com/spine", "example.com/rack"]
            .map(|key| node["metadata"]["labels"][key].as_str())
        {
            spines
                .entry(spine)
                .or_default()
                .entry(rack)
                .or_default()
                .push(name_of(node).to_owned());
        }
    }
    let sorted = |mut parts: Vec<String>| {
        parts.sort();
        parts.join(" ")
    };
    let spine = |racks: BTreeMap<_, _>| {
        format!(
            "({})",
            sorted(racks.into_values().map(|rack| format!("({})", sorted(rack))).collect())
        )
    };
    Ok(sorted(spines.into_values().map(spine).collect()))
}

fn change_something(kube: &Kube, random: &mut fastrand::Rng, gang: &Value) {
    let name = format!("x{}", random.u8(..12));
    let racked =
        racked_node(&name, &format!("s{}", random.u8(..3)), &format!("r{}", random.u8(..3)));
    // Many of these requests fail because the object already exists or is missing. That is fine,
    // since the test only needs random changes.
    match random.u8(..7) {
        0 | 1 => kube.create(merged(racked, of_machine("m"))).map(drop),
        2 => kube.patch("Node", &name, json!({"metadata": racked["metadata"]})).map(drop),
        3 => kube.delete(["Node", "Pod"][random.usize(..2)], &name),
        4 => kube
            .create(pod(&name, if random.bool() { owned_by(gang) } else { json!({}) }))
            .map(drop),
        5 => kube.delete("PodGroup", &group_of(gang)),
        _ => kube
            .patch(
                "Node",
                "edge",
                annotated(json!({"node.beta.openyurt.io/autonomy": random.bool().to_string()})),
            )
            .map(drop),
    }
    .ok();
}

/// Makes random changes during a fault. Also keeps sending outdated evictions, which must be
/// denied.
fn churn(
    cluster: &ControlPlane,
    random: &mut fastrand::Rng,
    gang: &Value,
    times: u8,
) -> Result<()> {
    for turn in 0..times {
        change_something(&cluster.kube, random, gang);
        if turn % 5 == 0 {
            let pod = POOL[random.usize(..POOL.len())];
            ensure!(evict_for_taint(cluster, pod).is_err(), "{pod} is evicted");
        }
        sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn leaf_of(kube: &Kube, node: &str) -> Result<Value> {
    let mut leaves = kube.list("HyperNode")?.into_iter();
    let leaf = leaves.find(|leaf| leaf["spec"]["members"].to_string().contains(node));
    Ok(leaf.context("it is in no leaf")?["metadata"]["uid"].take())
}

#[test]
fn a_seeded_mix_of_faults_and_changes_ends_as_the_specs_demand() -> Result<()> {
    let mut cluster = ControlPlane::start()?;
    let (kube, proxy, mut random) =
        (&cluster.kube.clone(), Proxy::start(&cluster)?, fastrand::Rng::with_seed(7));
    sample::create(kube)?;
    let (gang, kubelets) = (kube.get("ReplicaSet", "gang")?, Kubelets::new(kube));
    for name in POOL {
        kube.create_all([edge_node(name, "shop"), edge_pod(name, name, "pool")])?;
        kubelets.connect(name)?;
    }

    let flags = [
        proxy.flag(),
        "--node-alive-timeout=2s".into(),
        // With this ratio, any dead node counts as a lost link, so every eviction must be denied.
        "--pool-min-alive-ratio=1".into(),
        "--webhook-address=127.0.0.1:0".into(),
        format!("--tls-cert-file={}", cluster.files.path("tls.crt")),
        format!("--tls-private-key-file={}", cluster.files.path("tls.key")),
    ];
    let replica = |cluster: &ControlPlane| {
        start(cluster, User::Manager, &flags.each_ref().map(String::as_str))
    };
    let mut replicas = [replica(&cluster)?, replica(&cluster)?];
    let validate = json!({
        "path": "/pool-coordinator-webhook-validate",
        "mutating": false,
        "group": "",
        "resource": "pods",
        "operations": ["DELETE"],
    });
    let service = Relay::start(&replicas[0].listener("--webhook-address")?)?;
    tests::register_webhooks(&cluster, &format!("https://{}", service.address), &[validate])?;

    let mut faults = [
        "storm", "cut", "lag", "kill", "kill", "freeze", "crd", "restart", "stale", "restore",
        "pool", "none",
    ];
    random.shuffle(&mut faults);
    for fault in faults {
        let victim = random.usize(..2);
        let mut stale = None;
        match fault {
            "storm" => proxy.set(Fault::Storm),
            "cut" => proxy.set(Fault::CutWatches),
            "lag" => proxy.hold_back("hypernodes"),
            "kill" => replicas[victim] = replica(&cluster)?,
            // Do not freeze the replica that serves the webhook, or each call would take 10 s.
            "freeze" => replicas[1].process.signal("STOP")?,
            "crd" => kube.delete("CustomResourceDefinition", "podgroups.scheduling.volcano.sh")?,
            "restart" => cluster.start_api_server()?,
            "stale" => {
                let second = SecondApiServer::start(&cluster)?;
                second.cut_off();
                kube.create(racked_node("latecomer", "far", "away"))?;
                let leaf = eventually("its leaf", || leaf_of(kube, "latecomer"))?;
                proxy.divert(&["nodes"], &second.url, &cluster)?;
                replicas = [replica(&cluster)?, replica(&cluster)?];
                eventually("a replica to lead", || {
                    let leads = |it: &Manager| {
                        it.web
                            .get("/readyz?verbose")
                            .is_ok_and(|states| states.contains("hypernode running"))
                    };
                    replicas.iter().any(leads).then_some(()).context("none does")
                })?;
                stale = Some((second, leaf));
            }
            "restore" => {
                cluster.save_snapshot()?;
                churn(&cluster, &mut random, &gang, 25)?;
                cluster.restore_snapshot()?;
            }
            "pool" => {
                POOL.iter().for_each(|name| kubelets.cut_off(name));
                POOL.iter()
                    .try_for_each(|name| kube.patch("Node", name, unreachable()).map(drop))?;
                churn(&cluster, &mut random, &gang, 30)?;
                for name in POOL {
                    kubelets.connect(name)?;
                    kube.patch("Node", name, json!({"spec": {"taints": null}}))?;
                }
            }
            _ => {}
        }
        service.send_to(Some(&replicas[0].listener("--webhook-address")?));
        churn(&cluster, &mut random, &gang, if fault == "freeze" { 60 } else { 25 })
            .with_context(|| format!("during the fault {fault:?}"))?;
        if let Some((_second, leaf)) = stale {
            assert_eq!(leaf_of(kube, "latecomer")?, leaf);
        }
        proxy.set(Fault::None);
        replicas[1].process.signal("CONT")?;
        if fault == "crd" {
            eventually("the CRD to come back", || kube.create(tests::crd("PodGroup")?))?;
        }
    }

    // An unreachable webhook also blocks evictions, so check that the webhook itself denies them.
    crate::pool_coordinator::wait_for_answer(&cluster, POOL[0], Some("has no taint"))?;
    assert_eq!(evicted(kube)?, [""; 0]);
    kube.patch("Node", "edge", annotated(json!({"node.beta.openyurt.io/autonomy": null})))?;
    kube.wait_for("Pod", "at-the-edge", "/spec/tolerations", outage_tolerations(Some(1)))?;
    kube.wait_to_go("Node", "scrapped")?;
    wait_for_taints(kube, "metal", &[])?;
    eventually("every pod to have its group", || check_groups(kube))?;
    tree::wait_for_shape(kube, &expected_tree(kube)?)?;
    for node in kube.list("Node")?.iter().filter(|node| name_of(node).starts_with('x')) {
        kube.wait_for("Node", name_of(node), POOL_OF_NODE, "gpus")?;
    }
    sample::check_deletions(&cluster)
}
