//! The resources that pods need from Nodes and queues, which are a subset of their quota usage.

use std::collections::{BTreeMap, BTreeSet};

use super::Pod;
use crate::{Quantity, Resources, Text};

/// Converts ResourceQuota usage into requests, under the resource names that Nodes use.
///
/// For example, `requests.cpu` and `cpu` both become `cpu`, with the larger amount. Limits, and
/// object counts other than `count/pods`, are dropped because they use no capacity on a Node.
pub fn requests(quota: &Resources) -> Resources {
    let mut requests = Resources::new();
    for (key, amount) in quota.iter().filter(|(_, amount)| **amount > Quantity::default()) {
        let name = match key.as_str() {
            "count/pods" => "pods",
            key if key.starts_with("limits.") || key.starts_with("count/") => continue,
            key => key.strip_prefix("requests.").unwrap_or(key),
        };
        let known = requests.entry(name.into()).or_default();
        *known = (*known).max(*amount);
    }
    requests
}

/// Returns a lower bound on the total requests of any `size` of these pods.
///
/// For each resource, this is the sum of the `size` smallest requests, or the amount in `floor` if
/// that is larger. The pods must have been read with [`Pod::USAGE`].
pub fn least_requests<'a>(
    pods: impl IntoIterator<Item = &'a Pod>,
    size: usize,
    mut floor: Resources,
) -> Resources {
    let of_pods = Vec::from_iter(pods.into_iter().map(|pod| requests(&pod.usage)));
    for name in BTreeSet::<&Text>::from_iter(of_pods.iter().flat_map(Resources::keys)) {
        let mut amounts =
            Vec::from_iter(of_pods.iter().map(|it| it.get(name).copied().unwrap_or_default()));
        amounts.sort();
        let sum = amounts.into_iter().take(size).fold(Quantity::default(), Quantity::plus);
        if sum > floor.get(name).copied().unwrap_or_default() {
            floor.insert(name.clone(), sum);
        }
    }
    floor
}

/// Returns a lower bound like [`least_requests`], for a gang that also has a minimum per task.
///
/// The pod annotation `annotation` names each pod's task. As in Volcano, `minimums` is ignored if
/// it adds up to more than `size`.
pub fn least_requests_by_task(
    pods: &[Pod],
    annotation: &str,
    minimums: &BTreeMap<Text, u32>,
    size: usize,
    floor: Resources,
) -> Resources {
    let (mut least, mut sum) = (least_requests(pods, size, floor), Resources::new());
    let apply = minimums.values().map(|it| *it as usize).sum::<usize>() <= size;
    for (task, minimum) in minimums.iter().filter(|_| apply) {
        let of_task = pods.iter().filter(|pod| pod.annotations.has(annotation, task));
        for (name, amount) in least_requests(of_task, *minimum as usize, Resources::new()) {
            let total = sum.entry(name.clone()).or_default();
            *total = total.plus(amount);
            let known = least.entry(name).or_default();
            *known = (*known).max(*total);
        }
    }
    least
}
