use shared_informers::{Kind, records::Workload};

use super::{
    super::usage::{OwnerState, Usage},
    *,
};
use crate::kinds::{DAEMON_SETS, JOBS};

fn empty(group: Value) -> Usage {
    Usage {
        id: GroupId { namespace: "ns".into(), uid: "u1".into() },
        group: record(POD_GROUPS, &merged(json!({"metadata": {"name": "podgroup-u1"}}), &group)),
        owner: OwnerState::UNREAD,
        pods: Vec::new(),
        queue: QueueState::Open,
    }
}

fn unused() -> Usage {
    empty(owned_by("argoproj.io/v1alpha1", "Workflow"))
}

fn is_deleted(usage: Usage) -> bool {
    usage.deletion().is_some()
}

fn terminating() -> Value {
    json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
}

#[test]
fn only_a_group_that_its_uid_controls_is_deleted_and_never_a_volcano_jobs() {
    assert!(is_deleted(unused()));
    let with = |field: &str, value: Value| {
        let mut group = owned_by("batch/v1", "Job");
        group["metadata"]["ownerReferences"][0][field] = value;
        group
    };
    assert!(is_deleted(empty(with("name", json!("any")))));
    for kept in [
        json!({}),
        with("controller", json!(false)),
        with("uid", json!("u2")),
        with("apiVersion", json!("batch.volcano.sh/v1alpha1")),
        merged(owned_by("batch/v1", "Job"), &terminating()),
    ] {
        assert!(!is_deleted(empty(kept.clone())), "{kept}");
    }
}

#[test]
fn any_pod_that_names_it_keeps_it_and_so_does_a_live_one_that_names_none() {
    let keeps = |pod| !is_deleted(Usage { pods: vec![pod], ..unused() });
    let finished = json!({"status": {"phase": "Succeeded"}});
    let stranger = json!({"metadata": {"ownerReferences": []}, "spec": {"schedulerName": "other"}});
    for state in [json!({}), finished.clone(), terminating(), stranger] {
        assert!(keeps(member(state.clone())), "{state}");
    }
    assert!(keeps(pod("p", json!({}))));
    for state in [finished, terminating(), annotated(json!({keys::GROUP_NAME: "mine"}))] {
        assert!(!keeps(pod("p", state.clone())), "{state}");
    }
}

#[test]
fn an_owner_keeps_it_while_it_has_fewer_pods_than_it_wants() {
    let elsewhere = |state| pod("p", merged(annotated(json!({keys::GROUP_NAME: "mine"})), &state));
    let keeps = |pods| {
        !is_deleted(Usage { owner: OwnerState::MayGoOn { wanted_pods: 2 }, pods, ..unused() })
    };
    assert!(keeps(vec![]));
    assert!(keeps(vec![elsewhere(json!({})), elsewhere(terminating())]));
    assert!(!keeps(vec![elsewhere(json!({})), elsewhere(json!({}))]));
}

#[test]
fn a_workload_wants_pods_unless_it_is_suspended_or_has_ended() {
    let owner = unused().group.owner.clone().unwrap();
    let wants = |kind: Kind<Workload>, patch: Value| {
        let workload = record(kind, &merged(json!({"metadata": {"uid": "u1"}}), &patch));
        match OwnerState::of_workload(Some(&workload), &owner) {
            OwnerState::MayGoOn { wanted_pods } => Some(wanted_pods),
            OwnerState::Ended => None,
        }
    };
    assert_eq!(wants(REPLICA_SETS, json!({"spec": {"replicas": 3}})), Some(3));
    assert_eq!(wants(STATEFUL_SETS, json!({"spec": {"replicas": 0}})), Some(0));
    assert_eq!(wants(DAEMON_SETS, json!({"status": {"desiredNumberScheduled": 2}})), Some(2));
    assert_eq!(wants(REPLICA_SETS, terminating()), None);
    assert_eq!(wants(REPLICA_SETS, json!({"metadata": {"uid": "successor"}})), None);

    let job = |patch| wants(JOBS, merged(json!({"spec": {"parallelism": 4}}), &patch));
    let condition =
        |name, status| json!({"status": {"conditions": [{"type": name, "status": status}]}});
    assert_eq!(job(condition("Failed", "False")), Some(4));
    assert_eq!(job(json!({"spec": {"completions": 5}, "status": {"succeeded": 4}})), Some(1));
    assert_eq!(job(json!({"spec": {"suspend": true}})), Some(0));
    assert_eq!(
        (job(condition("Complete", "True")), job(condition("Failed", "True"))),
        (None, None)
    );
}

#[test]
fn a_queue_that_would_refuse_it_keeps_it_unless_its_owner_has_ended() {
    for (queue, keeps) in [
        (QueueState::Open, false),
        (QueueState::Unknown, false),
        (QueueState::NotOpen, true),
        (QueueState::Missing, true),
    ] {
        assert_eq!(!is_deleted(Usage { queue, ..unused() }), keeps, "{queue:?}");
        assert!(is_deleted(Usage { queue, owner: OwnerState::Ended, ..unused() }), "{queue:?}");
    }
}
