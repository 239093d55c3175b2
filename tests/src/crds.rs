//! The CRDs: upstream's own if a folder of them is named, and otherwise small ones of ours.

use std::{env, path::Path};

use anyhow::{Result, bail};
use controllers_framework::input::{parse_yaml, read_text};
use serde_json::{Value, json};

use crate::client::{plural, real_kind};

const ALPHA: &[&str] = &["v1alpha1"];

/// Names a folder with files such as `scheduling.volcano.sh_podgroups.yaml`.
pub const CRD_FOLDER_VARIABLE: &str = "UPSTREAM_CRDS";

/// Those that every control plane gets. Queues are optional.
pub(crate) const KINDS: [&str; 3] = ["PodGroup", "HyperNode", "Machine"];

/// Those that Volcano's batch controllers need besides.
pub const BATCH_KINDS: [&str; 7] = [
    "Queue",
    "VolcanoJob",
    "VolcanoCronJob",
    "Command",
    "JobFlow",
    "JobTemplate",
    "ColocationConfiguration",
];

/// Owners of pods. Only their metadata is read, so they are always small ones of ours.
const OWNER_KINDS: [&str; 3] = ["Workflow", "JobSet", "LeaderWorkerSet"];

/// The CRD of one of those kinds.
pub fn crd(kind: &str) -> Result<Value> {
    let open = |properties: Value| {
        json!({
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": properties,
        })
    };
    // Only the rules that the controllers' behaviour depends on.
    let (group, scope, versions, spec) = match kind {
        "PodGroup" => (
            "scheduling.volcano.sh",
            "Namespaced",
            &["v1beta1"][..],
            json!({"queue": {"type": "string", "default": "default"}}),
        ),
        "Queue" => ("scheduling.volcano.sh", "Cluster", &["v1beta1"][..], json!({})),
        "HyperNode" => (
            "topology.volcano.sh",
            "Cluster",
            ALPHA,
            json!({"members": {"type": "array", "minItems": 1, "items": open(json!({}))}}),
        ),
        "Machine" => ("cluster.x-k8s.io", "Namespaced", &["v1beta2", "v1beta1"][..], json!({})),
        "VolcanoJob" | "VolcanoCronJob" => ("batch.volcano.sh", "Namespaced", ALPHA, json!({})),
        "Command" => ("bus.volcano.sh", "Namespaced", ALPHA, json!({})),
        "JobFlow" | "JobTemplate" => ("flow.volcano.sh", "Namespaced", ALPHA, json!({})),
        "ColocationConfiguration" => ("config.volcano.sh", "Namespaced", ALPHA, json!({})),
        "Workflow" => ("argoproj.io", "Namespaced", ALPHA, json!({})),
        "JobSet" => ("jobset.x-k8s.io", "Namespaced", &["v1alpha2"][..], json!({})),
        "LeaderWorkerSet" => ("leaderworkerset.x-k8s.io", "Namespaced", &["v1"][..], json!({})),
        _ => bail!("there is no CRD for {kind}"),
    };
    let (plural, kind) = (plural(kind), real_kind(kind));
    if let Some(folder) = env::var_os(CRD_FOLDER_VARIABLE).filter(|_| !OWNER_KINDS.contains(&kind))
    {
        return parse_yaml(&read_text(
            &Path::new(&folder).join(format!("{group}_{plural}.yaml")),
            1,
        )?);
    }
    let version = |name: &&str| {
        json!({
            "name": name,
            "served": true,
            "storage": *name == versions[0],
            "subresources": if kind == "PodGroup" { json!({}) } else { json!({"status": {}}) },
            "schema": {"openAPIV3Schema": open(json!({"spec": open(spec.clone())}))},
        })
    };
    Ok(json!({
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": versions.iter().map(version).collect::<Vec<_>>(),
        },
    }))
}
