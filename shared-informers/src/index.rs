//! Secondary indexes on a store.

use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use hashbrown::{HashMap, HashTable, hash_map::Entry};
use parking_lot::RwLock;

use crate::observer::Observer;

/// A secondary index, which looks up a store's records by a computed key.
///
/// Created by [`Store::index`](crate::Store::index).
pub struct Index<R, K> {
    pub(crate) members: Arc<Members<R, K>>,
    pub(crate) observer: Arc<Observer<R>>,
}

/// The records under each index key. They are hashed by address, because a pointer is half the size
/// of an object key.
pub(crate) type Members<R, K> = RwLock<HashMap<K, HashTable<Arc<R>>>>;

impl<R, K> Clone for Index<R, K> {
    fn clone(&self) -> Self {
        Self { members: self.members.clone(), observer: self.observer.clone() }
    }
}

impl<R, K: Eq + Hash> Index<R, K> {
    /// Returns the records with this index key, in no particular order.
    ///
    /// # Panics
    ///
    /// Panics if the index is incomplete because its index function has panicked. The store is then
    /// [`Failed`](crate::StoreState::Failed), and this panic stops a reconcile in progress from
    /// acting on incomplete data.
    pub fn get(&self, key: &K) -> Vec<Arc<R>> {
        assert!(!self.observer.is_behind(), "the index is incomplete, since its function panicked");
        let members = self.members.read();
        members.get(key).map(|filed| filed.iter().cloned().collect()).unwrap_or_default()
    }
}

/// Replaces the old version of a record with the new one. Each comes with its index key.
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
