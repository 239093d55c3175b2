//! Queues, expiry, CronJobs, JobFlows and colocation.

use jiff::{SignedDuration, Timestamp};
use tests::PodRunner;

use super::*;

#[test]
fn queues_open_and_close_with_their_parents_and_their_groups() -> Result<()> {
    let cluster = cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let wait_for_states = |states: [&str; 3]| {
        let mut queues = ["team", "busy", "idle"].into_iter().zip(states);
        queues.try_for_each(|(name, state)| {
            kube.wait_for("Queue", name, "/status/state", state).map(drop)
        })
    };
    let child = |name| object("Queue", name, json!({"parent": "team"}));
    kube.create_all([object("Queue", "team", json!({})), child("busy"), child("idle")])?;
    kube.create(merged(
        object("PodGroup", "group", json!({"queue": "busy"})),
        json!({"status": {"phase": "Running"}}),
    ))?;
    wait_for_states(["Open"; 3])?;
    kube.wait_for("Queue", "team", "/spec/parent", "root")?;
    manager.wait_for_metric("volcano_queue_pod_group_running_count", &["busy"], 1.0)?;

    kube.create(command("CloseQueue", "idle"))?;
    wait_for_states(["Open", "Open", "Closed"])?;
    kube.create(command("CloseQueue", "team"))?;
    wait_for_states(["Closed", "Closing", "Closed"])?;
    kube.wait_for_event("team", "Normal CloseQueue")?;
    kube.patch("PodGroup", "group", json!({"spec": {"queue": "default"}}))?;
    wait_for_states(["Closed"; 3])?;
    assert_eq!(manager.metric("volcano_queue_pod_group_running_count", &["busy"])?, 0.0);

    drop(manager);
    kube.create(command("OpenQueue", "team"))?;
    let _manager = start(&cluster, &[])?;
    wait_for_states(["Open", "Open", "Closed"])?;
    let queue = kube.wait_for(
        "Queue",
        "busy",
        "/metadata/annotations/volcano.sh~1closed-by-parent",
        "false",
    )?;
    let fields = queue["metadata"]["managedFields"].as_array().unwrap();
    let of_status = fields.iter().find(|entry| entry["subresource"] == "status").unwrap();
    assert_eq!(
        (&of_status["manager"], &of_status["operation"]),
        (&json!("queue-controller"), &json!("Apply"))
    );
    Ok(())
}

#[test]
fn a_flow_runs_each_step_once_with_its_patch_even_if_its_jobs_expire_at_once() -> Result<()> {
    let cluster = cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let (_pods, _collector) =
        (PodRunner::start(kube, Some("node")), cluster.start_controllers("garbagecollector", &[])?);
    let template =
        |name, spec| object("JobTemplate", name, job_spec(&[task("a", 1, "true")], spec));
    let image = json!({"tasks": [{"name": "a", "template": {"spec": {"containers": [{"name": "a", "image": "patched"}]}}}]});
    let steps = json!([{"name": "first"}, {"name": "v1.2", "dependsOn": {"targets": ["first"]}, "patch": {"jobSpec": image}}]);
    let since = kube.version(JOB)?;
    kube.create_all([
        object("Queue", "gpu", json!({})),
        template("first", json!({"ttlSecondsAfterFinished": 0})),
        object("JobFlow", "flow", json!({"flows": steps, "jobRetainPolicy": "delete"})),
    ])?;
    kube.wait_for_event("flow", r#"Warning SyncJobFlow there is no JobTemplate "v1.2""#)?;
    kube.wait_to_go(JOB, "flow-first")?;
    kube.create(template("v1.2", json!({"queue": "gpu", "maxRetry": 9})))?;

    kube.wait_for("JobFlow", "flow", PHASE, "Succeed")?;
    kube.wait_to_go(JOB, "flow-v1.2")?;
    manager.settle()?;
    kube.check("JobFlow", "flow", "/status/completedJobs", json!(["flow-first", "flow-v1.2"]))?;
    kube.check("JobTemplate", "v1.2", "/status/jobDependsOnList", json!(["flow-v1.2"]))?;
    assert_eq!(manager.metric("volcano_jobflow_succeed_phase_count", &["default"])?, 1.0);
    let mut added = kube.history(JOB, &since)?;
    added.retain(|event| event["type"] == "ADDED");
    let spec = &added[1]["object"]["spec"];
    let container = &spec["tasks"][0]["template"]["spec"]["containers"][0];
    assert_eq!(
        json!([
            added.len(),
            spec["queue"],
            spec["maxRetry"],
            container["image"],
            container["command"][2]
        ]),
        json!([2, "gpu", 9, "patched", "true"])
    );
    Ok(())
}

#[test]
fn a_cron_job_makes_up_for_a_missed_run_replaces_it_and_prunes_a_terminated_one() -> Result<()> {
    let cluster = cluster()?;
    let (kube, _manager) = (&cluster.kube, start(&cluster, &[])?);
    let spec = json!({
        "schedule": "0 0 29 2 *",
        "timeZone": "Asia/Tokyo",
        "suspend": true,
        "concurrencyPolicy": "Replace",
        "failedJobsHistoryLimit": 0,
        "jobTemplate": {"spec": job_spec(&[task("a", 1, "")], json!({}))},
    });
    let cron = "VolcanoCronJob";
    kube.create(object(cron, "cron", spec))?;
    let long_ago = Timestamp::now() - SignedDuration::from_hours(24 * 366 * 9);
    kube.patch_status(cron, "cron", json!({"lastScheduleTime": format!("{long_ago:.0}")}))?;
    kube.patch(cron, "cron", json!({"spec": {"suspend": false}}))?;
    let only_job = |other_than: &Value| {
        eventually("one active Job", || {
            let (mut jobs, active) =
                (kube.list(JOB)?, kube.get(cron, "cron")?["status"]["active"].take());
            ensure!(
                jobs.len() == 1 && uid(&jobs[0]) != uid(other_than),
                "there are {}",
                jobs.len()
            );
            ensure!(active[0]["uid"] == *uid(&jobs[0]) && active[1].is_null(), "{active}");
            Ok(jobs.remove(0))
        })
    };
    let missed = only_job(&Value::Null)?;
    let time = &missed["metadata"]["annotations"]["volcano.sh/cronjob-scheduled-timestamp"];
    assert!(time.as_str().unwrap().ends_with("-02-29T00:00:00+09:00"), "{time}");

    // Let a timer trigger the next run, a few seconds from now.
    let since_last = Timestamp::now().duration_since(time.as_str().unwrap().parse()?).as_secs();
    kube.patch(cron, "cron", json!({"spec": {"schedule": format!("@every {}s", since_last + 3)}}))?;
    let next = only_job(&missed)?;
    kube.create(command("TerminateJob", name_of(&next)))?;
    kube.wait_to_go(JOB, name_of(&next))?;
    kube.check(cron, "cron", "/status/active", Value::Null)?;
    ["SuccessfulCreate", "ReplaceConcurrent", "SawCompletedJob", "SuccessfulDelete"]
        .into_iter()
        .try_for_each(|reason| kube.wait_for_event("cron", reason).map(drop))
}

#[test]
fn a_colocation_configuration_follows_the_labels_of_any_schedulers_pods() -> Result<()> {
    const SETTINGS: &str = "/metadata/annotations/volcano.sh~1colocation-config";
    let cluster = cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let mut labels = Value::from_iter((0..200).map(|number| (format!("filler-{number}"), "x")));
    labels["tier"] = json!("offline");
    let usual = json!({"spec": {"schedulerName": "default-scheduler"}});
    kube.create_all([
        pod("crowded", merged(labelled(labels), usual.clone())),
        pod("later", usual.clone()),
    ])?;
    // Without any configuration, only a pod that has settings is cached, and it is reset.
    let left_over = annotated(json!({"volcano.sh/colocation-config": "old"}));
    kube.create(pod("left-over", merged(left_over, usual)))?;
    kube.wait_for("Pod", "left-over", SETTINGS, "{}")?;
    assert_eq!(manager.metric("controller_manager_informer_objects", &["\"pods\""])?, 1.0);

    let spec =
        json!({"selector": {"matchLabels": {"tier": "offline"}}, "memoryQos": {"highRatio": 80}});
    kube.create(object("ColocationConfiguration", "offline", spec))?;
    kube.wait_for("Pod", "crowded", SETTINGS, r#"{"memoryQos":{"highRatio":80}}"#)?;
    kube.check("Pod", "later", SETTINGS, Value::Null)?;

    kube.patch("Pod", "later", labelled(json!({"tier": "offline"})))?;
    kube.wait_for("Pod", "later", &format!("{SETTINGS}-name"), "offline")?;
    kube.delete("ColocationConfiguration", "offline")?;
    kube.wait_for(
        "Pod",
        "later",
        "/metadata/annotations",
        json!({"volcano.sh/colocation-config": "{}"}),
    )
    .map(drop)
}
