//! What records have in common.

use std::{fmt, num::NonZeroU64, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Resource, Text};

/// Names an object within its resource type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: Text,
    /// `metadata.name`.
    pub name: Text,
}

impl ObjectKey {
    /// The key of a namespaced object.
    pub fn new(namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-scoped object.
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

/// The identity and version of the object behind a record.
///
/// Equality ignores `resource_version`, so that a change to fields which no record keeps wakes
/// nobody.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Meta {
    /// The object's type.
    pub resource: &'static Resource,
    /// Its namespace and name.
    pub key: ObjectKey,
    /// `metadata.uid`.
    pub uid: Text,
    /// `metadata.resourceVersion`.
    pub resource_version: Text,
    /// Whether `metadata.deletionTimestamp` is set.
    pub terminating: bool,
}

impl Meta {
    /// `metadata.name`.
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
    /// Such as `apps/v1`.
    pub api_version: Text,
    /// Such as `ReplicaSet`.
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
    /// A controlling reference to an object.
    pub fn controlling(meta: &Meta) -> Self {
        Self {
            api_version: meta.resource.api_version().into(),
            kind: meta.resource.kind.into(),
            name: meta.name().clone(),
            uid: meta.uid.clone(),
            controller: true,
        }
    }

    /// The owner's API group, empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether the owner has this API group and kind, in any version.
    pub fn is(&self, resource: &Resource) -> bool {
        self.group() == resource.group && self.kind == resource.kind
    }

    /// The identity of an owner that was not read, which is enough to address an Event to it. It
    /// has no resource version, so it is no basis for a write.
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
    /// A digest of what was over the limits, so that a change to that is a change of the record.
    pub(crate) left_out: Option<NonZeroU64>,
}

impl Pairs {
    /// The value under a key.
    pub fn get(&self, key: &str) -> Option<&Text> {
        let position = self.0.pairs.binary_search_by(|(known, _)| known.as_str().cmp(key));
        position.ok().map(|position| &self.0.pairs[position].1)
    }

    /// Whether the key has exactly this value.
    pub fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|known| *known == value)
    }

    /// Every key and value.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.pairs.iter().map(|(key, value)| (key, value))
    }

    /// Whether the object is over the limits of [`Fields`](crate::Fields), so that a value here is
    /// a stand-in or a key under a prefix is missing. Read it live before copying from it.
    pub fn is_abridged(&self) -> bool {
        self.0.left_out.is_some()
    }
}
