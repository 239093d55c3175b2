//! Volcano's own chart, with only the controller's image changed.

use tests::{PodRunner, batch::*};

use super::{installation::Installation, job_comparison::with_every_plugin, *};

#[test]
#[cfg_attr(not(VOLCANO_CHART), ignore = "needs VOLCANO_CHART")]
fn it_works_with_the_deployments_arguments_and_within_its_role() -> Result<()> {
    // These values make the chart pass every argument that it supports.
    let volcano = Installation::new(json!({
        "leader_elect_enable": true,
        "scheduler_name": "volcano",
        "controller_enabled_controllers": "*,-sharding-controller",
        "controller_config_override": {"networkTopologyDiscovery": [label_source(&["example.com/rack"])]},
    }))?;
    let (cluster, mut manager) = (&volcano.cluster, volcano.start_ours(&[])?);
    let (kube, _pods) = (&cluster.kube, PodRunner::start(&cluster.kube, Some("a")));
    let spec = job_spec(&[task("a", 1, "true")], json!({"ttlSecondsAfterFinished": 0}));
    kube.create_all([
        object("Queue", "default", json!({})),
        racked_node("a", "s", "r"),
        with_every_plugin("all", "default"),
        object("JobTemplate", "step", spec.clone()),
        object("JobFlow", "flow", json!({"flows": [{"name": "step"}]})),
        object(
            "VolcanoCronJob",
            "cron",
            json!({"schedule": "@every 1s", "jobTemplate": {"spec": spec}}),
        ),
        object("ColocationConfiguration", "all", json!({"selector": {}, "memoryQos": {}})),
    ])?;
    create_pods(kube)?;
    wait_until_settled(kube, 1)?;

    let mut job = kube.wait_for("VolcanoJob", "all", "/status/state/phase", "Running")?;
    job["spec"]["tasks"][1]["replicas"] = json!(3);
    kube.patch("VolcanoJob", "all", json!({"spec": job["spec"]}))?;
    kube.wait_for(
        "Pod",
        "all-worker-2",
        "/metadata/annotations/volcano.sh~1colocation-config-name",
        "all",
    )?;
    kube.create_all([command("TerminateJob", "all"), command("CloseQueue", "default")])?;
    kube.wait_for("VolcanoJob", "all", "/status/state/phase", "Terminated")?;
    kube.wait_for("Queue", "default", "/status/state", "Closing")?;
    kube.wait_for("JobFlow", "flow", "/status/state/phase", "Succeed")?;
    kube.wait_for("JobTemplate", "step", "/status/jobDependsOnList/0", "flow-step")?;
    kube.wait_for_event("cron", "SawCompletedJob")?;
    manager.wait_for_metric("controller_manager_changes_total", &[r#""gc""#], 1.0)?;
    kube.get("Lease", "volcano-system/vc-controller-manager")?;
    manager.stop("TERM")?;

    let forbidden =
        Vec::from_iter(cluster.requests()?.into_iter().filter(|request| request.code == 403));
    ensure!(forbidden.is_empty(), "{forbidden:?}");
    Ok(())
}
