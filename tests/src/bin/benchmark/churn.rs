//! Memory while pods come and go whose names and owners never repeat.

use std::{
    collections::VecDeque,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::Value;
use shared_informers::ObjectKey;
use tests::objects::*;

use crate::{
    bench::{ARENA, Bench, in_arena, wait_until},
    contender::Running,
    fill::PODS_PER_OWNER,
    full_size::full_pod,
};

const OWNERS_A_SECOND: u32 = 3;
const OWNERS_ALIVE: usize = 10;
const SAMPLES: u32 = 5;

pub fn measure(bench: &Bench<'_>, running: &Running) -> Result<()> {
    let (started, mut alive, mut number) = (Instant::now(), VecDeque::new(), 0);
    for sample in 1..=SAMPLES {
        while started.elapsed() < bench.flags.churn * sample / SAMPLES {
            alive.push_back(arrive(bench, number)?);
            if alive.len() > OWNERS_ALIVE {
                alive.pop_front().map_or(Ok(()), |owner| leave(bench, &owner))?;
            }
            number += 1;
            let next = Duration::from_secs(number.into()) / OWNERS_A_SECOND;
            sleep(next.saturating_sub(started.elapsed()));
        }
        let measure = format!("Churn: memory after {sample}/{SAMPLES} of the time");
        bench.record(running, &measure, "MiB", running.usage().resident_mib()?);
    }
    bench.record(running, "Churn: pods", "", (number * PODS_PER_OWNER).into());
    bench.clear_arena()
}

fn arrive(bench: &Bench<'_>, number: u32) -> Result<Value> {
    let (kube, name) = (&bench.cluster.kube, format!("churn-{number}"));
    let owner = kube.create(workload("ReplicaSet", &name, PODS_PER_OWNER, in_arena()))?;
    let place = merged(owned_by(&owner), in_arena());
    let pod = |n| full_pod(pod(&format!("{name}-{n}"), place.clone()), number);
    kube.create_all((0..PODS_PER_OWNER).map(pod))?;
    Ok(owner)
}

/// Also does the garbage collector's work.
fn leave(bench: &Bench<'_>, owner: &Value) -> Result<()> {
    let (kube, name, group) = (&bench.cluster.kube, name_of(owner), group_of(owner));
    wait_until("a group", || Ok(bench.groups.get(&ObjectKey::new(ARENA, &*group)).is_some()))?;
    (0..PODS_PER_OWNER).try_for_each(|n| kube.delete("Pod", &format!("{ARENA}/{name}-{n}")))?;
    kube.delete("ReplicaSet", &format!("{ARENA}/{name}"))?;
    kube.delete("PodGroup", &format!("{ARENA}/{group}"))
}
