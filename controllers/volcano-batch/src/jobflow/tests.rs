use std::sync::Arc;

use controllers_framework::testing::{Builder, object};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    patch::patched,
    plan::{self, Decision},
};
use crate::api::{FlowPhase, JOB_FLOWS, JOBS, Job, JobFlow};

/// `c` runs after `a` and `b`.
fn flow() -> Builder<JobFlow> {
    let steps =
        json!([{"name": "a"}, {"name": "b"}, {"name": "c", "dependsOn": {"targets": ["a", "b"]}}]);
    object(JOB_FLOWS, "default/flow").spec(&json!({"flows": steps, "jobRetainPolicy": "delete"}))
}

fn jobs(phases: &[(&str, &str)]) -> Vec<Arc<Job>> {
    let job = |(step, phase): &(&str, &str)| {
        object(JOBS, &format!("default/flow-{step}"))
            .status(&json!({"state": {"phase": phase}}))
            .build()
    };
    phases.iter().map(job).collect()
}

/// Decides as if every step except `lost` had a JobTemplate.
fn decide(flow: &JobFlow, jobs: &[Arc<Job>], now: Timestamp) -> Decision {
    plan::decide(flow, jobs, |step| step.name != "lost", now)
}

/// Stores the flow's next status, and returns its phase and the steps that are due.
fn advance(flow: &mut Builder<JobFlow>, phases: &[(&str, &str)]) -> (FlowPhase, Vec<usize>) {
    let (record, jobs) = (flow.build(), jobs(phases));
    let decision = decide(&record, &jobs, Timestamp::UNIX_EPOCH);
    let plan = decision.plan(&record, &jobs);
    *flow = plan.bodies().iter().filter(|it| it.is_object()).fold(flow.clone(), Builder::with);
    assert_eq!(decide(&flow.build(), &jobs, Timestamp::MAX).status, flow.build().status);
    (decision.status.state.phase.unwrap(), decision.due)
}

#[test]
fn a_step_that_has_completed_never_runs_again_and_one_that_has_not_does() {
    let flow = &mut flow();
    assert_eq!(advance(flow, &[]), (FlowPhase::Pending, vec![0, 1]));
    assert_eq!(
        advance(flow, &[("a", "Completed"), ("b", "Running")]),
        (FlowPhase::Running, vec![])
    );
    assert_eq!(advance(flow, &[("a", "Running")]), (FlowPhase::Running, vec![1]), "a is stale");
    assert_eq!(advance(flow, &[]), (FlowPhase::Running, vec![1]));
    assert_eq!(advance(flow, &[("b", "Completed")]), (FlowPhase::Running, vec![2]));
    assert_eq!(advance(flow, &[("c", "Completed")]), (FlowPhase::Succeed, vec![]));
    assert_eq!(advance(flow, &[]), (FlowPhase::Succeed, vec![]));
    let status = &flow.json()["status"];
    assert_eq!(status["completedJobs"], json!(["flow-a", "flow-b", "flow-c"]));
    let history = status["jobStatusList"][1]["runningHistories"].as_array().unwrap();
    assert_eq!(Vec::from_iter(history.iter().map(|span| &span["state"])), ["Running", "Completed"]);
}

#[test]
fn jobs_are_deleted_only_once_success_is_stored_and_the_policy_says_so() {
    let done = [("a", "Completed"), ("b", "Completed"), ("c", "Completed")];
    let deletes =
        |flow: &Builder<JobFlow>| decide(&flow.build(), &jobs(&done), Timestamp::MAX).deletes;
    let flow = &mut flow();
    assert!(!deletes(flow));
    advance(flow, &done);
    assert!(deletes(flow) && !deletes(&flow.clone().spec(&json!({"jobRetainPolicy": "retain"}))));
}

#[test]
fn a_failure_freezes_the_flow() {
    for phase in ["Failed", "Terminated"] {
        let flow = &mut flow();
        assert_eq!(advance(flow, &[("a", phase)]), (FlowPhase::Failed, vec![]));
        let frozen = flow.json().clone();
        advance(flow, &[("b", "Completed")]);
        assert_eq!(*flow.json(), frozen);
    }
}

#[test]
fn a_cycle_or_a_missing_template_gets_a_warning_and_holds_up_only_its_own_steps() {
    let steps =
        json!([{"name": "a"}, {"name": "b", "dependsOn": {"targets": ["b"]}}, {"name": "lost"}]);
    let flow = flow().spec(&json!({"flows": steps})).build();
    let decision = decide(&flow, &[], Timestamp::MAX);
    assert_eq!(
        (&decision.due[..], decision.plan(&flow, &[]).warning_reasons()),
        (&[0][..], vec!["SyncJobFlow"; 2])
    );
}

fn with_pod(pod: Value) -> Value {
    json!({"tasks": [{"name": "t", "template": {"spec": pod}}]})
}

#[test]
fn the_defaults_of_a_patch_leave_the_template_alone() {
    let template =
        json!({"queue": "gpu", "maxRetry": 9, "policies": [1, 2], "plugins": {"a": [1], "b": [2]}});
    let patch = json!({"queue": "default", "maxRetry": 3, "policies": [3], "plugins": {"b": []}});
    let expected =
        json!({"queue": "gpu", "maxRetry": 9, "policies": [3], "plugins": {"a": [1], "b": []}});
    assert_eq!(patched(template.clone(), patch), expected);
    assert_eq!(patched(template.clone(), json!({"queue": "q", "maxRetry": 4}))["queue"], "q");
    assert_eq!(patched(template.clone(), Value::Null), template);

    let with_port = |port| with_pod(json!({"containers": [{"name": "main", "ports": [port]}]}));
    let template = with_port(json!({"containerPort": 53, "protocol": "UDP"}));
    assert_eq!(
        patched(
            template,
            with_port(json!({"containerPort": 53, "hostPort": 1, "protocol": "TCP"}))
        ),
        with_port(json!({"containerPort": 53, "hostPort": 1, "protocol": "UDP"}))
    );

    let with_ports = |ports| with_pod(json!({"containers": [{"name": "main", "ports": ports}]}));
    let [udp, tcp] = ["UDP", "TCP"].map(|it| json!({"containerPort": 53, "protocol": it}));
    let exposed = json!({"containerPort": 53, "hostPort": 1, "protocol": "TCP"});
    assert_eq!(
        patched(with_ports(json!([udp, tcp])), with_port(exposed.clone())),
        with_ports(json!([udp, exposed]))
    );
    assert_eq!(
        patched(with_port(udp.clone()), with_ports(json!([tcp, udp]))),
        with_ports(json!([udp, tcp]))
    );
}

#[test]
fn a_patch_merges_tasks_pods_and_containers_by_their_keys() {
    let template = with_pod(json!({
        "containers": [{
            "name": "main", "image": "old", "args": ["a", "b"],
            "env": [{"name": "A", "valueFrom": {}}, {"name": "B", "value": "b"}],
            "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
            "volumeMounts": [{"name": "v", "mountPath": "/a", "readOnly": true}],
        }],
        "volumes": [{"name": "v", "emptyDir": {}}],
        "tolerations": [{"key": "gpu", "value": "a100"}],
        "nodeSelector": {"a": "1"},
        "affinity": {"nodeAffinity": {}},
    }));
    let mut patch = with_pod(json!({
        "containers": [
            {"name": "side"},
            {
                "name": "main", "image": "new", "args": ["c"], "env": [{"name": "A", "value": "a"}],
                "resources": {"limits": {"cpu": "2"}},
                "volumeMounts": [{"name": "v", "mountPath": "/b"}, {"name": "v", "mountPath": "/c"}],
            },
        ],
        "volumes": [{"name": "v", "hostPath": {}}],
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "nodeSelector": {"b": "2"},
        "affinity": {"podAffinity": {}},
    }));
    let expected = with_pod(json!({
        "containers": [
            {
                "name": "main", "image": "new", "args": ["c"],
                "env": [{"name": "A", "value": "a"}, {"name": "B", "value": "b"}],
                "resources": {"limits": {"cpu": "2", "memory": "1Gi"}},
                "volumeMounts": [{"name": "v", "mountPath": "/b", "readOnly": true}, {"name": "v", "mountPath": "/c"}],
            },
            {"name": "side"},
        ],
        "volumes": [{"name": "v", "hostPath": {}}],
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "nodeSelector": {"a": "1", "b": "2"},
        "affinity": {"podAffinity": {}},
    }));
    assert_eq!(patched(template.clone(), patch.clone()), expected);
    patch["tasks"][0].as_object_mut().unwrap().remove("name");
    assert_eq!(
        patched(template.clone(), patch),
        expected,
        "a task without a name goes by its position"
    );
    assert_eq!(
        patched(template, json!({"tasks": [{"name": "other"}]}))["tasks"][1]["name"],
        "other"
    );
}
