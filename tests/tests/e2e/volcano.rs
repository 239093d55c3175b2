//! Switching over from Volcano's real controller manager, and back.

use std::{collections::BTreeMap, path::Path, process::Command};

use shared_informers::Resources;
use tests::Process;

use crate::support::*;

fn volcano(program: &Path, cluster: &ControlPlane) -> Result<Process> {
    let mut command = Command::new(program);
    command.env_clear().envs([("KUBE_POD_NAMESPACE", "default"), ("HELM_RELEASE_NAME", "vc")]);
    command.args(["--controllers=pg-controller,hyperNode-controller", "--leader-elect=false"]);
    Process::start(command.args(["--kubeconfig", &cluster.kubeconfig(User::Rival)?]))
}

/// What the scheduler reads of each group, with quantities by value.
fn groups(kube: &Kube) -> Result<BTreeMap<String, (Value, Resources)>> {
    let meaning = |mut group: Value| {
        let resources = serde_json::from_value(group["spec"]["minResources"].take())?;
        let metadata = &group["metadata"];
        let owner = &metadata["ownerReferences"][0]["uid"];
        let rest = json!([
            group["spec"],
            group["status"],
            metadata["labels"],
            metadata["annotations"],
            owner
        ]);
        Ok((name_of(&group).to_owned(), (rest, resources)))
    };
    kube.list("PodGroup")?.into_iter().map(meaning).collect()
}

fn create_pods(kube: &Kube) -> Result<()> {
    let inherited = annotated(json!({"volcano.sh/sla-waiting-time": "1h"}));
    let hints = json!({
        "scheduling.volcano.sh/queue-name": "research",
        "volcano.sh/preemptable": "true",
        "volcano.sh/jdb-max-unavailable": "1",
        "volcano.sh/network-topology-mode": "Soft", "volcano.sh/network-topology-highest-tier": "2",
    });
    let spec = json!({
        "containers": containers(8),
        "initContainers": [{
            "name": "init",
            "image": "x",
            "resources": {"limits": {"memory": "1Gi"}},
        }],
        "priorityClassName": "system-node-critical",
    });
    let details = json!({
        "metadata": {"annotations": hints, "labels": {"volcano.sh/cooldown-time": "1m"}},
        "spec": spec,
    });
    for kind in ["ReplicaSet", "StatefulSet", "Job", "DaemonSet"] {
        let owner = kube.create(workload(kind, &kind.to_lowercase(), 3, inherited.clone()))?;
        kube.create(pod(name_of(&owner), merged(owned_by(&owner), details.clone())))?;
    }
    kube.create(pod("bare", json!({}))).map(drop)
}

#[test]
fn volcanos_objects_are_taken_over_unchanged_and_handed_back() -> Result<()> {
    let Some(program) = upstream("VOLCANO_CONTROLLER_MANAGER") else { return Ok(()) };
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    let config_map =
        merged(label_discovery(), json!({"metadata": {"name": "vc-controller-configmap"}}));
    kube.create_all([
        racked_node("a", "s", "r1"),
        racked_node("b", "s", "r1"),
        racked_node("c", "s", "r2"),
        config_map,
    ])?;
    create_pods(kube)?;
    let mut theirs = volcano(&program, &cluster)?;
    theirs.wait_until("Volcano to settle", |_| {
        ensure!(
            kube.list("Pod")?.iter().all(|pod| pod.pointer(GROUP_OF_POD).is_some()),
            "a pod has no group"
        );
        ensure!(tree::names(kube)?.len() == 3, "the tree is incomplete");
        Ok(())
    })?;
    drop(theirs);
    let (names, contents) = (tree::names(kube)?, groups(kube)?);

    cluster.forget_requests()?;
    let mut ours = Manager::start(
        &cluster,
        &[
            "--controllers=podgroup,hypernode",
            "--hypernode-configmap=default/vc-controller-configmap",
        ],
    )?;
    tree::wait_for_shape(kube, "((a b) (c))")?;
    ours.settle()?;
    assert!(
        cluster.writes()?.iter().all(|write| write.starts_with("patch hypernodes")),
        "{:?}",
        cluster.writes()?
    );
    names
        .iter()
        .try_for_each(|name| kube.check("HyperNode", name, "/metadata/generation", 1).map(drop))?;

    // What Volcano set counts as ours to remove, and the groups that we make are the same as its.
    let inheriting = group_of(&kube.get("Job", "job")?);
    let inherit = |time: Option<&str>| {
        kube.patch("Job", "job", annotated(json!({"volcano.sh/sla-waiting-time": time})))
    };
    inherit(None)?;
    kube.wait_for(
        "PodGroup",
        &inheriting,
        "/metadata/annotations/volcano.sh~1sla-waiting-time",
        Value::Null,
    )?;
    inherit(Some("1h"))?;
    ours.settle()?;
    kube.delete("PodGroup", "")?;
    eventually("our groups", || {
        (groups(kube)?.len() == contents.len()).then_some(()).context("some are missing")
    })?;
    assert_eq!(groups(kube)?, contents);
    kube.create(racked_node("d", "s2", "r3"))?;
    tree::wait_for_shape(kube, "((a b) (c)) ((d))")?;
    ours.stop("TERM")?;

    let (names, _theirs) = (tree::names(kube)?, volcano(&program, &cluster)?);
    kube.create(racked_node("e", "s2", "r3"))?;
    kube.wait_for("HyperNode", &tree::named(kube, "tier1-r3")?, "/status/nodeCount", 2)?;
    let later = kube.create(pod("later", json!({})))?;
    kube.wait_for("Pod", "later", GROUP_OF_POD, group_of(&later))?;
    assert_eq!(tree::names(kube)?, names);
    assert!(contents.keys().all(|name| kube.exists("PodGroup", name).unwrap()));
    Ok(())
}
