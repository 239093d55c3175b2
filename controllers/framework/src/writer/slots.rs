//! Limits a controller's concurrent requests, and shares them fairly between namespaces.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use shared_informers::Text;
use tokio::sync::oneshot;

/// The limit is per controller, so that one controller's hanging writes do not block the others.
/// Each request in flight uses one connection.
const SLOTS: usize = 16;
/// A namespace may hold up to three quarters of the slots that other namespaces leave free. If the
/// requests of three namespaces hang in turn, they hold 12, 3 and 1 slots.
const HELD_PER_FREE_SLOT: usize = 3;
/// A plan may span several namespaces, so it is limited to the slots that one namespace can get.
pub(super) const SLOTS_PER_PLAN: usize = SLOTS * HELD_PER_FREE_SLOT / (HELD_PER_FREE_SLOT + 1);

#[derive(Clone, Default)]
pub(super) struct Slots(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    taken: usize,
    held: HashMap<Text, usize>,
    waiting: VecDeque<(Text, oneshot::Sender<Slot>)>,
}

/// A permit to send one request. Dropping it frees the slot for the next waiter.
pub(super) struct Slot {
    slots: Slots,
    namespace: Text,
}

impl Slots {
    pub(super) async fn acquire(&self, namespace: &Text) -> Option<Slot> {
        let (sender, receiver) = oneshot::channel();
        self.0.lock().waiting.push_back((namespace.clone(), sender));
        self.hand_out();
        receiver.await.ok()
    }

    fn hand_out(&self) {
        loop {
            // Release the lock before sending. If the waiter is gone, the slot is dropped, and
            // dropping it takes the lock.
            let Some((namespace, sender)) = self.0.lock().next() else { return };
            sender.send(Slot { slots: self.clone(), namespace }).ok();
        }
    }
}

impl State {
    /// Takes a slot for the first waiter of the namespace that holds the fewest slots.
    fn next(&mut self) -> Option<(Text, oneshot::Sender<Slot>)> {
        self.waiting.retain(|(_, sender)| !sender.is_closed());
        let held = |(namespace, _): &(Text, _)| self.held.get(namespace).copied().unwrap_or(0);
        let (fewest, position) = self.waiting.iter().map(held).zip(0..).min()?;
        if fewest >= HELD_PER_FREE_SLOT * (SLOTS - self.taken) {
            return None;
        }
        let (namespace, sender) = self.waiting.remove(position)?;
        self.taken += 1;
        self.held.insert(namespace.clone(), fewest + 1);
        Some((namespace, sender))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.slots.0.lock();
        state.taken -= 1;
        if let Some(held @ 2..) = state.held.remove(&self.namespace) {
            state.held.insert(self.namespace.clone(), held - 1);
        }
        drop(state);
        self.slots.hand_out();
    }
}
