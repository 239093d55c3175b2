//! The input of a Job's state machine.

use std::sync::Arc;

use jiff::Timestamp;
use shared_informers::{Text, records::Pod};

use super::departures;
use crate::api::{Command, Job, PodGroup};

pub(super) struct Situation {
    pub(super) job: Arc<Job>,
    /// The pods that the Job controls, and any left by an earlier Job of the same name.
    pub(super) pods: Vec<Arc<Pod>>,
    /// The names of pods that are deleted on the API server but are still in the store. The watch
    /// has not yet delivered their final state.
    pub(super) ghosts: Vec<Text>,
    pub(super) departures: departures::OfJob,
    pub(super) group: Option<Arc<PodGroup>>,
    /// The Job's Commands, oldest first.
    pub(super) commands: Vec<Arc<Command>>,
    /// For each task, the value of its template's PriorityClass.
    pub(super) priorities: Vec<i32>,
    pub(super) now: Timestamp,
}
