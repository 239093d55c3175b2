//! Objects of the size that real ones have: about 7 kB with their `managedFields`.

use serde_json::{Map, Value, json};
use tests::objects::*;

const NODES_PER_RACK: u32 = 20;
const RACKS_PER_SPINE: u32 = 10;

pub fn node_name(number: u32) -> String {
    format!("node-{number}")
}

pub fn addresses(number: u32) -> Value {
    json!([
        {"type": "InternalIP", "address": format!("198.18.{}.{}", number / 250, number % 250 + 1)},
        {"type": "Hostname", "address": node_name(number)},
    ])
}

/// A Node in its rack, spine and pool, with nothing else.
pub fn small_node(number: u32) -> Value {
    let (name, rack) = (node_name(number), number / NODES_PER_RACK);
    let spine = format!("s{}", rack / RACKS_PER_SPINE);
    let details = json!({
        "metadata": {"labels": {"apps.openyurt.io/nodepool": spine}},
        "spec": {"providerID": format!("static://{name}")},
        "status": {"addresses": addresses(number)},
    });
    merged(racked_node(&name, &spine, &format!("r{rack}")), details)
}

pub fn full_node(number: u32) -> Value {
    let feature = |n| (format!("feature.example.com/capability-{n}"), json!("true"));
    let image = |n| {
        let name = format!("example.com/team/image-{n}");
        json!({"names": [format!("{name}@sha256:{n:064}"), format!("{name}:v1")], "sizeBytes": 1 << 28})
    };
    let capacity = json!({"cpu": "128", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8"});
    let details = json!({
        "metadata": {"labels": Map::from_iter((0..20).map(feature))},
        "status": {
            "images": Vec::from_iter((0..24).map(image)),
            "capacity": capacity,
            "allocatable": capacity,
        },
    });
    merged(small_node(number), details)
}

/// Makes a pod full-size. Pods of one application differ only in a checksum.
pub fn full_pod(mut pod: Value, application: u32) -> Value {
    let setting = |n| json!({"name": format!("SETTING_{n}"), "value": format!("value-{n}-of-application-{application}")});
    let container = |name: &str| {
        json!({
            "name": name,
            "image": format!("example.com/team/app-{application}:v1"),
            "env": Vec::from_iter((0..16).map(setting)),
            "resources": {
                "requests": {"cpu": format!("{}m", 100 + application % 50 * 10), "memory": "1Gi"},
                "limits": {"memory": "2Gi"},
            },
            "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8080}},
        })
    };
    let metadata = &mut pod["metadata"];
    metadata["annotations"]["example.com/checksum"] = format!("{:064x}", fastrand::u128(..)).into();
    metadata["labels"]["pod-template-hash"] = format!("{application:010}").into();
    pod["spec"]["containers"] = vec![container("main"), container("proxy")].into();
    pod
}
