//! Bounds a controller's requests in flight, and shares them between namespaces.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use shared_informers::Text;
use tokio::sync::oneshot;

/// Per controller, so that one whose writes hang holds no other up. Each takes a connection.
const SLOTS: usize = 16;
/// A namespace stops at three quarters of the slots that the others leave it: 12, then 3, then 1.
const HELD_PER_FREE_SLOT: usize = 3;
/// As many as one namespace can get, since a plan may span several.
pub(super) const SLOTS_PER_PLAN: usize = SLOTS * HELD_PER_FREE_SLOT / (HELD_PER_FREE_SLOT + 1);

#[derive(Clone, Default)]
pub(super) struct Slots(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    taken: usize,
    held: HashMap<Text, usize>,
    waiting: VecDeque<(Text, oneshot::Sender<Slot>)>,
}

/// The right to send one request. Dropping it passes it on.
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
            // The lock is released first, since a slot that nobody takes comes straight back.
            let Some((namespace, sender)) = self.0.lock().next() else { return };
            sender.send(Slot { slots: self.clone(), namespace }).ok();
        }
    }
}

impl State {
    /// Takes a slot for the first waiter of the namespace that holds the fewest.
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
