//! Resource types and their URLs.

use std::{fmt::Display, marker::PhantomData};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    Fields, ObjectKey, Text,
    meta::group_of,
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
    /// The API version that is used for reads and writes.
    pub version: &'static str,
    /// The API version to list and watch if the server does not serve `version`.
    pub older_version: Option<&'static str>,
    /// The kind, such as `Pod`.
    pub kind: &'static str,
    /// The plural resource name, such as `pods`.
    pub plural: &'static str,
}

impl Resource {
    /// Creates a resource type with a single API version.
    pub const fn new(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, older_version: None, kind, plural }
    }

    /// Sets an older API version to list and watch on servers that lack the main version.
    pub const fn or_version(self, version: &'static str) -> Self {
        Self { older_version: Some(version), ..self }
    }

    /// Returns the `apiVersion` of the type's objects, such as `apps/v1`.
    pub fn api_version(&self) -> String {
        match self.group {
            "" => self.version.to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// Returns `true` if a reference with this `apiVersion` and kind means the type, in any version.
    pub(crate) fn is_named_by(&self, api_version: &str, kind: &str) -> bool {
        kind == self.kind && group_of(api_version) == self.group
    }

    /// Returns the name that kubectl and CRDs use, such as `leases.coordination.k8s.io`.
    pub fn qualified_name(&self) -> String {
        match self.group {
            "" => self.plural.to_owned(),
            group => format!("{}.{group}", self.plural),
        }
    }

    /// Returns the URL path of the objects in `namespace`, or of all objects if `namespace` is
    /// empty.
    pub fn collection_path(&self, namespace: &str) -> String {
        self.collection_path_in(self.version, namespace)
    }

    /// Returns the URL path of one object.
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

    /// Returns the URL of a list or watch. It ends in `?` or `&`, so parameters can be appended.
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

/// A resource type, together with the record type `R` that its objects are decoded into.
pub struct Kind<R> {
    /// The resource type.
    pub resource: &'static Resource,
    pub(crate) fields: Option<Fields>,
    record: PhantomData<fn() -> R>,
}

impl<R> Kind<R> {
    /// Creates a `Kind` that decodes objects of `resource` into `R`, with `R`'s default fields.
    pub const fn new(resource: &'static Resource) -> Self {
        Self { resource, fields: None, record: PhantomData }
    }

    /// Declares the labels, annotations and costly fields that the caller reads.
    ///
    /// Stores, live reads and [`Self::decode`] all keep these fields. A store's records may also
    /// contain fields that other readers have declared.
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

    /// Removes the size limits from the declaration.
    ///
    /// Use this for a live read of an object whose record [is abridged](crate::Pairs::is_abridged).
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

/// The part of the cluster that a watch covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// All objects of the type in the cluster.
    All,
    /// The objects in one namespace.
    Namespace(Text),
    /// A single object. This lets an RBAC rule restrict access with `resourceNames`.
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
