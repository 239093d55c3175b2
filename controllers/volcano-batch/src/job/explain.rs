//! Explains why a Volcano Job is waiting or has failed, for the `explain` command.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use controllers_framework::{Explanation, Question};
use jiff::Timestamp;
use shared_informers::{Api, ApiError, Kind, ObjectKey, records::PodPhase};

use super::{
    dependencies, gang, group,
    keys::PODS,
    ledger::{Ledger, Slot},
    machine,
    obstacle::{FAILED_CREATE, INVALID},
    outlook, phases, plugins,
    policies::{Event, Raised},
    roster::{Mode, Roster},
    situation::Situation,
    stores, validation, volumes,
};
use crate::{
    Flags,
    api::{Counts, JOBS, Job, Live, POD_GROUPS, Phase, go_text, time_between},
};

/// The limit on findings of one kind, because a Job may have thousands of pods and tasks.
const MOST_ALIKE: usize = 3;
/// A running controller writes a new Job's first status well within this time.
const FIRST_STATUS_TAKES: Duration = Duration::from_secs(10);

/// Adds to `answer` the reasons why a Volcano Job is waiting or has failed.
///
/// If `question` is about a pod of a Volcano Job, this only refers the reader to that Job. It does
/// nothing for other objects.
///
/// # Errors
///
/// Returns an error if the object cannot be decoded, or if the Job's pods cannot be read.
pub async fn explain_job(_: Flags, question: &Question, answer: &mut Explanation) -> Result<()> {
    if let Some(job) = question.about(PODS)?.and_then(|pod| stores::job_of(&pod)) {
        answer.see_also(JOBS.resource, job);
    }
    let Some(live) = question.about(Kind::<Live<Job>>::new(JOBS.resource))? else { return Ok(()) };
    let (job, api, now) = (live.record.clone(), question.api(), question.now());
    if job.meta.terminating {
        answer.fact("JobDeleted", "It is being deleted, so no more pods are created for it.");
        return Ok(());
    }
    phase(&job, now, answer);
    if matches!(job.status.phase(), Phase::Completing | Phase::Completed) {
        return Ok(());
    }
    retries(&job, answer);
    let goes_on = !phases::is_stopping(&job.status, &job.spec);
    if let Some(mistake) = validation::plugins_of(&job).err().filter(|_| goes_on) {
        let finding =
            answer.problem(INVALID, format!("No pods can be created for it, since {mistake}."));
        finding.advise("Fix that mistake, and create the Job again.");
        return Ok(());
    }

    let mut group = None;
    if goes_on {
        refusal(&live, api, answer).await.unwrap_or_else(|error| unread("claims", error, answer));
        match group::read(&job, api).await {
            Ok(read) => group = read.map(Arc::new),
            Err(error) => unread("PodGroup", error.into(), answer),
        }
    }
    if let Some(group) = &group {
        answer.see_also(POD_GROUPS.resource, group.meta.key.clone());
        if !group.is_admitted() && job.status.counts == Counts::default() {
            let message = "Its pods are created once the scheduler admits its PodGroup.";
            answer.symptom("NotAdmitted", message);
        }
    }
    if job.status.retry_count > 0 || job.status.version > 0 {
        let action = last_action(question, answer).await;
        action.unwrap_or_else(|error| unread("Events", error, answer));
    }

    let pods = stores::labelled_pods(&job.meta.key, api).await.context("cannot list its pods")?;
    let situation = Situation {
        pods: pods.into_iter().map(Arc::new).collect(),
        ghosts: Vec::new(),
        departures: Default::default(),
        group,
        commands: Vec::new(),
        // Priorities affect only the PodGroup's `minResources`, which is not needed here.
        priorities: vec![0; job.spec.tasks.len()],
        now,
        job,
    };
    pods_and_tasks(&situation, answer);
    taken_names(&situation, api, answer).await.context("cannot read a pod")
}

/// Whether a Job should have a PodGroup but has none. Its queue must then be explained with the
/// Job, because there is no PodGroup to explain it with.
pub(crate) async fn lacks_group(job: &Job, api: &Api) -> Result<bool, ApiError> {
    let goes_on = !job.meta.terminating && !phases::is_stopping(&job.status, &job.spec);
    Ok(goes_on && group::read(job, api).await?.is_none())
}

fn unread(what: &str, error: anyhow::Error, answer: &mut Explanation) {
    answer.unknown("NotChecked", format!("Its {what} cannot be read: {error:#}."));
}

fn phase(job: &Job, now: Timestamp, answer: &mut Explanation) {
    let (state, ObjectKey { namespace, name }) = (&job.status.state, &job.meta.key);
    let age = time_between(job.created, now);
    let Some(phase) = state.phase else {
        if age < FIRST_STATUS_TAKES {
            answer.fact("Phase", "It is new, and has no status yet.");
        } else {
            let message = format!("No controller has written its status in {}.", go_text(age));
            answer.problem("NoStatus", message).advise(
                "Check that a job controller is running. To start this manager's job controller, \
                 pass --controllers=volcano.",
            );
        }
        return;
    };
    let has_cause = !state.message.is_empty() && !matches!(phase, Phase::Pending | Phase::Running);
    let cause = if has_cause { format!(", since {}", state.message) } else { String::new() };
    let message = format!("It is {phase:?}{cause}.");
    match phase {
        Phase::Failed | Phase::Terminating | Phase::Terminated => {
            let reason = if phase == Phase::Failed { "JobFailed" } else { "JobTerminated" };
            answer
                .problem(reason, message)
                .advise("It will not run again. To retry, create a new Job.");
        }
        Phase::Aborting | Phase::Aborted => answer.problem("JobAborted", message).advise(format!(
            "Resume it with `vcctl job resume --namespace {namespace} --name {name}`."
        )),
        _ if job.status.counts.pending > 0 => {
            let finding = answer.symptom("Phase", format!("{message} {}", counts(job)));
            finding.advise("Run explain on one of its pending pods.");
        }
        _ => _ = answer.fact("Phase", format!("{message} {}", counts(job))),
    }
}

fn counts(job: &Job) -> String {
    let Counts { pending, running, succeeded, failed, terminating, unknown } = job.status.counts;
    let all = [
        (pending, "pending"),
        (running, "running"),
        (succeeded, "succeeded"),
        (failed, "failed"),
        (terminating, "terminating"),
        (unknown, "unknown"),
    ];
    let some = all.iter().filter(|(count, _)| *count > 0);
    let some = Vec::from_iter(some.map(|(count, state)| format!("{count} {state}")));
    let some = if some.is_empty() { "none yet".into() } else { some.join(", ") };
    format!(
        "Pods: {some}, of {} with minAvailable {}.",
        job.spec.replicas(),
        job.spec.min_available
    )
}

fn retries(job: &Job, answer: &mut Explanation) {
    let (spec, used) = (&job.spec, job.status.retry_count);
    let mut policies = spec.tasks.iter().flat_map(|task| &task.policies).chain(&spec.policies);
    if used == 0 && !policies.any(|policy| policy.action.starts_with("Restart")) {
        return;
    }
    let (limit, left) = (phases::retry_limit(spec), phases::retry_limit(spec).saturating_sub(used));
    let mut message =
        format!("It has used {used} of {limit} retries (maxRetry), with {left} left.");
    if left > 0 && !job.status.phase().is_final() {
        message += " The restart that uses the last one fails the Job.";
    }
    answer.fact("Retries", message);
}

/// Reports a write that the API server rejected. `explain` makes no writes, so it relies on what
/// the controller has put in the Job's status.
async fn refusal(live: &Live<Job>, api: &Api, answer: &mut Explanation) -> Result<()> {
    let state = &live.record.status.state;
    let refused = match state.reason.as_str() {
        FAILED_CREATE => Some("A pod"),
        group::REFUSAL => Some("Its PodGroup"),
        plugins::REFUSAL => Some("An object of a plugin"),
        volumes::REFUSAL => Some("A volume"),
        _ => None,
    };
    let mut report = |reason, what: &str, cause: &str| {
        let message = format!("{what} cannot be provided: {}.", cause.trim_end_matches(['.', ' ']));
        let advice = "Fix that problem. The controller tries again within about 30 s.";
        answer.problem(reason, message).advise(advice);
    };
    if let Some(what) = refused {
        report(&state.reason, what, &state.message);
    } else if live.record.status.counts == Counts::default()
        && let Err(obstacle) = volumes::provide(live, false, api).await?
    {
        report(obstacle.reason, "A volume", &obstacle.message);
    }
    Ok(())
}

/// Reports the Job's last action from its Events. The cause of a restart survives only there: the
/// pod is deleted, and the status message is cleared once the Job runs again.
async fn last_action(question: &Question, answer: &mut Explanation) -> Result<()> {
    if let Some(event) = question.events("ExecuteAction").await?.first() {
        let age = go_text(time_between(event.at, question.now()));
        let action = event.message.trim_end_matches(['.', ' ']);
        answer.fact("LastAction", format!("Its last action, {age} ago: {action}."));
    }
    Ok(())
}

pub(super) fn pods_and_tasks(situation: &Situation, answer: &mut Explanation) {
    let Situation { job, now, .. } = situation;
    let (spec, stored) = (&*job.spec, Ledger::read(&job.status, &job.spec));
    let is_stopping = phases::is_stopping(&job.status, spec);
    let mode = Mode { is_stopping, is_adopting: stored.is_none() };
    let mut ledger = stored.unwrap_or_default();
    let roster = Roster::take(situation, &mut ledger, mode);
    failed_pods(job, &roster, answer);
    if is_stopping {
        return;
    }

    let mut running = roster.members.values().filter(|it| it.is_staying_in(PodPhase::Running));
    if let Some(member) = running.find(|member| !member.is_ready()) {
        let message = format!("Its pod {} runs, but is not ready.", member.pod.meta.name());
        answer.symptom("PodNotReady", message).advise("Run explain on that pod.");
    }

    let policy_for = |task| {
        let slot = Some(Slot { task, index: 0 });
        policy(job, &Raised { event: Event::TaskFailed, slot, progress: None })
    };
    let restarts = (0..spec.tasks.len()).map(|task| (task, roster.restarts(&ledger, task)));
    for (position, restarts) in restarts.filter(|(_, restarts)| *restarts > 0).take(MOST_ALIKE) {
        let task = &spec.tasks[position];
        let message = format!("The task {} has had {restarts} container restarts", task.name);
        let Some(limit) = task.restart_limit() else {
            answer.fact("TaskRetries", format!("{message}, and its maxRetry sets no limit."));
            continue;
        };
        let (left, policy) = (limit.saturating_sub(restarts), policy_for(position));
        let message = format!(
            "{message}, with {left} of {limit} left (maxRetry) before TaskFailed. {policy}"
        );
        if left == 0 {
            answer.problem("TaskFailed", message);
        } else {
            answer.fact("TaskRetries", message);
        }
    }

    gang::release(spec, &roster, &mut ledger);
    for wait in dependencies::waits(spec, &roster, &ledger).take(MOST_ALIKE) {
        if wait.is_hopeless {
            answer.problem(outlook::DEAD_END, format!("The {wait}.")).advise(
                "Delete any failed pod of that task to run it again. That task's replicas must be \
                 at least its minAvailable.",
            );
        } else {
            answer.symptom("WaitsForTask", format!("The {wait}."));
        }
    }
    for (due, action, cause) in outlook::timeouts(job, &ledger) {
        let left = go_text(time_between(*now, due));
        let message = format!("{action:?} is due in {left}, at {due}, since {cause}.");
        answer.symptom("TimeoutRunning", message);
    }
}

fn failed_pods(job: &Job, roster: &Roster, answer: &mut Explanation) {
    let failed = roster.members.iter().filter(|(_, it)| it.is_staying_in(PodPhase::Failed));
    let mut failed = Vec::from_iter(failed);
    // The first failure often causes the others.
    failed.sort_by_key(|(_, member)| member.progress.finished_at);
    for (slot, member) in failed.into_iter().take(MOST_ALIKE) {
        let (slot, progress) = (Some(*slot), Some(member.progress.clone()));
        let failure = Raised { event: Event::PodFailed, slot, progress };
        let mut message = format!("Its {}.", failure.describe(job));
        if !job.status.phase().is_final() {
            message += &format!(" {}", policy(job, &failure));
        }
        let ObjectKey { namespace, name } = &member.pod.meta.key;
        let advice =
            format!("Read `kubectl logs --namespace {namespace} {name} --all-containers`.");
        answer.problem(failure.event.name(), message).advise(advice);
    }
}

fn policy(job: &Job, raised: &Raised) -> String {
    let Some(reaction) = raised.reaction(&job.spec) else {
        return "No policy acts on that.".into();
    };
    let delay = reaction.timeout.map(|timeout| format!(" after {timeout:?}")).unwrap_or_default();
    format!("The policy for that is {:?}{delay}.", reaction.action)
}

/// Reports other pods that have names which the Job needs. Only the first few missing pods are
/// checked, because the controller has already created every pod whose name was free.
async fn taken_names(situation: &Situation, api: &Api, answer: &mut Explanation) -> Result<()> {
    let job = &situation.job;
    if phases::is_stopping(&job.status, &job.spec) {
        return Ok(());
    }
    let pods = situation.pods.iter().filter(|pod| !job.controls(pod.owner.as_deref()));
    for pod in pods.take(MOST_ALIKE) {
        let message =
            format!("The pod {} is left from an earlier Job of the same name.", pod.meta.name());
        answer.problem("NameTaken", message).advise("Wait until that pod is gone, or delete it.");
    }
    for slot in machine::step(situation).missing.into_iter().take(MOST_ALIKE) {
        let name = job.pod_name(&job.spec.tasks[slot.task], slot.index);
        let key = ObjectKey::new(job.meta.key.namespace.clone(), name);
        if api.read_live(PODS, &key).await?.is_some_and(|pod| !job.controls(pod.owner.as_deref())) {
            let message =
                format!("The Job needs the pod name {}, but another pod has it.", key.name);
            answer.problem("NameTaken", message).advise("Delete that pod, or rename the Job.");
        }
    }
    Ok(())
}
