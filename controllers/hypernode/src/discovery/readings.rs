//! What each fabric last reported, and when to read it again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;

use super::config::{Entry, Input};
use crate::sources::{Fabric, Graph, Layout, Source};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The backoff limit. It is long because UFM may lock an account after repeated failed logins.
const LONGEST_RETRY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Readings(Mutex<HashMap<Source, Reading>>);

struct Reading {
    /// The fabric that was read. The reading is discarded if a different fabric is configured.
    fabric: Fabric,
    last_good: Option<Arc<Layout>>,
    failures: u32,
    /// Why the last read failed, if it did.
    error: Option<String>,
}

/// What the caller must do after a read.
pub(super) struct Recorded {
    /// Whether the result differs from the previous one. A repeated failure does not count.
    pub(super) is_news: bool,
    pub(super) read_again_in: Duration,
}

impl Readings {
    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn forget(&self, source: Source) {
        self.0.lock().remove(&source);
    }

    /// Stores the result of a read.
    pub(super) fn record(&self, entry: &Entry, fabric: &Fabric, graph: Result<Graph>) -> Recorded {
        let mut readings = self.0.lock();
        readings.retain(|source, reading| *source != entry.source || reading.fabric == *fabric);
        let unread =
            || Reading { fabric: fabric.clone(), last_good: None, failures: 0, error: None };
        let reading = readings.entry(entry.source).or_insert_with(unread);
        reading.error = graph.as_ref().err().map(|error| format!("{error:#}"));
        let Ok(graph) = graph else {
            let backoff = FIRST_RETRY.saturating_mul(2u32.saturating_pow(reading.failures));
            reading.failures += 1;
            return Recorded {
                is_news: reading.failures == 1,
                read_again_in: backoff.min(LONGEST_RETRY).min(entry.interval / 2),
            };
        };
        let layout = Some(Arc::new(Layout::Fabric(graph)));
        let is_news = reading.last_good != layout || reading.failures > 0;
        if is_news {
            (reading.last_good, reading.failures) = (layout, 0);
        }
        Recorded { is_news, read_again_in: entry.interval }
    }

    pub(super) fn last_error(&self, source: Source) -> Option<String> {
        self.0.lock().get(&source)?.error.clone()
    }

    /// Returns a source's newest layout, and whether its last read failed. Returns `None` before
    /// the first read.
    pub(super) fn latest(&self, entry: &Entry) -> Option<(Option<Arc<Layout>>, bool)> {
        match &entry.input {
            Input::Labels(layout) => Some((Some(layout.clone()), false)),
            Input::Fabric(fabric) => {
                let readings = self.0.lock();
                let reading =
                    readings.get(&entry.source).filter(|known| known.fabric == *fabric)?;
                Some((reading.last_good.clone(), reading.failures > 0))
            }
        }
    }
}
