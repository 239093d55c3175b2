use jiff::Timestamp;
use prometheus::{IntGaugeVec, Registry, register_int_gauge_vec_with_registry as gauge};

use super::super::sources::Source;

#[derive(Clone)]
pub(super) struct Metrics {
    last_read: IntGaugeVec,
    healthy: IntGaugeVec,
    /// This gauge has no labels. It is a vector only so that the series can be absent.
    unplaced: IntGaugeVec,
}

/// Clears the gauges when dropped, so that a former leader does not report stale values.
struct ClearOnDrop(Metrics);

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        self.0.last_read.reset();
        self.0.healthy.reset();
        self.0.unplaced.reset();
    }
}

impl Metrics {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            last_read: gauge!(
                "controller_manager_discovery_last_success_timestamp_seconds",
                "When a fabric was last read, in Unix seconds.",
                &["source"],
                registry
            )?,
            healthy: gauge!(
                "controller_manager_discovery_healthy",
                "0 while a source fails, is held, cannot write or has a second owner, and for the \
                 source `configuration` while that is invalid.",
                &["source"],
                registry
            )?,
            unplaced: gauge!(
                "controller_manager_discovery_unplaced_nodes",
                "The Nodes that no source places.",
                &[],
                registry
            )?,
        })
    }

    pub(super) fn cleared_on_drop(&self) -> impl Send + use<> {
        ClearOnDrop(self.clone())
    }

    pub(super) fn note_read(&self, source: Source) {
        self.last_read.with_label_values(&[source.name()]).set(Timestamp::now().as_second());
    }

    pub(super) fn note_health(&self, source: Source, healthy: bool) {
        self.healthy.with_label_values(&[source.name()]).set(healthy.into());
    }

    /// Sets the number of unplaced Nodes. Pass `None` if no source is enabled, or if a source has
    /// not been read yet.
    pub(super) fn note_unplaced(&self, count: Option<usize>) {
        match count {
            Some(count) => self.unplaced.with_label_values::<&str>(&[]).set(count as i64),
            None => self.unplaced.reset(),
        }
    }

    pub(super) fn note_config(&self, valid: bool, is_configured: impl Fn(Source) -> bool) {
        self.healthy.with_label_values(&["configuration"]).set(valid.into());
        for source in Source::ALL.into_iter().filter(|source| !is_configured(*source)) {
            for gauge in [&self.last_read, &self.healthy] {
                gauge.remove_label_values(&[source.name()]).ok();
            }
        }
    }
}
