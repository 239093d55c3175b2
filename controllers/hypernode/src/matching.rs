//! Which Nodes a member selects. Status, the webhook and `topology` all ask here.

use controllers_framework::input::names::{is_label_key, is_label_value};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use regex::{Regex, RegexBuilder};
use shared_informers::records::{Node, Selector};

const LONGEST_PATTERN: usize = 16 << 10;
const LARGEST_COMPILED_PATTERN: usize = 2 << 20;

pub(super) enum Matcher<'a> {
    Name(&'a str),
    Pattern(Regex),
    Labels(Vec<Requirement<'a>>),
}

pub(super) struct Requirement<'a> {
    key: &'a str,
    /// Empty for any value.
    values: &'a [String],
    negated: bool,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(selector: Option<&'a Selector>) -> Result<Self, String> {
        match selector {
            Some(Selector::Exact(name)) if name.is_empty() => Err("exactMatch has no name".into()),
            Some(Selector::Exact(name)) => Ok(Self::Name(name)),
            Some(Selector::Regex(pattern)) => compile(pattern).map(Self::Pattern),
            Some(Selector::Labels(selector)) => requirements(selector).map(Self::Labels),
            _ => Err("it needs exactly one of exactMatch, regexMatch and labelMatch".into()),
        }
    }

    pub(super) fn matches(&self, node: &Node) -> bool {
        let meets = |requirement: &Requirement<'_>| {
            let is_listed = |value: &str| {
                requirement.values.is_empty()
                    || requirement.values.iter().any(|listed| listed == value)
            };
            node.labels.get(requirement.key).is_some_and(|value| is_listed(value))
                != requirement.negated
        };
        match self {
            Self::Name(name) => node.meta.name() == name,
            Self::Pattern(pattern) => pattern.is_match(node.meta.name()),
            Self::Labels(requirements) => {
                !requirements.is_empty() && requirements.iter().all(meets)
            }
        }
    }
}

pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    if !(1..=LONGEST_PATTERN).contains(&pattern.len()) {
        return Err("the pattern is empty or over 16 KiB".into());
    }
    RegexBuilder::new(pattern).size_limit(LARGEST_COMPILED_PATTERN).build().map_err(|error| {
        // The lines before the last one draw the pattern.
        let error = error.to_string();
        format!(
            "the pattern does not compile: {}",
            error.lines().last().unwrap_or_default().trim_start_matches("error: ")
        )
    })
}

fn requirements(selector: &LabelSelector) -> Result<Vec<Requirement<'_>>, String> {
    let mut all = Vec::new();
    for (key, value) in selector.match_labels.iter().flatten() {
        all.push(Requirement { key, values: std::slice::from_ref(value), negated: false });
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
