//! Finds records by something other than their name.

use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use hashbrown::{HashMap, HashTable, hash_map::Entry};
use parking_lot::RwLock;

use crate::observer::Observer;

/// Finds the records of a store by something other than their name. Made by
/// [`Store::index`](crate::Store::index).
pub struct Index<R, K> {
    pub(crate) members: Arc<Members<R, K>>,
    pub(crate) observer: Arc<Observer<R>>,
}

/// The store's own records, by address: a pointer is half the size of an object's key.
pub(crate) type Members<R, K> = RwLock<HashMap<K, HashTable<Arc<R>>>>;

impl<R, K> Clone for Index<R, K> {
    fn clone(&self) -> Self {
        Self { members: self.members.clone(), observer: self.observer.clone() }
    }
}

impl<R, K: Eq + Hash> Index<R, K> {
    /// The records filed under a key, in no particular order.
    ///
    /// # Panics
    ///
    /// While the index lacks records because its function has panicked. The store is
    /// [`Failed`](crate::StoreState::Failed) then, and this stops a decision that is under way.
    pub fn get(&self, key: &K) -> Vec<Arc<R>> {
        assert!(!self.observer.is_behind(), "the index is incomplete, since its function panicked");
        let members = self.members.read();
        members.get(key).map(|filed| filed.iter().cloned().collect()).unwrap_or_default()
    }
}

/// Replaces one version of a record by the next, each with the key that it is filed under.
pub(crate) fn refile<R, K: Eq + Hash>(
    members: &Members<R, K>,
    old: Option<(K, &Arc<R>)>,
    new: Option<(K, &Arc<R>)>,
) {
    let mut members = members.write();
    let hasher = members.hasher().clone();
    let hash = |record: &Arc<R>| hasher.hash_one(Arc::as_ptr(record));
    if let Some((key, new)) = new {
        members.entry(key).or_default().insert_unique(hash(new), new.clone(), hash);
    }
    if let Some((key, old)) = old
        && let Entry::Occupied(mut filed) = members.entry(key)
    {
        if let Ok(entry) = filed.get_mut().find_entry(hash(old), |known| Arc::ptr_eq(known, old)) {
            entry.remove();
        }
        if filed.get().is_empty() {
            filed.remove();
        }
    }
}
