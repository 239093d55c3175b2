//! What a ResourceQuota counts for a pod.

use serde::Deserialize;

use crate::{Quantity, Resources};

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Requirements {
    requests: Resources,
    limits: Resources,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: String,
    resources: Requirements,
    restart_policy: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    name: String,
    resources: Option<Requirements>,
    allocated_resources: Resources,
}

pub(super) struct PodResources<'a> {
    pub(super) containers: &'a [Container],
    pub(super) init_containers: &'a [Container],
    pub(super) statuses: [&'a [ContainerStatus]; 2],
    pub(super) resize_infeasible: bool,
    pub(super) pod_level: &'a Requirements,
    pub(super) overhead: &'a Resources,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Requests,
    Limits,
}

impl Requirements {
    fn side(&self, side: Side) -> &Resources {
        match side {
            Side::Requests => &self.requests,
            Side::Limits => &self.limits,
        }
    }
}

pub(super) fn of(pod: &PodResources<'_>) -> Resources {
    let mut requests = pod.peak(Side::Requests);
    merge(&mut requests, pod.overhead, Quantity::plus);

    let mut usage =
        Resources::from([("pods".into(), Quantity::ONE), ("count/pods".into(), Quantity::ONE)]);
    for (name, amount) in requests {
        let native = is_standard(&name) || name.starts_with("hugepages-");
        let extended = name.contains('/') && !name.contains("kubernetes.io/");
        if native || extended {
            usage.insert(format!("requests.{name}").into(), amount);
        }
        if native {
            usage.insert(name, amount);
        }
    }
    for (name, amount) in pod.peak(Side::Limits) {
        if is_standard(&name) {
            // A limit of zero is no limit, and overhead does not make it one.
            let overhead = pod.overhead.get(&name).filter(|_| !amount.is_zero());
            usage.insert(
                format!("limits.{name}").into(),
                amount.plus(overhead.copied().unwrap_or_default()),
            );
        }
    }
    usage
}

fn is_standard(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "ephemeral-storage")
}

impl PodResources<'_> {
    /// The most that the pod holds at any moment of its life.
    fn peak(&self, side: Side) -> Resources {
        let mut running = Resources::new();
        let mut peak = Resources::new();
        for init in self.init_containers {
            if init.restart_policy == "Always" {
                merge(&mut running, &self.held_by(init, side), Quantity::plus);
            } else {
                let mut beside_sidecars = init.resources.side(side).clone();
                merge(&mut beside_sidecars, &running, Quantity::plus);
                merge(&mut peak, &beside_sidecars, Quantity::max);
            }
        }
        for container in self.containers {
            merge(&mut running, &self.held_by(container, side), Quantity::plus);
        }
        merge(&mut peak, &running, Quantity::max);
        merge(&mut peak, self.pod_level.side(side), |_, pod_level| pod_level);
        peak
    }

    /// During a resize in place, a container holds the larger of its old and new amounts.
    fn held_by(&self, container: &Container, side: Side) -> Resources {
        let mut held = container.resources.side(side).clone();
        let status =
            self.statuses.iter().copied().flatten().find(|status| status.name == container.name);
        if let Some(ContainerStatus { resources: Some(actual), allocated_resources, .. }) = status {
            if self.resize_infeasible {
                held.clear();
            }
            merge(&mut held, actual.side(side), Quantity::max);
            if side == Side::Requests {
                merge(&mut held, allocated_resources, Quantity::max);
            }
        }
        held
    }
}

fn merge(total: &mut Resources, more: &Resources, combine: fn(Quantity, Quantity) -> Quantity) {
    for (name, amount) in more {
        let entry = total.entry(name.clone());
        entry.and_modify(|known| *known = combine(*known, *amount)).or_insert(*amount);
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
