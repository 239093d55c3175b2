//! Actions must be based on stored state and live reads, and must wait for other managers to stop.

use super::*;
use crate::support::proxy::{Fault, Proxy};

#[test]
fn what_happens_while_no_manager_runs_is_dealt_with_once_and_a_start_is_no_event() -> Result<()> {
    let cluster = cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let both = policies(&[("PodFailed", "TerminateJob"), ("PodEvicted", "AbortJob")]);
    let [failed, deleted, preempted, finished] = ["failed", "deleted", "preempted", "finished"]
        .map(|name| pair(kube, name, both.clone()).unwrap());
    let calm = pair(kube, "calm", timed("PodPending", "AbortJob", "1h"))?;
    kube.patch(JOB, "calm", json!({"spec": timed("PodPending", "AbortJob", "1s")}))?;
    report(kube, &finished[0], Some(0))?;
    kube.wait_for(JOB, "finished", "/status/succeeded", 1)?;
    drop(manager);

    report(kube, &failed[1], Some(7))?;
    delete_pod(kube, &deleted[0], true)?;
    delete_pod(kube, &preempted[0], false)?;
    report(kube, &preempted[0], Some(137))?;
    delete_pod(kube, &finished[0], true)?;
    let manager = start(&cluster, &[])?;

    release(kube, &failed[0])?;
    let status = kube.wait_for(JOB, "failed", PHASE, "Terminated")?["status"].take();
    assert_eq!(
        (&status["state"]["message"], &status["failed"]),
        (&json!("pod failed-a-1 failed with exit code 7"), &json!(1))
    );
    kube.wait_for(JOB, "preempted", "/status/terminating", 1)?;
    kube.check(JOB, "preempted", PHASE, "Running")?;
    delete_pod(kube, &preempted[0], true)?;
    for job in ["deleted", "preempted"] {
        kube.wait_for(JOB, job, REASON, "PodEvicted")?;
        kube.check(JOB, job, PHASE, "Aborting")?;
    }
    kube.wait_for("PodGroup", &group_name(kube, "finished")?, "/spec/minMember", 1)?;
    report(kube, &finished[1], Some(0))?;
    kube.wait_for(JOB, "finished", PHASE, "Completed")?;
    kube.check(JOB, "finished", "/status/succeeded", 2)?;
    assert!(!kube.exists("Pod", "finished-a-0")?);
    manager.settle()?;
    check_untouched(kube, &calm)?;

    drop(manager);
    cluster.forget_requests()?;
    start(&cluster, &[])?.settle()?;
    assert_eq!(cluster.writes()?, [""; 0]);
    Ok(())
}

#[test]
fn a_lagging_store_is_no_eviction_and_restarts_nothing_twice() -> Result<()> {
    let cluster = cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let manager = start(&cluster, &[&proxy.flag()])?;
    let restart = |action| policies(&[("PodFailed", action), ("PodEvicted", action)]);
    let old = pair(kube, "old", restart("RestartPod"))?;

    // The new pods will be in the Job's ledger, but will never reach the store.
    proxy.hold_back("pods");
    kube.create(job("new", &[task("a", 2, "")], restart("RestartJob")))?;
    set_group(kube, "new", "Inqueue")?;
    kube.wait_for(JOB, "new", "/status/pending", 2)?;
    let new = [run_pod(kube, "new-a-0")?, run_pod(kube, "new-a-1")?];
    set_group(kube, "new", "Running")?;
    kube.wait_for(JOB, "new", PHASE, "Running")?;
    proxy.set(Fault::None);

    // From here on, the store keeps showing the Job as it was before its restart.
    proxy.hold_back("jobs");
    report(kube, &old[0], Some(1))?;
    kube.wait_for(JOB, "old", RETRIES, 1)?;
    run_pod(kube, "old-a-0")?;
    proxy.set(Fault::None);
    kube.wait_for(JOB, "old", "/status/running", 2)?;
    manager.settle()?;
    kube.check(JOB, "old", RETRIES, 1)?;
    kube.check(JOB, "new", RETRIES, Value::Null)?;
    check_untouched(kube, &[&new[..], &old[1..]].concat())
}

#[test]
fn a_job_whose_status_another_manager_writes_is_left_alone_for_a_minute() -> Result<()> {
    let cluster = cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    let pods = pair(kube, "shared", policies(&[("PodFailed", "RestartJob")]))?;
    let theirs = kube.patch_status(JOB, "shared", json!({"running": 1, "failed": 1}))?;
    kube.wait_for_event("shared", "Warning TwoOwners")?;
    report(kube, &pods[0], Some(1))?;
    pair(kube, "other", json!({}))?;
    holds_for(30, "it is held", || {
        kube.check(JOB, "shared", "/status", theirs["status"].clone()).map(drop)
    })?;
    check_untouched(kube, &pods[1..])?;
    kube.wait_for(JOB, "shared", RETRIES, 1).map(drop)
}

#[test]
fn a_dry_run_lists_the_pods_that_a_take_over_would_delete_and_then_it_does() -> Result<()> {
    let cluster = cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let restart = policies(&[("PodFailed", "RestartJob")]);
    let (missed, well) = (pair(kube, "missed", restart.clone())?, pair(kube, "well", restart)?);
    drop(manager);
    for job in ["missed", "well"] {
        kube.patch_status(JOB, job, json!({"controlledResources": null}))?;
    }
    report(kube, &missed[0], Some(3))?;

    cluster.forget_requests()?;
    let dry_run = start(&cluster, &["--dry-run"])?;
    let deletions = eventually("both deletions", || {
        let log = dry_run.process.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let lines = lines.filter(|line| line["message"] == "would delete");
        let mut lines =
            Vec::from_iter(lines.map(|line| format!("{} {}", line["object"], line["reason"])));
        lines.sort();
        ensure!(lines.len() >= 2, "{lines:?}");
        Ok(lines)
    })?;
    dry_run.settle()?;
    let reason = "its Job is Restarting: pod missed-a-0 failed with exit code 3";
    assert_eq!(
        deletions,
        [0, 1].map(|index| format!(r#""Pod default/missed-a-{index}" "{reason}""#))
    );
    assert_eq!((dry_run.changes(&["delete"])?, cluster.writes()?.len()), (2.0, 0));

    let manager = start(&cluster, &[])?;
    release(kube, &missed[1])?;
    manager.settle()?;
    check_untouched(kube, &well)
}

#[test]
fn pods_that_run_again_after_a_restore_of_etcd_do_not_count_as_finished() -> Result<()> {
    let mut cluster = ControlPlane::start()?;
    cluster.install_crds(&BATCH_KINDS)?;
    let kube = &cluster.kube.clone();
    kube.create(object("Queue", "default", json!({})))?;
    // An API server that is starting rejects the restricted user for a moment. That would restart
    // the controller, and so clear the memory of pods that this test is about.
    let manager = Manager::start(&cluster, &FLAGS)?;
    let wait_for_cached_pods = |count| {
        manager.wait_for_metric("controller_manager_informer_objects", &["\"pods\""], count)?;
        manager.settle()
    };
    let pods = pair(kube, "restored", json!({}))?;
    wait_for_cached_pods(2.0)?;
    cluster.save_snapshot()?;
    pods.iter().try_for_each(|pod| report(kube, pod, Some(0)).map(drop))?;
    kube.wait_for(JOB, "restored", PHASE, "Completed")?;
    wait_for_cached_pods(0.0)?;

    cluster.restore_snapshot()?;
    // Counting this pod shows that the manager has caught up with the restore.
    report(kube, &pods[0], Some(0))?;
    eventually("a pod to count as succeeded", || {
        let succeeded = kube.get(JOB, "restored")?["status"]["succeeded"].take();
        (!succeeded.is_null()).then_some(()).context("none does")
    })?;
    manager.settle()?;
    kube.check(JOB, "restored", "/status/succeeded", 1)?;
    kube.check(JOB, "restored", PHASE, "Running")?;
    check_untouched(kube, &pods[1..])
}
