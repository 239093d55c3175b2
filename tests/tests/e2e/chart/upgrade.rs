//! Upgrades a running installation of an earlier release to this checkout.

use std::{env, path::PathBuf};

use tests::BATCH_KINDS;

use super::*;

/// The names of the controllers that a manager lists in its readiness report.
fn controllers(manager: &Manager) -> Result<Vec<String>> {
    let report = manager.web.get("/readyz?verbose")?;
    let running = report.lines().filter_map(|line| line.strip_suffix(" running"));
    Ok(running.map(Into::into).collect())
}

/// Everything that must outlast the upgrade, by kind and name.
fn stored(kube: &Kube) -> Result<Value> {
    let mut all = json!({});
    let kinds = ["Secret", "Lease", "Node", "Pod", "PodGroup", "HyperNode"];
    for (kind, objects) in kinds.map(|kind| (kind, kube.list(kind))) {
        // Helm rewrites its own Secrets.
        for object in objects?.iter().filter(|it| it["type"] != "helm.sh/release.v1") {
            let metadata = &object["metadata"];
            let contents = if kind == "Lease" { &Value::Null } else { &object["spec"] };
            all[format!("{kind} {}", name_of(object))] =
                json!([metadata["uid"], metadata["annotations"], object["data"], contents]);
        }
    }
    Ok(all)
}

#[test]
#[cfg_attr(not(EARLIER_RELEASE), ignore = "needs EARLIER_RELEASE")]
fn it_starts_no_new_controller_and_keeps_the_certificate_leases_and_annotations() -> Result<()> {
    let earlier = PathBuf::from(env::var("EARLIER_RELEASE")?);
    let cluster = ControlPlane::start()?;
    let (kube, kubeconfig) = (&cluster.kube, cluster.kubeconfig(User::Admin)?);
    cluster.install_crds(&BATCH_KINDS)?;
    let chart = earlier.join("charts/controller-manager");
    let mut install = helm_with_chart(&cluster.files, "install", "r", &chart, &everything())?;
    output(install.args(["--kubeconfig", &kubeconfig]))?;
    let mut binary = Command::new(earlier.join("target/debug/controller-manager"));
    binary.env_clear();
    let mut old = run_command(&cluster, "r", binary)?;
    sample::create(kube)?;
    sample::wait_until_done(kube)?;
    wait_for_hypernode_webhook(kube)?;
    let (running, before) = (controllers(&old)?, stored(kube)?);
    assert_eq!(running.len(), 6, "{running:?}");
    assert!(before["Secret r-controller-manager-tls"].is_array(), "{before:#}");

    let mut upgrade = helm(&cluster.files, "upgrade", "r", &json!({}))?;
    output(upgrade.args(["--reuse-values", "--kubeconfig", &kubeconfig]))?;
    old.stop("TERM")?;
    cluster.forget_requests()?;
    let mut new = run(&cluster, "r")?;
    new.settle()?;
    wait_for_hypernode_webhook(kube)?;
    assert_eq!(controllers(&new)?, running);
    assert_eq!(stored(kube)?, before);
    assert_eq!(cluster.writes()?, [""; 0]);
    new.stop("TERM")?;
    check_nothing_was_forbidden(&cluster)
}
