//! Lists in a JobTemplate's status the Jobs that were made from it.

use std::sync::Arc;

use anyhow::Result;
use controllers_framework::{Change, Context, Plan, Runnable, Setup};
use serde_json::json;
use shared_informers::{Index, ObjectKey, Store};

use crate::{
    WORKERS,
    api::{JOB_TEMPLATES, JOBS, Job, JobTemplate},
};

struct TemplateController {
    templates: Store<JobTemplate>,
    jobs: Store<Job>,
    jobs_by_template: Index<Job, ObjectKey>,
}

pub(crate) fn new(setup: &mut Setup<'_>) -> impl Runnable + use<> {
    setup.permit_status(JOB_TEMPLATES.resource);
    let jobs = setup.store(JOBS);
    TemplateController {
        templates: setup.store(JOB_TEMPLATES),
        jobs_by_template: jobs.index(template_of),
        jobs,
    }
}

/// Parses the Job's `<namespace>.<name>` label at the first dot, since only the name may have dots.
fn template_of(job: &Job) -> Option<ObjectKey> {
    let (namespace, name) = job.template.as_ref()?.split_once('.')?;
    (job.meta.key.namespace == namespace).then(|| ObjectKey::new(namespace, name))
}

impl Runnable for TemplateController {
    async fn run(&self, context: Context) -> Result<()> {
        let queue = context.queue();
        let _subscriptions = [
            queue.follow(&self.templates, |update| [update.key.clone()]),
            queue.follow(&self.jobs, |it| {
                it.new.filter(|_| it.changes(|job| &job.template)).and_then(template_of)
            }),
        ];
        let reconcile = async |key: ObjectKey| {
            let Some(template) = self.templates.get(&key) else { return Ok(None) };
            context.writer.apply(plan(&template, &self.jobs_by_template.get(&key))).await
        };
        queue.run(WORKERS, reconcile).await
    }
}

/// As in Volcano, a deleted Job stays in the list until a new Job appears.
fn plan(template: &JobTemplate, jobs: &[Arc<Job>]) -> Plan {
    let (mut plan, mut names) =
        (Plan::default(), Vec::from_iter(jobs.iter().map(|job| job.meta.name())));
    names.sort();
    let mut listed = Vec::from_iter(&template.jobs);
    listed.sort();
    if names.iter().any(|name| listed.binary_search(name).is_err()) {
        let patch = json!({"status": {"jobDependsOnList": names}});
        plan.then([Change::patch_status(&template.meta, patch, "a Job was made from it")]);
    }
    plan
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::object;

    use super::*;
    use crate::api::CREATED_BY_TEMPLATE;

    #[test]
    fn the_list_is_written_when_a_job_comes() {
        let job = |key, label| object(JOBS, key).label(CREATED_BY_TEMPLATE, label).build();
        let (a, b) = (job("team/a", "team.v1.2"), job("team/b", "team.v1.2"));
        assert_eq!(template_of(&a), Some(ObjectKey::new("team", "v1.2")));
        assert_eq!(template_of(&job("stranger/a", "team.v1.2")), None);

        let template =
            object(JOB_TEMPLATES, "team/v1.2").status(&json!({"jobDependsOnList": ["gone", "b"]}));
        assert!(plan(&template.build(), &[]).is_empty());
        assert!(plan(&template.build(), std::slice::from_ref(&b)).is_empty());
        assert_eq!(
            plan(&template.build(), &[b, a]).bodies(),
            [json!({"status": {"jobDependsOnList": ["a", "b"]}})]
        );
    }
}
