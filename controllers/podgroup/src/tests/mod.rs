mod causes;
mod deletion;
mod job_sets;
mod listed_owners;
mod other_owners;

use std::{sync::Arc, time::Duration};

use controllers_framework::testing::{merged, record};
use serde_json::{Value, json};
use shared_informers::records::Pod;
use webhook_server::Request;

use super::{
    membership::{GroupId, Schedulers},
    missing_groups::awaited_by,
    plan::plan,
    queues::QueueState,
    situation::Situation,
    webhook,
};
use crate::kinds::{POD_GROUPS, PODS, REPLICA_SETS, STATEFUL_SETS, keys};

const OTHER_GROUP: &str = "podgroup-0a1b2c3d-0000-4000-8000-00000000cafe";

fn owned_by(api_version: &str, kind: &str) -> Value {
    let owner = json!({
        "apiVersion": api_version,
        "kind": kind,
        "name": "web",
        "uid": "u1",
        "controller": true,
    });
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn pod_json(name: &str, patch: Value) -> Value {
    let container = json!({"resources": {"requests": {"cpu": "500m"}}});
    let pod = json!({
        "metadata": {"namespace": "ns", "name": name, "uid": name},
        "spec": {"schedulerName": "volcano", "containers": [container]},
    });
    merged(merged(pod, &owned_by("apps/v1", "ReplicaSet")), &patch)
}

fn pod(name: &str, patch: Value) -> Arc<Pod> {
    record(PODS, &pod_json(name, patch))
}

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn member(patch: Value) -> Arc<Pod> {
    pod("p", merged(annotated(json!({keys::GROUP_NAME: "podgroup-u1"})), &patch))
}

fn situation(members: Vec<Arc<Pod>>, owner: Value) -> Situation {
    let workload = json!({"metadata": {"name": "web", "uid": "u1"}, "spec": {"replicas": 4}});
    Situation {
        has_bound_pod: false,
        workload: Some(record(REPLICA_SETS, &merged(workload, &owner))),
        state_of_new_queue: Some(QueueState::Open),
        ..Situation::new(GroupId { namespace: "ns".into(), uid: "u1".into() }, None, members)
    }
}

fn created(pod_patch: Value, owner: Value) -> (Value, Vec<&'static str>) {
    let plan = plan(&situation(vec![pod("p", pod_patch)], owner));
    (plan.bodies().remove(0), plan.warning_reasons())
}

/// Adds the group that a default pod would get, with `patch` applied.
fn with_group(mut situation: Situation, patch: Value) -> Situation {
    let group =
        merged(created(json!({}), json!({})).0, &json!({"metadata": {"name": "podgroup-u1"}}));
    situation.group = Some(record(POD_GROUPS, &merged(group, &patch)));
    situation
}

fn patches(pod_patch: Value, owner: Value, group: Value) -> Vec<Value> {
    plan(&with_group(situation(vec![member(pod_patch)], owner), group)).bodies()
}

fn min_member(text: &str) -> Value {
    annotated(json!({keys::GROUP_MIN_MEMBER: text}))
}

#[test]
fn a_queue_name_that_no_object_can_have_is_not_copied_to_a_group() {
    let queue = |length| annotated(json!({keys::QUEUE_NAME: "q".repeat(length)}));
    assert_eq!(created(queue(253), json!({})).0["spec"]["queue"], "q".repeat(253));
    for (of_pod, of_owner) in [(queue(254), json!({})), (json!({}), queue(254))] {
        let plan = plan(&situation(vec![pod("p", of_pod)], of_owner));
        assert_eq!((plan.summary(), plan.warning_reasons()), (vec![], vec!["QueueNameTooLong"; 2]));
    }
}

#[test]
fn the_group_is_created_before_its_pods_name_it() {
    let plan = plan(&situation(vec![pod("a", json!({})), pod("b", json!({}))], min_member("3")));
    assert_eq!(plan.summary(), ["create podgroup-u1", "patch a", "patch b"]);
    assert_eq!(plan.stages().len(), 2);
    let resources =
        json!({"pods": "3", "count/pods": "3", "cpu": "1500m", "requests.cpu": "1500m"});
    let group = plan.bodies().remove(0);
    assert_eq!(group["spec"], json!({"minMember": 3, "minResources": resources}));
    assert_eq!(group["status"], json!({"phase": "Pending"}));
    assert_eq!(group["metadata"]["ownerReferences"][0]["uid"], "u1");
}

#[test]
fn min_member_has_a_default_and_warnings() {
    for (text, expected, warnings) in [
        ("0", 0, &[][..]),
        ("4", 4, &[]),
        ("5", 5, &["MinMemberAboveReplicas"]),
        ("-1", 1, &["InvalidMinMember"]),
        ("many", 1, &["InvalidMinMember"]),
        ("", 1, &["InvalidMinMember"]),
        ("2147483648", 1, &["InvalidMinMember"]),
    ] {
        let (group, reasons) = created(json!({}), min_member(text));
        assert_eq!(
            (&group["spec"]["minMember"], &reasons[..]),
            (&json!(expected), warnings),
            "{text}"
        );
    }
    assert_eq!(created(json!({}), min_member("0")).0["spec"]["minResources"], json!({}));
    assert_eq!(
        created(json!({}), min_member("2147483647")).0["spec"]["minResources"]["cpu"],
        "1073741823500m"
    );
}

#[test]
fn an_owner_that_still_shows_zero_replicas_gets_its_group() {
    let (group, warnings) =
        created(json!({}), merged(min_member("3"), &json!({"spec": {"replicas": 0}})));
    assert_eq!((&group["spec"]["minMember"], warnings.len()), (&json!(3), 0));
}

#[test]
fn nothing_is_inherited_when_that_is_off() {
    let owner =
        annotated(json!({keys::GROUP_MIN_MEMBER: "3", keys::QUEUE_NAME: "q", "volcano.sh/x": "y"}));
    let situation = Situation { inherit: false, ..situation(vec![pod("p", json!({}))], owner) };
    assert_eq!(plan(&situation).bodies()[0], created(json!({}), json!({})).0);
}

#[test]
fn the_pods_annotations_go_over_the_owners() {
    let owner = annotated(json!({
        "volcano.sh/x": "1",
        keys::PREEMPTABLE: "false",
        "other/x": "1",
        keys::QUEUE_NAME: "q",
    }));
    let own = json!({
        keys::PREEMPTABLE: "true", keys::COOLDOWN_TIME: "5m", keys::REVOCABLE_ZONE: "*",
        keys::JDB_MIN_AVAILABLE: "1", keys::JDB_MAX_UNAVAILABLE: "2", "volcano.sh/unlisted": "1",
    });
    let labels =
        json!({keys::PREEMPTABLE: "true", keys::COOLDOWN_TIME: "1m", keys::REVISION_HASH: "r"});
    let pod = json!({
        "metadata": {"annotations": own, "labels": labels},
        "spec": {"priorityClassName": "high"},
    });
    let (group, _) = created(pod, owner);
    let dropped =
        json!({keys::JDB_MAX_UNAVAILABLE: null, "volcano.sh/unlisted": null, "volcano.sh/x": "1"});
    assert_eq!(group["metadata"]["annotations"], merged(own, &dropped));
    assert_eq!(
        group["metadata"]["labels"],
        json!({keys::PREEMPTABLE: "true", keys::COOLDOWN_TIME: "1m"})
    );
    assert_eq!(group["spec"]["priorityClassName"], "high");

    let only_max = json!({keys::JDB_MAX_UNAVAILABLE: "2"});
    assert_eq!(
        created(annotated(only_max.clone()), json!({})).0["metadata"]["annotations"],
        only_max
    );
}

#[test]
fn network_topology_falls_back_with_warnings() {
    for (mode, tier, expected, warnings) in [
        (None, None, Value::Null, 0),
        (Some("SOFT"), None, json!({"mode": "soft"}), 0),
        (None, Some("2"), json!({"mode": "hard", "highestTierAllowed": 2}), 0),
        (Some("firm"), Some("top"), json!({"mode": "hard"}), 4),
        (Some("Hard"), Some("-1"), json!({"mode": "hard"}), 2),
    ] {
        let (group, reasons) = created(
            annotated(json!({keys::TOPOLOGY_MODE: mode, keys::TOPOLOGY_HIGHEST_TIER: tier})),
            json!({}),
        );
        assert_eq!((&group["spec"]["networkTopology"], reasons.len()), (&expected, warnings));
    }
}

#[test]
fn only_the_pod_moves_the_queue_and_only_while_pending() {
    let queue = |name| annotated(json!({keys::QUEUE_NAME: name}));
    assert_eq!(created(queue("pods"), queue("owners")).0["spec"]["queue"], "pods");
    assert_eq!(created(json!({}), queue("owners")).0["spec"]["queue"], "owners");

    let group = |phase| json!({"spec": {"queue": "old"}, "status": {"phase": phase}});
    assert_eq!(
        patches(queue("new"), json!({}), group("Pending")),
        [json!({"spec": {"queue": "new"}})]
    );
    assert!(patches(queue("new"), json!({}), group("Inqueue")).is_empty());
    assert!(patches(json!({}), queue("new"), group("Pending")).is_empty());
}

#[test]
fn a_group_that_is_right_in_other_words_is_not_written() {
    let resources = json!({"cpu": "0.5", "requests.cpu": "5e-1", "pods": 1, "memory": "0"});
    let group = json!({
        "spec": {"minResources": resources, "queue": "default"},
        "status": {"phase": "Completed"},
    });
    assert!(patches(json!({}), json!({}), group).is_empty());
}

#[test]
fn only_fields_that_we_or_volcano_set_are_removed() {
    let group = |manager: &str| {
        let fields = json!({
            "f:metadata": {
                "f:annotations": {".": {}, "f:volcano.sh/a": {}},
                "f:labels": {"f:volcano.sh/l": {}},
            },
            "f:spec": {
                "f:priorityClassName": {},
                "f:networkTopology": {"f:mode": {}, "f:highestTierAllowed": {}},
            },
        });
        json!({
            "metadata": {
                "annotations": {"volcano.sh/a": "1", "volcano.sh/schedulers": "1"},
                "labels": {"volcano.sh/l": "1"},
                "managedFields": [{"manager": manager, "fieldsV1": fields}],
            },
            "spec": {
                "priorityClassName": "high",
                "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
            },
        })
    };
    let removal = [json!({
        "metadata": {"annotations": {"volcano.sh/a": null}, "labels": {"volcano.sh/l": null}},
        "spec": {"priorityClassName": null, "networkTopology": null},
    })];
    assert_eq!(patches(json!({}), json!({}), group("controller-manager")), removal);
    assert_eq!(patches(json!({}), json!({}), group("vc-controller-manager")), removal);
    assert!(patches(json!({}), json!({}), group("kubectl-edit")).is_empty());
}

#[test]
fn contents_come_from_the_newest_pod_of_the_update_revision() {
    let aged = |name, second: u8, revision| {
        let metadata = json!({
            "creationTimestamp": format!("2026-01-01T00:00:0{second}Z"),
            "labels": {keys::REVISION_HASH: revision},
        });
        pod(name, json!({"metadata": metadata, "spec": {"priorityClassName": name}}))
    };
    let model = |revision| {
        let pods = vec![aged("z", 1, "new"), aged("b", 2, "new"), aged("a", 3, "old")];
        let set = json!({"metadata": {"uid": "u1"}, "status": {"updateRevision": revision}});
        let workload = Some(record(STATEFUL_SETS, &set));
        let plan = plan(&Situation { workload, ..situation(pods, json!({})) });
        plan.bodies()[0]["spec"]["priorityClassName"].clone()
    };
    assert_eq!((model("new"), model("unborn")), (json!("b"), json!("a")));
}

#[test]
fn a_missing_owner_is_waited_for_with_a_warning_after_30_seconds() {
    let after = |seconds| {
        plan(&Situation {
            workload: None,
            waited: Duration::from_secs(seconds),
            ..situation(vec![pod("p", json!({}))], json!({}))
        })
    };
    assert_eq!(
        (after(10).recheck(), after(10).warning_reasons().len()),
        (Some(Duration::from_secs(20)), 0)
    );
    assert_eq!(after(30).warning_reasons(), ["OwnerMissing"]);
    assert_eq!(after(10).changes().chain(after(30).changes()).count(), 0);
}

#[test]
fn an_owner_of_another_api_group_is_not_waited_for_unless_its_group_vanished() {
    let kruise = owned_by("apps.kruise.io/v1beta1", "StatefulSet");
    let summary = |pod, seconds| {
        plan(&Situation {
            workload: None,
            waited: Duration::from_secs(seconds),
            ..situation(vec![pod], json!({}))
        })
        .summary()
    };
    assert_eq!(summary(pod("p", kruise.clone()), 0), ["create podgroup-u1", "patch p"]);
    assert!(summary(member(kruise.clone()), 0).is_empty());
    assert_eq!(summary(member(kruise), 5), ["create podgroup-u1"]);
}

#[test]
fn no_group_is_made_for_an_owner_that_is_being_deleted() {
    let going = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    assert!(plan(&situation(vec![member(json!({}))], going)).summary().is_empty());
}

#[test]
fn a_group_does_not_move_to_a_queue_that_is_missing_or_could_not_be_read() {
    let moving = |state_of_new_queue| {
        let asking = pod("p", annotated(json!({keys::QUEUE_NAME: "new"})));
        let situation = Situation { state_of_new_queue, ..situation(vec![asking], json!({})) };
        let plan = plan(&with_group(situation, json!({})));
        (plan.summary(), plan.warning_reasons(), plan.recheck().is_some())
    };
    let (stays, moves) =
        (vec!["patch p".into()], vec!["patch podgroup-u1".into(), "patch p".into()]);
    assert_eq!(moving(Some(QueueState::Missing)), (stays.clone(), vec!["QueueMissing"; 2], true));
    assert_eq!(moving(None), (stays, vec![], true));
    for state in [QueueState::Open, QueueState::NotOpen, QueueState::Unknown] {
        assert_eq!(moving(Some(state)), (moves.clone(), vec![], false));
    }
}

#[test]
fn a_pod_that_names_another_group_moves_only_if_it_was_orphaned_and_adopted() {
    let claims = |name: &str, pod_patch: Value, group: Option<Value>| {
        let pod = pod("p", merged(annotated(json!({keys::GROUP_NAME: name})), &pod_patch));
        GroupId::home_of(&pod).claims(&pod, |_| Some(record(POD_GROUPS, group.as_ref()?)))
    };
    let ownerless = || Some(json!({"metadata": {}}));
    assert!(claims("", json!({}), None) && claims("podgroup-u1", json!({}), None));
    assert!(claims(OTHER_GROUP, json!({}), ownerless()));
    assert!(!claims(OTHER_GROUP, json!({}), None));
    assert!(!claims(OTHER_GROUP, json!({}), Some(owned_by("apps/v1", "ReplicaSet"))));
    assert!(!claims("podgroup-training", json!({}), ownerless()));
    assert!(!claims("podgroup-u1", owned_by("batch.volcano.sh/v1alpha1", "Job"), None));
    let bare = |name| {
        let mut pod = pod_json("p", annotated(json!({keys::GROUP_NAME: name})));
        pod["metadata"]["ownerReferences"] = json!([]);
        record(PODS, &pod)
    };
    let orphan = bare(OTHER_GROUP);
    assert!(
        !GroupId::home_of(&orphan)
            .claims(&orphan, |_| Some(record(POD_GROUPS, &json!({"metadata": {}}))))
    );
}

#[test]
fn only_an_unplaced_pod_awaits_a_group_that_is_not_its_own_or_a_volcano_jobs() {
    let awaits = |name: &str, patch: Value| {
        awaited_by(&pod("p", merged(annotated(json!({keys::GROUP_NAME: name})), &patch))).is_some()
    };
    assert!(awaits("theirs", json!({})) && awaits(OTHER_GROUP, json!({})));
    assert!(!awaits("", json!({})) && !awaits("podgroup-u1", json!({})));
    assert!(!awaits("theirs", json!({"spec": {"nodeName": "n"}})));
    assert!(!awaits("theirs", json!({"status": {"phase": "Failed"}})));
    assert!(!awaits("theirs", owned_by("batch.volcano.sh/v1alpha1", "Job")));
}

#[test]
fn the_webhook_annotates_only_a_workloads_pod_whose_group_exists() {
    let annotates = |pod: Value, group_exists: bool| {
        let request = json!({"uid": "1", "operation": "CREATE", "namespace": "ns", "object": pod});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string();
        let request = Request::parse(review.as_bytes()).unwrap();
        let verdict = webhook::admit(&request, &Schedulers::new(&["volcano".into()]), |id, _| {
            group_exists.then(|| record(POD_GROUPS, &json!({"metadata": {"name": id.key().name}})))
        });
        assert_eq!(verdict.denial, None);
        verdict.patch.last().is_some_and(|operation| operation["value"] == "podgroup-u1")
    };
    assert!(annotates(pod_json("p", json!({})), true));
    assert!(annotates(pod_json("p", owned_by("batch/v1", "Job")), true));
    assert!(!annotates(pod_json("p", json!({})), false));
    assert!(!annotates(pod_json("p", owned_by("batch.volcano.sh/v1alpha1", "Job")), true));
    assert!(!annotates(pod_json("p", json!({"spec": {"schedulerName": "other"}})), true));
    assert!(!annotates(pod_json("p", annotated(json!({keys::GROUP_NAME: "mine"}))), true));
    assert!(!annotates(json!({"metadata": 7}), true));
}
