//! Logs and counts changes: those that were made, or those that a dry run would make.

use std::{
    collections::HashSet,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use parking_lot::Mutex;
use prometheus::IntCounterVec;
use shared_informers::Informers;
use tracing::info;

use crate::preview::{Pass, PlannedChange, Previewer};

const MOST_REMEMBERED_IN_DRY_RUN: usize = 500_000;
const MOST_FIELDS_IN_A_LINE: usize = 30;

/// The state that all controllers share in a dry run.
pub(crate) struct DryRun {
    pub(crate) previewer: Previewer,
    /// Hashes of the changes that were already handled. A dry run never makes a change, so the
    /// controller keeps planning it.
    seen: Mutex<HashSet<u64>>,
}

/// One controller's log of changes.
#[derive(Clone)]
pub(crate) struct ChangeLog {
    pub(super) controller: &'static str,
    pub(super) changes: IntCounterVec,
    pub(crate) dry_run: Option<Arc<DryRun>>,
    /// Under the `plan` command, changes are added to this pass instead of being logged.
    pub(crate) pass: Option<Pass>,
}

impl DryRun {
    pub(super) fn new(informers: &Informers) -> Arc<Self> {
        Arc::new(Self { previewer: Previewer::new(informers.clone()), seen: Mutex::default() })
    }
}

impl ChangeLog {
    pub(crate) fn is_dry_run(&self) -> bool {
        self.dry_run.is_some()
    }

    /// Logs and counts a change that was made. `object` is text such as `Pod default/web`.
    pub(crate) fn made(&self, verb: &str, plural: &str, object: &str, reason: &str) {
        let controller = self.controller;
        self.changes.with_label_values(&[controller, verb, plural, "false"]).inc();
        info!(controller, object, reason, "{verb}");
    }

    /// Logs and counts a change that a dry run would make, once for each `id`.
    ///
    /// `preview` reads the object, so it is awaited only for a new `id`. If the preview shows that
    /// the change has no effect, the change is skipped for as long as the object has this
    /// `version`.
    pub(crate) async fn planned(
        &self,
        (id, version): (impl Hash, Option<&str>),
        (verb, plural, object): (&str, &str, &str),
        preview: impl Future<Output = Option<PlannedChange>>,
    ) {
        let (Some(dry_run), controller) = (&self.dry_run, self.controller) else { return };
        let id = dry_run.seen.lock().hasher().hash_one((controller, verb, object, id));
        let as_of_now = dry_run.seen.lock().hasher().hash_one((id, version));
        if [id, as_of_now].iter().any(|id| dry_run.seen.lock().contains(id)) {
            return;
        }
        let change = preview.await;
        let mut seen = dry_run.seen.lock();
        if seen.len() >= MOST_REMEMBERED_IN_DRY_RUN {
            seen.clear();
        }
        let is_first = seen.insert(if change.is_some() { id } else { as_of_now });
        drop(seen);
        let Some(change) = change.filter(|_| is_first) else { return };
        if let Some(pass) = &self.pass {
            return pass.add_change(change);
        }
        self.changes.with_label_values(&[controller, verb, plural, "true"]).inc();
        let PlannedChange { reason, workload, fields, error, .. } = change;
        let mut lines =
            Vec::from_iter(fields.iter().take(MOST_FIELDS_IN_A_LINE).map(|it| it.to_string()));
        if fields.len() > lines.len() {
            lines.push(format!("and {} more", fields.len() - lines.len()));
        }
        lines.extend(
            error.map(|error| format!("unknown, because the object cannot be read: {error}")),
        );
        let fields = (!lines.is_empty()).then(|| lines.join("; "));
        let workload = workload.map(|workload| workload.to_string());
        info!(controller, object, reason, workload, fields, "would {verb}");
    }
}
