//! Detects that a store has drifted from the cluster.
//!
//! A watch does not report that it is stale. It stays open and silent if the API server has lost
//! etcd, or if etcd was restored to before the watch's resource version. Each watch is therefore
//! preceded by a *sample*, a small consistent list, and must deliver the changes that explain any
//! difference between the sample and the store.

use crate::{ObjectKey, Text};

/// The first few objects of a consistent list.
pub(crate) struct Sample {
    /// The cluster's resource version at that moment.
    pub(crate) version: Text,
    /// How many objects the whole list has, if the server says.
    pub(crate) count: Option<usize>,
    /// Whether the sample contains every object, so that there is no next page.
    pub(crate) is_whole: bool,
    /// The keys and resource versions of the sampled objects that some store is known to want.
    pub(crate) objects: Vec<(ObjectKey, Text)>,
    /// The highest resource version of the sampled objects that the watch delivers, kept or not.
    pub(crate) newest: Text,
}

/// How a store differs from its cluster.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Drift {
    #[error("the store was found behind the cluster")]
    Behind,
    #[error("the store was found ahead of the cluster, as after a restore of etcd")]
    Ahead,
}

impl Drift {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Behind => "behind",
            Self::Ahead => "ahead",
        }
    }
}

/// Compares resource versions as numbers. Returns `false` for non-numeric versions, which only an
/// aggregated API can have.
pub(crate) fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse()), (Ok(one), Ok(other)) if one < other)
}

/// Tracks the changes that the watch must deliver to agree with the samples.
#[derive(Default)]
pub(crate) struct Freshness {
    /// The version of the last sample.
    sampled_at: Text,
    /// The last sample differed from the store, and no change has explained the difference yet.
    is_change_owed: bool,
    /// Every change up to this version should have arrived, since a full watch has run after it.
    due: Text,
    /// The store has drifted, and the cause may persist. It stays stale until a full watch
    /// succeeds.
    is_on_probation: bool,
    /// The current watch delivered an overdue change, so it does not count as successful.
    was_late: bool,
}

impl Freshness {
    /// Compares a sample with stores that have every change up to `position`.
    pub(crate) fn compare(
        &mut self,
        sample: Sample,
        position: &str,
        lacks_a_change: bool,
        version_of: impl Fn(&ObjectKey) -> Option<Text>,
    ) -> Result<(), Drift> {
        self.sampled_at = sample.version;
        self.is_change_owed = lacks_a_change;
        for (key, version) in &sample.objects {
            match version_of(key) {
                Some(stored) if stored == *version => {}
                Some(stored) if is_older(version, &stored) => return Err(Drift::Ahead),
                // The change is older than the store's position, so no watch will deliver it.
                _ if is_older(version, position) => return Err(Drift::Behind),
                _ => self.is_change_owed = true,
            }
        }
        Ok(())
    }

    /// Whether the store can be considered current.
    pub(crate) fn is_in_step(&self) -> bool {
        !self.is_change_owed && !self.is_on_probation
    }

    pub(crate) fn drifted(&mut self) {
        self.is_on_probation = true;
    }

    /// Resets the state after a list, except for the probation.
    pub(crate) fn listed(&mut self) {
        *self = Self { is_on_probation: self.is_on_probation, ..Self::default() };
    }

    /// Returns whether this change is overdue. If so, the watch may work off its backlog on
    /// probation.
    pub(crate) fn excuse_if_late(&mut self, version: &str) -> bool {
        let is_late = is_older(version, &self.due);
        if is_late {
            (self.due, self.is_on_probation, self.was_late) = (Text::default(), true, true);
        }
        is_late
    }

    /// Checks a change from the watch. Changes arrive in order, so an expected one must come first.
    pub(crate) fn changed(&mut self, version: &str) -> Result<(), Drift> {
        let was_skipped = self.is_change_owed && is_older(&self.sampled_at, version);
        if was_skipped || is_older(version, &self.due) {
            return Err(Drift::Behind);
        }
        self.is_change_owed = false;
        Ok(())
    }

    /// Checks the state after a watch has run until its timeout.
    pub(crate) fn watched(&mut self) -> Result<(), Drift> {
        if self.is_change_owed {
            return Err(Drift::Behind);
        }
        self.due = self.sampled_at.clone();
        self.is_on_probation = std::mem::take(&mut self.was_late);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The store has `a` at version 8 and one more object, and has watched up to version 10.
    fn after_sample(count: Option<usize>, objects: &[(&str, &str)]) -> Result<Freshness, Drift> {
        let objects = objects.iter().map(|(name, at)| (ObjectKey::cluster(*name), (*at).into()));
        let sample = Sample {
            version: "20".into(),
            newest: "1".into(),
            count,
            is_whole: false,
            objects: objects.collect(),
        };
        let mut freshness = Freshness::default();
        let differ = count.is_some_and(|count| count != 2);
        freshness.compare(sample, "10", differ, |key| (key.name == "a").then(|| "8".into()))?;
        Ok(freshness)
    }

    #[test]
    fn a_quiet_type_is_in_step_however_far_the_cluster_moves_on() {
        for count in [Some(2), None] {
            let mut freshness = after_sample(count, &[("a", "8")]).unwrap();
            assert!(freshness.is_in_step());
            assert_eq!(freshness.watched(), Ok(()));
            assert_eq!(freshness.changed("21"), Ok(()));
        }
    }

    #[test]
    fn the_next_change_must_explain_a_difference() {
        for (count, object) in
            [(2, ("a", "15")), (2, ("b", "15")), (1, ("a", "8")), (3, ("a", "8"))]
        {
            let owing = || after_sample(Some(count), &[object]).unwrap();
            assert!(!owing().is_in_step());
            assert_eq!(owing().watched(), Err(Drift::Behind));
            assert_eq!(owing().changed("21"), Err(Drift::Behind));
            let mut explained = owing();
            assert_eq!([explained.changed("20"), explained.changed("100")], [Ok(()); 2]);
            assert_eq!(explained.watched(), Ok(()));
        }
    }

    #[test]
    fn a_difference_in_the_past_shows_at_once() {
        for (object, drift) in
            [(("a", "7"), Drift::Ahead), (("a", "9"), Drift::Behind), (("b", "3"), Drift::Behind)]
        {
            assert_eq!(after_sample(Some(2), &[object]).err(), Some(drift));
        }
    }

    #[test]
    fn a_change_that_takes_longer_than_a_whole_watch_is_late() {
        let mut freshness = after_sample(Some(2), &[]).unwrap();
        assert_eq!([freshness.changed("11"), freshness.watched()], [Ok(()); 2]);
        assert_eq!(freshness.changed("12"), Err(Drift::Behind));
    }

    #[test]
    fn after_a_drift_a_list_is_not_enough() {
        let mut freshness = Freshness::default();
        freshness.drifted();
        freshness.listed();
        assert!(!freshness.is_in_step());
        freshness.watched().unwrap();
        assert!(freshness.is_in_step());
    }

    #[test]
    fn versions_are_compared_as_numbers_or_not_at_all() {
        assert!(is_older("9", "10"));
        assert!(!is_older("10", "10") && !is_older("a", "b") && !is_older("", "1"));
    }
}
