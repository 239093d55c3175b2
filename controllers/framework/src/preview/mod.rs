//! Describes what a change would do without making it, for `--dry-run` and the `plan` command.

mod diff;
pub(crate) mod effect;
mod objects;
mod pass;
mod schema;

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use shared_informers::{Api, Informers, ObjectKey, Resource, Text};

pub use self::{
    diff::FieldChange,
    pass::{Pass, PassReport, Remark},
};
pub(crate) use self::{diff::between, pass::Ticket};
use self::{objects::Objects, schema::Schemas};
use crate::{Change, Operation, plan::Target};

/// Identifies an object of any type in a report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectName {
    /// The API version, such as `apps/v1`.
    pub api_version: Text,
    /// The kind, such as `Deployment`.
    pub kind: Text,
    /// The namespace, which is empty for a cluster-scoped object.
    pub namespace: Text,
    /// The name. For an object with a `generateName`, it is the prefix followed by `*`.
    pub name: Text,
}

impl ObjectName {
    pub(crate) fn new(resource: &Resource, key: ObjectKey) -> Self {
        let ObjectKey { namespace, name } = key;
        Self {
            api_version: resource.api_version().into(),
            kind: resource.kind.into(),
            namespace,
            name,
        }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, ObjectKey::new(self.namespace.clone(), self.name.clone()))
    }
}

/// A change that a controller would make.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlannedChange {
    /// The API verb: `create`, `update`, `patch` or `delete`.
    pub verb: &'static str,
    /// The object that would be written.
    pub object: ObjectName,
    /// The object's topmost known owner, such as a pod's Deployment.
    pub workload: Option<ObjectName>,
    /// The controller's reason for the change.
    pub reason: String,
    /// The fields that would change. The list is empty for a deletion.
    pub fields: Vec<FieldChange>,
    /// The error from reading the object, if that failed. The changed fields are then unknown.
    pub error: Option<String>,
    /// The object's creation time. For a new object, this is the creation time of its owner or of
    /// its `on_behalf_of` object.
    #[serde(skip)]
    pub(crate) created: Option<Timestamp>,
}

/// A write, with the object before and after it. `Null` means that the object does not exist.
pub(crate) struct Transition {
    pub(crate) verb: &'static str,
    pub(crate) object: ObjectName,
    pub(crate) reason: String,
    pub(crate) before: Value,
    pub(crate) after: Value,
}

/// Turns a write into a [`PlannedChange`], by reading the object, its owners and its schema.
pub(crate) struct Previewer {
    objects: Objects,
    schemas: Schemas,
}

impl Previewer {
    pub(crate) fn new(informers: Informers) -> Self {
        Self { objects: Objects::new(informers), schemas: Schemas::default() }
    }

    /// Previews a change. Returns `None` if it would have no effect on the current object.
    pub(crate) async fn of_change(
        &self,
        api: &Api,
        change: &Change,
        controller: &str,
    ) -> Option<PlannedChange> {
        let key = ObjectKey::new(change.key().namespace.clone(), change.name_or_prefix());
        let (object, reason) = (ObjectName::new(change.resource(), key), change.reason.clone());
        let before = match change.operation {
            Operation::Create => Value::Null,
            _ => match self.objects.read(api, change.resource(), change.key()).await {
                Ok(live) => live,
                Err(error) => {
                    let (verb, error) = (change.verb(), Some(error.to_string()));
                    let (workload, fields, created) = Default::default();
                    return Some(PlannedChange {
                        verb,
                        object,
                        workload,
                        reason,
                        fields,
                        error,
                        created,
                    });
                }
            },
        };
        if change.uid().is_some_and(|uid| before["metadata"]["uid"] != uid) {
            return None;
        }
        let verb = if before.is_null() { "create" } else { change.verb() };
        let after = effect::of_change(change, &before, controller);
        let transition = Transition { verb, object, reason, before, after };
        let mut planned = self.of_transition(api, transition).await?;
        if let Some(cause) = change.on_behalf_of.as_ref().filter(|_| verb == "create") {
            planned.created = planned.created.max(self.origin_of(api, cause).await.1);
        }
        Some(planned)
    }

    /// Previews a write. Returns `None` if the stored object would stay the same.
    pub(crate) async fn of_transition(
        &self,
        api: &Api,
        Transition { verb, object, reason, before, mut after }: Transition,
    ) -> Option<PlannedChange> {
        let mut fields = Vec::new();
        if verb != "delete" {
            self.schemas.conform(api, &object, &mut after).await;
            let is_secret = object.api_version == "v1" && object.kind == "Secret";
            fields = diff::between(&before, &after, is_secret);
            if fields.is_empty() && verb != "create" {
                return None;
            }
        }
        let known = if before.is_null() { &after } else { &before };
        let lineage = self.objects.lineage(api, &object.namespace, known).await;
        let created = if before.is_null() { lineage.owner_created } else { lineage.created };
        let workload = lineage.workload;
        Some(PlannedChange { verb, object, workload, reason, fields, error: None, created })
    }

    /// Returns an object's workload and creation time, if they can be read.
    async fn origin_of(
        &self,
        api: &Api,
        about: &Target,
    ) -> (Option<ObjectName>, Option<Timestamp>) {
        let object = self.objects.read_if_watched(api, about.resource, &about.key).await;
        let lineage = self.objects.lineage(api, &about.key.namespace, &object).await;
        (lineage.workload, lineage.created)
    }
}
