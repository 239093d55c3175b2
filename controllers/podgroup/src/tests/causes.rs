//! Settings that keep a gang from starting.

use super::*;
use crate::rollout::{Rollout, limits};

/// A ReplicaSet of a Deployment of 4 replicas, with a surge of 1 and a gang of 4.
fn of_deployment(revision: u8, replicas: u32) -> Value {
    let annotations = json!({
        keys::GROUP_MIN_MEMBER: "4", keys::DESIRED_REPLICAS: "4", keys::MAX_REPLICAS: "5",
        keys::REVISION: revision.to_string(),
    });
    let set = merged(owned_by("apps/v1", "Deployment"), &annotated(annotations));
    merged(set, &json!({"spec": {"replicas": replicas}}))
}

fn warned(situation: &Situation) -> Vec<String> {
    plan(situation).warnings().map(|it| format!("{} {}", it.resource.kind, it.reason)).collect()
}

#[test]
fn only_the_newest_replica_set_stalls_and_only_with_no_room_left() {
    let judge = |own: Value, other: Value, has_bound_pod| {
        let siblings = [&own, &other].map(|set| record(REPLICA_SETS, set));
        let mut situation = Situation { has_bound_pod, ..situation(vec![member(json!({}))], own) };
        situation.rollout = Rollout::of(&situation, &siblings);
        (situation.rollout, warned(&situation))
    };
    let stalled = vec!["ReplicaSet RolloutStalled".into(), "Deployment RolloutStalled".into()];
    assert_eq!(
        judge(of_deployment(10, 2), of_deployment(9, 3), false),
        (Rollout::Stalled, stalled)
    );
    for (own, other, has_bound_pod, expected) in [
        (of_deployment(2, 1), of_deployment(1, 3), false, Rollout::Short),
        (of_deployment(1, 3), of_deployment(2, 2), false, Rollout::Superseded),
        (of_deployment(2, 2), of_deployment(1, 3), true, Rollout::Unremarkable),
        (of_deployment(2, 4), of_deployment(1, 1), false, Rollout::Unremarkable),
    ] {
        assert_eq!(judge(own, other, has_bound_pod), (expected, vec![]));
    }
    let unwatched = situation(vec![member(json!({}))], of_deployment(10, 2));
    assert_eq!(Rollout::of(&unwatched, &[]), Rollout::Unremarkable);
}

#[test]
fn a_rollouts_limits_are_rounded_as_kubernetes_rounds_them() {
    for (replicas, surge, unavailable, expected) in [
        (4, json!("25%"), json!("25%"), (1, 1)),
        (10, json!("25%"), json!("25%"), (3, 2)),
        (2, json!(0), json!("25%"), (0, 1)),
        (4, json!(4), json!(0), (4, 0)),
    ] {
        let strategy = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        let deployment = json!({"spec": {"replicas": replicas, "strategy": strategy}});
        assert_eq!(limits(&deployment), Some(expected));
    }
    assert_eq!(limits(&json!({"spec": {"replicas": 4, "strategy": {"type": "Recreate"}}})), None);
}

#[test]
fn only_a_gang_of_several_pods_needs_a_parallel_stateful_set() {
    for (policy, size, warnings) in
        [("OrderedReady", "2", 1), ("OrderedReady", "1", 0), ("Parallel", "2", 0)]
    {
        let set = merged(min_member(size), &json!({"spec": {"podManagementPolicy": policy}}));
        let workload = Some(record(STATEFUL_SETS, &set));
        let situation = Situation { workload, ..situation(vec![pod("p", json!({}))], json!({})) };
        assert_eq!(warned(&situation), vec!["StatefulSet OrderedReadyGang"; warnings]);
    }
}

#[test]
fn an_ordered_gang_that_runs_is_told_of_its_next_start() {
    for (has_bound_pod, words) in [(false, "can never start"), (true, "could not start again")] {
        let set =
            merged(min_member("2"), &json!({"spec": {"podManagementPolicy": "OrderedReady"}}));
        let workload = Some(record(STATEFUL_SETS, &set));
        let gang = situation(vec![member(json!({}))], json!({}));
        let plan = plan(&Situation { workload, has_bound_pod, ..gang });
        assert!(plan.warning("OrderedReadyGang").unwrap().contains(words));
    }
}

#[test]
fn an_annotation_is_misplaced_unless_it_is_in_its_own_place_too() {
    let warnings = |of_pod, of_owner| warned(&situation(vec![pod("p", of_pod)], of_owner));
    let on_both = ["Pod AnnotationMisplaced", "ReplicaSet AnnotationMisplaced"];
    assert_eq!(warnings(min_member("4"), json!({})), on_both);
    assert!(warnings(min_member("4"), min_member("4")).is_empty());
    let limit = || annotated(json!({keys::TOPOLOGY_MODE: "hard"}));
    assert_eq!(warnings(json!({}), limit()), on_both[1..]);
    assert!(warnings(limit(), limit()).is_empty());
    assert_eq!(warnings(json!({}), annotated(json!({keys::GROUP_NAME: "mine"}))), on_both[1..]);
}
