//! Types that all records use: keys, identity, owner references, labels and annotations.

use std::{fmt, num::NonZeroU64, sync::Arc};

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
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Returns `true` if the owner has the API group and kind of `resource`, in any version.
    pub fn is(&self, resource: &Resource) -> bool {
        self.group() == resource.group && self.kind == resource.kind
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

/// Labels or annotations, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pairs(pub(crate) Arc<KeptPairs>);

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct KeptPairs {
    pub(crate) pairs: Box<[(Text, Text)]>,
    /// A hash of the content that exceeded the limits, so that editing it still changes the record.
    pub(crate) left_out: Option<NonZeroU64>,
}

impl Pairs {
    /// Returns the value for `key`.
    pub fn get(&self, key: &str) -> Option<&Text> {
        let position = self.0.pairs.binary_search_by(|(known, _)| known.as_str().cmp(key));
        position.ok().map(|position| &self.0.pairs[position].1)
    }

    /// Returns `true` if `key` is present with exactly this value.
    pub fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|known| *known == value)
    }

    /// Returns an iterator over the keys and values, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.pairs.iter().map(|(key, value)| (key, value))
    }

    /// Returns `true` if the object exceeded the size limits of [`Fields`](crate::Fields).
    ///
    /// In that case a value is a placeholder, or a key that matches a prefix is missing. Before
    /// copying any values, read the object from the API server with
    /// [`Kind::without_limits`](crate::Kind::without_limits).
    pub fn is_abridged(&self) -> bool {
        self.0.left_out.is_some()
    }
}
