//! The group that a JobSet's Jobs share.

use shared_informers::{Kind, records::Workload};

use super::*;
use crate::{
    kinds::{JOB_SETS, JOBS, OF_OWNERS},
    lineage::Lineage,
    situation::JobSet,
};

/// A Job of two pods.
fn job(name: &str, patch: Value) -> Arc<Workload> {
    let job = json!({"metadata": {"name": name, "uid": name}, "spec": {"parallelism": 2}});
    let owner = owned_by("jobset.x-k8s.io/v1alpha2", "JobSet");
    record(JOBS, &merged(merged(job, &owner), &patch))
}

/// Returns the situation of a JobSet's shared group. A Job named `apart` has its own group.
fn of(annotations: Value, jobs: Vec<Arc<Workload>>) -> Situation {
    let set = json!({"metadata": {"name": "web", "uid": "u1", "annotations": annotations}});
    let owners = vec![record(Kind::new(JOB_SETS).keeping(OF_OWNERS), &set)];
    Situation {
        workload: None,
        job_set: JobSet::new(jobs, false, |job| *job.meta.name() == "apart"),
        lineage: Lineage { owners, gap: None },
        ..situation(vec![pod("p", owned_by("batch/v1", "Job"))], json!({}))
    }
}

fn sized(size: &str) -> Value {
    json!({keys::GROUP_MIN_MEMBER: size})
}

#[test]
fn pods_stay_in_the_group_when_it_has_lost_its_owner() {
    let mut group = plan(&of(sized("2"), vec![job("a", json!({}))])).bodies().remove(0);
    group["metadata"]["ownerReferences"] = json!([]);
    let pod = pod("p", annotated(json!({keys::GROUP_NAME: OTHER_GROUP})));
    assert!(!GroupId::home_of(&pod).claims(&pod, |_| Some(record(POD_GROUPS, &group))));
}

#[test]
fn a_job_wins_over_its_job_set_in_all_but_the_size() {
    let own = json!({keys::GROUP_MIN_MEMBER: "1", keys::QUEUE_NAME: "q", "volcano.sh/a": "own"});
    let above = json!({keys::QUEUE_NAME: "far", "volcano.sh/a": "1", "volcano.sh/b": "1"});
    let with = |other| {
        let jobs = vec![job("b", other), job("a", annotated(own.clone()))];
        plan(&of(merged(sized("4"), &above), jobs))
    };
    let agreed = with(json!({}));
    let Value::Object(group) = agreed.bodies().remove(0) else { panic!("no group") };
    let (spec, annotations) = (&group["spec"], &group["metadata"]["annotations"]);
    assert_eq!(
        json!([
            spec["minMember"],
            spec["queue"],
            annotations["volcano.sh/a"],
            annotations["volcano.sh/b"]
        ]),
        json!([4, "q", "own", "1"])
    );
    assert_eq!(agreed.warning_reasons(), [""; 0]);
    let disputed = with(annotated(json!({keys::QUEUE_NAME: "other"})));
    assert_eq!(Vec::from_iter(disputed.warnings().map(|it| it.resource.kind)), ["Job", "JobSet"]);
    assert!(
        disputed.warning("QueueConflict").unwrap().contains(r#"Job b asks for the queue "other""#)
    );
}

#[test]
fn a_job_with_its_own_group_defers_the_size_unless_it_is_over_and_not_needed() {
    let outcome = |annotations, apart| {
        let plan = plan(&of(annotations, vec![job("apart", apart), job("b", json!({}))]));
        (plan.changes().count(), plan.warning_reasons())
    };
    let finished = json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}});
    assert_eq!(outcome(sized("2"), json!({})), (0, vec!["MinMemberDeferred"]));
    assert_eq!(outcome(json!({}), json!({})), (0, vec![]));
    assert_eq!(outcome(sized("2"), finished.clone()), (2, vec![]));
    assert_eq!(outcome(sized("4"), finished), (0, vec!["MinMemberDeferred"]));
}

#[test]
fn a_pod_that_asks_for_another_queue_is_a_conflict_too() {
    let mut situation = of(sized("2"), vec![job("a", json!({}))]);
    let asking = annotated(json!({keys::QUEUE_NAME: "other"}));
    situation.members.push(pod("q", merged(owned_by("batch/v1", "Job"), &asking)));
    assert!(plan(&situation).warning("QueueConflict").unwrap().contains("Pod q asks"));
}

#[test]
fn a_size_above_all_jobs_is_a_warning_once_that_has_lasted() {
    for (size, has_lasting_shortfall, warnings) in [("5", true, 1), ("5", false, 0), ("4", true, 0)]
    {
        let both = of(sized(size), vec![job("a", json!({})), job("b", json!({}))]);
        let plan = plan(&Situation { has_lasting_shortfall, ..both });
        assert_eq!(plan.warning_reasons(), vec!["MinMemberAboveReplicas"; warnings]);
    }
}
