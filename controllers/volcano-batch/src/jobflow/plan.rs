//! Which steps of a JobFlow may start, and what is written.

use std::sync::Arc;

use controllers_framework::{Change, Plan};
use jiff::Timestamp;
use serde_json::{Value, json};
use shared_informers::ObjectKey;

use super::{
    patch::patched,
    status::{self, has_completed, job_name},
};
use crate::{
    api::{
        CREATED_BY_TEMPLATE, FlowPhase, FlowStatus, FlowStep, JOBS, Job, JobFlow, controlled_by,
        merge_patch,
    },
    graph,
};

/// The reason of Volcano's Warnings about a flow.
pub(super) const PROBLEM: &str = "SyncJobFlow";

pub(super) struct Decision {
    pub(super) status: FlowStatus,
    /// The positions of the steps that need a Job now.
    pub(super) due: Vec<usize>,
    /// Whether the flow has succeeded, and has Jobs that it is not to keep.
    pub(super) deletes: bool,
}

/// `jobs` are those that the flow controls.
pub(super) fn decide(flow: &JobFlow, jobs: &[Arc<Job>], now: Timestamp) -> Decision {
    let has_succeeded = flow.status.state.phase == Some(FlowPhase::Succeed);
    let deletes =
        has_succeeded && flow.deletes_jobs && jobs.iter().any(|job| !job.meta.terminating);
    if !flow.status.is_under_way() {
        return Decision { status: flow.status.clone(), due: Vec::new(), deletes };
    }
    let status = status::next(flow, jobs, now);
    let is_due = |step: &FlowStep| {
        status.is_under_way()
            && !status.conditions.contains_key(&*job_name(flow, &step.name))
            && step.depends_on.targets.iter().all(|target| has_completed(flow, &status, target))
    };
    let mut names = std::collections::HashSet::new();
    let steps = flow.steps.iter().enumerate().filter(|(_, step)| names.insert(&step.name));
    let due = steps.filter(|(_, step)| is_due(step)).map(|(position, _)| position).collect();
    Decision { status, due, deletes }
}

impl Decision {
    /// The Jobs of due steps are to be added after it, so that none starts for a step's end that
    /// could yet be forgotten.
    pub(super) fn plan(&self, flow: &JobFlow, jobs: &[Arc<Job>]) -> Plan {
        let mut plan = Plan::default();
        let steps = flow.steps.iter().map(|step| (&step.name, &step.depends_on.targets[..]));
        if let Some(problem) =
            graph::check("step", steps).err().filter(|_| self.status.is_under_way())
        {
            plan.warn(&flow.meta, PROBLEM, problem);
        }
        if self.status != flow.status {
            let patch = merge_patch("status", &flow.status, &self.status);
            plan.then([Change::patch_status(&flow.meta, patch, "its Jobs have changed")
                .refused_as(PROBLEM)]);
        }
        let spent = jobs.iter().filter(|job| self.deletes && !job.meta.terminating);
        plan.then(spent.map(|job| {
            let deletion = Change::delete_gracefully(&job.meta, "its JobFlow has succeeded");
            deletion.on_behalf_of(&flow.meta).refused_as(PROBLEM)
        }));
        plan
    }
}

/// `template` and `patch` are the JobTemplate's spec and the step's `patch.jobSpec`.
pub(super) fn creation(flow: &JobFlow, step: &FlowStep, template: Value, patch: Value) -> Change {
    let ObjectKey { namespace, name } = &flow.meta.key;
    let origin = json!({
        CREATED_BY_TEMPLATE: format!("{namespace}.{}", step.name),
        "volcano.sh/createdByJobFlow": format!("{namespace}.{name}"),
    });
    let metadata = json!({"labels": origin, "annotations": origin, "ownerReferences": controlled_by(&flow.meta)});
    let key = ObjectKey::new(namespace.clone(), job_name(flow, &step.name));
    let (message, job) = (
        format!("created the Job {}", key.name),
        json!({"metadata": metadata, "spec": patched(template, patch)}),
    );
    Change::create(JOBS.resource, key, job, "the steps before it have completed")
        .on_behalf_of(&flow.meta)
        .refused_as(PROBLEM)
        .with_event(&flow.meta, "Created", message)
}
