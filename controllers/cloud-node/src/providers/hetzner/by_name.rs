//! Finds a server by its name, among those of both Cloud and Robot.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{Hetzner, robot_api::Server};
use crate::{
    names,
    provider::{Lookup, Purpose},
};

/// A waiting Node is looked up at least once a minute, so an entry this old is no longer needed.
const FORGET_AFTER: Duration = Duration::from_secs(120);

/// The times at which each waiting Node was first and last looked up. A server is named before its
/// kubelet registers, so any list that was read after the first look-up includes that server.
#[derive(Default)]
pub(super) struct Waiting(HashMap<String, (Instant, Instant)>);

impl Waiting {
    /// Records a look-up of these names, and returns the latest of their first look-up times.
    fn note(&mut self, names: &[&str]) -> Option<Instant> {
        let now = Instant::now();
        self.0.retain(|_, (_, last)| now - *last < FORGET_AFTER);
        let note = |name: &&str| {
            let (first, last) = self.0.entry((*name).into()).or_insert((now, now));
            *last = now;
            *first
        };
        names.iter().map(note).max()
    }
}

fn unfound<'a>(answers: &HashMap<&'a str, Lookup>) -> Vec<&'a str> {
    answers.iter().filter(|(_, lookup)| **lookup == Lookup::NotFound).map(|it| *it.0).collect()
}

impl Hetzner {
    /// Adds dedicated servers and similar names to `answers`. On entry, `answers` has the Cloud
    /// API's results for the exact names of the Nodes without an ID.
    pub(super) async fn find_by_name(&self, answers: &mut HashMap<&str, Lookup>, purpose: Purpose) {
        let new = if purpose == Purpose::Initialize { unfound(answers) } else { Vec::new() };
        let since = self.waiting.lock().note(&new);
        let (dedicated, failure) = match self.robot.as_ref().filter(|_| !answers.is_empty()) {
            Some(robot) => robot.servers_to_search(&new, since).await,
            None => (Some([].into()), None),
        };
        let (has_list, dedicated) = (dedicated.is_some(), dedicated.unwrap_or_default());
        for (name, answer) in answers.iter_mut() {
            let named = Vec::from_iter(dedicated.iter().filter(|server| server.name == *name));
            let both = |which| Lookup::Unmatched(format!("{which} have this name"));
            *answer = match (&*answer, &named[..], &failure) {
                (Lookup::Error(_), ..) => continue,
                // An old list still shows which names are taken, so Cloud servers can go on joining.
                (Lookup::Running(_) | Lookup::Stopped(_), [], _) if has_list => continue,
                (.., Some(error)) => Lookup::Error(error.to_string()),
                (Lookup::NotFound, [], _) => continue,
                (Lookup::NotFound, [server], _) => self.describe_dedicated(server),
                (Lookup::NotFound, ..) => both("two dedicated servers"),
                _ => both("both a Cloud server and a dedicated one"),
            };
        }
        if let Some(since) = since {
            self.find_similar(answers, &dedicated, since).await;
        }
    }

    async fn find_similar(
        &self,
        answers: &mut HashMap<&str, Lookup>,
        dedicated: &[Server],
        since: Instant,
    ) {
        let wanted = unfound(answers);
        if wanted.is_empty() {
            return;
        }
        match self.cloud.servers_to_search(&wanted, since).await {
            Ok(in_cloud) => {
                let in_cloud =
                    in_cloud.iter().map(|(name, lookup)| (name.as_str(), lookup.clone()));
                let dedicated =
                    dedicated.iter().map(|it| (it.name.as_str(), self.describe_dedicated(it)));
                let found =
                    names::find_similar(wanted, in_cloud.chain(dedicated), names::are_similar);
                for (name, similar) in found {
                    answers
                        .extend(names::only(&similar, Lookup::clone).map(|lookup| (name, lookup)));
                }
            }
            Err(error) => {
                answers.extend(wanted.iter().map(|name| (*name, Lookup::Error(error.to_string()))));
            }
        }
    }

    fn describe_dedicated(&self, server: &Server) -> Lookup {
        self.robot.as_ref().map_or(Lookup::NotFound, |it| Lookup::Running(it.describe(server)))
    }
}
