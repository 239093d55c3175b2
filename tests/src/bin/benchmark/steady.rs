//! CPU while nothing happens but heartbeats and pods' status updates.

use std::time::Instant;

use anyhow::Result;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tests::{Kube, runtime};

use crate::{
    bench::Bench, contender::Running, fill::pod_name, full_size::node_name, load::paced,
    report::STEADY_CPU,
};

/// A kubelet renews its Lease this often.
const SECONDS_BETWEEN_RENEWALS: u32 = 10;
const MOST_POD_UPDATES_A_SECOND: u32 = 100;

pub fn measure(bench: &Bench<'_>, running: &Running, run: u32) -> Result<()> {
    let (flags, kube) = (bench.flags, &bench.cluster.kube);
    let patch = async |path: String, patch: Value| {
        kube.exchange(Method::PATCH, &path, &patch).await.map(drop)
    };
    let renewals = paced(flags.nodes / SECONDS_BETWEEN_RENEWALS, flags.window, async |number| {
        let path =
            Kube::path("Lease", &format!("kube-node-lease/{}", node_name(number % flags.nodes)))?;
        patch(path, json!({"spec": {"renewTime": format!("{:.6}", Timestamp::now())}})).await
    });
    let rate = (flags.pods / 300).min(MOST_POD_UPDATES_A_SECOND);
    let updates = paced(rate, flags.window, async |number| {
        let path = Kube::path("Pod", &pod_name((number * 7 + run) % flags.pods))?;
        let now = format!("{:.0}", Timestamp::now());
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": now});
        patch(path + "/status", json!({"status": {"phase": "Running", "conditions": [ready]}}))
            .await
    });

    let (started, before) = (Instant::now(), running.usage().cpu_seconds()?);
    runtime().block_on(futures::future::try_join(renewals, updates))?;
    let (used, window) = (running.usage().cpu_seconds()? - before, flags.window.as_secs_f64());
    bench.record(running, STEADY_CPU, "millicores", used / window * 1000.0);
    let share = (window / started.elapsed().as_secs_f64()).min(1.0);
    bench.record(
        running,
        "Steady load: Share of the intended updates per second that were made",
        "%",
        share * 100.0,
    );
    Ok(())
}
