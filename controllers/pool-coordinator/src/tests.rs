use std::{sync::Arc, time::Duration};

use controllers_framework::testing::{merged, record};
use jiff::Timestamp;
use serde_json::{Value, json};
use shared_informers::records::{Node, Taint};
use webhook_server::Request;

use super::{
    autonomy::Autonomy,
    delegation::{self, UNSCHEDULABLE},
    eviction::{self, Liveness},
    heartbeats::Heartbeats,
    taint_times::TaintTimes,
    tolerations::{self, OUTAGE_TAINTS},
    webhooks,
};
use crate::kinds::{LEASES, NODES, PODS, keys};

const UNREACHABLE: &str = OUTAGE_TAINTS[1].0;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn tolerating(seconds: [Option<i64>; 2]) -> Value {
    let one = |key, seconds| {
        merged(
            json!({"key": key, "operator": "Exists", "effect": "NoExecute"}),
            &json!({"tolerationSeconds": seconds}),
        )
    };
    json!([one(OUTAGE_TAINTS[0].0, seconds[0]), one(UNREACHABLE, seconds[1])])
}

fn pod(patch: Value) -> Value {
    merged(
        json!({"metadata": {"name": "p"}, "spec": {"tolerations": tolerating([Some(300); 2])}}),
        &patch,
    )
}

fn disrupted(status: &str, reason: &str) -> Value {
    json!({
        "status": {
            "conditions": [{"type": "DisruptionTarget", "status": status, "reason": reason}],
        },
    })
}

/// Returns a Node that has been unreachable since second 1000.
fn down(patch: Value, other_taint: Option<&str>) -> Arc<Node> {
    let taints = [UNREACHABLE]
        .into_iter()
        .chain(other_taint)
        .map(|key| json!({"key": key, "effect": "NoExecute", "timeAdded": at(1000)}));
    record(
        NODES,
        &merged(
            json!({"metadata": {"name": "n"}, "spec": {"taints": taints.collect::<Vec<_>>()}}),
            &patch,
        ),
    )
}

fn taints(node: &Node) -> Vec<Taint> {
    TaintTimes::default().evicting_taints(node)
}

fn edited(pod: Value, autonomy: Autonomy) -> Value {
    let edit = |pod: &Value| {
        Some(tolerations::edit(&record(PODS, pod), autonomy)?.into_change(&record(PODS, pod), ""))
    };
    let pod = edit(&pod).iter().fold(pod, |pod, change| merged(pod, &change.body()));
    assert!(edit(&pod).is_none(), "a second look finds nothing to do");
    pod
}

#[test]
fn a_nodes_annotations_give_its_autonomy() {
    for (key, value, expected) in [
        (keys::NODE_AUTONOMY, "true", Autonomy::Unlimited),
        (keys::NODE_BINDING, "true", Autonomy::Unlimited),
        (keys::NODE_AUTONOMY, "false", Autonomy::Off),
        (keys::NODE_AUTONOMY_DURATION, "1h30m", Autonomy::For(secs(5400))),
        (keys::NODE_AUTONOMY_DURATION, "0", Autonomy::Unlimited),
        (keys::NODE_AUTONOMY_DURATION, "-1s", Autonomy::Unlimited),
        (keys::NODE_AUTONOMY_DURATION, "2d", Autonomy::Unreadable),
    ] {
        assert_eq!(
            Autonomy::of_node(&record(NODES, &annotated(key, value))),
            expected,
            "{key}={value}"
        );
    }
}

#[test]
fn former_seconds_survive_changes_of_autonomy_and_are_restored() {
    let forever = edited(pod(json!({})), Autonomy::Unlimited);
    assert_eq!(forever["spec"]["tolerations"], tolerating([None; 2]));
    assert_eq!(
        forever["metadata"]["annotations"],
        json!({keys::ORIGINAL_NOT_READY: "300", keys::ORIGINAL_UNREACHABLE: "300"})
    );
    assert_eq!(edited(forever.clone(), Autonomy::Unreadable), forever);
    let limited = edited(forever, Autonomy::For(secs(3600)));
    assert_eq!(limited["spec"]["tolerations"], tolerating([Some(3600); 2]));
    assert_eq!(edited(limited, Autonomy::Off), pod(json!({"metadata": {"annotations": {}}})));
}

#[test]
fn a_toleration_that_was_for_ever_is_never_touched() {
    let mixed = pod(json!({"spec": {"tolerations": tolerating([None, Some(10)])}}));
    let limited = edited(mixed, Autonomy::For(secs(60)));
    assert_eq!(limited["spec"]["tolerations"], tolerating([None, Some(60)]));
    assert_eq!(edited(limited, Autonomy::Off)["spec"]["tolerations"], tolerating([None, Some(10)]));
    let all = pod(json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    assert_eq!(edited(all.clone(), Autonomy::For(secs(60))), all);
}

#[test]
fn an_added_toleration_is_restored_to_what_applied_before() {
    let round_trip = |tolerations| {
        edited(
            edited(pod(json!({"spec": {"tolerations": tolerations}})), Autonomy::Unlimited),
            Autonomy::Off,
        )
    };
    assert_eq!(round_trip(json!([]))["spec"]["tolerations"], tolerating([Some(0); 2]));
    let wildcard = json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60});
    let mut expected = tolerating([Some(60); 2]);
    expected.as_array_mut().unwrap().push(wildcard.clone());
    assert_eq!(round_trip(json!([wildcard]))["spec"]["tolerations"], expected);
}

#[test]
fn daemons_mirrors_and_pods_that_openyurt_restored_are_left_alone() {
    let daemon = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "name": "d",
        "uid": "1",
        "controller": true,
    });
    for (patch, autonomy) in [
        (json!({"metadata": {"ownerReferences": [daemon]}}), Autonomy::Unlimited),
        (annotated(keys::MIRROR_POD, "hash"), Autonomy::Unlimited),
        (annotated(keys::ORIGINAL_NOT_READY, "300"), Autonomy::Off),
        (annotated(keys::ORIGINAL_NOT_READY, "soon"), Autonomy::Off),
    ] {
        assert!(tolerations::edit(&record(PODS, &pod(patch)), autonomy).is_none());
    }
}

#[test]
fn the_first_row_of_the_table_that_fits_decides() {
    let (bound, pooled) =
        (|| annotated(keys::POD_AUTONOMY, "node"), || annotated(keys::POD_AUTONOMY, "pool"));
    let (plain, lasting) = (
        || down(json!({}), None),
        |time| down(annotated(keys::NODE_AUTONOMY_DURATION, time), None),
    );
    let tolerating_drain = |seconds: Option<i64>| {
        merged(
            bound(),
            &json!({
                "spec": {
                    "tolerations": [{
                        "key": "drain",
                        "operator": "Exists",
                        "tolerationSeconds": seconds,
                    }],
                },
            }),
        )
    };
    let known = |node_is_alive, pool_is_cut_off| Some(Liveness { node_is_alive, pool_is_cut_off });
    let (dead, alive, cut_off) = (known(false, false), known(true, false), known(false, true));
    let tainted =
        |taints: Value, patch| down(merged(json!({"spec": {"taints": taints}}), &patch), None);
    let back = |patch| tainted(json!([]), patch);
    let draining = || tainted(json!([{"key": "drain", "effect": "NoExecute"}]), json!({}));
    for (patch, node, liveness, denial) in [
        (merged(bound(), &json!({"status": {"phase": "Failed"}})), plain(), dead, None),
        (merged(bound(), &json!({"metadata": {"deletionTimestamp": at(1)}})), plain(), dead, None),
        (bound(), back(json!({})), dead, Some("no taint")),
        (pooled(), back(json!({})), dead, Some("no taint")),
        (json!({}), back(annotated(keys::NODE_AUTONOMY_DURATION, "1s")), dead, Some("no taint")),
        (json!({}), back(json!({})), dead, None),
        (tolerating_drain(None), draining(), dead, Some("no taint")),
        (pooled(), draining(), None, None),
        (bound(), down(json!({}), Some("drain")), dead, None),
        (tolerating_drain(Some(10)), down(json!({}), Some("drain")), dead, None),
        (tolerating_drain(None), down(json!({}), Some("drain")), dead, Some("bound to node n")),
        (
            json!({}),
            down(annotated(keys::NODE_AUTONOMY, "true"), None),
            dead,
            Some("node n is autonomous"),
        ),
        (json!({}), lasting("601s"), dead, Some("has not passed")),
        (json!({}), lasting("600s"), dead, None),
        (pooled(), lasting("600s"), alive, Some("is alive")),
        (pooled(), plain(), cut_off, Some("link is down")),
        (pooled(), plain(), dead, None),
        (pooled(), plain(), None, Some("in doubt")),
        (json!({}), plain(), None, None),
        (json!({}), plain(), known(true, true), None),
    ] {
        let objection = eviction::objection(
            &record(PODS, &pod(patch.clone())),
            &node,
            &taints(&node),
            liveness,
            at(1600),
        );
        assert_eq!(objection.is_some(), denial.is_some(), "{patch} on {node:?}");
        assert!(objection.unwrap_or_default().contains(denial.unwrap_or_default()));
    }
}

#[test]
fn only_an_attempted_eviction_becomes_overdue() {
    let left = |patch, node: Arc<Node>| {
        eviction::time_until_overdue(&record(PODS, &pod(patch)), &taints(&node), at(1100))
            .map(|left| left.as_secs())
    };
    let (node, attempted) =
        (|| down(json!({}), None), || disrupted("True", "DeletionByTaintManager"));
    assert_eq!(left(attempted(), node()), Some(200));
    assert_eq!(left(disrupted("False", ""), node()), Some(200));
    assert_eq!(left(json!({}), node()), None);
    assert_eq!(left(disrupted("True", "PreemptionByScheduler"), node()), None);
    assert_eq!(
        left(merged(attempted(), &json!({"spec": {"tolerations": tolerating([None; 2])}})), node()),
        None
    );
    assert_eq!(left(attempted(), down(json!({"spec": {"taints": []}}), None)), None);
    assert_eq!(
        left(
            attempted(),
            down(json!({"spec": {"taints": [{"key": UNREACHABLE, "effect": "NoExecute"}]}}), None)
        ),
        None
    );
}

#[test]
fn a_taint_with_no_time_counts_from_when_it_was_first_seen() {
    let draining = |value: &str| {
        let taints = json!([{"key": "drain", "value": value, "effect": "NoExecute"}]);
        down(json!({"spec": {"taints": taints}}), None)
    };
    let mut times = TaintTimes::default();
    let mut added = |node: Arc<Node>, now| {
        times.observe(&node, at(now));
        times.evicting_taints(&node).pop().and_then(|taint| taint.time_added)
    };
    assert_eq!([added(draining("a"), 101), added(draining("a"), 200)], [Some(at(100)); 2]);
    assert_eq!(added(draining("b"), 301), Some(at(300)));
    assert_eq!(added(down(json!({"spec": {"taints": []}}), None), 400), None);
    assert_eq!(added(draining("b"), 501), Some(at(500)));
    assert_eq!(added(down(json!({}), None), 2000), Some(at(1000)));
}

#[test]
fn only_an_evictors_taint_eviction_is_judged() {
    let is_judged = |user: &str, patch| {
        let request = json!({
            "uid": "1",
            "operation": "DELETE",
            "userInfo": {"username": user},
            "oldObject": pod(patch),
        });
        let review = json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string();
        webhooks::pod_under_eviction(
            &Request::parse(review.as_bytes()).unwrap(),
            &["evictor".into()],
        )
        .is_some()
    };
    assert!(is_judged("evictor", disrupted("True", "DeletionByTaintManager")));
    assert!(!is_judged("evictor-2", disrupted("True", "DeletionByTaintManager")));
    assert!(!is_judged("evictor", disrupted("False", "")));
    assert!(!is_judged("evictor", disrupted("True", "DeletionByPodGC")));
    assert!(!is_judged("evictor", json!({})));
}

/// Observes a Lease at `now` on the watch's clock. The wall clock is 1000 seconds ahead of it.
fn observe(heartbeats: &mut Heartbeats, now: u64, renew_time: i64, delegated: bool) {
    let metadata =
        json!({"name": "n", "annotations": {keys::DELEGATE_HEARTBEAT: delegated.to_string()}});
    let lease =
        record(LEASES, &json!({"metadata": metadata, "spec": {"renewTime": at(renew_time)}}));
    heartbeats.observe(&lease, secs(now), at(1000 + now as i64));
}

#[test]
fn a_drifting_clock_matters_only_until_the_lease_has_changed() {
    let alive_for = |renewals: &[(u64, i64)]| {
        let mut heartbeats = Heartbeats::new(secs(40));
        renewals
            .iter()
            .for_each(|(now, renew_time)| observe(&mut heartbeats, *now, *renew_time, false));
        (0..200).take_while(|now| heartbeats.get("n").unwrap().is_alive(secs(*now))).count()
    };
    assert_eq!(alive_for(&[(0, 970)]), 10);
    assert_eq!(alive_for(&[(0, 5)]), 0);
    assert_eq!(alive_for(&[(0, 99_999)]), 40);
    assert_eq!(alive_for(&[(0, 5), (10, 15)]), 50);
    assert_eq!(alive_for(&[(0, 1000), (30, 1000)]), 40);
}

#[test]
fn a_node_that_returns_is_steady_only_after_a_whole_timeout() {
    let mut heartbeats = Heartbeats::new(secs(40));
    let mut steady_after = |now| {
        observe(&mut heartbeats, now, 1000 + now as i64, false);
        heartbeats.is_steady("n", secs(now))
    };
    assert_eq!(
        [0, 30, 40, 100, 130, 140].map(&mut steady_after),
        [false, false, true, false, false, true]
    );
}

#[test]
fn four_delegated_renewals_in_a_row_taint_and_an_own_one_untaints() {
    let writes = |marks: &[bool], node: Value, now: u64| {
        let mut heartbeats = Heartbeats::new(secs(40));
        marks.iter().zip(0..).for_each(|(delegated, now)| {
            observe(&mut heartbeats, now, 1000 + now as i64, *delegated)
        });
        delegation::plan(
            &record(NODES, &merged(json!({"metadata": {}}), &node)),
            heartbeats.get("n"),
            secs(now),
            at(0),
        )
        .bodies()
    };
    let tainted = || {
        json!({
            "spec": {"taints": [{"key": UNSCHEDULABLE, "value": "true", "effect": "NoSchedule"}]},
        })
    };
    assert_eq!(writes(&[true; 4], json!({}), 4), [tainted()]);
    assert!(writes(&[true, true, true, false, true, true, true], json!({}), 7).is_empty());
    assert!(writes(&[true], tainted(), 1).is_empty());
    for marks in [&[false][..], &[]] {
        assert_eq!(writes(marks, tainted(), 1), [json!({"spec": {"taints": []}})]);
    }

    let ready = |status, since| {
        merged(
            tainted(),
            &json!({
                "status": {
                    "conditions": [{
                        "type": "Ready",
                        "status": status,
                        "lastTransitionTime": at(since),
                    }],
                },
            }),
        )
    };
    assert_eq!(
        writes(&[true; 2], ready("Unknown", 1000), 2)[0]["status"]["conditions"][0]["reason"],
        "NodeDelegateLease"
    );
    assert!(writes(&[true; 2], ready("False", 1000), 2).is_empty());
    assert!(writes(&[true; 2], ready("Unknown", 1000), 60).is_empty(), "the renewals have stopped");
    assert!(
        writes(&[true; 2], ready("Unknown", 1020), 21).is_empty(),
        "none since it turned Unknown"
    );
}
