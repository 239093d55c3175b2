use std::sync::Arc;

use controllers_framework::Change;
use jiff::Timestamp;
use serde::Deserialize;
use shared_informers::{
    DecodeError, Decoder, Kind, Meta, Metadata, ObjectKey, Record, Resource, Text,
};

use super::{JOBS, QUEUES};

pub(crate) const COMMANDS: Kind<Command> =
    Kind::new(&Resource::new("bus.volcano.sh", "v1alpha1", "Command", "commands"));

/// A request to perform one action on a Job or a queue. `vcctl` creates most of them.
#[derive(Debug, PartialEq)]
pub(crate) struct Command {
    pub(crate) meta: Meta,
    pub(crate) created: Timestamp,
    pub(crate) action: Text,
    target: Target,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Target {
    api_version: Text,
    kind: Text,
    name: Text,
}

impl Command {
    pub(crate) fn job(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(self.meta.key.namespace.clone(), self.target(JOBS.resource)?))
    }

    pub(crate) fn queue(&self) -> Option<ObjectKey> {
        self.target(QUEUES.resource).map(ObjectKey::cluster)
    }

    fn target(&self, resource: &Resource) -> Option<Text> {
        let Target { api_version, kind, name } = &self.target;
        (*kind == resource.kind && **api_version == resource.api_version() && !name.is_empty())
            .then(|| name.clone())
    }

    /// Drops the Commands that are being deleted, and sorts the rest oldest first.
    pub(crate) fn in_order(mut commands: Vec<Arc<Self>>) -> Vec<Arc<Self>> {
        commands.retain(|command| !command.meta.terminating);
        // Timestamps have only whole seconds, so the resource version breaks ties. Commands are not
        // edited, so that version reflects the order of creation.
        commands.sort_by_key(|it| (it.created, it.meta.resource_version.parse::<u64>().ok()));
        commands
    }

    pub(crate) fn removal(&self, reason: &str) -> Change {
        Change::delete_gracefully(&self.meta, format!("{:.60} {reason}", self.action))
    }
}

impl Record for Command {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Wire {
            metadata: Metadata,
            action: Text,
            target: Target,
        }
        let Wire { metadata, action, target } = serde_json::from_slice(json)?;
        let created = metadata.created().unwrap_or_default();
        Ok(Self { meta: decoder.meta(&metadata), created, action, target })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
