//! The lifecycle of a Volcano Job.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::*;
use crate::support::proxy::{Fault, Proxy};

const COMPANIONS: [(&str, &str); 5] = [
    ("Service", "all"),
    ("Service", "all-head-svc"),
    ("NetworkPolicy", "all"),
    ("ConfigMap", "all-svc"),
    ("Secret", "all-ssh"),
];

#[test]
fn plugins_and_claims_outlast_a_pods_restart_and_scaling_and_the_counts_outlast_the_job()
-> Result<()> {
    let cluster = cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let plugins = json!({
        "env": [], "svc": [], "ssh": [], "mpi": [], "tensorflow": [], "hcclrank": [],
        "pytorch": ["--wait-master-enabled"], "ray": ["--head=master", "--headContainer=master"],
    });
    let claim =
        json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    let spec =
        json!({"plugins": plugins, "volumes": [{"mountPath": "/data", "volumeClaim": claim}]});
    let tasks = [task("master", 1, ""), task("worker", 1, "")];
    kube.create(job("all", &tasks, merged(spec, policies(&[("PodFailed", "RestartPod")]))))?;
    let claim =
        kube.wait_for(JOB, "all", PHASE, "Pending")?["spec"]["volumes"][0]["volumeClaimName"]
            .take();
    kube.check("PodGroup", &group_name(kube, "all")?, "/spec/minResources/cpu", "200m")?;
    let pods = run_job(kube, "all", &["master-0", "worker-0"])?;
    assert_eq!(pods[1]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"], claim);
    assert_eq!(pods[1]["metadata"]["annotations"]["hccl/rankIndex"], "1");
    let companions =
        || COMPANIONS.iter().map(|(kind, name)| kube.get(kind, name)).collect::<Result<Vec<_>>>();
    let before = companions()?;

    report(kube, &pods[1], Some(1))?;
    kube.wait_for_event(
        "all",
        "Normal ExecuteAction RestartPod, since pod all-worker-0 failed with exit code 1",
    )?;
    let worker = run_pod(kube, "all-worker-0")?;
    assert_eq!(
        (&worker["metadata"]["annotations"]["volcano.sh/job-retry-count"], companions()?),
        (&json!("1"), before.clone())
    );

    let mut scaled = kube.get(JOB, "all")?["spec"].take();
    scaled["tasks"][1]["replicas"] = json!(2);
    kube.patch(JOB, "all", json!({"spec": scaled}))?;
    let added = run_pod(kube, "all-worker-1")?;
    kube.check("ConfigMap", "all-svc", "/data/VC_WORKER_NUM", "2")?;
    let secret =
        kube.check("Secret", "all-ssh", "/data/id_rsa", before[4]["data"]["id_rsa"].clone())?;
    let config = String::from_utf8(STANDARD.decode(secret["data"]["config"].as_str().unwrap())?)?;
    assert!(config.contains("HostName all-worker-1.all\n"), "{config}");
    check_untouched(kube, &pods[..1])?;

    kube.wait_for(JOB, "all", "/status/running", 3)?;
    manager.settle()?;
    kube.delete("ConfigMap", "all-svc")?;
    // Simulate a restarted container that cannot mount the ConfigMap. The pod counts do not change,
    // but the controller must still recreate it.
    let waiting =
        json!([{"name": "worker", "ready": false, "restartCount": 1, "image": "a", "imageID": ""}]);
    kube.patch_status("Pod", "all-worker-1", json!({"containerStatuses": waiting}))?;
    kube.wait_to_exist("ConfigMap", "all-svc")?;
    [&pods[0], &worker, &added]
        .into_iter()
        .try_for_each(|pod| report(kube, pod, Some(0)).map(drop))?;
    let finished = kube.wait_for(JOB, "all", PHASE, "Completed")?;
    let claim = claim.as_str().unwrap();
    assert_eq!(finished["status"]["succeeded"], 3);
    assert_eq!(
        finished["status"]["controlledResources"],
        json!({format!("volume-pvc-{claim}"): claim})
    );
    assert!(COMPANIONS.iter().all(|(kind, name)| !kube.exists(kind, name).unwrap()));
    assert!(kube.list("PodGroup")?.is_empty() && kube.exists("PersistentVolumeClaim", claim)?);
    let labels = [r#"job_name="default/all""#, r#"queue_name="default""#];
    manager.wait_for_metric("volcano_job_completed_phase_count", &labels, 1.0)?;
    assert_eq!(
        manager.metric("volcano_controller_job_to_pod_creation_latency_milliseconds_count", &[])?,
        4.0
    );

    kube.delete("Pod", "")?;
    manager.settle()?;
    assert_eq!(kube.get(JOB, "all")?, finished);
    kube.delete(JOB, "all")?;
    eventually("the Job's metrics to go", || {
        (!manager.web.get("/metrics")?.contains("default/all"))
            .then_some(())
            .context("they are there")
    })
}

#[test]
fn commands_suspend_and_resume_a_job_without_using_up_its_retries() -> Result<()> {
    let cluster = cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    let mut pods = pair(
        kube,
        "job",
        merged(json!({"plugins": {"svc": []}}), policies(&[("*", "TerminateJob")])),
    )?;
    let since = kube.version(JOB)?;
    for _ in 0..3 {
        kube.create(command("AbortJob", "job"))?;
        pods.iter().try_for_each(|pod| release(kube, pod))?;
        kube.wait_for(JOB, "job", PHASE, "Aborted")?;
        assert!(kube.list("PodGroup")?.is_empty() && !kube.exists("Service", "job")?);
        kube.create(command("ResumeJob", "job"))?;
        pods = run_job(kube, "job", &["a-0", "a-1"])?;
    }
    kube.check(JOB, "job", RETRIES, Value::Null)?;
    let mut phases = Vec::from_iter(
        kube.history(JOB, &since)?.iter().map(|it| it["object"].pointer(PHASE).cloned().unwrap()),
    );
    phases.dedup();
    assert_eq!(phases, ["Aborting", "Aborted", "Restarting", "Pending", "Running"].repeat(3));
    kube.wait_for_event("job", "Normal CommandIssued")?;

    kube.create(command("AbortJob", "no-such-job"))?;
    eventually("all Commands to go", || {
        kube.list("Command")?.is_empty().then_some(()).context("one is left")
    })
}

#[test]
fn a_dependent_task_starts_in_its_turn_and_a_timeout_restarts_its_partition() -> Result<()> {
    let cluster = cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    let partitions = json!({"totalPartitions": 2, "partitionSize": 2, "minPartitions": 2});
    let last = merged(
        task("b", 4, ""),
        json!({"dependsOn": {"name": ["a"]}, "partitionPolicy": partitions}),
    );
    let first = merged(task("a", 1, ""), policies(&[("PodEvicted", "RestartTask")]));
    let tasks = [first, merged(last, timed("PodFailed", "RestartPartition", "2s"))];
    kube.create(job("job", &tasks, policies(&[("Unknown", "TerminateJob")])))?;
    let group = set_group(kube, "job", "Inqueue")?;
    assert_eq!(
        (&group["spec"]["minMember"], &group["spec"]["subGroupPolicy"][0]["minSubGroups"]),
        (&json!(1), &json!(0))
    );
    kube.wait_for(JOB, "job", "/status/pending", 1)?;

    let first = run_pod(kube, "job-a-0")?;
    kube.wait_for("PodGroup", name_of(&group), "/spec/minMember", 5)?;
    set_group(kube, "job", "Unknown")?;
    kube.wait_for(JOB, "job", "/status/pending", 4)?;
    let pods =
        (0..4).map(|index| run_pod(kube, &format!("job-b-{index}"))).collect::<Result<Vec<_>>>()?;
    set_group(kube, "job", "Running")?;
    kube.wait_for(JOB, "job", PHASE, "Running")?;

    report(kube, &pods[3], Some(1))?;
    kube.wait_for_event("job", "RestartPartition in 2s")?;
    release(kube, &pods[2])?;
    let again = [run_pod(kube, "job-b-2")?, run_pod(kube, "job-b-3")?];
    assert_eq!(again[0]["metadata"]["labels"]["volcano.sh/partition-id"], "1");
    delete_pod(kube, &first, true)?;
    kube.wait_for(JOB, "job", RETRIES, 2)?;
    run_pod(kube, "job-a-0")?;
    kube.wait_for(JOB, "job", PHASE, "Running")?;
    check_untouched(kube, &[&pods[..2], &again].concat())?;
    kube.check("PodGroup", name_of(&group), "/metadata/uid", uid(&group).clone()).map(drop)
}

#[test]
fn the_counts_of_a_large_job_are_written_although_its_other_pods_never_start() -> Result<()> {
    let cluster = cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    kube.create(job("large", &[task("worker", 400, "")], json!({})))?;
    set_group(kube, "large", "Inqueue")?;
    kube.wait_for(JOB, "large", "/status/pending", 400)?;
    for running in 1..=2 {
        run_pod(kube, &format!("large-worker-{running}"))?;
        kube.wait_for(JOB, "large", "/status/running", running)?;
    }
    Ok(())
}

#[test]
fn the_pods_of_a_finished_job_are_not_cached_and_its_successor_waits_for_their_names() -> Result<()>
{
    let cluster = cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let flags = ["--controllers=job,podgroup", "--leader-elect=false", &proxy.flag()];
    let manager = Manager::start(&cluster, &flags)?;
    let cached = || manager.metric("controller_manager_informer_objects", &["\"pods\""]);
    let (old, running) = (pair(kube, "again", json!({}))?, pair(kube, "running", json!({}))?);
    for pod in old.iter().chain(&running[..1]) {
        report(kube, pod, Some(0))?;
    }
    kube.wait_for(JOB, "again", PHASE, "Completed")?;
    eventually("two cached pods", || (cached()? == 2.0).then_some(()).context("there are more"))?;
    manager.settle()?;
    kube.check(JOB, "again", "/status/succeeded", 2)?;

    cluster.forget_requests()?;
    kube.delete(JOB, "again")?;
    kube.create(job("again", &[task("a", 2, "")], json!({})))?;
    set_group(kube, "again", "Inqueue")?;
    kube.wait_for(JOB, "again", PHASE, "Pending")?;
    manager.settle()?;
    assert_eq!(
        cluster.requests()?.iter().filter(|it| it.verb == "create" && it.code == 409).count(),
        0
    );
    // The Job must not depend on the watch to learn that pods outside the store are gone.
    proxy.hold_back("pods");
    old.iter().try_for_each(|pod| delete_pod(kube, pod, true))?;
    eventually("the new Job's pod", || kube.get("Pod", "again-a-1"))?;
    proxy.set(Fault::None);
    run_job(kube, "again", &["a-0", "a-1"])?;
    kube.check(JOB, "again", RETRIES, Value::Null).map(drop)
}

#[test]
fn a_job_that_is_taken_back_to_an_earlier_phase_finds_its_finished_pods() -> Result<()> {
    let cluster = cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let pods = pair(kube, "restored", json!({}))?;
    pods.iter().try_for_each(|pod| report(kube, pod, Some(0)).map(drop))?;
    kube.wait_for(JOB, "restored", PHASE, "Completed")?;
    let cached = || manager.metric("controller_manager_informer_objects", &["\"pods\""]);
    eventually("no cached pod", || (cached()? == 0.0).then_some(()).context("there are some"))?;

    cluster.forget_requests()?;
    let earlier = json!({"state": {"phase": "Running"}, "running": 2, "succeeded": null});
    kube.patch_status(JOB, "restored", earlier)?;
    kube.wait_for(JOB, "restored", PHASE, "Completed")?;
    kube.check(JOB, "restored", "/status/succeeded", 2)?;
    assert!(!cluster.writes()?.iter().any(|write| write.starts_with("create pods")));
    Ok(())
}
