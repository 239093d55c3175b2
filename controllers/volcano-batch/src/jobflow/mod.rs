//! Runs the steps of a JobFlow, each as a Job, in the order of their dependencies.

mod jobs;
mod patch;
mod plan;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use controllers_framework::{ChangeStatus, Context, Outcome, Receipt, Runnable, Setup, Writer};
use jiff::Timestamp;
use prometheus::{IntCounterVec, register_int_counter_vec_with_registry as counter};
use shared_informers::{Index, ObjectKey, Store, Text};

use self::{
    jobs::{creations, forecast, template_key},
    plan::decide,
};
use crate::{
    WORKERS,
    api::{FlowPhase, JOB_FLOWS, JOB_TEMPLATES, JOBS, Job, JobFlow, JobTemplate, Live},
};

struct FlowController {
    flows: Store<JobFlow>,
    /// Indexes only the flows that are still in progress.
    flows_by_namespace: Index<JobFlow, Text>,
    templates: Store<JobTemplate>,
    jobs: Store<Job>,
    jobs_by_owner: Index<Job, ObjectKey>,
    succeeded: IntCounterVec,
    failed: IntCounterVec,
}

fn owner_of(job: &Job) -> Option<ObjectKey> {
    job.owner_of_type(JOB_FLOWS.resource)
}

pub(crate) fn new(setup: &mut Setup<'_>) -> Result<impl Runnable + use<>> {
    setup.permit(JOB_FLOWS.resource, &["get"]);
    setup.permit_status(JOB_FLOWS.resource);
    setup.permit_subresource(JOB_FLOWS.resource, "finalizers", &["update"]);
    setup.permit(JOB_TEMPLATES.resource, &["get"]);
    setup.permit(JOBS.resource, &["create", "delete"]);
    let (flows, jobs, templates) =
        (setup.store(JOB_FLOWS), setup.store(JOBS), setup.store(JOB_TEMPLATES));
    let counter = |name, help| counter!(name, help, &["jobflow_namespace"], setup.registry());
    Ok(FlowController {
        succeeded: counter("volcano_jobflow_succeed_phase_count", "JobFlows that have succeeded.")?,
        failed: counter("volcano_jobflow_failed_phase_count", "JobFlows that have failed.")?,
        flows_by_namespace: flows
            .index(|it| it.status.is_under_way().then(|| it.meta.key.namespace.clone())),
        jobs_by_owner: jobs.index(owner_of),
        flows,
        templates,
        jobs,
    })
}

impl Runnable for FlowController {
    async fn run(&self, context: Context) -> Result<()> {
        let (queue, flows) = (context.queue(), self.flows_by_namespace.clone());
        let _subscriptions = [
            queue.follow(&self.flows, |update| [update.key.clone()]),
            queue
                .follow(&self.jobs, |update| Vec::from_iter(update.records().filter_map(owner_of))),
            queue.follow(&self.templates, move |update| {
                let mut users = if update.changes(|template| &template.meta.uid) {
                    flows.get(&update.key.namespace)
                } else {
                    Vec::new()
                };
                users.retain(|flow| flow.steps.iter().any(|step| step.name == update.key.name));
                users.into_iter().map(|flow| flow.meta.key.clone())
            }),
        ];
        queue.run(WORKERS, |key| self.reconcile(key, &context.writer)).await
    }
}

impl FlowController {
    async fn reconcile(&self, key: ObjectKey, writer: &Writer) -> Outcome {
        let Some(mut flow) = self.flows.get(&key).filter(|flow| !flow.meta.terminating) else {
            return Ok(None);
        };
        let (mut jobs, now) = (self.jobs_by_owner.get(&key), Timestamp::now());
        jobs.retain(|job| job.is_controlled_by(&flow.meta));
        let decide = |flow: &JobFlow| {
            let has_template = |step: &_| self.templates.get(&template_key(flow, step)).is_some();
            decide(flow, &jobs, has_template, now)
        };
        let mut decision = decide(&flow);
        let mut plan = decision.plan(&flow, &jobs);
        // Decide again from a live read. A stale record may miss a step that has completed and
        // whose Job was deleted.
        if decision.deletes || !decision.due.is_empty() {
            let Some(live) = Live::<JobFlow>::reread(writer.api(), &flow.meta).await? else {
                return Ok(None);
            };
            flow = Arc::clone(&live.record);
            decision = decide(&flow);
            plan = decision.plan(&flow, &jobs);
            plan.then(creations(&live, &decision.due, writer.api()).await?);
        }

        if writer.is_planning()
            && decision.status.is_under_way()
            && let Some(live) = Live::<JobFlow>::reread(writer.api(), &flow.meta).await?
        {
            forecast(&live, &decision, &mut plan)?;
        }

        let mut receipt = Receipt::default();
        let outcome = writer.apply_with_receipt(plan, &mut receipt).await;
        let mut writes =
            receipt.results.iter().filter(|it| matches!(it.status, ChangeStatus::Written { .. }));
        if writes.any(|write| write.resource == JOB_FLOWS.resource) {
            match decision.status.state.phase {
                Some(FlowPhase::Succeed) => {
                    self.succeeded.with_label_values(&[&*key.namespace]).inc()
                }
                Some(FlowPhase::Failed) => self.failed.with_label_values(&[&*key.namespace]).inc(),
                _ => {}
            }
        }
        outcome
    }
}
