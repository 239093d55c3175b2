//! How long each webhook takes, by the manager's own histogram.

use anyhow::{Context, Result, ensure};
use http::Request;
use serde_json::{Value, json};
use tests::{Manager, User, Web, metric_sum, objects::*, runtime};

use crate::{bench::Bench, contender::Running, fill::pod_name, load::paced};

const REQUESTS_A_SECOND: u32 = 200;
const BUCKETS: &str = "controller_runtime_webhook_latency_seconds_bucket";

pub fn measure(bench: &Bench<'_>, running: &Running, manager: &Manager) -> Result<()> {
    let (cluster, address) = (&bench.cluster, manager.listener("--webhook-address")?);
    let server = Web::new(&format!("https://{address}"), Some(&cluster.certificate))?;
    let reviews = reviews(bench)?;
    let window = bench.flags.window / reviews.len() as u32;
    for (path, review) in reviews {
        let (before, review) = (manager.web.get("/metrics")?, review.to_string().into_bytes());
        runtime().block_on(paced(REQUESTS_A_SECOND, window, async |_| {
            let request = Request::post(path).header("content-type", "application/json");
            let answer = server.0.send(request.body(review.clone().into())?).await?;
            ensure!(answer.status() == 200, "{path} answered {}", answer.status());
            Ok(answer.into_body().collect_bytes().await.map(drop)?)
        }))?;
        let bound = bucket_of_p99(&before, &manager.web.get("/metrics")?, path)?;
        bench.record(
            running,
            &format!("Webhooks, upper bound of the 99th percentile: {path}"),
            "ms",
            bound * 1000.0,
        );
    }
    Ok(())
}

/// Each request takes the longest path through its webhook.
fn reviews(bench: &Bench<'_>) -> Result<[(&'static str, Value); 4]> {
    let kube = &bench.cluster.kube;
    let pod_with = |autonomy| {
        let annotations =
            json!({"scheduling.k8s.io/group-name": null, "apps.openyurt.io/autonomy": autonomy});
        kube.get("Pod", &pod_name(0)).map(|pod| merged(pod, annotated(annotations)))
    };
    let condition =
        json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"});
    let evicted = merged(pod_with("pool")?, json!({"status": {"conditions": [condition]}}));
    let leaf = bench.hypernodes.all().into_iter().find(|hypernode| hypernode.tier == 1);
    let leaf = kube.get("HyperNode", leaf.context("there is no leaf")?.meta.name())?;
    let review = |operation, field: &str, object: Value| {
        let request = json!({
            "uid": "1",
            "operation": operation,
            "namespace": object["metadata"]["namespace"].as_str().unwrap_or_default(),
            "userInfo": {"username": User::KubeControllerManager.name()},
            field: object,
        });
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    };
    Ok([
        ("/pods/podgroup", review("CREATE", "object", pod_with("node")?)),
        ("/pool-coordinator-webhook-mutate", review("CREATE", "object", pod_with("node")?)),
        ("/pool-coordinator-webhook-validate", review("DELETE", "oldObject", evicted)),
        ("/hypernodes/validate", review("UPDATE", "object", leaf)),
    ])
}

/// The upper bound, in seconds, of the first bucket that took 99% of what came between two scrapes.
fn bucket_of_p99(before: &str, after: &str, path: &str) -> Result<f64> {
    let count = |bound: &str| {
        let labels = [path, &format!("le=\"{bound}\"")];
        anyhow::Ok(metric_sum(after, BUCKETS, &labels)? - metric_sum(before, BUCKETS, &labels)?)
    };
    let all = count("+Inf")?;
    ensure!(all > 0.0, "{path} counted no request");
    let lines = after.lines().filter(|line| line.starts_with(BUCKETS) && line.contains(path));
    let mut bounds = lines.filter_map(|line| line.split("le=\"").nth(1)?.split('"').next());
    let bound = bounds.find(|bound| count(bound).is_ok_and(|count| count >= all * 0.99));
    Ok(bound.context("no bucket")?.parse()?)
}
