//! Where a Node is in the tree, or why it is in no HyperNode.

use std::sync::Arc;

use anyhow::Result;
use controllers_framework::Explanation;
use shared_informers::{Api, records::Node};

use super::Tree;
use crate::{Flags, discovery::explain_unplaced, hierarchy::Hierarchy};

pub(super) async fn explain(
    node: Arc<Node>,
    flags: Flags,
    api: &Api,
    explanation: &mut Explanation,
) -> Result<()> {
    let Some(tree) = Tree::read(api).await? else { return Ok(()) };
    let hierarchy = tree.over(std::slice::from_ref(&node));
    if let Some(leaf) = hierarchy.0.iter().position(|entry| !entry.nodes.is_empty()) {
        report_chain(&hierarchy, leaf, explanation);
        return Ok(());
    }
    if let Some(entry) = hierarchy.0.iter().find(|entry| tree.may_miss_nodes_of(entry)) {
        let cause = entry.problems.first().map_or("it cannot be decoded", |it| &it.message);
        let message = format!("HyperNode {} may be meant to select it, but {cause}.", entry.name());
        explanation.unknown("NotChecked", message);
    }
    explain_unplaced(&node, &tree.hypernodes, flags.config_map()?, api, explanation).await
}

fn report_chain(hierarchy: &Hierarchy, leaf: usize, explanation: &mut Explanation) {
    let (mut chain, mut next) = (Vec::new(), Some(leaf));
    while let Some(at) = next.filter(|at| !chain.contains(at)) {
        chain.push(at);
        next = hierarchy.0[at].parents.first().copied();
    }
    let chain = || chain.iter().map(|at| &hierarchy.0[*at]);
    let names = chain().map(|entry| format!("{} (tier {})", entry.name(), entry.record.tier));
    let message = format!("It is in HyperNode {}.", Vec::from_iter(names).join(", under "));
    explanation.fact("InHyperNode", message);
    if let Some((entry, problem)) = chain().find_map(|it| Some((it, it.problems.first()?))) {
        let message = format!("HyperNode {} is invalid: {}.", entry.name(), problem.message);
        let advice = "Correct the HyperNodes named. The topology command shows every fault.";
        explanation.mistake("InvalidHyperNode", message).advise(advice);
    }
}
