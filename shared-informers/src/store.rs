//! Stores, each of which is one reader's view of the cached records of a resource type.

use std::{any::Any, hash::Hash, sync::Arc, time::Duration};

use crate::{
    Index, ObjectKey, Record, StoreState, StoreStatus,
    health::Health,
    index::{Members, refile},
    observer::{Callback, Observer},
    state::Progress,
    table::{Readers, Table},
};

/// A read-only handle to the cached records of one resource type, like a client-go lister.
///
/// A reflector keeps the records up to date. Clones refer to the same store.
///
/// If an index function or a subscriber panics, only this store and its clones become
/// [`Failed`](StoreState::Failed). Stores that were requested from the factory separately are not
/// affected.
pub struct Store<R> {
    table: Arc<Table<R>>,
    pub(crate) reader: Readers,
    pub(crate) health: Arc<Health>,
    pub(crate) progress: Arc<Progress>,
}

/// A notification that a record was added, changed or removed.
#[non_exhaustive]
pub struct Update<'a, R> {
    /// The object's key.
    pub key: &'a ObjectKey,
    /// The record before the update, or `None` if it was added.
    pub old: Option<&'a R>,
    /// The record after the update, or `None` if it was removed.
    pub new: Option<&'a R>,
}

impl<'a, R> Update<'a, R> {
    /// Returns the old record and then the new one, skipping either if it is `None`.
    pub fn records(&self) -> impl Iterator<Item = &'a R> + use<'a, R> {
        self.old.into_iter().chain(self.new)
    }

    /// Returns `true` if the record was added or removed, or if the value that `part` extracts
    /// changed.
    pub fn changes<T: PartialEq>(&self, part: impl Fn(&'a R) -> T) -> bool {
        self.old.map(&part) != self.new.map(&part)
    }
}

/// A guard that ends a subscription when it is dropped. Created by [`Store::subscribe`].
#[must_use]
pub struct Subscription {
    _subscriber: Box<dyn Any + Send + Sync>,
}

impl<R> Clone for Store<R> {
    fn clone(&self) -> Self {
        Self {
            table: self.table.clone(),
            reader: self.reader,
            health: self.health.clone(),
            progress: self.progress.clone(),
        }
    }
}

impl<R: Record> Store<R> {
    pub(crate) fn new(table: Arc<Table<R>>, reader: Readers, progress: Arc<Progress>) -> Self {
        Self { table, reader, health: Health::new(), progress }
    }

    /// Returns the record of an object, or `None` if the store does not hold it.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<R>> {
        self.table.find(key).filter(|entry| entry.readers & self.reader != 0).map(|it| it.record)
    }

    /// Returns all records, in no particular order.
    pub fn all(&self) -> Vec<Arc<R>> {
        self.table.shown_to(self.reader)
    }

    /// Returns a handle for observing the store's sync state.
    pub fn status(&self) -> StoreStatus {
        self.health.status()
    }

    /// Returns the total time for which the store's watch has been working.
    ///
    /// Use this clock to measure how long an object has gone unchanged. It stops while the watch is
    /// broken. When a break is detected, it goes back to when the watch was last heard from.
    pub fn time_watched(&self) -> Duration {
        self.progress.clock.lock().read()
    }

    /// Creates an index of the store's records by `key_of`, and keeps it up to date.
    ///
    /// Records for which `key_of` returns `None` are left out, and use no memory in the index.
    ///
    /// `key_of` must read only the record. It runs while the store is locked, so reading the store
    /// from it would deadlock.
    pub fn index<K: Eq + Hash + Send + Sync + 'static>(
        &self,
        key_of: impl Fn(&R) -> Option<K> + Send + Sync + 'static,
    ) -> Index<R, K> {
        let members = Arc::<Members<R, K>>::default();
        let filed = members.clone();
        let callback: Callback<R> = Box::new(move |_, old, new| {
            let [old, new] = [old, new].map(|record| Some((key_of(record?)?, record?)));
            refile(&filed, old, new);
        });
        let observer =
            Observer::new("an index function", self.reader, self.health.clone(), callback);
        self.table.add_index(&observer);
        Index { members, observer }
    }

    /// Calls `subscriber` for each existing record, and then after each change.
    ///
    /// Changes are delivered on the reflector's task, so the subscriber should only add keys to a
    /// work queue. If it panics there, it later receives the changes that it missed, merged into
    /// one update per object.
    pub fn subscribe(
        &self,
        subscriber: impl Fn(Update<'_, R>) + Send + Sync + 'static,
    ) -> Subscription {
        let callback: Callback<R> = Box::new(move |key, old, new| {
            subscriber(Update { key, old: old.map(Arc::as_ref), new: new.map(Arc::as_ref) });
        });
        let observer = Observer::new("a subscriber", self.reader, self.health.clone(), callback);
        self.table.add_subscriber(&observer);
        Subscription { _subscriber: Box::new(observer) }
    }
}

/// A writer that fills a store directly, for tests without an API server.
///
/// The store's state starts as [`StoreState::Current`].
pub struct StoreWriter<R>(Store<R>);

impl<R: Record> Default for StoreWriter<R> {
    fn default() -> Self {
        let store = Store::new(Table::new(), 1, Arc::default());
        store.health.set_watch_state(StoreState::Current);
        Self(store)
    }
}

impl<R: Record> StoreWriter<R> {
    /// Returns the store that this writer fills.
    pub fn store(&self) -> Store<R> {
        self.0.clone()
    }

    /// Adds or replaces a record, and notifies the store's indexes and subscribers.
    pub fn insert(&self, record: R) {
        self.0.table.insert(record, self.0.reader);
    }

    /// Removes a record, and notifies the store's indexes and subscribers.
    pub fn remove(&self, key: &ObjectKey) {
        self.0.table.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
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
        let writer = StoreWriter::default();
        let store = writer.store();
        writer.insert(node("a", "1", "r1"));
        let (_subscription, log) = record_updates(&store);
        writer.insert(node("a", "2", "r1"));
        assert_eq!(*log.lock(), ["added a"]);
        assert_eq!(store.get(&ObjectKey::cluster("a")).unwrap().meta.resource_version, "2");
    }

    #[test]
    fn a_relist_announces_only_what_changed_or_vanished() {
        let writer = StoreWriter::default();
        let store = writer.store();
        for name in ["same", "moved", "gone", "unreadable"] {
            writer.insert(node(name, "1", "r1"));
        }
        let (_subscription, log) = record_updates(&store);
        log.lock().clear();
        store.table.begin_list();
        writer.insert(node("same", "2", "r1"));
        writer.insert(node("moved", "2", "r2"));
        store.table.keep(&ObjectKey::cluster("unreadable"), store.reader);
        assert_eq!(store.table.len(), 4, "nothing goes before the list is complete");
        store.table.finish_list();
        assert_eq!(*log.lock(), ["changed moved", "removed gone"]);
    }

    #[test]
    fn an_index_follows_moves_removals_and_new_versions() {
        let writer = StoreWriter::default();
        let store = writer.store();
        writer.insert(node("a", "1", "r1"));
        let racks = store.index(|node: &Node| node.labels.get("rack").map(ToString::to_string));
        let count = |rack: &str| racks.get(&rack.to_owned()).len();
        writer.insert(node("b", "1", "r1"));
        assert_eq!((count("r1"), count("r2")), (2, 0));
        writer.insert(node("a", "2", "r2"));
        writer.remove(&ObjectKey::cluster("b"));
        assert_eq!((count("r1"), count("r2")), (0, 1));
        writer.insert(node("a", "3", "r2"));
        let versions =
            racks.get(&"r2".into()).into_iter().map(|node| node.meta.resource_version.clone());
        assert_eq!(Vec::from_iter(versions), ["3"], "also of an equal record");
    }

    #[test]
    fn a_dropped_subscription_hears_nothing() {
        let writer = StoreWriter::default();
        let store = writer.store();
        let (subscription, log) = record_updates(&store);
        drop(subscription);
        writer.insert(node("a", "1", "r1"));
        assert!(log.lock().is_empty());
    }
}
