//! What a PodGroup asks for, as a whole and for each of its subgroups.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use controllers_framework::{Question, input::names::is_label_key};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use shared_informers::{
    Api, ObjectKey, Resources, Scope, Text,
    records::{NetworkTopology, POD_GROUPS, Pod, PodGroup, least_requests},
};

use crate::{capacity::is_member, kinds::LABELLED_PODS, matching::labels};

pub(super) struct Group {
    pub(super) record: PodGroup,
    pub(super) policies: Vec<Policy>,
    pub(super) task_minimums: BTreeMap<Text, u32>,
    pub(super) phase: String,
}

/// An entry of `spec.subGroupPolicy`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Policy {
    pub(super) name: String,
    pub(super) network_topology: Option<NetworkTopology>,
    sub_group_size: usize,
    label_selector: LabelSelector,
    match_label_keys: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    sub_group_policy: Vec<Policy>,
    min_task_member: BTreeMap<Text, u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Group {
    pub(super) fn of(question: &Question) -> Result<Option<Self>> {
        let Some(record) = question.about(POD_GROUPS)? else { return Ok(None) };
        let Wire { spec, status } =
            serde_json::from_slice(question.json()).context("cannot read the PodGroup")?;
        Ok(Some(Self {
            record,
            policies: spec.sub_group_policy,
            task_minimums: spec.min_task_member,
            phase: status.phase,
        }))
    }

    pub(super) fn key(&self) -> &ObjectKey {
        &self.record.meta.key
    }

    /// Returns whether the group is waiting for Nodes. That includes the phase `Unknown`, in which
    /// some pods run but too many others cannot be scheduled.
    pub(super) fn waits(&self) -> bool {
        !self.record.started || self.phase == "Unknown"
    }

    fn is_of_job(&self) -> bool {
        self.record.owner.as_ref().is_some_and(|it| it.group() == "batch.volcano.sh")
    }

    /// Returns the sentence to append to any advice about changing a setting. It may be empty.
    pub(super) fn caveat(&self) -> &'static str {
        if self.is_of_job() {
            " Volcano refuses that edit to a Job, so create the Job again."
        } else {
            ""
        }
    }

    /// Describes where the user sets a `networkTopology` field, which is seldom on the PodGroup.
    pub(super) fn setting(&self, policy: Option<&Policy>, field: &str) -> String {
        let owner = self.record.owner.as_ref();
        let is_of_job = self.is_of_job();
        let is_generated =
            owner.is_some_and(|it| self.key().name == format!("podgroup-{}", it.uid).as_str());
        match (policy, field) {
            (Some(Policy { name, .. }), _) if is_of_job => {
                format!("partitionPolicy.networkTopology.{field} of the Job's task {name}")
            }
            (Some(Policy { name, .. }), _) => {
                format!("networkTopology.{field} of the subGroupPolicy {name}")
            }
            _ if is_of_job => format!("the Job's spec.networkTopology.{field}"),
            (_, "mode") if is_generated => {
                "the pods' annotation volcano.sh/network-topology-mode".into()
            }
            (_, "highestTierAllowed") if is_generated => {
                "the pods' annotation volcano.sh/network-topology-highest-tier".into()
            }
            _ => format!("the PodGroup's spec.networkTopology.{field}"),
        }
    }

    /// Returns the name and needs of each waiting subgroup of the policy at index `at`. The needs
    /// come from the pods, because the PodGroup does not state them.
    pub(super) async fn subgroups(&self, at: usize, api: &Api) -> Result<Vec<(String, Resources)>> {
        let keys = &self.policies[at].match_label_keys;
        if keys.is_empty() || !keys.iter().all(|key| is_label_key(key)) {
            return Ok(Vec::new());
        }
        Ok(subgroups(&self.policies, at, &self.pods(&keys.join(","), api).await?))
    }

    pub(super) async fn pods(&self, selector: &str, api: &Api) -> Result<Vec<Pod>> {
        let scope = Scope::Namespace(self.key().namespace.clone());
        let is_ours = |pod: &Pod| pod.is_live() && is_member(pod, self.key());
        let pods = api.list_live_where(LABELLED_PODS, &scope, selector, is_ours).await;
        pods.context("cannot list the gang's pods")
    }
}

impl Policy {
    /// Returns the label values that identify a pod's subgroup, if this policy applies to the pod.
    fn subgroup_of<'a>(&self, pod: &'a Pod) -> Option<Vec<&'a str>> {
        let requirements = labels::requirements(&self.label_selector).ok()?;
        let is_selected = requirements.is_empty() || labels::matches(&requirements, &pod.labels);
        let value =
            |key: &String| pod.labels.get(key).map(Text::as_str).filter(|it| !it.is_empty());
        let values: Vec<_> = self.match_label_keys.iter().map(value).collect::<Option<_>>()?;
        (is_selected && !values.is_empty()).then_some(values)
    }
}

fn subgroups(policies: &[Policy], at: usize, pods: &[Pod]) -> Vec<(String, Resources)> {
    let mut members: BTreeMap<_, Vec<&Pod>> = BTreeMap::new();
    // A pod belongs to the first policy that matches it.
    for pod in
        pods.iter().filter(|pod| policies[..at].iter().all(|it| it.subgroup_of(pod).is_none()))
    {
        if let Some(values) = policies[at].subgroup_of(pod) {
            members.entry(values).or_default().push(pod);
        }
    }
    let size = policies[at].sub_group_size.max(1);
    members.retain(|_, pods| pods.iter().filter(|pod| pod.node_name.is_some()).count() < size);
    members
        .into_iter()
        .map(|(values, pods)| (values.join("-"), least_requests(pods, size, Resources::new())))
        .collect()
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::pod;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_subgroup_needs_its_smallest_pods_and_a_pod_follows_the_first_policy() {
        let policies: Vec<Policy> = serde_json::from_value(json!([
            {"matchLabelKeys": ["part"], "labelSelector": {"matchLabels": {"role": "chief"}}},
            {"matchLabelKeys": ["part"], "subGroupSize": 2},
        ]))
        .unwrap();
        let member = |part, cpu: u8| {
            let container = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}});
            pod("p").spec(&json!({"containers": [container]})).label("part", part)
        };
        let pods = [
            member("a", 1).label("role", "chief"),
            member("a", 8),
            member("a", 2),
            member("a", 4),
            member("placed", 1).running_on("n"),
            member("placed", 1).running_on("n"),
            member("", 1),
        ];
        let pods = pods.map(|pod| LABELLED_PODS.decode(pod.json().to_string().as_bytes()).unwrap());
        let needs = |at| json!(subgroups(&policies, at, &pods));
        assert_eq!(needs(0), json!([["a", {"cpu": "1", "pods": "1"}]]));
        assert_eq!(needs(1), json!([["a", {"cpu": "6", "pods": "2"}]]));
    }
}
