//! Detects that another process keeps undoing this controller's writes, and backs off.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash},
    time::Duration,
};

use controllers_framework::{Outcome, Plan, Receipt, Writer};
use shared_informers::{Meta, Text};
use tokio::time::Instant;

/// An object counts as contested after this many writes toward the same desired state.
const TOLERATED_WRITES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Write counts expire after this long. A competing controller would have reacted sooner.
const QUIET_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct ConflictBackoff {
    goal: u64,
    writes: HashMap<Text, WriteCount>,
    is_contested: bool,
}

struct WriteCount {
    count: u32,
    paused_until: Instant,
}

impl ConflictBackoff {
    /// Applies a plan, unless it writes a contested object whose backoff has not yet expired.
    ///
    /// `goal` identifies the desired state, and a new goal resets the write counts. It must cover
    /// every legitimate cause of a write, or that cause is mistaken for a competing controller.
    /// `about` maps the name of a contested HyperNode to the object that gets the Warning.
    pub(super) async fn apply<'m>(
        &mut self,
        mut plan: Plan,
        goal: impl Hash,
        about: impl Fn(&str) -> Option<&'m Meta>,
        writer: &Writer,
    ) -> (Outcome, Receipt) {
        let contested = self.contested(&plan, goal);
        self.is_contested = contested.is_some();
        if let Some((name, left)) = contested {
            let message = format!(
                "another process keeps undoing this controller's writes to HyperNode {name}, so \
                 two controllers own the HyperNodes. Disable the other controller, such as \
                 Volcano's hyperNode-controller"
            );
            about(&name).inspect(|about| plan.warn(about, "TwoOwners", message));
            if !left.is_zero() {
                plan.take_stages();
                plan.recheck_in(left);
            }
        }
        let mut receipt = Receipt::default();
        let outcome = writer.apply_with_receipt(plan, &mut receipt).await;
        // Count only successful writes. A conflict may just mean that the cache is stale.
        receipt.written.iter().for_each(|key| self.count(key.name.clone()));
        (outcome, receipt)
    }

    /// Returns whether the last plan had a write that another process keeps undoing.
    pub(super) fn is_contested(&self) -> bool {
        self.is_contested
    }

    /// Returns the most contested object of a plan, and the time left in its backoff.
    fn contested(&mut self, plan: &Plan, goal: impl Hash) -> Option<(Text, Duration)> {
        let (goal, now) = (self.writes.hasher().hash_one(goal), Instant::now());
        let is_same_goal = std::mem::replace(&mut self.goal, goal) == goal;
        self.writes.retain(|_, writes| is_same_goal && now < writes.paused_until + QUIET_PERIOD);
        let counts =
            plan.changes().filter_map(|change| self.writes.get_key_value(&change.key().name));
        let (name, writes) = counts.max_by_key(|(name, writes)| (writes.count, *name))?;
        (writes.count >= TOLERATED_WRITES).then(|| (name.clone(), writes.paused_until - now))
    }

    fn count(&mut self, name: Text) {
        let count = self.writes.get(&name).map_or(0, |writes| writes.count) + 1;
        let pause = count
            .checked_sub(TOLERATED_WRITES)
            .map(|excess| FIRST_PAUSE.saturating_mul(2u32.saturating_pow(excess)));
        let paused_until = Instant::now() + pause.unwrap_or_default().min(LONGEST_PAUSE);
        self.writes.insert(name, WriteCount { count, paused_until });
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::Change;

    use super::{super::testing::*, *};

    fn pause_after(backoff: &mut ConflictBackoff, goal: u8, writes: u32) -> Option<u64> {
        let mut plan = Plan::default();
        plan.then([Change::delete(&records([&leaf("a", &["n"])])[0].meta, "")]);
        for _ in 0..writes {
            backoff.contested(&plan, goal);
            backoff.count("a".into());
        }
        backoff.contested(&plan, goal).map(|(_, left)| left.as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_and_end_with_a_new_goal_or_with_a_quiet_period() {
        let backoff = &mut ConflictBackoff::default();
        assert_eq!(pause_after(backoff, 1, 4), None);
        assert_eq!(pause_after(backoff, 1, 1), Some(5));
        assert_eq!(pause_after(backoff, 1, 1), Some(10));
        assert_eq!(pause_after(backoff, 1, 50), Some(300));
        assert_eq!(pause_after(backoff, 2, 1), None);
        assert_eq!(pause_after(backoff, 2, 4), Some(5));
        tokio::time::sleep(QUIET_PERIOD + FIRST_PAUSE).await;
        assert_eq!(pause_after(backoff, 2, 0), None);
    }
}
