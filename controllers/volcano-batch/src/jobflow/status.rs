//! Computes a JobFlow's status, which is also how the controller remembers finished steps.

use std::{collections::BTreeMap, sync::Arc};

use controllers_framework::input::go_duration;
use jiff::Timestamp;

use crate::api::{
    FlowPhase, FlowStatus, Job, JobCondition, JobFlow, JobSummary, Phase, Span, after,
    whole_seconds,
};

/// Limits `runningHistories`, so that a Job that keeps restarting cannot grow the status forever.
const MOST_HISTORY: usize = 100;

pub(super) fn job_name(flow: &JobFlow, step: &str) -> String {
    format!("{}-{step}", flow.meta.name())
}

/// Returns the flow's next status. `jobs` are the Jobs that the flow controls.
pub(super) fn next(flow: &JobFlow, jobs: &[Arc<Job>], now: Timestamp) -> FlowStatus {
    let before = &flow.status;
    let mut status =
        FlowStatus { job_status_list: before.job_status_list.clone(), ..FlowStatus::default() };
    let ended =
        before.job_status_list.iter().filter(|it| it.span.state.is_some_and(Phase::is_final));
    status.conditions = BTreeMap::from_iter(ended.map(|summary| {
        let condition = before.conditions.get(&summary.name).cloned().unwrap_or_default();
        (summary.name.clone(), JobCondition { phase: summary.span.state, ..condition })
    }));
    let mut jobs = Vec::from_iter(jobs);
    jobs.sort_by_key(|job| (job.created, job.meta.name()));
    jobs.into_iter().for_each(|job| note(&mut status, job, whole_seconds(now)));

    for (name, condition) in &status.conditions {
        let list = match condition.phase {
            Some(Phase::Pending) => &mut status.pending_jobs,
            Some(Phase::Running) => &mut status.running_jobs,
            Some(Phase::Completed) => &mut status.completed_jobs,
            Some(Phase::Failed) => &mut status.failed_jobs,
            Some(Phase::Terminated) => &mut status.terminated_jobs,
            Some(Phase::Completing | Phase::Terminating) => continue,
            _ => &mut status.un_know_jobs,
        };
        list.push(name.clone());
    }
    status.state.phase = Some(phase(flow, &status));
    status
}

fn note(status: &mut FlowStatus, job: &Job, now: Timestamp) {
    let (name, state) = (job.meta.name(), job.status.state.phase);
    let recorded = status.conditions.get(name).and_then(|condition| condition.phase);
    // A Job never leaves a final phase, so this record is stale.
    if recorded.is_some_and(Phase::is_final) && !job.status.phase().is_final() {
        return;
    }
    let condition = JobCondition {
        phase: state,
        create_time: Some(job.created),
        running_duration: job.status.running_duration.clone(),
        task_status_count: job.status.task_status_count.clone(),
    };
    status.conditions.insert(name.clone(), condition);

    let list = &mut status.job_status_list;
    let position = list.iter().position(|summary| summary.name == *name).unwrap_or_else(|| {
        list.push(JobSummary { name: name.clone(), ..JobSummary::default() });
        list.len() - 1
    });
    let JobSummary { span, restart_count, running_histories: history, .. } = &mut list[position];
    let duration = job.status.running_duration.as_deref().and_then(|text| go_duration(text).ok());
    let end =
        duration.map(|duration| whole_seconds(after(job.created, duration.unwrap_or_default())));
    *span = Span { state, start_timestamp: Some(job.created), end_timestamp: end };
    *restart_count = job.status.retry_count;
    if state != history.last().and_then(|last| last.state) {
        history.last_mut().into_iter().for_each(|last| last.end_timestamp = Some(now));
        history.push(Span { state, start_timestamp: Some(now), end_timestamp: None });
        history.drain(..history.len().saturating_sub(MOST_HISTORY));
    }
}

fn phase(flow: &JobFlow, status: &FlowStatus) -> FlowPhase {
    let is_completed = |step| has_completed(flow, status, step);
    let before = flow.status.state.phase;
    if before == Some(FlowPhase::Succeed)
        || (!flow.steps.is_empty() && flow.steps.iter().all(|step| is_completed(&step.name)))
    {
        FlowPhase::Succeed
    } else if !(status.failed_jobs.is_empty() && status.terminated_jobs.is_empty()) {
        FlowPhase::Failed
    } else if before == Some(FlowPhase::Running)
        || !(status.running_jobs.is_empty() && status.completed_jobs.is_empty())
    {
        FlowPhase::Running
    } else {
        FlowPhase::Pending
    }
}

pub(super) fn has_completed(flow: &JobFlow, status: &FlowStatus, step: &str) -> bool {
    let condition = status.conditions.get(&*job_name(flow, step));
    condition.is_some_and(|condition| condition.phase == Some(Phase::Completed))
}
