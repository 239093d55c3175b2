//! Label and field selectors: their terms, their union, and their text in a URL.

mod object;
mod parse;

use std::collections::BTreeSet;

pub(crate) use self::object::RawObject;
pub use self::parse::InvalidSelector;
use crate::Resource;

pub(crate) const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

/// Selects the objects that meet every term.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selector(pub(crate) Vec<Term>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Term {
    pub(crate) subject: Subject,
    pub(crate) test: Test,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Subject {
    Label(String),
    Field(String),
    /// The controlling owner, if it is of this type.
    Controller(&'static Resource),
    /// The first of these annotations that the object has.
    Annotations(&'static [&'static str]),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Test {
    pub(crate) fn passes(&self, value: Option<&str>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Above(limit) => number().is_some_and(|number| number > *limit),
            Self::Below(limit) => number().is_some_and(|number| number < *limit),
        }
    }

    /// Returns a test that accepts every value that either test accepts, if there is a simple one.
    fn or(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self.clone()),
            (Self::In(one), Self::In(other)) => Some(Self::In(one | other)),
            (Self::NotIn(one), Self::NotIn(other)) => Some(Self::NotIn(one & other)),
            (Self::In(_), Self::Exists) | (Self::Exists, Self::In(_)) => Some(Self::Exists),
            _ => None,
        }
    }
}

impl Term {
    pub(crate) fn field_in(field: &str, values: impl IntoIterator<Item = String>) -> Self {
        Self { subject: Subject::Field(field.into()), test: Test::In(values.into_iter().collect()) }
    }

    /// The field, if the term is about one outside the metadata.
    pub(crate) fn body_field(&self) -> Option<&str> {
        match &self.subject {
            Subject::Field(field) if field != NAME && field != NAMESPACE => Some(field),
            _ => None,
        }
    }

    /// Formats the term, or returns `None` if Kubernetes' selector syntax cannot express it.
    fn text(&self) -> Option<String> {
        let list = |values: &BTreeSet<String>| Vec::from_iter(values.clone()).join(",");
        let escaped =
            |value: &str| value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        Some(match (&self.subject, &self.test) {
            (_, Test::In(values) | Test::NotIn(values)) if values.is_empty() => return None,
            (Subject::Label(key), Test::In(values)) if values.len() == 1 => {
                format!("{key}={}", list(values))
            }
            (Subject::Label(key), Test::NotIn(values)) if values.len() == 1 => {
                format!("{key}!={}", list(values))
            }
            (Subject::Label(key), Test::In(values)) => format!("{key} in ({})", list(values)),
            (Subject::Label(key), Test::NotIn(values)) => format!("{key} notin ({})", list(values)),
            (Subject::Label(key), Test::Exists) => key.clone(),
            (Subject::Label(key), Test::Absent) => format!("!{key}"),
            (Subject::Label(key), Test::Above(limit)) => format!("{key}>{limit}"),
            (Subject::Label(key), Test::Below(limit)) => format!("{key}<{limit}"),
            (Subject::Field(field), Test::In(values)) if values.len() == 1 => {
                format!("{field}={}", escaped(&list(values)))
            }
            (Subject::Field(field), Test::NotIn(values)) if values.len() == 1 => {
                format!("{field}!={}", escaped(&list(values)))
            }
            (Subject::Field(_) | Subject::Controller(_) | Subject::Annotations(_), _) => {
                return None;
            }
        })
    }
}

impl Selector {
    /// Returns a selector that the API server supports, and that matches at least every object that
    /// any of `selectors` matches.
    pub(crate) fn union<'a>(selectors: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut selectors = selectors.into_iter();
        let mut terms = selectors.next().cloned().unwrap_or_default().0;
        for Self(others) in selectors {
            let widened = |term: Term| {
                if others.contains(&term) {
                    return Some(term);
                }
                let mut others = others.iter().filter(|other| other.subject == term.subject);
                let test = others.find_map(|other| term.test.or(&other.test))?;
                Some(Term { test, ..term })
            };
            terms = terms.into_iter().filter_map(widened).collect();
        }
        terms.retain(|term| term.text().is_some());
        Self(terms)
    }

    /// Returns the terms that remain to be checked on an object that `other` has selected.
    pub(crate) fn without(&self, other: &Self) -> Self {
        Self(self.0.iter().filter(|term| !other.0.contains(term)).cloned().collect())
    }

    /// The parameters of a list or watch, each followed by `&`.
    pub(crate) fn parameters(&self) -> String {
        let parameter = |name: &str, is_label: bool| {
            let is_meant = |term: &&Term| matches!(term.subject, Subject::Label(_)) == is_label;
            let terms = Vec::from_iter(self.0.iter().filter(is_meant).filter_map(Term::text));
            (!terms.is_empty())
                .then(|| format!("{name}={}&", crate::resource::escaped(&terms.join(","))))
        };
        parameter("labelSelector", true)
            .into_iter()
            .chain(parameter("fieldSelector", false))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(selector: &Selector) -> String {
        Vec::from_iter(selector.0.iter().filter_map(Term::text)).join(",")
    }

    #[test]
    fn the_union_is_as_narrow_as_a_selector_can_say() {
        for (one, other, union) in [
            ("a=1,b=2", "b==2, a in (1)", "a=1,b=2"),
            ("a=1,b=2", "a=3", "a in (1,3)"),
            ("a=1", "a", "a"),
            ("a notin (1,2)", "a!=2", "a!=2"),
            ("a!=1", "a!=2", ""),
            ("a=1", "b=1", ""),
            ("a=1", "!a", ""),
            ("a=1", "", ""),
        ] {
            let selectors = [one, other].map(|text| Selector::labels(text).unwrap());
            assert_eq!(text(&Selector::union(&selectors)), union, "{one} or {other}");
        }
        let fields = ["f=1,g!=x", "g!=x,f=2"].map(|text| Selector::fields(text).unwrap());
        assert_eq!(text(&Selector::union(&fields)), "g!=x", "fields have no `in`");
    }

    #[test]
    fn the_union_loses_no_object() {
        let texts =
            ["a=1", "a in (1,2)", "a!=1", "a notin (2,)", "a", "!a", "a>1", "a<2", "a,a!=2"];
        let selectors = texts.map(|text| Selector::labels(text).unwrap());
        for (one, other) in selectors.iter().flat_map(|one| selectors.iter().map(move |b| (one, b)))
        {
            let sent = Selector::labels(&text(&Selector::union([one, other]))).unwrap();
            for value in [None, Some(""), Some("1"), Some("2"), Some("x")] {
                let selects = |by: &Selector| by.0.iter().all(|term| term.test.passes(value));
                for own in [one, other] {
                    assert_eq!(selects(own), selects(&sent) && selects(&own.without(&sent)));
                }
            }
        }
    }

    #[test]
    fn text_keeps_its_meaning_or_is_refused() {
        let labels = Selector::labels(" example.com/a in ( x , y ) ,! b,c= ,in notin(in),n>3");
        assert_eq!(text(&labels.unwrap()), "example.com/a in (x,y),!b,c=,in!=in,n>3");
        let fields = Selector::fields(r"spec.a==x\,y\=\\,,b!=").unwrap();
        assert_eq!(fields.0[0], Term::field_in("spec.a", [r"x,y=\".into()]));
        assert_eq!(text(&fields), r"spec.a=x\,y\=\\,b!=");

        for bad in ["a=b=c", "a in b", "a in (b", "a,", "=b", "a b", "a>x", "a=b&c", "A/b", "-a"] {
            let error = Selector::labels(bad).unwrap_err().to_string();
            assert!(
                error.starts_with(&format!("{bad:?} is not a valid label selector: ")),
                "{error}"
            );
        }
        for bad in ["a", "=b", "a=b=c", r"a=b\c", r"a=b\", "a in (b)"] {
            assert!(Selector::fields(bad).is_err(), "{bad}");
        }
    }
}
