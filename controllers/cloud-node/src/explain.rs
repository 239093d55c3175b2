//! The findings of the `explain` command for a Node that is uninitialized, or is down and not
//! deleted.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use controllers_framework::{Explanation, Plan, Question};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use shared_informers::{
    Api,
    records::{Node, Readiness},
};

use crate::{
    Cloud, Flags, FlagsWith, ProviderFactory, UNINITIALIZED,
    account::{self, Doubt},
    claims::Unclaimed,
    initialize::CloudNode,
    kinds::NODES,
    lifecycle::Lifecycle,
    lifecycle_plan::{Action, SHUTDOWN, decide},
    node_plan,
    provider::{Lookup, Provider, Purpose},
};

/// The account check looks up every Node, so it is skipped in larger clusters. On AWS, this many
/// Nodes fit in one call.
const MOST_NODES_TO_CHECK: usize = 200;
const ASK_THE_PROVIDER: &str = "If the manager runs with --cloud-provider, pass the same provider \
                                flags to this command, so that it can look up the instance.";

/// Adds findings to `answer` that say why a Node is uninitialized, or is down and not deleted.
///
/// It adds nothing if the question is not about a Node. The provider is asked only if the flags
/// include `--cloud-provider`, and a failure of the provider becomes a finding, not an error.
pub async fn explain(flags: Flags, question: &Question, answer: &mut Explanation) -> Result<()> {
    explain_with(flags, question, answer).await
}

/// Explains a Node as [`explain`](fn@explain) does, but also accepts the providers of the factory
/// `P`. Use it together with [`build_with`](crate::build_with).
pub async fn explain_with<P: ProviderFactory>(
    flags: FlagsWith<P>,
    question: &Question,
    answer: &mut Explanation,
) -> Result<()> {
    let Some(node) = question.about(NODES)? else { return Ok(()) };
    if node.meta.terminating {
        let object: Value = serde_json::from_slice(question.json())?;
        let finalizers = &object["metadata"]["finalizers"];
        let message = format!("It is being deleted, and waits for the finalizers {finalizers}.");
        answer
            .problem("NodeDeleted", message)
            .advise("Check the controllers that are responsible for those finalizers.");
        return Ok(());
    }
    let is_new = node.has_taint(UNINITIALIZED);
    let is_down = node.readiness != Readiness::Ready;
    if !is_new && !is_down {
        if let Some(id) = &node.provider_id {
            answer.fact("Initialized", format!("It is Ready, and has the providerID {id}."));
        }
        return Ok(());
    }

    let cloud = async {
        let Some(cloud) = Cloud::of(flags)? else { return anyhow::Ok(None) };
        cloud.provider.initialize_for_explain(question.api()).await?;
        Ok(Some(cloud))
    };
    let (cloud, hint) = match cloud.await {
        Ok(cloud) => (cloud, Some(ASK_THE_PROVIDER)),
        Err(error) => {
            answer.unknown("ProviderFailed", format!("The provider cannot be asked: {error:#}."));
            (None, None)
        }
    };
    let mut inquiry = Inquiry { node: &node, question, answer, hint };
    if is_new {
        inquiry.uninitialized(cloud.as_ref()).await;
    }
    if is_down {
        inquiry.down(cloud.as_ref()).await;
    }
    Ok(())
}

struct Inquiry<'a> {
    node: &'a Node,
    question: &'a Question,
    answer: &'a mut Explanation,
    /// The advice to pass the provider's flags. It is `None` once it has been shown, or if the
    /// provider failed to start.
    hint: Option<&'static str>,
}

impl Inquiry<'_> {
    async fn uninitialized(&mut self, cloud: Option<&Cloud>) {
        let node = self.node;
        let taint = format!("It still has the taint {UNINITIALIZED}");
        let Some(Cloud { provider, rules, .. }) = cloud else {
            self.answer.problem("Uninitialized", format!("{taint}."));
            if self.reports(CloudNode::NAME, None).await == Some(0) {
                let message = "This manager has recorded no Warning for the Node.";
                self.answer.fact("NoReport", message).advise(
                    "Check that cloud-node or another cloud controller is running. If the cluster \
                     should not have one, start the kubelet without --cloud-provider=external and \
                     register the Node again.",
                );
            }
            return self.not_asked();
        };
        let unclaimed = Unclaimed { provider: &**provider, api: self.question.api() };
        let Some(lookup) = self.look_up(&unclaimed, Purpose::Initialize).await else {
            self.answer.problem("Uninitialized", format!("{taint}."));
            self.reports(CloudNode::NAME, None).await;
            return;
        };
        let verdict = lookup.instance().and_then(|instance| {
            node_plan::initialize(node, instance, *rules).map(|_| &instance.provider_id)
        });
        match verdict {
            Ok(id) => {
                let message = format!("{taint}, though the provider finds its instance {id}.");
                self.answer.problem("Uninitialized", message).advise(
                    "If the taint stays for more than a minute, check that cloud-node is running \
                     with the same flags as this command.",
                );
                self.reports(CloudNode::NAME, None).await;
            }
            Err(obstacle) => {
                let advice = match lookup {
                    Lookup::Running(_) | Lookup::Stopped(_) => {
                        "Correct the kubelet's --node-ip, or the instance's addresses."
                    }
                    Lookup::Terminated => "Delete the Node.",
                    _ => "Make the Node's name or providerID match one instance of the provider.",
                };
                let message = format!("{taint}: {}.", obstacle.trim_end_matches('.'));
                self.answer.problem("NotInitialized", message).advise(advice);
                let (mut plan, listed) = (Plan::default(), provider.id_for_name(node.meta.name()));
                node_plan::check_provider_id(node, listed, &mut plan);
                for warning in plan.warnings() {
                    let message = format!("Note that {}.", warning.message);
                    self.answer.problem(warning.reason, message);
                }
            }
        }
    }

    async fn down(&mut self, cloud: Option<&Cloud>) {
        let (node, name) = (self.node, self.node.meta.name());
        let state = if node.readiness == Readiness::Unknown { "unreachable" } else { "not Ready" };
        let message = match node.readiness_since {
            Some(since) => format!("It has been {state} for {}.", self.age(since)),
            None => format!("It is {state}."),
        };
        self.answer.problem("NodeDown", message);
        let by_hand = format!(
            "If you are sure that its machine is permanently gone, run \
             `kubectl delete node {name}`. That also deletes its pods, even protected ones."
        );
        let lookup = match cloud {
            Some(cloud) => self.look_up(&*cloud.provider, Purpose::Monitor).await,
            None => None,
        };
        let (Some(cloud), Some(lookup)) = (cloud, lookup) else {
            if node.has_taint(SHUTDOWN) {
                let message =
                    "It has the shutdown taint. A stopped instance's Node is not deleted.";
                self.answer.fact("InstanceStopped", message);
            } else if node.provider_id.is_none() {
                let message = "It has no providerID, so this manager never deletes it.";
                return self.answer.fact("NoProviderID", message).advise(by_hand);
            }
            self.reports(Lifecycle::NAME, node.readiness_since).await;
            if cloud.is_none() {
                self.not_asked();
            }
            return;
        };

        // Only the leader knows for how long the instance has not been found.
        let (reason, cause) = match (decide(node, &lookup, cloud.grace, cloud.grace), &lookup) {
            (Action::DeleteIfAccountIsRight, _) => return self.unfound(cloud).await,
            (Action::Delete, _) => {
                let message = "Its instance is terminated, so the Node should be deleted at once.";
                let advice = "Check that cloud-node-lifecycle is running.";
                self.answer.problem("InstanceTerminated", message).advise(advice);
                self.reports(Lifecycle::NAME, node.readiness_since).await;
                return;
            }
            (Action::MarkShutDown, _) => {
                let message = "It is not deleted, since its instance is stopped and may come back.";
                let advice = "Start the instance, or terminate it to have the Node deleted.";
                return self.answer.problem("InstanceStopped", message).advise(advice);
            }
            (Action::Keep, Lookup::Running(_)) => {
                let message = "It is not deleted, since the provider says its instance is running.";
                let advice = "Check its kubelet and its network.";
                return self.answer.problem("InstanceRunning", message).advise(advice);
            }
            (Action::Keep, Lookup::NotFound | Lookup::Terminated) => match node.provider_id {
                None => ("NoProviderID", "it has no providerID"),
                Some(_) => ("NeverInitialized", "it was never initialised"),
            },
            (Action::Keep, _) => {
                ("InstanceUnknown", "the provider cannot say whether its instance exists")
            }
        };
        let finding = lookup.instance().err().unwrap_or_default();
        let message = format!("It is not deleted, since {cause}: {finding}.");
        self.answer.problem(reason, message).advise(by_hand);
    }

    async fn unfound(&mut self, Cloud { provider, grace, .. }: &Cloud) {
        let (api, account) = (self.question.api(), account::of(&**provider, self.node));
        let check = match is_small(api).await {
            Ok(true) => account::check_live(&**provider, account, api, Default::default()).await,
            Ok(false) => Err(unchecked(format!("there are over {MOST_NODES_TO_CHECK} Nodes"))),
            Err(error) => Err(unchecked(format!("{error:#}"))),
        };
        let due = format!(
            "Its instance is not found. The Node will be deleted once the instance has been \
             missing for {} (--node-deletion-grace)",
            spelled(*grace)
        );
        match check {
            Err(Doubt { reason, is_failure: false }) => {
                let message = format!(
                    "Its instance is not found, but {reason}. The credentials may be for the \
                     wrong account, so the Node is not deleted."
                );
                let advice = format!("{}.", account::advice(account));
                return self.answer.problem("DeletionHeld", message).advise(advice);
            }
            Err(Doubt { reason, .. }) => {
                self.answer
                    .problem("InstanceNotFound", format!("{due}, if the account check passes."));
                let message = format!("The account was not checked, since {reason}.");
                self.answer.unknown("AccountNotChecked", message);
            }
            Ok(_) => self
                .answer
                .problem("InstanceNotFound", format!("{due}. The account check has passed."))
                .advise("If the Node stays longer, check that cloud-node-lifecycle is running."),
        }
        self.reports(Lifecycle::NAME, self.node.readiness_since).await;
    }

    /// Looks up the Node's instance. If the provider fails, adds a finding and returns `None`.
    async fn look_up(&mut self, provider: &dyn Provider, purpose: Purpose) -> Option<Lookup> {
        match provider.look_up(&[self.node.into()], purpose).await.pop()? {
            Lookup::Error(error) => {
                let message = format!("The look-up of its instance failed: {error}.");
                if self.answer.findings().iter().all(|known| known.message != message) {
                    self.answer.unknown("ProviderFailed", message);
                }
                None
            }
            lookup => Some(lookup),
        }
    }

    /// Adds the controller's newest Warning for each reason, unless it is older than `since`.
    /// Returns how many were added, or `None` if the Events cannot be read.
    async fn reports(&mut self, controller: &str, since: Option<Timestamp>) -> Option<usize> {
        let mut warnings = match self.question.reported_by(controller).await {
            Ok(warnings) => warnings,
            Err(error) => {
                let message = format!("The Warnings from {controller} cannot be read: {error:#}.");
                self.answer.unknown("NotChecked", message);
                return None;
            }
        };
        let mut reasons = HashSet::new();
        warnings.retain(|it| Some(it.at) >= since && reasons.insert(it.reason.clone()));
        for warning in &warnings {
            let (age, text) = (self.age(warning.at), warning.message.trim_end_matches('.'));
            let message = format!("The {controller} controller reported {age} ago: {text}.");
            self.answer.problem(&warning.reason, message);
        }
        Some(warnings.len())
    }

    fn not_asked(&mut self) {
        if let Some(hint) = self.hint.take() {
            self.answer.fact("ProviderNotAsked", "Its instance was not looked up.").advise(hint);
        }
    }

    fn age(&self, since: Timestamp) -> String {
        let seconds = self.question.now().duration_since(since).as_secs();
        spelled(Duration::from_secs(seconds.try_into().unwrap_or_default()))
    }
}

fn unchecked(reason: String) -> Doubt {
    Doubt { reason, is_failure: true }
}

/// Formats a duration, for example as `1h 5m`.
fn spelled(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// Returns whether the cluster has at most [`MOST_NODES_TO_CHECK`] Nodes. Listing one Node is
/// enough, because the response says how many more there are.
async fn is_small(api: &Api) -> Result<bool> {
    let page = api.get(&format!("{}?limit=1", NODES.resource.collection_path(""))).await;
    let page: Value = serde_json::from_slice(&page.context("the Nodes cannot be listed")?)?;
    let more = page["metadata"]["remainingItemCount"].as_u64();
    let is_all = page["metadata"]["continue"].as_str().unwrap_or_default().is_empty();
    Ok(more.map_or(is_all, |more| more < MOST_NODES_TO_CHECK as u64))
}
