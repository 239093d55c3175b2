//! Prevents a new Node from taking another Node's instance because of a similar name. The mistake
//! would be permanent, since a `providerID` cannot be changed.

use std::collections::HashMap;

use async_trait::async_trait;
use shared_informers::{Api, Scope, records::Node};

use crate::{
    kinds::NODES,
    names,
    provider::{Instance, Lookup, Provider, Purpose, Query},
};

/// Wraps a provider, and checks its matches by similar name against the Nodes on the API server. It
/// lists the Nodes at most once for each batch.
pub(super) struct Unclaimed<'a> {
    pub(super) provider: &'a dyn Provider,
    pub(super) api: &'a Api,
}

#[async_trait]
impl Provider for Unclaimed<'_> {
    async fn look_up(&self, queries: &[Query], purpose: Purpose) -> Vec<Lookup> {
        let mut answers = self.provider.look_up(queries, purpose).await;
        if !answers.iter().any(|answer| similar(answer).is_some()) {
            return answers;
        }
        match self.api.list_live(NODES, &Scope::All, "").await {
            Ok(nodes) => refuse_claimed(self.provider, &nodes, queries, &mut answers),
            Err(error) => {
                let problem = format!(
                    "an instance has a similar name, but the Nodes cannot be listed to check that \
                     no other Node has that instance: {error}"
                );
                let unchecked = answers.iter_mut().filter(|answer| similar(answer).is_some());
                unchecked.for_each(|answer| *answer = Lookup::Error(problem.clone()));
            }
        }
        answers
    }
}

fn similar(answer: &Lookup) -> Option<(&Instance, &str)> {
    let instance = answer.instance().ok()?;
    Some((instance, instance.similar_name.as_deref()?))
}

/// Turns a match by similar name into [`Lookup::Unmatched`] if another Node claims the instance. A
/// Node that is about to take the instance has no ID yet, so a matching name also counts as a
/// claim.
fn refuse_claimed(
    provider: &dyn Provider,
    nodes: &[Node],
    queries: &[Query],
    answers: &mut [Lookup],
) {
    let holders: HashMap<_, _> = nodes
        .iter()
        .filter_map(|node| Some((provider.canonical_id(node.provider_id.as_ref()?), node)))
        .collect();
    let without_id = Vec::from_iter(nodes.iter().filter(|node| node.provider_id.is_none()));
    for (query, answer) in queries.iter().zip(answers) {
        let Some((instance, name)) = similar(answer) else { continue };
        let is_other = |node: &&&Node| *node.meta.name() != query.name;
        let holder = holders.get(&provider.canonical_id(&instance.provider_id)).filter(is_other);
        let mut rivals = without_id.iter().filter(is_other);
        let rival = rivals.find(|node| names::are_similar_on_aws(node.meta.name(), name));
        let claim = match (holder, rival) {
            (Some(node), _) => format!("the Node {} has it already", node.meta.name()),
            (_, Some(node)) => format!("the Node {} could also match it", node.meta.name()),
            (None, None) => continue,
        };
        *answer = Lookup::Unmatched(format!("the instance {name} has a similar name, but {claim}"));
    }
}
