//! The guards on deleting and tainting Nodes, against the stand-in for EC2.

use super::{aws::start, ec2_stand_in::*, *};

fn ready(number: u32) -> Value {
    node(&format!("n{number}"), with_id(&provider_id(number)))
}

fn terminated() -> Instance {
    Instance { is_terminated: true, ..Instance::default() }
}

#[test]
fn not_found_deletes_only_after_the_grace_and_when_the_account_is_right() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start([])?);
    let kube = &cluster.kube;
    kube.create_all([
        down("unfound", &provider_id(0)),
        down("far", "aws:///eu-west-1a/i-5"),
        down("fargate", "aws:///us-east-1a/x/fargate-ip-1"),
    ])?;
    let mut manager = start(&cluster, &ec2, &[])?;
    kube.wait_for_event(
        "unfound",
        "Warning DeletionHeld its instance is not found, but the provider finds no Node of this \
         cluster",
    )?;
    kube.create_all([ready(2), ready(1)])?;
    manager.settle()?;
    ec2.state().instances.insert(1, Instance::default());
    kube.wait_for_event("unfound", "does not find the Ready Node n2 either")?;
    assert_eq!(manager.metric("controller_manager_cloud_node_deletions_held", &[])?, 1.0);
    manager.stop("TERM")?;

    ec2.state().instances.insert(2, Instance::default());
    let mut patient = start(&cluster, &ec2, &["--node-deletion-grace=1h"])?;
    patient.wait_for_metric("controller_runtime_reconcile_total", &["lifecycle"], 5.0)?;
    patient.stop("TERM")?;
    assert_eq!(deletions(&cluster)?, [""; 0]);

    let manager = start(&cluster, &ec2, &[])?;
    kube.wait_to_go("Node", "unfound")?;
    manager.settle()?;
    assert_eq!(deletions(&cluster)?, ["unfound"]);
    Ok(())
}

#[test]
fn a_node_that_is_ready_again_is_not_deleted_from_a_lagging_store() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start([0])?);
    let (kube, proxy) = (&cluster.kube, proxy::Proxy::start(&cluster)?);
    kube.create(down("n", &provider_id(0)))?;
    let manager = start(&cluster, &ec2, &[&proxy.flag()])?;
    manager.settle()?;
    proxy.hold_back("nodes");
    kube.patch_status("Node", "n", readiness("True"))?;
    ec2.state().instances.insert(0, terminated());
    let is_live_read =
        |request: &tests::Request| request.verb == "get" && request.resource == "nodes";
    eventually("a live read", || {
        cluster.requests()?.iter().any(is_live_read).then_some(()).context("not yet")
    })?;
    manager.settle()?;
    assert_eq!(deletions(&cluster)?, [""; 0]);
    Ok(())
}

#[test]
fn one_odd_ready_node_gets_a_warning_and_keeps_no_dead_node_in() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start(0..20)?);
    let kube = &cluster.kube;
    kube.create_all((0..=20).map(ready))?;
    let manager = start(&cluster, &ec2, &[])?;
    kube.wait_for_event("n20", "Warning InstanceNotFound")?;
    kube.create(down("dead", &provider_id(99)))?;
    kube.wait_to_go("Node", "dead")?;

    ec2.state().instances.retain(|number, _| *number >= 2);
    kube.create(down("held", &provider_id(98)))?;
    kube.wait_for_event("held", "misses 3 of 21 Ready Nodes")?;
    manager.settle()?;
    assert_eq!(deletions(&cluster)?, ["dead"]);
    Ok(())
}

#[test]
fn a_lagging_store_does_not_vouch_for_the_account() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start(0..2)?);
    let (kube, proxy) = (&cluster.kube, proxy::Proxy::start(&cluster)?);
    kube.create_all([ready(0), down("unfound", &provider_id(1))])?;
    let manager = start(&cluster, &ec2, &[&proxy.flag()])?;
    manager.settle()?;
    proxy.hold_back("nodes");
    kube.create_all((2..5).map(ready))?;
    ec2.state().instances.remove(&1);
    eventually("a verdict", || {
        let held = manager.metric("controller_manager_cloud_node_deletions_held", &[])?;
        (held == 1.0 || !kube.exists("Node", "unfound")?).then_some(()).context("not yet")
    })?;
    assert_eq!(deletions(&cluster)?, [""; 0]);
    kube.wait_for_event("unfound", "misses 3 of 4 Ready Nodes").map(drop)
}

#[test]
fn a_node_that_cannot_be_written_is_retried_alone_and_on_new_answers() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start(1..3)?);
    let kube = &cluster.kube;
    let stopped = Instance { is_stopped: true, ..Instance::default() };
    ec2.state().instances.insert(0, stopped.clone());
    kube.create_all((0..3).map(|n| down(&format!("n{n}"), &provider_id(n))))?;
    let _policy = refuse_writes(&cluster, "", "nodes", "n0")?;
    wait_until_refused(&cluster, "n0")?;
    let manager = start(&cluster, &ec2, &[])?;
    let count =
        |result| manager.metric("controller_runtime_reconcile_total", &["lifecycle", result]);
    let errors = "controller_runtime_reconcile_errors_total";
    manager.wait_for_metric(errors, &["lifecycle"], 1.0)?;
    let (checks, failures) = (count("requeue_after")?, count("error")?);
    // Only a successful check of all Nodes schedules the next one, so `requeue_after` counts those
    // checks.
    eventually("more checks than retries", || {
        let lead = (count("requeue_after")? - checks) - (count("error")? - failures);
        (lead >= 3.0).then_some(()).with_context(|| format!("they lead by {lead}"))
    })?;
    ec2.state().instances.extend([(1, stopped), (2, terminated())]);
    wait_for_taints(kube, "n1", &[SHUTDOWN])?;
    kube.wait_to_go("Node", "n2")?;

    // A retry must not act on the answer that started it.
    ec2.state().instances.insert(0, Instance::default());
    let checks = count("requeue_after")?;
    eventually("a new answer", || {
        (count("requeue_after")? > checks + 1.0).then_some(()).context("not yet")
    })?;
    tests::unregister_webhooks(&cluster)?;
    eventually("the last retry", || (count("success")? >= 3.0).then_some(()).context("not yet"))?;
    wait_for_taints(kube, "n0", &[]).map(drop)
}
