//! Notices that a store and its cluster have drifted apart.
//!
//! A watch cannot say so itself. That of an API server which has lost etcd stays open and silent,
//! and so does one from a version that a restored etcd has not reached. So each watch follows a
//! small consistent list, and has to bear it out.

use crate::{ObjectKey, Text};

/// The first few objects of a consistent list.
pub(crate) struct Sample {
    /// The cluster's resource version at that moment.
    pub(crate) version: Text,
    /// How many objects the whole list has, if the server says.
    pub(crate) count: Option<usize>,
    /// Whether no object was left for a next page.
    pub(crate) is_whole: bool,
    /// Without those that no store is known to want.
    pub(crate) objects: Vec<(ObjectKey, Text)>,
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

/// Only an aggregated API may have versions that are no numbers, and those are never in order.
pub(crate) fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse()), (Ok(one), Ok(other)) if one < other)
}

/// What the samples demand of the watches.
#[derive(Default)]
pub(crate) struct Freshness {
    /// The version of the last sample.
    sampled_at: Text,
    /// That sample differed from the store, and no change has explained it yet.
    is_change_owed: bool,
    /// A whole watch has had the time to bring every change up to this version.
    due: Text,
    /// The store has drifted, and what caused that may last. A whole watch must go well first.
    is_on_probation: bool,
    /// This watch has brought a change that was due earlier, so it has not gone well.
    was_late: bool,
}

impl Freshness {
    /// Compares a sample with stores that have every change up to `position`.
    pub(crate) fn compare(
        &mut self,
        sample: Sample,
        position: &str,
        differ_in_number: bool,
        version_of: impl Fn(&ObjectKey) -> Option<Text>,
    ) -> Result<(), Drift> {
        self.sampled_at = sample.version;
        self.is_change_owed = differ_in_number;
        for (key, version) in &sample.objects {
            match version_of(key) {
                Some(stored) if stored == *version => {}
                Some(stored) if is_older(version, &stored) => return Err(Drift::Ahead),
                // No watch from the store's position would bring it.
                _ if is_older(version, position) => return Err(Drift::Behind),
                _ => self.is_change_owed = true,
            }
        }
        Ok(())
    }

    /// Whether there is no cause for doubt.
    pub(crate) fn is_in_step(&self) -> bool {
        !self.is_change_owed && !self.is_on_probation
    }

    pub(crate) fn drifted(&mut self) {
        self.is_on_probation = true;
    }

    /// The store has been filled anew.
    pub(crate) fn listed(&mut self) {
        *self = Self { is_on_probation: self.is_on_probation, ..Self::default() };
    }

    /// Lets the watch work off a backlog, on probation. Returns whether this change reveals one.
    pub(crate) fn excuse_if_late(&mut self, version: &str) -> bool {
        let is_late = is_older(version, &self.due);
        if is_late {
            (self.due, self.is_on_probation, self.was_late) = (Text::default(), true, true);
        }
        is_late
    }

    /// The watch has brought a change. They come in order, so the one that is owed comes first.
    pub(crate) fn changed(&mut self, version: &str) -> Result<(), Drift> {
        let was_skipped = self.is_change_owed && is_older(&self.sampled_at, version);
        if was_skipped || is_older(version, &self.due) {
            return Err(Drift::Behind);
        }
        self.is_change_owed = false;
        Ok(())
    }

    /// The watch has run for its whole time.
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
        let sample =
            Sample { version: "20".into(), count, is_whole: false, objects: objects.collect() };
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
