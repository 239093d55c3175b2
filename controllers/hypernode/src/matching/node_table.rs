//! Gives each Node a stable number and tracks when it last changed, so that only changed Nodes are
//! matched again.

use std::{collections::HashMap, sync::Arc};

use shared_informers::{Pairs, Text, records::Node};

#[derive(Default)]
pub(super) struct NodeTable {
    /// Counts the updates that brought a new or relabelled Node.
    pub(super) revision: u64,
    slots: Vec<Option<Slot>>,
}

pub(super) struct Slot {
    pub(super) name: Text,
    pub(super) labels: Pairs,
    /// The Node's index in the list that was passed to the last update.
    pub(super) position: usize,
    changed_at: u64,
}

impl NodeTable {
    pub(super) fn update(&mut self, nodes: &[Arc<Node>]) {
        let mut unplaced: HashMap<_, _> =
            nodes.iter().enumerate().map(|(position, node)| (node.meta.name(), position)).collect();
        for place in &mut self.slots {
            *place = place.take().and_then(|slot| {
                let position = *unplaced.get(&slot.name)?;
                (nodes[position].labels == slot.labels).then_some(())?;
                unplaced.remove(&slot.name);
                Some(Slot { position, ..slot })
            });
        }
        self.revision += u64::from(!unplaced.is_empty());
        let mut changed = unplaced.into_iter().map(|(name, position)| {
            let labels = nodes[position].labels.clone();
            Some(Slot { name: name.clone(), labels, position, changed_at: self.revision })
        });
        for free in self.slots.iter_mut().filter(|place| place.is_none()) {
            *free = changed.next().flatten();
        }
        self.slots.extend(changed);
    }

    pub(super) fn get(&self, number: usize) -> Option<&Slot> {
        self.slots.get(number)?.as_ref()
    }

    /// Returns the Nodes that changed after `revision`. They are sorted by name, so that the cost
    /// of matching does not depend on the order of the cache.
    pub(super) fn changed_since(&self, revision: u64) -> Vec<(usize, &Slot)> {
        let slots = self.slots.iter().enumerate();
        let mut changed: Vec<_> = slots
            .filter_map(|(number, slot)| Some((number, slot.as_ref()?)))
            .filter(|(_, slot)| slot.changed_at > revision)
            .collect();
        changed.sort_unstable_by_key(|(_, slot)| &slot.name);
        changed
    }
}

/// A bit set of Node numbers.
#[derive(Default)]
pub(super) struct NodeSet(Vec<u64>);

impl NodeSet {
    pub(super) fn set(&mut self, number: usize, is_member: bool) {
        self.0.resize(self.0.len().max(number / 64 + 1), 0);
        let (word, bit) = (&mut self.0[number / 64], number % 64);
        *word = *word & !(1 << bit) | u64::from(is_member) << bit;
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        let words = self.0.iter().enumerate().filter(|(_, word)| **word != 0);
        words.flat_map(|(at, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| at * 64 + bit)
        })
    }
}
