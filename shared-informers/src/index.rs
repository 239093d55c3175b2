use std::{hash::Hash, sync::Arc};

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::{ObjectKey, Record, Store};

/// Finds the records of a store by something other than their name. Made by [`Store::index`].
pub struct Index<R, K> {
    pub(crate) store: Store<R>,
    pub(crate) table: Arc<Table<R, K>>,
}

impl<R, K> Clone for Index<R, K> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), table: self.table.clone() }
    }
}

impl<R: Record, K: Eq + Hash> Index<R, K> {
    /// The records filed under a key, in no particular order.
    pub fn get(&self, key: &K) -> Vec<Arc<R>> {
        // The store's lock first, as when it is written: the two then agree.
        let contents = self.store.contents();
        let members = self.table.members.lock();
        let keys = members.get(key).into_iter().flatten();
        keys.filter_map(|key| contents.get(key)).collect()
    }
}

type KeyOf<R, K> = Box<dyn Fn(&R) -> Option<K> + Send + Sync>;

pub(crate) struct Table<R, K> {
    key_of: KeyOf<R, K>,
    members: Mutex<HashMap<K, HashSet<ObjectKey>>>,
}

impl<R, K> Table<R, K> {
    pub(crate) fn new(key_of: KeyOf<R, K>) -> Self {
        Self { key_of, members: Mutex::default() }
    }
}

/// A table with its key type erased.
pub(crate) trait Refile<R>: Send + Sync {
    fn refile(&self, old: Option<&R>, new: Option<&R>);
}

impl<R: Record, K: Eq + Hash + Send> Refile<R> for Table<R, K> {
    fn refile(&self, old: Option<&R>, new: Option<&R>) {
        let (from, to) = (old.and_then(&self.key_of), new.and_then(&self.key_of));
        if from == to {
            return;
        }
        let mut members = self.members.lock();
        if let (Some(old), Some(from)) = (old, from)
            && let Some(filed) = members.get_mut(&from)
        {
            filed.remove(&old.meta().key);
            if filed.is_empty() {
                members.remove(&from);
            }
        }
        if let (Some(new), Some(to)) = (new, to) {
            members.entry(to).or_default().insert(new.meta().key.clone());
        }
    }
}
