//! Sudden work for programs that create PodGroups and HyperNodes.

use anyhow::{Context, Result};
use serde_json::json;
use shared_informers::{Text, records::MemberKind};
use tests::{objects::*, register_webhooks, unregister_webhooks};

use crate::{
    bench::{Bench, in_arena, wait_until},
    contender::{Role, Running},
    full_size::{full_pod, node_name},
};

pub fn measure(bench: &Bench<'_>, running: &Running) -> Result<()> {
    let (cluster, kube, size) = (&bench.cluster, &bench.cluster.kube, bench.burst_size());
    let pods =
        Vec::from_iter((0..size).map(|n| full_pod(pod(&format!("bare-{n}"), in_arena()), n)));
    bench.time(running, &format!("{size} bare pods, until all have PodGroups"), || {
        kube.create_all(pods)?;
        wait_for_groups(bench, size, size)
    })?;
    bench.clear_arena()?;

    // The Node moves there and back, so that the next program finds it where it was.
    for (rack, neighbour) in [("r1", 20), ("r0", 1)] {
        bench.time(running, "One Node moves to the next rack", || {
            kube.patch("Node", &node_name(0), labelled(json!({"example.com/rack": rack})))?;
            leaves_of(bench, neighbour).first().context("the Nodes are in no leaf HyperNode")?;
            let has_moved = || Ok(leaves_of(bench, 0) == leaves_of(bench, neighbour));
            wait_until("the Node to move", has_moved)
        })?;
    }

    let _kubernetes = cluster.start_controllers("deployment,replicaset", &[])?;
    if running.role == Role::EveryController {
        let webhook = json!({
            "path": "/pods/podgroup",
            "mutating": true,
            "group": "",
            "resource": "pods",
            "operations": ["CREATE"],
        });
        let url = format!("https://{}", running.manager()?.listener("--webhook-address")?);
        register_webhooks(cluster, &url, &[webhook])?;
    }
    let deploy = |size| {
        let mut deployment = workload("Deployment", "gang", size, in_arena());
        let template = &mut deployment["spec"]["template"];
        *template = full_pod(template.take(), 0);
        kube.create(deployment)?;
        wait_for_groups(bench, size, 1)
    };
    // This one is not timed, because Kubernetes' controllers first go through every ReplicaSet.
    deploy(1)?;
    bench.clear_arena()?;
    let name = format!("A Deployment of {size} pods, until all are in its PodGroup");
    bench.time(running, &name, || deploy(size))?;
    bench.clear_arena()?;
    unregister_webhooks(cluster)
}

fn wait_for_groups(bench: &Bench<'_>, pods: u32, groups: u32) -> Result<()> {
    wait_until("every pod to have a group", || {
        let all = bench.pods.all();
        let placed =
            all.iter().filter(|pod| pod.annotations.get("scheduling.k8s.io/group-name").is_some());
        Ok(placed.count() == pods as usize && bench.groups.all().len() == groups as usize)
    })
}

fn leaves_of(bench: &Bench<'_>, node: u32) -> Vec<Text> {
    let (name, mut leaves) = (node_name(node), bench.hypernodes.all());
    leaves.retain(|leaf| leaf.exact_members(MemberKind::Node).any(|member| **member == name));
    leaves.iter().map(|leaf| leaf.meta.name().clone()).collect()
}
