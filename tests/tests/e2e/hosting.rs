//! Tests the kube-runtime controller that docs/adding-a-controller.md starts from.

use std::process::Command;

use controllers_framework::Initializer;
use controllers_kube_runtime::Hosted;
use kube::{
    core::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{controller::Action, watcher::Config},
};
use tests::{build_beside_tests, output};

use crate::support::{plan::plan, *};

fn member(name: &str, roster: &str) -> Value {
    pod(name, labelled(json!({"example.com/roster": roster})))
}

fn roster(name: &str) -> Value {
    json!({"kind": "Roster", "metadata": {"name": name}, "spec": {}})
}

#[test]
fn a_kube_runtime_controller_shares_watches_fails_over_and_writes_nothing_in_a_dry_run()
-> Result<()> {
    let (program, cluster) = (build_beside_tests("--example=roster")?, ControlPlane::start()?);
    let kube = &cluster.kube;
    let start = |user, flags: &[&str]| {
        let mut command = Manager::command_for(&program, &cluster, user)?;
        Manager::spawn(command.args(SHORT_LEASES).args(flags))?.ready()
    };
    let mut first = start(User::Manager, &[])?;
    first.wait_for_state("roster waiting: the CRD rosters.example.com is not installed")?;
    first.wait_for_state("podgroup running")?;
    kube.create(serde_json::from_str(&output(Command::new(&program).arg("crd"))?)?)?;
    first.wait_for_state("roster running")?;

    kube.create(roster("red"))?;
    kube.wait_for("Roster", "red", "/status/pods", 0)?;
    kube.check("Roster", "red", "/metadata/finalizers", json!(["example.com/announce-the-end"]))?;
    let pod_a = kube.create(member("a", "red"))?;
    kube.create(pod("unlabelled", json!({})))?;
    kube.wait_for("Roster", "red", "/status/pods", 1)?;
    kube.wait_to_exist("PodGroup", &group_of(&pod_a))?;
    kube.delete("ConfigMap", "red")?;
    kube.wait_for("ConfigMap", "red", "/data", json!({"a": ""}))?;
    assert_eq!(cluster.audit.most_watches(User::Manager, "pods")?, 1);
    first.wait_for_metric("controller_runtime_reconcile_total", &["roster", "success"], 3.0)?;
    assert!(first.changes(&["roster", "configmaps"])? >= 2.0);
    let has_span =
        |line: &str| line.contains("configmaps") && line.contains(r#""key":"default/red""#);
    assert!(first.process.log().lines().any(has_span));

    let mut second = start(User::Rival, &[])?;
    second.wait_for_state("roster standby")?;
    first.process.signal("KILL")?;
    kube.create(roster("blue"))?;
    kube.wait_for("Roster", "blue", "/status/pods", 0)?;
    kube.patch("Pod", "a", labelled(json!({"example.com/roster": "blue"})))?;
    kube.wait_for("Roster", "blue", "/status/pods", 1)?;
    kube.wait_for("Roster", "red", "/status/pods", 0)?;

    let policy = refuse_writes(&cluster, "", "configmaps", "red")?;
    kube.create(member("b", "red"))?;
    second.wait_for_metric("controller_runtime_reconcile_errors_total", &["roster"], 1.0)?;
    tests::unregister_webhooks(&cluster)?;
    drop(policy);
    kube.wait_for("Roster", "red", "/status/pods", 1)?;
    second.stop("TERM")?;

    kube.delete("Roster", "red")?;
    kube.create(roster("green"))?;
    kube.create(member("c", "blue"))?;
    cluster.forget_requests()?;
    first = start(User::Manager, &["--dry-run", "--controllers=roster"])?;
    // The four changes are the finalizers of red and green, and the list and status of blue.
    first.wait_for_metric("controller_manager_changes_total", &[r#"dry_run="true""#], 4.0)?;
    // Reconciling red again repeats its Event, which must not count as another change.
    kube.patch("Roster", "red", labelled(json!({"look": "again"})))?;
    first.settle()?;
    assert_eq!(first.changes(&[])?, 4.0);
    assert_eq!(first.metric("controller_runtime_reconcile_errors_total", &[])?, 0.0);
    assert!(cluster.requests()?.iter().all(|request| !request.is_write()));
    let mut command = Manager::command_for(&program, &cluster, User::Manager)?;
    plan(&mut command, &["--controllers=roster"])?.expect(
        2,
        &[
            "roster: 4 changes\n  ~ patch ConfigMap default/blue, of Roster blue\n",
            "data.c: (none) -> \"\"\n",
            "status.pods: 1 -> 2\n",
            r#"metadata.finalizers: ["example.com/announce-the-end"] -> []"#,
        ],
    )?;

    let _leader = start(User::Manager, &["--controllers=roster"])?;
    kube.wait_to_go("Roster", "red")?;
    kube.wait_for_event("red", "Normal Disbanded").map(drop)
}

#[test]
fn a_dry_run_does_not_judge_a_reconciler_that_has_not_opted_in() -> Result<()> {
    let cluster = empty_cluster()?;
    let _inside = tests::runtime().enter();
    let racks = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Rack"));
    for (dry_run, opts_in, is_started) in
        [(true, false, false), (true, true, true), (false, false, true)]
    {
        let hosted = Hosted::<DynamicObject>::new_with("racks", Config::default(), &racks);
        let mut controller = if opts_in { hosted.safe_in_dry_run() } else { hosted }.build(
            async |_, _| anyhow::Ok(Action::await_change()),
            |_, _, _| Action::await_change(),
            async |_| Ok(().into()),
        );
        let registry = prometheus::Registry::new();
        let needs = Initializer::new(cluster.kube.api().clone(), &registry, dry_run)?
            .initialize(&mut controller)?;
        assert_eq!(needs.skipped.is_none(), is_started);
        assert_eq!(needs.permissions.iter().any(|it| it.resource == "racks"), is_started);
    }
    Ok(())
}
