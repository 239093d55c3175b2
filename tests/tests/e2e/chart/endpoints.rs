//! Tests `keepEndpointsReady` with Kubernetes' real node lifecycle and EndpointSlice controllers.

use tests::EVICTION_FLAGS;

use super::*;

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const MARK: &str = "controller-manager.internal/kept-ready";

fn slice(kube: &Kube) -> Result<Value> {
    let path = format!("{SLICES}?labelSelector=kubernetes.io/service-name=web");
    let slices = kube.send(http::Method::GET, &path, &Value::Null)?;
    slices["items"].get(0).cloned().context("there is no slice")
}

/// Waits until exactly these pods are ready endpoints, and `kept` of them are marked as kept ready.
fn wait_for_ready(kube: &Kube, expected: &[&str], kept: usize) -> Result<Value> {
    eventually(&format!("the endpoints {expected:?}"), || {
        let slice = slice(kube)?;
        for condition in ["ready", "serving"] {
            let ready = items(&slice["endpoints"]).filter(|it| it["conditions"][condition] == true);
            let mut ready = Vec::from_iter(ready.filter_map(|it| it["targetRef"]["name"].as_str()));
            ready.sort_unstable();
            ensure!(ready == expected, "these are {condition}: {ready:?}");
        }
        let mark = slice["metadata"]["annotations"][MARK].as_str();
        ensure!(mark.map_or(0, |uids| uids.split(',').count()) == kept, "the mark is {mark:?}");
        Ok(slice)
    })
}

/// Writes a pod's readiness as a kubelet would.
fn report(kube: &Kube, pod: &str, is_ready: bool) -> Result<()> {
    let (status, reason) = if is_ready { ("True", "") } else { ("False", "ContainersNotReady") };
    let conditions = ["Ready", "ContainersReady"]
        .map(|name| json!({"type": name, "status": status, "reason": reason}));
    kube.patch_status("Pod", pod, json!({"conditions": conditions})).map(drop)
}

#[test]
fn pods_that_were_ready_stay_in_their_service_for_as_long_as_they_are_protected() -> Result<()> {
    let cluster = ControlPlane::start_without_crds()?;
    let (kube, kubelets) = (&cluster.kube, Kubelets::new(&cluster.kube));
    let values = json!({"poolCoordinator": {"keepEndpointsReady": true, "nodeAliveTimeout": "4s"}});
    install(&cluster, "r", merged(only("poolCoordinator"), values))?;
    let mut manager = run(&cluster, "r")?;

    let nodes = ["shop-1", "shop-2", "mall-1", "mall-2", "kiosk"];
    let zone = labelled(json!({"topology.kubernetes.io/zone": "z"}));
    for name in nodes {
        kube.create(merged(edge_node(name, name.split('-').next().unwrap()), zone.clone()))?;
        kubelets.connect(name)?;
    }
    let autonomy = |time: &str| annotated(json!({"node.openyurt.io/autonomy-duration": time}));
    kube.patch("Node", "kiosk", autonomy("1h"))?;
    let pods = [
        ("deleted", "shop-1", "node"),
        ("fails-later", "shop-1", "node"),
        ("never-ready", "shop-1", "node"),
        ("on-autonomous", "kiosk", ""),
        ("on-dead-node", "mall-1", "pool"),
        ("ordinary", "shop-1", ""),
        ("pinned", "shop-2", "node"),
        ("pooled-1", "shop-1", "pool"),
        ("pooled-2", "shop-2", "pool"),
    ];
    for ((name, node, autonomy), number) in pods.into_iter().zip(1..) {
        let patch = json!({
            "metadata": {"labels": {"app": "web"}},
            "spec": {"tolerations": outage_tolerations(Some(300))},
        });
        kube.create(merged(edge_pod(name, node, autonomy), patch))?;
        kube.patch_status(
            "Pod",
            name,
            json!({"phase": "Running", "podIP": format!("192.0.2.{number}")}),
        )?;
        report(kube, name, name != "never-ready")?;
    }
    let service = kube.create(json!({
        "kind": "Service",
        "metadata": {"name": "web"},
        "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}], "trafficDistribution": "PreferClose"},
    }))?;
    let kubernetes = cluster
        .start_controllers("node-lifecycle-controller,endpointslice-controller", EVICTION_FLAGS)?;
    let mut ready = Vec::from_iter(pods.map(|pod| pod.0));
    let mut without = |pods: &[&str]| {
        ready.retain(|pod| !pods.contains(pod));
        ready.clone()
    };
    let all = wait_for_ready(kube, &without(&["never-ready"]), 0)?;
    // The webhook fails open, so the test must know when the API server has begun to call it.
    eventually("a review", || {
        let path = format!("{SLICES}/{}?dryRun=All", name_of(&all));
        kube.send(http::Method::PATCH, &path, &json!({}))?;
        let reviews =
            manager.metric("controller_runtime_webhook_requests_total", &["keep-ready"])?;
        (reviews > 0.0).then_some(()).context("there was none")
    })?;

    ["shop-1", "shop-2", "mall-1", "kiosk"].into_iter().for_each(|name| kubelets.cut_off(name));
    let kept = wait_for_ready(kube, &without(&["on-dead-node", "ordinary"]), 6)?;
    // Kubernetes 1.30 drops `trafficDistribution`, and so sets no hints.
    let zones = service["spec"].get("trafficDistribution").map(|_| json!([{"name": "z"}]));
    for endpoint in items(&kept["endpoints"]).filter(|it| it["conditions"]["ready"] == true) {
        assert_eq!(endpoint["hints"]["forZones"], json!(zones), "{endpoint}");
    }
    manager.wait_for_metric("controller_manager_pool_endpoints_kept", &[], 6.0)?;
    let reviews = || manager.metric("controller_runtime_webhook_requests_total", &["keep-ready"]);
    // Kubernetes may still retry writes that failed on its own stale cache. If it were fighting the
    // webhook, it would write once a second.
    eventually("Kubernetes to leave the slice alone", || {
        let so_far = reviews()?;
        holds_for(2, "it does", || (reviews()? == so_far).then_some(()).context("it wrote again"))
    })?;

    // A change of ports makes Kubernetes rewrite the slice without the `kept-ready` annotation.
    kube.patch("Service", "web", json!({"spec": {"ports": [{"port": 81}]}}))?;
    eventually("the new port", || {
        (slice(kube)?["ports"][0]["port"] == 81).then_some(()).context("not yet")
    })?;
    wait_for_ready(kube, &without(&[]), 6)?;

    kube.send(http::Method::DELETE, &Kube::path("Pod", "deleted")?, &Value::Null)?;
    wait_for_ready(kube, &without(&["deleted"]), 5)?;
    kube.patch("Node", "kiosk", autonomy("1s"))?;
    wait_for_ready(kube, &without(&["on-autonomous"]), 4)?;
    kube.wait_for_event(name_of(&kept), "Normal EndpointsReleased")?;
    kube.patch("Node", "kiosk", autonomy("1h"))?;

    // The link returns, but shop-2 does not.
    kubelets.connect("shop-1")?;
    wait_for_ready(kube, &without(&["pooled-2"]), 3)?;
    report(kube, "fails-later", false)?;
    report(kube, "pooled-1", true)?;
    wait_for_ready(kube, &without(&["fails-later"]), 1)?;
    // Stop Kubernetes first. Without the webhook, its next write would drop the last kept endpoint.
    drop(kubernetes);
    manager.stop("TERM")?;
    check_nothing_was_forbidden(&cluster)?;

    wait_for_ready(kube, &["pinned", "pooled-1"], 1)?;
    // The patch from `cleanup` succeeds although the webhook is down, because it fails open.
    output(Manager::command(&cluster, User::Admin)?.arg("cleanup"))?;
    wait_for_ready(kube, &["pooled-1"], 0).map(drop)
}
