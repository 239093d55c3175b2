//! The storage that the stores of one record type share. Each record is held once, and is marked
//! with the readers whose filters it passes.

use std::{
    hash::BuildHasher,
    sync::{Arc, Weak},
};

use hashbrown::{DefaultHashBuilder, HashTable};
use parking_lot::{Mutex, RwLock};

use crate::{ObjectKey, Record, health::guarded, observer::Observer};

/// A bit set of a table's readers. At 32 bits, it fits in what would otherwise be an entry's
/// padding.
pub(crate) type Readers = u32;

pub(crate) struct Table<R> {
    contents: RwLock<Contents<R>>,
    /// Locked during a write and its notifications, so that a new subscriber sees each write once.
    subscribers: Mutex<Vec<Weak<Observer<R>>>>,
}

struct Contents<R> {
    /// A `HashTable`, because a map would store each key a second time.
    entries: HashTable<Entry<R>>,
    hasher: DefaultHashBuilder,
    indexes: Vec<Weak<Observer<R>>>,
}

pub(crate) struct Entry<R> {
    pub(crate) record: Arc<R>,
    pub(crate) readers: Readers,
    /// False from the start of a list until the object appears in that list.
    listed: bool,
}

impl<R> Clone for Entry<R> {
    fn clone(&self) -> Self {
        Self { record: self.record.clone(), ..*self }
    }
}

impl<R: Record> Entry<R> {
    pub(crate) fn shown_to(&self, reader: Readers) -> Option<&Arc<R>> {
        (self.readers & reader != 0).then_some(&self.record)
    }

    fn key(&self) -> &ObjectKey {
        &self.record.meta().key
    }
}

impl<R: Record> Contents<R> {
    fn find(&self, key: &ObjectKey) -> Option<Entry<R>> {
        self.entries.find(self.hasher.hash_one(key), |entry| entry.key() == key).cloned()
    }

    fn find_mut(&mut self, key: &ObjectKey) -> Option<&mut Entry<R>> {
        self.entries.find_mut(self.hasher.hash_one(key), |entry| entry.key() == key)
    }

    fn shown_to(&self, reader: Readers) -> impl Iterator<Item = &Arc<R>> {
        self.entries.iter().filter_map(move |entry| entry.shown_to(reader))
    }

    /// Returns the previous entry.
    fn replace(&mut self, key: &ObjectKey, new: Option<Entry<R>>) -> Option<Entry<R>> {
        let hash = self.hasher.hash_one(key);
        match (self.entries.find_entry(hash, |entry| entry.key() == key), new) {
            (Ok(mut old), Some(new)) => Some(std::mem::replace(old.get_mut(), new)),
            (Ok(old), None) => Some(old.remove().0),
            (Err(_), Some(new)) => {
                self.entries.insert_unique(hash, new, |entry| self.hasher.hash_one(entry.key()));
                None
            }
            (Err(_), None) => None,
        }
    }
}

/// Compares under a panic guard, because a record's `PartialEq` is also the reader's code.
fn are_equal<R: Record>(one: &R, other: &R) -> bool {
    guarded(|| one == other).unwrap_or(false)
}

impl<R: Record> Table<R> {
    pub(crate) fn new() -> Arc<Self> {
        let (entries, hasher, indexes) = Default::default();
        let contents = RwLock::new(Contents { entries, hasher, indexes });
        Arc::new(Self { contents, subscribers: Mutex::default() })
    }

    pub(crate) fn find(&self, key: &ObjectKey) -> Option<Entry<R>> {
        self.contents.read().find(key)
    }

    pub(crate) fn shown_to(&self, reader: Readers) -> Vec<Arc<R>> {
        self.contents.read().shown_to(reader).cloned().collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.contents.read().entries.len()
    }

    pub(crate) fn add_index(&self, index: &Arc<Observer<R>>) {
        let mut contents = self.contents.write();
        contents.shown_to(index.reader).for_each(|record| index.introduce(record));
        contents.indexes.retain(|index| index.strong_count() > 0);
        contents.indexes.push(Arc::downgrade(index));
    }

    pub(crate) fn add_subscriber(&self, subscriber: &Arc<Observer<R>>) {
        let mut subscribers = self.subscribers.lock();
        self.shown_to(subscriber.reader).iter().for_each(|record| subscriber.introduce(record));
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(subscriber));
    }

    pub(crate) fn insert(&self, record: R, readers: Readers) {
        let key = record.meta().key.clone();
        // A relist mostly returns unchanged records. Keeping the old ones avoids heap
        // fragmentation.
        if let Some(entry) = self.contents.write().find_mut(&key)
            && entry.record.meta().resource_version == record.meta().resource_version
            && entry.readers == readers
            && are_equal(&*entry.record, &record)
        {
            entry.listed = true;
            return;
        }
        self.write(&key, Some(Entry { record: Arc::new(record), readers, listed: true }));
    }

    pub(crate) fn remove(&self, key: &ObjectKey) {
        self.write(key, None);
    }

    /// Keeps the last good record of an undecodable object, for those of `readers` that had it.
    pub(crate) fn keep(&self, key: &ObjectKey, readers: Readers) {
        let kept = self.find(key).filter(|entry| entry.readers & readers != 0);
        let kept = kept.map(|old| Entry { readers: old.readers & readers, listed: true, ..old });
        self.write(key, kept);
    }

    fn write(&self, key: &ObjectKey, new: Option<Entry<R>>) {
        let subscribers = self.subscribers.lock();
        let mut contents = self.contents.write();
        let old = contents.replace(key, new.clone());
        let shown = |reader| [&old, &new].map(|entry| entry.as_ref()?.shown_to(reader));
        // An index points to the records, so it must be updated even if the new record is equal.
        for index in contents.indexes.iter().filter_map(Weak::upgrade) {
            let [old, new] = shown(index.reader);
            index.notify(key, old, new, &|key| contents.find(key));
        }
        drop(contents);
        let both = old.as_ref().zip(new.as_ref());
        let is_same = both.is_some_and(|(old, new)| are_equal(&*old.record, &new.record));
        for subscriber in subscribers.iter().filter_map(Weak::upgrade) {
            let [old, new] = shown(subscriber.reader);
            if !is_same || old.is_some() != new.is_some() {
                subscriber.notify(key, old, new, &|key| self.find(key));
            }
        }
    }

    pub(crate) fn begin_list(&self) {
        self.contents.write().entries.iter_mut().for_each(|entry| entry.listed = false);
    }

    /// Removes the objects that were missing from the list, and notifies subscribers.
    pub(crate) fn finish_list(&self) {
        let contents = self.contents.read();
        let unlisted = contents.entries.iter().filter(|entry| !entry.listed);
        let vanished: Vec<_> = unlisted.map(|entry| entry.key().clone()).collect();
        drop(contents);
        vanished.iter().for_each(|key| self.remove(key));
    }

    /// Frees unused capacity, and retries the callbacks that panicked if their backoff has passed.
    pub(crate) fn tidy(&self) {
        let subscribers = self.subscribers.lock();
        let mut contents = self.contents.write();
        let Contents { entries, hasher, .. } = &mut *contents;
        entries.shrink_to(entries.len() * 2, |entry| hasher.hash_one(entry.key()));
        for index in contents.indexes.iter().filter_map(Weak::upgrade) {
            index.retry_if_due(&|key| contents.find(key));
        }
        drop(contents);
        for subscriber in subscribers.iter().filter_map(Weak::upgrade) {
            subscriber.retry_if_due(&|key| self.find(key));
        }
    }
}
