//! The few changes that a large cluster has even at its quietest.

use std::time::Duration;

use anyhow::Result;
use http::Method;
use serde_json::json;
use tests::{Kube, objects::annotated, runtime};
use tokio::{task::JoinSet, time::sleep};

use crate::{fill::pod_name, full_size::node_name};

const PERIOD: Duration = Duration::from_millis(500);

/// Changes a pod, a Node and a Lease twice a second, until the result is dropped.
pub fn start(kube: &Kube) -> Result<JoinSet<()>> {
    let node = node_name(0);
    let objects =
        [("Pod", pod_name(0)), ("Lease", format!("kube-node-lease/{node}")), ("Node", node)];
    let (_inside, mut tasks) = (runtime().enter(), JoinSet::new());
    for (kind, name) in objects {
        let (kube, path) = (kube.clone(), Kube::path(kind, &name)?);
        tasks.spawn(async move {
            loop {
                let patch = annotated(json!({"example.com/beat": fastrand::u32(..).to_string()}));
                if let Err(error) = kube.exchange(Method::PATCH, &path, &patch).await {
                    eprintln!("cannot change {path}: {error}");
                }
                sleep(PERIOD).await;
            }
        });
    }
    Ok(tasks)
}
