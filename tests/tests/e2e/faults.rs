//! Injects one fault at a time, and checks that the cluster reaches the right state with nothing
//! wrongly deleted.

use std::collections::BTreeMap;

use crate::support::{
    proxy::{Fault, Proxy},
    *,
};

pub fn start(cluster: &ControlPlane, user: User, flags: &[&str]) -> Result<Manager> {
    Manager::spawn(
        Manager::command(cluster, user)?
            .args(sample::flags(cluster)?)
            .args(SHORT_LEASES)
            .args(flags),
    )
}

fn ends_well(cluster: &ControlPlane) -> Result<()> {
    sample::wait_until_done(&cluster.kube)?;
    sample::check_deletions(cluster)
}

#[test]
fn the_api_server_is_killed_and_a_cut_watch_expires() -> Result<()> {
    let mut cluster = ControlPlane::start()?;
    let (kube, proxy) = (&cluster.kube.clone(), Proxy::start(&cluster)?);
    let mut direct = start(&cluster, User::Manager, &[])?.ready()?;
    direct.settle()?;
    let behind_proxy = start(&cluster, User::Rival, &[&proxy.flag()])?.ready()?;
    kube.create(racked_node("vanishing", "s", "a"))?;
    behind_proxy.wait_for_metric("controller_manager_informer_objects", &["\"nodes\""], 1.0)?;
    proxy.set(Fault::CutWatches);
    kube.delete("Node", "vanishing")?;

    cluster.kill_api_server();
    direct.wait_for_log("lost the Lease")?;
    direct.web.get("/livez")?;
    direct.web.get("/readyz")?;
    // A new API server has no watch history, so the resource versions of the cut watches have
    // expired.
    cluster.start_api_server()?;
    eventually("the CRDs", || {
        ["PodGroup", "Machine"].into_iter().try_for_each(|kind| kube.list(kind).map(drop))
    })?;
    proxy.set(Fault::None);
    sample::create(kube)?;
    ends_well(&cluster)?;
    behind_proxy.wait_for_metric("controller_manager_informer_lists_total", &["\"nodes\""], 2.0)?;

    direct.stop("TERM")?;
    behind_proxy.settle()?;
    ends_well(&cluster)
}

#[test]
fn a_connection_goes_silent() -> Result<()> {
    let cluster = empty_cluster()?;
    let proxy = Proxy::start(&cluster)?;
    let manager = start(&cluster, User::Manager, &[&proxy.flag()])?.ready()?;
    manager.settle()?;
    proxy.set(Fault::Silence);
    sample::create(&cluster.kube)?;
    manager.wait_for_log("it could not be renewed in time")?;
    proxy.set(Fault::None);
    ends_well(&cluster)
}

#[test]
fn a_storm_of_429_and_500_passes() -> Result<()> {
    let cluster = empty_cluster()?;
    let (since, proxy) = (cluster.kube.version("HyperNode")?, Proxy::start(&cluster)?);
    sample::create(&cluster.kube)?;
    proxy.set(Fault::Storm);
    let manager = start(&cluster, User::Manager, &[&proxy.flag()])?;
    manager.wait_for_metric("rest_client_requests_total", &["429"], 20.0)?;
    manager.wait_for_metric("controller_manager_changes_total", &[], 3.0)?;
    proxy.set(Fault::None);
    ends_well(&cluster)?;
    tree::was_always_valid(&cluster.kube, &since)
}

#[test]
fn the_manager_is_killed_during_a_burst() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    sample::create(kube)?;
    kube.create_all((0..100).map(|n| pod(&format!("burst-{n}"), json!({}))))?;
    // The rate limit ensures that the manager is still writing when it is killed.
    let killed = start(&cluster, User::Manager, &["--kube-api-qps=20"])?;
    killed.wait_for_metric("controller_manager_changes_total", &[], 20.0)?;
    drop(killed);
    assert!(kube.list("PodGroup")?.len() < 100);
    let _next = start(&cluster, User::Manager, &[])?;
    ends_well(&cluster)?;
    eventually("every pod to have its group", || check_groups(kube))
}

#[test]
fn a_permission_is_taken_away_and_given_back() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let everything_in = |groups: &[&str]| {
        json!({
            "rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}],
        })
    };
    let (role, subject) =
        (json!({"kind": "ClusterRole", "name": "r"}), json!({"kind": "User", "name": "limited"}));
    kube.create(merged(
        json!({"kind": "ClusterRole", "metadata": {"name": "r"}}),
        everything_in(&["*"]),
    ))?;
    kube.create(json!({
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "r"},
        "roleRef": role,
        "subjects": [subject],
    }))?;
    let manager = start(&cluster, User::Limited, &[&proxy.flag()])?.ready()?;
    manager.wait_for_metric("controller_manager_controller_state", &["running"], 6.0)?;

    kube.patch(
        "ClusterRole",
        "r",
        everything_in(&[
            "",
            "apps",
            "batch",
            "coordination.k8s.io",
            "topology.volcano.sh",
            "cluster.x-k8s.io",
        ]),
    )?;
    let limited = cluster.client(User::Limited)?;
    eventually("the role to change", || limited.list("PodGroup").err().context("it still may"))?;
    sample::create(kube)?;
    kube.create(pod("refused", json!({})))?;
    assert!(kube.wait_for_event("refused", "Warning WriteRefused")?.contains("forbidden"));
    tree::wait_for_shape(kube, sample::TREE)?;
    // The API server authorizes a watch only when it starts, so cut the open watches.
    proxy.set(Fault::CutWatches);
    proxy.set(Fault::None);
    manager.wait_for_state("[+]podgroup waiting: cannot follow podgroups")?;

    kube.patch("ClusterRole", "r", everything_in(&["*"]))?;
    ends_well(&cluster)
}

#[test]
fn a_controller_that_panics_is_restarted_while_the_others_carry_on() -> Result<()> {
    let cluster = empty_cluster()?;
    sample::create(&cluster.kube)?;
    let mut command = Manager::command_for(
        env!("CARGO_BIN_EXE_faulty-manager").as_ref(),
        &cluster,
        User::Manager,
    )?;
    let manager = Manager::spawn(command.args(sample::flags(&cluster)?))?;
    ends_well(&cluster)?;
    manager.wait_for_log("restarting in 2s")?;
    manager.wait_for_state("faulty running")?;
    assert_eq!(manager.process.log().matches("panic: a bug in the controller").count(), 2);
    Ok(())
}

/// Checks that every pod for Volcano's scheduler names the PodGroup of its owner, or its own if it
/// has no owner, and that the group has the right size.
pub fn check_groups(kube: &Kube) -> Result<()> {
    let groups: BTreeMap<_, _> = kube
        .list("PodGroup")?
        .into_iter()
        .map(|group| (name_of(&group).to_owned(), group))
        .collect();
    for pod in kube.list("Pod")?.iter().filter(|pod| pod["spec"]["schedulerName"] == "volcano") {
        let owner = pod["metadata"]["ownerReferences"][0]["uid"].as_str();
        let name = owner.map_or(group_of(pod), |uid| format!("podgroup-{uid}"));
        ensure!(
            pod.pointer(GROUP_OF_POD) == Some(&json!(name)),
            "{} is not in {name}",
            name_of(pod)
        );
        ensure!(
            groups
                .get(&name)
                .is_some_and(|group| group["spec"]["minMember"] == 1 + u8::from(owner.is_some())),
            "{name} is wrong"
        );
    }
    Ok(())
}
