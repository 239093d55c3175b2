//! Problems that keep a Job waiting. They must not fail the Job or delay other Jobs.

use super::*;

#[test]
fn a_job_waits_for_its_queue_its_claim_and_its_quota_and_says_so() -> Result<()> {
    let cluster = cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let set_quota = |pods: &str| {
        kube.patch_status(
            "ResourceQuota",
            "quota",
            json!({"hard": {"pods": pods}, "used": {"pods": "0"}}),
        )
    };
    kube.create(object("ResourceQuota", "quota", json!({"hard": {"pods": "0"}})))?;
    set_quota("0")?;
    let volumes = json!([{"mountPath": "/data", "volumeClaimName": "late"}]);
    kube.create(job("job", &[task("a", 2, "")], json!({"queue": "late", "volumes": volumes})))?;
    let waits_for = |reason: &str, text: &str| {
        let state = kube.wait_for(JOB, "job", REASON, reason)?["status"]["state"].take();
        assert!(
            state["phase"] == "Pending" && state["message"].as_str().unwrap().contains(text),
            "{state}"
        );
        kube.wait_for_event("job", &format!("Warning {reason}"))
    };

    waits_for("QueueMissing", r#""late""#)?;
    kube.create(object("Queue", "late", json!({"extendClusters": [{"name": "far"}]})))?;
    waits_for("PVCError", r#""late" does not exist"#)?;
    let refusal =
        refuse_creation(&cluster, "scheduling.volcano.sh", "podgroups", "the queue is closed")?;
    let claim =
        json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    kube.create(object("PersistentVolumeClaim", "late", claim))?;
    waits_for("PodGroupError", "the queue is closed")?;
    tests::unregister_webhooks(&cluster)?;
    drop(refusal);
    set_group(kube, "job", "Inqueue")?;
    waits_for("FailedCreate", "exceeded quota")?;

    let errors = || manager.metric("controller_runtime_reconcile_errors_total", &[r#""job""#]);
    manager.wait_for_metric(
        "controller_runtime_reconcile_errors_total",
        &[r#""job""#],
        errors()? + 2.0,
    )?;
    set_quota("9")?;
    kube.wait_for(JOB, "job", "/status/pending", 2)?;
    kube.check(JOB, "job", REASON, Value::Null)?;
    kube.check("Pod", "job-a-0", "/metadata/labels/volcano.sh~1job-forwarding", "true").map(drop)
}

#[test]
fn a_wrong_job_gets_a_reason_and_what_is_not_a_jobs_is_left_alone() -> Result<()> {
    let cluster = cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    let one = [task("a", 1, "")];
    let no_image =
        merged(task("bad", 9, ""), json!({"template": {"spec": {"containers": [{"name": "a"}]}}}));
    let containers = Vec::from_iter((0..1000).map(|it| json!({"name": format!("c{it}")})));
    let vast =
        merged(task("vast", 1, ""), json!({"template": {"spec": {"containers": containers}}}));
    let mount = json!({"mountPath": "/a".repeat(2000), "volumeClaim": {
        "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
    }});
    let theirs = [
        kube.create(object("Service", "neighbour", json!({"clusterIP": "None"})))?,
        kube.create(object("PodGroup", "neighbour", json!({"minMember": 7})))?,
        kube.create(json!({"kind": "Secret", "metadata": {"name": "taken-ssh"}}))?,
    ];
    kube.create_all([
        job("huge", &[task("a", 2_000_000_000, "")], json!({"plugins": {"svc": []}})),
        job("shell", &one, json!({"plugins": {"ray": ["--head=a", "--port=1; reboot"]}})),
        job("taken", &one, json!({"plugins": {"ssh": []}})),
        job("half", &[no_image, task("good", 2, "")], json!({})),
        job("vast", &[vast, task("good", 2, "")], json!({"volumes": [mount]})),
    ])?;
    for (job, reason) in [("huge", "InvalidJob"), ("shell", "InvalidJob"), ("taken", "PluginError")]
    {
        kube.wait_for(JOB, job, REASON, reason)?;
        kube.wait_for_event(job, &format!("Warning {reason}"))?;
    }
    for job in ["half", "vast"] {
        set_group(kube, job, "Inqueue")?;
        kube.wait_for(JOB, job, "/status/pending", 2)?;
        kube.wait_for(JOB, job, REASON, "FailedCreate")?;
    }

    for pod in pair(kube, "neighbour", json!({"plugins": {"svc": []}}))? {
        report(kube, &pod, Some(0))?;
    }
    kube.wait_for(JOB, "neighbour", PHASE, "Completed")?;
    kube.create(command("TerminateJob", "huge"))?;
    kube.wait_for(JOB, "huge", PHASE, "Terminated")?;
    for object in theirs {
        assert_eq!(kube.get(object["kind"].as_str().unwrap(), name_of(&object))?, object);
    }
    Ok(())
}
