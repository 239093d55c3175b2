//! Follows the versions of a plan's objects, and waits for the stores to show them.

use std::{collections::HashMap, time::Duration};

use shared_informers::{Informers, ObjectKey, Resource, Text};
use tokio::time::timeout;

use crate::plan::Target;

const LONGEST_WAIT_FOR_STORES: Duration = Duration::from_secs(5);

/// The versions that each object of a plan has gone through, `None` being "absent".
#[derive(Default)]
pub(super) struct History(HashMap<(&'static Resource, ObjectKey), Versions>);

struct Versions {
    latest: Option<Text>,
    outdated: Vec<Option<Text>>,
}

impl History {
    /// Moves a target on to the version that an earlier stage wrote.
    pub(super) fn update(&self, target: &mut Target) {
        if let Some(versions) = self.0.get(&(target.resource, target.key.clone())) {
            target.version.clone_from(&versions.latest);
        }
    }

    pub(super) fn note_written(&mut self, target: &Target, version: Option<Text>) {
        if version != target.version {
            let versions = self.of(target);
            versions.outdated.retain(|outdated| *outdated != version);
            versions.outdated.push(std::mem::replace(&mut versions.latest, version));
        }
    }

    pub(super) fn note_outdated(&mut self, target: &Target) {
        self.of(target).outdated.push(target.version.clone());
    }

    fn of(&mut self, target: &Target) -> &mut Versions {
        let unwritten = Versions { latest: target.version.clone(), outdated: Vec::new() };
        self.0.entry((target.resource, target.key.clone())).or_insert(unwritten)
    }

    pub(super) async fn wait_for(&self, informers: &Informers) {
        let catch_up = async {
            for ((resource, key), versions) in &self.0 {
                informers.moved_past(resource, key, &versions.outdated).await;
            }
        };
        timeout(LONGEST_WAIT_FOR_STORES, catch_up).await.ok();
    }
}
