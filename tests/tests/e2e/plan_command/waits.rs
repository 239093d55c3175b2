//! Tests how `plan` reports changes that a running manager would make only after a delay, in a
//! later step, or at some future time.

use tests::batch::*;

use crate::{
    batch::{self, JOB, PHASE, pair},
    cloud::{down, ec2_stand_in::*, use_aws, with_id},
    podgroup_owner_kinds::{QUEUE, cluster_with_owners},
    podgroup_queues::create_queue,
    support::{plan::plan, *},
};

#[test]
fn a_deletion_that_waits_for_evidence_is_listed_and_a_failing_cloud_is_not_judged() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start(0..2)?);
    let kube = &cluster.kube;
    let dead = |node| merged(merged(node, unreachable()), json!({"status": readiness("Unknown")}));
    kube.create_all([
        node("ready", with_id(&provider_id(0))),
        down("unfound", &provider_id(9)),
        uninitialized_node("stranger", json!({})),
    ])?;
    let cloud = |endpoint: &str| {
        let mut command = Manager::command(&cluster, User::Manager)?;
        plan(use_aws(&mut command, endpoint), &["--controllers=cloud-node,cloud-node-lifecycle"])
    };
    let texts = [
        "- delete Node unfound",
        "--node-deletion-grace (120s)",
        "Node stranger (cloud-node: NotInitialized)",
    ];
    cloud(&ec2.server.url)?.expect(2, &texts)?;
    let refusing = server::Server::start(None, |_, _| server::answer(403, "no"))?;
    cloud(&refusing.url)?.expect(1, &["Not judged: cloud-node, cloud-node-lifecycle."])?;

    kube.create_all([
        dead(edge_node("alone", "site")),
        edge_node("peer", "site"),
        dead(edge_node("cut-off", "island")),
        edge_pod("leaves", "alone", "pool"),
        edge_pod("stays", "cut-off", "pool"),
    ])?;
    let attempt =
        json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"});
    for pod in ["leaves", "stays"] {
        kube.patch_status("Pod", pod, json!({"conditions": [attempt]}))?;
    }
    Kubelets::renew(kube, "peer", false)?;
    let texts = [
        "pool-coordinator: 1 change\n  - delete Pod default/leaves",
        "if that lasts for 40s",
        "PoolDown",
    ];
    plan(&mut Manager::command(&cluster, User::Manager)?, &["--controllers=pool-coordinator"])?
        .expect(2, &texts)
        .map(drop)
}

#[test]
fn a_job_that_would_restart_shows_all_that_goes_and_one_that_expires_shows_when() -> Result<()> {
    let cluster = batch::cluster()?;
    let (kube, manager) = (&cluster.kube, batch::start(&cluster, &[])?);
    let restarts =
        merged(policies(&[("PodFailed", "RestartJob")]), json!({"plugins": {"ssh": []}}));
    let pods = pair(kube, "job", restarts)?;
    for pod in pair(kube, "done", json!({"ttlSecondsAfterFinished": 3600}))? {
        report(kube, &pod, Some(0))?;
    }
    kube.wait_for(JOB, "done", PHASE, "Completed")?;
    let ending = pair(kube, "ending", json!({"ttlSecondsAfterFinished": 0}))?;
    manager.settle()?;
    drop(manager);
    let run = || plan(&mut Manager::command(&cluster, User::Manager)?, &["--controllers=job,gc"]);
    let expiry =
        "What will differ later\n  ! Job default/done (gc)\n      it is deleted with its pods at ";
    run()?.expect(0, &[expiry, "Plan: no changes."])?;

    report(kube, &pods[0], Some(7))?;
    ending.iter().try_for_each(|pod| report(kube, pod, Some(0)).map(drop))?;
    let texts = [
        "- delete Pod default/job-a-0, of Job job\n      reason: its Job is Restarting: pod job-a-0 failed with exit code 7",
        "- delete Pod default/job-a-1, of Job job",
        "- delete PodGroup default/job-",
        "- delete Secret default/job-ssh, of Job job",
        r#"status.state.phase: "Running" -> "Restarting""#,
        "Job default/ending (job)\n      gc deletes it with its pods 0 s after this",
    ];
    run()?.expect(2, &texts)?;

    // The schedule has a run due in UTC, but not in a time zone five hours behind UTC.
    let hour_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1);
    let (schedule, template) =
        (hour_ago.strftime("%M %H * * *").to_string(), job_spec(&[task("a", 1, "")], json!({})));
    kube.create(object(
        "VolcanoCronJob",
        "daily",
        json!({"schedule": schedule, "jobTemplate": {"spec": template}}),
    ))?;
    let last = format!("{:.0}", hour_ago - jiff::SignedDuration::from_hours(2));
    kube.patch_status("VolcanoCronJob", "daily", json!({"lastScheduleTime": last}))?;
    let mut command = Manager::command(&cluster, User::Manager)?;
    plan(command.env("TZ", "EST5"), &["--controllers=cronjob"])?
        .expect(2, &["+ create Job default/daily-", "at UTC-05"])
        .map(drop)
}

#[test]
fn a_workload_whose_next_group_would_go_elsewhere_or_be_refused_is_named() -> Result<()> {
    let cluster = cluster_with_owners()?;
    let kube = &cluster.kube;
    create_queue(kube, "research", "Open")?;
    for queue in ["research", "typo"] {
        let asking = annotated(json!({QUEUE: queue}));
        let deployment = kube.create(workload("Deployment", queue, 1, asking.clone()))?;
        let set =
            kube.create(workload("ReplicaSet", queue, 1, merged(asking, owned_by(&deployment))))?;
        // The group that Volcano would create, ignoring the workload's queue annotation.
        let usage = json!({"cpu": "500m", "requests.cpu": "500m", "pods": "1", "count/pods": "1"});
        let spec = json!({"queue": "default", "minMember": 1, "minResources": usage});
        kube.create(pod_group(&set, json!({"spec": spec, "status": {"phase": "Running"}})))?;
        let member = annotated(json!({"scheduling.k8s.io/group-name": group_of(&set)}));
        kube.create(pod(queue, merged(owned_by(&set), member)))?;
    }
    let texts = [
        "podgroup: no changes\n\nWhat will differ later\n",
        "ReplicaSet default/research, of Deployment research",
        r#"its next PodGroup would be in the queue "research", not "default""#,
        "ReplicaSet default/typo, of Deployment typo",
        r#"its next PodGroup would be refused, since the queue "typo" does not exist"#,
    ];
    plan(&mut Manager::command(&cluster, User::Manager)?, &["--controllers=podgroup"])?
        .expect(0, &texts)
        .map(drop)
}
