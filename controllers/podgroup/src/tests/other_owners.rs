//! Groups whose owner has pods of several roles.

use super::*;

/// Returns a pod of an MPIJob. Examples of `limit` are `"hard 1"`, `"soft"` and `""`.
fn role(name: &str, second: u8, limit: &str, patch: Value) -> Arc<Pod> {
    let mut words = limit.split_whitespace();
    let metadata = json!({
        "creationTimestamp": format!("2026-01-01T00:00:0{second}Z"),
        "annotations": {
            keys::TOPOLOGY_MODE: words.next(),
            keys::TOPOLOGY_HIGHEST_TIER: words.next(),
        },
    });
    let own = json!({"metadata": metadata, "spec": {"priorityClassName": name}});
    pod(name, merged(merged(owned_by("kubeflow.org/v2beta1", "MPIJob"), &own), &patch))
}

fn of(members: Vec<Arc<Pod>>) -> Situation {
    Situation { workload: None, ..situation(members, json!({})) }
}

fn topology(limit: &str) -> Value {
    let mut words = limit.split_whitespace();
    let Some(mode) = words.next() else { return Value::Null };
    let tier = words.next().map(|tier| tier.parse::<u8>().unwrap());
    merged(json!({"mode": mode}), &json!({"highestTierAllowed": tier}))
}

fn limited(limit: &str) -> Value {
    json!({"spec": {"networkTopology": topology(limit)}})
}

#[test]
fn the_group_is_made_from_the_oldest_pod_with_the_tightest_limit_of_any() {
    let version = |version: &str| json!({"metadata": {"resourceVersion": version}});
    let group = plan(&of(vec![
        role("a-later", 2, "hard 1", version("8")),
        role("b-same-second", 1, "soft", version("10")),
        role("oldest", 1, "hard 2", version("9")),
    ]))
    .bodies()
    .remove(0);
    assert_eq!(group["spec"]["priorityClassName"], "oldest");
    assert_eq!(group["spec"]["networkTopology"], topology("hard 1"));
}

#[test]
fn no_pod_changes_anything_else_even_if_it_is_the_only_one_left() {
    let hints = json!({keys::QUEUE_NAME: "other", keys::PREEMPTABLE: "true"});
    let helper = merged(annotated(hints), &json!({"spec": {"containers": []}}));
    let ours = json!({"f:spec": {"f:priorityClassName": {}, "f:networkTopology": {"f:mode": {}}}});
    let group = json!({
        "metadata": {"managedFields": [{"manager": "controller-manager", "fieldsV1": ours}]},
        "spec": {
            "minMember": 4,
            "priorityClassName": "high",
            "networkTopology": topology("hard 1"),
        },
    });
    let plan = plan(&with_group(of(vec![role("low", 5, "", helper)]), group));
    assert_eq!(plan.summary(), ["patch low"]);
}

#[test]
fn a_pod_that_owns_pods_is_such_an_owner() {
    let mut driver = pod_json("u1", json!({}));
    driver["metadata"]["ownerReferences"] = json!([]);
    let executor = role("executor", 5, "", owned_by("v1", "Pod"));
    let plan = plan(&with_group(of(vec![record(PODS, &driver), executor]), json!({})));
    assert_eq!(plan.summary(), ["patch u1", "patch executor"]);
}

#[test]
fn a_bare_pod_that_runs_rewrites_nothing_when_its_own_pods_have_gone() {
    let mut driver = pod_json("u1", annotated(json!({keys::GROUP_NAME: "podgroup-u1"})));
    driver["metadata"]["ownerReferences"] = json!([]);
    let writes = |phase, has_bound_pod| {
        let alone = Situation { has_bound_pod, ..of(vec![record(PODS, &driver)]) };
        let group = json!({"spec": {"minMember": 3}, "status": {"phase": phase}});
        plan(&with_group(alone, group)).summary().len()
    };
    assert_eq!(
        [writes("Running", false), writes("Pending", true), writes("Pending", false)],
        [0, 0, 1]
    );
}

#[test]
fn a_running_group_that_is_made_again_keeps_its_workers_limit() {
    let worker = role("worker", 2, "hard 1", json!({"spec": {"nodeName": "n"}}));
    let members = vec![role("launcher", 1, "", json!({})), worker];
    let group = plan(&Situation { has_bound_pod: true, ..of(members) }).bodies().remove(0);
    assert_eq!(group["spec"]["networkTopology"], topology("hard 1"));
}

#[test]
fn a_limit_is_only_added_or_tightened_and_before_the_pod_joins() {
    for (present, asked, is_tighter) in [
        ("", "soft", true),
        ("", "hard", true),
        ("hard", "hard 3", true),
        ("hard 2", "hard 1", true),
        ("soft 1", "hard 2", true),
        ("soft 2", "soft 1", true),
        ("hard 1", "", false),
        ("hard 1", "hard", false),
        ("hard 1", "hard 1", false),
        ("hard 1", "hard 2", false),
        ("hard 2", "soft 1", false),
        ("soft 1", "hard", false),
    ] {
        let plan = plan(&with_group(of(vec![role("p", 1, asked, json!({}))]), limited(present)));
        assert_eq!(plan.stages().len(), 1 + usize::from(is_tighter), "{present} to {asked}");
        assert_eq!(plan.bodies()[0] == limited(asked), is_tighter, "{present} to {asked}");
    }
    let by_name = json!({"spec": {"networkTopology": {"mode": "hard", "highestTierName": "rack"}}});
    let plan = plan(&with_group(of(vec![role("p", 1, "hard 2", json!({}))]), by_name));
    assert_eq!(plan.summary(), ["patch p"]);
}

#[test]
fn a_group_that_runs_is_not_tightened_and_a_waiting_pod_is_told() {
    let outcome = |phase, has_bound_pod, node: Option<&str>| {
        let asking = role("p", 1, "hard 1", json!({"spec": {"nodeName": node}}));
        let situation = Situation { has_bound_pod, ..of(vec![asking]) };
        let plan = plan(&with_group(situation, json!({"status": {"phase": phase}})));
        (plan.summary()[0] == "patch podgroup-u1", plan.warning_reasons())
    };
    for phase in ["Pending", "Inqueue"] {
        assert_eq!(outcome(phase, false, None), (true, vec![]));
        assert_eq!(outcome(phase, true, None), (false, vec!["TopologyLimitIgnored"]));
    }
    for phase in ["Running", "Unknown", "Completed"] {
        assert_eq!(outcome(phase, false, None), (false, vec!["TopologyLimitIgnored"]));
    }
    assert_eq!(outcome("Running", true, Some("n")), (false, vec![]));
}
