use std::collections::BTreeSet;

use crate::support::*;

fn replica(cluster: &ControlPlane, user: User, flags: &[&str]) -> Result<Manager> {
    Manager::spawn(Manager::command(cluster, user)?.args(sample::flags(cluster)?).args(flags))?
        .ready()
}

fn writers(cluster: &ControlPlane) -> Result<BTreeSet<String>> {
    let requests = cluster
        .requests()?
        .into_iter()
        .filter(|request| request.is_write() && request.resource != "leases");
    Ok(requests.map(|request| request.user).collect())
}

fn holder(kube: &Kube, lease: &str) -> Result<String> {
    Ok(kube.get("Lease", lease)?["spec"]["holderIdentity"].as_str().unwrap_or_default().into())
}

#[test]
fn one_replica_acts_and_the_other_takes_over_the_leases_that_sigterm_releases() -> Result<()> {
    let cluster = empty_cluster()?;
    // These Leases do not expire during the test, so the other replica can take over only if they
    // are released.
    let long_leases = ["--leader-elect-lease-duration=1h"];
    let (kube, mut first) = (&cluster.kube, replica(&cluster, User::Manager, &long_leases)?);
    first.settle()?;
    let second = replica(&cluster, User::Rival, &long_leases)?;
    sample::create(kube)?;
    sample::wait_until_done(kube)?;
    first.settle()?;
    assert_eq!(writers(&cluster)?, ["manager".to_owned()].into());
    let leading = |manager: &Manager| manager.metric("leader_election_master_status", &[]);
    assert_eq!((leading(&first)?, leading(&second)?), (6.0, 0.0));
    assert_eq!(
        second.metric("controller_manager_informer_objects", &["\"pods\""])?,
        3.0,
        "a standby's stores are warm"
    );

    first.stop("TERM")?;
    second.wait_for_metric("leader_election_master_status", &[], 6.0)?;
    for lease in kube.list("Lease")? {
        assert_eq!(lease["spec"]["leaseTransitions"], 1);
    }
    let pod = kube.create(pod("later", json!({})))?;
    kube.wait_for("Pod", "later", GROUP_OF_POD, group_of(&pod)).map(drop)
}

#[test]
fn deployments_with_overlapping_lists_split_the_work() -> Result<()> {
    let cluster = empty_cluster()?;
    let first = replica(&cluster, User::Manager, &["--controllers=hypernode,podgroup"])?;
    first.settle()?;
    let second = replica(&cluster, User::Rival, &["--controllers= * , -HyperNode-Controller"])?;
    second.wait_for_metric("leader_election_master_status", &[], 4.0)?;
    second.wait_for_state("podgroup standby")?;
    assert!(!second.web.get("/readyz?verbose")?.contains("hypernode"));
    Ok(())
}

#[test]
fn a_lease_expires_by_our_own_clock_and_never_by_its_renew_time() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, name) = (&cluster.kube, "controller-manager-podgroup");
    let renewed = |year: u32, count: u32| {
        json!({
            "spec": {"renewTime": format!("{year}-01-01T00:00:00.{count:06}Z")},
        })
    };
    let lease = json!({
        "kind": "Lease",
        "metadata": {"name": name},
        "spec": {"holderIdentity": "other", "leaseDurationSeconds": 4},
    });
    kube.create(merged(lease, renewed(2000, 0)))?;
    let _manager = replica(
        &cluster,
        User::Manager,
        &["--controllers=podgroup", "--leader-elect-retry-period=200ms"],
    )?;
    let mut count = 0;
    holds_for(6, "a holder with a slow clock keeps its Lease", || {
        count += 1;
        (kube.patch("Lease", name, renewed(2000, count))?["spec"]["holderIdentity"] == "other")
            .then_some(())
            .context("it was taken")
    })?;
    kube.patch("Lease", name, renewed(2999, 0))?;
    kube.wait_for("Lease", name, "/spec/leaseTransitions", 1).map(drop)
}

#[test]
fn a_leader_frozen_past_its_lease_writes_nothing_when_it_wakes() -> Result<()> {
    let cluster = empty_cluster()?;
    let frozen = replica(&cluster, User::Manager, &SHORT_LEASES)?;
    frozen.settle()?;
    let other = replica(&cluster, User::Rival, &SHORT_LEASES)?;
    frozen.process.signal("STOP")?;
    sample::create(&cluster.kube)?;
    sample::wait_until_done(&cluster.kube)?;
    other.wait_for_metric("leader_election_master_status", &[], 6.0)?;

    frozen.process.signal("CONT")?;
    frozen.wait_for_metric("controller_manager_controller_state", &["standby"], 6.0)?;
    frozen.wait_for_metric("controller_manager_informer_objects", &["hypernodes"], 3.0)?;
    other.settle()?;
    assert_eq!(writers(&cluster)?, ["rival".to_owned()].into());
    sample::check_deletions(&cluster)
}

#[test]
fn a_lease_is_shared_with_client_go_in_both_directions() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, name) = (&cluster.kube, "shared");
    let lease = [
        &SHORT_LEASES[..],
        &[
            "--leader-elect=true",
            "--leader-elect-resource-name=shared",
            "--leader-elect-resource-namespace=default",
        ],
    ]
    .concat();
    let ours =
        || replica(&cluster, User::Manager, &[&lease[..], &["--controllers=podgroup"]].concat());
    // Each side shows that it leads by doing work: the manager creates a PodGroup, and
    // kube-controller-manager creates a pod.
    let acts = |round: u32| -> Result<(bool, bool)> {
        let group = group_of(&kube.create(pod(&format!("bare-{round}"), json!({})))?);
        let owner = kube.create(workload(
            "ReplicaSet",
            &format!("set-{round}"),
            1,
            json!({"spec": {"template": {"spec": {"schedulerName": "other"}}}}),
        ))?;
        let look = || {
            Ok((
                kube.exists("PodGroup", &group)?,
                kube.get("ReplicaSet", name_of(&owner))?["status"]["replicas"] == 1,
            ))
        };
        let seen = eventually("either to act", || {
            look().and_then(|seen| (seen.0 || seen.1).then_some(seen).context("neither does"))
        })?;
        let leader = holder(kube, name)?;
        holds_for(7, "only one leads", || {
            (look()? == seen && holder(kube, name)? == leader)
                .then_some(())
                .context("the other acts too")
        })?;
        Ok(seen)
    };

    let mut manager = ours()?;
    manager.settle()?;
    let mut theirs = cluster.start_controllers("replicaset", &lease)?;
    theirs.wait_until("client-go to stand by", |process| {
        process.log().contains("acquire leader lease").then_some(()).context("not yet")
    })?;
    assert_eq!(acts(1)?, (true, false));
    manager.stop("TERM")?;
    kube.wait_for("Lease", name, "/spec/leaseTransitions", 1)?;
    let _standby = ours()?;
    assert_eq!(acts(2)?, (false, true));
    drop(theirs);
    assert_eq!(acts(3)?, (true, false));
    kube.check("Lease", name, "/spec/leaseTransitions", 2).map(drop)
}
