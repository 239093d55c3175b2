//! What a hosted controller follows besides its own objects, for one term of leadership.

use std::{
    collections::HashMap,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use controllers_framework::Queue;
use futures::{
    FutureExt,
    future::{BoxFuture, pending},
};
use kube::{
    Resource,
    runtime::{reflector, watcher::Event},
};
use parking_lot::Mutex;
use shared_informers::{ObjectKey, Owner, Record, Store, Subscription, Whole};
use tokio::sync::Notify;

use crate::builder::Object;

/// Subscribes at once, and returns a future that follows the store until it is dropped.
pub(crate) type Trigger = Box<dyn Fn(&Queue<ObjectKey>) -> BoxFuture<'static, ()> + Send + Sync>;

fn hold(subscription: Subscription) -> BoxFuture<'static, ()> {
    pending().map(|()| drop(subscription)).boxed()
}

pub(crate) fn owners<C: Object, K: Record>(children: Store<Whole<C>>, owners: Store<K>) -> Trigger {
    let owners_of = |child: &Whole<C>| {
        let references = child.object.meta().owner_references.iter().flatten();
        references.map(Owner::from).collect::<Vec<_>>()
    };
    Box::new(move |queue| hold(queue.follow_owners(&children, &owners, owners_of)))
}

/// The mapper may be slow, so it runs on the controller's thread and not on the reflectors'.
pub(crate) fn mapped<O: Object>(
    store: Store<Whole<O>>,
    keys_for: impl Fn(&O) -> Vec<ObjectKey> + Send + Sync + 'static,
) -> Trigger {
    let keys_for = Arc::new(keys_for);
    Box::new(move |queue| {
        // For each object, the last version that was mapped and the newest one.
        let changes =
            Arc::new((Mutex::new(HashMap::<_, [Option<Arc<O>>; 2]>::new()), Notify::new()));
        let heard = changes.clone();
        let subscription = store.subscribe(move |update| {
            let [old, new] = [update.old, update.new].map(|it| it.map(|it| it.object.clone()));
            heard.0.lock().entry(update.key.clone()).or_insert([old, None])[1] = new;
            heard.1.notify_one();
        });
        let (queue, keys_for) = (queue.clone(), keys_for.clone());
        Box::pin(async move {
            let _subscription = subscription;
            loop {
                changes.1.notified().await;
                let objects = std::mem::take(&mut *changes.0.lock());
                for object in objects.into_values().flatten().flatten() {
                    // A panic is logged, and one bad object must not hold up the others.
                    let keys = catch_unwind(AssertUnwindSafe(|| keys_for(&object)));
                    keys.into_iter().flatten().for_each(|key| queue.add(key));
                    tokio::task::consume_budget().await;
                }
            }
        })
    })
}

/// Keeps a kube-runtime store equal to one of ours.
pub(crate) fn mirror<O>(store: Store<Whole<O>>, writer: reflector::store::Writer<O>) -> Trigger
where
    O: Object + Resource<DynamicType: Clone + Eq + Hash + Send + Sync>,
{
    let writer = Arc::new(Mutex::new(writer));
    Box::new(move |_| {
        // No reconcile runs yet, so none sees it empty.
        [Event::Init, Event::InitDone].iter().for_each(|it| writer.lock().apply_watcher_event(it));
        let writer = writer.clone();
        hold(store.subscribe(move |update| {
            let event = match (update.old, update.new) {
                (_, Some(new)) => Event::Apply(O::clone(&new.object)),
                (Some(old), None) => Event::Delete(O::clone(&old.object)),
                (None, None) => return,
            };
            writer.lock().apply_watcher_event(&event);
        }))
    })
}
