//! Sudden work, for programs that make PodGroups and HyperNodes.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use shared_informers::{Text, records::MemberKind};
use tests::{objects::*, register_webhooks, unregister_webhooks};

use crate::{
    bench::{Bench, in_arena, wait_until},
    contender::Running,
    full_size::{full_pod, node_name},
};

pub fn measure(bench: &Bench<'_>, running: &Running) -> Result<()> {
    let (cluster, runs, size) =
        (&bench.cluster, bench.flags.runs, (bench.flags.pods / 3).min(1000));
    let kube = &cluster.kube;
    for _ in 0..runs {
        let pods =
            Vec::from_iter((0..size).map(|n| full_pod(pod(&format!("bare-{n}"), in_arena()), n)));
        time(bench, running, &format!("{size} bare pods"), || {
            kube.create_all(pods)?;
            wait_for_groups(bench, size, size)
        })?;
    }

    // One move more if need be, so that the next program finds the Node where it was.
    for run in 0..runs.next_multiple_of(2) {
        let (rack, neighbour) = if run % 2 == 0 { ("r1", 20) } else { ("r0", 1) };
        time(bench, running, "One Node moves", || {
            kube.patch("Node", &node_name(0), labelled(json!({"example.com/rack": rack})))?;
            let wanted = leaves_of(bench, neighbour);
            wanted.first().context("the Nodes are in no leaf")?;
            wait_until(
                "the Node to move",
                || Ok(leaves_of(bench, 0) == leaves_of(bench, neighbour)),
            )
        })?;
    }

    let _kubernetes = cluster.start_controllers("deployment,replicaset", &[])?;
    if let Some(manager) = running.manager() {
        let webhook = json!({
            "path": "/pods/podgroup",
            "mutating": true,
            "group": "",
            "resource": "pods",
            "operations": ["CREATE"],
        });
        let url = format!("https://{}", manager.listener("--webhook-address")?);
        register_webhooks(cluster, &url, &[webhook])?;
    }
    let deploy = |size| {
        let mut deployment = workload("Deployment", "gang", size, in_arena());
        let template = &mut deployment["spec"]["template"];
        *template = full_pod(template.take(), 0);
        kube.create(deployment)?;
        wait_for_groups(bench, size, 1)
    };
    // Not timed: Kubernetes' controllers first go through every ReplicaSet.
    deploy(1)?;
    bench.wait_for_no_requests()?;
    bench.clear_arena()?;
    for _ in 0..runs {
        time(bench, running, &format!("A Deployment of {size} pods"), || deploy(size))?;
    }
    unregister_webhooks(cluster)
}

fn time(
    bench: &Bench<'_>,
    running: &Running,
    name: &str,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    bench.cluster.forget_requests()?;
    let (started, api_server) = (Instant::now(), bench.api_server()?);
    let cpu_before = api_server.cpu_seconds()?;
    work()?;
    let cpu = api_server.cpu_seconds()? - cpu_before;
    bench.record(running, &format!("{name}: time"), "s", started.elapsed().as_secs_f64());
    bench.record(running, &format!("{name}: the API server's CPU"), "s", cpu);
    let requests = bench.wait_for_no_requests()?;
    let writes = requests.iter().filter(|request| request.is_write()).count();
    bench.record(running, &format!("{name}: writes"), "", writes as f64);
    bench.record(running, &format!("{name}: reads"), "", (requests.len() - writes) as f64);
    bench.clear_arena()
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
