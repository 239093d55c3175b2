//! Explains whether any Node is large enough for an individual pod.

use std::collections::HashMap;

use anyhow::Result;
use controllers_framework::{Explanation, Question};
use shared_informers::{
    ObjectKey, Resources,
    records::{POD_GROUPS, Pod, requests},
};

use super::{fit::figure, listing};
use crate::capacity::{Capacity, amount, placed_pods};

/// Explains a pending pod of a running group. The scheduler places such a pod individually.
pub(super) async fn explain(
    pod: Pod,
    group: &ObjectKey,
    question: &Question,
    explanation: &mut Explanation,
) -> Result<()> {
    let api = question.api();
    if !pod.is_live() || pod.node_name.is_some() {
        return Ok(());
    }
    // Ignore a failed read here. It is reported when the group itself is explained.
    let group = api.read_live(POD_GROUPS, group).await.ok().flatten();
    if !group.is_some_and(|group| group.started) {
        return Ok(());
    } else if !question.is_thorough() {
        explanation.put_off("Capacity");
        return Ok(());
    }
    let (capacity, mut needs) = (Capacity::of_all_nodes(api).await?, requests(&pod.usage));
    needs.retain(|name, _| capacity.knows(name));
    if needs.is_empty() || report_large_pod(&[pod], 1, &capacity, explanation) {
        return Ok(());
    }
    let free = capacity.free(&placed_pods(api).await?, None);
    let is_enough = |free: &Resources| needs.iter().all(|(name, need)| amount(free, name) >= *need);
    if !free.iter().any(|free| is_enough(free)) {
        let needs = needs.iter().filter(|(name, _)| **name != "pods");
        let needs =
            listing(needs.map(|(name, need)| format!("{} {name}", figure(name, *need))), "and");
        let asked = if needs.is_empty() { "a place for one more pod".into() } else { needs };
        let message = format!("It needs {asked}, and no Node has that free now.");
        explanation
            .problem("NotFreeNow", message)
            .advise("Wait for other pods to end, or add Nodes.");
    }
    Ok(())
}

/// Reports `NeverFits` if a gang of `size` of these pods must include a pod that is larger than
/// every Node. Returns whether it did.
pub(super) fn report_large_pod(
    pods: &[Pod],
    size: usize,
    capacity: &Capacity,
    explanation: &mut Explanation,
) -> bool {
    let (mut largest, mut too_large) = (HashMap::new(), Vec::new());
    for pod in pods {
        too_large.extend(requests(&pod.usage).into_iter().find_map(|(name, need)| {
            let of_nodes =
                || capacity.allocatable.iter().filter_map(|it| it.get(&name).copied()).max();
            let most =
                largest.entry(name.clone()).or_insert_with(of_nodes).filter(|most| *most < need)?;
            Some((pod.meta.name(), figure(&name, need), figure(&name, most), name))
        }));
    }
    let is_needed = pods.len() - too_large.len() < size;
    let Some((pod, need, most, name)) = too_large.first().filter(|_| is_needed) else {
        return false;
    };
    let message = format!(
        "The pod {pod} needs {need} {name}, and the largest Node has {most}. It never fits."
    );
    explanation
        .problem("NeverFits", message)
        .advise("Ask for less in each pod, or add larger Nodes.");
    true
}
