//! Tests that a protected pod is evicted only when current data shows that it may be.

use tests::{EVICTION_CONTROLLERS, EVICTION_FLAGS};

use crate::{
    pool_coordinator::{only_evicted_for, wait_for_answer, with_webhooks},
    support::{
        proxy::{Fault, Proxy},
        *,
    },
};

const REVIEWS: &str = "controller_runtime_webhook_requests_total";

fn autonomous() -> Value {
    annotated(json!({"node.beta.openyurt.io/autonomy": "true"}))
}

fn maintenance() -> Value {
    json!({"spec": {"taints": [{"key": "maintenance", "effect": "NoExecute"}]}})
}

fn denial(cluster: &ControlPlane, pod: &str) -> Result<String> {
    Ok(evict_for_taint(cluster, pod)
        .err()
        .with_context(|| format!("{pod} is evicted"))?
        .to_string())
}

#[test]
fn evictions_that_arrive_after_the_link_is_back_are_denied() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, kubelets) = (&cluster.kube, Kubelets::new(&cluster.kube));
    let pool: Vec<_> = (0..10).map(|n| format!("n{n}")).collect();
    kube.create_all(
        pool.iter().map(|name| edge_node(name, "shop")).chain([node("cloud", json!({}))]),
    )?;
    kube.create_all((0..300).map(|n| edge_pod(&format!("p{n}"), &pool[n % 10], "pool")))?;
    let manager = with_webhooks(&cluster, &[])?;
    pool.iter().map(String::as_str).chain(["cloud"]).try_for_each(|name| kubelets.connect(name))?;
    let default_rate = ["--kube-api-qps=20", "--kube-api-burst=30"];
    let _kubernetes = cluster
        .start_controllers(EVICTION_CONTROLLERS, &[EVICTION_FLAGS, &default_rate].concat())?;

    pool.iter().for_each(|name| kubelets.cut_off(name));
    manager.wait_for_metric(REVIEWS, &["validate"], 1.0)?;
    pool.iter().try_for_each(|name| kubelets.connect(name))?;
    pool.iter().try_for_each(|name| wait_for_taints(kube, name, &[]).map(drop))?;

    let so_far = manager.metric(REVIEWS, &["validate"])?;
    manager.wait_for_metric(REVIEWS, &["validate"], so_far + 100.0)?;
    only_evicted_for(2, kube, &[])
}

#[test]
fn a_replica_that_is_cut_off_denies_for_protected_pods_and_judges_again_later() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    kube.create_all([
        edge_node("n", "shop"),
        node("autonomous", autonomous()),
        node("drained", json!({})),
        edge_pod("ordinary", "n", ""),
        edge_pod("pooled", "n", "pool"),
        edge_pod("pinned", "n", "node"),
        edge_pod("finished", "n", "pool"),
        edge_pod("on-autonomous", "autonomous", ""),
        edge_pod("on-drained", "drained", "node"),
    ])?;
    kube.patch_status("Pod", "finished", json!({"phase": "Succeeded"}))?;
    let manager = with_webhooks(&cluster, &[&proxy.flag()])?;
    manager.settle()?;

    proxy.set(Fault::Silence);
    for (name, taint) in
        [("n", unreachable()), ("autonomous", unreachable()), ("drained", maintenance())]
    {
        kube.patch("Node", name, taint)?;
    }
    for pod in ["pooled", "pinned", "on-autonomous", "on-drained"] {
        assert!(denial(&cluster, pod)?.contains("is in doubt"), "{pod}");
    }
    evict_for_taint(&cluster, "ordinary")?;
    evict_for_taint(&cluster, "finished")?;

    proxy.set(Fault::None);
    kube.wait_for_event("on-drained", "has a taint that the pod does not tolerate")?;
    only_evicted_for(5, kube, &["on-drained", "ordinary"])
}

#[test]
fn a_stale_store_neither_allows_an_eviction_nor_prevents_a_drain() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    // These tolerate an outage for ever, so that the controller itself never evicts them.
    let lasting = |name, node, autonomy| {
        let tolerations = json!({"spec": {"tolerations": outage_tolerations(None)}});
        merged(edge_pod(name, node, autonomy), tolerations)
    };
    kube.create_all([
        node("turns-autonomous", unreachable()),
        node("revives", unreachable()),
        node("drained", json!({})),
        node("gone", json!({})),
        lasting("on-autonomous", "turns-autonomous", ""),
        lasting("on-revived", "revives", "pool"),
        lasting("on-unseen", "unseen", "pool"),
        lasting("on-drained", "drained", "node"),
        lasting("on-gone", "gone", "node"),
    ])?;
    let _manager = with_webhooks(&cluster, &[&proxy.flag()])?;
    wait_for_answer(&cluster, "on-revived", None)?;

    proxy.hold_back("leases");
    Kubelets::renew(kube, "revives", false)?;
    assert!(denial(&cluster, "on-revived")?.contains("is alive"));

    proxy.hold_back("nodes");
    kube.patch("Node", "turns-autonomous", autonomous())?;
    assert!(denial(&cluster, "on-autonomous")?.contains("is autonomous"));
    kube.create(merged(edge_node("unseen", "shop"), unreachable()))?;
    assert!(denial(&cluster, "on-unseen")?.contains("is in doubt"));
    kube.patch("Node", "drained", maintenance())?;
    evict_for_taint(&cluster, "on-drained")?;
    kube.delete("Node", "gone")?;
    evict_for_taint(&cluster, "on-gone").map(drop)
}

#[test]
fn a_maintenance_taint_with_no_time_is_tolerated_for_a_while_and_no_longer() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let tolerating = |name, seconds: u32| {
        let toleration =
            json!({"key": "maintenance", "effect": "NoExecute", "tolerationSeconds": seconds});
        merged(edge_pod(name, "n", "pool"), json!({"spec": {"tolerations": [toleration]}}))
    };
    kube.create_all([node("n", maintenance()), tolerating("brief", 2), tolerating("long", 3600)])?;
    let _manager = with_webhooks(&cluster, &[])?;
    assert!(denial(&cluster, "long")?.contains("has no taint that calls for this eviction"));
    wait_for_answer(&cluster, "brief", None)?;
    kube.wait_for_event("brief", "Normal EvictionFinished")?;
    only_evicted_for(1, kube, &["brief"])
}

#[test]
fn a_stale_store_cuts_no_toleration_short() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    kube.create_all([node("turns-autonomous", json!({})), node("plain", json!({}))])?;
    let manager = Manager::start(&cluster, &["--controllers=pool-coordinator", &proxy.flag()])?;
    proxy.hold_back("nodes");
    kube.patch("Node", "turns-autonomous", autonomous())?;
    // The pods get the annotations that the webhook of a replica with a current cache would add.
    let former = json!({
        "apps.openyurt.io/original-not-ready-toleration-duration": "300",
        "apps.openyurt.io/original-unreachable-toleration-duration": "300",
    });
    for node in ["turns-autonomous", "plain"] {
        let spec = json!({"nodeName": node, "tolerations": outage_tolerations(None)});
        kube.create(pod(node, merged(annotated(former.clone()), json!({"spec": spec}))))?;
    }
    kube.wait_for("Pod", "plain", "/spec/tolerations", outage_tolerations(Some(300)))?;
    manager.settle()?;
    assert_eq!(cluster.writes()?, ["patch pods plain"]);
    Ok(())
}
