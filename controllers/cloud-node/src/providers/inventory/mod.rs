//! The `static` provider: a file that lists the machines.

mod format;
mod reloader;
mod table;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use async_trait::async_trait;
use controllers_framework::Setup;
use shared_informers::Api;
use tokio::{task::spawn_blocking, time::sleep};

use self::reloader::{Condition, Reloader, Snapshot};
use crate::{
    metrics::Metrics,
    provider::{Lookup, Provider, Purpose, Query},
};

/// The pauses while waiting for an edit to finish. In total they are a little longer than the time
/// for which the file must stay unchanged.
const PAUSES_FOR_AN_EDIT: [Duration; 8] = [Duration::from_millis(500); 8];

pub(crate) struct Static(Arc<Reloader>);

impl Static {
    pub(crate) fn new(path: &Path, metrics: &Metrics) -> Result<Self> {
        Reloader::start(path, metrics.calls.clone()).map(Self)
    }

    async fn reload(&self) -> Snapshot {
        let reloader = self.0.clone();
        spawn_blocking(move || reloader.reload()).await.unwrap_or_default()
    }

    async fn reload_after_edit(&self) -> Snapshot {
        let mut snapshot = self.reload().await;
        for pause in PAUSES_FOR_AN_EDIT {
            if snapshot.condition == Condition::Changing {
                sleep(pause).await;
                snapshot = self.reload().await;
            }
        }
        snapshot
    }
}

#[async_trait]
impl Provider for Static {
    fn initialize(&self, setup: &mut Setup<'_>) {
        setup.input(self.0.first_read());
    }

    async fn initialize_for_explain(&self, _: &Api) -> Result<()> {
        match self.reload_after_edit().await.condition {
            Condition::Good => Ok(()),
            Condition::Changing => bail!("the inventory is still changing"),
            Condition::Broken(error) => bail!(error),
        }
    }

    async fn look_up(&self, queries: &[Query], purpose: Purpose) -> Vec<Lookup> {
        // A Node's zone is never changed later, so a new Node waits for an edit in progress, which
        // may set that zone.
        let snapshot = match purpose {
            Purpose::Initialize => self.reload_after_edit().await,
            Purpose::Monitor => self.reload().await,
        };
        let unknown = |reason| vec![Lookup::Unknown(reason); queries.len()];
        match (&snapshot.condition, purpose) {
            (Condition::Changing, _) => unknown("the inventory is still changing"),
            (_, Purpose::Initialize) => snapshot.last_good.answer_new(queries),
            // The last good inventory is not used here, since the broken edit may have been meant
            // to undo `state: terminated`.
            (Condition::Broken(_), _) => unknown("the inventory is invalid or unreadable"),
            _ => queries.iter().map(|query| snapshot.last_good.answer(query)).collect(),
        }
    }

    fn revision(&self) -> u64 {
        self.0.snapshot().revision
    }

    fn has_editable_labels(&self) -> bool {
        true
    }

    fn id_for_name(&self, name: &str) -> Option<String> {
        self.0.snapshot().last_good.id_for_name(name).map(Into::into)
    }
}
