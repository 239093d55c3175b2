//! Computes the usage that a ResourceQuota counts for a pod.

use std::collections::BTreeMap;

use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use crate::{InvalidQuantity, Quantity, Resources};

/// A pod can ask for the devices of any DeviceClass under this prefix, as for an extended resource.
const DEVICE_CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// Returns `true` if a resource name has a domain outside `kubernetes.io`, like `nvidia.com/gpu`.
pub fn is_extended_resource(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

pub(super) type Amounts = BTreeMap<String, Amount>;
type Totals<'a> = BTreeMap<&'a str, Quantity>;
type Combine = fn(Quantity, Quantity) -> Quantity;

/// An unparsed quantity.
#[derive(PartialEq, Hash, Deserialize, Message)]
#[serde(from = "Value")]
pub(super) struct Amount {
    #[prost(string, tag = 1)]
    text: String,
}

impl From<Value> for Amount {
    fn from(json: Value) -> Self {
        Self { text: if let Value::String(text) = json { text } else { json.to_string() } }
    }
}

#[derive(Hash, Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Requirements {
    #[prost(btree_map = "string, message", tag = 1)]
    limits: Amounts,
    #[prost(btree_map = "string, message", tag = 2)]
    requests: Amounts,
}

#[derive(Hash, Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, required, tag = 8)]
    resources: Requirements,
    #[prost(string, tag = 24)]
    restart_policy: String,
}

#[derive(Hash, Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(btree_map = "string, message", tag = 10)]
    allocated_resources: Amounts,
    #[prost(message, optional, tag = 11)]
    resources: Option<Requirements>,
}

#[derive(Hash)]
pub(super) struct PodResources<'a> {
    pub(super) containers: &'a [Container],
    pub(super) init_containers: &'a [Container],
    pub(super) statuses: [&'a [ContainerStatus]; 2],
    pub(super) resize_infeasible: bool,
    pub(super) pod_level: &'a Requirements,
    pub(super) overhead: &'a Amounts,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Requests,
    Limits,
}

impl Requirements {
    fn side(&self, side: Side) -> &Amounts {
        match side {
            Side::Requests => &self.requests,
            Side::Limits => &self.limits,
        }
    }
}

pub(super) fn of(pod: &PodResources<'_>) -> Result<Resources, InvalidQuantity> {
    let (mut requests, overhead) = (pod.peak(Side::Requests)?, parse(pod.overhead)?);
    merge(&mut requests, &overhead, Quantity::plus);

    let mut usage =
        Resources::from([("pods".into(), Quantity::ONE), ("count/pods".into(), Quantity::ONE)]);
    for (name, amount) in requests {
        let native = is_standard(name) || name.starts_with("hugepages-");
        if native || is_extended_resource(name) || name.starts_with(DEVICE_CLASS_PREFIX) {
            usage.insert(format!("requests.{name}").into(), amount);
        }
        if native {
            usage.insert(name.into(), amount);
        }
    }
    for (name, amount) in pod.peak(Side::Limits)? {
        if is_standard(name) {
            // A limit of zero is no limit, and overhead does not make it one.
            let overhead = overhead.get(name).filter(|_| !amount.is_zero());
            usage.insert(
                format!("limits.{name}").into(),
                amount.plus(overhead.copied().unwrap_or_default()),
            );
        }
    }
    Ok(usage)
}

fn is_standard(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "ephemeral-storage")
}

impl<'a> PodResources<'a> {
    /// Returns the largest amounts that the pod holds at any point in its life.
    fn peak(&self, side: Side) -> Result<Totals<'a>, InvalidQuantity> {
        let (mut running, mut peak) = (Totals::new(), Totals::new());
        for init in self.init_containers {
            if init.restart_policy == "Always" {
                merge(&mut running, &self.held_by(init, side)?, Quantity::plus);
            } else {
                let mut beside_sidecars = parse(init.resources.side(side))?;
                merge(&mut beside_sidecars, &running, Quantity::plus);
                merge(&mut peak, &beside_sidecars, Quantity::max);
            }
        }
        for container in self.containers {
            merge(&mut running, &self.held_by(container, side)?, Quantity::plus);
        }
        merge(&mut peak, &running, Quantity::max);
        peak.extend(parse(self.pod_level.side(side))?);
        Ok(peak)
    }

    /// During an in-place resize, a container holds the larger of its old and new amounts.
    fn held_by(&self, container: &'a Container, side: Side) -> Result<Totals<'a>, InvalidQuantity> {
        let mut held = parse(container.resources.side(side))?;
        let status =
            self.statuses.iter().copied().flatten().find(|status| status.name == container.name);
        if let Some(ContainerStatus { resources: Some(actual), allocated_resources, .. }) = status {
            if self.resize_infeasible {
                held.clear();
            }
            merge(&mut held, &parse(actual.side(side))?, Quantity::max);
            if side == Side::Requests {
                merge(&mut held, &parse(allocated_resources)?, Quantity::max);
            }
        }
        Ok(held)
    }
}

fn parse(amounts: &Amounts) -> Result<Totals<'_>, InvalidQuantity> {
    let mut totals = Totals::new();
    for (name, amount) in amounts {
        totals.insert(name, amount.text.parse()?);
    }
    Ok(totals)
}

fn merge<'a>(total: &mut Totals<'a>, more: &Totals<'a>, combine: Combine) {
    for (name, amount) in more {
        total.entry(name).and_modify(|known| *known = combine(*known, *amount)).or_insert(*amount);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Resources, records::PODS};

    fn usage(spec: &Value, status: Value) -> Resources {
        let pod = json!({"metadata": {}, "spec": spec, "status": status});
        (*PODS.decode(pod.to_string().as_bytes()).unwrap().usage).clone()
    }

    #[test]
    fn agrees_with_what_the_quota_controller_reported() {
        let cases: Vec<Value> =
            serde_json::from_str(include_str!("../../testdata/pod-usage.json")).unwrap();
        assert_eq!(cases.len(), 9);
        for case in cases {
            let measured: Resources = serde_json::from_value(case["used"].clone()).unwrap();
            assert_eq!(usage(&case["spec"], json!({})), measured, "{}", case["name"]);
        }
    }

    #[test]
    fn a_device_class_counts_as_a_request_unlike_other_names_of_kubernetes() {
        let asked = json!({"deviceclass.resource.kubernetes.io/gpu": 2, "kubernetes.io/other": 1});
        let container = json!({"resources": {"requests": asked, "limits": asked}});
        assert_eq!(
            json!(usage(&json!({"containers": [container, container]}), json!({}))),
            json!({
                "pods": "1",
                "count/pods": "1",
                "requests.deviceclass.resource.kubernetes.io/gpu": "4",
            })
        );
    }

    #[test]
    fn a_resize_counts_the_larger_amount_unless_it_is_infeasible() {
        let wanted =
            |cpu| json!({"containers": [{"name": "a", "resources": {"requests": {"cpu": cpu}}}]});
        let mut status =
            json!({"containerStatuses": [{"name": "a", "resources": {"requests": {"cpu": "2"}}}]});
        assert_eq!(usage(&wanted("1"), status.clone())["cpu"].to_string(), "2");
        assert_eq!(usage(&wanted("64"), status.clone())["cpu"].to_string(), "64");
        status["conditions"] = json!([{"type": "PodResizePending", "reason": "Infeasible"}]);
        assert_eq!(usage(&wanted("64"), status)["cpu"].to_string(), "2");
    }
}
