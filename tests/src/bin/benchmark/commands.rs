//! How long `plan` and `explain` take.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use tests::objects::*;

use crate::{
    bench::{ARENA, Bench, in_arena},
    contender::Contender,
    fill::pod_name,
    full_size::node_name,
};

/// Runs before the first start, when no PodGroup or HyperNode exists yet.
pub fn measure_first_plan(bench: &Bench<'_>, ours: &Contender) -> Result<()> {
    time(bench, ours, "plan, before the first start", "plan --min-age=0", "+ create PodGroup")
}

pub fn measure(bench: &Bench<'_>, ours: &Contender) -> Result<()> {
    time(bench, ours, "plan, with nothing to change", "plan", "Plan: no changes.")?;
    time(
        bench,
        ours,
        "explain a placed pod",
        &format!("explain pod {}", pod_name(0)),
        "podgroup: ",
    )?;
    time(bench, ours, "explain a Node", &format!("explain node {}", node_name(0)), "hypernode: ")?;

    let limit = json!({"mode": "hard", "highestTierAllowed": 1});
    let spec =
        json!({"minMember": 1, "minResources": {"nvidia.com/gpu": "8"}, "networkTopology": limit});
    let group = json!({"kind": "PodGroup", "metadata": {"name": "gang"}, "spec": spec});
    let member = annotated(json!({"scheduling.k8s.io/group-name": "gang"}));
    bench
        .cluster
        .kube
        .create_all([group, pod("member", member)].map(|it| merged(it, in_arena())))?;
    let question = format!("explain pod {ARENA}/member");
    time(bench, ours, "explain a gang, adding up free capacity", &question, "has enough free")?;
    let too_many = json!({"spec": {"minResources": {"nvidia.com/gpu": "168"}}});
    bench.cluster.kube.patch("PodGroup", &format!("{ARENA}/gang"), too_many)?;
    time(bench, ours, "explain a gang that never fits", &question, "It never fits")?;
    bench.clear_arena()
}

fn time(
    bench: &Bench<'_>,
    ours: &Contender,
    what: &str,
    arguments: &str,
    expected: &str,
) -> Result<()> {
    let (mut command, started) = (ours.command(&bench.cluster)?, Instant::now());
    let ended = command.args(arguments.split(' ')).output()?;
    let seconds = started.elapsed().as_secs_f64();
    let [text, errors] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(ended.status.code() != Some(1) && text.contains(expected), "{what}:\n{text}{errors}");
    bench.report.record(&ours.name, &format!("Commands: {what}"), "s", seconds);
    Ok(())
}
