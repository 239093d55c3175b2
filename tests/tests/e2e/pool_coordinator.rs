use tests::{EVICTION_CONTROLLERS, EVICTION_FLAGS};

use crate::support::{
    proxy::{Fault, Proxy},
    *,
};

const UNSCHEDULABLE: &str = "node.openyurt.io/unschedulable";
const TOLERATIONS: &str = "/spec/tolerations";

pub fn with_webhooks(cluster: &ControlPlane, flags: &[&str]) -> Result<Manager> {
    let mut command = Manager::command(cluster, User::Manager)?;
    Manager::start_with_webhooks(
        cluster,
        command.args(["--controllers=pool-coordinator", "--node-alive-timeout=4s"]).args(flags),
    )
}

pub fn only_evicted_for(seconds: u64, kube: &Kube, expected: &[&str]) -> Result<()> {
    holds_for(seconds, "no other pod is evicted", || {
        ensure!(evicted(kube)? == expected, "these are: {:?}", evicted(kube)?);
        Ok(())
    })
}

/// Waits until the webhook gives this answer. The eviction is a dry run, so the pod stays.
pub fn wait_for_answer(cluster: &ControlPlane, pod: &str, denial: Option<&str>) -> Result<()> {
    let condition =
        json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"});
    cluster.kube.patch_status("Pod", pod, json!({"conditions": [condition]}))?;
    let (evictor, path) = (cluster.client(User::KubeControllerManager)?, Kube::path("Pod", pod)?);
    eventually(&format!("the answer {denial:?}"), || {
        match (evictor.send(http::Method::DELETE, &path, &json!({"dryRun": ["All"]})), denial) {
            (Ok(_), None) => Ok(()),
            (Err(error), Some(reason)) if error.to_string().contains(reason) => Ok(()),
            (answer, _) => anyhow::bail!("it is {:?}", answer.err()),
        }
    })
}

#[test]
fn delegated_heartbeats_taint_a_node_and_keep_it_ready() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, mut manager) =
        (&cluster.kube, Manager::start(&cluster, &["--controllers=poolcoordinator"])?);
    kube.create(edge_node("n", "pool"))?;
    for delegated in [false, true, true, true, false, true, true, true] {
        Kubelets::renew(kube, "n", delegated)?;
    }
    manager.settle()?;
    assert_eq!(cluster.writes()?, [""; 0]);
    Kubelets::renew(kube, "n", true)?;
    kube.wait_for(
        "Node",
        "n",
        "/spec/taints",
        json!([{"key": UNSCHEDULABLE, "value": "true", "effect": "NoSchedule"}]),
    )?;

    let mut status = readiness("Unknown");
    status["conditions"]
        .as_array_mut()
        .unwrap()
        .push(json!({"type": "DiskPressure", "status": "Unknown"}));
    kube.patch_status("Node", "n", status)?;
    Kubelets::renew(kube, "n", true)?;
    let node = kube.wait_for("Node", "n", "/status/conditions/0/reason", "NodeDelegateLease")?;
    assert_eq!([0, 1].map(|at| &node["status"]["conditions"][at]["status"]), ["True", "Unknown"]);

    manager.stop("TERM")?;
    Kubelets::renew(kube, "n", false)?;
    let _manager = Manager::start(&cluster, &["--controllers=pool-coordinator"])?;
    wait_for_taints(kube, "n", &[]).map(drop)
}

#[test]
fn tolerations_follow_autonomy_at_creation_and_after_binding() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let autonomy = |on: Option<&str>, duration: Option<&str>| {
        annotated(json!({
            "node.beta.openyurt.io/autonomy": on,
            "node.openyurt.io/autonomy-duration": duration,
        }))
    };
    kube.create(node("n", autonomy(Some("true"), None)))?;
    let manager = with_webhooks(&cluster, &[])?;
    let on_node = json!({"spec": {"nodeName": "n"}});
    for (name, patch) in [
        ("bound", on_node.clone()),
        ("pinned", annotated(json!({"apps.openyurt.io/autonomy": "node"}))),
    ] {
        let created = kube.create(pod(name, patch))?;
        assert_eq!(created["spec"]["tolerations"], outage_tolerations(None), "{name}");
        assert_eq!(
            created["metadata"]["annotations"]["apps.openyurt.io/original-unreachable-toleration-duration"],
            "300"
        );
    }
    let daemon_set = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "d", "uid": "1"},
    });
    kube.create(pod("daemon", merged(owned_by(&daemon_set), on_node.clone())))?;
    kube.create(pod(
        "forever",
        merged(on_node, json!({"spec": {"tolerations": outage_tolerations(None)}})),
    ))?;
    let later = kube.create(pod("later", json!({})))?;
    assert_eq!(later["spec"]["tolerations"], outage_tolerations(Some(300)));
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": "later"},
        "target": {"name": "n"},
    });
    kube.send(http::Method::POST, &format!("{}/binding", Kube::path("Pod", "later")?), &binding)?;
    kube.wait_for("Pod", "later", TOLERATIONS, outage_tolerations(None))?;

    kube.patch("Node", "n", autonomy(None, Some("1h")))?;
    kube.wait_for("Pod", "later", TOLERATIONS, outage_tolerations(Some(3600)))?;
    kube.patch("Node", "n", autonomy(None, Some("1d")))?;
    kube.wait_for_event("n", "Warning InvalidAutonomy")?;
    manager.settle()?;
    kube.check("Pod", "later", TOLERATIONS, outage_tolerations(Some(3600)))?;
    kube.patch("Node", "n", autonomy(None, None))?;
    for name in ["later", "bound"] {
        assert_eq!(
            kube.wait_for("Pod", name, TOLERATIONS, outage_tolerations(Some(300)))?["metadata"]["annotations"],
            Value::Null
        );
    }
    assert!(
        cluster.writes()?.iter().all(|write| write.ends_with("later") || write.ends_with("bound"))
    );
    Ok(())
}

#[test]
fn other_pods_are_not_cached_until_the_first_node_becomes_autonomous() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let on_node = json!({"spec": {"nodeName": "n"}});
    kube.create_all([
        node("n", json!({})),
        pod("plain", on_node),
        edge_pod("pooled", "n", "pool"),
    ])?;
    let manager = Manager::start(&cluster, &["--controllers=pool-coordinator"])?;
    assert_eq!(manager.metric("controller_manager_informer_objects", &["\"pods\""])?, 1.0);

    kube.patch("Node", "n", annotated(json!({"node.beta.openyurt.io/autonomy": "true"})))?;
    kube.wait_for("Pod", "plain", TOLERATIONS, outage_tolerations(None)).map(drop)
}

#[test]
fn only_taint_evictions_are_judged_and_a_pools_share_follows_its_members() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, kubelets) = (&cluster.kube, Kubelets::new(&cluster.kube));
    // These tolerate the taint for ever, so that the controller itself never evicts them.
    let lasting = |name, autonomy| {
        merged(
            edge_pod(name, "down", autonomy),
            json!({"spec": {"tolerations": outage_tolerations(None)}}),
        )
    };
    kube.create_all([
        merged(edge_node("down", "a"), unreachable()),
        edge_node("up", "b"),
        lasting("pooled", "pool"),
        lasting("pinned", "node"),
    ])?;
    kubelets.connect("up")?;
    let _manager = with_webhooks(&cluster, &[])?;
    let join =
        |pool| kube.patch("Node", "up", labelled(json!({"apps.openyurt.io/nodepool": pool})));

    wait_for_answer(&cluster, "pooled", Some("its link is down"))?;
    join("a")?;
    wait_for_answer(&cluster, "pooled", None)?;
    kubelets.delegate("down");
    wait_for_answer(&cluster, "pooled", Some("node down is alive"))?;
    kubelets.cut_off("down");
    wait_for_answer(&cluster, "pooled", None)?;
    kube.delete("Node", "up")?;
    wait_for_answer(&cluster, "pooled", Some("its link is down"))?;
    kube.delete("Pod", "pooled").context("another user is never judged")?;

    wait_for_answer(&cluster, "pinned", Some("bound to node down"))?;
    kube.delete("Node", "down")?;
    wait_for_answer(&cluster, "pinned", None)
}

#[test]
fn an_eviction_denied_for_a_duration_is_finished_but_not_while_the_watch_is_broken() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    let lasting = |duration| annotated(json!({"node.openyurt.io/autonomy-duration": duration}));
    kube.create_all([
        node("n", merged(unreachable(), lasting("2h"))),
        edge_pod("attempted", "n", ""),
        edge_pod("never-attempted", "n", ""),
    ])?;
    let manager = with_webhooks(&cluster, &[&proxy.flag()])?;
    kube.wait_for("Pod", "attempted", TOLERATIONS, outage_tolerations(Some(7200)))?;
    assert!(
        evict_for_taint(&cluster, "attempted")
            .unwrap_err()
            .to_string()
            .contains("autonomous for 7200s")
    );
    // Kubernetes resets the condition like this two minutes after a denied eviction.
    kube.patch_status(
        "Pod",
        "attempted",
        json!({"conditions": [{"type": "DisruptionTarget", "status": "False"}]}),
    )?;

    kube.patch("Node", "n", lasting("1s"))?;
    kube.wait_for("Pod", "attempted", TOLERATIONS, outage_tolerations(Some(1)))?;
    proxy.set(Fault::CutWatches);
    manager.wait_for_state("pool-coordinator running: cannot follow")?;
    only_evicted_for(6, kube, &[])?;
    proxy.set(Fault::None);
    kube.wait_for_event("attempted", "Normal EvictionFinished")?;
    only_evicted_for(1, kube, &["attempted"])
}

#[test]
fn a_pool_is_cut_off_and_returns_under_kubernetes_real_evictions() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, kubelets) = (&cluster.kube, Kubelets::new(&cluster.kube));
    let _kubernetes = cluster.start_controllers(EVICTION_CONTROLLERS, EVICTION_FLAGS)?;
    let manager = with_webhooks(&cluster, &[])?;
    let wait_for_outage = |pools_down: u8, evictions_held: u8| {
        eventually("the metrics of the outage", || {
            let found = (
                manager.metric("controller_manager_pool_down", &["shop"])?,
                manager.metric("controller_manager_pool_evictions_held", &[])?,
            );
            ensure!(found == (pools_down.into(), evictions_held.into()), "they are {found:?}");
            Ok(())
        })
    };
    let pool = ["a", "b", "c"];
    kube.create_all(
        pool.map(|name| edge_node(name, "shop")).into_iter().chain([node("cloud", json!({}))]),
    )?;
    kube.patch("Node", "b", annotated(json!({"apps.openyurt.io/binding": "true"})))?;
    pool.iter().chain(&["cloud"]).try_for_each(|name| kubelets.connect(name))?;
    let pods = [
        ("ordinary", "a", ""),
        ("on-autonomous", "b", ""),
        ("pinned", "c", "node"),
        ("pooled-a", "a", "pool"),
        ("pooled-c", "c", "pool"),
        ("poolless", "cloud", "pool"),
    ];
    kube.create_all(pods.map(|(name, node, autonomy)| edge_pod(name, node, autonomy)))?;
    let cut_off = || {
        pool.iter().for_each(|name| kubelets.cut_off(name));
        let both = ["node.kubernetes.io/unreachable"; 2];
        pool.iter().try_for_each(|name| wait_for_taints(kube, name, &both).map(drop))
    };

    kube.wait_for_event("poolless", "Warning NodeHasNoPool node cloud has no label")?;

    cut_off()?;
    wait_for_eviction(kube, "ordinary")?;
    for name in ["pooled-a", "pooled-c"] {
        kube.wait_for("Pod", name, "/status/conditions/0/reason", "DeletionByTaintManager")?;
    }
    wait_for_outage(1, 4)?;
    kube.wait_for_event("a", "Warning PoolDown pool shop is down")?;
    kube.wait_for_event("on-autonomous", "Warning EvictionHeld it is not evicted: node b is auto")?;
    kube.wait_for_event("pooled-a", "Warning EvictionHeld")?;
    only_evicted_for(6, kube, &["ordinary"])?;
    for name in pool {
        kubelets.connect(name)?;
        only_evicted_for(2, kube, &["ordinary"])?;
    }
    only_evicted_for(8, kube, &["ordinary"])?;
    wait_for_outage(0, 0)?;
    assert_eq!(manager.metric("controller_manager_warnings_total", &["NodeHasNoPool"])?, 1.0);

    cut_off()?;
    kubelets.connect("a")?;
    kubelets.connect("b")?;
    kube.wait_for_event("pooled-c", "Normal EvictionFinished")?;
    wait_for_outage(0, 1).context("only the pod that is bound to the dead node is held")?;
    only_evicted_for(2, kube, &["ordinary", "pooled-c"])
}

#[test]
fn a_new_leader_waits_a_whole_timeout_and_then_evicts_at_a_limited_rate() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    kube.create(node("n", unreachable()))?;
    let names: Vec<_> = (10..30).map(|number| format!("p{number}")).collect();
    for name in &names {
        kube.create(edge_pod(name, "n", ""))?;
        let given_up = json!({"type": "DisruptionTarget", "status": "False"});
        kube.patch_status("Pod", name, json!({"conditions": [given_up]}))?;
    }
    let started = std::time::Instant::now();
    let _manager =
        Manager::start(&cluster, &["--controllers=pool-coordinator", "--node-alive-timeout=3s"])?;
    eventually("all evictions", || {
        let count = evicted(kube)?.len();
        // A burst of 5, and then 5 a second.
        let allowed = (started.elapsed().as_secs_f64() - 3.0) * 5.0;
        assert!(
            count == 0 || (allowed >= 0.0 && count as f64 <= allowed + 5.0),
            "{count} are evicted"
        );
        (count == names.len()).then_some(()).context("some remain")
    })
}
