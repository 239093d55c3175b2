use std::{sync::Arc, time::Duration};

use controllers_framework::testing::{Builder, object};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    plan::{Decision, Situation, decide, job_key},
    record::{CRON_JOBS, CronJob},
    schedule::{Schedule, time_zone},
};
use crate::api::{JOBS, Job};

/// Parses a UTC time. The date defaults to the day on which the test objects were created.
fn at(time: &str) -> Timestamp {
    let date = if time.contains('T') { "" } else { "2025-01-01T" };
    format!("{date}{time}Z").parse().unwrap()
}

fn hourly(spec: Value) -> Builder<CronJob> {
    object(CRON_JOBS, "default/cron")
        .spec(&json!({"schedule": "@hourly", "timeZone": "UTC"}))
        .spec(&spec)
}

fn run(time: &str, phase: &str) -> Builder<Job> {
    let cron_job = hourly(json!({})).build();
    let job = object(JOBS, &job_key(&cron_job, at(time)).to_string()).owned_by(&cron_job.meta);
    let state = json!({"phase": phase, "lastTransitionTime": at(time)});
    job.with(&json!({"metadata": {"creationTimestamp": at(time)}, "status": {"state": state}}))
}

/// Returns a CronJob whose last run, at 01:00, is still active.
fn busy(spec: Value) -> Builder<CronJob> {
    let job = run("01:00", "Running").build();
    let active = json!([{"name": job.meta.name(), "uid": job.meta.uid}]);
    hourly(spec).status(&json!({"lastScheduleTime": at("01:00"), "active": active}))
}

fn decided(cron_job: &Builder<CronJob>, jobs: &[Builder<Job>], now: &str) -> Decision {
    decide(&Situation {
        local_zone: "UTC",
        cron_job: cron_job.build(),
        jobs: jobs.iter().map(Builder::build).collect(),
        now: at(now),
    })
}

fn times(schedule: &str, zone: &str, from: &str, count: usize) -> String {
    let schedule = Schedule::parse(schedule, time_zone(zone).unwrap()).unwrap();
    let times = schedule.times_after(at(from)).take(count);
    Vec::from_iter(times.map(|time| time.strftime("%m-%d %H:%M").to_string())).join(", ")
}

#[test]
fn schedules_are_read_as_volcano_reads_them() {
    let utc = |schedule| times(schedule, "UTC", "00:00", 2);
    assert_eq!(utc(" 5/30  ?  * * * "), "01-01 00:05, 01-01 00:35");
    assert_eq!(utc("0 0 2 * fri"), "01-02 00:00, 01-03 00:00", "either day will do");
    assert_eq!(utc("0 0 */1 * fri"), "01-03 00:00, 01-10 00:00");
    assert_eq!(utc("0 0 */10 feb SUN"), "02-01 00:00, 02-02 00:00");
    assert_eq!(utc("0,30, 1,,2 * * *"), "01-01 01:00, 01-01 01:30");
    for (weekdays, expected) in [
        ("5/2", "01-03 00:00, 01-10 00:00"),
        ("sat/1", "01-04 00:00, 01-11 00:00"),
        ("0-sun", "01-05 00:00, 01-12 00:00"),
        ("*/4", "01-02 00:00, 01-05 00:00"),
    ] {
        assert_eq!(times(&format!("0 0 * * {weekdays}"), "UTC", "00:00", 2), expected);
    }
    assert_eq!(utc("@every 1h30m"), "01-01 01:30, 01-01 03:00");
    assert_eq!(utc("CRON_TZ=Asia/Kolkata @daily"), "01-01 18:30, 01-02 18:30");
    assert_eq!(utc("0 0 30 2 *"), "");
    for wrong in [
        "",
        "* * * *",
        "* * * * * *",
        "60 * * * *",
        "*/0 * * * *",
        ", * * * *",
        "@every",
        "TZ=Mars @daily",
        "é * * * *",
    ] {
        assert!(Schedule::parse(wrong, time_zone("").unwrap()).is_err(), "{wrong}");
    }
}

#[test]
fn a_time_that_the_clocks_skip_does_not_come_and_one_that_they_repeat_comes_twice() {
    let berlin = |from| times("30 2 * * *", "Europe/Berlin", from, 3);
    assert_eq!(berlin("2025-03-29T00:00"), "03-29 01:30, 03-31 00:30, 04-01 00:30");
    assert_eq!(berlin("2025-10-25T12:00"), "10-26 00:30, 10-26 01:30, 10-27 01:30");
}

#[test]
fn the_binary_has_its_own_time_zones() {
    assert!(jiff::tz::TimeZoneDatabase::bundled().get("Asia/Tokyo").is_ok());
}

#[test]
fn a_success_counts_even_if_its_job_has_expired_at_once() {
    let going = json!({"metadata": {"deletionTimestamp": at("01:00")}});
    let decision = decided(&busy(json!({})), &[run("01:00", "Completed").with(&going)], "01:01");
    assert_eq!(decision.status.last_successful_time, Some(at("01:00")));
}

#[test]
fn only_the_latest_missed_time_runs_and_only_within_the_deadline() {
    let early = decided(&hourly(json!({})), &[], "00:59");
    assert_eq!(early.due, None);
    assert_eq!(
        early.finish(&hourly(json!({})).build()).recheck(),
        Some(Duration::from_millis(60_100))
    );

    let minutely = hourly(json!({"schedule": "* 0-3 * * *"}));
    let late = decided(&minutely, &[], "2045-06-01T12:00");
    assert_eq!(late.due, Some(at("2045-06-01T03:59")));
    assert_eq!(late.finish(&minutely.build()).warning_reasons(), ["TooManyMissedTimes"]);

    let strict = hourly(json!({"startingDeadlineSeconds": 60}));
    assert_eq!(
        [decided(&strict, &[], "03:00:59").due, decided(&strict, &[], "03:01").due],
        [Some(at("03:00")), None]
    );
    assert_eq!(decided(&hourly(json!({"suspend": true})), &[], "03:00").due, None);
}

#[test]
fn a_run_has_the_templates_metadata_and_its_time_in_the_zone() {
    let cron_job = hourly(json!({"timeZone": "America/New_York"}));
    let template = json!({"metadata": {"labels": {"a": "1"}, "annotations": {"b": "2"}}, "spec": {"queue": "q"}});
    let plan = decided(&cron_job, &[], "01:30").start(&cron_job.build(), template.clone());
    assert_eq!(plan.summary(), ["create cron-28928220"]);
    let job = &plan.bodies()[0];
    let annotations =
        json!({"b": "2", "volcano.sh/cronjob-scheduled-timestamp": "2024-12-31T20:00:00-05:00"});
    assert_eq!(
        (&job["metadata"]["annotations"], &job["metadata"]["labels"]["a"], &job["spec"]),
        (&annotations, &json!("1"), &template["spec"])
    );
}

#[test]
fn the_concurrency_policy_decides_beside_an_active_job() {
    let start = |policy, phase| {
        let cron_job = busy(json!({"concurrencyPolicy": policy}));
        decided(&cron_job, &[run("01:00", phase)], "02:00")
            .start(&cron_job.build(), json!({}))
            .summary()
    };
    assert_eq!(start("Allow", "Running"), ["create cron-28928280"]);
    assert_eq!(start("Replace", "Running"), ["delete cron-28928220", "create cron-28928280"]);
    assert_eq!(start("Forbid", "Aborted"), [""; 0]);
    assert_eq!(start("Forbid", "Failed"), ["create cron-28928280"]);
}

#[test]
fn a_run_that_a_crash_left_unlisted_is_adopted_and_no_other() {
    let cron_job = hourly(json!({"concurrencyPolicy": "Forbid"}));
    let adopted = decided(&cron_job, &[run("01:00", "Running")], "02:00");
    assert_eq!(
        (adopted.status.active.len(), adopted.status.last_schedule_time, adopted.due),
        (1, Some(at("01:00")), None)
    );

    let by_hand = run("01:00", "Running").with(&json!({"metadata": {"name": "cron-1"}}));
    let foreign = run("02:00", "Running").with(&json!({"metadata": {"ownerReferences": null}}));
    let plan = decided(&cron_job, &[by_hand, foreign], "02:00").finish(&cron_job.build());
    assert_eq!(
        (plan.warning_reasons(), plan.summary().len()),
        (vec!["OrphanedJob", "ForeignJob"], 0)
    );
}

#[test]
fn history_keeps_the_newest_and_counts_terminated_jobs_as_failed() {
    let limits =
        json!({"suspend": true, "successfulJobsHistoryLimit": 1, "failedJobsHistoryLimit": 1});
    let phases = ["Completed", "Terminated", "Aborted", "Completed", "Failed"];
    let jobs = Vec::from_iter(
        phases.iter().zip(1..).map(|(phase, hour)| run(&format!("0{hour}:00"), phase)),
    );
    let decision = decided(&busy(limits), &jobs, "09:00");
    assert_eq!(decision.pruned, jobs[..2].iter().map(Builder::build).collect::<Vec<Arc<Job>>>());
    assert_eq!(
        (decision.status.active.len(), decision.status.last_successful_time),
        (1, Some(at("04:00")))
    );
}

#[test]
fn a_wrong_schedule_or_zone_gets_a_warning() {
    for (spec, reason) in [
        (json!({"timeZone": "Mars/Olympus"}), "InvalidTimeZone"),
        (json!({"schedule": "often"}), "UnParseableCronJobSchedule"),
        (json!({"schedule": "0 , 1 * * *"}), "UnParseableCronJobSchedule"),
        (json!({"schedule": "0 0 31 4 *"}), "InvalidSchedule"),
    ] {
        let cron_job = hourly(spec);
        assert_eq!(
            decided(&cron_job, &[], "05:00").finish(&cron_job.build()).warning_reasons(),
            [reason]
        );
    }
}

#[test]
fn a_refused_schedule_and_one_that_depends_on_the_local_zone_are_forecast() {
    let forecast = |spec: Value, hours| {
        let cron_job = object(CRON_JOBS, "default/c").spec(&spec).build();
        let now = Timestamp::default();
        let decision = decide(&Situation {
            cron_job: cron_job.clone(),
            jobs: Vec::new(),
            now,
            local_zone: "UTC",
        });
        let plan = decision.forecast(&cron_job, &jiff::tz::offset(hours).to_time_zone(), now);
        String::from_iter(plan.forecasts().map(|(_, message)| message))
    };
    assert!(forecast(json!({"schedule": "61 * * * *"}), 0).contains("no further Job"));
    assert!(forecast(json!({"schedule": "@daily", "timeZone": "Mars"}), 0).contains("Mars"));
    assert!(forecast(json!({"schedule": "@daily"}), 2).contains("at UTC+02"));
    assert_eq!(forecast(json!({"schedule": "@daily"}), 0), "");
    assert_eq!(forecast(json!({"schedule": "@daily", "timeZone": "UTC"}), 2), "");
}
