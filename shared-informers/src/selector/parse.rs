//! Kubernetes' syntax for selectors.

use std::collections::BTreeSet;

use super::{Selector, Subject, Term, Test};

/// An error for text that cannot be parsed as a label or field selector.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a valid {kind} selector: {problem}")]
pub struct InvalidSelector {
    text: String,
    kind: &'static str,
    problem: String,
}

impl Selector {
    pub(crate) fn labels(text: &str) -> Result<Self, InvalidSelector> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut is_in_set = false;
        let terms = text.split(|c| {
            is_in_set = c == '(' || (is_in_set && c != ')');
            c == ',' && !is_in_set
        });
        let terms: Result<_, _> = terms.map(|term| label_term(term.trim())).collect();
        terms.map(Self).map_err(|problem| InvalidSelector {
            text: text.into(),
            kind: "label",
            problem,
        })
    }

    pub(crate) fn fields(text: &str) -> Result<Self, InvalidSelector> {
        let mut is_escaped = false;
        let terms = text.split(|c| {
            let ends_term = c == ',' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            ends_term
        });
        let terms: Result<_, _> = terms.filter(|term| !term.is_empty()).map(field_term).collect();
        terms.map(Self).map_err(|problem| InvalidSelector {
            text: text.into(),
            kind: "field",
            problem,
        })
    }
}

fn label_term(term: &str) -> Result<Term, String> {
    if let Some(key) = term.strip_prefix('!') {
        return Ok(Term { subject: label(key.trim())?, test: Test::Absent });
    }
    let end_of_key = term.find(|c: char| c.is_whitespace() || "=!<>(".contains(c));
    let (key, rest) = term.split_at(end_of_key.unwrap_or(term.len()));
    let after = |operator: &str| Some(rest.trim_start().strip_prefix(operator)?.trim_start());
    let set_after = |operator| after(operator)?.strip_prefix('(')?.strip_suffix(')');
    let number = |text: &str| {
        let number = text.parse().ok().filter(|_| is_name(text));
        number.ok_or_else(|| format!("{text:?} is not a whole number"))
    };
    let test = if rest.is_empty() {
        Test::Exists
    } else if let Some(value) = after("==").or(after("=")) {
        Test::In(label_values([value])?)
    } else if let Some(value) = after("!=") {
        Test::NotIn(label_values([value])?)
    } else if let Some(set) = set_after("in") {
        Test::In(label_values(set.split(','))?)
    } else if let Some(set) = set_after("notin") {
        Test::NotIn(label_values(set.split(','))?)
    } else if let Some(limit) = after(">") {
        Test::Above(number(limit)?)
    } else if let Some(limit) = after("<") {
        Test::Below(number(limit)?)
    } else {
        return Err(format!("{key:?} must be followed by =, !=, in (…), notin (…), < or >"));
    };
    Ok(Term { subject: label(key)?, test })
}

fn label(key: &str) -> Result<Subject, String> {
    let is_domain = |domain: &str| {
        domain.len() <= 253
            && domain.split('.').all(|part| {
                is_word(part) && !part.contains(|c: char| c == '_' || c.is_ascii_uppercase())
            })
    };
    let is_key = key
        .split_once('/')
        .map_or(is_name(key), |(domain, name)| is_domain(domain) && is_name(name));
    is_key
        .then(|| Subject::Label(key.into()))
        .ok_or_else(|| format!("{key:?} is not a valid label key"))
}

fn label_values<'a>(values: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>, String> {
    let checked = |value: &str| {
        let is_value = value.is_empty() || is_name(value);
        is_value
            .then(|| value.into())
            .ok_or_else(|| format!("{value:?} is not a valid label value"))
    };
    values.into_iter().map(str::trim).map(checked).collect()
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text)
}

fn is_word(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|c| is_alphanumeric(c) || "-_.".contains(c))
}

fn field_term(term: &str) -> Result<Term, String> {
    let (field, value) = term.split_once('=').ok_or_else(|| format!("{term:?} has no = or !="))?;
    let (field, test) = match field.strip_suffix('!') {
        Some(field) => (field, Test::NotIn([unescaped(value)?].into())),
        None => (field, Test::In([unescaped(value.strip_prefix('=').unwrap_or(value))?].into())),
    };
    if !is_word(field) {
        return Err(format!("{field:?} is not a valid field name"));
    }
    Ok(Term { subject: Subject::Field(field.into()), test })
}

fn unescaped(value: &str) -> Result<String, String> {
    let mut chars = value.chars();
    let unescaped = std::iter::from_fn(|| {
        Some(match chars.next()? {
            '\\' => chars.next().filter(|c| r"\,=".contains(*c)),
            c => (c != '=').then_some(c),
        })
    });
    let unescaped: Option<_> = unescaped.collect();
    unescaped.ok_or_else(|| format!(r"in {value:?}, each \ and = needs a \ before it"))
}
