//! What `explain` says of a pod's or a Job's group, and of a PodGroup.

mod group;
mod settings;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use controllers_framework::{Explanation, Question};
use serde_json::Value;
use shared_informers::{
    ObjectKey, Scope,
    records::{Pod, PodGroup, Workload},
};

use super::{
    Flags,
    lineage::{Gap, Lineage, is_passed_through},
    live,
    membership::{GroupId, Schedulers, is_volcanos, named_group},
    owner_kinds::{OwnerKinds, TypeName},
    situation::{JobSet, Situation},
    stores::job_set_of,
};
use crate::kinds::{DEPLOYMENTS, JOBS, POD_GROUPS, PODS, keys};

const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// Adds this controller's findings about a pod, a `batch/v1` Job or a PodGroup to `out`.
///
/// The findings say which group a pod is in, where the group's size and queue come from, and what
/// keeps the gang from starting. Nothing is added for an object of any other type.
///
/// # Errors
///
/// Fails if an object that the answer depends on cannot be read or decoded, or if
/// `--podgroup-owner-kinds` is invalid.
pub async fn explain(flags: Flags, question: &Question, out: &mut Explanation) -> Result<()> {
    if let Some(pod) = question.about(PODS.without_limits())? {
        of_pod(&flags, Arc::new(pod), "It", question, out).await
    } else if let Some(job) = question.about(JOBS)? {
        of_job(&flags, &job, question, out).await
    } else if let Some(group) = question.about(POD_GROUPS)? {
        group::explain(&group, question, out).await
    } else {
        Ok(())
    }
}

/// Explains a Job through its pod that has made the least progress.
async fn of_job(
    flags: &Flags,
    job: &Workload,
    question: &Question,
    out: &mut Explanation,
) -> Result<()> {
    let object: Value = serde_json::from_slice(question.json())?;
    let template = &object["spec"]["template"];
    let mut annotations = template["metadata"]["annotations"].as_object().into_iter().flatten();
    let is_plain = template["spec"]["schedulerName"] == DEFAULT_SCHEDULER
        && !Schedulers::new(&flags.scheduler_name).names().contains(&DEFAULT_SCHEDULER.into())
        && job.annotations.iter().next().is_none()
        && !annotations.any(|(key, _)| settings::GANG_KEYS.contains(&key.as_str()));
    if is_plain || job.finished {
        return Ok(());
    }
    let id = GroupId::owned_by(&job.meta);
    let (namespace, kind) = (Scope::Namespace(id.namespace.clone()), PODS.without_limits());
    let is_own = |pod: &Pod| pod.is_live() && id.is_home_of(pod);
    let pods = question.api().list_live_where(kind, &namespace, &job.pod_selector, is_own).await;
    let pods = pods.context("cannot list its pods")?.into_iter();
    match pods.min_by_key(|pod| (named_group(pod).is_some(), pod.node_name.is_some())) {
        Some(pod) => {
            let subject = format!("Its pod {}", pod.meta.name());
            of_pod(flags, Arc::new(pod), &subject, question, out).await
        }
        None => {
            out.see_also(POD_GROUPS.resource, id.key());
            Ok(())
        }
    }
}

async fn of_pod(
    flags: &Flags,
    pod: Arc<Pod>,
    subject: &str,
    question: &Question,
    out: &mut Explanation,
) -> Result<()> {
    let (api, home) = (question.api(), GroupId::home_of(&pod));
    let is_listed = Schedulers::new(&flags.scheduler_name).place(&pod);
    // A pod that names one of the manager's groups shows that the manager lists its scheduler.
    let is_foreign = !is_listed && !home.is_named_by(&pod);
    if named_group(&pod).is_none() && (is_foreign || !pod.is_live()) {
        return settings::of_other_scheduler(pod, subject, question, out).await;
    }
    let name = named_group(&pod).cloned().unwrap_or_else(|| home.key().name);
    let key = ObjectKey::new(home.namespace.clone(), name.clone());
    // A GET would answer 404 both for a missing group and for a missing CRD.
    let group = match api.list_live(POD_GROUPS, &Scope::Object(key.clone()), "").await {
        Err(error) if error.code() == Some(404) => {
            if is_listed && pod.is_live() && pod.node_name.is_none() {
                let message =
                    format!("{subject} is for Volcano, but the PodGroup CRD is not installed.");
                out.problem("CrdMissing", message)
                    .advise("Install Volcano, or name another scheduler.");
            }
            return Ok(());
        }
        found => found.with_context(|| format!("cannot read PodGroup {name}"))?.pop().map(Arc::new),
    };
    out.see_also(POD_GROUPS.resource, key);
    let may_be_ours = !is_volcanos(&pod) && GroupId::parse(&home.namespace, &name).is_some();
    if named_group(&pod).is_some() {
        membership(&pod, subject, group.as_deref(), out);
        if is_foreign && pod.scheduler_name == DEFAULT_SCHEDULER && pod.is_live() {
            settings::scheduler_not_listed(&pod, subject, keys::GROUP_NAME, out);
            return Ok(());
        }
    }
    if !may_be_ours || !pod.is_live() {
        return Ok(());
    }

    let mut situation = Situation::new(home.clone(), group, vec![pod.clone()]);
    (situation.inherit, situation.waited) = (flags.inherit_owner_annotations, Duration::MAX);
    if let Some(owner) = &pod.owner {
        let workload = live::workload(&home, owner, api).await;
        situation.workload =
            workload.with_context(|| format!("cannot read {} {}", owner.kind, owner.name))?;
    }
    if let Some(visited) = GroupId::visited_by(&pod) {
        let set = situation.workload.as_deref().and_then(job_set_of);
        let Some(owner) = set.filter(|set| set.uid == visited.uid).cloned() else { return Ok(()) };
        let has_group = situation.group.is_some();
        let jobs = Vec::from_iter(situation.workload.take());
        situation.job_set =
            Some(JobSet { owner, has_group, is_split: false, was_split: false, jobs });
        situation.has_bound_pod = visited.is_started_by(&pod);
        situation.id = visited;
    }
    let unlisted = read_owners(flags, &mut situation, question, out).await?;
    settings::explain(situation, unlisted, subject, question, out).await
}

fn membership(pod: &Pod, subject: &str, group: Option<&PodGroup>, out: &mut Explanation) {
    let Some(name) = named_group(pod) else { return };
    if group.is_some() {
        out.fact("InGroup", format!("{subject} is in the PodGroup {name}."));
        return;
    }
    let message = format!("{subject} names the PodGroup {name}, which does not exist.");
    if !pod.is_live() || pod.node_name.is_some() {
        out.fact("GroupMissing", message);
    } else if GroupId::home_of(pod).is_named_by(pod) {
        out.problem("GroupMissing", message);
    } else {
        let advice = format!(
            "Create that PodGroup, or check the operator that should create it. Otherwise correct \
             {} in the pod template, or remove it so that the manager creates a group.",
            keys::GROUP_NAME
        );
        out.problem("GroupMissing", message).advise(advice);
    }
}

/// Puts the owners that the manager reads into `situation`, and returns the owners above them.
///
/// The user may not have passed `--podgroup-owner-kinds` to `explain`, so the owner in the group's
/// `inherited-from` annotation also counts as listed.
async fn read_owners(
    flags: &Flags,
    situation: &mut Situation,
    question: &Question,
    out: &mut Explanation,
) -> Result<Lineage> {
    if !situation.inherit {
        return Ok(Lineage::default());
    }
    let listed = TypeName::parse_all(&flags.podgroup_owner_kinds)?;
    let Lineage { mut owners, gap } =
        Lineage::read(situation, &OwnerKinds::all(), None, question.api()).await;
    let mark = situation.group.as_ref().and_then(|it| it.annotations.get(keys::INHERITED_FROM));
    let marked = owners.iter().position(|it| mark.is_some_and(|mark| **mark == it.reference()));
    let named = owners.iter().take_while(|it| listed.iter().any(|name| name.is(it.meta.resource)));
    let above = owners.split_off(named.count().max(marked.map_or(0, |place| place + 1)));
    let gap = match gap {
        Some(Gap::Unreadable(owner, error)) => {
            let message = format!("Cannot read its owner, {} {}: {error}.", owner.kind, owner.name);
            // A Deployment is not needed, because its ReplicaSet has a copy of its annotations.
            let is_needed = !owner.is(DEPLOYMENTS);
            out.unknown("OwnerUnreadable", message);
            is_needed.then_some(Gap::Unreadable(owner, error))
        }
        Some(Gap::Missing(owner)) if above.is_empty() => {
            let is_read = (!listed.is_empty() && is_passed_through(&owner))
                || OwnerKinds::new(listed).type_of(&owner, question.api()).await?.is_some();
            is_read.then_some(Gap::Missing(owner))
        }
        _ => None,
    };
    situation.lineage = Lineage { owners, gap };
    Ok(Lineage { owners: above, gap: None })
}
