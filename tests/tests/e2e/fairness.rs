//! Tests that problems in one namespace do not delay the work for other namespaces.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::support::{server::Server, *};

#[test]
fn a_namespace_whose_webhook_hangs_leaves_workers_and_writes_to_the_others() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, hanging) = (&cluster.kube, Arc::new(AtomicUsize::new(0)));
    kube.create(json!({"kind": "Namespace", "metadata": {"name": "slow"}}))?;
    let calls = hanging.clone();
    let server = Server::start(Some(&cluster.certificate), move |request, _| {
        if request.uri.path() != "/hang" {
            return server::answer(404, "");
        }
        calls.fetch_add(1, Relaxed);
        None
    })?;
    let webhook = json!({
        "path": "/hang",
        "mutating": false,
        "group": "scheduling.volcano.sh",
        "resource": "podgroups",
        "operations": ["CREATE"],
    });
    tests::register_webhooks(&cluster, &server.url, &[webhook])?;
    let mut configuration = kube.list("ValidatingWebhookConfiguration")?.remove(0);
    let only_slow = json!({"matchLabels": {"kubernetes.io/metadata.name": "slow"}});
    configuration["webhooks"][0]["namespaceSelector"] = only_slow;
    configuration["webhooks"][0]["timeoutSeconds"] = json!(30);
    let patch = json!({"webhooks": configuration["webhooks"]});
    kube.patch("ValidatingWebhookConfiguration", name_of(&configuration), patch)?;
    let in_slow = json!({"metadata": {"namespace": "slow"}});
    kube.create_all((0..100).map(|number| pod(&format!("slow-{number}"), in_slow.clone())))?;

    let manager = Manager::start(&cluster, &["--controllers=podgroup"])?;
    eventually("the webhook to be called", || {
        (hanging.load(Relaxed) >= 12).then_some(()).context("workers are still free")
    })?;
    kube.wait_to_exist("PodGroup", &group_of(&kube.create(pod("quick", json!({})))?))?;
    let timed_out = manager.metric("controller_runtime_reconcile_errors_total", &[])?;
    assert_eq!(timed_out, 0.0, "it must not have waited for a worker to time out");
    Ok(())
}
