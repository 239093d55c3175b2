//! Decides which steps of a JobFlow may start, and what to write.

use std::sync::Arc;

use controllers_framework::{Change, Plan};
use jiff::Timestamp;

use super::status::{self, has_completed, job_name};
use crate::{
    api::{FlowPhase, FlowStatus, FlowStep, Job, JobFlow, merge_patch},
    graph,
};

/// The Event reason that Volcano uses for Warnings about a JobFlow.
pub(super) const PROBLEM: &str = "SyncJobFlow";
const MOST_WARNINGS: usize = 5;

pub(super) struct Decision {
    pub(super) status: FlowStatus,
    /// The positions of the steps that need a Job now.
    pub(super) due: Vec<usize>,
    /// The positions of due steps that have no JobTemplate. They do not block unrelated steps.
    lacking: Vec<usize>,
    /// Whether the flow has succeeded and still has Jobs that `jobRetainPolicy` says to delete.
    pub(super) deletes: bool,
}

/// Decides what to do for a flow. `jobs` are the Jobs that the flow controls.
pub(super) fn decide(
    flow: &JobFlow,
    jobs: &[Arc<Job>],
    has_template: impl Fn(&FlowStep) -> bool,
    now: Timestamp,
) -> Decision {
    let has_succeeded = flow.status.state.phase == Some(FlowPhase::Succeed);
    let deletes =
        has_succeeded && flow.deletes_jobs && jobs.iter().any(|job| !job.meta.terminating);
    if !flow.status.is_under_way() {
        return Decision {
            status: flow.status.clone(),
            due: Vec::new(),
            lacking: Vec::new(),
            deletes,
        };
    }
    let status = status::next(flow, jobs, now);
    let is_due = |step: &FlowStep| {
        status.is_under_way()
            && !status.conditions.contains_key(&*job_name(flow, &step.name))
            && step.depends_on.targets.iter().all(|target| has_completed(flow, &status, target))
    };
    let mut names = std::collections::HashSet::new();
    let steps = flow.steps.iter().enumerate().filter(|(_, step)| names.insert(&step.name));
    let due = steps.filter(|(_, step)| is_due(step)).map(|(position, _)| position);
    let (due, lacking) = due.partition(|position| has_template(&flow.steps[*position]));
    Decision { status, due, lacking, deletes }
}

impl Decision {
    /// Plans the Warnings, the status write and the deletions. Append the creation of Jobs after
    /// these, so that a step starts only once the completion of its dependencies is stored.
    pub(super) fn plan(&self, flow: &JobFlow, jobs: &[Arc<Job>]) -> Plan {
        let mut plan = Plan::default();
        let steps = flow.steps.iter().map(|step| (&step.name, &step.depends_on.targets[..]));
        if let Some(problem) =
            graph::check("step", steps).err().filter(|_| self.status.is_under_way())
        {
            plan.warn(&flow.meta, PROBLEM, problem);
        }
        for step in self.lacking.iter().take(MOST_WARNINGS).map(|position| &flow.steps[*position]) {
            plan.warn(&flow.meta, PROBLEM, format!("there is no JobTemplate {:.253?}", step.name));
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
