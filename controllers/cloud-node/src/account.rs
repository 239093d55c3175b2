//! Checks whether the provider's "not found" can be trusted. Credentials for the wrong account or
//! project give the same answer as an instance that is gone.

use std::{collections::HashMap, sync::Arc};

use controllers_framework::Plan;
use shared_informers::{
    Api, Scope,
    records::{Node, Readiness},
};

use super::provider::{Lookup, Provider, Purpose, Query};
use crate::kinds::NODES;

const MOST_MISSED_PERCENT: usize = 10;

type Answers = HashMap<Query, Lookup>;

/// Why "not found" cannot be believed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Doubt {
    pub(super) reason: String,
    /// Whether a failed call caused the doubt, in which case nothing is known about the account.
    pub(super) is_failure: bool,
}

/// Returns advice for the user on what to check when an account is in doubt.
pub(super) fn advice(account: &str) -> String {
    match account {
        "" => "Check the account, project and region".into(),
        name => format!("Check the {name} account"),
    }
}

/// Checks an account, first against the cached Nodes and then against a live list. On success,
/// returns a plan with a Warning for each Ready Node whose instance is not found.
pub(super) async fn check(
    provider: &dyn Provider,
    account: &str,
    mut stored: Vec<Arc<Node>>,
    api: &Api,
) -> Result<Plan, Doubt> {
    stored.retain(|node| of(provider, node) == account);
    let mut answers = Answers::new();
    // A failed check only prevents deletions, so it may safely rely on the cache. That saves
    // listing the Nodes every minute.
    look_up(provider, &stored, &mut answers).await;
    judge(&stored, &answers)?;
    // A stale store may lack the very Nodes that show the account to be wrong.
    check_live(provider, account, api, answers).await
}

/// Checks an account against a live list of the Nodes. Queries that are already in `answers` are
/// not sent again.
pub(super) async fn check_live(
    provider: &dyn Provider,
    account: &str,
    api: &Api,
    mut answers: Answers,
) -> Result<Plan, Doubt> {
    let live = api.list_live(NODES, &Scope::All, "").await.map_err(|error| Doubt {
        reason: format!("the Nodes cannot be listed: {error}"),
        is_failure: true,
    })?;
    let live = live.into_iter().filter(|node| of(provider, node) == account);
    let live: Vec<_> = live.map(Arc::new).collect();
    look_up(provider, &live, &mut answers).await;
    judge(&live, &answers)
}

/// Returns the account that a Node's instance belongs to.
pub(super) fn of(provider: &dyn Provider, node: &Node) -> &'static str {
    provider.account(node.provider_id.as_deref().unwrap_or_default())
}

async fn look_up(provider: &dyn Provider, nodes: &[Arc<Node>], answers: &mut Answers) {
    // Nodes are looked up by ID only, because a wrong account may have instances with the same
    // names.
    let is_new = |query: &Query| query.provider_id.is_some() && !answers.contains_key(query);
    let queries: Vec<_> = nodes.iter().map(|node| Query::from(&**node)).filter(is_new).collect();
    let lookups = provider.look_up(&queries, Purpose::Monitor).await;
    answers.extend(queries.into_iter().zip(lookups));
}

fn judge(nodes: &[Arc<Node>], answers: &Answers) -> Result<Plan, Doubt> {
    // Other providers' Nodes do not count, or enough of them would hide a wrong account.
    let judged: Vec<_> = nodes
        .iter()
        .filter_map(|node| Some((node, answers.get(&Query::from(&**node))?)))
        .filter(|(_, lookup)| !matches!(lookup, Lookup::Unknown(_) | Lookup::Unmatched(_)))
        .collect();
    let is_missed = |lookup: &Lookup| matches!(lookup, Lookup::NotFound | Lookup::Error(_));
    let ready = judged.iter().filter(|(node, _)| node.readiness == Readiness::Ready);
    let missed: Vec<_> = ready.clone().filter(|(_, lookup)| is_missed(lookup)).collect();
    let (missed_count, ready_count) = (missed.len(), ready.count());
    let is_failure = judged.iter().any(|(_, lookup)| matches!(lookup, Lookup::Error(_)));

    if let Some((node, lookup)) = missed.iter().min_by_key(|(node, _)| node.meta.name())
        && missed_count * 100 > ready_count * MOST_MISSED_PERCENT
    {
        let verb = if **lookup == Lookup::NotFound { "does not find" } else { "cannot look up" };
        let reason = format!(
            "the provider {verb} the Ready Node {} either, and misses {missed_count} of \
             {ready_count} Ready Nodes",
            node.meta.name()
        );
        return Err(Doubt { reason, is_failure });
    }
    if judged.iter().all(|(_, lookup)| is_missed(lookup)) {
        return Err(Doubt {
            reason: "the provider finds no Node of this cluster".into(),
            is_failure,
        });
    }
    let mut plan = Plan::default();
    missed.iter().for_each(|(node, lookup)| warn_if_missed(node, lookup, &mut plan));
    Ok(plan)
}

/// Warns about a Ready Node whose instance is not found. An admin can then correct the ID before
/// the Node next stops being Ready, for example in a reboot, and is deleted.
pub(super) fn warn_if_missed(node: &Node, lookup: &Lookup, plan: &mut Plan) {
    if *lookup == Lookup::NotFound
        && node.readiness == Readiness::Ready
        && node.provider_id.is_some()
    {
        let message = "the Node is Ready, but the provider does not find its instance. Check its \
                       providerID, because the Node may be deleted if it stops being Ready";
        plan.warn(&node.meta, "InstanceNotFound", message);
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::record;
    use serde_json::json;

    use super::{super::provider::Instance, *};

    /// Judges groups of Nodes, each given as (count, Ready status, answer). Returns the number of
    /// Warnings.
    fn verdict(groups: &[(usize, &str, &Lookup)]) -> Result<usize, Doubt> {
        let (mut nodes, mut answers) = (Vec::new(), Answers::new());
        for (count, ready, lookup) in groups {
            for _ in 0..*count {
                let node = json!({
                    "metadata": {"name": format!("n{}", nodes.len())},
                    "spec": {"providerID": format!("p://{}", nodes.len())},
                    "status": {"conditions": [{"type": "Ready", "status": ready}]},
                });
                let node = record(NODES, &node);
                answers.insert((&*node).into(), (*lookup).clone());
                nodes.push(node);
            }
        }
        judge(&nodes, &answers).map(|plan| plan.warning_reasons().len())
    }

    #[test]
    fn the_account_is_in_doubt_if_it_misses_over_a_tenth_of_its_ready_nodes() {
        let (found, missed) = (&Lookup::Running(Instance::default()), &Lookup::NotFound);
        let (foreign, failed) = (&Lookup::Unknown(""), &Lookup::Error(String::new()));
        assert_eq!(
            verdict(&[(9, "True", found), (1, "True", missed), (9, "False", missed)]),
            Ok(1)
        );
        assert_eq!(verdict(&[(9, "True", found), (1, "True", failed)]), Ok(0));
        for odd in [missed, failed] {
            let others = [(8, "True", found), (50, "False", found), (50, "True", foreign)];
            let doubt = verdict(&[&[(1, "True", odd)], &others[..]].concat()).unwrap_err();
            let reason = doubt.reason;
            assert!(reason.ends_with("Node n0 either, and misses 1 of 9 Ready Nodes"), "{reason}");
            assert_eq!(doubt.is_failure, odd == failed);
        }
    }

    #[test]
    fn an_account_that_finds_no_node_is_in_doubt_even_if_none_is_ready() {
        let (missed, foreign) = (&Lookup::NotFound, &Lookup::Unknown(""));
        assert!(verdict(&[(2, "False", missed), (1, "True", foreign)]).is_err());
        assert!(verdict(&[]).is_err());
        assert_eq!(verdict(&[(2, "False", missed), (1, "False", &Lookup::Terminated)]), Ok(0));
    }
}
