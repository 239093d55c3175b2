//! Tests what the process provides to every module, and how it isolates modules from each other.

use std::{fs, process::Command, thread, time::Duration};

use http::Request;
use tests::{Process, Scratch, Web, output};

use crate::support::{
    proxy::{Fault, Proxy},
    *,
};

fn faulty_manager(cluster: &ControlPlane) -> Result<Command> {
    Manager::command_for(env!("CARGO_BIN_EXE_faulty-manager").as_ref(), cluster, User::Manager)
}

fn review(web: &Web, path: &str) -> Result<u16> {
    let review = json!({
        "apiVersion": "admission.k8s.io/v1",
        "request": {"uid": "1", "operation": "CREATE", "object": {}},
    });
    let request = Request::post(path).header("content-type", "application/json");
    Ok(web.send(request.body(review.to_string().into_bytes())?)?.0)
}

fn wait_for_renewals(kube: &Kube, lease: &str, count: usize) -> Result<()> {
    let renewed = || kube.get("Lease", lease).map(|lease| lease["spec"]["renewTime"].clone());
    for _ in 0..count {
        let before = renewed()?;
        eventually("a renewal", || (renewed()? != before).then_some(()).context("there is none"))?;
    }
    Ok(())
}

#[test]
fn a_controller_that_blocks_holds_up_no_election_probe_controller_webhook_or_exit() -> Result<()> {
    let (cluster, files) = (empty_cluster()?, Scratch::new()?);
    let (kube, gate, lease) =
        (&cluster.kube, files.write("gate", "")?, "controller-manager-blocker");
    let mut command = faulty_manager(&cluster)?;
    command.args(["--controllers=podgroup,blocker", "--block-while", &gate]);
    command.args(["--leader-elect-retry-period=200ms", "--graceful-shutdown-timeout=1s"]);
    command.args([
        "--webhook-address=127.0.0.1:0",
        "--tls-cert-file",
        &cluster.files.path("tls.crt"),
    ]);
    command.args(["--tls-private-key-file", &cluster.files.path("tls.key")]);
    let mut manager = Manager::spawn(&mut command)?.ready()?;
    let url = format!("https://{}", manager.listener("--webhook-address")?);
    let web = Web::new(&url, Some(&cluster.certificate))?;
    let count = |manager: &Manager, text| manager.process.log().matches(text).count();

    let call = |web: Web| thread::spawn(move || review(&web, "/blocker"));
    let calls: Vec<_> = (0..16).map(|_| call(web.clone())).collect();
    manager.wait_for_log("the controller blocks")?;
    manager.wait_for_log("the webhook blocks")?;
    kube.wait_to_exist("PodGroup", &group_of(&kube.create(pod("p", json!({})))?))?;
    wait_for_renewals(kube, lease, 3)?;
    assert_eq!(review(&web, "/pods/podgroup")?, 200);
    manager.web.get("/livez")?;
    manager.wait_for_state("[+]blocker running")?;

    // The Lease passes to another replica, which soon releases it. The blocked replica must not
    // acquire it.
    let hand_to = |holder| {
        kube.patch(
            "Lease",
            lease,
            json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 600}}),
        )
    };
    hand_to("other")?;
    manager.wait_for_log("lost the Lease")?;
    hand_to("")?;
    manager.wait_for_state("blocker failed: its previous run still blocks a thread")?;
    kube.check("Lease", lease, "/spec/holderIdentity", "")?;
    assert_eq!((count(&manager, "the controller blocks"), count(&manager, " woke")), (1, 0));

    hand_to("other")?;
    fs::remove_file(&gate)?;
    manager.wait_for_log("the controller woke")?;
    manager.wait_for_state("blocker standby")?;
    assert!(calls.into_iter().all(|call| call.join().unwrap().unwrap() == 200));
    assert!(!kube.exists("ConfigMap", "blocker")?);

    files.write("gate", "")?;
    hand_to("")?;
    eventually("it to block again", || {
        (count(&manager, "the controller blocks") == 2).then_some(()).context("it has not")
    })?;
    manager.process.signal("TERM")?;
    assert!(eventually("the exit", || manager.process.status()?.context("it runs"))?.success());
    kube.check("Lease", lease, "/spec/holderIdentity", "")?;
    assert!(!kube.exists("ConfigMap", "blocker")?);
    Ok(())
}

#[test]
fn on_sigterm_a_reconcile_finishes_while_the_lease_is_renewed() -> Result<()> {
    let (cluster, files) = (empty_cluster()?, Scratch::new()?);
    let (kube, gate, lease) =
        (&cluster.kube, files.write("gate", "")?, "controller-manager-blocker");
    let mut command = faulty_manager(&cluster)?;
    command.args(["--controllers=blocker", "--block-while", &gate]);
    command.args(["--leader-elect-retry-period=200ms", "--graceful-shutdown-timeout=1h"]);
    let mut manager = Manager::spawn(&mut command)?;
    manager.wait_for_log("the controller blocks")?;
    manager.process.signal("TERM")?;
    manager.wait_for_state("[-]process is shutting down")?;
    wait_for_renewals(kube, lease, 2)?;

    fs::remove_file(&gate)?;
    assert!(eventually("the exit", || manager.process.status()?.context("it runs"))?.success());
    assert!(kube.exists("ConfigMap", "blocker")?);
    kube.check("Lease", lease, "/spec/holderIdentity", "").map(drop)
}

#[test]
fn when_every_request_takes_3_s_it_leads_works_and_releases() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, proxy, lease) =
        (&cluster.kube, Proxy::start(&cluster)?, "controller-manager-podgroup");
    let group = group_of(&kube.create(pod("p", json!({})))?);
    proxy.set(Fault::Slow("/", Duration::from_secs(3)));
    let mut manager = Manager::start(&cluster, &["--controllers=podgroup", &proxy.flag()])?;
    kube.wait_to_exist("PodGroup", &group)?;
    wait_for_renewals(kube, lease, 2)?;
    manager.process.signal("TERM")?;
    assert!(eventually("the exit", || manager.process.status()?.context("it runs"))?.success());
    assert_eq!(manager.process.log().matches(r#""leading""#).count(), 1);
    kube.check("Lease", lease, "/spec/holderIdentity", "").map(drop)
}

/// All replicas would be refused alike. If that made them unready, none would be left to serve the
/// eviction webhook.
#[test]
fn an_unanswered_election_keeps_it_unready_and_a_refused_one_does_not() -> Result<()> {
    let cluster = empty_cluster()?;
    let proxy = Proxy::start(&cluster)?;
    proxy.set(Fault::Slow("/leases", Duration::from_secs(60)));
    let mut command = Manager::command(&cluster, User::Manager)?;
    command.args(SHORT_LEASES).args(["--controllers=podgroup", &proxy.flag()]);
    let manager = Manager::spawn(command.arg("--leader-elect-resource-namespace=missing"))?;
    manager.wait_for_state("podgroup waiting: cannot use Lease")?;
    assert!(manager.web.get("/readyz").unwrap_err().to_string().contains("[-]election"));

    proxy.set(Fault::None);
    manager.wait_for_state("(HTTP 404)")?;
    manager.web.get("/readyz").map(drop)
}

#[test]
fn an_outsiders_module_has_a_subcommand_a_cleanup_and_a_say_in_a_dry_run() -> Result<()> {
    let cluster = empty_cluster()?;
    assert_eq!(output(faulty_manager(&cluster)?.args(["greet", "--to=you"]))?.trim(), "hello, you");
    assert!(output(faulty_manager(&cluster)?.arg("--help"))?.contains("Say hello"));
    let mut cleanup = Process::start(faulty_manager(&cluster)?.arg("cleanup"))?;
    assert!(eventually("the clean-up", || cleanup.status()?.context("it runs"))?.success());
    assert!(cleanup.log().contains("cleaning up after blocker"));

    let flags = ["--controllers=blocker", "--block-while=/nonexistent", "--dry-run"];
    let mut manager = Manager::spawn(faulty_manager(&cluster)?.args(flags))?.ready()?;
    manager.wait_for_state("[+]blocker skipped: not judged in a dry run: it reads a file")?;
    assert_eq!(manager.metric("controller_manager_controller_state", &["skipped"])?, 1.0);
    manager.stop("TERM")?;
    let log = manager.process.log();
    assert!(log.contains("not judged") && !log.contains("the controller blocks"));
    Ok(())
}

#[test]
fn a_name_that_no_lease_can_have_stops_only_its_controller_and_only_if_it_needs_one() -> Result<()>
{
    let cluster = empty_cluster()?;
    let flags = ["--controllers=snake_case", "--misnamed"];
    let mut refused = Process::start(faulty_manager(&cluster)?.args(flags))?;
    assert!(!eventually("the exit", || refused.status()?.context("it runs"))?.success());
    let cause = "cannot have the Lease controller-manager-snake_case: a name has";
    assert!(refused.log().contains(cause));
    output(faulty_manager(&cluster)?.args(flags).arg("--print-requirements"))?;

    let beside = ["--controllers=snake_case,podgroup", "--misnamed"];
    let manager = Manager::spawn(faulty_manager(&cluster)?.args(beside))?.ready()?;
    manager.wait_for_state("podgroup running")?;
    manager.wait_for_state("snake_case waiting")?;
    manager.wait_for_log(cause)?;

    for without_own_lease in ["--leader-elect=false", "--leader-elect-resource-name=shared"] {
        let manager = Manager::spawn(faulty_manager(&cluster)?.args(flags).arg(without_own_lease))?;
        manager.wait_for_state("snake_case running")?;
    }
    Ok(())
}
