//! Makes creations in growing batches, so that a full quota costs few requests.

use std::collections::VecDeque;

use super::slots::SLOTS_PER_PLAN;

const MOST_FRUITLESS_BATCHES: usize = 5;

pub(super) struct SlowStart<T> {
    waiting: VecDeque<T>,
    size: usize,
    /// The number of consecutive batches in which every creation was rejected.
    fruitless: usize,
    is_backwards: bool,
}

impl<T> SlowStart<T> {
    pub(super) fn new(items: Vec<T>) -> Self {
        Self { waiting: items.into(), size: 1, fruitless: 0, is_backwards: false }
    }

    /// Returns the next batch, or `None` if no items are left or too many batches have failed.
    pub(super) fn next_batch(&mut self) -> Option<Vec<T>> {
        if self.waiting.is_empty() || self.fruitless >= MOST_FRUITLESS_BATCHES {
            return None;
        }
        let size = self.size.min(self.waiting.len());
        let start = if self.is_backwards { self.waiting.len() - size } else { 0 };
        Some(self.waiting.drain(start..start + size).collect())
    }

    pub(super) fn note_batch(&mut self, tried: usize, refused: usize) {
        self.fruitless = if refused == tried { self.fruitless + 1 } else { 0 };
        if refused == 0 {
            self.size = SLOTS_PER_PLAN.min(2 * self.size);
            return;
        }
        // Adjacent items tend to fail for the same reason, as the pods of one template do. So
        // continue from the other end, and after that in both directions from a random position.
        // That way, no arrangement of bad items can starve the good ones.
        self.size = 1;
        if self.is_backwards {
            self.waiting.rotate_left(fastrand::usize(..=self.waiting.len()));
        }
        self.is_backwards = !self.is_backwards;
    }

    pub(super) fn into_untried(self) -> VecDeque<T> {
        self.waiting
    }
}
