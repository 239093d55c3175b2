//! Notices that another process keeps undoing our writes, and slows ours down.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash},
    time::Duration,
};

use controllers_framework::{Outcome, Plan, Receipt, Writer};
use shared_informers::{Meta, Text};
use tokio::time::Instant;

/// Writing one object this often toward one unchanged goal is no accident.
const TOLERATED_WRITES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A rival reacts faster than this.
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
    /// Applies a plan that leads to `goal`, unless one of its objects is contested and resting.
    /// The goal must cover every honest cause of a write, or that cause passes for a rival.
    /// `about` gives the object that a Warning about that one goes on.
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
                "another process keeps undoing our writes to HyperNode {name}, so two \
                 controllers own the HyperNodes. Switch off the other one, such as Volcano's \
                 hyperNode-controller"
            );
            about(&name).inspect(|about| plan.warn(about, "TwoOwners", message));
            if !left.is_zero() {
                plan.take_stages();
                plan.recheck_in(left);
            }
        }
        let mut receipt = Receipt::default();
        let outcome = writer.apply_with_receipt(plan, &mut receipt).await;
        // Only a write that was made can be undone. A conflict may just be a stale store.
        receipt.written.iter().for_each(|key| self.count(key.name.clone()));
        (outcome, receipt)
    }

    /// Whether the last plan had a write that a rival keeps undoing.
    pub(super) fn is_contested(&self) -> bool {
        self.is_contested
    }

    /// The most contested object of a plan, and how much longer it rests.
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
