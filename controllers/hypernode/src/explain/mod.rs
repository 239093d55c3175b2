//! This crate's part of the `explain` command: whether the tree has room for a gang, and where a
//! Node is in the tree.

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

/// Adds findings about the object of `question` to `explanation`, for the `explain` command.
///
/// For a PodGroup, the findings say whether the gang fits within its topology limit. For a pod that
/// waits in a running PodGroup, they say whether any Node has room for it. For a Node, they name
/// its HyperNodes, or say why it is in none. Other objects get no findings.
pub async fn explain(
    flags: Flags,
    question: &Question,
    explanation: &mut Explanation,
) -> Result<()> {
    // Other modules also point to a pod's group, but a custom build may not include them.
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
    /// The HyperNodes that were only partly decoded, without their patterns and label selectors.
    partial: Vec<Text>,
}

impl Tree {
    /// Lists the HyperNodes. Returns `None` if the CRD is not installed.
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

    /// Returns whether the scheduler may find Nodes in a HyperNode that this command cannot see.
    fn may_miss_nodes_of(&self, entry: &Entry) -> bool {
        self.partial.contains(entry.record.meta.name()) || entry.has_unused_selectors()
    }
}

/// Joins parts into `a`, `a and b` or `a, b and c`.
fn listing(parts: impl IntoIterator<Item = String>, conjunction: &str) -> String {
    match &Vec::from_iter(parts)[..] {
        [most @ .., last] if !most.is_empty() => {
            format!("{} {conjunction} {last}", most.join(", "))
        }
        parts => parts.concat(),
    }
}
