//! Remembers creations until the stores show them, so that no later plan repeats one.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use parking_lot::Mutex;
use shared_informers::{ObjectKey, Resource, Text};
use tokio::time::Instant;

use super::versions::Stores;
use crate::{Change, Operation};

pub(super) const MOST_UNSEEN: usize = 100_000;
/// A key with an unseen creation is requeued more often than this. So if no plan has asked for a
/// group for this long, the controller no longer wants it.
const FORGET_AFTER: Duration = Duration::from_secs(2 * 3600);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// The characters and lengths that the API server uses when it generates a name.
const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const RANDOM_LETTERS: usize = 5;
const LONGEST_PREFIX: usize = 63 - RANDOM_LETTERS;

/// One controller's creations that no store shows yet. They are kept in groups of interchangeable
/// objects, such as pods with the same `generateName` and owners.
#[derive(Default)]
pub(super) struct Creations {
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    groups: HashMap<u64, Group>,
    len: usize,
    swept: Option<Instant>,
}

struct Group {
    resource: &'static Resource,
    members: HashMap<ObjectKey, Creation>,
    last_wanted: Instant,
    /// Whether a member has appeared in a store since the last plan ended. The next plan may have
    /// been computed either before or after that.
    has_news: bool,
}

#[derive(Clone)]
pub(super) struct Creation {
    pub(super) key: ObjectKey,
    /// The UID, which is `None` until the API server confirms that the object exists.
    pub(super) uid: Option<Text>,
    pub(super) sent: Instant,
}

impl Creations {
    /// Returns the group of a creation, or `None` for any other change. Named objects are grouped
    /// by key and body. Objects with a `generateName` are grouped by prefix and owners.
    pub(super) fn group_of(&self, change: &Change) -> Option<u64> {
        (change.operation == Operation::Create).then(|| {
            let place = (change.resource(), change.key());
            if !change.key().name.is_empty() {
                return self.hasher.hash_one((place, &change.body));
            }
            let metadata = &change.body()["metadata"];
            let owners = metadata["ownerReferences"].as_array().into_iter().flatten();
            let owners: Vec<_> = owners.map(|owner| owner["uid"].as_str()).collect();
            let prefix = metadata["generateName"].as_str();
            self.hasher.hash_one((place, prefix, owners, &change.subject().uid))
        })
    }

    /// Returns the members of a group that a new plan cannot have seen. Those that are confirmed to
    /// exist come last.
    ///
    /// Returns `None` if it is unclear whether the plan saw a member. The plan must then be
    /// recomputed.
    pub(super) fn unseen(&self, group: u64, stores: &dyn Stores) -> Option<Vec<Creation>> {
        let State { groups, len, .. } = &mut *self.state.lock();
        let Some(group) = groups.get_mut(&group) else { return Some(Vec::new()) };
        *len -= group.drop_shown(stores);
        group.last_wanted = Instant::now();
        let mut unseen: Vec<_> = group.members.values().cloned().collect();
        unseen.sort_by_key(|creation| creation.uid.is_some());
        (!std::mem::take(&mut group.has_news)).then_some(unseen)
    }

    /// Adds a creation to a group, or updates its UID. Returns `false` if `MOST_UNSEEN` is reached.
    pub(super) fn remember(&self, group: u64, change: &Change, uid: Option<Text>) -> bool {
        let (State { groups, len, .. }, now) = (&mut *self.state.lock(), Instant::now());
        let group = groups.entry(group).or_insert_with(|| Group {
            resource: change.resource(),
            members: HashMap::new(),
            last_wanted: now,
            has_news: false,
        });
        let key = change.key().clone();
        if let Some(known) = group.members.get_mut(&key) {
            known.uid = uid;
        } else if *len < MOST_UNSEEN {
            group.members.insert(key.clone(), Creation { key, uid, sent: now });
            *len += 1;
        } else {
            return false;
        }
        true
    }

    pub(super) fn forget(&self, group: u64, key: &ObjectKey) {
        let State { groups, len, .. } = &mut *self.state.lock();
        let forgotten = groups.get_mut(&group).and_then(|group| group.members.remove(key));
        *len -= usize::from(forgotten.is_some());
    }

    /// Forgets the members that the next decision will see. This is called at the end of a plan.
    /// Returns the oldest member that is confirmed to exist and that no store shows.
    pub(super) fn settle(&self, id: u64, stores: &dyn Stores) -> Option<Creation> {
        let State { groups, len, .. } = &mut *self.state.lock();
        let group = groups.get_mut(&id)?;
        *len -= group.members.len();
        group.members.retain(|key, creation| {
            let versions = stores.versions_of(group.resource, key);
            // If no store covers the object, the decision reads it from the API server and sees it.
            let is_unwatched = versions.is_empty() && creation.uid.is_some();
            !is_unwatched && versions.iter().all(Option::is_none)
        });
        *len += group.members.len();
        group.has_news = false;
        if group.members.is_empty() {
            groups.remove(&id);
            return None;
        }
        let existing = group.members.values().filter(|creation| creation.uid.is_some());
        existing.min_by_key(|creation| creation.sent).cloned()
    }

    /// Forgets the objects that have appeared in a store since their plan ended. This cannot wait
    /// for the group's next plan, because by then an object may have left a filtered store again.
    pub(super) fn sweep(&self, stores: &dyn Stores) {
        let State { groups, len, swept } = &mut *self.state.lock();
        if groups.is_empty() || swept.is_some_and(|swept| swept.elapsed() < SWEEP_EVERY) {
            return;
        }
        *swept = Some(Instant::now());
        groups.retain(|_, group| {
            group.drop_shown(stores);
            group.last_wanted.elapsed() < FORGET_AFTER
        });
        *len = groups.values().map(|group| group.members.len()).sum();
    }
}

impl Group {
    /// Removes the members that a store shows, and returns their number.
    fn drop_shown(&mut self, stores: &dyn Stores) -> usize {
        let is_shown = |key: &ObjectKey, _: &mut Creation| {
            stores.versions_of(self.resource, key).iter().any(Option::is_some)
        };
        let shown = self.members.extract_if(is_shown).count();
        self.has_news |= shown > 0;
        shown
    }
}

/// Generates a name for an object with a `generateName`. The writer does this instead of the API
/// server, so that it can find the object if the response is lost.
pub(super) fn generate_name(change: &Change) -> Option<Text> {
    let object = change.body();
    let prefix = object["metadata"]["generateName"].as_str().filter(|prefix| !prefix.is_empty())?;
    let mut name = prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)].to_owned();
    name.extend((0..RANDOM_LETTERS).map(|_| char::from(LETTERS[fastrand::usize(..LETTERS.len())])));
    Some(name.into())
}
