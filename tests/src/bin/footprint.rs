//! `cargo footprint`: the release binary's memory on a cluster of full-size objects.

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use http::Method;
use serde_json::{Value, json};
use tests::{ControlPlane, Kube, Manager, User, build_manager, objects::*};

const PODS_PER_OWNER: usize = 10;
const NODES_PER_RACK: usize = 20;
const RACKS_PER_SPINE: usize = 10;

/// Fills a local control plane, runs every controller on it, and prints the manager's memory
#[derive(Parser)]
#[command(name = "cargo footprint")]
struct Flags {
    /// How many Nodes, each with a Lease
    #[arg(long, default_value = "5000", value_parser = clap::value_parser!(u32).range(1..=5000))]
    nodes: u32,
    /// How many pods. Ten share a ReplicaSet, and a quarter are Volcano's
    #[arg(
        long,
        default_value = "30000",
        value_parser = clap::value_parser!(u32).range(1..=150_000),
    )]
    pods: u32,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let (nodes, pods) = (flags.nodes as usize, flags.pods as usize);
    println!("Building the release binary");
    let binary = build_manager(&["--release", "--package=controller-manager"])?;
    let cluster = ControlPlane::start()?;
    println!("Creating {nodes} Nodes and {pods} pods");
    fill(&cluster.kube, nodes, pods)?;
    let size = |kind, name| cluster.kube.get(kind, name).map(|object| object.to_string().len());
    println!(
        "A Node is {} bytes of JSON, and a pod {}",
        size("Node", "node-0")?,
        size("Pod", "app-0-0")?
    );

    let instances: Vec<_> = (0..nodes)
        .map(|n| json!({"name": format!("node-{n}"), "addresses": addresses(n)}))
        .collect();
    let inventory =
        cluster.files.write("inventory", json!({"instances": instances}).to_string())?;
    for run in
        ["first start, which creates the groups and the tree", "restart on the settled cluster"]
    {
        let started = Instant::now();
        let mut command = Manager::command_for(&binary, &cluster, User::Manager)?;
        let mut manager = Manager::spawn(command.args([
            "--cloud-provider=static",
            "--cloud-config",
            &inventory,
        ]))?
        .ready()?;
        let ready_after = started.elapsed();
        let volcanos_pods = (0..pods).filter(|n| is_volcanos(n / PODS_PER_OWNER)).count();
        manager.wait_for_metric(
            "controller_manager_informer_objects",
            &["podgroups"],
            volcanos_pods.div_ceil(PODS_PER_OWNER) as f64,
        )?;
        // A long first run is several waits' worth of work.
        (0..10).find_map(|_| manager.settle().ok()).context("the manager never settled")?;
        let stored = manager.metric("controller_manager_informer_objects", &["\"pods\""])?;
        ensure!(stored == pods as f64, "the store has {stored} pods");

        let status = fs::read_to_string(format!("/proc/{}/status", manager.process.id()))?;
        let mib = |field: &str| -> Result<f64> {
            let kib = status
                .lines()
                .find_map(|line| line.strip_prefix(field)?.split_whitespace().next())
                .context("no such field")?;
            Ok(kib.parse::<f64>()? / 1024.0)
        };
        let changes = manager.metric("controller_manager_changes_total", &[])?;
        println!(
            "{run}:\n  peak {:.1} MiB, settled {:.1} MiB, ready after {ready_after:.1?}, \
             {changes} changes",
            mib("VmHWM:")?,
            mib("VmRSS:")?
        );
        manager.stop("TERM")?;
        manager.quiet = true;
    }
    Ok(())
}

fn is_volcanos(owner: usize) -> bool {
    owner.is_multiple_of(4)
}

fn fill(kube: &Kube, nodes: usize, pods: usize) -> Result<()> {
    kube.create(label_discovery())?;
    kube.create_all((0..nodes).map(full_node))?;
    let lease = |n| {
        json!({
            "kind": "Lease",
            "metadata": {"namespace": "kube-node-lease", "name": format!("node-{n}")},
        })
    };
    kube.create_all((0..nodes).map(lease))?;
    let size = PODS_PER_OWNER as u32;
    kube.create_all(
        (0..pods.div_ceil(PODS_PER_OWNER))
            .map(|n| workload("ReplicaSet", &format!("app-{n}"), size, json!({}))),
    )?;
    let mut owners: Vec<Value> = serde_json::from_value(
        kube.send(Method::GET, &Kube::path("ReplicaSet", "")?, &Value::Null)?["items"].take(),
    )?;
    owners.sort_by_key(|owner| name_of(owner).trim_start_matches("app-").parse::<usize>().ok());
    let type_fields = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet"});
    kube.create_all((0..pods).map(|n| {
        full_pod(n, &merged(owners[n / PODS_PER_OWNER].clone(), type_fields.clone()), n % nodes)
    }))
}

fn addresses(n: usize) -> Value {
    json!([
        {"type": "InternalIP", "address": format!("198.18.{}.{}", n / 250, n % 250 + 1)},
        {"type": "Hostname", "address": format!("node-{n}")},
    ])
}

fn full_node(n: usize) -> Value {
    let (name, rack) = (format!("node-{n}"), n / NODES_PER_RACK);
    let features: serde_json::Map<_, _> =
        (0..20).map(|k| (format!("feature.example.com/capability-{k}"), json!("true"))).collect();
    let images: Vec<_> = (0..24)
        .map(|k| {
            json!({
                "names": [
                    format!("example.com/team/image-{k}@sha256:{k:064}"),
                    format!("example.com/team/image-{k}:v1"),
                ],
                "sizeBytes": 1 << 28,
            })
        })
        .collect();
    let capacity = json!({"cpu": "128", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8"});
    let details = json!({
        "metadata": {"labels": features},
        "spec": {"providerID": format!("static://{name}")},
        "status": {
            "addresses": addresses(n),
            "images": images,
            "capacity": capacity,
            "allocatable": capacity,
        },
    });
    merged(
        racked_node(&name, &format!("s{}", rack / RACKS_PER_SPINE), &format!("r{rack}")),
        details,
    )
}

fn full_pod(n: usize, owner: &Value, node: usize) -> Value {
    let number = n / PODS_PER_OWNER;
    let container = |name: &str| {
        let env: Vec<_> = (0..16)
            .map(|k| {
                json!({
                    "name": format!("SETTING_{k}"),
                    "value": format!("value-{k}-of-application-{number}"),
                })
            })
            .collect();
        let resources = json!({
            "requests": {"cpu": format!("{}m", 100 + number % 50 * 10), "memory": "1Gi"},
            "limits": {"memory": "2Gi"},
        });
        let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
        json!({
            "name": name,
            "image": format!("example.com/team/app-{number}:v1"),
            "env": env,
            "resources": resources,
            "readinessProbe": probe,
        })
    };
    let scheduler = if is_volcanos(number) { "volcano" } else { "default-scheduler" };
    let details = json!({
        "metadata": {
            "annotations": {"example.com/checksum": format!("{n:064}")},
            "labels": {"pod-template-hash": format!("{number:010}")},
        },
        "spec": {
            "schedulerName": scheduler,
            "nodeName": format!("node-{node}"),
            "containers": [container("main"), container("proxy")],
        },
    });
    merged(pod(&format!("app-{number}-{}", n % PODS_PER_OWNER), owned_by(owner)), details)
}
