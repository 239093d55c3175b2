//! Tests the `plan` command.

mod effects;
mod incomplete;
mod waits;

use std::{collections::BTreeSet, process::Command};

use crate::support::{plan::plan, *};

fn changes(report: &Value) -> Vec<&Value> {
    let controllers = report["controllers"].as_array().unwrap().iter();
    controllers.flat_map(|it| it["changes"].as_array().unwrap()).collect()
}

fn allow_reading(kube: &Kube) -> Result<()> {
    let rules =
        [json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]})];
    kube.create(json!({"kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": rules}))?;
    kube.create(json!({
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "reader"},
        "roleRef": {"kind": "ClusterRole", "name": "reader"},
        "subjects": [{"kind": "User", "name": User::Limited.name()}],
    }))
    .map(drop)
}

#[test]
fn with_read_access_it_lists_what_the_manager_then_does_and_afterwards_nothing() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    allow_reading(kube)?;
    sample::create(kube)?;
    let deployment = kube.create(workload("Deployment", "train", 2, json!({})))?;
    kube.patch("ReplicaSet", "gang", owned_by(&deployment))?;
    let run = |flags: &[&str]| {
        plan(Manager::command(&cluster, User::Limited)?.args(sample::flags(&cluster)?), flags)
    };

    let (gang, idle) = (kube.get("ReplicaSet", "gang")?, kube.get("ReplicaSet", "idle")?);
    let text = run(&[])?;
    text.expect(
        2,
        &[
            &format!("podgroup: 4 changes\n  - delete PodGroup default/{}, of ReplicaSet idle\n", group_of(&idle)),
            &format!("  + create PodGroup default/{}, of Deployment train\n", group_of(&gang)),
            "      reason: ReplicaSet gang needs a group of 2\n",
            "      spec.minMember: (none) -> 2\n",
            "  ~ patch Pod default/gang-1, of Deployment train\n",
            "cloud-node-lifecycle: 1 change\n  - delete Node scrapped\n      reason: its instance is terminated\n",
            r#"spec.tolerations[key="node.kubernetes.io/unreachable"].tolerationSeconds: 1 -> (none)"#,
            "Volcano's controller manager does not seem to run",
            "  podgroups in scheduling.volcano.sh: create, delete, patch\n",
            "Warnings\n  ! ConfigMap default/discovery (hypernode: UnplacedNodes)\n",
            "Plan: 2 to delete, 4 to create, ",
        ],
    )?;
    assert!(!text.stdout.contains('\x1b') && !text.stderr.contains("WARN"), "{}", text.stderr);
    let report = run(&["--output=json"])?.expect(2, &[])?.json()?;
    let mut writes = cluster.requests()?;
    writes.retain(|it| it.is_write() && it.resource != "selfsubjectaccessreviews");
    assert!(writes.is_empty(), "{writes:?}");

    cluster.forget_requests()?;
    let mut command = Manager::command(&cluster, User::Manager)?;
    let manager = Manager::spawn(command.args(sample::flags(&cluster)?))?.ready()?;
    sample::wait_until_done(kube)?;
    manager.settle()?;
    let line = |change: &&Value| {
        let [verb, kind, name] =
            [&change["verb"], &change["object"]["kind"], &change["object"]["name"]]
                .map(|it| it.as_str().unwrap());
        format!("{verb} {}s {name}", kind.to_lowercase())
    };
    let mut made = BTreeSet::from_iter(cluster.writes()?);
    // A HyperNode's status is written only once it exists.
    made.retain(|write| !write.starts_with("patch hypernodes"));
    assert_eq!(BTreeSet::from_iter(changes(&report).iter().map(line)), made);
    let labelling = changes(&report).into_iter().find(|it| it["object"]["name"] == "gpu-3");
    let path = r#"metadata.labels["hypershift.openshift.io/nodePool"]"#;
    let field = json!({"path": path, "old": null, "new": "gpus"});
    assert!(labelling.unwrap()["fields"].as_array().unwrap().contains(&field), "{report:#}");

    run(&[])?.expect(0, &["controller-manager still seems to run", "Plan: no changes."]).map(drop)
}

#[test]
fn like_changes_are_summed_up_and_new_objects_left_to_an_incumbent_that_runs() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let owner = kube.create(workload("ReplicaSet", "gang", 8, json!({})))?;
    kube.create_all((0..8).map(|number| pod(&format!("gang-{number}"), owned_by(&owner))))?;
    let command = || {
        let mut command = Manager::command(&cluster, User::Manager)?;
        command.arg("--controllers=podgroup");
        anyhow::Ok(command)
    };
    let run = |flags: &[&str]| plan(&mut command()?, flags);

    let idle = (0..6)
        .map(|number| kube.create(workload("ReplicaSet", &format!("idle-{number}"), 0, json!({}))));
    let idle = idle.collect::<Result<Vec<_>>>()?;
    kube.create_all(idle.iter().map(|owner| pod_group(owner, json!({}))))?;
    let deletions = run(&[])?;
    deletions.expect(2, &["  ... and 3 more changes like these, of ReplicaSet default/idle-"])?;
    assert!(idle.iter().all(|owner| deletions.stdout.contains(name_of(owner))));
    kube.delete("PodGroup", "")?;

    let rest = "  ... and 5 more changes like these, which --all lists\n";
    let short = run(&[])?;
    short.expect(2, &["gang-2", rest, "Plan: 0 to delete, 1 to create, 8 to change."])?;
    assert!(!short.stdout.contains("gang-3"));
    assert!(!run(&["--all"])?.expect(2, &["gang-3", "gang-7"])?.stdout.contains(rest));

    let labels = labelled(json!({"app": "volcano-controller"}));
    kube.create(pod(
        "volcano",
        merged(labels, json!({"spec": {"schedulerName": "default-scheduler"}})),
    ))?;
    kube.patch_status("Pod", "volcano", json!({"phase": "Running"}))?;
    let running =
        "Volcano's controller manager still seems to run: the pod default/volcano is running";
    run(&["--min-age=1h", "--all"])?.expect(
        0,
        &["too new", "Pod default/gang-7", running, "younger than --min-age=3600s: 9."],
    )?;

    let now = format!("{:.6}", jiff::Timestamp::now());
    let spec = json!({"holderIdentity": "vc-0", "renewTime": now, "leaseDurationSeconds": 600});
    kube.create(
        json!({"kind": "Lease", "metadata": {"name": "vc-controller-manager"}, "spec": spec}),
    )?;
    let (command, mut on_terminal) = (command()?, Command::new("python3"));
    on_terminal.args([
        "-c",
        "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))",
    ]);
    on_terminal.env_remove("NO_COLOR").arg(command.get_program()).args(command.get_args());
    let held = "the Lease default/vc-controller-manager is held by vc-0";
    plan(&mut on_terminal, &[])?.expect(2, &["\x1b[32m  + create PodGroup", held]).map(drop)
}
