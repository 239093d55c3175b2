//! The validating webhook. It rejects a HyperNode that is invalid on its own, and warns about
//! problems that depend on other objects.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use controllers_framework::Webhook;
use shared_informers::{
    ObjectKey, Store, Text,
    records::{HyperNode, MemberKind, Node},
};
use tokio::time::timeout;
use webhook_server::{Operation, Request, Verdict};

use super::{hierarchy::INVALID_SELECTOR, matching::has_selectors, shared_cache::SharedCache};
use crate::kinds::HYPER_NODES;

/// The time limit for a review that can only produce warnings. Such a review may have to wait while
/// another HyperNode's new patterns are compiled.
const WAIT_FOR_WARNINGS: Duration = Duration::from_secs(1);

pub(super) fn declaration() -> Webhook {
    let operations = &[Operation::Create, Operation::Update];
    Webhook::validating("/hypernodes/validate", HYPER_NODES.resource, operations)
        .named("hypernode")
        .skipping_own_requests()
}

#[derive(Clone)]
pub(super) struct Validator {
    pub(super) hypernodes: Store<HyperNode>,
    pub(super) nodes: Store<Node>,
    pub(super) cache: SharedCache,
}

impl Validator {
    pub(super) fn admit(&self, request: &Request<'_>) -> impl Future<Output = Verdict> + use<> {
        let (validator, operation) = (self.clone(), request.operation);
        let subject = HYPER_NODES.decode(request.subject());
        async move {
            match subject {
                Err(error) => Verdict::deny(format!("this is not a valid HyperNode: {error}")),
                // An invalid HyperNode that was stored without validation must remain deletable.
                Ok(subject) if operation == Operation::Delete || subject.meta.terminating => {
                    Verdict::allow()
                }
                Ok(subject) => match check_members(&subject) {
                    Err(reason) => Verdict::deny(reason),
                    Ok(()) if has_selectors(&subject) => validator.review(subject.into()).await,
                    Ok(()) => timeout(WAIT_FOR_WARNINGS, validator.review(subject.into()))
                        .await
                        .unwrap_or_else(|_| Verdict::allow()),
                },
            }
        }
    }

    async fn review(&self, subject: Arc<HyperNode>) -> Verdict {
        let (stored, name) = (self.hypernodes.all(), subject.meta.name().clone());
        // A stored HyperNode may predate the webhook or a limit. Allow updates that keep its
        // members, such as a new label.
        let is_known = |old: &Arc<HyperNode>| {
            old.meta.uid == subject.meta.uid && old.members == subject.members
        };
        let has_new_members = !stored.iter().any(is_known);
        let nodes = if stored.iter().chain([&subject]).any(|any| has_selectors(any)) {
            self.nodes.all()
        } else {
            // Without selectors, only the Nodes that the subject lists can affect its problems.
            let names: BTreeSet<_> = subject.exact_members(MemberKind::Node).collect();
            let node = |name: &Text| self.nodes.get(&ObjectKey::cluster(name.clone()));
            names.into_iter().filter_map(node).collect()
        };
        let hierarchy = match self.cache.hierarchy(stored, Some(subject), nodes).await {
            Ok(hierarchy) => hierarchy,
            Err(error) => return Verdict::deny(format!("it could not be checked: {error}")),
        };
        let problems = hierarchy.position(&name).map_or(&[][..], |at| &hierarchy.0[at].problems);
        match problems.iter().find(|problem| problem.reason == INVALID_SELECTOR) {
            Some(problem) if has_new_members => Verdict::deny(problem.message.as_str()),
            _ => Verdict::allow()
                .warn(problems.iter().map(|problem| format!("{name}: {}", problem.message))),
        }
    }
}

fn check_members(subject: &HyperNode) -> Result<(), &'static str> {
    if subject.members.is_empty() {
        return Err("a HyperNode needs at least one member");
    }
    if subject.exact_members(MemberKind::HyperNode).any(|name| name == subject.meta.name()) {
        return Err("a HyperNode cannot be its own member");
    }
    Ok(())
}
