//! Explains problems with the queue of a PodGroup, or of a Volcano Job that has no PodGroup yet.

use std::{
    collections::{HashMap, HashSet},
    iter::successors,
};

use anyhow::{Context, Result};
use controllers_framework::{
    Explanation, Question,
    input::names::{is_dns_subdomain, is_label_value},
};
use shared_informers::{
    Api, Fields, Kind, ObjectKey, Quantity, Scope, Text,
    records::{self, Pod, least_requests_by_task, requests},
};

use super::{
    plan::parent_of,
    room::{BUDGETS, Budget, GANGS, Gang, Limit},
};
use crate::{
    Flags,
    api::{GroupPhase, JOBS, Queue, QueueState},
    job::{JOB_NAME, TASK_NAME, explain::lacks_group},
};

/// Qualifies findings about parent and child queues. The scheduler ignores the hierarchy by
/// default, and `explain` does not read its configuration.
const IF_HIERARCHICAL: &str = "if the scheduler's capacity plugin has enableHierarchy";

const GROUP_NAME: &str = "scheduling.k8s.io/group-name";
const PODS: Kind<Pod> =
    records::PODS.keeping(Fields::NONE.annotations(&[GROUP_NAME, TASK_NAME]).costly(&[Pod::USAGE]));

/// Adds to `answer` whether a queue is missing, closed, too small or full.
///
/// `question` may be about a PodGroup, a Volcano Job that has no PodGroup yet, or an unscheduled
/// pod in a running PodGroup. This does nothing for other objects.
///
/// # Errors
///
/// Returns an error if the object cannot be decoded, or if the queues, PodGroups or pods that the
/// answer depends on cannot be read.
pub async fn explain_queue(_: Flags, question: &Question, answer: &mut Explanation) -> Result<()> {
    let api = question.api();
    let gang = match question.about(PODS)? {
        Some(pod) => latecomer(&pod, api).await,
        None => question.about(GANGS)?.filter(|gang| gang.phase != GroupPhase::Completed),
    };
    let (name, other_queue) = match (&gang, question.about(JOBS)?) {
        (Some(gang), _) => (gang.queue.clone(), how_to_move(gang)),
        (_, Some(job)) if lacks_group(&job, api).await.context("cannot read its PodGroup")? => {
            (job.spec.queue.clone(), ANOTHER_FOR_A_JOB)
        }
        _ => return Ok(()),
    };
    let is_running = gang.as_ref().is_some_and(|gang| gang.phase == GroupPhase::Running);
    // Only a list shows a queue's children, and distinguishes a missing queue from a missing CRD.
    let queues = match api.list_live(BUDGETS, &Scope::All, "").await {
        Err(error) if error.code() == Some(404) => return Ok(()),
        // Many users lack permission to list queues, and a running group does not depend on its
        // queue.
        Err(_) if is_running => return Ok(()),
        queues => queues.context("cannot list the queues")?,
    };
    let tree = Tree(queues.into_iter().map(|it| (it.queue.meta.name().clone(), it)).collect());

    match (tree.obstacle(&name, other_queue), gang) {
        (Some((reason, message, _)), _) if is_running => {
            answer.fact(reason, format!("{message} The pods that run are not affected."));
        }
        (Some((reason, message, advice)), _) => answer.problem(reason, message).advise(advice),
        (None, Some(mut gang)) if !is_running => {
            count_pods_of_job(&mut gang, api).await?;
            if tree.has_room(&gang, api, answer).await? && !gang.is_one_pod {
                answer.fact("QueueOpen", format!("Its queue {name} is open."));
            }
        }
        (None, _) => _ = answer.fact("QueueOpen", format!("Its queue {name} is open.")),
    }
    Ok(())
}

/// Returns a gang of one for an unscheduled pod in a running group. Such a pod must fit into the
/// queue by itself.
async fn latecomer(pod: &Pod, api: &Api) -> Option<Gang> {
    let name = pod.annotations.get(GROUP_NAME).filter(|name| is_dns_subdomain(name))?;
    if !pod.is_live() || pod.node_name.is_some() {
        return None;
    }
    // A read error is ignored here, because the explanation of the group reports it.
    let group = api
        .read_live(GANGS, &ObjectKey::new(pod.meta.key.namespace.clone(), name.clone()))
        .await
        .ok()??;
    (group.phase == GroupPhase::Running).then(|| Gang {
        phase: GroupPhase::Inqueue,
        needs: requests(&pod.usage),
        has_started: false,
        is_one_pod: true,
        ..group
    })
}

/// Raises the gang's needs to what the Job's pods request. A Job's `minResources` omits resources
/// that its templates list only as limits, which is common for GPUs.
async fn count_pods_of_job(gang: &mut Gang, api: &Api) -> Result<()> {
    let is_admitted = gang.phase == GroupPhase::Inqueue && !gang.is_one_pod;
    let job = gang.owner.as_ref().filter(|it| it.is(JOBS.resource) && is_label_value(&it.name));
    let Some(job) = job.filter(|_| is_admitted) else { return Ok(()) };
    let (namespace, selector) =
        (Scope::Namespace(gang.meta.key.namespace.clone()), format!("{JOB_NAME}={}", job.name));
    let pods = api.list_live_where(PODS, &namespace, &selector, Pod::is_live).await;
    let (pods, floor) = (pods.context("cannot list its Job's pods")?, gang.needs.clone());
    gang.needs = least_requests_by_task(&pods, TASK_NAME, &gang.task_minimums, gang.size, floor);
    Ok(())
}

/// Advice for moving a Job to another queue. Volcano rejects edits to a Job's `spec.queue`.
const ANOTHER_FOR_A_JOB: &str = "create the Job again with another spec.queue";

fn how_to_move(gang: &Gang) -> &'static str {
    match &gang.owner {
        Some(owner) if owner.is(JOBS.resource) => ANOTHER_FOR_A_JOB,
        Some(owner) if gang.meta.name().strip_prefix("podgroup-") == Some(&owner.uid) => {
            "name another queue in the pod template's annotation scheduling.volcano.sh/queue-name"
        }
        _ => "name another queue in the PodGroup's spec.queue",
    }
}

/// All queues, by name.
struct Tree(HashMap<Text, Budget>);

impl Tree {
    /// Returns a queue followed by its ancestors. It stops at a cycle, which only admission
    /// prevents.
    fn lineage(&self, name: &str) -> Vec<&Budget> {
        let all = successors(self.0.get(name), |it| self.0.get(&parent_of(&it.queue)?.name));
        let mut seen = HashSet::new();
        all.take_while(|it| seen.insert(it.queue.meta.name())).collect()
    }

    /// Returns a reason, a message and advice if the queue accepts no gang of any size.
    fn obstacle(&self, name: &Text, other_queue: &str) -> Option<(&'static str, String, String)> {
        let lineage = self.lineage(name);
        let Some(Budget { queue, .. }) = lineage.first() else {
            let message = format!("Its queue {name} does not exist.");
            return Some((
                "QueueMissing",
                message,
                format!("Create that queue, or {other_queue}."),
            ));
        };
        if let Some(state) = queue.state.filter(|_| queue.is_closed_or_closing()) {
            let closed = lineage.iter().map(|it| &it.queue);
            let closed = Vec::from_iter(closed.take_while(|it| it.is_closed_or_closing()));
            return Some(closure(queue, state, &closed, other_queue));
        }
        if queue.state != Some(QueueState::Open) {
            let message =
                format!("Its queue {name} is not Open, as its status has no known state.");
            let advice = "Check that a queue controller is running. To start this manager's queue \
                          controller, pass --controllers=volcano.";
            return Some(("QueueNotOpen", message, advice.into()));
        }
        let is_child = |it: &&Budget| parent_of(&it.queue).is_some_and(|key| key.name == *name);
        let child = self.0.values().filter(is_child).map(|it| it.queue.meta.name()).min()?;
        let message = format!(
            "Its queue {name} has child queues, such as {child}. Only a leaf queue gets pods \
             placed, {IF_HIERARCHICAL}."
        );
        Some((
            "QueueNotLeaf",
            message,
            format!("Choose a queue that has no children: {other_queue}."),
        ))
    }

    /// Returns whether an open queue has room for a waiting gang. If not, adds a finding to
    /// `answer`.
    async fn has_room(&self, gang: &Gang, api: &Api, answer: &mut Explanation) -> Result<bool> {
        let lineage = self.lineage(&gang.queue);
        let limits = lineage.iter().flat_map(|it| it.limits(gang).map(|limit| (&it.queue, limit)));
        let limits = Vec::from_iter(limits);
        if let Some((queue, limit)) = limits.iter().find(|(_, limit)| limit.never_fits()) {
            let (Limit { resource, needed, .. }, name) = (limit, queue.meta.name());
            let message = shortage(gang, queue, limit, ", so it never fits");
            answer.problem("QueueTooSmall", message).advise(format!(
                "Raise {resource} in spec.capability of the queue {name} to at least {needed}, or \
                 use a smaller gang or another queue."
            ));
            return Ok(false);
        }

        let mut admitted = Vec::new();
        let is_full_anyway = limits.iter().any(|(_, limit)| limit.is_full(Quantity::default()));
        // The scheduler reserves the minimums of other groups only when it decides on admission.
        if matches!(gang.phase, GroupPhase::New | GroupPhase::Pending)
            && !(limits.is_empty() || is_full_anyway || gang.has_started)
        {
            let is_admitted = |it: &Gang| it.phase == GroupPhase::Inqueue && !it.has_started;
            let groups = api.list_live_where(GANGS, &Scope::All, "", is_admitted).await;
            admitted = groups.context("cannot list the other PodGroups of its open queue")?;
        }
        for (queue, limit) in limits.iter().filter(|_| !gang.has_started) {
            let is_within = |other: &&Gang| {
                self.lineage(&other.queue).iter().any(|it| it.queue.meta == queue.meta)
            };
            let amounts = admitted.iter().filter(is_within).map(|it| it.needs.get(limit.resource));
            let reserved = amounts.flatten().copied().fold(Quantity::default(), Quantity::plus);
            if !limit.is_full(reserved) {
                continue;
            }
            let mut usage = format!(" with {} allocated", limit.allocated);
            if !reserved.is_zero() {
                usage += &format!(" and {reserved} set aside for admitted groups");
            }
            let message = shortage(gang, queue, limit, &format!("{usage}, so it does not fit now"));
            answer.problem("QueueFull", message).advise(format!(
                "Wait for other workloads to end, or raise {} in spec.capability of the queue {}.",
                limit.resource,
                queue.meta.name()
            ));
            return Ok(false);
        }
        Ok(true)
    }
}

/// Builds the finding for a closed queue. `closed` is that queue and its closed ancestors, which
/// must be opened from the top down.
fn closure(
    queue: &Queue,
    state: QueueState,
    closed: &[&Queue],
    other_queue: &str,
) -> (&'static str, String, String) {
    let (name, top) = (queue.meta.name(), closed.last().unwrap_or(&queue).meta.name());
    let joint = if queue.is_closed_by_parent { "because" } else { "and" };
    let above = (top != name).then(|| format!(", {joint} {top} above it is closed"));
    let message = format!("Its queue {name} is {state:?}{}.", above.unwrap_or_default());
    let by_hand = closed.iter().rev().filter(|it| it.meta.name() == top || !it.is_closed_by_parent);
    let open =
        |it: &&Queue| format!("`vcctl queue operate --action open --name {}`", it.meta.name());
    let commands = Vec::from_iter(by_hand.map(open)).join(" and then ");
    ("QueueClosed", message, format!("Run {commands}, or {other_queue}."))
}

fn shortage(gang: &Gang, queue: &Queue, limit: &Limit<'_>, outcome: &str) -> String {
    let (Limit { resource, needed, capability, .. }, name) = (limit, queue.meta.name());
    let subject = if gang.is_one_pod { "This pod" } else { "The gang" };
    let figures = format!(
        "{subject} needs {needed} {resource}, and the queue {name} has a capability of \
         {capability}{outcome}."
    );
    if *name == gang.queue {
        return figures;
    }
    format!("{figures} That limits its queue {} too, {IF_HIERARCHICAL}.", gang.queue)
}
