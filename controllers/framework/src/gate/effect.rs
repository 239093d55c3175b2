//! The effect that a request through a controller's client would have had outside a dry run.

use std::collections::BTreeSet;

use serde_json::Value;

use super::write::Write;
use crate::preview::{self, ObjectName, Transition};

/// A write, with the object before and after it. `Null` means that the object does not exist.
pub(super) struct Effect {
    pub(super) write: Write,
    pub(super) before: Value,
    pub(super) after: Value,
}

impl Effect {
    /// Returns the paths of the changed fields, which distinguish two writes to the same object.
    pub(super) fn shape(&self) -> BTreeSet<String> {
        preview::between(&self.before, &self.after, false).into_iter().map(|it| it.path).collect()
    }
}

impl From<Effect> for Transition {
    fn from(Effect { write, before, after }: Effect) -> Self {
        let known = if before.is_null() { &after } else { &before };
        let kind = match (write.api_version.as_str(), write.plural.as_str()) {
            // The diff hides a Secret's values based on the kind, which a request may omit.
            ("v1", "secrets") => "Secret",
            (_, plural) if write.subresource == "scale" => plural,
            (_, plural) => known["kind"].as_str().unwrap_or(plural),
        };
        let name = known["metadata"]["name"].as_str().unwrap_or(&write.name);
        let object = ObjectName {
            api_version: write.api_version.as_str().into(),
            kind: kind.into(),
            namespace: write.namespace.as_str().into(),
            name: if name == write.name && !name.is_empty() {
                name.into()
            } else {
                format!("{}*", write.name).into()
            },
        };
        let verb = if write.subresource == "eviction" { "delete" } else { write.verb };
        Self { verb, object, reason: write.reason(), before, after }
    }
}
