//! Builds the Jobs of due steps. The templates and patches are not cached, so they are read live.

use anyhow::Result;
use controllers_framework::{Change, Operation, Plan};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use shared_informers::{Api, ObjectKey};

use super::{
    patch::patched,
    plan::{Decision, PROBLEM},
    status::job_name,
};
use crate::api::{
    CREATED_BY_TEMPLATE, FlowStep, JOB_TEMPLATES, JOBS, JobFlow, JobTemplate, Live, controlled_by,
};

/// These two limits keep one reconcile from delaying other flows. Each new Job requeues its flow,
/// which then starts the remaining steps.
const MOST_CREATIONS: usize = 50;
const MOST_BYTES: usize = 2 << 20;

/// Returns the changes that create the Jobs of due steps. `due` holds positions in `flow.steps`.
pub(super) async fn creations(
    live: &Live<JobFlow>,
    due: &[usize],
    api: &Api,
) -> Result<Vec<Change>> {
    let (flow, mut creations, mut bytes) = (&live.record, Vec::new(), 0);
    let Patches { spec } = live.parse()?;
    for &position in due.iter().take(MOST_CREATIONS) {
        let step = &flow.steps[position];
        let key = template_key(flow, step);
        let template = Live::<JobTemplate>::read(api, JOB_TEMPLATES.resource, &key).await?;
        // The template was deleted. Its watch event will requeue the flow.
        let Some(template) = template else { continue };
        let patch = spec.flows[position].patch.map_or("{}", RawValue::get);
        bytes += template.size() + patch.len();
        let spec = template.parse::<Value>()?["spec"].take();
        let patch = serde_json::from_str::<Value>(patch)?["jobSpec"].take();
        creations.push(creation(flow, step, spec, patch));
        if bytes > MOST_BYTES {
            break;
        }
    }
    Ok(creations)
}

/// Adds forecasts of what later reconciles will do, for the `plan` command.
pub(super) fn forecast(live: &Live<JobFlow>, decision: &Decision, plan: &mut Plan) -> Result<()> {
    let (flow, Patches { spec }) = (&live.record, live.parse()?);
    let started = plan.changes().filter(|it| it.operation() == Operation::Create).count();
    if decision.due.len() > started {
        let left = decision.due.len() - started;
        plan.forecast(&flow.meta, format!("{left} more of its steps start right after these"));
    }
    for (step, Step { patch }) in flow.steps.iter().zip(spec.flows) {
        if patch.is_some() && !decision.status.conditions.contains_key(&*job_name(flow, &step.name))
        {
            let message = format!(
                "the Job of its step {} gets that step's patch, which Volcano ignores",
                step.name
            );
            plan.forecast(&flow.meta, message);
        }
    }
    Ok(())
}

pub(super) fn template_key(flow: &JobFlow, step: &FlowStep) -> ObjectKey {
    ObjectKey::new(flow.meta.key.namespace.clone(), step.name.clone())
}

/// `template` and `patch` are the JobTemplate's spec and the step's `patch.jobSpec`.
fn creation(flow: &JobFlow, step: &FlowStep, template: Value, patch: Value) -> Change {
    let ObjectKey { namespace, name } = &flow.meta.key;
    let origin = json!({
        CREATED_BY_TEMPLATE: format!("{namespace}.{}", step.name),
        "volcano.sh/createdByJobFlow": format!("{namespace}.{name}"),
    });
    let metadata = json!({"labels": origin, "annotations": origin, "ownerReferences": controlled_by(&flow.meta)});
    let key = ObjectKey::new(namespace.clone(), job_name(flow, &step.name));
    let message = format!("created the Job {}", key.name);
    let job = Value::from_iter([("metadata", metadata), ("spec", patched(template, patch))]);
    Change::create(JOBS.resource, key, job, "the steps before it have completed")
        .on_behalf_of(&flow.meta)
        .refused_as(PROBLEM)
        .with_event(&flow.meta, "Created", message)
}

#[derive(Deserialize)]
struct Patches<'a> {
    #[serde(borrow)]
    spec: Steps<'a>,
}

#[derive(Deserialize)]
struct Steps<'a> {
    #[serde(borrow, default)]
    flows: Vec<Step<'a>>,
}

#[derive(Deserialize)]
struct Step<'a> {
    #[serde(borrow)]
    patch: Option<&'a RawValue>,
}
