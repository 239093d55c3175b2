//! Tests `--podgroup-owner-kinds`, and the forecasts that `plan` gives for an owner's next group.

use clap::{Args, Command, FromArgMatches};
use shared_informers::{Kind, Resource};

use super::*;
use crate::{
    Flags, build,
    forecast::{forecast, next_queue},
    kinds::{CRON_JOBS, JOBS, OF_OWNERS},
    lineage::{Gap, Lineage},
    owner_kinds::TypeName,
};

const FLOWS: &Resource = &Resource::new("argoproj.io", "v1alpha1", "Workflow", "workflows");

fn under(annotations: Value, situation: Situation) -> Situation {
    let flow = json!({"metadata": {"name": "flow", "uid": "f", "annotations": annotations}});
    let owners = vec![record(Kind::new(FLOWS).keeping(OF_OWNERS), &flow)];
    Situation { lineage: Lineage { owners, gap: None }, ..situation }
}

#[test]
fn a_type_is_a_plural_name_and_an_api_group() {
    let parse = |texts: &[&str]| {
        let all = TypeName::parse_all(&Vec::from_iter(texts.iter().map(|text| text.to_string())));
        all.map(|all| Vec::from_iter(all.iter().map(ToString::to_string)))
            .map_err(|it| format!("{it:#}"))
    };
    assert_eq!(parse(&[" a.example.com", "", "a.example.com"]).unwrap(), ["a.example.com"]);
    for (text, cause) in [
        ("workflows", "such as workflows.argoproj.io"),
        ("Workflow.argoproj.io", "a plural name"),
        ("argoproj.io/workflows", "a plural name"),
        ("jobs.batch", "always read"),
        ("jobs.batch.volcano.sh", "its own PodGroup"),
    ] {
        let error = parse(&[text]).unwrap_err();
        assert!(error.contains(text) && error.contains(cause), "{error}");
    }
}

#[test]
fn job_sets_are_refused_unless_jobs_are_watched() {
    let error = |watched: &str| {
        let line = [
            "test",
            "--podgroup-owner-kinds=jobsets.jobset.x-k8s.io",
            "--watch-workloads",
            watched,
        ];
        let matches = Flags::augment_args(Command::new("test")).get_matches_from(line);
        build(Flags::from_arg_matches(&matches).unwrap()).err().map(|error| error.to_string())
    };
    assert_eq!(error("jobs"), None);
    assert!(error("replicasets").unwrap().contains("--watch-workloads must list jobs"));
}

#[test]
fn the_nearest_owner_wins_for_each_annotation() {
    let own = annotated(json!({keys::GROUP_MIN_MEMBER: "2", "volcano.sh/a": "own"}));
    let above = json!({
        keys::GROUP_MIN_MEMBER: "3", keys::QUEUE_NAME: "q", "volcano.sh/a": "1", "volcano.sh/b": "1",
    });
    let group = plan(&under(above, situation(vec![pod("p", json!({}))], own))).bodies().remove(0);
    assert_eq!([&group["spec"]["minMember"], &group["spec"]["queue"]], [&json!(2), &json!("q")]);
    assert_eq!(
        group["metadata"]["annotations"],
        json!({"volcano.sh/a": "own", "volcano.sh/b": "1", keys::INHERITED_FROM: "Workflow/flow"})
    );
}

#[test]
fn a_size_from_above_is_cut_to_what_the_workload_makes_by_itself() {
    let outcome = |resource, kind, spec| {
        let above = record(Kind::new(resource).keeping(OF_OWNERS), &min_member("3"));
        let plan = plan(&Situation {
            workload: Some(record(kind, &json!({"metadata": {"name": "part"}, "spec": spec}))),
            lineage: Lineage { owners: vec![above], gap: None },
            // Some operators copy their annotations to the pods.
            ..situation(vec![pod("p", min_member("3"))], json!({}))
        });
        (plan.bodies()[0]["spec"]["minMember"].clone(), plan.warning_reasons())
    };
    for (kind, spec, size) in [
        (JOBS, json!({"parallelism": 1}), 1),
        (JOBS, json!({"parallelism": 1, "suspend": true}), 1),
        (JOBS, json!({"parallelism": 4, "completions": 2}), 2),
        (JOBS, json!({"parallelism": 4}), 3),
        (STATEFUL_SETS, json!({"replicas": 0}), 3),
    ] {
        assert_eq!(outcome(FLOWS, kind, spec), (json!(size), vec![]));
    }
    let ordered = outcome(
        FLOWS,
        STATEFUL_SETS,
        json!({"replicas": 3, "podManagementPolicy": "OrderedReady"}),
    );
    assert_eq!(ordered, (json!(1), vec!["MinMemberIgnored"; 2]));
    let of_cron_job = outcome(CRON_JOBS, JOBS, json!({"parallelism": 2}));
    assert_eq!(of_cron_job, (json!(2), vec!["MinMemberAboveReplicas"; 2]));
}

#[test]
fn a_running_group_keeps_its_size_and_a_workload_that_shrinks_below_that_is_warned() {
    let with = |replicas: u32| Situation {
        workload: Some(record(
            STATEFUL_SETS,
            &json!({"metadata": {"name": "part"}, "spec": {"replicas": replicas}}),
        )),
        ..situation(vec![pod("p", json!({}))], json!({}))
    };
    let group = plan(&under(json!({keys::GROUP_MIN_MEMBER: "3"}), with(3))).bodies().remove(0);
    for (replicas, warnings) in [(3, 0), (2, 1)] {
        let plan =
            plan(&Situation { has_bound_pod: true, ..with_group(with(replicas), group.clone()) });
        assert_eq!(plan.summary(), ["patch p"]);
        assert_eq!(plan.warning_reasons(), vec!["MinMemberAboveReplicas"; warnings]);
    }
}

#[test]
fn a_missing_listed_owner_makes_no_group_and_shrinks_none() {
    let lacking = |situation: Situation| {
        let gap = situation.owner().cloned().map(Gap::Missing);
        plan(&Situation { lineage: Lineage { owners: Vec::new(), gap }, ..situation }).summary()
    };
    let gang = || situation(vec![pod("p", json!({}))], json!({}));
    let group = plan(&under(json!({keys::GROUP_MIN_MEMBER: "3"}), gang())).bodies().remove(0);
    assert_eq!(lacking(gang()), [""; 0]);
    assert_eq!(lacking(with_group(gang(), group)), ["patch p"]);
}

#[test]
fn a_forecast_says_what_only_the_next_group_would_have() {
    let said = |situation: Situation, state| {
        let mut plan = plan(&situation);
        let situation = under(json!({keys::GROUP_MIN_MEMBER: "3"}), situation);
        forecast(&situation, &next_queue(&situation).unwrap(), state, &mut plan);
        Vec::from_iter(
            plan.forecasts().map(|(_, message)| message.replace("its next PodGroup would ", "")),
        )
    };
    let running = |owner| {
        with_group(
            situation(vec![member(json!({}))], owner),
            json!({"status": {"phase": "Running"}}),
        )
    };
    let asking = || running(annotated(json!({keys::GROUP_MIN_MEMBER: "1", keys::QUEUE_NAME: "q"})));
    let (open, elsewhere) = (Some(QueueState::Open), r#"be in the queue "q", not "default""#);
    assert_eq!(said(asking(), open), [elsewhere]);
    assert_eq!(
        said(asking(), Some(QueueState::NotOpen)),
        [r#"be refused, since the queue "q" is not Open"#, elsewhere]
    );
    assert_eq!(
        said(asking(), None),
        ["not be created, since the queue name is longer than 253 characters"]
    );
    assert_eq!(said(running(json!({})), open), ["have a minMember of 3, not 1"]);
    assert_eq!(said(running(min_member("2")), open), [""; 0], "it is resized now");
}
