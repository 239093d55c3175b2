//! Which run of a CronJob is due, and which of its Jobs go.

use std::{sync::Arc, time::Duration};

use controllers_framework::{Change, Plan};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Value, json};
use shared_informers::{Meta, ObjectKey};

use super::{
    record::{CronJob, Reference, Status},
    schedule::{Schedule, time_zone},
};
use crate::api::{JOBS, Job, Phase, controlled_by, merge_patch, time_between};

const SCHEDULED_AT: &str = "volcano.sh/cronjob-scheduled-timestamp";
const MANY_MISSED: usize = 100;
const NO_ZONE: &str = "InvalidTimeZone";
const UNREADABLE: &str = "UnParseableCronJobSchedule";

pub(super) struct Situation {
    pub(super) cron_job: Arc<CronJob>,
    /// Those that it controls or lists as active, and any that has the name of the run that is due.
    pub(super) jobs: Vec<Arc<Job>>,
    pub(super) now: Timestamp,
    /// What stands for the process's own time zone.
    pub(super) local_zone: &'static str,
}

#[derive(Default)]
pub(super) struct Decision {
    pub(super) status: Status,
    pub(super) due: Option<Timestamp>,
    /// The active Jobs that must go before the run that is due.
    pub(super) replaced: Vec<Arc<Job>>,
    pub(super) pruned: Vec<Arc<Job>>,
    /// The names of the Jobs that are no longer active because they have finished.
    finished: Vec<String>,
    /// Whether an active Job is not among the situation's.
    pub(super) misses_job: bool,
    /// Only Warnings, and when to look again.
    plan: Plan,
}

pub(super) fn job_key(cron_job: &CronJob, time: Timestamp) -> ObjectKey {
    let ObjectKey { namespace, name } = &cron_job.meta.key;
    ObjectKey::new(namespace.clone(), format!("{name}-{}", time.as_second() / 60))
}

pub(super) fn decide(situation: &Situation) -> Decision {
    let mut decision =
        Decision { status: situation.cron_job.status.clone(), ..Decision::default() };
    decision.follow_jobs(situation);
    decision.prune(situation);
    if !situation.cron_job.spec.suspend {
        decision.schedule(situation);
    }
    decision
}

impl Situation {
    fn own_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.iter().filter(|job| job.is_controlled_by(&self.cron_job.meta))
    }

    /// The minute in a Job's name, if that is one in which the CronJob could have run.
    fn time_of(&self, job: &Job) -> Option<Timestamp> {
        let minutes = job.meta.name().rsplit('-').next()?.parse::<i64>().ok()?;
        let time = Timestamp::from_second(minutes.checked_mul(60)?).ok()?;
        let is_possible = (self.cron_job.created..=self.now).contains(&time);
        (is_possible && job_key(&self.cron_job, time) == job.meta.key).then_some(time)
    }
}

impl Decision {
    pub(super) fn record_run(&mut self, job: &Meta, time: Timestamp) {
        self.status.last_schedule_time = self.status.last_schedule_time.max(Some(time));
        self.status.active.retain(|active| active.uid != job.uid);
        self.status.active.push(Reference {
            api_version: JOBS.resource.api_version().into(),
            kind: JOBS.resource.kind.into(),
            namespace: job.key.namespace.clone(),
            name: job.key.name.clone(),
            uid: job.uid.clone(),
            resource_version: job.resource_version.clone(),
        });
    }

    fn follow_jobs(&mut self, situation: &Situation) {
        let Situation { cron_job, jobs, .. } = situation;
        for job in situation.own_jobs().filter(|job| !job.meta.terminating) {
            let is_listed = cron_job.status.active.iter().any(|active| active.uid == job.meta.uid);
            match situation
                .time_of(job)
                .filter(|time| Some(*time) > cron_job.status.last_schedule_time)
            {
                // A manager made it, and did not get to say so.
                Some(time) => self.record_run(&job.meta, time),
                None if is_listed || job.status.phase().is_final() => {}
                None => {
                    let message = format!("the Job {} is not one of its runs", job.meta.name());
                    self.plan.warn(&cron_job.meta, "OrphanedJob", message);
                }
            }
        }
        // Also one that is being deleted, since it may have expired at once.
        for job in situation.own_jobs().filter(|job| job.status.phase() == Phase::Completed) {
            let last = &mut self.status.last_successful_time;
            *last = job.status.state.last_transition_time.max(*last);
        }
        for active in std::mem::take(&mut self.status.active) {
            match jobs.iter().find(|job| job.meta.uid == active.uid) {
                Some(job) if job.status.phase().is_final() => {
                    self.finished.push(active.name.to_string())
                }
                Some(_) => self.status.active.push(active),
                None => {
                    self.misses_job = true;
                    let message = format!("its active Job {} is gone", active.name);
                    self.plan.warn(&cron_job.meta, "StaleReference", message);
                }
            }
        }
    }

    fn prune(&mut self, situation: &Situation) {
        let spec = &situation.cron_job.spec;
        for (phases, limit) in [
            (&[Phase::Completed][..], spec.successful_jobs_history_limit),
            (&[Phase::Failed, Phase::Terminated], spec.failed_jobs_history_limit),
        ] {
            let ended = situation.own_jobs().filter(|job| phases.contains(&job.status.phase()));
            let mut ended = Vec::from_iter(ended.filter(|job| !job.meta.terminating).cloned());
            ended.sort_by_key(|job| (job.created, job.meta.key.clone()));
            ended.truncate(ended.len().saturating_sub(limit.unwrap_or(usize::MAX)));
            self.pruned.extend(ended);
        }
    }

    fn schedule(&mut self, situation: &Situation) {
        let Situation { cron_job, jobs, now, local_zone } = situation;
        let (meta, spec) = (&cron_job.meta, &cron_job.spec);
        let zone = spec.time_zone.as_deref().filter(|zone| *zone != "Local");
        let schedule = match time_zone(zone.unwrap_or(local_zone)) {
            Ok(zone) => Schedule::parse(&spec.schedule, zone),
            Err(message) => return self.plan.warn(meta, NO_ZONE, message),
        };
        let schedule = match schedule {
            Ok(schedule) => schedule,
            Err(error) => {
                let message =
                    format!("the schedule {:.80?} cannot be read: {error}", spec.schedule);
                return self.plan.warn(meta, UNREADABLE, message);
            }
        };
        if spec.schedule.contains("TZ") {
            self.plan.warn(
                meta,
                "UnsupportedSchedule",
                "the zone in its schedule goes over timeZone",
            );
        }
        let since = self.status.last_schedule_time.unwrap_or(cron_job.created);
        let latest = schedule.latest(since, *now);
        match schedule.next(latest.unwrap_or(since)) {
            // A timer may fire a little early by the wall clock.
            Some(next) => {
                self.plan.recheck_in(time_between(*now, next) + Duration::from_millis(100))
            }
            None => self.plan.warn(meta, "InvalidSchedule", "its schedule has no next time"),
        }
        let deadline = spec.starting_deadline_seconds.map_or(Duration::MAX, Duration::from_secs);
        let Some(time) = latest.filter(|time| time_between(*time, *now) < deadline) else { return };
        let missed = schedule.times_after(since).nth(MANY_MISSED).filter(|time| time <= now);
        if missed.is_some() && spec.starting_deadline_seconds.is_none() {
            let message =
                format!("over {MANY_MISSED} runs were missed, and only the last is made up for");
            self.plan.warn(meta, "TooManyMissedTimes", message);
        }

        let key = job_key(cron_job, time);
        let is_active =
            |job: &&Arc<Job>| self.status.active.iter().any(|it| it.uid == job.meta.uid);
        let active = Vec::from_iter(jobs.iter().filter(is_active).cloned());
        let has_had_minute =
            self.status.last_schedule_time.is_some_and(|last| job_key(cron_job, last) == key);
        match (jobs.iter().find(|job| job.meta.key == key), spec.concurrency_policy.as_str()) {
            (Some(job), _) if !job.is_controlled_by(meta) => {
                self.plan.warn(
                    meta,
                    "ForeignJob",
                    format!("another Job has the name {}", key.name),
                );
            }
            (Some(_), _) => self.status.last_schedule_time = Some(time),
            _ if has_had_minute => self.status.last_schedule_time = Some(time),
            (None, "Forbid") if !active.is_empty() => {
                self.plan.warn(
                    meta,
                    "ForbidConcurrent",
                    "a run waits, since an earlier one is active",
                );
            }
            (None, policy) => {
                if policy == "Replace" && !active.is_empty() {
                    self.plan.warn(
                        meta,
                        "ReplaceConcurrent",
                        "a run replaces one that is still active",
                    );
                    self.replaced = active;
                }
                self.due = Some(time);
            }
        }
    }

    /// For the `plan` command, whose own time zone is `local`.
    pub(super) fn forecast(&self, cron_job: &CronJob, local: &TimeZone, now: Timestamp) -> Plan {
        let (mut plan, CronJob { meta, spec, .. }) = (Plan::default(), cron_job);
        let names_no_zone = spec.time_zone.as_deref().is_none_or(|zone| zone == "Local")
            && !spec.schedule.contains("TZ=")
            && !spec.schedule.contains("@every");
        let offset = local.to_offset(now);
        if let Some(refusal) = self.plan.warning(NO_ZONE).or(self.plan.warning(UNREADABLE)) {
            plan.forecast(meta, format!("it makes no further Job, since {refusal}"));
        } else if names_no_zone && !spec.suspend && !offset.is_zero() {
            let message = format!(
                "it has no timeZone, so this plan has read its schedule in UTC, as the image does. \
                 A manager on this machine would read it at UTC{offset}"
            );
            plan.forecast(meta, message);
        }
        plan
    }

    /// Starts the run that is due. `template` is the CronJob's `jobTemplate`.
    pub(super) fn start(&self, cron_job: &CronJob, mut template: Value) -> Plan {
        let mut plan = Plan::default();
        let Some(time) = self.due else { return plan };
        let zone = time_zone(cron_job.spec.time_zone.as_deref().unwrap_or_default());
        let stamp = match zone.map(|zone| zone.to_offset(time)) {
            Ok(offset) if !offset.is_zero() => time.display_with_offset(offset).to_string(),
            _ => time.to_string(),
        };
        let mut annotations =
            template["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.insert(SCHEDULED_AT.into(), stamp.into());
        let metadata = json!({
            "labels": template["metadata"]["labels"],
            "annotations": annotations,
            "ownerReferences": controlled_by(&cron_job.meta),
        });
        let job = Value::from_iter([("metadata", metadata), ("spec", template["spec"].take())]);
        let key = job_key(cron_job, time);
        let message = format!("created the Job {}", key.name);
        let creation =
            Change::create(JOBS.resource, key, job, format!("its CronJob is due at {time}"));
        let creation = creation.on_behalf_of(&cron_job.meta).refused_as("FailedCreate");
        plan.then(
            self.replaced.iter().map(|job| deletion(cron_job, job, "the next run replaces it")),
        );
        plan.then([creation.with_event(&cron_job.meta, "SuccessfulCreate", message)]);
        plan
    }

    /// Stores the status, and only then deletes the Jobs that it was learnt from.
    pub(super) fn finish(self, cron_job: &CronJob) -> Plan {
        let Self { status, pruned, finished, mut plan, .. } = self;
        if status != cron_job.status {
            let patch = merge_patch("status", &cron_job.status, &status);
            let write = Change::patch_status(&cron_job.meta, patch, "its Jobs have changed");
            plan.then([finished.iter().fold(write, |write, name| {
                write.with_event(
                    &cron_job.meta,
                    "SawCompletedJob",
                    format!("the Job {name} has finished"),
                )
            })]);
        }
        plan.then(
            pruned.iter().map(|job| deletion(cron_job, job, "its CronJob keeps only newer ones")),
        );
        plan
    }
}

fn deletion(cron_job: &CronJob, job: &Job, reason: &str) -> Change {
    Change::delete_gracefully(&job.meta, reason)
        .on_behalf_of(&cron_job.meta)
        .refused_as("FailedDelete")
        .with_event(
            &cron_job.meta,
            "SuccessfulDelete",
            format!("deleted the Job {}", job.meta.name()),
        )
}
