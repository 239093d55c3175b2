//! The envelope around an object in a watch.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{ObjectKey, Text};

#[derive(Deserialize)]
pub(crate) struct WatchEvent<'a> {
    #[serde(rename = "type")]
    pub(crate) kind: EventKind,
    #[serde(borrow)]
    pub(crate) object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum EventKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// What can be read of any object, even one whose record cannot.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    namespace: Text,
    name: Text,
    pub(crate) resource_version: Text,
}

impl Identity {
    pub(crate) fn of(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_slice::<Object>(json).map(|object| object.metadata)
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.clone(), self.name.clone())
    }
}
