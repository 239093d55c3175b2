//! Resource types and their URLs.

use std::{fmt::Display, marker::PhantomData};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    Fields, ObjectKey, Text,
    selector::{NAME, Selector, Term},
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Escapes text for one segment of a path or one value of a query.
pub(crate) fn escaped(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

/// A resource type of the Kubernetes API.
#[derive(Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Resource {
    /// The API group, empty for the core group.
    pub group: &'static str,
    /// The version that is read and written.
    pub version: &'static str,
    /// The version that is watched where `version` is not served.
    pub older_version: Option<&'static str>,
    /// Such as `Pod`.
    pub kind: &'static str,
    /// Such as `pods`.
    pub plural: &'static str,
}

impl Resource {
    /// A type with one version.
    pub const fn new(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, older_version: None, kind, plural }
    }

    /// The same type, watched in `version` on servers that lack the newer one.
    pub const fn or_version(self, version: &'static str) -> Self {
        Self { older_version: Some(version), ..self }
    }

    /// The value of an object's `apiVersion`.
    pub fn api_version(&self) -> String {
        match self.group {
            "" => self.version.to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The name that kubectl and CRDs use, such as `leases.coordination.k8s.io`.
    pub fn qualified_name(&self) -> String {
        match self.group {
            "" => self.plural.to_owned(),
            group => format!("{}.{group}", self.plural),
        }
    }

    /// The path of the objects in a namespace, or of all objects if that is empty.
    pub fn collection_path(&self, namespace: &str) -> String {
        self.collection_path_in(self.version, namespace)
    }

    /// The path of one object.
    pub fn object_path(&self, key: &ObjectKey) -> String {
        format!("{}/{}", self.collection_path(&key.namespace), escaped(&key.name))
    }

    fn collection_path_in(&self, version: &str, namespace: &str) -> String {
        let root = match self.group {
            "" => format!("/api/{version}"),
            group => format!("/apis/{group}/{version}"),
        };
        match namespace {
            "" => format!("{root}/{}", self.plural),
            _ => format!("{root}/namespaces/{}/{}", escaped(namespace), self.plural),
        }
    }

    /// The URL of a list or watch, ready for more parameters.
    pub(crate) fn query(&self, version: &str, scope: &Scope, selector: &Selector) -> String {
        let mut selector = selector.clone();
        let namespace = match scope {
            Scope::All => "",
            Scope::Namespace(namespace) => namespace,
            Scope::Object(key) => {
                selector.0.insert(0, Term::field_in(NAME, [key.name.to_string()]));
                &key.namespace
            }
        };
        format!("{}?{}", self.collection_path_in(version, namespace), selector.parameters())
    }
}

/// A resource type together with the record `R` that is kept of its objects.
pub struct Kind<R> {
    /// The resource type.
    pub resource: &'static Resource,
    pub(crate) fields: Option<Fields>,
    record: PhantomData<fn() -> R>,
}

impl<R> Kind<R> {
    /// Pairs a resource type with a record.
    pub const fn new(resource: &'static Resource) -> Self {
        Self { resource, fields: None, record: PhantomData }
    }

    /// Declares the labels, annotations and costly fields that are read. Stores, live reads and
    /// [`Self::decode`] then all keep them. A store may have more, which others have declared.
    ///
    /// ```
    /// use shared_informers::{Fields, Kind, records::{self, Pod}};
    ///
    /// const PODS: Kind<Pod> = records::PODS.keeping(Fields::NONE.labels(&["example.com/*"]));
    ///
    /// let pod = PODS.decode(br#"{"metadata": {"labels": {"example.com/a": "1", "b": "2"}}}"#)?;
    /// assert!(pod.labels.has("example.com/a", "1") && pod.labels.get("b").is_none());
    /// # Ok::<_, shared_informers::DecodeError>(())
    /// ```
    pub const fn keeping(self, fields: Fields) -> Self {
        Self { fields: Some(fields), ..self }
    }

    /// The same declaration with every value whole, for a live read of an object that
    /// [is abridged](crate::Pairs::is_abridged).
    pub const fn without_limits(mut self) -> Self {
        if let Some(fields) = self.fields {
            self.fields = Some(fields.without_limits());
        }
        self
    }
}

impl<R> Clone for Kind<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Kind<R> {}

/// Which objects of a type a store holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// Those of the whole cluster.
    All,
    /// Those of one namespace.
    Namespace(Text),
    /// A single object, so that RBAC can name it.
    Object(ObjectKey),
}

impl Scope {
    pub(crate) fn covers(&self, key: &ObjectKey) -> bool {
        match self {
            Self::All => true,
            Self::Namespace(namespace) => *namespace == key.namespace,
            Self::Object(only) => only == key,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: Resource = Resource::new("", "v1", "ConfigMap", "configmaps");

    #[test]
    fn names_stay_text_in_paths_and_selectors() {
        let key = ObjectKey::new("a/b", "c?d,e=f");
        assert_eq!(MAPS.object_path(&key), "/api/v1/namespaces/a%2Fb/configmaps/c%3Fd%2Ce%3Df");
        assert_eq!(
            MAPS.query("v1", &Scope::Object(key), &Selector::default()),
            "/api/v1/namespaces/a%2Fb/configmaps?fieldSelector=metadata.name%3Dc%3Fd%5C%2Ce%5C%3Df&"
        );
    }
}
