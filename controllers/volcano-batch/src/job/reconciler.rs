//! Carries out a Job's next step. It writes the supporting objects first, then the status, and only
//! then pods and Commands.

use std::{sync::Arc, time::Duration};

use anyhow::{Error, Result};
use controllers_framework::{
    Change, ChangeStatus, Operation, Outcome, Plan, Queue, Receipt, Writer,
};
use jiff::Timestamp;
use serde_json::json;
use shared_informers::{Meta, ObjectKey};

use super::{
    departures::Departures,
    draft::Draft,
    keys::{OUT_OF_SYNC, PODS, is_marked},
    ledger::Slot,
    machine::{self, Step, Upkeep},
    metrics::Metrics,
    obstacle::{self, FAILED_CREATE, INVALID, Obstacle, QUEUE_MISSING},
    outlook, phases,
    plugins::Plugins,
    pod,
    rivals::{HOLD, Rivals},
    situation::Situation,
    stores::Stores,
    uncached,
    upkeep::{self, Setback},
    validation,
};
use crate::api::{JOBS, Job, Live, Status, time_between};

/// Limits the total size of the pods that one step creates. Each pod may list the hosts of all
/// others, so a large Job has large pods.
const MOST_BYTES_OF_PODS: usize = 4 << 20;

/// The state that reconciles share during one leadership term.
pub(super) struct Reconciler<'a> {
    pub(super) stores: &'a Stores,
    pub(super) writer: &'a Writer,
    pub(super) metrics: &'a Metrics,
    pub(super) queue: Queue<ObjectKey>,
    pub(super) departures: Departures,
    pub(super) rivals: Rivals,
}

/// A step, with the data that it was decided from.
struct Decision {
    situation: Situation,
    step: Step,
    /// The full Job, if it was read from the API server. Creating objects requires it.
    live: Option<Live<Job>>,
    /// The Job's plugins and whether its queue forwards to other clusters, or the obstacle that
    /// prevents creating anything.
    means: Result<(Plugins, bool), Obstacle>,
}

impl Reconciler<'_> {
    pub(super) async fn reconcile(&self, key: ObjectKey) -> Outcome {
        let Some(job) = self.stores.jobs.get(&key).filter(|job| !job.meta.terminating) else {
            self.departures.forget_all(&key);
            self.rivals.forget(&key);
            return self.drop_commands(&key).await;
        };
        // Its pods leave the store without being deleted. If a restore of etcd made them run again,
        // their remembered ends would be wrong.
        if phases::is_frozen(&job.status) {
            self.departures.forget_all(&key);
        }
        let Some(mut decision) = self.decide(job).await? else { return Ok(None) };
        let Situation { job, pods, now, .. } = &decision.situation;
        self.queue.debounce(&key, pods.len());
        if let Some(left) = self.rivals.hold(job, *now).filter(|_| !self.writer.is_dry_run()) {
            let mut plan = Plan::default();
            let message = format!(
                "another controller manager is writing this Job's status. This manager leaves the \
                 Job alone until there has been no such write for {HOLD:?}. Run only one job \
                 controller"
            );
            plan.warn(&job.meta, "TwoOwners", message);
            plan.recheck_in(left);
            return self.writer.apply(plan).await;
        }
        self.carry_out(&mut decision).await
    }

    /// Decides the next step from the stores, and again from live reads if it is not routine.
    /// Returns `None` if the Job no longer exists, which the watch will report.
    async fn decide(&self, job: Arc<Job>) -> Result<Option<Decision>> {
        let (api, decide) = (self.writer.api(), |situation: Situation, live| Decision {
            step: machine::step(&situation),
            means: self.means(&situation.job),
            situation,
            live,
        });
        let decision = decide(self.stores.situation(job.clone(), &self.departures), None);
        let has_all_pods = !self.stores.uncached.may_affect(&job);
        if has_all_pods && decision.step.is_routine && !decision.builds() {
            return Ok(Some(decision));
        }
        let Some(live) = Live::<Job>::reread(api, &job.meta).await? else { return Ok(None) };
        let job = live.record.clone();
        let decision = decide(self.stores.situation(job.clone(), &self.departures), Some(live));
        if has_all_pods && decision.step.is_routine {
            return Ok(Some(decision));
        }
        let situation = self.stores.live_situation(job, &self.departures, api).await?;
        Ok(Some(decide(situation, decision.live)))
    }

    fn means(&self, job: &Job) -> Result<(Plugins, bool), Obstacle> {
        let plugins = validation::plugins_of(job);
        let plugins = plugins.map_err(|message| Obstacle::new(INVALID, message))?;
        let queue = self.stores.queues.get(&ObjectKey::cluster(job.spec.queue.clone()));
        let missing =
            || Obstacle::new(QUEUE_MISSING, format!("there is no queue {:?}", job.spec.queue));
        Ok((plugins, queue.ok_or_else(missing)?.forwards))
    }

    async fn carry_out(&self, decision: &mut Decision) -> Outcome {
        let (mut plan, mut upkeep) = (Plan::default(), Ok(()));
        let kept = self.keep_up(decision).await;
        let Decision { situation, step, .. } = decision;
        let (job, status) = (&situation.job, &mut step.draft.status);
        let goes_on = !phases::is_stopping(status, &job.spec);
        match kept {
            Ok(()) => obstacle::clear(status, !step.missing.is_empty()),
            Err(Setback::JobEdited) => return Ok(Some(Duration::ZERO)),
            Err(Setback::Obstacle(obstacle)) => {
                step.missing.clear();
                obstacle.show_in(status);
                step.why = format!("{}; it waits, since {}", step.why, obstacle.message);
                // Retry sooner for a new Job, whose missing objects often appear moments later.
                if ![INVALID, QUEUE_MISSING].contains(&obstacle.reason) {
                    let age = time_between(job.created, situation.now);
                    plan.recheck_in(age.clamp(Duration::from_secs(1), Duration::from_secs(30)));
                }
                plan.warn(&job.meta, obstacle.reason, obstacle.message);
            }
            Err(Setback::Error(error, refusal)) => {
                step.missing.clear();
                refusal.filter(|_| goes_on).inspect(|refusal| refusal.show_in(status));
                upkeep = Err(error);
            }
        }
        if goes_on {
            let queue = self.stores.queues.get(&ObjectKey::cluster(job.spec.queue.clone()));
            outlook::warn_of_waits(situation, step, queue.as_deref(), &mut plan);
        }
        if self.stores.uncached.may_affect(&situation.job) {
            plan.recheck_in(uncached::POLL_PERIOD);
        }
        step.recheck.inspect(|delay| plan.recheck_in(*delay));
        let outcome = self.write(decision, plan).await;
        let Decision { situation, step, .. } = decision;
        // A running manager deletes these objects in the step after an action. The `plan` command
        // runs only one step, so it lists the deletions now.
        let is_torn_down_next = step.upkeep == Upkeep::Nothing && step.draft.ledger.notes.teardown;
        if self.writer.is_planning()
            && is_torn_down_next
            && let Err(Setback::Error(error, _)) =
                upkeep::remove_all(self.writer, situation, &mut step.draft).await
        {
            return Err(error);
        }
        upkeep.and(outcome)
    }

    async fn keep_up(&self, decision: &mut Decision) -> Result<(), Setback> {
        let builds = decision.builds();
        let Decision { situation, step, live, means } = decision;
        let Step { upkeep, draft, has_unready_pod, .. } = step;
        let wanted = match upkeep {
            Upkeep::Nothing => return Ok(()),
            Upkeep::Remove => return upkeep::remove_all(self.writer, situation, draft).await,
            Upkeep::Provide(wanted) => wanted,
        };
        let (plugins, forwards) = means.as_ref().map_err(Obstacle::clone)?;
        if let Some(live) = live.as_ref().filter(|_| builds) {
            return upkeep::provide_all(
                self.writer,
                (situation, live),
                (plugins, *forwards),
                wanted,
                draft,
            )
            .await;
        }
        upkeep::follow_minimums(self.writer, situation, wanted).await?;
        if *has_unready_pod || draft.status.counts != situation.job.status.counts {
            upkeep::restore_config_map(self.writer, &situation.job, plugins).await?;
        }
        Ok(())
    }

    async fn write(&self, decision: &mut Decision, mut plan: Plan) -> Outcome {
        let (creations, unmade) = decision.creations();
        let (slots, creations): (Vec<_>, Vec<_>) = creations.into_iter().unzip();
        let Decision { situation, step, .. } = decision;
        let Situation { job, now, .. } = &*situation;
        if let Some(error) = &unmade {
            let obstacle = Obstacle::new(FAILED_CREATE, format!("{:.1000}", format!("{error:#}")));
            obstacle.show_in(&mut step.draft.status);
            plan.warn(&job.meta, obstacle.reason, obstacle.message);
        }
        if self.writer.is_planning() {
            outlook::forecast(situation, step, unmade.is_none().then_some(slots.len()), &mut plan);
        }
        let only_counts = step.is_routine && slots.is_empty() && !self.writer.is_dry_run();
        let write = match only_counts.then(|| step.draft.pause(job, *now)).flatten() {
            Some(pause) => {
                plan.recheck_in(pause);
                None
            }
            None => step.draft.finish(job, (&job.meta, &job.status), *now, &step.why),
        };
        let announce =
            |write: Change, message| write.with_event(&job.meta, "ExecuteAction", message);
        let has_write = write.is_some();
        plan.then(write.map(|write| step.announcements.iter().fold(write, announce)));

        let (mut first, mut then) = (creations, Vec::new());
        for (pod, reason) in &step.doomed {
            let of_job = |change: Change| change.on_behalf_of(&job.meta).refused_as("FailedDelete");
            let deletion = of_job(Change::delete_gracefully(&pod.meta, reason));
            if is_marked(pod) {
                first.push(deletion);
            } else {
                let mark = json!({"metadata": {"annotations": {OUT_OF_SYNC: "true"}}});
                first.push(of_job(Change::patch(&pod.meta, mark, "it is about to be deleted")));
                then.push(deletion);
            }
        }
        first.extend(step.spent.iter().map(|(command, fate)| {
            let message =
                format!("the Command {} for {:.60} {fate}", command.meta.name(), command.action);
            command.removal(fate).with_event(&job.meta, "CommandIssued", message)
        }));
        plan.then(first);
        plan.then(then);

        let mut receipt = Receipt::default();
        let outcome = self.writer.apply_with_receipt(plan, &mut receipt).await;
        let mut meta = job.meta.clone();
        match receipt.results.first().filter(|_| has_write).map(|result| &result.status) {
            None | Some(ChangeStatus::AlreadyDone) => {}
            Some(ChangeStatus::Written { resource_version: Some(version), .. }) => {
                meta.resource_version = version.clone();
                if step.draft.status.state.phase != job.status.state.phase {
                    self.metrics.note_phase(job, step.draft.status.phase());
                }
            }
            Some(_) => return outcome,
        }
        self.departures.forget_settled(situation);
        receipt
            .results
            .retain(|it| it.resource == PODS.resource && it.operation == Operation::Create);
        let recorded = self
            .record_creations((job, &meta), &mut step.draft, slots, receipt, unmade.is_some())
            .await;
        outcome.and_then(|recheck| recorded.map(|_| recheck))
    }

    /// Adds the new pods to the ledger immediately, so that their deletion cannot go unnoticed.
    async fn record_creations(
        &self,
        (job, meta): (&Job, &Meta),
        draft: &mut Draft,
        slots: Vec<Slot>,
        creations: Receipt,
        has_unmade: bool,
    ) -> Outcome {
        if slots.is_empty() || self.writer.is_dry_run() {
            return Ok(None);
        }
        let (stored, now): (Status, _) = (draft.status.clone(), Timestamp::now());
        let results = slots.into_iter().zip(&creations.results);
        let created =
            results.filter(|(_, result)| matches!(result.status, ChangeStatus::Written { .. }));
        let created = created.inspect(|_| self.metrics.note_pod(time_between(job.created, now)));
        draft.add_created(job, created.map(|(slot, _)| slot));
        match Obstacle::of_refusal(FAILED_CREATE, &creations) {
            Some(refusal) => refusal.show_in(&mut draft.status),
            None => {
                let lacks_pods = creations.results.iter().any(|result| !result.status.is_success());
                obstacle::clear(&mut draft.status, lacks_pods || has_unmade);
            }
        }
        let plan = Plan::of(draft.finish(
            job,
            (meta, &stored),
            now,
            "the result of creating its pods is recorded",
        ));
        self.writer.apply(plan).await
    }

    /// Deletes the Commands of a Job that does not exist. They would otherwise apply to the next
    /// Job of that name.
    async fn drop_commands(&self, key: &ObjectKey) -> Outcome {
        let commands = self.stores.commands_for(key);
        if commands.is_empty()
            || self
                .writer
                .api()
                .read_live(JOBS, key)
                .await?
                .is_some_and(|job| !job.meta.terminating)
        {
            return Ok(None);
        }
        let plan =
            Plan::of(commands.iter().map(|command| command.removal("targets a Job that is gone")));
        self.writer.apply(plan).await
    }
}

impl Decision {
    /// Whether the step may create objects, which requires reading the full Job.
    fn builds(&self) -> bool {
        let (Situation { job, group, .. }, step) = (&self.situation, &self.step);
        let (Upkeep::Provide(_), Ok((_, forwards))) = (&step.upkeep, &self.means) else {
            return false;
        };
        group.is_none()
            || !step.missing.is_empty()
            || !upkeep::is_recorded(job, &step.draft)
            || (*forwards && !job.is_forwarded)
    }

    /// Builds the missing pods. If a task's pods cannot be built, this skips that task and also
    /// returns the first error.
    fn creations(&self) -> (Vec<(Slot, Change)>, Option<Error>) {
        let (Some(live), Ok((plugins, _)), Some(group), [_, ..]) =
            (&self.live, &self.means, &self.situation.group, &self.step.missing[..])
        else {
            return Default::default();
        };
        let (job, mut creations, mut unmade, mut bytes) = (&*live.record, Vec::new(), None, 0);
        let source = match live.parse() {
            Ok(source) => source,
            Err(error) => return (creations, Some(error.into())),
        };
        for slots in self.step.missing.chunk_by(|one, next| one.task == next.task) {
            for slot in slots {
                let name = job.pod_name(&job.spec.tasks[slot.task], slot.index);
                let pod = match pod::build((job, &source), *slot, group.meta.name(), plugins) {
                    Ok(pod) => pod,
                    Err(error) => {
                        unmade.get_or_insert(error.context(format!("pod {name} cannot be made")));
                        break;
                    }
                };
                bytes += pod.to_string().len();
                let key = ObjectKey::new(job.meta.key.namespace.clone(), name);
                let creation = Change::create(PODS.resource, key, pod, "its Job lacks it");
                creations.push((*slot, creation.on_behalf_of(&job.meta).refused_as(FAILED_CREATE)));
                if bytes > MOST_BYTES_OF_PODS {
                    return (creations, unmade);
                }
            }
        }
        (creations, unmade)
    }
}
