//! The HyperNodes as they would be after a dry run's changes.
//!
//! Status is written after discovery. In a dry run the store never shows what discovery would do,
//! so statuses that were worked out from it would be those of a tree that is about to go.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use controllers_framework::{Operation, Plan};
use shared_informers::{Text, records::HyperNode};

use crate::kinds::HYPER_NODES;

/// By name, each HyperNode that would change. It is `None` for one that would be deleted.
#[derive(Default)]
pub(super) struct Projection(BTreeMap<Text, Option<HyperNode>>);

impl Projection {
    /// Takes in a plan of discovery, whose patches carry a whole spec or none.
    pub(super) fn add(&mut self, plan: &Plan, stored: &[Arc<HyperNode>]) -> Result<()> {
        let stored = BTreeMap::from_iter(stored.iter().map(|it| (it.meta.name(), it)));
        for change in plan.changes() {
            let (name, body) = (&change.key().name, change.body());
            if change.operation() == Operation::Delete {
                self.0.insert(name.clone(), None);
            } else if body.get("spec").is_some() {
                let mut after = HYPER_NODES.decode(body.to_string().as_bytes())?;
                if let (Operation::Patch, Some(before)) = (change.operation(), stored.get(name)) {
                    // The generation stays, since a new `observedGeneration` alone is no news.
                    (after.meta, after.generation) = (before.meta.clone(), before.generation);
                    (after.node_count, after.conditions) =
                        (before.node_count, before.conditions.clone());
                }
                self.0.insert(name.clone(), Some(after));
            }
        }
        Ok(())
    }

    pub(super) fn applied_to(self, mut stored: Vec<Arc<HyperNode>>) -> Vec<Arc<HyperNode>> {
        stored.retain(|hypernode| !self.0.contains_key(hypernode.meta.name()));
        stored.extend(self.0.into_values().flatten().map(Arc::new));
        stored
    }
}

/// Leaves out the first status of HyperNodes that do not exist yet, which their creation implies.
pub(super) fn drop_unborn(statuses: &mut Plan) {
    for mut stage in statuses.take_stages() {
        stage.retain(|change| change.uid().is_some_and(|uid| !uid.is_empty()));
        statuses.then(stage);
    }
}
