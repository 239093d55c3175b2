//! Tracks which nodes are alive, by when their Leases changed on the manager's own clock.
//!
//! Times come from `Store::time_watched`, which pauses while the watch is broken. A broken watch
//! therefore makes no node look dead.

use std::time::Duration;

use hashbrown::HashMap;
use jiff::Timestamp;
use shared_informers::{Text, records::Lease};

use crate::{delegation::RENEWALS_BEFORE_TAINT, kinds::keys};

/// Whether a peer renewed the Lease on the node's behalf.
pub(super) fn is_delegated(lease: &Lease) -> bool {
    lease.annotations.has(keys::DELEGATE_HEARTBEAT, "true")
}

/// Whether so few of a pool's nodes are alive that its link counts as down.
pub(super) fn is_too_few(alive: usize, members: usize, min_alive_ratio: f64) -> bool {
    members > 0 && (alive as f64 / members as f64) < min_alive_ratio
}

pub(super) struct Heartbeats {
    timeout: Duration,
    is_glance: bool,
    nodes: HashMap<Text, Heartbeat>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Heartbeat {
    pub(super) renew_time: Option<Timestamp>,
    /// How many renewals in a row a peer has made, or 0 if the Lease is not marked as delegated.
    pub(super) delegated_renewals: u32,
    /// When the manager last saw the Lease change, by its own wall clock.
    pub(super) seen_changing: Option<Timestamp>,
    alive_until: Duration,
    /// Since when the node is known to have been alive without a break.
    alive_since: Duration,
}

impl Heartbeat {
    pub(super) fn is_alive(&self, now: Duration) -> bool {
        now < self.alive_until
    }
}

impl Heartbeats {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, is_glance: false, nodes: HashMap::new() }
    }

    /// Skips the waiting periods, for a command that reads once and writes nothing. The current
    /// state of each Lease is assumed to last for as long as the controller would have watched it.
    pub(super) fn judge_at_a_glance(&mut self) {
        self.is_glance = true;
    }

    pub(super) fn observe(&mut self, lease: &Lease, now: Duration, wall_clock: Timestamp) {
        let beat = self.nodes.entry(lease.meta.name().clone()).or_insert_with(|| {
            // Until the Lease changes, the only evidence is `renewTime`, from the node's clock.
            let age = lease
                .renew_time
                .map(|renewed| wall_clock.duration_since(renewed).try_into().unwrap_or_default());
            let left = age.and_then(|age| self.timeout.checked_sub(age));
            let alive_until = left.map_or(Duration::ZERO, |left| now + left);
            Heartbeat {
                renew_time: lease.renew_time,
                delegated_renewals: 0,
                seen_changing: None,
                alive_until,
                alive_since: now,
            }
        });
        let is_renewal = beat.renew_time != lease.renew_time;
        if is_renewal {
            *beat = Heartbeat {
                renew_time: lease.renew_time,
                seen_changing: Some(wall_clock),
                alive_until: now + self.timeout,
                alive_since: if beat.is_alive(now) { beat.alive_since } else { now },
                ..*beat
            };
        }
        beat.delegated_renewals = if is_delegated(lease) {
            beat.delegated_renewals.saturating_add(is_renewal.into()).max(1)
        } else {
            0
        };
    }

    pub(super) fn forget(&mut self, node: &str) {
        self.nodes.remove(node);
    }

    pub(super) fn get(&self, node: &str) -> Option<Heartbeat> {
        let mut beat = *self.nodes.get(node)?;
        if self.is_glance && beat.delegated_renewals > 0 && !beat.alive_until.is_zero() {
            beat.delegated_renewals = beat.delegated_renewals.max(RENEWALS_BEFORE_TAINT);
            beat.seen_changing = beat.seen_changing.or(beat.renew_time);
        }
        Some(beat)
    }

    /// Whether a node has been alive for the whole last timeout.
    ///
    /// Counting only such nodes, a pool's alive share is never above its lowest value in that time.
    pub(super) fn is_steady(&self, node: &str, now: Duration) -> bool {
        self.nodes.get(node).is_some_and(|beat| {
            beat.is_alive(now) && (self.is_glance || beat.alive_since + self.timeout <= now)
        })
    }

    /// Whether `peer` kept renewing its Lease well after `node` stopped. Kubelets renew four times
    /// per timeout, so nodes that lose a link together stop within a quarter of a timeout.
    pub(super) fn has_outlived(&self, peer: &str, node: &str) -> bool {
        let end = |name| self.nodes.get(name).map_or(Duration::ZERO, |beat| beat.alive_until);
        end(peer) > end(node) + self.timeout / 2
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::object;
    use serde_json::json;

    use super::*;
    use crate::kinds::LEASES;

    #[test]
    fn at_a_glance_a_fresh_lease_counts_as_watched_and_an_old_one_does_not() {
        let (mut heartbeats, now) = (Heartbeats::new(Duration::from_secs(40)), Duration::ZERO);
        for (name, second) in [("fresh", 95), ("old", 50)] {
            let spec = json!({"renewTime": Timestamp::from_second(second).unwrap()});
            let lease = object(LEASES, name).annotation(keys::DELEGATE_HEARTBEAT, "true");
            heartbeats.observe(
                &lease.spec(&spec).build(),
                now,
                Timestamp::from_second(100).unwrap(),
            );
        }
        let seen = |all: &Heartbeats| {
            ["fresh", "old"]
                .map(|it| (all.is_steady(it, now), all.get(it).unwrap().delegated_renewals))
        };
        assert_eq!(seen(&heartbeats), [(false, 1), (false, 1)]);
        heartbeats.judge_at_a_glance();
        assert_eq!(seen(&heartbeats), [(true, RENEWALS_BEFORE_TAINT), (false, 1)]);
    }

    #[test]
    fn a_peer_that_lost_the_same_link_has_not_outlived_a_node() {
        let mut heartbeats = Heartbeats::new(Duration::from_secs(40));
        for (name, second) in [("first", 100), ("same-link", 110), ("connected", 130)] {
            let renewed = Timestamp::from_second(second).unwrap();
            let lease = object(LEASES, name).spec(&json!({"renewTime": renewed})).build();
            heartbeats.observe(&lease, Duration::from_secs(second.unsigned_abs()), renewed);
        }
        let peers = ["first", "same-link", "connected", "unknown"];
        assert_eq!(
            peers.map(|it| heartbeats.has_outlived(it, "first")),
            [false, false, true, false]
        );
    }
}
