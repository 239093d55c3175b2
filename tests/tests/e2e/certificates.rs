//! Tests that the real API server accepts the self-managed certificates.

use std::collections::BTreeSet;

use crate::support::*;

/// The webhook configuration has one entry for each replica, so every request must pass both.
#[test]
fn two_replicas_agree_on_a_certificate_and_renew_it_with_no_failed_request() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, ports) = (&cluster.kube, [tests::free_port()?, tests::free_port()?]);
    let service_ports = ports.map(|port| json!({"name": format!("p{port}"), "port": port}));
    let service = kube.create(
        json!({"kind": "Service", "metadata": {"name": "hooks"}, "spec": {"ports": service_ports}}),
    )?;
    let webhooks = ports.map(|port| {
        json!({
            "name": format!("p{port}.example.com"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "clientConfig": {
                "service": {
                    "namespace": "default",
                    "name": "hooks",
                    "port": port,
                    "path": "/pods/podgroup",
                },
            },
            "rules": [{
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
                "operations": ["CREATE"],
            }],
        })
    });
    kube.create(json!({
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "hooks"},
        "webhooks": webhooks,
    }))?;
    let address = service["spec"]["clusterIP"].as_str().unwrap();
    let replicas = ports.map(|port| {
        let mut command = Manager::command(&cluster, User::Manager)?;
        command.args([
            "--controllers=podgroup",
            "--webhook-service=hooks",
            "--webhook-configuration=hooks",
            "--webhook-certificate-lifetime=21s",
        ]);
        Manager::spawn(command.arg(format!("--webhook-address={address}:{port}")))
    });
    let replicas =
        replicas.into_iter().map(|replica| replica?.ready()).collect::<Result<Vec<_>>>()?;
    let expiries = || {
        replicas
            .iter()
            .map(|replica| {
                replica.metric("controller_manager_certificate_expiry_timestamp_seconds", &[])
            })
            .collect::<Result<Vec<_>>>()
    };
    let request = || kube.create_with(pod("p", json!({})), "?dryRun=All");
    eventually("the API server to trust the CA", request)?;
    let (first, secret) = (expiries()?, kube.get("Secret", "hooks-tls")?);
    assert_eq!(first[0], first[1]);
    assert_eq!(
        secret["data"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["ca.crt", "tls.crt", "tls.key"]
    );
    assert_eq!(
        cluster
            .requests()?
            .iter()
            .filter(|request| request.resource == "secrets" && request.code == 201)
            .count(),
        1
    );

    // The API server reuses its connections, so a new client checks each handshake as well.
    let handshake = |port: u16| {
        let configuration = kube.get("MutatingWebhookConfiguration", "hooks")?;
        let ca = &configuration["webhooks"][0]["clientConfig"]["caBundle"];
        let server = json!({
            "server": format!("https://{address}:{port}"),
            "tls-server-name": "hooks.default.svc",
            "certificate-authority-data": ca,
        });
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": server}],
        });
        tests::Web::from_kubeconfig(kubeconfig)?
            .send(http::Request::get("/").body(Vec::new())?)
            .map(drop)
    };
    let mut seen = BTreeSet::new();
    for _ in 0..2000 {
        ports.into_iter().try_for_each(handshake)?;
        request()?;
        let now = expiries()?;
        seen.extend((now[0] == now[1]).then_some(now[0] as i64));
        if seen.len() == 3 {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(30));
    }
    assert_eq!(seen.len(), 3, "two renewals, by which time the first certificate has expired");

    let served = kube.get("Secret", "hooks-tls")?["data"]["tls.crt"].clone();
    kube.delete("Secret", "hooks-tls")?;
    kube.wait_for("Secret", "hooks-tls", "/data/tls.crt", served)?;
    request().map(drop)
}

#[test]
fn a_secret_of_someone_elses_is_not_overwritten() -> Result<()> {
    let cluster = empty_cluster()?;
    cluster.kube.create(json!({
        "kind": "Secret",
        "metadata": {"name": "hooks-tls"},
        "stringData": {"tls.crt": "theirs"},
    }))?;
    let flags = [
        "--controllers=podgroup",
        "--webhook-address=127.0.0.1:0",
        "--webhook-service=hooks",
        "--webhook-configuration=hooks",
    ];
    let manager = Manager::spawn(Manager::command(&cluster, User::Manager)?.args(flags))?;
    manager.wait_for_log("Secret default/hooks-tls was not created by the manager")?;
    manager.wait_for_state("[-]certificate is not loaded")?;
    assert_eq!(cluster.writes()?, [""; 0]);
    Ok(())
}
