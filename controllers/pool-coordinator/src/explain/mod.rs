//! What `explain` says of a node that is cut off, and of its pods.

mod evidence;
mod protection;

use anyhow::{Context, Result};
use controllers_framework::{Explanation, Plan, Question};
use jiff::{SignedDuration, Timestamp};
use shared_informers::{
    ObjectKey,
    records::{Node, Pod, PodReadiness, Readiness},
};

use self::{
    evidence::{Evidence, has_eviction_webhook},
    protection::Outage,
};
use crate::{
    Flags,
    autonomy::{Autonomy, pool_of, warn_of_node, warn_of_pod},
    delegation::UNSCHEDULABLE,
    eviction::is_outage,
    kinds::{NODES, PODS_WITH_READINESS},
    tolerations,
};

/// Adds this controller's findings about a pod or a Node to `answer`.
///
/// For a pod on a node that is cut off, they say whether the pod is protected, by what, and until
/// when. For such a Node, they say whether its pool is down. Invalid autonomy annotations are
/// reported too. Nothing is added for an object of any other type.
///
/// # Errors
///
/// Fails if the object cannot be decoded, or if the Nodes or Leases that the answer depends on
/// cannot be read.
pub async fn explain(flags: Flags, question: &Question, answer: &mut Explanation) -> Result<()> {
    if let Some(pod) = question.about(PODS_WITH_READINESS)? {
        of_pod(&pod, &flags, question, answer).await?;
    }
    if let Some(node) = question.about(NODES)? {
        of_node(&node, &flags, question, answer).await?;
    }
    Ok(())
}

async fn of_pod(
    pod: &Pod,
    flags: &Flags,
    question: &Question,
    answer: &mut Explanation,
) -> Result<()> {
    let (api, now) = (question.api(), question.now());
    let node = match pod.node_name.clone().filter(|_| !pod.finished) {
        None => None,
        Some(name) => match api.read_live(NODES, &ObjectKey::cluster(name)).await {
            // Many users may not read Nodes. A Ready pod cannot be on a silent node, because
            // Kubernetes would have marked it as not ready, so the error does not matter.
            Err(_) if pod.readiness == Some(PodReadiness::Ready) => None,
            node => node.context("cannot read its Node")?,
        },
    };
    let mut mistakes = Plan::default();
    warn_of_pod(pod, node.as_ref(), &mut mistakes);
    node.iter().for_each(|node| warn_of_node(node, &mut mistakes));
    add_mistakes(&mistakes, answer);
    let Some(node) = node else { return Ok(()) };

    let name = node.meta.name();
    if !is_cut_off(&node) {
        if node.has_taint(UNSCHEDULABLE)
            && Evidence::of_node(&node, flags, question).await?.is_delegated(name)
        {
            let message = format!(
                "Its node {name} is cut off, but a peer renews its Lease. No pod is evicted for as \
                 long as that goes on."
            );
            answer.fact("HeartbeatDelegated", message);
        }
        return Ok(());
    }
    let state = if node.readiness == Readiness::Unknown { "unreachable" } else { "not Ready" };
    let message = match node.readiness_since.filter(|_| node.readiness != Readiness::Ready) {
        Some(since) => format!("Its node {name} has been {state} for {:#}.", between(since, now)),
        None => format!("Its node {name} has a not-ready or unreachable taint."),
    };
    answer.problem("NodeCutOff", message);
    if pod.meta.terminating {
        let message = "It is being deleted, and stays until its kubelet confirms that it stopped.";
        answer.problem("PodTerminating", message).advise(format!(
            "Only if the machine is really off, run `kubectl taint node {name} \
             node.kubernetes.io/out-of-service:NoExecute` to force the deletion of its pods."
        ));
        return Ok(());
    }

    let mut outage = Outage::new(pod, &node, now);
    if outage.rests_on_liveness() {
        outage.evidence = Some(Evidence::of_pool(&node, flags, question).await?);
    }
    let has_webhook =
        if outage.rests_on_the_webhook() { Some(has_eviction_webhook(api).await) } else { None };
    outage.explain(has_webhook, answer);
    let edit = Autonomy::of_pod(pod, Some(&node)).and_then(|it| tolerations::edit(pod, it));
    if edit.is_some_and(|edit| edit.shortens) {
        let message = "Its autonomy has ended or was shortened, but it still has the longer \
                       tolerations. Once pool-coordinator shortens them, it is evicted sooner.";
        answer.problem("AutonomyEnded", message);
    }
    Ok(())
}

async fn of_node(
    node: &Node,
    flags: &Flags,
    question: &Question,
    answer: &mut Explanation,
) -> Result<()> {
    let mut mistakes = Plan::default();
    warn_of_node(node, &mut mistakes);
    add_mistakes(&mistakes, answer);
    if !is_cut_off(node) && !node.has_taint(UNSCHEDULABLE) {
        return Ok(());
    }
    match Autonomy::of_node(node) {
        Autonomy::Unlimited => {
            _ = answer.fact("Autonomous", "It is autonomous without a time limit.")
        }
        Autonomy::For(duration) => {
            let duration = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
            answer.fact(
                "Autonomous",
                format!("It is autonomous for the first {duration:#} of an outage."),
            );
        }
        Autonomy::Off | Autonomy::Unreadable => {}
    }
    if pool_of(node).is_none() && !node.has_taint(UNSCHEDULABLE) {
        return Ok(());
    }
    let evidence = Evidence::of_pool(node, flags, question).await?;
    if evidence.is_delegated(node.meta.name()) {
        let message = "It is cut off, and a peer renews its Lease. It keeps its pods for as long \
                       as that goes on, and should get no new pods.";
        answer.problem("HeartbeatDelegated", message).advise("Check its link to the API server.");
    }
    let Some(pool) = pool_of(node) else { return Ok(()) };
    let (alive, size) = (evidence.not_silent(), evidence.size());
    let figures = format!("{alive} of its {size} nodes are alive");
    if evidence.is_too_few(alive) {
        let message = format!("Its pool {pool} appears to have lost its link: {figures}.");
        answer.problem("PoolDown", message).advise("Check the link of that site.");
    } else {
        answer.fact("PoolUp", format!("Its pool {pool} has a link: {figures}."));
    }
    Ok(())
}

/// Kubernetes adds and removes an outage's taints a while after the node's condition changes.
fn is_cut_off(node: &Node) -> bool {
    matches!(node.readiness, Readiness::NotReady | Readiness::Unknown)
        || node.taints.iter().any(|taint| is_outage(taint) && taint.effect == "NoExecute")
}

fn add_mistakes(plan: &Plan, answer: &mut Explanation) {
    for warning in plan.warnings() {
        let (kind, name) = (warning.resource.kind, &warning.key.name);
        answer.mistake(warning.reason, format!("{kind} {name}: {}.", warning.message));
    }
}

/// Returns the time from `from` to `to` in whole seconds, or zero if `to` is not later.
fn between(from: Timestamp, to: Timestamp) -> SignedDuration {
    SignedDuration::from_secs(to.duration_since(from).as_secs().max(0))
}
