//! Explains where a group's size and queue come from, and reports problems with their settings.

use std::sync::Arc;

use anyhow::{Context, Result};
use controllers_framework::{Explanation, Finding, Plan, Question};
use serde_json::Value;
use shared_informers::{
    Meta, Scope,
    records::{Pod, PodGroup, Workload},
};

use crate::{
    causes,
    contents::{parse_count, queue_in},
    forecast::next_queue,
    kinds::{DEPLOYMENTS, POD_GROUPS, REPLICA_SETS, keys},
    lineage::Lineage,
    live,
    membership::{GroupId, named_group},
    owner_kinds::OwnerKinds,
    plan::{changes, refusal},
    queues::{DEFAULT_QUEUE, Queues},
    rollout::{self, Rollout},
    situation::Situation,
};

/// The annotations that show that a pod is meant for Volcano.
pub(super) const GANG_KEYS: [&str; 5] = [
    keys::GROUP_MIN_MEMBER,
    keys::QUEUE_NAME,
    keys::TOPOLOGY_MODE,
    keys::TOPOLOGY_HIGHEST_TIER,
    keys::GROUP_NAME,
];

/// The reasons of Warnings about settings that are ignored, and therefore keep no pod waiting.
const HARMLESS: [&str; 7] = [
    "AnnotationMisplaced",
    "InvalidMinMember",
    "InvalidNetworkTopology",
    "MinMemberIgnored",
    "OwnerKindNotListed",
    "QueueConflict",
    "TopologyLimitIgnored",
];

/// Adds the findings about the group's settings to `out`. `unlisted` holds the owners above those
/// that the manager reads.
pub(super) async fn explain(
    mut situation: Situation,
    mut unlisted: Lineage,
    subject: &str,
    question: &Question,
    out: &mut Explanation,
) -> Result<()> {
    if let Some(group) = &situation.group {
        origins(&situation, group, out);
    }
    let deployment = unlisted.owners.extract_if(.., |it| it.meta.resource == DEPLOYMENTS).last();
    let (deployment, has_unlisted_source) =
        (deployment.as_deref(), unlisted_source(&situation, &unlisted, out));
    if let Err(error) = judge_rollout(&mut situation, question, out).await {
        out.unknown("NotChecked", format!("Its Deployment's rollout was not checked: {error:#}."));
    }
    for cause in causes::of(&situation) {
        // A ReplicaSet keeps its copy of an annotation that the Deployment has lost.
        let is_gone = cause
            .misplaced
            .zip(deployment)
            .is_some_and(|(key, it)| it.annotations.get(key).is_none());
        if is_gone || (cause.reason == "OwnerKindNotListed" && has_unlisted_source) {
            continue;
        }
        // The user wrote the Deployment, and its ReplicaSet has only a copy of its settings.
        let author = situation.author().filter(|author| author.resource == DEPLOYMENTS);
        let about = named(author.as_ref().unwrap_or(&cause.about));
        report(out, cause.reason, format!("{about}: {}.", cause.message))
            .advise(sentence(&cause.advice));
    }
    if let Some(name) = situation.new_queue() {
        situation.state_of_new_queue = Some(Queues::default().read(question.api(), name).await?);
    }
    let plan = changes(&situation);
    warnings(&plan, out);
    if situation.group.is_none() && plan.changes().next().is_some() {
        let queue = next_queue(&situation).unwrap_or_else(|| DEFAULT_QUEUE.into());
        let refusal =
            refusal(&situation, &queue, Queues::default().read(question.api(), &queue).await?);
        if !refusal.is_empty() {
            warnings(&refusal, out);
            return Ok(());
        }
    }
    let has_not_joined = situation.members.iter().any(|pod| named_group(pod).is_none());
    let may_join = plan.changes().next().is_some() || plan.warning("OwnerUnreadable").is_some();
    if (has_not_joined || situation.group.is_none()) && may_join {
        no_group_yet(subject, question, out).await?;
    }
    Ok(())
}

fn report<'a>(out: &'a mut Explanation, reason: &str, message: String) -> &'a mut Finding {
    if HARMLESS.contains(&reason) {
        out.mistake(reason, message)
    } else {
        out.problem(reason, message)
    }
}

fn origins(situation: &Situation, group: &PodGroup, out: &mut Explanation) {
    let (size, key) = (group.min_member, keys::GROUP_MIN_MEMBER);
    let message = match situation.size_source() {
        Some((owner, _)) if situation.size() == size && situation.asked_size() > size => {
            let (owner, asked) = (written(situation, owner), situation.asked_size());
            format!(
                "The group's size is {size}, though {owner} asks for {asked}, because its workload \
                 creates no more pods than that at once."
            )
        }
        Some((owner, _)) if situation.asked_size() == size => {
            format!("The group's size, {size}, comes from {key} on {}.", written(situation, owner))
        }
        Some((owner, _)) => {
            let (owner, asked) = (written(situation, owner), situation.asked_size());
            format!("The group's size is {size}, though {owner} now asks for {asked}.")
        }
        None if size == 1 => "The group's size is 1, the default.".into(),
        None => format!("The group's size is {size}."),
    };
    out.fact("GroupSize", message);

    let queue = group.queue.as_deref().unwrap_or(DEFAULT_QUEUE);
    let pods = situation.members.iter().map(|pod| (&pod.meta, &pod.annotations));
    let mut sources = pods.chain(situation.sources());
    let asked = sources.find_map(|(meta, pairs)| Some((meta, queue_in(pairs)?)));
    let message = match asked {
        Some((source, asked)) if *asked == queue => {
            let (key, source) = (keys::QUEUE_NAME, written(situation, source));
            format!("The group's queue, {queue}, comes from {key} on {source}.")
        }
        Some((source, asked)) => {
            format!(
                "The group's queue is {queue}, though {} asks for {asked}.",
                written(situation, source)
            )
        }
        None => format!("The group's queue is {queue}."),
    };
    let finding = out.fact("GroupQueue", message);
    if group.pending && asked.is_some_and(|(_, asked)| *asked != queue) {
        finding.advise(if situation.follows_newest_pod() {
            let key = keys::QUEUE_NAME;
            format!(
                "An owner's queue applies only to a new group. To move this group, set {key} in \
                 the pod template."
            )
        } else {
            "This group keeps the queue that it was created with. To move it, edit its spec.queue."
                .into()
        });
    }
}

/// Reports an unlisted owner whose size or queue is ignored, and returns whether there is one.
fn unlisted_source(situation: &Situation, unlisted: &Lineage, out: &mut Explanation) -> bool {
    let group = situation.group.as_deref();
    let size = unlisted.find(keys::GROUP_MIN_MEMBER).filter(|(_, text)| {
        situation.size_source().is_none() && parse_count(text) != group.map(|it| it.min_member)
    });
    let queue = unlisted.find(keys::QUEUE_NAME).filter(|(_, name)| {
        !name.is_empty()
            && next_queue(situation).is_none_or(|next| next == DEFAULT_QUEUE)
            && Some(*name) != group.and_then(|it| it.queue.as_ref())
    });
    let (owner, wish) = match (size, queue) {
        (Some((owner, size)), _) => (owner, format!("a gang of {size}")),
        (None, Some((owner, queue))) => (owner, format!("the queue {queue}")),
        (None, None) => return false,
    };
    // The manager reaches an owner only if the types of the owners below it are listed too.
    let below = unlisted.owners.iter().map(|it| &it.meta).take_while(|it| it.uid != owner.uid);
    let types: Vec<_> = below.chain([owner]).map(|it| it.resource.qualified_name()).collect();
    let (owner, types) = (named(owner), types.join(","));
    let message = format!("{owner} asks for {wish}, which is ignored unless its type is listed.");
    let advice = format!(
        "Add {types} to the manager's --podgroup-owner-kinds, unless it is already there. An \
         existing group will keep its queue, and a running group will also keep its size."
    );
    out.mistake("OwnerKindNotListed", message).advise(advice);
    true
}

/// Checks the Deployment's rollout. Unlike the manager, `explain` reads the Deployment itself, so
/// it can also warn about the next rollout.
async fn judge_rollout(
    situation: &mut Situation,
    question: &Question,
    out: &mut Explanation,
) -> Result<()> {
    let (api, size) = (question.api(), situation.size());
    let set = situation.workload.clone().filter(|set| size > 1 && rollout::is_of_deployment(set));
    let Some((set, owner)) = set.as_ref().and_then(|set| Some((set, set.owner.as_ref()?))) else {
        return Ok(());
    };
    if Rollout::in_question(situation).is_some() {
        let terms = set.pod_selector.split(',').filter(|it| !it.starts_with("pod-template-hash="));
        let (namespace, selector) =
            (Scope::Namespace(situation.id.namespace.clone()), Vec::from_iter(terms).join(","));
        let is_sibling = |other: &Workload| other.owner == set.owner;
        let siblings = api.list_live_where(REPLICA_SETS, &namespace, &selector, is_sibling).await?;
        situation.rollout =
            Rollout::of(situation, &Vec::from_iter(siblings.into_iter().map(Arc::new)));
    }
    let deployment: Value =
        match api.get(&DEPLOYMENTS.object_path(&situation.id.key_of(owner))).await {
            // An unreadable Deployment was already reported when the owners were read.
            Err(error) if matches!(error.code(), Some(403 | 404)) => return Ok(()),
            json => serde_json::from_slice(&json?)?,
        };
    match rollout::limits(&deployment).filter(|(surge, gone)| surge + gone < size.into()) {
        Some((surge, gone)) => {
            let figures = format!(
                "Deployment {} has a maxSurge of {surge} and a maxUnavailable of {gone} pods",
                owner.name
            );
            if situation.rollout == Rollout::Stalled {
                out.fact("RolloutLimits", format!("{figures}."));
            } else if situation.rollout != Rollout::Superseded {
                let message =
                    format!("{figures}, so a rollout would stop short of the gang of {size}.");
                out.fact("RolloutLimits", message).advise(sentence(&rollout::advice(size)));
            }
        }
        None if situation.rollout == Rollout::Stalled => situation.rollout = Rollout::Short,
        None => {}
    }
    Ok(())
}

fn warnings(plan: &Plan, out: &mut Explanation) {
    for warning in plan.warnings() {
        let queue_name = keys::QUEUE_NAME;
        let advice = match warning.reason {
            "QueueMissing" => format!("Create the queue, or correct {queue_name}."),
            "QueueNotOpen" => format!("Open the queue, or name another in {queue_name}."),
            "QueueNameTooLong" => format!("Correct {queue_name}."),
            "InvalidNetworkTopology" => "Correct the annotation in the pod template.".into(),
            "TopologyLimitIgnored" => "Give the owner's first pod the same limit.".into(),
            "OwnerMissing" => "Delete the pod, or remove its owner reference.".into(),
            // The user of `explain` lacks the permission, and that was already reported.
            "OwnerUnreadable" => continue,
            _ => "Correct the setting.".into(),
        };
        let (kind, name) = (warning.resource.kind, &warning.key.name);
        report(out, warning.reason, format!("{kind} {name}: {}.", warning.message)).advise(advice);
    }
}

async fn no_group_yet(subject: &str, question: &Question, out: &mut Explanation) -> Result<()> {
    let reported = question.reported_by("podgroup").await;
    let mut all = reported.iter().flatten();
    match all.find(|it| {
        ["WriteRefused", "OwnerUnreadable", "QueueMissing", "QueueNotOpen"].contains(&&*it.reason)
    }) {
        Some(last) => {
            let words = last.message.trim_end_matches('.');
            let message = format!(
                "{subject} is in no PodGroup. At {} the manager reported: {words}.",
                last.at
            );
            out.problem("NoGroup", message);
        }
        None => {
            let message = format!("{subject} is in no PodGroup yet.");
            out.problem("NoGroup", message).advise(
                "If this lasts, check that a manager runs podgroup without --dry-run, and read its \
                 /readyz?verbose.",
            );
        }
    }
    reported.map(drop)
}

/// Explains a pod of another scheduler, but only if it or an owner has a Volcano annotation.
///
/// Most such pods have nothing to do with Volcano, so an unreadable owner is not reported.
pub(super) async fn of_other_scheduler(
    pod: Arc<Pod>,
    subject: &str,
    question: &Question,
    out: &mut Explanation,
) -> Result<()> {
    if !pod.is_live() {
        return Ok(());
    }
    let (api, id) = (question.api(), GroupId::home_of(&pod));
    let mut situation = Situation::new(id.clone(), None, vec![pod.clone()]);
    if let Some(owner) = &pod.owner {
        situation.workload = live::workload(&id, owner, api).await.unwrap_or_default();
    }
    situation.lineage = Lineage::read(&situation, &OwnerKinds::all(), None, api).await;
    let found = [(&pod.meta, &pod.annotations)].into_iter().chain(situation.sources()).find_map(
        |(meta, pairs)| Some((meta, GANG_KEYS.into_iter().find(|key| pairs.get(key).is_some())?)),
    );
    let Some((source, key)) = found else { return Ok(()) };
    let groups = POD_GROUPS.resource;
    if api
        .discover(groups.group, groups.plural)
        .await
        .context("cannot look for PodGroups")?
        .is_some()
    {
        scheduler_not_listed(
            &pod,
            subject,
            &format!("{key} on {}", written(&situation, source)),
            out,
        );
    }
    Ok(())
}

pub(super) fn scheduler_not_listed(pod: &Pod, subject: &str, setting: &str, out: &mut Explanation) {
    let message = format!(
        "{subject} has the scheduler {}, which is not in --scheduler-name, so {setting} has no effect.",
        pod.scheduler_name
    );
    out.mistake("SchedulerNotListed", message).advise(
        "Set spec.schedulerName: volcano in the pod template. If the pod's scheduler is Volcano \
         under another name, add that name to --scheduler-name instead.",
    );
}

/// Returns the kind and name of `source`, or of its Deployment if it is a Deployment's ReplicaSet.
fn written(situation: &Situation, source: &Meta) -> String {
    let set = situation
        .workload
        .as_ref()
        .filter(|it| it.meta == *source && rollout::is_of_deployment(it));
    match set.and_then(|set| set.owner.as_ref()) {
        Some(owner) => format!("{} {}", owner.kind, owner.name),
        None => named(source),
    }
}

fn named(object: &Meta) -> String {
    format!("{} {}", object.resource.kind, object.name())
}

fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters
        .next()
        .map(|first| first.to_ascii_uppercase())
        .into_iter()
        .chain(letters)
        .chain(['.'])
        .collect()
}
