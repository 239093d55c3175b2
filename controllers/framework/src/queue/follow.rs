//! Methods that feed a queue from a store.

use std::hash::Hash;

use shared_informers::{Index, ObjectKey, Owner, Record, Store, Subscription, Update};

use crate::Queue;

impl<K: Clone + Eq + Hash + Send + 'static> Queue<K> {
    /// Queues the keys that `keys_for` returns for each record that is in the store now, and then
    /// for each later change.
    ///
    /// The queue follows the store until the returned subscription is dropped.
    pub fn follow<R: Record, I: IntoIterator<Item = K>>(
        &self,
        store: &Store<R>,
        keys_for: impl Fn(Update<'_, R>) -> I + Send + Sync + 'static,
    ) -> Subscription {
        let queue = self.clone();
        store.subscribe(move |update| keys_for(update).into_iter().for_each(|key| queue.add(key)))
    }
}

impl<K: From<ObjectKey> + Clone + Eq + Hash + Send + 'static> Queue<K> {
    /// Queues a child's owners whenever the child changes.
    ///
    /// Both the old and the new owners are queued, if they are in the store `owners`. Owners are
    /// matched by type and name rather than by UID, because a recreated owner may be waiting for
    /// its predecessor's child to be deleted.
    pub fn follow_owners<C: Record, O: Record, I: IntoIterator<Item = Owner>>(
        &self,
        children: &Store<C>,
        owners: &Store<O>,
        owners_of: impl Fn(&C) -> I + Send + Sync + 'static,
    ) -> Subscription {
        let owners = owners.clone();
        self.follow(children, move |update| {
            let key_of = |owner: Owner| {
                let beside = ObjectKey::new(update.key.namespace.clone(), owner.name.clone());
                let cluster_wide = || owners.get(&ObjectKey::cluster(owner.name.clone()));
                let found = owners.get(&beside).or_else(cluster_wide)?;
                owner.is(found.meta().resource).then(|| found.meta().key.clone().into())
            };
            update.records().flat_map(&owners_of).filter_map(key_of).collect::<Vec<_>>()
        })
    }

    /// Queues the records that refer to an object whenever the object changes in `store`.
    ///
    /// `referrers` must index each record by the keys of the objects that it refers to.
    pub fn follow_referenced<T: Record, R: Record>(
        &self,
        store: &Store<T>,
        referrers: &Index<R, ObjectKey>,
    ) -> Subscription {
        let referrers = referrers.clone();
        self.follow(store, move |update| {
            referrers.get(update.key).into_iter().map(|record| record.meta().key.clone().into())
        })
    }
}
