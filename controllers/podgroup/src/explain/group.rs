//! Explains a PodGroup: its phase, what the scheduler reports, and whether it has enough pods.

use anyhow::{Context, Result};
use controllers_framework::{Explanation, Question, input::names};
use serde_json::Value;
use shared_informers::{
    Scope,
    records::{Pod, PodGroup},
};

use crate::{
    kinds::{JOB_SETS, PODS, keys},
    live,
    membership::{GroupId, VOLCANO_JOBS, named_group},
};

pub(super) async fn explain(
    group: &PodGroup,
    question: &Question,
    out: &mut Explanation,
) -> Result<()> {
    let object: Value = serde_json::from_slice(question.json())?;
    let phase = object["status"]["phase"].as_str().filter(|it| !it.is_empty()).unwrap_or("Pending");
    let size = group.min_member;
    out.fact("GroupPhase", format!("Its phase is {phase}, and its minMember is {size}."));
    // The scheduler leaves the condition in place once the group runs.
    if matches!(phase, "Running" | "Completed") {
        return Ok(());
    }
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let condition = conditions.find(|it| it["type"] == "Unschedulable" && it["status"] == "True");
    let words = condition.and_then(|it| it["message"].as_str().or(it["reason"].as_str()));
    schedulers_report(group, words, question, out).await;
    // A Volcano Job creates its pods only once its group has been admitted to the queue.
    if group.pending && group.owner.as_ref().is_some_and(|owner| owner.is(&VOLCANO_JOBS)) {
        return Ok(());
    }
    let Some(selector) = selector(group, question).await? else { return Ok(()) };
    let namespace = Scope::Namespace(group.meta.key.namespace.clone());
    let is_member = |pod: &Pod| {
        named_group(pod).is_none_or(|name| name == group.meta.name()) && !pod.meta.terminating
    };
    let pods = question.api().list_live_where(PODS, &namespace, &selector, is_member).await;
    let pods = pods.context("cannot list its pods")?.len();
    if pods < size as usize {
        let message =
            format!("Its owner has only {pods} of the {size} pods that the gang needs to start.");
        out.symptom("GangIncomplete", message);
    } else {
        out.fact("GangComplete", format!("It has {pods} pods, and needs {size} to start."));
    }
    Ok(())
}

/// Reports what the scheduler says. Only an Event tells why a group was not admitted to its queue.
async fn schedulers_report(
    group: &PodGroup,
    condition: Option<&str>,
    question: &Question,
    out: &mut Explanation,
) {
    let mut reports = Vec::from_iter(condition.map(str::to_owned));
    if group.pending {
        match question.events("Unschedulable").await {
            // The scheduler alternates Events that give the cause with Events that only repeat the
            // condition. The repeats are skipped.
            Ok(events) => reports.extend(
                events
                    .into_iter()
                    .map(|it| it.message)
                    .find(|it| !it.contains("tasks in gang unschedulable")),
            ),
            Err(error) => {
                _ = out.unknown("NotChecked", format!("Its Events cannot be read: {error:#}."))
            }
        }
    }
    for words in &reports {
        out.symptom(
            "Unschedulable",
            format!("The scheduler reports: {}.", words.trim().trim_end_matches('.')),
        );
    }
    if reports.is_empty() && group.pending {
        let finding =
            out.symptom("NotAdmitted", "The scheduler has not admitted it, and has not said why.");
        finding.advise("If this lasts, check that Volcano's scheduler runs.");
    }
}

/// Returns a label selector for the owner's pods. Without one the pods are not counted, because
/// that would mean listing the whole namespace.
async fn selector(group: &PodGroup, question: &Question) -> Result<Option<String>> {
    let Some(owner) = group.owner.as_ref().filter(|_| group.min_member > 1) else {
        return Ok(None);
    };
    let labels = [(JOB_SETS, keys::JOB_SET_NAME), (&VOLCANO_JOBS, "volcano.sh/job-name")];
    if let Some((_, label)) = labels.iter().find(|(resource, _)| owner.is(resource)) {
        let is_value = names::is_label_value(&owner.name);
        return Ok(is_value.then(|| format!("{label}={}", owner.name)));
    }
    let workload = live::workload(&GroupId::above(&group.meta, owner), owner, question.api()).await;
    let workload =
        workload.with_context(|| format!("cannot read {} {}", owner.kind, owner.name))?;
    Ok(workload.map(|it| it.pod_selector.to_string()).filter(|selector| !selector.is_empty()))
}
