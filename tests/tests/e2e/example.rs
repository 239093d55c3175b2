//! Tests the example controller that docs/adding-a-controller.md walks through.

use tests::{build_beside_tests, output};

use crate::support::{plan::plan, *};

#[test]
fn the_example_gets_flags_a_lease_events_and_dry_runs_from_the_framework() -> Result<()> {
    const ROLE: &str = "/metadata/labels/node-role.kubernetes.io~1gpu";
    let (program, cluster) = (build_beside_tests("--example=node_role")?, empty_cluster()?);
    let kube = &cluster.kube;
    let start = |dry_run: bool| {
        let mut command = Manager::command_for(&program, &cluster, User::Manager)?;
        command.args(["--controllers=node-role", "--role-from-label=team"]);
        Manager::spawn(command.arg(format!("--dry-run={dry_run}")))?.ready()
    };
    kube.create(node("a", labelled(json!({"team": "gpu"}))))?;
    start(true)?.wait_for_log("would patch")?;
    let mut command = Manager::command_for(&program, &cluster, User::Manager)?;
    let field = r#"metadata.labels["node-role.kubernetes.io/gpu"]: (none) -> """#;
    plan(&mut command, &["--controllers=node-role", "--role-from-label=team"])?
        .expect(2, &["~ patch Node a", field])?;
    kube.check("Node", "a", ROLE, Value::Null)?;

    let _manager = start(false)?;
    kube.wait_for("Node", "a", ROLE, "")?;
    kube.get("Lease", "controller-manager-node-role")?;
    kube.create(node("b", labelled(json!({"team": ""}))))?;
    kube.wait_for_event("b", "Warning InvalidRole")?;
    let text = output(Manager::command_for(&program, &cluster, User::Manager)?.args([
        "explain",
        "node",
        "b",
        "--role-from-label=team",
    ]))?;
    assert!(text.contains("! node-role: Node b: team is \"\", not a valid role name"), "{text}");
    Ok(())
}
