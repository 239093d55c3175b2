//! Reports what an object's own status says. This ensures that a waiting object is never reported
//! as fine just because no controller knows the cause.

use anyhow::Result;
use controllers_framework::{Explanation, Question};
use serde_json::Value;
use shared_informers::{
    ObjectKey,
    records::{JOBS, NODES, PODS},
};

/// The name that labels these findings in place of a controller's name.
pub(super) const NAME: &str = "kubernetes";

pub(super) async fn explain(question: &Question, answer: &mut Explanation) -> Result<()> {
    let object: Value = serde_json::from_slice(question.json())?;
    if question.is_about(PODS.resource) {
        pod(&object, question, answer).await;
    } else if question.is_about(JOBS.resource) {
        job(&object, question, answer).await?;
    } else if question.is_about(NODES.resource) {
        node(&object, answer);
    }
    Ok(())
}

async fn pod(pod: &Value, question: &Question, answer: &mut Explanation) {
    let (phase, node) = (text(&pod["status"]["phase"]), text(&pod["spec"]["nodeName"]));
    let gates = list(items(&pod["spec"]["schedulingGates"]).map(|gate| &gate["name"]));
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        match list(items(&pod["metadata"]["finalizers"])).as_str() {
            "" => answer.symptom("Terminating", "It is being deleted, and waits for its kubelet."),
            all => answer.symptom(
                "Terminating",
                format!("It is being deleted, and has the finalizers {all}."),
            ),
        };
    } else if phase == "Succeeded" {
        answer.fact("Succeeded", "It has succeeded.");
    } else if phase == "Failed" {
        answer.symptom("Failed", format!("It has failed{}.", cause(&pod["status"])));
    } else if !gates.is_empty() {
        let message = format!("It is not scheduled while it has the scheduling gates {gates}.");
        answer
            .problem("SchedulingGated", message)
            .advise("Check the controller that set these gates.");
    } else if node.is_empty() {
        let scheduler = text(&pod["spec"]["schedulerName"]);
        let report = match condition(pod, "PodScheduled") {
            Some(condition) => format!("reports{}", cause(condition)),
            None => "has not reported on it".into(),
        };
        answer.symptom(
            "NotScheduled",
            format!("It has no node. Its scheduler, {scheduler}, {report}."),
        );
    } else if condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True") {
        answer.fact("Ready", format!("It is Ready, on the node {node}."));
    } else if let Ok(None) =
        Question::read(question.api(), NODES.resource, ObjectKey::cluster(node)).await
    {
        let advice =
            "Kubernetes deletes such a pod within a minute or two, unless the node registers.";
        answer.problem("NodeMissing", format!("Its node {node} does not exist.")).advise(advice);
    } else {
        let containers =
            ["initContainerStatuses", "containerStatuses"].map(|it| &pod["status"][it]);
        let mut containers = containers.into_iter().flat_map(items);
        let waiting = containers.find(|it| it["state"]["waiting"].is_object()).map(|it| {
            format!(" Its container {} waits{}.", text(&it["name"]), cause(&it["state"]["waiting"]))
        });
        answer.symptom(
            "NotReady",
            format!("It is on the node {node}, and not Ready.{}", waiting.unwrap_or_default()),
        );
    }
}

async fn job(job: &Value, question: &Question, answer: &mut Explanation) -> Result<()> {
    let holds = |name| condition(job, name).filter(|it| it["status"] == "True");
    let [active, ready, succeeded] =
        ["active", "ready", "succeeded"].map(|it| job["status"][it].as_u64().unwrap_or(0));
    // Without `completions`, no pod is added once one has succeeded.
    let left = job["spec"]["completions"].as_u64().map(|all| all.saturating_sub(succeeded));
    let left = left.unwrap_or(if succeeded > 0 { active } else { u64::MAX });
    let wanted = job["spec"]["parallelism"].as_u64().unwrap_or(1).min(left);
    if holds("Complete").is_some() {
        answer.fact("Complete", "It is complete.");
    } else if let Some(failure) = holds("Failed") {
        let finding = answer.problem("JobFailed", format!("It has failed{}.", cause(failure)));
        finding.advise("A failed Job does not run again. To retry, delete and recreate it.");
    } else if job["spec"]["suspend"] == true {
        let advice =
            "Set spec.suspend to false, unless a queueing system or the Job's owner manages it.";
        answer.problem("Suspended", "It is suspended.").advise(advice);
    } else if active < wanted || active == 0 {
        answer.symptom("PodsMissing", format!("It has {active} active pods, and wants {wanted}."));
        if let Some(event) = question.events("FailedCreate").await?.first() {
            let words = event.message.trim_end_matches('.');
            answer.problem(
                "FailedCreate",
                format!("At {} its controller reported: {words}.", event.at),
            );
        }
    } else if ready < active {
        let message = format!("Of its {active} active pods, {ready} are Ready.");
        answer.symptom("PodsNotReady", message).advise("Run explain on a pod that is not Ready.");
    } else {
        answer.fact("Ready", format!("All of its {active} active pods are Ready."));
    }
    Ok(())
}

fn node(node: &Value, answer: &mut Explanation) {
    match condition(node, "Ready") {
        Some(ready) if ready["status"] == "True" => answer.fact("Ready", "It is Ready."),
        Some(ready) => answer.symptom("NotReady", format!("It is not Ready{}.", cause(ready))),
        None => answer.symptom("NotReady", "Its kubelet has never reported on it."),
    };
    if node["spec"]["unschedulable"] == true {
        answer.symptom("Cordoned", "It is cordoned, so it takes no new pods.");
    }
}

fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == name)
}

/// Formats the reason and message of a status or condition as `: reason: message`.
fn cause(status: &Value) -> String {
    let parts =
        ["reason", "message"].map(|field| text(&status[field]).trim().trim_end_matches('.'));
    parts.iter().filter(|part| !part.is_empty()).map(|part| format!(": {part}")).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn list<'a>(texts: impl Iterator<Item = &'a Value>) -> String {
    Vec::from_iter(texts.map(text)).join(", ")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
