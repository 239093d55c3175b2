//! Computes the spec, labels and annotations that a group should have, from its pods and owners.

use std::collections::BTreeMap;

use controllers_framework::Plan;
use serde_json::{Value, json};
use shared_informers::{
    Owner, Pairs, Resources, Text,
    records::{NetworkTopology, Pod, PodGroup, is_extended_resource},
};

use super::{situation::Situation, topology};
use crate::kinds::keys;

pub(super) struct Contents {
    pub(super) min_member: u32,
    pub(super) min_resources: Resources,
    pub(super) pods_queue: Option<Text>,
    owners_queue: Option<Text>,
    pub(super) priority_class: Option<Text>,
    pub(super) network_topology: Option<NetworkTopology>,
    pub(super) annotations: BTreeMap<Text, Text>,
    pub(super) labels: BTreeMap<Text, Text>,
}

/// The annotations that a group takes from a pod.
const OF_PODS: [&str; 5] = [
    keys::PREEMPTABLE,
    keys::COOLDOWN_TIME,
    keys::REVOCABLE_ZONE,
    keys::JDB_MIN_AVAILABLE,
    keys::JDB_MAX_UNAVAILABLE,
];

impl Contents {
    /// Computes the contents from `pod`, and adds a Warning to `plan` for each invalid value on it.
    pub(super) fn new(pod: &Pod, situation: &Situation, plan: &mut Plan) -> Self {
        let kept = situation.group.as_ref().filter(|_| situation.keeps_inheritance());
        let min_member = match kept {
            Some(group) if situation.size_source().is_none() => group.min_member,
            _ => situation.size(),
        };
        let mut annotations = inherited(situation);
        for (key, value) in kept.iter().flat_map(|group| group.annotations.iter()) {
            annotations.entry(key.clone()).or_insert_with(|| value.clone());
        }
        // The last two keys both set a disruption budget, so only the first one present is copied.
        let (hints, budgets) = OF_PODS.split_at(3);
        annotations.extend(pick(&pod.annotations, hints));
        annotations.extend(pick(&pod.annotations, budgets).next());

        if let Some(set) = situation.sharing_owner() {
            annotations.insert(keys::SHARED_BY.into(), format!("{}/{}", set.kind, set.name).into());
        }

        let min_resources = if situation.follows_newest_pod() || situation.size_source().is_none() {
            total([&*pod.usage], min_member)
        } else {
            // Ties are broken by name, because an unstable order would keep rewriting the group.
            let mut pods = Vec::from_iter(&situation.members);
            pods.sort_by_key(|pod| (pod.created, pod.meta.name()));
            total(pods.iter().take(min_member as usize).map(|pod| &*pod.usage), 1)
        };
        Self {
            min_member,
            min_resources,
            pods_queue: queue_in(&pod.annotations).cloned(),
            owners_queue: situation.sources().find_map(|(_, pairs)| queue_in(pairs)).cloned(),
            priority_class: pod.priority_class.clone(),
            network_topology: topology::of(pod, plan),
            annotations,
            labels: pick(&pod.labels, &[keys::PREEMPTABLE, keys::COOLDOWN_TIME]).collect(),
        }
    }

    /// Keeps the values that the group took from its first pod. When pods have different roles, no
    /// later pod represents the whole group.
    pub(super) fn keep_what_pods_gave(&mut self, group: &PodGroup, situation: &Situation) {
        let is_of_a_pod = |(key, value): &(Text, Text)| {
            situation.members.iter().any(|pod| pod.annotations.has(key, value))
        };
        self.annotations = inherited(situation);
        self.annotations.extend(pick(&group.annotations, &OF_PODS).filter(is_of_a_pod));
        self.labels =
            group.labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        self.priority_class = group.priority_class.clone();
        self.pods_queue = None;
    }

    /// Keeps the group's `minResources` while the gang is incomplete. No pod can start yet, so this
    /// saves a write for each pod that appears.
    pub(super) fn keep_sum_of_incomplete_gang(&mut self, group: &PodGroup, pods: usize) {
        if group.min_member == self.min_member && pods < self.min_member as usize {
            self.min_resources = Resources::clone(&group.min_resources);
        }
    }

    /// Returns the queue for a new group: the pod's, or else an owner's.
    pub(super) fn queue(&self) -> Option<&Text> {
        self.pods_queue.as_ref().or(self.owners_queue.as_ref())
    }

    pub(super) fn into_new_group(self, owner: &Owner) -> Value {
        let mut spec = json!({"minMember": self.min_member, "minResources": self.min_resources});
        if let Some(queue) = self.queue() {
            spec["queue"] = json!(queue);
        }
        if let Some(class) = self.priority_class {
            spec["priorityClassName"] = json!(class);
        }
        if let Some(topology) = self.network_topology {
            spec["networkTopology"] = json!(topology);
        }
        json!({
            "metadata": {
                "ownerReferences": [owner],
                "annotations": self.annotations,
                "labels": self.labels,
            },
            "spec": spec,
            "status": {"phase": "Pending"},
        })
    }
}

pub(super) fn queue_in(annotations: &Pairs) -> Option<&Text> {
    annotations.get(keys::QUEUE_NAME).filter(|name| !name.is_empty())
}

fn pick(pairs: &Pairs, keys: &[&str]) -> impl Iterator<Item = (Text, Text)> {
    keys.iter().filter_map(|key| Some(((*key).into(), pairs.get(key)?.clone())))
}

/// Parses a count from 0 to `i32::MAX`, the range that Volcano's 32-bit fields can hold.
pub(super) fn parse_count(text: &str) -> Option<u32> {
    text.parse::<i32>().ok()?.try_into().ok()
}

/// Returns the annotations that the group inherits. A nearer owner overrides a higher one.
fn inherited(situation: &Situation) -> BTreeMap<Text, Text> {
    let all = situation.sources().rev().flat_map(|(_, pairs)| pairs.iter());
    let volcanos = all.filter(|(key, _)| key.starts_with(keys::VOLCANO_PREFIX));
    let giver = situation.lineage.highest_giver();
    let mark = giver.map(|owner| (keys::INHERITED_FROM.into(), owner.reference().into()));
    volcanos.map(|(key, value)| (key.clone(), value.clone())).chain(mark).collect()
}

/// Adds up `usages`, counting each `count` times.
fn total<'a>(usages: impl IntoIterator<Item = &'a Resources>, count: u32) -> Resources {
    let mut total = Resources::new();
    for (name, amount) in usages.into_iter().flatten().filter(|_| count > 0) {
        // The scheduler looks extended resources up by their own names. Volcano does not count a
        // device class among them, since its name is under `kubernetes.io/`.
        let extended = name.strip_prefix("requests.").filter(|it| is_extended_resource(it));
        for name in extended.map(Text::from).into_iter().chain([name.clone()]) {
            let sum = total.entry(name).or_default();
            *sum = sum.plus(amount.times(count));
        }
    }
    total
}
