//! Distinguishes a lost race from a change that can never succeed. The API server responds to both
//! with 404 or 409.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use parking_lot::Mutex;
use shared_informers::Text;
use tokio::time::Instant;

use super::request::Answer;
use crate::{Change, Operation, plan::Target};

/// A conflict that lasts this long cannot be explained by a race or by the lag of a healthy store.
const LONG: Duration = Duration::from_secs(10);
/// This exceeds the queue's longest backoff, so that a streak survives from one retry to the next.
const FORGET_AFTER: Duration = Duration::from_secs(3 * 60);
const MOST_STREAKS: usize = 100_000;

/// Tracks each change's streak: the conflicts that it has had since it last succeeded.
#[derive(Default)]
pub(super) struct Conflicts {
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    streaks: HashMap<u64, Streak>,
    swept: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Streak {
    version: Option<Text>,
    count: u32,
    first: Instant,
    last: Instant,
}

impl Conflicts {
    /// Identifies a change across retries. Call this before generating a name for the object, or
    /// each retry would get a different ID.
    pub(super) fn id(&self, change: &Change) -> u64 {
        let Target { resource, key, uid, .. } = &change.target;
        self.hasher.hash_one((resource, key, uid, change.operation, &change.subject().uid))
    }

    pub(super) fn note_success(&self, id: u64) {
        self.state.lock().streaks.remove(&id);
    }

    /// Records a conflict. Returns the streak if it is suspicious enough to read the live object.
    pub(super) fn note_conflict(&self, id: u64, change: &Change, code: u16) -> Option<Streak> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if state.swept.is_none_or(|swept| now - swept > FORGET_AFTER) {
            state.streaks.retain(|_, streak| now - streak.last < FORGET_AFTER);
            state.streaks.shrink_to_fit();
            state.swept = Some(now);
        }
        if state.streaks.len() >= MOST_STREAKS {
            state.streaks.clear();
        }
        // A 409 on a new resourceVersion is a new race, and starts a new streak. A 404 does not
        // depend on the resourceVersion, so its streak continues.
        let version = change.target.version.clone().filter(|_| code == 409);
        let new = Streak { version, count: 0, first: now, last: now };
        let streak = state.streaks.entry(id).or_insert_with(|| new.clone());
        if streak.version != new.version || now - streak.last >= FORGET_AFTER {
            *streak = new;
        }
        (streak.count, streak.last) = (streak.count.saturating_add(1), now);
        let is_suspect = match change.operation {
            Operation::Create => streak.is_long(),
            _ => streak.count > 1,
        };
        is_suspect.then(|| streak.clone())
    }
}

impl Streak {
    pub(super) fn is_long(&self) -> bool {
        self.count > 2 && self.last - self.first >= LONG
    }
}

/// Returns why the conflict is permanent, given the `live` object, or `None` if a retry may
/// succeed.
pub(super) fn diagnose(change: &Change, code: u16, live: Option<&Answer>) -> Option<&'static str> {
    use Operation::*;
    let Target { uid, version, .. } = &change.target;
    if change.operation == Create {
        return match live {
            Some(live) if live.is_terminating() => None,
            Some(_) => Some(
                "another object has its name, and the controller's cache does not show that object",
            ),
            None => Some(KEEPS_FAILING),
        };
    }
    let live = live.filter(|live| uid.is_none() || live.uid == *uid)?;
    match (code, change.operation) {
        (404, PatchStatus | PatchCondition | ApplyStatus) => {
            Some("the object exists, so its type has no status subresource")
        }
        (404, _) => Some("the object exists, so a retry is unlikely to help"),
        _ => (version.is_none() || live.resource_version == *version)
            .then_some("the object has not changed, so a retry is unlikely to help"),
    }
}

pub(super) const KEEPS_FAILING: &str = "every retry has failed in the same way";
