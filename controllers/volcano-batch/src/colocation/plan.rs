//! Decides which ColocationConfiguration applies to a pod.

use std::{collections::BTreeMap, sync::Arc};

use controllers_framework::{Change, Plan};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use shared_informers::{
    DecodeError, Decoder, Fields, Kind, Meta, Metadata, Record, Resource,
    records::{self, Pod},
};

use crate::api::is_zero;

const NAME: &str = "volcano.sh/colocation-config-name";
const SETTINGS: &str = "volcano.sh/colocation-config";
/// This value tells the node agent to undo earlier settings.
const NO_SETTINGS: &str = "{}";

pub(super) const ANNOTATIONS: &[&str] = &[NAME, SETTINGS];
const OF_PODS: Fields = Fields::NONE.annotations(ANNOTATIONS);
pub(super) const PODS: Kind<Pod> = records::PODS.keeping(OF_PODS.labels(&["*"]));
pub(super) const PODS_WITHOUT_LABELS: Kind<Pod> = records::PODS.keeping(OF_PODS);
pub(super) const CONFIGURATIONS: Kind<Configuration> = Kind::new(&Resource::new(
    "config.volcano.sh",
    "v1alpha1",
    "ColocationConfiguration",
    "colocationconfigurations",
));

#[derive(PartialEq)]
pub(super) struct Configuration {
    pub(super) meta: Meta,
    created: Option<Timestamp>,
    /// The selector, or the reason why it is invalid. `None` selects no pods.
    selector: Option<Result<Selector, String>>,
    /// The JSON to put in the pod's `volcano.sh/colocation-config` annotation.
    settings: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(skip_serializing)]
    selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_qos: Option<MemoryQos>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MemoryQos {
    #[serde(skip_serializing_if = "is_zero")]
    high_ratio: i64,
    #[serde(skip_serializing_if = "is_zero")]
    low_ratio: i64,
    #[serde(skip_serializing_if = "is_zero")]
    min_ratio: i64,
}

impl Record for Configuration {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Wire {
            metadata: Metadata,
            spec: Spec,
        }
        let Wire { metadata, spec } = serde_json::from_slice(json)?;
        Ok(Self {
            meta: decoder.meta(&metadata),
            created: metadata.created(),
            settings: serde_json::to_string(&spec)?,
            selector: spec.selector.map(checked),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

fn checked(selector: LabelSelector) -> Result<Selector, String> {
    // The kube crate lets `NotIn` with no values select every pod, but Kubernetes rejects it.
    let mut expressions = selector.match_expressions.iter().flatten();
    match expressions
        .find(|it| it.operator.ends_with("In") == it.values.as_ref().is_none_or(Vec::is_empty))
    {
        Some(wrong) => Err(format!(
            "the expression for {:.80?} is invalid: In and NotIn need values, and other \
             operators take none",
            wrong.key
        )),
        None => Selector::try_from(selector).map_err(|error| error.to_string()),
    }
}

pub(super) fn is_configured(pod: &Pod) -> bool {
    ANNOTATIONS.iter().any(|key| pod.annotations.get(key).is_some())
}

pub(super) fn for_configuration(configuration: &Configuration) -> Plan {
    let mut plan = Plan::default();
    if let Some(Err(error)) = &configuration.selector {
        plan.warn(&configuration.meta, "InvalidSelector", format!("it selects no pod: {error}"));
    }
    plan
}

/// Plans the update of a pod's annotations. `configurations` are those in the pod's namespace.
pub(super) fn for_pod(pod: &Pod, configurations: &[Arc<Configuration>]) -> Plan {
    let labels = BTreeMap::from_iter(
        pod.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())),
    );
    let selects = |it: &&Arc<Configuration>| matches!(&it.selector, Some(Ok(selector)) if selector.matches(&labels));
    let newest =
        configurations.iter().filter(selects).max_by_key(|it| (it.created, it.meta.name()));
    let (name, settings, reason) = match newest {
        Some(it) => {
            (Some(it.meta.name()), it.settings.as_str(), "a ColocationConfiguration selects it")
        }
        None if is_configured(pod) => {
            (None, NO_SETTINGS, "no ColocationConfiguration selects it any more")
        }
        None => return Plan::default(),
    };
    let mut plan = Plan::default();
    if pod.annotations.get(NAME) != name || !pod.annotations.has(SETTINGS, settings) {
        let patch = json!({"metadata": {"annotations": {NAME: name, SETTINGS: settings}}});
        plan.then([Change::patch(&pod.meta, patch, reason)]);
    }
    plan
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::{Builder, object, pod};
    use serde_json::Value;

    use super::*;

    fn configuration(name: &str, day: u8, selector: Value) -> Arc<Configuration> {
        let created =
            json!({"metadata": {"creationTimestamp": format!("2025-01-0{day}T00:00:00Z")}});
        let spec = json!({"selector": selector, "memoryQos": {"minRatio": 0, "lowRatio": day, "highRatio": 100}});
        object(CONFIGURATIONS, &format!("default/{name}")).with(&created).spec(&spec).build()
    }

    fn web() -> Builder<Pod> {
        pod("web").of_kind(PODS).label("app", "web")
    }

    #[test]
    fn the_newest_that_selects_a_pod_wins_and_none_resets_it() {
        let all = [
            configuration("old", 1, json!({})),
            configuration("new", 2, json!({"matchLabels": {"app": "web"}})),
            configuration("other", 3, json!({"matchLabels": {"app": "db"}})),
            configuration("none", 4, Value::Null),
        ];
        let patch = for_pod(&web().build(), &all).bodies().remove(0);
        let settings = r#"{"memoryQos":{"highRatio":100,"lowRatio":2}}"#;
        assert_eq!(patch["metadata"]["annotations"], json!({NAME: "new", SETTINGS: settings}));
        let configured = web().with(&patch);
        assert!(for_pod(&configured.build(), &all).is_empty());

        let reset = for_pod(&configured.build(), &all[2..]).bodies().remove(0);
        assert_eq!(reset["metadata"]["annotations"], json!({NAME: null, SETTINGS: "{}"}));
        assert!(for_pod(&configured.with(&reset).build(), &[]).is_empty());
        assert!(for_pod(&web().build(), &[]).is_empty());
    }

    #[test]
    fn a_wrong_selector_selects_nothing_and_says_so() {
        for (operator, values) in
            [("NotIn", json!([])), ("Exists", json!(["a"])), ("Near", json!([]))]
        {
            let expression = json!({"key": "app", "operator": operator, "values": values});
            let wrong = configuration("wrong", 1, json!({"matchExpressions": [expression]}));
            assert_eq!(for_configuration(&wrong).warning_reasons(), ["InvalidSelector"]);
            assert!(for_pod(&web().build(), &[wrong]).is_empty());
        }
    }
}
