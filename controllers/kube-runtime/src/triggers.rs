//! The triggers of a hosted controller: owned objects, related objects, streams and reflected
//! stores.

use std::{
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use controllers_framework::Queue;
use futures::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, pending},
    stream,
};
use kube::{
    Resource,
    runtime::{
        reflector::{self, ObjectRef},
        watcher::Event,
    },
};
use parking_lot::Mutex;
use shared_informers::{ObjectKey, Owner, Record, Store, Subscription, Whole};
use tokio::sync::broadcast;

use crate::builder::Object;

/// Limits a mapper's backlog. Each entry keeps an object in memory, even one that has been deleted.
const MOST_UNMAPPED_CHANGES: usize = 1024;

/// Starts a trigger when the Lease is acquired. The function subscribes at once, and the trigger
/// stays active until the returned future is dropped.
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

/// The objects that a trigger asks to reconcile.
#[derive(Debug, PartialEq)]
pub(crate) enum Wanted {
    These(Vec<ObjectKey>),
    All,
}

impl Wanted {
    pub(crate) fn of<K: Object>(objects: impl IntoIterator<Item = ObjectRef<K>>) -> Self {
        let key_of = |it: ObjectRef<K>| ObjectKey::new(it.namespace.unwrap_or_default(), it.name);
        Self::These(objects.into_iter().map(key_of).collect())
    }
}

/// Returns a trigger that queues the objects that a stream asks for, if they are in `reconciled`.
/// The trigger creates a new stream each time that it starts.
pub(crate) fn streamed<K: Record, S: Stream<Item = Wanted> + Send + 'static>(
    reconciled: Store<K>,
    make_stream: impl Fn() -> S + Send + Sync + 'static,
) -> Trigger {
    Box::new(move |queue| {
        let (queue, reconciled) = (queue.clone(), reconciled.clone());
        Box::pin(make_stream().for_each(move |wanted| {
            // Like kube-runtime, ignore a namespace that is given for a cluster-scoped object.
            let find = |key: ObjectKey| {
                reconciled.get(&key).or_else(|| reconciled.get(&ObjectKey::cluster(key.name)))
            };
            let objects = match wanted {
                Wanted::These(keys) => keys.into_iter().filter_map(find).collect(),
                Wanted::All => reconciled.all(),
            };
            objects.iter().for_each(|object| queue.add(object.meta().key.clone()));
            tokio::task::consume_budget()
        }))
    })
}

/// Returns a stream of the results of `mapper` for the old and new version of each changed object.
/// The mapper may be slow, so it runs on the controller's thread and not on the watch thread.
///
/// No version may be skipped, since a reconcile may have seen it. So if the mapper falls too far
/// behind, the stream asks to reconcile all objects.
pub(crate) fn mapped<O: Object, M: Fn(&O) -> Wanted + Send + Sync>(
    store: &Store<Whole<O>>,
    mapper: Arc<M>,
) -> impl Stream<Item = Wanted> + Send + use<O, M> {
    let (sender, changes) = broadcast::channel(MOST_UNMAPPED_CHANGES);
    let subscription = store.subscribe(move |update| {
        sender.send([update.old, update.new].map(|it| it.map(|it| it.object.clone()))).ok();
    });
    let changes = stream::unfold((changes, subscription), async |(mut changes, subscription)| {
        let change = changes.recv().await.ok();
        if change.is_none() {
            changes = changes.resubscribe();
        }
        Some((change, (changes, subscription)))
    });
    changes.flat_map(move |change| {
        // The panic hook logs a panic. Catch it, so that one bad object does not block the others.
        let map = |object: Arc<O>| catch_unwind(AssertUnwindSafe(|| mapper(&object))).ok();
        stream::iter(
            match change {
                Some(versions) => versions.map(|version| version.and_then(map)),
                None => [Some(Wanted::All), None],
            }
            .into_iter()
            .flatten(),
        )
    })
}

/// Returns a trigger that copies the contents of a shared store into a kube-runtime store.
pub(crate) fn mirror<O>(store: Store<Whole<O>>, writer: reflector::store::Writer<O>) -> Trigger
where
    O: Object + Resource<DynamicType: Clone + Eq + Hash + Send + Sync>,
{
    let writer = Arc::new(Mutex::new(writer));
    Box::new(move |_| {
        // Clear the store. No reconcile is running yet, so none can see it empty.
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

#[cfg(test)]
mod tests {
    use kube::{
        ResourceExt,
        core::{ApiResource, DynamicObject, GroupVersionKind},
    };
    use shared_informers::{Kind, StoreWriter};

    use super::*;

    #[test]
    fn a_mapper_that_panics_goes_on_and_one_that_falls_behind_wants_everything() {
        let racks = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Rack"));
        let (kind, writer) =
            (Kind::<Whole<DynamicObject>>::of_dynamic(&racks), StoreWriter::default());
        let insert = |name: &str| {
            let json = format!(r#"{{"metadata": {{"name": "{name}"}}}}"#);
            writer.insert(kind.decode(json.as_bytes()).unwrap());
        };
        let just = |name: &str| Wanted::These(vec![ObjectKey::cluster(name)]);
        let mapper = move |rack: &DynamicObject| {
            assert_ne!(rack.name_any(), "bad");
            just(&rack.name_any())
        };
        let mut wanted = mapped(&writer.store(), mapper.into()).boxed();
        let mut so_far = || Vec::from_iter(std::iter::from_fn(|| wanted.next().now_or_never()?));

        ["bad", "a"].into_iter().for_each(insert);
        assert_eq!(so_far(), [just("a")]);
        (0..=MOST_UNMAPPED_CHANGES).for_each(|number| insert(&number.to_string()));
        assert_eq!(so_far(), [Wanted::All]);
        insert("b");
        assert_eq!(so_far(), [just("b")]);
    }
}
