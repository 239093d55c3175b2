//! All that a decision about a Job rests on.

use std::sync::Arc;

use jiff::Timestamp;
use shared_informers::{Text, records::Pod};

use super::departures;
use crate::api::{Command, Job, PodGroup};

pub(super) struct Situation {
    pub(super) job: Arc<Job>,
    /// Those that it controls, and any that an earlier Job of its name has left.
    pub(super) pods: Vec<Arc<Pod>>,
    /// The names of pods that the API server no longer has, and the store still does. The watch is
    /// yet to tell how they ended.
    pub(super) ghosts: Vec<Text>,
    pub(super) departures: departures::OfJob,
    pub(super) group: Option<Arc<PodGroup>>,
    /// Oldest first.
    pub(super) commands: Vec<Arc<Command>>,
    /// For each task, the value of its template's PriorityClass.
    pub(super) priorities: Vec<i32>,
    pub(super) now: Timestamp,
}
