//! Switching over from Volcano's controller manager, and back.

use std::collections::BTreeSet;

use super::*;

fn identities(kube: &Kube) -> Result<BTreeSet<String>> {
    let all = [kube.list("PodGroup")?, kube.list("HyperNode")?, kube.list("Node")?].concat();
    Ok(all.iter().map(|one| format!("{} {}", name_of(one), one["metadata"]["uid"])).collect())
}

#[test]
#[cfg_attr(not(VOLCANO_CONTROLLER_MANAGER), ignore = "needs VOLCANO_CONTROLLER_MANAGER")]
fn volcanos_objects_are_taken_over_unchanged_and_handed_back() -> Result<()> {
    let program = upstream(CONTROLLER_MANAGER)?;
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    kube.create_all([
        racked_node("a", "s", "r1"),
        racked_node("b", "s", "r1"),
        racked_node("c", "s", "r2"),
        under_volcanos_name(label_discovery()),
    ])?;
    create_pods(kube)?;
    let theirs = start_theirs(&program, &cluster)?;
    wait_until_settled(kube, 3)?;
    let before = identities(kube)?;

    // A dry run beside Volcano must predict only the writes that the real switch then makes.
    let rehearsal = start_ours(&cluster, &["--dry-run"])?;
    rehearsal.wait_for_metric("controller_manager_changes_total", &["hypernodes"], 3.0)?;
    rehearsal.settle()?;
    let foretold = rehearsal.changes(&[])?;
    drop((rehearsal, theirs));

    cluster.forget_requests()?;
    let mut ours = start_ours(&cluster, &[])?;
    tree::wait_for_shape(kube, "((a b) (c))")?;
    ours.settle()?;
    let writes = cluster.writes()?;
    assert!(writes.iter().all(|write| write.starts_with("patch hypernodes")), "{writes:?}");
    assert_eq!((writes.len() as f64, identities(kube)?), (foretold, before.clone()));
    for name in tree::names(kube)? {
        kube.check("HyperNode", &name, "/metadata/generation", 1)?;
    }

    // This manager must also remove an annotation that Volcano copied to the PodGroup.
    let job = kube.patch("Job", "job", annotated(json!({"volcano.sh/sla-waiting-time": null})))?;
    let inherited = "/metadata/annotations/volcano.sh~1sla-waiting-time";
    kube.wait_for("PodGroup", &group_of(&job), inherited, Value::Null)?;
    kube.create_all([racked_node("d", "s2", "r3"), pod("meanwhile", json!({}))])?;
    tree::wait_for_shape(kube, "((a b) (c)) ((d))")?;
    wait_until_settled(kube, 5)?;
    ours.stop("TERM")?;

    let (handed_back, names) = (identities(kube)?, tree::names(kube)?);
    let _theirs = start_theirs(&program, &cluster)?;
    kube.create(racked_node("e", "s2", "r3"))?;
    kube.wait_for("HyperNode", &tree::named(kube, "tier1-r3")?, "/status/nodeCount", 2)?;
    let later = kube.create(pod("later", json!({})))?;
    kube.wait_for("Pod", "later", GROUP_OF_POD, group_of(&later))?;
    assert_eq!(tree::names(kube)?, names);
    assert!(before.is_subset(&handed_back) && handed_back.is_subset(&identities(kube)?));
    Ok(())
}
