//! Decides when to look up the Nodes that are not Ready, for a cloud with a low rate limit.

use std::{
    collections::{HashMap, HashSet},
    mem::{Discriminant, discriminant},
    time::Duration,
};

use tokio::time::Instant;

use crate::provider::{Lookup, Query};

/// One schedule for all Nodes, since a single list call may answer for all of them.
#[derive(Default)]
pub(super) struct Pace {
    last: Option<Round>,
}

struct Round {
    at: Instant,
    answers: HashMap<Query, Discriminant<Lookup>>,
    unchanged_since: Instant,
}

impl Pace {
    /// Returns whether the next look-up is due.
    ///
    /// The pause is half of the time for which the answers have stayed the same, up to `longest`.
    /// It ends early when the set of Nodes that are down changes, and at each of the `deadlines`.
    pub(super) fn is_due(
        &self,
        queries: &[Query],
        longest: Duration,
        mut deadlines: impl Iterator<Item = Instant>,
    ) -> bool {
        let Some(last) = &self.last else { return true };
        let (now, pause) = (Instant::now(), ((last.at - last.unchanged_since) / 2).min(longest));
        let asked: HashSet<_> = queries.iter().collect();
        now >= last.at + pause
            || asked != last.answers.keys().collect()
            || deadlines.any(|deadline| last.at < deadline && deadline <= now)
    }

    /// Records the answers of a look-up that began at `at`.
    pub(super) fn note(&mut self, at: Instant, queries: Vec<Query>, lookups: &[Lookup]) {
        // An error does not count as a changed answer. Asking more often after errors would only
        // keep the rate limit exhausted.
        let kind = |query: &Query, lookup: &Lookup| {
            let known = self.last.as_ref().and_then(|last| last.answers.get(query).copied());
            known.filter(|_| matches!(lookup, Lookup::Error(_))).unwrap_or(discriminant(lookup))
        };
        let kinds = Vec::from_iter(queries.iter().zip(lookups).map(|(query, it)| kind(query, it)));
        let answers: HashMap<_, _> = queries.into_iter().zip(kinds).collect();
        // A Node that is Ready again drops out of the queries. That does not count as a change,
        // since it says nothing about the other Nodes.
        let is_same = |last: &Round| {
            answers.iter().all(|(query, answer)| last.answers.get(query) == Some(answer))
        };
        let unchanged_since = self.last.take().filter(is_same).map_or(at, |it| it.unchanged_since);
        self.last = Some(Round { at, answers, unchanged_since });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// Returns the seconds at which look-ups happen, with the default `--node-monitor-period`.
    async fn rounds(down: impl Fn(u64) -> Vec<(&'static str, Lookup)>, deadline: u64) -> Vec<u64> {
        let (mut pace, start, mut asked) = (Pace::default(), Instant::now(), Vec::new());
        for second in (0..3720).step_by(5) {
            let (queries, lookups): (Vec<_>, Vec<_>) =
                down(second).into_iter().map(|(name, lookup)| (Query::new(name), lookup)).unzip();
            if pace.is_due(&queries, MINUTE, [start + Duration::from_secs(deadline)].into_iter()) {
                pace.note(Instant::now(), queries, &lookups);
                asked.push(second);
            }
            tokio::time::advance(Duration::from_secs(5)).await;
        }
        asked
    }

    #[tokio::test(start_paused = true)]
    async fn an_unchanged_answer_is_asked_for_once_a_minute_from_two_minutes_on() {
        let asked = rounds(|_| vec![("a", Lookup::NotFound)], 0).await;
        assert_eq!(asked[..11], [0, 5, 10, 15, 25, 40, 60, 90, 135, 195, 255]);
        assert_eq!(asked.iter().filter(|second| **second >= 120).count(), 60);
        let failing = |second| match second % 10 {
            0 => vec![("a", Lookup::NotFound)],
            _ => vec![("a", Lookup::Error("the budget is used up".into()))],
        };
        assert_eq!(rounds(failing, 0).await, asked);
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_or_a_new_node_ends_the_pause_and_a_new_answer_shortens_the_next() {
        let down = |second| match second {
            ..300 => vec![("a", Lookup::NotFound)],
            300..600 => vec![("a", Lookup::NotFound), ("b", Lookup::NotFound)],
            600..700 => vec![("a", Lookup::NotFound)],
            _ => vec![("a", Lookup::Terminated)],
        };
        let asked = rounds(down, 120).await;
        let between = |from, to| Vec::from_iter(asked.iter().filter(|at| (from..to).contains(*at)));
        assert_eq!(between(100, 311), [&120, &180, &240, &300, &305, &310]);
        assert_eq!(between(560, 731), [&600, &660, &720, &725, &730]);
    }
}
