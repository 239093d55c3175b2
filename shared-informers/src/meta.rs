//! Types that all records use: keys, identity, owner references, labels and annotations.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Resource, Text};

/// The namespace and name of an object, which identify it within its resource type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// `metadata.namespace`, which is empty for a cluster-scoped object.
    pub namespace: Text,
    /// `metadata.name`.
    pub name: Text,
}

impl ObjectKey {
    /// Creates the key of a namespaced object.
    pub fn new(namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Creates the key of a cluster-scoped object.
    pub fn cluster(name: impl Into<Text>) -> Self {
        Self::new(Text::default(), name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}", self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// The identity and resource version of the object that a record was decoded from.
///
/// Equality ignores `resource_version`, so subscribers are not notified when only fields outside
/// the record change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Meta {
    /// The object's type.
    pub resource: &'static Resource,
    /// The object's namespace and name.
    pub key: ObjectKey,
    /// `metadata.uid`.
    pub uid: Text,
    /// `metadata.resourceVersion`.
    pub resource_version: Text,
    /// Whether `metadata.deletionTimestamp` is set.
    pub terminating: bool,
}

impl Meta {
    /// Returns `metadata.name`.
    pub fn name(&self) -> &Text {
        &self.key.name
    }
}

impl PartialEq for Meta {
    fn eq(&self, other: &Self) -> bool {
        self.uid == other.uid && self.key == other.key && self.terminating == other.terminating
    }
}

/// An entry of `metadata.ownerReferences`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Owner {
    /// The owner's API version, such as `apps/v1`.
    pub api_version: Text,
    /// The owner's kind, such as `ReplicaSet`.
    pub kind: Text,
    /// The owner's name.
    pub name: Text,
    /// The owner's UID.
    pub uid: Text,
    /// Whether this is the controlling owner.
    #[serde(default)]
    pub controller: bool,
}

impl Owner {
    /// Creates an owner reference to the object `meta`, with `controller` set.
    pub fn controlling(meta: &Meta) -> Self {
        Self {
            api_version: meta.resource.api_version().into(),
            kind: meta.resource.kind.into(),
            name: meta.name().clone(),
            uid: meta.uid.clone(),
            controller: true,
        }
    }

    /// Returns the owner's API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// Returns `true` if the owner has the API group and kind of `resource`, in any version.
    pub fn is(&self, resource: &Resource) -> bool {
        resource.is_named_by(&self.api_version, &self.kind)
    }

    /// Builds the owner's [`Meta`] from this reference, without reading the owner.
    ///
    /// The result is enough to record an Event on the owner. It has no resource version, so it
    /// cannot be used for a write.
    pub fn identity(&self, resource: &'static Resource, namespace: &Text) -> Meta {
        Meta {
            resource,
            key: ObjectKey::new(namespace.clone(), self.name.clone()),
            uid: self.uid.clone(),
            resource_version: Text::default(),
            terminating: false,
        }
    }
}

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
