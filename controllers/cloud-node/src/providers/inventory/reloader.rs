//! Reloads the inventory on every replica, so that a standby is as up to date as the leader.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use controllers_framework::{
    InputState,
    input::{Edit, EditDetector, read_text},
};
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tokio::sync::watch;
use tracing::{info, warn};

use super::{format, table::Inventory};

const LARGEST_FILE_MIB: u64 = 8;
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// A pod's files are newly written when it starts, so the first read has to wait. A delay shorter
/// than this is not reported.
const USUAL_FIRST_READ: Duration = Duration::from_secs(5);

pub(super) struct Reloader {
    path: PathBuf,
    calls: IntCounterVec,
    started: Instant,
    /// This lock is held during file I/O, so only threads that may block should take it.
    reader: Mutex<Reader>,
    snapshot: Mutex<Snapshot>,
    first_read: watch::Sender<InputState>,
}

#[derive(Default)]
struct Reader {
    edits: EditDetector,
    /// Set after an I/O error, which may clear up without the file being edited.
    should_retry: bool,
}

#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub(super) last_good: Arc<Inventory>,
    /// The number of times that a valid inventory has been read.
    pub(super) revision: u64,
    pub(super) condition: Condition,
}

/// The current state of the file.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Condition {
    #[default]
    Changing,
    Broken(String),
    Good,
}

impl Reloader {
    /// Starts a thread that polls the file. The thread ends when the reloader is dropped.
    pub(super) fn start(path: &Path, calls: IntCounterVec) -> Result<Arc<Self>> {
        let reloader = Arc::new(Self {
            path: path.into(),
            calls,
            started: Instant::now(),
            reader: Mutex::default(),
            snapshot: Mutex::default(),
            first_read: watch::Sender::new(InputState::Loading),
        });
        let weak = Arc::downgrade(&reloader);
        thread::Builder::new().name("inventory".into()).spawn(move || {
            while weak.upgrade().map(|reloader| reloader.reload()).is_some() {
                thread::sleep(POLL_PERIOD);
            }
        })?;
        Ok(reloader)
    }

    pub(super) fn first_read(&self) -> watch::Receiver<InputState> {
        self.first_read.subscribe()
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.snapshot.lock().clone()
    }

    /// Reads the file if it has changed and has stopped changing.
    pub(super) fn reload(&self) -> Snapshot {
        let mut reader = self.reader.lock();
        let mut snapshot = self.snapshot();
        match reader.edits.poll(&self.path, Instant::now()) {
            Edit::InProgress => snapshot.condition = Condition::Changing,
            Edit::Unchanged if !reader.should_retry => {}
            Edit::Unchanged | Edit::Finished => self.read(&mut reader, &mut snapshot),
        }
        if snapshot.condition != Condition::Changing {
            let result = if snapshot.condition == Condition::Good { "success" } else { "error" };
            self.calls.with_label_values(&["static", "ReadInventory", result]).inc();
        }
        *self.snapshot.lock() = snapshot.clone();
        let state = self.input_state(&snapshot);
        self.first_read.send_if_modified(|known| std::mem::replace(known, state) != *known);
        snapshot
    }

    fn read(&self, reader: &mut Reader, snapshot: &mut Snapshot) {
        let text = read_text(&self.path, LARGEST_FILE_MIB);
        reader.should_retry = text.is_err();
        if reader.edits.changed_since_poll(&self.path) {
            snapshot.condition = Condition::Changing;
            return;
        }
        let unusable = || format!("cannot use the inventory {}", self.path.display());
        match text.and_then(|text| format::parse(&text).with_context(unusable)) {
            Ok(inventory) => {
                info!(instances = inventory.len(), "read the inventory");
                *snapshot = Snapshot {
                    last_good: inventory.into(),
                    revision: snapshot.revision + 1,
                    condition: Condition::Good,
                };
            }
            Err(error) => {
                let error = format!("{error:#}");
                let condition = Condition::Broken(error.clone());
                if snapshot.revision > 0 && snapshot.condition != condition {
                    warn!(error, "keeping the last good inventory");
                }
                snapshot.condition = condition;
            }
        }
    }

    fn input_state(&self, snapshot: &Snapshot) -> InputState {
        let is_starting = *self.first_read.borrow() == InputState::Loading
            && self.started.elapsed() < USUAL_FIRST_READ;
        match &snapshot.condition {
            _ if snapshot.revision > 0 => InputState::Loaded,
            Condition::Broken(error) => InputState::Broken(error.clone()),
            _ if is_starting => InputState::Loading,
            _ => InputState::Delayed(format!(
                "the inventory {} is still changing",
                self.path.display()
            )),
        }
    }
}
