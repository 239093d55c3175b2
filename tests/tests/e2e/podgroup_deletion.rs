//! Tests when `podgroup` deletes a group that has no pods, and when it keeps one.

use axum::{Router, body::Bytes};
use http::Method;

use crate::{
    podgroup::{naming, start},
    support::{server::Server, *},
};

/// Waits until the manager has had its chance to delete each group that exists now.
pub fn wait_for_a_sweep(kube: &Kube, manager: &Manager) -> Result<()> {
    manager.settle()?;
    let idle = kube.create(workload("ReplicaSet", "sentinel", 0, json!({})))?;
    kube.create(pod_group(&idle, json!({})))?;
    kube.wait_to_go("PodGroup", &group_of(&idle))?;
    kube.delete("ReplicaSet", "sentinel")?;
    manager.settle()
}

/// How often the manager has read these resources, other than by watching.
pub fn reads(cluster: &ControlPlane, resources: &[&str]) -> Result<usize> {
    let requests = cluster.requests()?.into_iter();
    let reads = requests.filter(|request| ["get", "list"].contains(&&*request.verb));
    Ok(reads.filter(|request| resources.contains(&&*request.resource)).count())
}

#[test]
fn a_finished_workflows_groups_go_after_a_shared_read_and_come_back() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, manager) = (&cluster.kube, start(&cluster, &[])?);
    let owners = Vec::from_iter((0..30).map(|n| workflow(&format!("flow-{n}"))));
    kube.create_all(owners.iter().map(|owner| pod(name_of(owner), owned_by(owner))))?;
    for owner in &owners {
        kube.wait_for("Pod", name_of(owner), GROUP_OF_POD, group_of(owner))?;
        kube.patch_status("Pod", name_of(owner), json!({"phase": "Succeeded"}))?;
    }
    cluster.forget_requests()?;
    kube.delete("Pod", "")?;
    owners.iter().try_for_each(|owner| kube.wait_to_go("PodGroup", &group_of(owner)))?;
    let lists = reads(&cluster, &["pods"])?;
    assert!((1..10).contains(&lists), "{lists} lists for 30 groups");

    cluster.forget_requests()?;
    kube.create(pod("next", owned_by(&owners[0])))?;
    kube.wait_for("Pod", "next", GROUP_OF_POD, group_of(&owners[0]))?;
    manager.settle()?;
    let mut writes = cluster.writes()?;
    writes.retain(|write| write.ends_with("flow-0") && write.starts_with("create"));
    assert_eq!((writes.len(), kube.list("PodGroup")?.len()), (1, 1));
    Ok(())
}

#[test]
fn what_keeps_a_group_costs_no_read_and_the_group_goes_after_it() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let [finished, terminating, visited] = ["finished", "terminating", "visited"].map(workflow);
    let member = |owner: &Value| merged(owned_by(owner), naming(&group_of(owner)));
    kube.create_all([
        pod("finished", member(&finished)),
        pod("terminating", merged(member(&terminating), json!({"spec": {"nodeName": "n"}}))),
        pod("visitor", naming(&group_of(&visited))),
    ])?;
    kube.patch_status("Pod", "finished", json!({"phase": "Failed"}))?;
    kube.send(Method::DELETE, &Kube::path("Pod", "terminating")?, &Value::Null)?;
    let short_of_pods = kube.create(workload("StatefulSet", "short", 2, json!({})))?;
    let for_now = [finished, terminating, visited, short_of_pods];
    kube.create_all(for_now.iter().map(|owner| pod_group(owner, json!({}))))?;

    let volcano_job = json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"});
    let mut not_controlled = pod_group(&workflow("loose"), json!({}));
    not_controlled["metadata"]["ownerReferences"][0]["controller"] = false.into();
    kube.create_all([
        pod_group(&merged(workflow("podgroup"), volcano_job), json!({})),
        pod_group(&workflow("by-hand"), json!({"metadata": {"name": "training"}})),
        pod_group(&workflow("orphaned"), json!({"metadata": {"ownerReferences": null}})),
        pod_group(&workflow("one"), owned_by(&workflow("another"))),
        not_controlled,
    ])?;

    let manager = start(&cluster, &[])?;
    manager.settle()?;
    cluster.forget_requests()?;
    wait_for_a_sweep(kube, &manager)?;
    assert_eq!(kube.list("PodGroup")?.len(), 9);
    assert_eq!(reads(&cluster, &["pods", "statefulsets"])?, 1, "only the sentinel costs one");

    kube.delete("Pod", "")?;
    kube.patch("StatefulSet", "short", json!({"spec": {"replicas": 0}}))?;
    for_now.iter().try_for_each(|owner| kube.wait_to_go("PodGroup", &group_of(owner)))?;
    manager.settle()?;
    assert_eq!(kube.list("PodGroup")?.len(), 5);
    Ok(())
}

#[test]
fn a_pod_that_arrives_between_the_live_read_and_the_deletion_gets_its_group_back() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let owners = [workflow("flow"), kube.create(workload("ReplicaSet", "set", 0, json!({})))?];
    let client = kube.clone();
    // The API server calls this while it holds the manager's request to delete a group.
    let create_a_pod = move |review: Bytes| async move {
        let asked = serde_json::from_slice::<Value>(&review).unwrap()["request"].take();
        let owners = &asked["oldObject"]["metadata"]["ownerReferences"];
        let racer = merged(
            pod(owners[0]["name"].as_str().unwrap(), naming(asked["name"].as_str().unwrap())),
            json!({"apiVersion": "v1", "metadata": {"ownerReferences": owners}}),
        );
        let created = client.exchange(Method::POST, &Kube::path("Pod", "").unwrap(), &racer).await;
        let response = json!({"uid": asked["uid"], "allowed": created.is_ok()});
        let review = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": response,
        });
        server::answer(200, review).unwrap()
    };
    let server = Server::route(Some(&cluster.certificate), Router::new().fallback(create_a_pod))?;
    let webhook = json!({
        "path": "/",
        "mutating": false,
        "group": "scheduling.volcano.sh",
        "resource": "podgroups",
        "operations": ["DELETE"],
    });
    tests::register_webhooks(&cluster, &server.url, &[webhook])?;
    let groups = owners.each_ref().map(|owner| kube.create(pod_group(owner, json!({}))).unwrap());

    let manager = start(&cluster, &[])?;
    for former in &groups {
        eventually("the group to be deleted and made again", || {
            let group = kube.get("PodGroup", name_of(former))?;
            ensure!(group["metadata"]["uid"] != former["metadata"]["uid"], "it is the first one");
            Ok(())
        })?;
    }
    manager.settle()?;
    let deletions = cluster.writes()?.into_iter().filter(|write| write.starts_with("delete"));
    assert_eq!(deletions.count(), 2);
    Ok(())
}

#[test]
fn a_dry_run_deletes_nothing_and_a_refused_deletion_holds_up_no_other() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, [free, protected]) = (&cluster.kube, ["free", "protected"].map(workflow));
    kube.create_all([pod_group(&free, json!({})), pod_group(&protected, json!({}))])?;
    let mut dry_run = start(&cluster, &["--dry-run"])?;
    dry_run.wait_for_metric("controller_manager_changes_total", &["delete"], 2.0)?;
    dry_run.stop("TERM")?;
    assert_eq!(cluster.writes()?, [""; 0]);

    let _policy =
        refuse_writes(&cluster, "scheduling.volcano.sh", "podgroups", &group_of(&protected))?;
    let _manager = start(&cluster, &[])?;
    kube.wait_to_go("PodGroup", &group_of(&free))?;
    kube.wait_for_event(&group_of(&protected), "Warning WriteRefused")?;
    kube.delete("ValidatingWebhookConfiguration", "")?;
    kube.wait_to_go("PodGroup", &group_of(&protected))
}

#[test]
fn a_backlog_of_deletions_keeps_no_new_pod_waiting() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    let namespaces = || (0..40).map(|n| format!("team-{n}"));
    kube.create_all(
        namespaces().map(|name| json!({"kind": "Namespace", "metadata": {"name": name}})),
    )?;
    kube.create_all(namespaces().flat_map(|namespace| {
        let place = json!({"metadata": {"namespace": namespace}});
        (0..20).map(move |n| pod_group(&workflow(&format!("flow-{n}")), place.clone()))
    }))?;
    let manager = start(&cluster, &["--kube-api-qps=20"])?;
    manager.wait_for_metric("controller_manager_changes_total", &["delete"], 1.0)?;
    let new = kube.create(pod("new", json!({})))?;
    kube.wait_for("Pod", "new", GROUP_OF_POD, group_of(&new))?;
    let deleted = manager.changes(&["delete"])?;
    assert!(deleted < 400.0, "it waited for {deleted} of 800 deletions");
    Ok(())
}
