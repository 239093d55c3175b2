//! The HyperNodes as they would be after a dry run's changes.
//!
//! Statuses are computed after discovery. In a dry run, discovery's changes never reach the cache,
//! so statuses computed from the cache would describe the old tree.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use controllers_framework::{Operation, Plan};
use shared_informers::{Text, records::HyperNode};

use crate::kinds::HYPER_NODES;

/// The HyperNodes that would change, by name. `None` means that one would be deleted.
#[derive(Default)]
pub(super) struct Projection(BTreeMap<Text, Option<HyperNode>>);

impl Projection {
    /// Applies a discovery plan. Each of its patches contains either a whole spec or no spec.
    pub(super) fn add(&mut self, plan: &Plan, stored: &[Arc<HyperNode>]) -> Result<()> {
        let stored = BTreeMap::from_iter(stored.iter().map(|it| (it.meta.name(), it)));
        for change in plan.changes() {
            let (name, body) = (&change.key().name, change.body());
            if change.operation() == Operation::Delete {
                self.0.insert(name.clone(), None);
            } else if body.get("spec").is_some() {
                let mut after = HYPER_NODES.decode(body.to_string().as_bytes())?;
                if let (Operation::Patch, Some(before)) = (change.operation(), stored.get(name)) {
                    // Keep the generation, so that no status is listed just for its
                    // `observedGeneration`.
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

/// Removes the status writes for HyperNodes that do not exist yet. Their creation implies those.
pub(super) fn drop_unborn(statuses: &mut Plan) {
    for mut stage in statuses.take_stages() {
        stage.retain(|change| change.uid().is_some_and(|uid| !uid.is_empty()));
        statuses.then(stage);
    }
}
