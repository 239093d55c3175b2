//! Checks an object against a selector, as the API server would.

use std::{borrow::Cow, cell::OnceCell};

use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::{NAME, NAMESPACE, Selector, Subject, Term};
use crate::{Metadata, Record, Resource, wire::Format};

/// An undecoded object. Each part is parsed when a selector term first needs it.
pub(crate) struct RawObject<'a> {
    pub(crate) format: Format,
    pub(crate) bytes: &'a [u8],
    resource: &'a Resource,
    metadata: OnceCell<Option<Metadata>>,
    json: OnceCell<Option<Value>>,
}

impl<'a> RawObject<'a> {
    pub(crate) fn new(resource: &'a Resource, format: Format, bytes: &'a [u8]) -> Self {
        Self { format, bytes, resource, metadata: OnceCell::new(), json: OnceCell::new() }
    }

    fn metadata(&self) -> Option<&Metadata> {
        #[derive(Deserialize, Message)]
        struct Described {
            #[prost(message, required, tag = 1)]
            metadata: Metadata,
        }

        let parse = || Some(self.format.parse::<Described>(self.bytes).ok()?.metadata);
        self.metadata.get_or_init(parse).as_ref()
    }

    /// Reads a pod's scheduler without decoding the pod, since most pods are of no interest to a
    /// reader that selects by it. Only protobuf can skip the other fields cheaply.
    fn peek(&self, field: &str) -> Option<String> {
        #[derive(Message)]
        struct Pod {
            #[prost(message, required, tag = 2)]
            spec: Spec,
        }
        #[derive(Message)]
        struct Spec {
            #[prost(string, tag = 19)]
            scheduler_name: String,
        }

        match (self.format, self.resource.group, self.resource.plural, field) {
            (Format::Protobuf, "", "pods", "spec.schedulerName") => {
                Some(Pod::decode(self.bytes).ok()?.spec.scheduler_name)
            }
            _ => None,
        }
    }

    /// A field's name is its path in the JSON, with a few exceptions among the built-in types.
    fn field(&self, field: &str) -> Option<Cow<'_, str>> {
        let parse = || {
            let json = (self.format == Format::Json).then_some(self.bytes)?;
            serde_json::from_slice(json).ok()
        };
        let json = self.json.get_or_init(parse).as_ref()?;
        let at = |path: &str| match path.split('.').fold(json, |parent, name| &parent[name]) {
            Value::Null => None,
            Value::String(text) => (!text.is_empty()).then_some(Cow::from(text)),
            other => Some(other.to_string().into()),
        };
        let (value, if_omitted) = match (self.resource.group, self.resource.plural, field) {
            ("", "pods", "spec.host") => (at("spec.nodeName"), ""),
            ("", "pods", "spec.hostNetwork") | ("", "nodes", "spec.unschedulable") => {
                (at(field), "false")
            }
            ("", "events", "source") => (at("source.component").or(at("reportingComponent")), ""),
            ("batch", "jobs", "status.successful") => (at("status.succeeded"), "0"),
            ("" | "apps", _, "status.replicas") => (at(field), "0"),
            _ => (at(field), ""),
        };
        Some(value.unwrap_or(if_omitted.into()))
    }
}

impl Selector {
    /// Returns whether the object matches, or `None` if it is unreadable or `record` is needed.
    pub(crate) fn selects<R: Record>(
        &self,
        object: &RawObject<'_>,
        record: Option<&R>,
    ) -> Option<bool> {
        let mut verdict = Some(true);
        for term in &self.0 {
            match term.is_met(object, record) {
                Some(false) => return Some(false),
                Some(true) => {}
                None => verdict = None,
            }
        }
        verdict
    }

    /// Whether a term is about a field that neither the metadata nor the record has.
    pub(crate) fn needs_json<R: Record>(&self) -> bool {
        self.0.iter().filter_map(Term::body_field).any(|field| reader_of::<R>(field).is_none())
    }
}

impl Term {
    fn is_met<R: Record>(&self, object: &RawObject<'_>, record: Option<&R>) -> Option<bool> {
        let value: Option<Cow<'_, str>> = match &self.subject {
            Subject::Label(key) => object.metadata()?.labels.get(key).map(Cow::from),
            Subject::Controller(resource) => {
                let owner = object.metadata()?.owner_references.iter().find(|it| it.controller);
                let owner = owner.filter(|it| resource.is_named_by(&it.api_version, &it.kind));
                owner.map(|owner| Cow::from(&owner.name))
            }
            Subject::Annotations(keys) => {
                let annotations = &object.metadata()?.annotations;
                keys.iter().find_map(|key| annotations.get(*key)).map(Cow::from)
            }
            Subject::Field(field) => Some(match (field.as_str(), reader_of::<R>(field)) {
                (NAME, _) => object.metadata()?.name.as_str().into(),
                (NAMESPACE, _) => object.metadata()?.namespace.as_str().into(),
                (_, Some(read)) => match record {
                    Some(record) => read(record).into(),
                    None => object.peek(field)?.into(),
                },
                (_, None) => object.field(field)?,
            }),
        };
        Some(self.test.passes(value.as_deref()))
    }
}

fn reader_of<R: Record>(field: &str) -> Option<fn(&R) -> &str> {
    R::SELECTABLE_FIELDS.iter().find(|(name, _)| *name == field).map(|(_, read)| *read)
}
