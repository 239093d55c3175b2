//! What one reader sees of the records of a resource type.

use std::{any::Any, hash::Hash, sync::Arc, time::Duration};

use crate::{
    Index, ObjectKey, Record, StoreState, StoreStatus,
    health::Health,
    index::{Members, refile},
    observer::{Callback, Observer},
    state::Progress,
    table::{Readers, Table},
};

/// A handle to the records of one resource type. Only its reflector writes to it.
///
/// If an index function or a subscriber panics, only this store and its clones are
/// [`Failed`](StoreState::Failed), and not those that others have asked the factory for.
pub struct Store<R> {
    table: Arc<Table<R>>,
    pub(crate) reader: Readers,
    pub(crate) health: Arc<Health>,
    pub(crate) progress: Arc<Progress>,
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

    /// The record of one object.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<R>> {
        self.table.find(key).filter(|entry| entry.readers & self.reader != 0).map(|it| it.record)
    }

    /// Every record, in no particular order.
    pub fn all(&self) -> Vec<Arc<R>> {
        self.table.shown_to(self.reader)
    }

    /// Follows whether the store can be trusted.
    pub fn status(&self) -> StoreStatus {
        self.health.status()
    }

    /// A clock that stands still while the watch is broken, for timing how long an object has
    /// gone unchanged. When a break is noticed, it steps back to the last sign of life.
    pub fn time_watched(&self) -> Duration {
        self.progress.clock.lock().read()
    }

    /// Files records under `key_of` from now on. Those for which it gives `None` cost nothing.
    ///
    /// `key_of` must read only the record. It runs while the store is locked, so a read of the
    /// store would never return.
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

    /// Calls `subscriber` for each present record, then after each change.
    ///
    /// It runs on the reflector's task, so it should do no more than put keys on a queue. If it
    /// panics there, it is later told what it has missed, with one update for each object.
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

/// Fills a store by hand, for a test that has no API server. The store counts as current.
pub struct StoreWriter<R>(Store<R>);

impl<R: Record> Default for StoreWriter<R> {
    fn default() -> Self {
        let store = Store::new(Table::new(), 1, Arc::default());
        store.health.set_watch_state(StoreState::Current);
        Self(store)
    }
}

impl<R: Record> StoreWriter<R> {
    /// The store that is written to.
    pub fn store(&self) -> Store<R> {
        self.0.clone()
    }

    /// Adds or replaces a record, and tells the store's indexes and subscribers.
    pub fn insert(&self, record: R) {
        self.0.table.insert(record, self.0.reader);
    }

    /// Removes a record, and tells the store's indexes and subscribers.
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
