//! Keeps one copy of each value that repeats between records.

use std::{
    any::{Any, TypeId},
    hash::Hash,
    sync::Arc,
};

use hashbrown::{HashMap, HashSet};

use crate::Text;

const SMALLEST_SWEEP: usize = 1024;

#[derive(Default)]
pub(crate) struct Interner {
    texts: HashSet<Text>,
    values: HashMap<TypeId, Box<dyn Pool>>,
    added_since_sweep: usize,
    kept_by_sweep: usize,
}

trait Pool: Any + Send + Sync {
    /// Drops the values that only the pool holds, and counts the rest.
    fn sweep(&mut self) -> usize;
}

impl<T: Eq + Hash + Send + Sync + 'static> Pool for HashSet<Arc<T>> {
    fn sweep(&mut self) -> usize {
        self.retain(|value| Arc::strong_count(value) > 1);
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
        self.count_addition();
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
        self.count_addition();
        value
    }

    /// Sweeping each time the pools have doubled keeps them bounded at constant amortised cost.
    fn count_addition(&mut self) {
        self.added_since_sweep += 1;
        if self.added_since_sweep < self.kept_by_sweep.max(SMALLEST_SWEEP) {
            return;
        }
        // Values first: they hold texts.
        let values: usize = self.values.values_mut().map(|pool| pool.sweep()).sum();
        self.texts.retain(Text::is_shared);
        self.kept_by_sweep = values + self.texts.len();
        self.added_since_sweep = 0;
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
    fn churn_does_not_grow_the_pools_or_drop_what_is_in_use() {
        let mut interner = Interner::default();
        let held = interner.text("held");
        for n in 0..50_000 {
            let text = interner.text(&format!("owner-{n}"));
            interner.value(vec![text]);
        }
        assert!(interner.texts.len() <= SMALLEST_SWEEP);
        assert_eq!(interner.text("held").as_ptr(), held.as_ptr());
    }
}
