use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use hashbrown::{HashMap, HashTable, hash_map::Entry};
use parking_lot::RwLock;

/// Finds the records of a store by something other than their name. Made by
/// [`Store::index`](crate::Store::index).
pub struct Index<R, K>(Arc<Table<R, K>>);

struct Table<R, K> {
    key_of: KeyOf<R, K>,
    /// The store's own records, by address: a pointer is half the size of an object's key.
    members: RwLock<HashMap<K, HashTable<Arc<R>>>>,
}

type KeyOf<R, K> = Box<dyn Fn(&R) -> Option<K> + Send + Sync>;

impl<R, K> Clone for Index<R, K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R, K: Eq + Hash> Index<R, K> {
    pub(crate) fn new(key_of: KeyOf<R, K>) -> Self {
        Self(Arc::new(Table { key_of, members: RwLock::default() }))
    }

    /// The records filed under a key, in no particular order.
    pub fn get(&self, key: &K) -> Vec<Arc<R>> {
        self.0
            .members
            .read()
            .get(key)
            .map(|filed| filed.iter().cloned().collect())
            .unwrap_or_default()
    }
}

/// An index with its key type erased.
pub(crate) trait Refile<R>: Send + Sync {
    /// Must be called for every new version of a record, even an equal one.
    fn refile(&self, old: Option<&Arc<R>>, new: Option<&Arc<R>>);
}

impl<R: Send + Sync, K: Eq + Hash + Send + Sync> Refile<R> for Index<R, K> {
    fn refile(&self, old: Option<&Arc<R>>, new: Option<&Arc<R>>) {
        let [old, new] = [old, new]
            .map(|record| record.and_then(|record| Some(((self.0.key_of)(record)?, record))));
        let mut members = self.0.members.write();
        let hasher = members.hasher().clone();
        let hash = |record: &Arc<R>| hasher.hash_one(Arc::as_ptr(record));
        if let Some((key, new)) = new {
            members.entry(key).or_default().insert_unique(hash(new), new.clone(), hash);
        }
        if let Some((key, old)) = old
            && let Entry::Occupied(mut filed) = members.entry(key)
        {
            if let Ok(entry) =
                filed.get_mut().find_entry(hash(old), |known| Arc::ptr_eq(known, old))
            {
                entry.remove();
            }
            if filed.get().is_empty() {
                filed.remove();
            }
        }
    }
}
