//! The gauges of each queue's PodGroups that Volcano exports, under the same names.

use std::sync::Arc;

use anyhow::Result;
use prometheus::{IntGaugeVec, Registry, register_int_gauge_vec_with_registry as gauge};

use crate::api::{GroupPhase, PodGroup};

pub(super) struct Metrics(Vec<(GroupPhase, IntGaugeVec)>);

/// Clears the gauges when it is dropped, so that a replica which no longer leads reports none.
pub(super) struct Term<'a>(&'a Metrics);

impl Metrics {
    pub(super) fn register(registry: &Registry) -> Result<Self> {
        use GroupPhase::*;
        let register = |phase| {
            let name = format!("volcano_queue_pod_group_{phase:?}_count").to_lowercase();
            let help = format!("The queue's PodGroups in the phase {phase:?}.");
            Ok((phase, gauge!(name, help, &["queue_name"], registry)?))
        };
        let phases = [Pending, Inqueue, Running, Unknown, Completed];
        phases.into_iter().map(register).collect::<Result<_>>().map(Self)
    }

    /// Sets a queue's gauges, or removes them if `groups` is `None` because the queue does not
    /// exist.
    pub(super) fn set(&self, queue: &str, groups: Option<&[Arc<PodGroup>]>) {
        for (phase, gauge) in &self.0 {
            match groups.map(|groups| groups.iter().filter(|group| group.phase == *phase).count()) {
                Some(count) => gauge.with_label_values(&[queue]).set(count as i64),
                None => drop(gauge.remove_label_values(&[queue])),
            }
        }
    }

    pub(super) fn until_dropped(&self) -> Term<'_> {
        Term(self)
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.0.0.iter().for_each(|(_, gauge)| gauge.reset());
    }
}
