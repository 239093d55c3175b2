//! Tests that install the chart with the real `helm`, and run the binary as its Deployment would.

mod endpoints;
mod manifests;
mod rendered;
mod upgrade;
mod values;

use std::{path::Path, process::Command};

use tests::{Scratch, manager_command, output, program, repository};

use crate::support::*;

fn helm(files: &Scratch, verb: &str, release: &str, values: &Value) -> Result<Command> {
    helm_with_chart(files, verb, release, &repository().join("charts/controller-manager"), values)
}

fn helm_with_chart(
    files: &Scratch,
    verb: &str,
    release: &str,
    chart: &Path,
    values: &Value,
) -> Result<Command> {
    let mut helm = Command::new(program("helm")?);
    helm.env_clear().env("HOME", files.path("helm")).args([verb, release]).arg(chart);
    helm.args([
        "--namespace=default",
        "--values",
        &files.write("values.json", values.to_string())?,
    ]);
    Ok(helm)
}

fn render(files: &Scratch, values: &Value) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&output(
        helm(files, "template", "r", values)?.arg("--kube-version=1.34.3"),
    )?)?)
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Returns the container's arguments, after writing the ConfigMap's files to `files`.
fn arguments(deployment: &Value, config_map: &Value, files: &Scratch) -> Result<Vec<String>> {
    for (name, text) in config_map["data"].as_object().unwrap() {
        files.write(name, text.as_str().unwrap())?;
    }
    let arguments = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
    Ok(arguments
        .map(|argument| {
            argument.as_str().unwrap().replace("/etc/controller-manager/", &files.path(""))
        })
        .collect())
}

fn install(cluster: &ControlPlane, release: &str, values: Value) -> Result<()> {
    output(
        helm(&cluster.files, "install", release, &values)?
            .args(["--kubeconfig", &cluster.kubeconfig(User::Admin)?]),
    )
    .map(drop)
}

/// Runs the release's container as a kubelet would. Only the addresses differ from the
/// Deployment's, so that the process stays on loopback.
fn run(cluster: &ControlPlane, release: &str) -> Result<Manager> {
    run_command(cluster, release, manager_command()?)
}

fn run_command(cluster: &ControlPlane, release: &str, mut command: Command) -> Result<Manager> {
    let (kube, name) = (&cluster.kube, format!("{release}-controller-manager"));
    let deployment = kube.get("Deployment", &name)?;
    let account = deployment["spec"]["template"]["spec"]["serviceAccountName"].as_str().unwrap();
    let token = kube.send(
        http::Method::POST,
        &format!("{}/token", Kube::path("ServiceAccount", account)?),
        &json!({}),
    )?;
    let service = &kube.get("Service", &name)?["spec"];
    command.args(arguments(
        &deployment,
        &kube.get("ConfigMap", &format!("{name}-files"))?,
        &cluster.files,
    )?);
    command.env("KUBECONFIG", cluster.kubeconfig_for(token["status"]["token"].as_str().unwrap())?);
    if let Some(port) = items(&service["ports"]).find(|port| port["name"] == "webhooks") {
        command.arg(format!(
            "--webhook-address={}:{}",
            service["clusterIP"].as_str().unwrap(),
            port["port"]
        ));
    }
    Manager::spawn(&mut command)?.ready()
}

fn check_nothing_was_forbidden(cluster: &ControlPlane) -> Result<()> {
    let forbidden: Vec<_> =
        cluster.requests()?.into_iter().filter(|request| request.code == 403).collect();
    ensure!(forbidden.is_empty(), "{forbidden:?}");
    Ok(())
}

fn everything() -> Value {
    json!({
        "hypernode": {"discovery": [label_source(&["example.com/spine", "example.com/rack"])]},
        "cloud": {"provider": "static", "instances": sample::instances()},
        "poolCoordinator": {"nodeAliveTimeout": "2s"},
    })
}

fn only(controller: &str) -> Value {
    let switches = ["podgroup", "hypernode", "poolCoordinator", "nodepoolLabel"]
        .map(|name| (name.into(), json!({"enabled": name == controller})));
    Value::Object(switches.into_iter().collect())
}

fn wait_for_hypernode_webhook(kube: &Kube) -> Result<()> {
    eventually("a refusal", || {
        kube.create_with(hypernode("a", 2, &["a"]), "?dryRun=All")
            .err()
            .map(drop)
            .context("it was admitted")
    })
}

#[test]
fn every_controller_and_webhook_works_and_pods_do_not_depend_on_them() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    kube.create(json!({"kind": "ServiceAccount", "metadata": {"name": "existing"}}))?;
    let account = json!({"serviceAccount": {"create": false, "name": "existing"}});
    install(&cluster, "all", merged(merged(everything(), values::of_an_operator()), account))?;
    let mut manager = run(&cluster, "all")?;
    sample::create(kube)?;
    sample::wait_until_done(kube)?;

    wait_for_hypernode_webhook(kube)?;
    let gang = kube.get("ReplicaSet", "gang")?;
    let admitted = eventually("the webhooks", || {
        let admitted = kube.create_with(
            pod("new", merged(owned_by(&gang), json!({"spec": {"nodeName": "edge"}}))),
            "?dryRun=All",
        )?;
        admitted.pointer(GROUP_OF_POD).is_some().then_some(admitted).context("it has no group")
    })?;
    assert_eq!(admitted["spec"]["tolerations"], outage_tolerations(None));
    let calls = manager.metric("controller_runtime_webhook_requests_total", &[])?;
    kube.create(pod("unrelated", json!({"spec": {"schedulerName": "default-scheduler"}})))?;
    kube.delete("Pod", "unrelated")?;
    assert_eq!(
        manager.metric("controller_runtime_webhook_requests_total", &[])?,
        calls,
        "unrelated requests never arrive"
    );

    kube.create_all([
        merged(edge_node("down", "p"), unreachable()),
        edge_pod("pooled", "down", "pool"),
        edge_pod("pinned", "down", "node"),
    ])?;
    manager.settle()?;
    assert!(
        evict_for_taint(&cluster, "pooled").unwrap_err().to_string().contains("its link is down")
    );
    kube.patch("Node", "down", labelled(json!({"apps.openyurt.io/nodepool": null})))?;
    wait_for_eviction(kube, "pooled")?;
    kube.delete("Node", "gpu-3")?;
    tree::wait_for_shape(kube, "((gpu-1 gpu-2))")?;
    manager.stop("TERM")?;
    check_nothing_was_forbidden(&cluster)?;

    let own = merged(
        edge_pod("own", "down", "pool"),
        labelled(json!({"controller-manager.internal/manager": "true"})),
    );
    kube.create_all([
        pod("gang-3", owned_by(&gang)),
        edge_pod("ordinary", "down", ""),
        edge_pod("drained", "edge", ""),
        own,
    ])?;
    kube.delete("Pod", "gang-3")?;
    evict_for_taint(&cluster, "ordinary")?;
    evict_for_taint(&cluster, "own")?;
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "drained"}});
    kube.send(
        http::Method::POST,
        &format!("{}/eviction", Kube::path("Pod", "drained")?),
        &eviction,
    )?;
    assert!(
        evict_for_taint(&cluster, "pinned")
            .unwrap_err()
            .to_string()
            .contains("failed calling webhook"),
        "it fails closed"
    );
    kube.delete("Pod", "pinned")
}

#[test]
fn hypernode_alone_cannot_read_pods_and_coexists_with_other_releases() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    sample::create(kube)?;
    install(
        &cluster,
        "net",
        merged(only("hypernode"), json!({"hypernode": {"existingConfigMap": "default/discovery"}})),
    )?;
    install(&cluster, "rest", merged(everything(), json!({"hypernode": {"enabled": false}})))?;
    install(&cluster, "trial", merged(everything(), json!({"dryRun": true})))?;
    let trial = run(&cluster, "trial")?;
    trial.wait_for_log("would delete")?;
    let _managers = [run(&cluster, "net")?, run(&cluster, "rest")?];
    sample::wait_until_done(kube)?;
    wait_for_hypernode_webhook(kube)?;
    check_nothing_was_forbidden(&cluster)?;

    let may_list = |resource| {
        let spec = json!({
            "user": "system:serviceaccount:default:net-controller-manager",
            "resourceAttributes": {"verb": "list", "resource": resource},
        });
        kube.send(
            http::Method::POST,
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            &json!({"spec": spec}),
        )
        .unwrap()["status"]["allowed"]
            == true
    };
    assert_eq!(
        ["nodes", "pods", "secrets", "configmaps"].map(may_list),
        [true, false, false, false]
    );
    assert!(!kube.exists("ValidatingWebhookConfiguration", "trial-controller-manager.default")?);
    Ok(())
}

#[test]
fn a_dry_run_goes_live_is_upgraded_and_is_uninstalled() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, kubeconfig) = (&cluster.kube, cluster.kubeconfig(User::Admin)?);
    let upgrade = |values| {
        output(helm(&cluster.files, "upgrade", "r", &values)?.args([
            "--reuse-values",
            "--kubeconfig",
            &kubeconfig,
        ]))
    };
    install(&cluster, "r", json!({"dryRun": true}))?;
    upgrade(json!({"dryRun": false}))?;
    let mut manager = run(&cluster, "r")?;
    wait_for_hypernode_webhook(kube)?;
    manager.stop("TERM")?;

    // Helm owns the webhook configuration, but the manager writes its `caBundle`. An upgrade must
    // neither conflict with that field nor remove it.
    let (configuration, ca) = ("r-controller-manager.default", "/webhooks/0/clientConfig/caBundle");
    let secret = kube.get("Secret", "r-controller-manager-tls")?;
    upgrade(json!({"podgroup": {"schedulerNames": ["other"]}}))?;
    kube.check(
        "MutatingWebhookConfiguration",
        configuration,
        ca,
        secret["data"]["ca.crt"].clone(),
    )?;
    let cleanup = || output(Manager::command(&cluster, User::Admin)?.arg("cleanup"));
    cleanup()?;
    assert!(kube.exists("Secret", name_of(&secret))?, "its Service still exists");

    let mut uninstall = Command::new(program("helm")?);
    uninstall.env_clear().env("HOME", cluster.files.path("helm"));
    output(uninstall.args(["uninstall", "r", "--namespace=default", "--kubeconfig", &kubeconfig]))?;
    cleanup()?;
    for kind in [
        "Secret",
        "Lease",
        "Deployment",
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        assert_eq!(kube.list(kind)?, [Value::Null; 0], "{kind}");
    }
    Ok(())
}
