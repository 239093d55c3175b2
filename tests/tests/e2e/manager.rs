//! Tests the process as a whole.

use std::time::Instant;

use tests::{Web, crd, metric_sum, output};

use crate::support::*;

fn start_all(cluster: &ControlPlane, flags: &[&str]) -> Result<Manager> {
    Manager::spawn(
        Manager::command(cluster, User::Manager)?.args(sample::flags(cluster)?).args(flags),
    )?
    .ready()
}

#[test]
fn all_controllers_share_one_watch_on_pods_and_one_on_nodes() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let watches = || -> Result<[f64; 2]> {
        let metrics = cluster.kube.text("/metrics")?;
        let of =
            |resource| metric_sum(&metrics, "apiserver_longrunning_requests", &[resource, "WATCH"]);
        Ok([of(r#"resource="pods""#)?, of(r#"resource="nodes""#)?])
    };
    // Count the API server's own watches first, as a baseline.
    let own = watches()?;
    for (controllers, expected) in
        [("--controllers=*", [1.0, 1.0]), ("--controllers=hypernode", [0.0, 1.0])]
    {
        let mut manager = start_all(&cluster, &[controllers])?;
        manager.settle()?;
        assert_eq!(watches()?, [own[0] + expected[0], own[1] + expected[1]], "{controllers}");
        manager.stop("INT")?;
        eventually("its watches to end", || {
            (watches()? == own).then_some(()).context("some are open")
        })?;
    }
    Ok(())
}

#[test]
fn a_restart_on_a_settled_cluster_writes_only_leases_and_events() -> Result<()> {
    let cluster = empty_cluster()?;
    sample::create(&cluster.kube)?;
    let mut first = start_all(&cluster, &[])?;
    sample::wait_until_done(&cluster.kube)?;
    first.settle()?;
    first.stop("TERM")?;
    sample::check_deletions(&cluster)?;

    cluster.forget_requests()?;
    let second = start_all(&cluster, &[])?;
    second.settle()?;
    for controller in [
        "podgroup",
        "hypernode",
        "cloud-node",
        "cloud-node-lifecycle",
        "pool-coordinator",
        "nodepool-label",
    ] {
        second.wait_for_metric(
            "controller_runtime_reconcile_total",
            &[&format!("\"{controller}\"")],
            1.0,
        )?;
    }
    assert_eq!(cluster.writes()?, [""; 0]);
    Ok(())
}

#[test]
fn a_dry_run_writes_nothing_and_lists_each_change_once() -> Result<()> {
    let cluster = empty_cluster()?;
    sample::create(&cluster.kube)?;
    cluster
        .kube
        .create(pod("warned", annotated(json!({"volcano.sh/network-topology-mode": "firm"}))))?;
    let mut command = Manager::command(&cluster, User::Manager)?;
    command.args(sample::flags(&cluster)?).args(["--dry-run", "--node-monitor-period=100ms"]);
    let mut manager = Manager::start_with_webhooks(&cluster, &mut command)?;
    manager.wait_for_metric("controller_manager_changes_total", &[r#"dry_run="true""#], 15.0)?;
    manager.settle()?;

    let admitted = cluster.kube.create_with(edge_pod("new", "edge", "node"), "?dryRun=All")?;
    assert_eq!(admitted["spec"]["tolerations"], outage_tolerations(Some(1)));
    cluster.kube.create_with(hypernode("loop", 2, &["loop"]), "?dryRun=All")?;
    // A change to the same field with a different value must be logged as a new change.
    cluster.kube.patch(
        "Pod",
        "at-the-edge",
        json!({"spec": {"tolerations": outage_tolerations(Some(7))}}),
    )?;
    manager.wait_for_log("tolerationSeconds: 7 -> (none)")?;
    manager.stop("TERM")?;

    assert_eq!(cluster.requests()?.iter().filter(|request| request.is_write()).count(), 0);
    let log = manager.process.log();
    for line in [
        r#""would delete","controller":"cloud-node-lifecycle","object":"Node scrapped""#,
        r#""object":"Pod default/gang-1""#,
        r#"needs a group of 2","workload":"ReplicaSet default/gang","fields":"spec.minMember: (none) -> 2; "#,
        "would deny",
        "would mutate",
    ] {
        assert_eq!(log.matches(line).count(), 1, "{line}");
    }
    assert_eq!(log.matches("would create").count(), 5, "two groups and three HyperNodes");
    Ok(())
}

#[test]
fn a_missing_crd_is_waited_for_and_so_is_one_that_was_removed() -> Result<()> {
    let cluster = ControlPlane::start_without_crds()?;
    let (kube, manager) = (&cluster.kube, Manager::start(&cluster, &[])?);
    let waiting = "podgroup waiting: the CRD podgroups.scheduling.volcano.sh is not installed";
    manager.wait_for_state(waiting)?;
    manager.wait_for_state("pool-coordinator running")?;
    manager.wait_for_metric("rest_client_requests_total", &["404"], 20.0)?;
    assert_eq!(
        manager.process.log().matches("podgroups.scheduling.volcano.sh is not installed").count(),
        1
    );
    assert!(!manager.web.get("/readyz?verbose")?.contains("cloud-node"), "there is no provider");

    let group = group_of(&kube.create(pod("p", json!({})))?);
    for _ in 0..2 {
        kube.create(crd("PodGroup")?)?;
        kube.wait_to_exist("PodGroup", &group)?;
        kube.delete("CustomResourceDefinition", "podgroups.scheduling.volcano.sh")?;
        manager.wait_for_state(waiting)?;
        kube.wait_for("Lease", "controller-manager-podgroup", "/spec/holderIdentity", "")?;
        kube.wait_to_go("CustomResourceDefinition", "podgroups.scheduling.volcano.sh")?;
    }
    kube.check("Pod", "p", GROUP_OF_POD, group).map(drop)
}

#[test]
fn with_no_api_server_it_is_alive_but_not_ready() -> Result<()> {
    let mut manager = Manager::spawn(tests::manager_command()?.arg("--master=http://127.0.0.1:0"))?;
    manager.wait_for_state("[-]podgroup syncing: cannot follow")?;
    assert!(
        manager
            .web
            .get("/readyz")
            .unwrap_err()
            .to_string()
            .contains("503: [-]api-server has not answered")
    );
    assert_eq!([manager.web.get("/livez")?, manager.web.get("/healthz")?], ["ok\n"; 2]);
    manager.stop("TERM")
}

#[test]
fn the_arguments_of_volcanos_chart_start_it() -> Result<()> {
    let cluster = empty_cluster()?;
    let config_map =
        merged(label_discovery(), json!({"metadata": {"name": "vc-controller-configmap"}}));
    cluster.kube.create_all([config_map, racked_node("n", "s", "r")])?;
    let mut command = tests::manager_command()?;
    command.envs([
        ("KUBECONFIG", &*cluster.kubeconfig(User::Manager)?),
        ("KUBE_POD_NAMESPACE", "default"),
        ("HELM_RELEASE_NAME", "vc"),
    ]);
    command.args([
        "--logtostderr",
        "--enable-healthz=true",
        "--enable-metrics=true",
        "--leader-elect=true",
        "--leader-elect-resource-namespace=default",
    ]);
    command.args([
        "--leader-elect-resource-name=vc-hypernode-controller-manager",
        "--kube-api-qps=50",
        "--kube-api-burst=100",
        "-v=4",
        "2>&1",
    ]);
    command.args([
        "--healthz-address=127.0.0.1:0",
        "--tls-cert-file",
        &cluster.files.path("tls.crt"),
        "--tls-private-key-file",
        &cluster.files.path("tls.key"),
    ]);
    let manager = Manager::spawn(&mut command)?.ready()?;
    tree::wait_for_shape(&cluster.kube, "((n))")?;
    assert_eq!(
        cluster.kube.list("Lease")?.iter().map(name_of).collect::<Vec<_>>(),
        ["vc-hypernode-controller-manager"]
    );
    let second_listener = Web::new(
        &format!("https://{}", manager.listener("--healthz-address")?),
        Some(&cluster.certificate),
    )?;
    second_listener.get("/healthz").map(drop)
}

#[test]
fn the_rate_limit_holds_writes_back_but_never_a_lease() -> Result<()> {
    let cluster = empty_cluster()?;
    let flags = [
        "--controllers=podgroup",
        "--kube-api-qps=2",
        "--kube-api-burst=6",
        "--leader-elect-retry-period=200ms",
    ];
    let (started, manager) = (Instant::now(), Manager::start(&cluster, &flags)?);
    cluster.kube.create_all((0..100).map(|n| pod(&format!("p{n}"), json!({}))))?;
    manager.wait_for_metric("rest_client_requests_total", &["PUT"], 30.0)?;
    let writes = cluster.writes()?.len();
    assert!(
        (1..=2 * started.elapsed().as_secs() as usize + 8).contains(&writes),
        "{writes} writes"
    );
    assert!(!manager.process.log().contains("lost the Lease"));
    Ok(())
}

#[test]
fn cleanup_restores_what_was_changed_once_no_manager_runs() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, kubelets) = (&cluster.kube, Kubelets::new(&cluster.kube));
    kube.create_all([
        edge_node("edge", "pool"),
        edge_pod("p", "edge", "node"),
        json!({"kind": "Secret", "metadata": {"name": "other"}}),
    ])?;
    let flags =
        ["--webhook-address=127.0.0.1:0", "--webhook-service=gone", "--webhook-configuration=gone"];
    let mut manager = Manager::start(&cluster, &flags)?;
    kubelets.delegate("edge");
    wait_for_taints(kube, "edge", &["node.openyurt.io/unschedulable"])?;
    kube.wait_for("Pod", "p", "/spec/tolerations", outage_tolerations(None))?;
    let cleanup = |flags: &[&str]| {
        output(Manager::command(&cluster, User::Manager)?.arg("cleanup").args(flags))
    };
    assert!(cleanup(&[]).unwrap_err().to_string().contains("a manager still runs"));
    manager.stop("TERM")?;

    cluster.forget_requests()?;
    cleanup(&["--dry-run"])?;
    assert!(cluster.requests()?.iter().all(|request| !request.is_write()));
    cleanup(&[])?;
    kube.check("Pod", "p", "/spec/tolerations", outage_tolerations(Some(1)))?;
    kube.check("Pod", "p", "/metadata/annotations", json!({"apps.openyurt.io/autonomy": "node"}))?;
    kube.check("Node", "edge", "/spec/taints", Value::Null)?;
    assert_eq!(
        (
            kube.list("Lease")?.len(),
            kube.exists("Secret", "gone-tls")?,
            kube.exists("Secret", "other")?
        ),
        (0, false, true)
    );
    Ok(())
}

#[test]
fn cleanup_waits_for_leases_that_were_not_released() -> Result<()> {
    let cluster = empty_cluster()?;
    let killed = Manager::start(&cluster, &SHORT_LEASES)?;
    killed.settle()?;
    drop(killed);
    // `cleanup` must not wait forever for a Lease whose holder has a clock that is ahead.
    let renewal = json!({"spec": {"renewTime": "2100-01-01T00:00:00.000000Z"}});
    cluster.kube.patch("Lease", name_of(&cluster.kube.list("Lease")?[0]), renewal)?;
    output(Manager::command(&cluster, User::Manager)?.arg("cleanup"))?;
    assert_eq!(cluster.kube.list("Lease")?, [Value::Null; 0]);
    Ok(())
}
