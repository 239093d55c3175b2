//! Tracks the resourceVersions of a plan's objects, and waits for the stores to show the writes.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use shared_informers::{Holders, Informers, ObjectKey, Resource, Text};
use tokio::time::timeout;

use crate::plan::Target;

/// The wait is limited, because a filtered store never shows some writes, and a stale store may
/// take minutes.
pub(super) const LONGEST_WAIT_FOR_STORES: Duration = Duration::from_secs(5);

/// The writer's view of a controller's stores. A version of `None` means that the object is absent.
#[async_trait]
pub(super) trait Stores: Send + Sync {
    /// Returns the object's resourceVersion in each store that covers it.
    fn versions_of(&self, resource: &Resource, key: &ObjectKey) -> Vec<Option<Text>>;

    /// Waits until no store has the object at one of the `outdated` versions.
    async fn moved_past(&self, resource: &Resource, key: &ObjectKey, outdated: &[Option<Text>]);

    /// Returns the stores that will show a new object, if its JSON is enough to determine them.
    fn holders(&self, _resource: &Resource, _json: &[u8]) -> Option<Holders> {
        None
    }
}

#[async_trait]
impl Stores for Informers {
    fn versions_of(&self, resource: &Resource, key: &ObjectKey) -> Vec<Option<Text>> {
        Self::versions_of(self, resource, key)
    }

    async fn moved_past(&self, resource: &Resource, key: &ObjectKey, outdated: &[Option<Text>]) {
        Self::moved_past(self, resource, key, outdated).await;
    }

    fn holders(&self, resource: &Resource, json: &[u8]) -> Option<Holders> {
        Some(Self::holders(self, resource, json))
    }
}

#[derive(Default)]
pub(super) struct History(HashMap<(&'static Resource, ObjectKey), Versions>);

#[derive(Default)]
struct Versions {
    /// The resourceVersion that the latest write with a precondition produced.
    latest: Option<Text>,
    /// The versions that the stores must move past before the plan returns.
    outdated: Vec<Option<Text>>,
    holders: Option<Holders>,
}

impl History {
    /// Moves the target's precondition to the resourceVersion that an earlier stage wrote.
    pub(super) fn update(&self, target: &mut Target) {
        let versions = self.0.get(&(target.resource, target.key.clone()));
        if let (Some(version), Some(Versions { latest: Some(latest), .. })) =
            (&mut target.version, versions)
        {
            version.clone_from(latest);
        }
    }

    pub(super) fn note_written(&mut self, target: &Target, version: &Option<Text>) {
        self.note_replaced(target, [target.version.clone()], version);
        self.of(target).latest.clone_from(version);
    }

    /// Records a write without moving the preconditions of later stages. This is for a write that
    /// had no precondition, and so may have overwritten a version that the decision never saw.
    pub(super) fn note_replaced(
        &mut self,
        target: &Target,
        before: impl IntoIterator<Item = Option<Text>>,
        version: &Option<Text>,
    ) {
        let outdated = &mut self.of(target).outdated;
        outdated.extend(before);
        outdated.retain(|outdated| outdated != version);
    }

    pub(super) fn note_holders(&mut self, target: &Target, holders: Option<Holders>) {
        self.of(target).holders = holders;
    }

    pub(super) fn note_outdated(&mut self, target: &Target) {
        self.of(target).outdated.push(target.version.clone());
    }

    fn of(&mut self, target: &Target) -> &mut Versions {
        self.0.entry((target.resource, target.key.clone())).or_default()
    }

    pub(super) async fn wait_for(&self, stores: &dyn Stores) {
        let catch_up = async {
            for ((resource, key), Versions { outdated, holders, .. }) in &self.0 {
                match holders {
                    Some(holders) => holders.moved_past(key, outdated).await,
                    None => stores.moved_past(resource, key, outdated).await,
                }
            }
        };
        timeout(LONGEST_WAIT_FOR_STORES, catch_up).await.ok();
    }
}
