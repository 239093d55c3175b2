//! The records of one resource type, shared by every controller that reads them.

use std::{
    any::Any,
    hash::{BuildHasher, Hash},
    sync::{Arc, Weak},
    time::Duration,
};

use hashbrown::{DefaultHashBuilder, HashTable};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{Notify, watch};

use crate::{Index, ObjectKey, Record, StoreState, StoreStatus, index::Refile, state::WatchClock};

/// A handle to the records of one resource type. Only its reflector writes to it.
pub struct Store<R>(Arc<Shared<R>>);

struct Shared<R> {
    contents: RwLock<Contents<R>>,
    /// Held over a write and its notification, so that a new subscriber hears of each once.
    subscribers: Mutex<Vec<Weak<Subscriber<R>>>>,
    state: watch::Sender<StoreState>,
    clock: Mutex<WatchClock>,
    written: Notify,
}

type Subscriber<R> = dyn Fn(Update<'_, R>) + Send + Sync;

struct Contents<R> {
    /// Not a map, which would keep each key a second time.
    entries: HashTable<Entry<R>>,
    hasher: DefaultHashBuilder,
    indexes: Vec<Box<dyn Refile<R>>>,
}

struct Entry<R> {
    record: Arc<R>,
    /// False from the start of a list until the list has shown the object.
    listed: bool,
}

impl<R: Record> Entry<R> {
    fn key(&self) -> &ObjectKey {
        &self.record.meta().key
    }
}

impl<R: Record> Contents<R> {
    fn get(&self, key: &ObjectKey) -> Option<Arc<R>> {
        let entry = self.entries.find(self.hasher.hash_one(key), |entry| entry.key() == key)?;
        Some(entry.record.clone())
    }

    fn find_mut(&mut self, key: &ObjectKey) -> Option<&mut Entry<R>> {
        self.entries.find_mut(self.hasher.hash_one(key), |entry| entry.key() == key)
    }

    /// Returns the record before.
    fn replace(&mut self, key: &ObjectKey, new: Option<Arc<R>>) -> Option<Arc<R>> {
        let hash = self.hasher.hash_one(key);
        let new = new.map(|record| Entry { record, listed: true });
        match (self.entries.find_entry(hash, |entry| entry.key() == key), new) {
            (Ok(mut old), Some(new)) => Some(std::mem::replace(old.get_mut(), new).record),
            (Ok(old), None) => Some(old.remove().0.record),
            (Err(_), Some(new)) => {
                self.entries.insert_unique(hash, new, |entry| self.hasher.hash_one(entry.key()));
                None
            }
            (Err(_), None) => None,
        }
    }
}

/// A record that was added (`old` is `None`), changed, or removed (`new` is `None`).
#[non_exhaustive]
pub struct Update<'a, R> {
    /// The object's key.
    pub key: &'a ObjectKey,
    /// The record before.
    pub old: Option<&'a R>,
    /// The record now.
    pub new: Option<&'a R>,
}

impl<'a, R> Update<'a, R> {
    /// The records before and after, as far as they exist.
    pub fn records(&self) -> impl Iterator<Item = &'a R> + use<'a, R> {
        self.old.into_iter().chain(self.new)
    }

    /// Whether the record came, went, or differs in what `part` reads.
    pub fn changes<T: PartialEq>(&self, part: impl Fn(&'a R) -> T) -> bool {
        self.old.map(&part) != self.new.map(&part)
    }
}

/// Ends a subscription when it is dropped.
#[must_use]
pub struct Subscription {
    _subscriber: Box<dyn Any + Send + Sync>,
}

impl<R> Clone for Store<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Record> Store<R> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Shared {
            contents: RwLock::new(Contents {
                entries: HashTable::new(),
                hasher: DefaultHashBuilder::default(),
                indexes: Vec::new(),
            }),
            subscribers: Mutex::default(),
            state: watch::Sender::new(StoreState::Syncing(None)),
            clock: Mutex::default(),
            written: Notify::new(),
        }))
    }

    /// The record of one object.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<R>> {
        self.contents().get(key)
    }

    /// Every record, in no particular order.
    pub fn all(&self) -> Vec<Arc<R>> {
        self.contents().entries.iter().map(|entry| entry.record.clone()).collect()
    }

    /// Follows whether the store can be trusted.
    pub fn status(&self) -> StoreStatus {
        StoreStatus(self.0.state.subscribe())
    }

    /// A clock that stands still while the watch is broken, for timing how long an object has
    /// gone unchanged. When a break is noticed, it steps back to the last sign of life.
    pub fn time_watched(&self) -> Duration {
        self.0.clock.lock().read()
    }

    /// Files records under `key_of` from now on. Those for which it gives `None` cost nothing.
    pub fn index<K: Eq + Hash + Send + Sync + 'static>(
        &self,
        key_of: impl Fn(&R) -> Option<K> + Send + Sync + 'static,
    ) -> Index<R, K> {
        let index = Index::new(Box::new(key_of));
        let mut contents = self.0.contents.write();
        for entry in contents.entries.iter() {
            index.refile(None, Some(&entry.record));
        }
        contents.indexes.push(Box::new(index.clone()));
        index
    }

    /// Calls `subscriber` for each present record, then after each change.
    ///
    /// It runs on the reflector's task, so it should do no more than put keys on a queue.
    pub fn subscribe(
        &self,
        subscriber: impl Fn(Update<'_, R>) + Send + Sync + 'static,
    ) -> Subscription {
        let subscriber: Arc<Subscriber<R>> = Arc::new(subscriber);
        let mut subscribers = self.0.subscribers.lock();
        for record in self.all() {
            subscriber(Update { key: &record.meta().key, old: None, new: Some(&record) });
        }
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(&subscriber));
        Subscription { _subscriber: Box::new(subscriber) }
    }

    fn contents(&self) -> RwLockReadGuard<'_, Contents<R>> {
        self.0.contents.read()
    }

    pub(crate) fn len(&self) -> usize {
        self.contents().entries.len()
    }

    pub(crate) fn written(&self) -> &Notify {
        &self.0.written
    }

    pub(crate) fn clock(&self) -> &Mutex<WatchClock> {
        &self.0.clock
    }

    /// Returns whether that was a change.
    pub(crate) fn set_state(&self, state: StoreState) -> bool {
        self.0.state.send_if_modified(|known| std::mem::replace(known, state.clone()) != state)
    }

    pub(crate) fn insert(&self, record: R) {
        let key = record.meta().key.clone();
        // A relist mostly brings what is here. Keeping that leaves no holes in the heap.
        if let Some(entry) = self.0.contents.write().find_mut(&key)
            && entry.record.meta().resource_version == record.meta().resource_version
            && *entry.record == record
        {
            entry.listed = true;
            return;
        }
        self.write(&key, Some(Arc::new(record)));
    }

    pub(crate) fn remove(&self, key: &ObjectKey) {
        self.write(key, None);
    }

    fn write(&self, key: &ObjectKey, new: Option<Arc<R>>) {
        let subscribers = self.0.subscribers.lock();
        let mut contents = self.0.contents.write();
        let old = contents.replace(key, new.clone());
        contents.indexes.iter().for_each(|index| index.refile(old.as_ref(), new.as_ref()));
        drop(contents);
        let (old, new) = (old.as_deref(), new.as_deref());
        if old != new {
            for subscriber in subscribers.iter().filter_map(Weak::upgrade) {
                subscriber(Update { key, old, new });
            }
        }
        self.0.written.notify_waiters();
    }

    pub(crate) fn begin_list(&self) {
        self.0.contents.write().entries.iter_mut().for_each(|entry| entry.listed = false);
    }

    /// Keeps the last good record of an object that still exists but cannot be read.
    pub(crate) fn keep(&self, key: &ObjectKey) {
        if let Some(entry) = self.0.contents.write().find_mut(key) {
            entry.listed = true;
        }
    }

    /// Removes and announces what the list no longer had.
    pub(crate) fn finish_list(&self) {
        let contents = self.contents();
        let unlisted = contents.entries.iter().filter(|entry| !entry.listed);
        let vanished: Vec<_> = unlisted.map(|entry| entry.key().clone()).collect();
        drop(contents);
        vanished.iter().for_each(|key| self.remove(key));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::records::{NODES, Node};

    fn node(name: &str, version: &str, rack: &str) -> Node {
        let metadata = json!({"name": name, "resourceVersion": version, "labels": {"rack": rack}});
        NODES.decode(json!({"metadata": metadata}).to_string().as_bytes()).unwrap()
    }

    fn record_updates(store: &Store<Node>) -> (Subscription, Arc<Mutex<Vec<String>>>) {
        let log = Arc::new(Mutex::new(Vec::new()));
        let heard = log.clone();
        let subscription = store.subscribe(move |update| {
            let verb = match (update.old, update.new) {
                (None, _) => "added",
                (_, None) => "removed",
                _ => "changed",
            };
            heard.lock().push(format!("{verb} {}", update.key));
        });
        (subscription, log)
    }

    #[test]
    fn a_new_version_of_the_same_record_is_stored_in_silence() {
        let store = Store::new();
        store.insert(node("a", "1", "r1"));
        let (_subscription, log) = record_updates(&store);
        store.insert(node("a", "2", "r1"));
        assert_eq!(*log.lock(), ["added a"]);
        assert_eq!(store.get(&ObjectKey::cluster("a")).unwrap().meta.resource_version, "2");
    }

    #[test]
    fn a_relist_announces_only_what_changed_or_vanished() {
        let store = Store::new();
        for name in ["same", "moved", "gone", "unreadable"] {
            store.insert(node(name, "1", "r1"));
        }
        let (_subscription, log) = record_updates(&store);
        log.lock().clear();
        store.begin_list();
        store.insert(node("same", "2", "r1"));
        store.insert(node("moved", "2", "r2"));
        store.keep(&ObjectKey::cluster("unreadable"));
        assert_eq!(store.len(), 4, "nothing goes before the list is complete");
        store.finish_list();
        assert_eq!(*log.lock(), ["changed moved", "removed gone"]);
    }

    #[test]
    fn an_index_follows_moves_removals_and_new_versions() {
        let store = Store::new();
        store.insert(node("a", "1", "r1"));
        let racks = store.index(|node: &Node| node.labels.get("rack").map(ToString::to_string));
        let count = |rack: &str| racks.get(&rack.to_owned()).len();
        store.insert(node("b", "1", "r1"));
        assert_eq!((count("r1"), count("r2")), (2, 0));
        store.insert(node("a", "2", "r2"));
        store.remove(&ObjectKey::cluster("b"));
        assert_eq!((count("r1"), count("r2")), (0, 1));
        store.insert(node("a", "3", "r2"));
        let versions =
            racks.get(&"r2".into()).into_iter().map(|node| node.meta.resource_version.clone());
        assert_eq!(Vec::from_iter(versions), ["3"], "also of an equal record");
    }

    #[test]
    fn a_dropped_subscription_hears_nothing() {
        let store = Store::new();
        let (subscription, log) = record_updates(&store);
        drop(subscription);
        store.insert(node("a", "1", "r1"));
        assert!(log.lock().is_empty());
    }
}
