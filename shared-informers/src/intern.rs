//! Keeps one copy of each value that repeats between records.

use std::{
    any::{Any, TypeId},
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, Weak},
};

use hashbrown::{HashMap, HashSet};

use crate::Text;

/// A sweep runs once the objects that added values to the pools total this many bytes, or more if
/// the pools are large. This bounds the memory of unused values at a constant amortised cost.
const BYTES_BETWEEN_SWEEPS: usize = 4 << 20;
const BYTES_PER_KEPT_VALUE: usize = 1 << 10;
const MOST_RESULTS: usize = 3000;

#[derive(Default)]
pub(crate) struct Interner {
    texts: HashSet<Text>,
    values: HashMap<TypeId, Box<dyn Pool>>,
    /// Memoized results, keyed by a hash of their inputs. The hash has a random seed, so an
    /// attacker cannot construct a collision.
    results: HashMap<u64, Weak<dyn Any + Send + Sync>>,
    hasher: RandomState,
    has_object_added: bool,
    bytes_since_sweep: usize,
    kept_by_sweep: usize,
}

trait Pool: Any + Send + Sync {
    /// Drops the values that only the pool refers to, and returns how many remain.
    fn sweep(&mut self) -> usize;
}

impl<T: Eq + Hash + Send + Sync + 'static> Pool for HashSet<Arc<T>> {
    fn sweep(&mut self) -> usize {
        self.retain(|value| Arc::strong_count(value) > 1);
        self.shrink_to(self.len() * 2);
        self.len()
    }
}

impl Interner {
    pub(crate) fn text(&mut self, text: &str) -> Text {
        if let Some(known) = self.texts.get(text) {
            return known.clone();
        }
        let text = Text::from(text);
        self.texts.insert(text.clone());
        self.has_object_added = true;
        text
    }

    pub(crate) fn value<T: Eq + Hash + Send + Sync + 'static>(&mut self, value: T) -> Arc<T> {
        let pool = self.values.entry(TypeId::of::<T>());
        let pool: &mut dyn Any = &mut **pool.or_insert_with(|| Box::<HashSet<Arc<T>>>::default());
        let Some(pool) = pool.downcast_mut::<HashSet<Arc<T>>>() else {
            return Arc::new(value);
        };
        if let Some(known) = pool.get(&value) {
            return known.clone();
        }
        let value = Arc::new(value);
        pool.insert(value.clone());
        self.has_object_added = true;
        value
    }

    /// Returns the interned result of `compute`, which must depend only on `inputs`. The pods of a
    /// workload have the same inputs, so `compute` rarely runs.
    pub(crate) fn memoized<T: Eq + Hash + Send + Sync + 'static, E>(
        &mut self,
        inputs: &impl Hash,
        compute: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let key = self.hasher.hash_one(inputs);
        if let Some(known) = self.results.get(&key).and_then(|it| it.upgrade()?.downcast().ok()) {
            return Ok(known);
        }
        let value = self.value(compute()?);
        if self.results.len() >= MOST_RESULTS {
            self.results.clear();
        }
        self.results.insert(key, Arc::<T>::downgrade(&value));
        Ok(value)
    }

    /// Sweeps if a sweep is due. The object's `size` is the estimate of what it added to the pools.
    pub(crate) fn finish_object(&mut self, size: usize) {
        if std::mem::take(&mut self.has_object_added) {
            self.bytes_since_sweep += size;
        }
        if self.bytes_since_sweep
            >= BYTES_BETWEEN_SWEEPS.max(self.kept_by_sweep * BYTES_PER_KEPT_VALUE)
        {
            self.sweep();
        }
    }

    /// Frees the values that no record uses any more.
    pub(crate) fn sweep(&mut self) {
        // Sweep values first, because they hold references to texts.
        let values: usize = self.values.values_mut().map(|pool| pool.sweep()).sum();
        self.texts.retain(Text::is_shared);
        self.texts.shrink_to(self.texts.len() * 2);
        self.kept_by_sweep = values + self.texts.len();
        self.bytes_since_sweep = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_share_one_allocation() {
        let mut interner = Interner::default();
        let (first, second) = (interner.text("ns"), interner.text("ns"));
        assert_eq!(first.as_ptr(), second.as_ptr());
        assert!(Arc::ptr_eq(&interner.value(7), &interner.value(7)));
    }

    #[test]
    fn a_result_is_computed_once_for_its_inputs_and_is_not_kept_alive() {
        let (mut interner, mut calls) = (Interner::default(), 0);
        let mut halve = |input: usize| {
            let compute = || {
                calls += 1;
                Ok::<_, ()>(input / 2)
            };
            interner.memoized(&input, compute).unwrap()
        };
        let results = [4, 6, 4, 5].map(&mut halve);
        assert_eq!(results.each_ref().map(|result| **result), [2, 3, 2, 2]);
        assert!(Arc::ptr_eq(&results[0], &results[3]));
        let last = (7..7 + 2 * MOST_RESULTS).map(|input| Arc::downgrade(&halve(input))).last();
        assert_eq!(calls, 3 + 2 * MOST_RESULTS);
        interner.sweep();
        assert!(interner.results.len() <= MOST_RESULTS && last.unwrap().upgrade().is_none());
    }

    #[test]
    fn churn_does_not_grow_the_pools_or_drop_what_is_in_use() {
        let mut interner = Interner::default();
        let held = interner.text("held");
        let padding = "x".repeat(250_000);
        for n in 0..100 {
            let text = interner.text(&format!("{n}{padding}"));
            interner.value(vec![text]);
            interner.finish_object(padding.len());
            assert!(interner.texts.iter().map(|text| text.len()).sum::<usize>() < 5 << 20);
        }
        assert_eq!(interner.text("held").as_ptr(), held.as_ptr());
    }
}
