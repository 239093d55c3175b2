//! What `explain` learns here: whether the tree has room for a gang, and where a Node is in it.

mod fit;
mod gang;
mod group;
mod limit;
mod node;
mod pod;

use std::sync::Arc;

use anyhow::{Context, Result};
use controllers_framework::{Explanation, Question, input::names::is_dns_subdomain};
use shared_informers::{
    Api, ObjectKey, Text,
    records::{HyperNode, Node, POD_GROUPS},
};

use self::group::Group;
use crate::{
    Flags,
    hierarchy::{Entry, Hierarchy},
    kinds::{NODES, PODS, keys},
    partial,
};

/// Explains a PodGroup or a Node, and says nothing of any other object.
pub async fn explain(
    flags: Flags,
    question: &Question,
    explanation: &mut Explanation,
) -> Result<()> {
    // Other modules name a pod's group too, but a build may have none of them.
    if let Some(pod) = question.about(PODS)?
        && let Some(name) = pod.annotations.get(keys::GROUP_NAME).filter(|it| is_dns_subdomain(it))
    {
        let key = ObjectKey::new(pod.meta.key.namespace.clone(), name.clone());
        explanation.see_also(POD_GROUPS.resource, key.clone());
        pod::explain(pod, &key, question, explanation).await?;
    }
    if let Some(group) = Group::of(question)? {
        gang::explain(&group, question, explanation).await?;
    }
    if let Some(node) = question.about(NODES)? {
        node::explain(Arc::new(node), flags, question.api(), explanation).await?;
    }
    Ok(())
}

#[derive(Default)]
struct Tree {
    hypernodes: Vec<Arc<HyperNode>>,
    /// Those whose patterns and label selectors could not be read.
    partial: Vec<Text>,
}

impl Tree {
    /// `None` if the CRD is not installed.
    async fn read(api: &Api) -> Result<Option<Self>> {
        let listed = match partial::list(api).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            listed => listed.context("cannot list the HyperNodes")?,
        };
        let flawed = listed.iter().filter(|read| read.is_partial);
        let partial = flawed.map(|read| read.hypernode.meta.name().clone()).collect();
        let hypernodes = listed.into_iter().map(|read| Arc::new(read.hypernode)).collect();
        Ok(Some(Self { hypernodes, partial }))
    }

    fn over(&self, nodes: &[Arc<Node>]) -> Hierarchy {
        Hierarchy::new(self.hypernodes.clone(), nodes)
    }

    /// Whether the scheduler may find Nodes in a HyperNode that we do not.
    fn may_miss_nodes_of(&self, entry: &Entry) -> bool {
        self.partial.contains(entry.record.meta.name()) || entry.has_unused_selectors()
    }
}

/// Such as `a`, `a and b` or `a, b and c`.
fn listing(parts: impl IntoIterator<Item = String>, conjunction: &str) -> String {
    match &Vec::from_iter(parts)[..] {
        [most @ .., last] if !most.is_empty() => {
            format!("{} {conjunction} {last}", most.join(", "))
        }
        parts => parts.concat(),
    }
}
