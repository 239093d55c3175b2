//! The envelopes around objects in lists and watches.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{ObjectKey, Text};

/// Items stay unparsed, so that one bad object does not fail its page.
#[derive(Deserialize)]
pub(crate) struct Page<'a> {
    pub(crate) metadata: PageMetadata,
    #[serde(borrow)]
    pub(crate) items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageMetadata {
    pub(crate) resource_version: String,
    #[serde(default, rename = "continue")]
    pub(crate) next: String,
}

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
