//! Checks whether a queue's `capability` has room for a gang, as Volcano's scheduler counts it.
//!
//! Only `explain` reads these records, so a running manager does not cache resource amounts.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use shared_informers::{
    DecodeError, Decoder, Kind, Meta, Metadata, Owner, Quantity, Record, Resources, Text,
};

use crate::api::{GroupPhase, POD_GROUPS, QUEUES, Queue};

pub(super) const BUDGETS: Kind<Budget> = Kind::new(QUEUES.resource);
pub(super) const GANGS: Kind<Gang> = Kind::new(POD_GROUPS.resource);

/// A queue, with its capability and its allocated resources.
#[derive(PartialEq)]
pub(super) struct Budget {
    pub(super) queue: Queue,
    capability: Resources,
    /// Includes the allocations of child queues, which the scheduler adds in.
    allocated: Resources,
}

/// What a PodGroup asks of its queue.
#[derive(PartialEq)]
pub(super) struct Gang {
    pub(super) meta: Meta,
    pub(super) queue: Text,
    pub(super) phase: GroupPhase,
    pub(super) needs: Resources,
    pub(super) size: usize,
    pub(super) task_minimums: BTreeMap<Text, u32>,
    pub(super) owner: Option<Arc<Owner>>,
    /// Whether any of its pods has started. Their resources are then already counted as allocated.
    pub(super) has_started: bool,
    /// Whether `needs` describes a single extra pod of a running group.
    pub(super) is_one_pod: bool,
}

/// A resource that a gang needs and a queue limits.
#[derive(Debug)]
pub(super) struct Limit<'a> {
    pub(super) resource: &'a str,
    pub(super) needed: Quantity,
    pub(super) capability: Quantity,
    pub(super) allocated: Quantity,
}

impl Budget {
    pub(super) fn limits<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = Limit<'a>> {
        gang.needs.iter().filter_map(|(name, needed)| {
            let capability = *self.capability.get(name)?;
            let is_unlimited = capability.is_zero() && ["cpu", "memory"].contains(&name.as_str());
            (is_counted(name) && !is_unlimited && !needed.is_zero()).then(|| Limit {
                resource: name,
                needed: *needed,
                capability,
                allocated: self.allocated.get(name).copied().unwrap_or_default(),
            })
        })
    }
}

impl Limit<'_> {
    pub(super) fn never_fits(&self) -> bool {
        self.needed > self.capability
    }

    /// Whether the gang does not fit now. `reserved` is the amount set aside for other admitted
    /// groups that have no running pod yet.
    pub(super) fn is_full(&self, reserved: Quantity) -> bool {
        self.needed.plus(self.allocated).plus(reserved) > self.capability
    }
}

/// Whether the scheduler counts a resource. It ignores `pods`, and ResourceQuota names such as
/// `requests.cpu`.
fn is_counted(resource: &str) -> bool {
    ["cpu", "memory", "ephemeral-storage"].contains(&resource)
        || resource.starts_with("hugepages-")
        || (resource.contains('/')
            && !resource.starts_with("requests.")
            && !resource.starts_with("count/"))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    capability: Resources,
    queue: Text,
    min_member: u32,
    min_task_member: BTreeMap<Text, u32>,
    min_resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocated: Resources,
    phase: GroupPhase,
    running: u32,
    succeeded: u32,
}

impl Record for Budget {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { spec, status, .. } = serde_json::from_slice(json)?;
        let queue = Queue::decode(json, decoder)?;
        Ok(Self { queue, capability: spec.capability, allocated: status.allocated })
    }

    fn meta(&self) -> &Meta {
        &self.queue.meta
    }
}

impl Record for Gang {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        Ok(Self {
            meta: decoder.meta(&metadata),
            queue: if spec.queue.is_empty() { "default".into() } else { spec.queue },
            phase: status.phase,
            needs: spec.min_resources,
            size: spec.min_member as usize,
            task_minimums: spec.min_task_member,
            owner: decoder.controlling_owner(&metadata),
            has_started: status.running > 0 || status.succeeded > 0,
            is_one_pod: false,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::object;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_scheduler_counts_is_a_limit() {
        let amounts = |cpu, others| {
            let names = [
                "memory",
                "requests.memory",
                "limits.memory",
                "pods",
                "count/pods",
                "hugepages-2Mi",
                "nvidia.com/gpu",
                "requests.nvidia.com/gpu",
            ];
            let all = names.map(|name| (name, others)).into_iter().chain([("cpu", cpu)]);
            serde_json::Value::from_iter(all)
        };
        let gang = object(GANGS, "default/g").spec(&json!({"minResources": amounts(2, 2)})).build();
        let exceeded = |capability| {
            let queue = object(BUDGETS, "q").spec(&json!({"capability": capability})).build();
            Vec::from_iter(queue.limits(&gang).filter(Limit::never_fits).map(|it| it.resource))
                .join(" ")
        };
        assert_eq!(exceeded(amounts(1, 1)), "cpu hugepages-2Mi memory nvidia.com/gpu");
        assert_eq!(exceeded(amounts(0, 0)), "hugepages-2Mi nvidia.com/gpu");
        assert_eq!([exceeded(amounts(2, 2)), exceeded(json!({}))], ["", ""]);
    }
}
