//! Creates Volcano Jobs on a schedule.

mod plan;
mod record;
mod schedule;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use controllers_framework::{
    ChangeStatus, Context, Operation, Outcome, Receipt, Runnable, Setup, Writer,
};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;
use shared_informers::{Index, ObjectKey, Store};

use self::{
    plan::{Decision, Situation, decide, job_key},
    record::{CRON_JOBS, CronJob},
};
use crate::api::{JOBS, Job, Live};

struct CronJobController {
    cron_jobs: Store<CronJob>,
    jobs: Store<Job>,
    jobs_by_owner: Index<Job, ObjectKey>,
    workers: usize,
}

fn owner_of(job: &Job) -> Option<ObjectKey> {
    job.owner_of_type(CRON_JOBS.resource)
}

pub(crate) fn new(setup: &mut Setup<'_>, workers: usize) -> impl Runnable + use<> {
    setup.permit(CRON_JOBS.resource, &["get"]);
    setup.permit_status(CRON_JOBS.resource);
    setup.permit_subresource(CRON_JOBS.resource, "finalizers", &["update"]);
    setup.permit(JOBS.resource, &["get", "create", "delete"]);
    let jobs = setup.store(JOBS);
    CronJobController {
        cron_jobs: setup.store(CRON_JOBS),
        jobs_by_owner: jobs.index(owner_of),
        jobs,
        workers,
    }
}

impl Runnable for CronJobController {
    async fn run(&self, context: Context) -> Result<()> {
        let queue = context.queue();
        let _subscriptions = [
            queue.follow(&self.cron_jobs, |update| [update.key.clone()]),
            queue.follow(&self.jobs, |update| {
                let matters = update.changes(|job| (&job.meta, &job.owner, job.status.phase()));
                Vec::from_iter(update.records().filter(|_| matters).filter_map(owner_of))
            }),
        ];
        queue.run(self.workers, |key| self.reconcile(key, &context.writer)).await
    }
}

fn active_keys(cron_job: &CronJob) -> impl Iterator<Item = ObjectKey> {
    let namespace = &cron_job.meta.key.namespace;
    cron_job
        .status
        .active
        .iter()
        .map(|active| ObjectKey::new(namespace.clone(), active.name.clone()))
}

impl CronJobController {
    async fn reconcile(&self, key: ObjectKey, writer: &Writer) -> Outcome {
        let Some(cron_job) = self.cron_jobs.get(&key).filter(|it| !it.meta.terminating) else {
            return Ok(None);
        };
        let listed = active_keys(&cron_job).filter_map(|key| self.jobs.get(&key));
        let jobs = self.jobs_by_owner.get(&key).into_iter().chain(listed);
        let mut jobs = BTreeMap::from_iter(jobs.map(|job| (job.meta.key.clone(), job)));
        let now = Timestamp::now();
        let decide = |cron_job: &Arc<CronJob>, jobs: &BTreeMap<_, Arc<Job>>| {
            decide(&Situation {
                cron_job: cron_job.clone(),
                jobs: jobs.values().cloned().collect(),
                now,
                // `plan` runs on a user's machine, but predicts a manager whose image uses UTC.
                local_zone: if writer.is_planning() { "UTC" } else { "Local" },
            })
        };
        let draft = decide(&cron_job, &jobs);
        if writer.is_planning() {
            writer.apply(draft.forecast(&cron_job, &TimeZone::system(), now)).await?;
        }
        if draft.due.is_none() && draft.pruned.is_empty() && !draft.misses_job {
            return writer.apply(draft.finish(&cron_job)).await;
        }

        // Decide again from live reads. Stale data could start a run twice, start it beside an
        // active Job, or delete Jobs according to an old history limit.
        let Some(live) = Live::<CronJob>::reread(writer.api(), &cron_job.meta).await? else {
            return Ok(None);
        };
        let cron_job = live.record.clone();
        for key in active_keys(&cron_job).chain(draft.due.map(|time| job_key(&cron_job, time))) {
            match writer.api().read_live(JOBS, &key).await? {
                Some(job) => jobs.insert(key, job.into()),
                None => jobs.remove(&key),
            };
        }
        let (mut decision, mut receipt) = (decide(&cron_job, &jobs), Receipt::default());
        let start = decision.start(&cron_job, live.parse::<Value>()?["spec"]["jobTemplate"].take());
        let started = writer.apply_with_receipt(start, &mut receipt).await;
        record_start(&mut decision, &cron_job, &receipt);
        started.and(writer.apply(decision.finish(&cron_job)).await)
    }
}

/// Records the new Job and the replaced Jobs in the status, so that one write covers both.
fn record_start(decision: &mut Decision, cron_job: &CronJob, receipt: &Receipt) {
    for result in receipt.results.iter().filter(|result| result.status.is_success()) {
        match (result.operation, &result.status, decision.due) {
            (
                Operation::Create,
                ChangeStatus::Written { uid, resource_version, .. },
                Some(time),
            ) => {
                let mut job = cron_job.meta.clone();
                job.key = result.key.clone();
                job.uid = uid.clone().unwrap_or_default();
                job.resource_version = resource_version.clone().unwrap_or_default();
                decision.record_run(&job, time);
            }
            (Operation::Create, ..) => {}
            _ => decision.status.active.retain(|active| active.name != result.key.name),
        }
    }
}
