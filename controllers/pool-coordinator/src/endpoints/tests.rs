use controllers_framework::testing::{self, Builder, merged, record};
use jiff::Timestamp;
use serde_json::{Value, json};
use shared_informers::records::{Node, Pod};
use webhook_server::Request;

use super::{
    SLICES, release_all,
    rules::{self, Fate},
    slice::KUBERNETES,
    webhook::Review,
};
use crate::{
    eviction::Liveness,
    kinds::{NODES, PODS_WITH_READINESS, keys},
};

const CUT_OFF: Option<Liveness> = Some(Liveness { node_is_alive: false, pool_is_cut_off: true });
const DEAD: Option<Liveness> = Some(Liveness { node_is_alive: false, pool_is_cut_off: false });

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn conditions(ready: &str, reason: &str, containers: &str) -> Value {
    json!({"conditions": [
        {"type": "Ready", "status": ready, "reason": reason},
        {"type": "ContainersReady", "status": containers},
    ]})
}

/// Returns a pod that was ready when its node went silent, with the status that Kubernetes sets.
fn pod(name: &str) -> Builder<Pod> {
    testing::pod(name).of_kind(PODS_WITH_READINESS).status(&conditions("False", "", "True"))
}

/// Returns a Node whose `Ready` condition has had this status since second 1000.
fn node(status: &str) -> Builder<Node> {
    let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": at(1000)});
    testing::node("n").of_kind(NODES).status(&json!({"conditions": [ready]}))
}

/// Returns two fates at second 1100: of an endpoint that is about to drop out, and of a kept one.
fn fates(pod: &Builder<Pod>, node: &Builder<Node>, liveness: Option<Liveness>) -> [Fate; 2] {
    let (pod, node) = (pod.build(), node.build());
    [false, true]
        .map(|was_kept| rules::fate(&pod, &node, &node.taints, liveness, was_kept, at(1100)))
}

#[test]
fn only_a_pod_whose_kubelet_last_called_it_ready_is_kept() {
    let (pinned, silent) = (pod("p").annotation(keys::POD_AUTONOMY, "node"), node("Unknown"));
    let reporting = |status: Value| pinned.clone().status(&status);
    for (pod, expected) in [
        (pinned.clone(), Fate::Keep),
        (reporting(conditions("True", "", "True")), Fate::Recovered),
        (reporting(conditions("False", "ContainersNotReady", "False")), Fate::Drop),
        (reporting(conditions("False", "ReadinessGatesNotReady", "True")), Fate::Drop),
        (reporting(json!({"conditions": []})), Fate::Drop),
        (pinned.clone().terminating(), Fate::Drop),
        (pinned.clone().phase("Failed"), Fate::Drop),
    ] {
        assert_eq!(fates(&pod, &silent, None), [expected; 2], "{}", pod.json());
    }
}

#[test]
fn an_endpoint_is_kept_while_its_pod_is_protected_on_a_silent_node() {
    let (keep, drop, as_it_is) = ([Fate::Keep; 2], [Fate::Drop; 2], [Fate::Drop, Fate::Keep]);
    let (plain, pooled) = (pod("p"), pod("p").annotation(keys::POD_AUTONOMY, "pool"));
    let autonomous = |status| node(status).annotation(keys::NODE_AUTONOMY, "true");
    let lasting = |duration| node("Unknown").annotation(keys::NODE_AUTONOMY_DURATION, duration);
    let tainted_late = json!({"taints": [
        {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "timeAdded": at(1050)},
    ]});
    let shutdown = "node.cloudprovider.kubernetes.io/shutdown";
    let cases = [
        (&plain, node("Unknown"), CUT_OFF, drop),
        (&plain, autonomous("Unknown"), DEAD, keep),
        (&plain, autonomous("Unknown").taint("maintenance", "NoExecute"), DEAD, drop),
        (&plain, autonomous("Unknown").taint(shutdown, "NoSchedule"), DEAD, drop),
        (&plain, autonomous("False"), DEAD, drop),
        (&plain, autonomous("True"), DEAD, as_it_is),
        (&plain, node("True"), DEAD, drop),
        (&plain, lasting("101s"), DEAD, keep),
        (&plain, lasting("100s"), DEAD, drop),
        (&plain, lasting("100s").spec(&tainted_late), DEAD, keep),
        (&plain, lasting("1d"), DEAD, as_it_is),
        (&pooled, node("Unknown"), CUT_OFF, keep),
        (&pooled, node("Unknown"), None, keep),
        (&pooled, node("Unknown"), DEAD, drop),
        (&pooled, lasting("100s"), CUT_OFF, keep),
    ];
    for (number, (pod, node, liveness, expected)) in cases.into_iter().enumerate() {
        assert_eq!(fates(pod, &node, liveness), expected, "case {number}");
    }
}

fn endpoint(name: &str, ready: bool) -> Value {
    json!({
        "addresses": [name],
        "conditions": {"ready": ready, "serving": ready, "terminating": false},
        "targetRef": {"kind": "Pod", "name": name, "uid": format!("uid-{name}")},
        "zone": "z",
    })
}

fn slice(endpoints: impl Into<Value>, mark: Option<&str>) -> Value {
    let slice = testing::object(SLICES, "default/s").label(keys::MANAGED_BY, KUBERNETES);
    let slice = mark.iter().fold(slice, |slice, uids| slice.annotation(keys::KEPT_READY, uids));
    slice.with(&json!({"endpoints": endpoints.into()})).json().clone()
}

/// Returns the webhook's patch, as paths and values, when every endpoint is kept ready.
fn patch(old: Value, new: Value) -> Value {
    let request = json!({"uid": "1", "operation": "UPDATE", "oldObject": old, "object": new});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string();
    let review = Review::of(&Request::parse(review.as_bytes()).unwrap()).unwrap();
    let kept = vec![true; review.losses.len()];
    review.verdict(&kept).patch.iter().map(|step| json!([step["path"], step["value"]])).collect()
}

#[test]
fn a_kept_endpoint_is_found_wherever_it_moves_and_has_its_hints() {
    let hints = json!({"forZones": [{"name": "z"}]});
    let old = [merged(endpoint("a", true), &json!({"hints": hints})), endpoint("b", false)];
    assert_eq!(
        patch(slice(old, None), slice([endpoint("b", false), endpoint("a", false)], None)),
        json!([
            ["/metadata/annotations", {}],
            ["/metadata/annotations/controller-manager.internal~1kept-ready", "uid-a"],
            ["/endpoints/1/conditions/ready", true],
            ["/endpoints/1/conditions/serving", true],
            ["/endpoints/1/hints", hints],
        ])
    );
    let both = |ready| slice([endpoint("a", true), endpoint("b", ready)], Some("uid-a"));
    assert_eq!(patch(both(true), both(false))[0][1], "uid-a,uid-b");
}

#[test]
fn no_endpoint_is_made_ready_that_was_not_or_that_terminates() {
    let one = |ready, patch: Value| slice([merged(endpoint("a", ready), &patch)], None);
    let (ready, lost) = (one(true, json!({})), one(false, json!({})));
    assert_ne!(patch(ready.clone(), lost.clone()), json!([]));
    let foreign = json!({"metadata": {"labels": {keys::MANAGED_BY: "a-mesh"}}});
    let published = one(true, json!({"conditions": {"serving": false}}));
    for (old, new) in [
        (lost.clone(), lost.clone()),
        (slice(Value::Null, None), lost.clone()),
        (ready.clone(), slice(Value::Null, None)),
        (ready.clone(), one(false, json!({"conditions": {"terminating": true}}))),
        (ready.clone(), one(false, json!({"targetRef": {"uid": "successor"}}))),
        (ready.clone(), one(false, json!({"addresses": ["another"]}))),
        (ready.clone(), merged(lost.clone(), &foreign)),
        (ready.clone(), published.clone()),
        (published, lost.clone()),
        (one(true, json!({"targetRef": null})), one(false, json!({"targetRef": null}))),
        (slice([endpoint("a", true)], Some("uid-a")), lost),
    ] {
        assert_eq!(patch(old.clone(), new.clone()), json!([]), "from {old} to {new}");
    }
}

#[test]
fn a_release_changes_only_the_marked_endpoints_that_must_go() {
    let with =
        |b, mark| slice([endpoint("other", true), endpoint("a", true), endpoint("b", b)], mark);
    let stored = with(true, Some("uid-a,uid-b"));
    let released = |slice: &Value, fates: &[Fate]| {
        let change = rules::release(&record(SLICES, slice), fates, "")?;
        Some(merged(slice.clone(), &change.body()))
    };
    assert_eq!(released(&stored, &[Fate::Keep; 2]), None);
    assert_eq!(released(&stored, &[Fate::Keep, Fate::Drop]), Some(with(false, Some("uid-a"))));
    assert_eq!(released(&stored, &[Fate::Keep, Fate::Recovered]), Some(with(true, Some("uid-a"))));
    let outdated = with(false, Some("uid-a,uid-b,uid-gone,"));
    assert_eq!(released(&outdated, &[Fate::Keep]), Some(with(false, Some("uid-a"))));

    let pods = [pod("a").status(&conditions("True", "", "True")), pod("b")]
        .map(|pod| PODS_WITH_READINESS.decode(pod.json().to_string().as_bytes()).unwrap());
    let slices = [SLICES.decode(stored.to_string().as_bytes()).unwrap()];
    let after = merged(stored, &release_all(&slices, &pods, "")[0].body());
    assert_eq!(after, merged(with(false, None), &json!({"metadata": {"annotations": {}}})));
}
