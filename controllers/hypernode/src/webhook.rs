//! Refuses a HyperNode that is wrong in itself, and warns of what depends on others.

use std::{collections::BTreeSet, sync::Arc};

use controllers_framework::Webhook;
use shared_informers::{
    ObjectKey, Store,
    records::{HYPER_NODES, HyperNode, MemberKind, Node, Selector},
};
use webhook_server::{Operation, Request, Verdict};

use super::{hierarchy::Hierarchy, matching::Matcher};

pub(super) fn declaration() -> Webhook {
    let operations = &[Operation::Create, Operation::Update];
    Webhook::validating("/hypernodes/validate", HYPER_NODES.resource, operations)
        .named("hypernode")
        .skipping_own_requests()
}

pub(super) fn admit(
    request: &Request<'_>,
    mut others: Vec<Arc<HyperNode>>,
    nodes: &Store<Node>,
) -> Verdict {
    let subject = match HYPER_NODES.decode(request.subject()) {
        Ok(subject) => Arc::new(subject),
        Err(error) => return Verdict::deny(format!("this is no HyperNode: {error}")),
    };
    // One that was stored while nobody checked must still be able to go.
    if request.operation == Operation::Delete || subject.meta.terminating {
        return Verdict::allow();
    }
    if let Err(reason) = check(&subject) {
        return Verdict::deny(reason);
    }
    others.retain(|other| other.meta.key != subject.meta.key);
    others.push(subject.clone());
    let hierarchy = Hierarchy::new(others, &candidates(&subject, nodes));
    let problems = hierarchy
        .position(subject.meta.name())
        .into_iter()
        .flat_map(|at| &hierarchy.0[at].problems);
    Verdict::allow()
        .warn(problems.map(|problem| format!("{}: {}", subject.meta.name(), problem.message)))
}

/// The Nodes that a HyperNode may select. No other Node has a part in its problems.
fn candidates(subject: &HyperNode, nodes: &Store<Node>) -> Vec<Arc<Node>> {
    let mut members = subject.members.iter();
    if !members.all(|member| matches!(member.selector, Some(Selector::Exact(_)))) {
        return nodes.all();
    }
    let names: BTreeSet<_> = subject.exact_members(MemberKind::Node).collect();
    names.into_iter().filter_map(|name| nodes.get(&ObjectKey::cluster(name.clone()))).collect()
}

fn check(subject: &HyperNode) -> Result<(), String> {
    if subject.members.is_empty() {
        return Err("a HyperNode needs at least one member".into());
    }
    for (member, number) in subject.members.iter().zip(1..) {
        Matcher::new(member.selector.as_ref())
            .map_err(|problem| format!("member {number}: {problem}"))?;
    }
    if subject.exact_members(MemberKind::HyperNode).any(|name| name == subject.meta.name()) {
        return Err("a HyperNode cannot be its own member".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::testing::*, *};

    /// The upstream CRD refuses these first, so the API server never sends them.
    #[test]
    fn a_member_needs_exactly_one_selector() {
        let both = json!({"exactMatch": {"name": "a"}, "regexMatch": {"pattern": "a"}});
        for selector in [json!({}), both] {
            let error = check(&records([&selecting("a", "Node", &selector)])[0]).unwrap_err();
            assert_eq!(
                error,
                "member 1: it needs exactly one of exactMatch, regexMatch and labelMatch"
            );
        }
    }
}
