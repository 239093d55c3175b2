//! Switches running Jobs from Volcano's controller manager to this one, and back.

use std::collections::BTreeSet;

use tests::batch::*;

use super::{installation::Installation, *};

const JOB: &str = "VolcanoJob";

/// Returns the identity and data of every object that a switch must leave unchanged.
fn identities(kube: &Kube) -> Result<BTreeSet<String>> {
    let mut all = BTreeSet::new();
    for kind in ["Pod", "PodGroup", "Service", "ConfigMap", "Secret", "NetworkPolicy"] {
        all.extend(kube.list(kind)?.iter().map(|it| {
            json!([
                kind,
                name_of(it),
                it["metadata"]["uid"],
                it["metadata"]["deletionTimestamp"],
                it["data"]
            ])
            .to_string()
        }));
    }
    let counters = |job: &Value| {
        json!([name_of(job), job["status"]["version"], job["status"]["retryCount"]]).to_string()
    };
    all.extend(kube.list(JOB)?.iter().map(counters));
    Ok(all)
}

fn start_job(kube: &Kube, name: &str) -> Result<()> {
    let spec = merged(
        json!({"plugins": {"mpi": [], "env": []}, "maxRetry": 9}),
        policies(&[("*", "RestartJob")]),
    );
    let job = job(name, &[task("master", 1, ""), task("worker", 2, "")], spec);
    eventually("admission to see the queue open", || kube.create(job.clone()))?;
    kube.wait_for(JOB, name, "/status/running", 3).map(drop)
}

/// Fails one pod, and checks that the current manager counts the failure exactly once.
fn fail_once(kube: &Kube, name: &str, retries: u32) -> Result<()> {
    report(kube, &kube.get("Pod", &format!("{name}-worker-0"))?, Some(1))?;
    kube.wait_for(JOB, name, "/status/retryCount", retries)?;
    kube.wait_for(JOB, name, "/status/running", 3)?;
    kube.check(JOB, name, "/status/retryCount", retries).map(drop)
}

fn close_and_open(kube: &Kube) -> Result<()> {
    for (action, state) in [("CloseQueue", "Closing"), ("OpenQueue", "Open")] {
        kube.create(command(action, "default"))?;
        kube.wait_for("Queue", "default", "/status/state", state)?;
    }
    Ok(())
}

#[test]
#[cfg_attr(
    not(all(
        VOLCANO_CONTROLLER_MANAGER,
        VOLCANO_CHART,
        VOLCANO_SCHEDULER,
        VOLCANO_WEBHOOK_MANAGER
    )),
    ignore = "needs VOLCANO_CHART and Volcano's three programs"
)]
fn running_jobs_change_hands_in_both_directions_with_no_pod_restarted() -> Result<()> {
    let volcano = Installation::whole(json!({}))?;
    let (kube, theirs) = (&volcano.cluster.kube, volcano.start_theirs()?);
    start_job(kube, "theirs")?;
    fail_once(kube, "theirs", 1)?;
    close_and_open(kube)?;
    let before = identities(kube)?;

    let dry_run = volcano.start_ours(&["--dry-run"])?;
    dry_run.wait_for_log("its pods are recorded as they are")?;
    dry_run.settle()?;
    assert_eq!(dry_run.changes(&[])?, 1.0);
    drop((dry_run, theirs));

    let mut ours = volcano.start_ours(&[])?;
    ours.wait_for_metric("controller_manager_changes_total", &[], 1.0)?;
    ours.settle()?;
    assert_eq!((identities(kube)?, ours.changes(&[])?), (before, 1.0));
    close_and_open(kube)?;
    fail_once(kube, "theirs", 2)?;
    start_job(kube, "ours")?;
    ours.stop("TERM")?;

    let (handed_back, theirs) = (identities(kube)?, volcano.start_theirs()?);
    close_and_open(kube)?;
    holds_for(5, "nothing changes", || {
        (identities(kube)? == handed_back).then_some(()).context("it did")
    })?;
    fail_once(kube, "ours", 1)?;

    // Volcano has preserved the old ledger. It is now out of date, and must not cause a restart.
    drop(theirs);
    let (again, _ours) = (identities(kube)?, volcano.start_ours(&[])?);
    kube.wait_for_event("ours", "TwoOwners")?;
    eventually("the hold to end", || {
        let ledger = kube.get(JOB, "ours")?["status"]["controlledResources"].to_string();
        let version = kube.get(JOB, "ours")?["status"]["version"].take();
        ensure!(ledger.contains(&format!(" {version} 1 0 3 0 0 0 0")), "{ledger}");
        Ok(())
    })?;
    assert_eq!(identities(kube)?, again);
    Ok(())
}
