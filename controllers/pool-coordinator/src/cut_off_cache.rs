//! Briefly caches which pools are cut off. The question is asked for every protected pod, and each
//! answer requires a pass over the whole pool.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use shared_informers::Text;
use tokio::time::Instant;

/// Answers last 100 ms by default, which is negligible next to the time to detect a dead node.
const COUNTS_PER_TIMEOUT: u32 = 400;

pub(super) struct CutOffCache {
    lasts: Duration,
    answers: Mutex<(Instant, HashMap<Text, bool>)>,
}

impl CutOffCache {
    pub(super) fn new(alive_timeout: Duration) -> Self {
        let answers = Mutex::new((Instant::now(), HashMap::new()));
        Self { lasts: alive_timeout / COUNTS_PER_TIMEOUT, answers }
    }

    pub(super) fn is_cut_off(&self, pool: Text, count: impl FnOnce(&Text) -> bool) -> bool {
        let (since, answers) = &mut *self.answers.lock();
        if since.elapsed() >= self.lasts {
            (*since, *answers) = (Instant::now(), HashMap::new());
        }
        *answers.entry(pool).or_insert_with_key(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_pool_is_counted_once_in_a_moment() {
        let cut_off_pools = CutOffCache::new(Duration::from_secs(40));
        let ask = |pool: &str, truth| cut_off_pools.is_cut_off(pool.into(), |_| truth);
        assert_eq!([ask("a", false), ask("b", true), ask("a", true)], [false, true, false]);
        tokio::time::advance(Duration::from_millis(100)).await;
        assert!(ask("a", true));
    }
}
