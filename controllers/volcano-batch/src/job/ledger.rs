//! The state of a Job that must survive a restart of the manager.
//!
//! The ledger is stored in the Job's `status.controlledResources`, in the format that docs/jobs.md
//! describes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shared_informers::Text;

use super::{
    policies::{Action, Event},
    validation::MOST_PODS,
};
use crate::api::{Counts, Spec, Status, is_zero};

pub(super) const KEY: &str = "controller-manager.internal/ledger";
const FORMAT: u32 = 1;

/// Identifies a pod by its task and index. A replacement pod has the same slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    /// A position in `spec.tasks`.
    pub(super) task: usize,
    pub(super) index: u32,
}

/// The state of a pod that the controller has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum PodState {
    /// It has not finished.
    Live,
    /// Its deletion began before it finished.
    Leaving,
    /// It counts as a success, even after it is deleted.
    Succeeded,
    /// It has failed, and has already raised `PodFailed`.
    Failed,
    /// It was kept from an earlier version of the Job, and raises no event.
    Earlier,
    /// A partial restart is deleting it.
    Removing,
}

/// An action that is delayed by a policy's `timeout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer {
    pub(super) due: Timestamp,
    pub(super) action: Action,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ledger {
    pub(super) pods: BTreeMap<Slot, PodState>,
    /// The running timers, by the event that started each and the pod that raised that event.
    pub(super) timers: BTreeMap<(Event, Option<Slot>), Timer>,
    /// The pods that the retry in progress has restarted. Empty if no retry is in progress.
    pub(super) restarted: BTreeSet<Slot>,
    /// The tasks whose `dependsOn` has been met.
    pub(super) released: BTreeSet<usize>,
    pub(super) notes: Notes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Notes {
    /// The UIDs of Commands that have been executed, and may not have been deleted.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) commands: Vec<Text>,
    /// The tasks' replicas when the plugins' objects were last brought up to date.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) replicas: Vec<u32>,
    /// The PodGroup and the plugins' objects are from an earlier version, and must be deleted.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) teardown: bool,
    /// This controller left the gang incomplete, and the gang has not been scheduled since.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) settling: bool,
    /// The PodGroup has been seen in the phase Unknown, and has not left it.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) group_unknown: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Wire {
    format: u32,
    seal: String,
    #[serde(skip_serializing_if = "is_zero")]
    pods: BTreeMap<Text, BTreeMap<PodState, String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    timers: Vec<WireTimer>,
    #[serde(skip_serializing_if = "is_zero")]
    restarted: BTreeMap<Text, String>,
    #[serde(skip_serializing_if = "is_zero")]
    released: Vec<Text>,
    #[serde(flatten)]
    notes: Notes,
}

#[derive(Serialize, Deserialize)]
struct WireTimer {
    event: Event,
    action: Action,
    due: Timestamp,
    #[serde(default, skip_serializing_if = "is_zero")]
    task: Option<Text>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pods: String,
}

impl Wire {
    fn of(status: &Status) -> Option<Self> {
        let wire: Self = serde_json::from_str(status.controlled_resources.get(KEY)?).ok()?;
        (wire.format == FORMAT).then_some(wire)
    }
}

/// Summarises the status fields that reveal a write by another manager. Volcano preserves the
/// ledger without reading it, but each of its status writes changes one of these fields.
pub(super) fn seal(status: &Status) -> String {
    let Counts { pending, running, succeeded, failed, terminating, unknown } = status.counts;
    let time = status.state.last_transition_time.unwrap_or_default().as_second();
    let (phase, version, retries) = (status.phase(), status.version, status.retry_count);
    format!(
        "{phase:?} {time} {version} {retries} \
         {pending} {running} {succeeded} {failed} {terminating} {unknown}"
    )
}

/// Whether another manager has written the status since this one did.
pub(super) fn is_overwritten(status: &Status) -> bool {
    Wire::of(status).is_some_and(|wire| wire.seal != seal(status))
}

impl Ledger {
    /// Reads the ledger from a status. Returns `None` if it is absent, is invalid, or has a seal
    /// that does not match.
    pub(super) fn read(status: &Status, spec: &Spec) -> Option<Self> {
        let wire = Wire::of(status).filter(|wire| wire.seal == seal(status))?;
        let positions = spec.positions();
        let position_of = |name: &str| positions.get(name).copied();
        let released = wire.released.iter().filter_map(|name| position_of(name)).collect();
        let mut ledger = Self { released, notes: wire.notes, ..Self::default() };
        // Limit the number of indexes to decode. Each pod can appear once with its state, once in
        // `restarted`, and once in a timer for each of the five pod events.
        let mut room = 7 * MOST_PODS;
        let mut slots = |task: &str, ranges: &str| {
            let (task, indexes) = (position_of(task), read_ranges(ranges, &mut room)?);
            let slot = |index| Some(Slot { task: task?, index });
            Some(Vec::from_iter(indexes.into_iter().filter_map(slot)))
        };
        for (task, states) in &wire.pods {
            for (state, ranges) in states {
                ledger.pods.extend(slots(task, ranges)?.into_iter().map(|slot| (slot, *state)));
            }
        }
        for (task, ranges) in &wire.restarted {
            ledger.restarted.extend(slots(task, ranges)?);
        }
        for WireTimer { event, action, due, task, pods } in wire.timers {
            let slots = match task {
                Some(task) => slots(&task, &pods)?.into_iter().map(Some).collect(),
                None => vec![None],
            };
            let timer = Timer { due, action };
            ledger.timers.extend(slots.into_iter().map(|slot| ((event, slot), timer)));
        }
        Some(ledger)
    }

    /// Stores the ledger in `status`. Call this last, because the seal covers other status fields.
    pub(super) fn write(&self, status: &mut Status, spec: &Spec) {
        let name = |task: usize| spec.tasks[task].name.clone();
        let mut pods = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((task, state), indexes) in
            grouped(self.pods.iter().map(|(slot, state)| ((slot.task, *state), Some(slot.index))))
        {
            pods.entry(name(task)).or_default().insert(state, indexes);
        }
        let timers = self.timers.iter().map(|((event, slot), timer)| {
            ((*timer, *event, slot.map(|slot| slot.task)), slot.map(|slot| slot.index))
        });
        let timers = grouped(timers).map(|((Timer { due, action }, event, task), pods)| {
            WireTimer { event, action, due, task: task.map(name), pods }
        });
        let restarted = grouped(self.restarted.iter().map(|slot| (slot.task, Some(slot.index))));
        let wire = Wire {
            format: FORMAT,
            seal: seal(status),
            pods,
            timers: timers.collect(),
            restarted: restarted.map(|(task, indexes)| (name(task), indexes)).collect(),
            released: self.released.iter().copied().map(name).collect(),
            notes: self.notes.clone(),
        };
        let text = serde_json::to_string(&wire).unwrap_or_default();
        status.controlled_resources.insert(KEY.into(), text.into());
    }

    pub(super) fn has_succeeded(&self, slot: Slot) -> bool {
        self.pods.get(&slot) == Some(&PodState::Succeeded)
    }

    /// The pods of a task that count as successes.
    pub(super) fn successes(&self, task: usize) -> impl Iterator<Item = Slot> {
        let states = self.pods.range(Slot::all_of(task));
        states.filter(|(_, state)| **state == PodState::Succeeded).map(|(slot, _)| *slot)
    }
}

impl Slot {
    pub(super) fn all_of(task: usize) -> std::ops::RangeInclusive<Self> {
        Self { task, index: 0 }..=Self { task, index: u32::MAX }
    }
}

/// Groups ascending indexes by key, and formats each group as ranges such as `0-3,7`.
fn grouped<K: Ord>(
    indexes: impl Iterator<Item = (K, Option<u32>)>,
) -> impl Iterator<Item = (K, String)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    indexes.for_each(|(key, index)| groups.entry(key).or_default().extend(index));
    groups.into_iter().map(|(key, indexes)| {
        let ranges = indexes.chunk_by(|one, next| one + 1 == *next).map(|range| match range {
            [first, .., last] => format!("{first}-{last}"),
            only => only[0].to_string(),
        });
        (key, Vec::from_iter(ranges).join(","))
    })
}

/// Parses ranges such as `0-3,7`, and subtracts the number of indexes from `room`. Returns `None`
/// if the text is invalid or has more than `room` indexes.
fn read_ranges(text: &str, room: &mut u32) -> Option<Vec<u32>> {
    let mut indexes = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        *room = room.checked_sub(last.checked_sub(first)?)?.checked_sub(1)?;
        indexes.extend(first..=last);
    }
    Some(indexes)
}
