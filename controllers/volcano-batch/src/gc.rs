//! Deletes a finished Job once its `ttlSecondsAfterFinished` is over.

use std::time::Duration;

use anyhow::Result;
use controllers_framework::{
    Change, Context, Outcome, Plan, PropagationPolicy, Runnable, Setup, Writer,
};
use jiff::Timestamp;
use shared_informers::{ObjectKey, Store};

use crate::api::{JOB_FLOWS, JOBS, Job, JobFlow, after, time_between};

struct Collector {
    jobs: Store<Job>,
    workers: usize,
}

pub(crate) fn new(setup: &mut Setup<'_>, workers: usize) -> impl Runnable + use<> {
    setup.permit(JOBS.resource, &["delete"]);
    setup.permit(JOB_FLOWS.resource, &["get"]);
    Collector { jobs: setup.store(JOBS), workers }
}

impl Runnable for Collector {
    async fn run(&self, context: Context) -> Result<()> {
        let queue = context.queue();
        let _subscription =
            queue.follow(&self.jobs, |it| it.new.and_then(expiry).map(|_| it.key.clone()));
        queue.run(self.workers, |key| self.reconcile(key, &context.writer)).await
    }
}

impl Collector {
    async fn reconcile(&self, key: ObjectKey, writer: &Writer) -> Outcome {
        let Some(job) = self.jobs.get(&key) else { return Ok(None) };
        let (now, mut flow) = (Timestamp::now(), None);
        let is_due = expiry(&job).is_some_and(|expiry| expiry <= now);
        if let Some(owner) = job.owner_of_type(JOB_FLOWS.resource).filter(|_| is_due) {
            flow = writer.api().read_live(JOB_FLOWS, &owner).await?;
        }
        let mut plan = plan(&job, flow.as_ref(), now);
        if let Some(expiry) = expiry(&job).filter(|_| writer.is_planning() && plan.is_empty()) {
            let when = if is_due {
                "once its JobFlow has recorded how it ended".into()
            } else {
                format!("at {expiry}, when its time to live is over")
            };
            plan.forecast(&job.meta, format!("it is deleted with its pods {when}"));
        }
        writer.apply(plan).await
    }
}

fn expiry(job: &Job) -> Option<Timestamp> {
    let ttl = Duration::from_secs(job.spec.ttl_seconds_after_finished?.into());
    let finished = job.status.state.last_transition_time?;
    (job.status.phase().is_final() && !job.meta.terminating).then(|| after(finished, ttl))
}

/// Plans the deletion of an expired Job. The request has a precondition on the resource version, so
/// a stale record does no harm and no live read is needed.
fn plan(job: &Job, flow: Option<&JobFlow>, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let Some(expiry) = expiry(job) else { return plan };
    // If the JobFlow has not recorded the Job's result yet, it would run the step again.
    let is_awaited = flow.is_some_and(|flow| {
        job.is_controlled_by(&flow.meta)
            && flow.status.is_under_way()
            && flow.status.phase_of(job.meta.name()) != job.status.state.phase
    });
    if expiry > now {
        plan.recheck_in(time_between(now, expiry));
    } else if is_awaited {
        plan.recheck_in(
            time_between(expiry, now).clamp(Duration::from_secs(1), Duration::from_secs(60)),
        );
    } else {
        let deletion = Change::delete_gracefully(&job.meta, "its time to live is over");
        plan.then([deletion.with_propagation(PropagationPolicy::Foreground)]);
    }
    plan
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::{Builder, object};
    use serde_json::json;

    use super::*;

    fn job(phase: &str) -> Builder<Job> {
        let state = json!({"phase": phase, "lastTransitionTime": "1970-01-01T00:01:00Z"});
        let job = object(JOBS, "default/flow-a").spec(&json!({"ttlSecondsAfterFinished": 30}));
        job.status(&json!({"state": state}))
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn only_a_finished_job_goes_and_not_before_its_time() {
        for phase in ["Completed", "Failed", "Terminated"] {
            let early = plan(&job(phase).build(), None, at(80));
            assert_eq!((early.is_empty(), early.recheck()), (true, Some(Duration::from_secs(10))));
            let due = plan(&job(phase).build(), None, at(90));
            assert_eq!(due.stages()[0][0].propagation(), Some(&PropagationPolicy::Foreground));
        }
        let immortal = job("Completed").spec(&json!({"ttlSecondsAfterFinished": null}));
        for kept in [job("Aborted"), job("Completing"), job("Running"), immortal] {
            let plan = plan(&kept.build(), None, at(1000));
            assert!(plan.is_empty() && plan.recheck().is_none());
        }
    }

    #[test]
    fn a_step_stays_until_its_flow_has_seen_it_end() {
        let flow = |phase, seen| {
            let jobs = json!([{"name": "flow-a", "state": seen}]);
            let status = json!({"state": {"phase": phase}, "jobStatusList": jobs});
            object(JOB_FLOWS, "default/flow").status(&status).build()
        };
        let step = job("Completed").owned_by(&flow("Running", "Running").meta).build();
        let goes = |phase, seen| !plan(&step, Some(&flow(phase, seen)), at(90)).is_empty();
        assert!(!goes("Running", "Running"));
        assert!(goes("Running", "Completed") && goes("Failed", "Running"));
    }
}
