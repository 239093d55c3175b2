//! Logs and counts changes: those that were made, or those that a dry run would make.

use std::{collections::HashSet, hash::BuildHasher, sync::Arc};

use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tracing::info;

const MOST_REMEMBERED_IN_DRY_RUN: usize = 500_000;

/// Hashes of the changes that a dry run has logged. The cluster never gets them, so they recur.
pub(super) type AlreadyLogged = Arc<Mutex<HashSet<u64>>>;

/// One controller's log of changes.
#[derive(Clone)]
pub(crate) struct ChangeLog {
    pub(super) controller: &'static str,
    pub(super) changes: IntCounterVec,
    pub(super) dry_run: Option<AlreadyLogged>,
}

impl ChangeLog {
    pub(crate) fn is_dry_run(&self) -> bool {
        self.dry_run.is_some()
    }

    /// Notes a change to an `object` such as `Pod default/web`. A dry run notes each only once, and
    /// the `uid`, where it is known, tells an object from an earlier one of the same name.
    pub(crate) fn record(
        &self,
        verb: &str,
        plural: &str,
        object: &str,
        uid: Option<&str>,
        reason: &str,
    ) {
        let controller = self.controller;
        if let Some(logged) = &self.dry_run {
            let mut logged = logged.lock();
            if logged.len() >= MOST_REMEMBERED_IN_DRY_RUN {
                logged.clear();
            }
            let id = logged.hasher().hash_one((controller, object, uid, verb, reason));
            if !logged.insert(id) {
                return;
            }
        }
        let (dry_run, would) = if self.is_dry_run() { ("true", "would ") } else { ("false", "") };
        self.changes.with_label_values(&[controller, verb, plural, dry_run]).inc();
        info!(controller, object, reason, "{would}{verb}");
    }
}
