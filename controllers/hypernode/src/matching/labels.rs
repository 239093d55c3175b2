//! Evaluates the `labelMatch` selector of a HyperNode member.

use std::collections::BTreeSet;

use controllers_framework::input::names::{is_label_key, is_label_value};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use shared_informers::Pairs;

pub(crate) struct Requirement<'a> {
    key: &'a str,
    /// The values to look for. An empty set means any value.
    values: BTreeSet<&'a str>,
    negated: bool,
}

/// An empty selector matches nothing, as in Volcano.
pub(crate) fn matches(requirements: &[Requirement<'_>], labels: &Pairs) -> bool {
    let is_met = |Requirement { key, values, negated }: &Requirement<'_>| {
        let value = labels.get(key);
        value.is_some_and(|value| values.is_empty() || values.contains(value.as_str())) != *negated
    };
    !requirements.is_empty() && requirements.iter().all(is_met)
}

pub(crate) fn requirements(selector: &LabelSelector) -> Result<Vec<Requirement<'_>>, String> {
    let mut all = Vec::new();
    for (key, value) in selector.match_labels.iter().flatten() {
        all.push(Requirement { key, values: [value.as_str()].into(), negated: false });
    }
    for expression in selector.match_expressions.iter().flatten() {
        let values = expression.values.as_deref().unwrap_or_default();
        let negated =
            match (expression.operator.as_str(), values.is_empty()) {
                ("In", false) | ("Exists", true) => false,
                ("NotIn", false) | ("DoesNotExist", true) => true,
                _ => return Err(
                    "labelMatch needs In or NotIn with values, or Exists or DoesNotExist without"
                        .into(),
                ),
            };
        let values = values.iter().map(String::as_str).collect();
        all.push(Requirement { key: &expression.key, values, negated });
    }
    let is_valid = |requirement: &&Requirement<'_>| {
        is_label_key(requirement.key)
            && requirement.values.iter().all(|value| is_label_value(value))
    };
    match all.iter().find(|requirement| !is_valid(requirement)) {
        Some(invalid) => {
            Err(format!("labelMatch has an invalid key or value at {:.80?}", invalid.key))
        }
        None => Ok(all),
    }
}
