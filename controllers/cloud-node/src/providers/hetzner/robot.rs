//! Dedicated servers, which Hetzner manages through its Robot web service.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    PROVIDED_BY, addresses,
    robot_api::{NotSent, RobotApi, Server},
    settings::{Families, RobotSettings},
};
use crate::{
    metrics::Metrics,
    names,
    provider::{Instance, Lookup, Purpose, Query},
};

/// A list this new is current enough to confirm a deletion, so Nodes that are deleted together
/// share one list.
const CURRENT_FOR: Duration = Duration::from_secs(3);
/// How long to wait before asking again for a power state, or for a server that was not in the
/// list.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Robot {
    api: RobotApi,
    families: Families,
    forward_internal_ips: bool,
    cache_timeout: Duration,
    list: tokio::sync::Mutex<Option<(Instant, Arc<[Server]>)>>,
    /// For servers whose Nodes are not Ready: when each was asked about, and whether it was off,
    /// if Robot answered.
    power: Mutex<HashMap<u64, (Instant, Option<bool>)>>,
    /// When a server's absence was last confirmed.
    confirmations: Mutex<HashMap<u64, Instant>>,
}

impl Robot {
    pub(super) fn new(
        settings: &RobotSettings,
        families: Families,
        metrics: &Metrics,
    ) -> Result<Self> {
        Ok(Self {
            api: RobotApi::new(settings, metrics)?,
            families,
            forward_internal_ips: settings.forward_internal_ips,
            cache_timeout: settings.cache_timeout,
            list: tokio::sync::Mutex::default(),
            power: Mutex::default(),
            confirmations: Mutex::default(),
        })
    }

    /// Returns all servers. `age` receives the cached list and returns how old that list may be. An
    /// older list is read again.
    async fn servers(&self, age: impl Fn(&[Server]) -> Duration) -> Result<Arc<[Server]>> {
        let mut list = self.list.lock().await;
        match &*list {
            Some((at, servers)) if at.elapsed() < age(servers).min(self.cache_timeout) => {
                Ok(servers.clone())
            }
            _ => Ok(list.insert((Instant::now(), self.api.all_servers().await?.into())).1.clone()),
        }
    }

    /// Returns whether a current list confirms that the server does not exist. For each server it
    /// checks at most once a minute, and otherwise returns `false`. Without that limit, retrying a
    /// refused deletion would use up the request budget.
    pub(super) async fn lacks_now(&self, number: u64) -> bool {
        {
            let mut recent = self.confirmations.lock();
            recent.retain(|_, at| at.elapsed() < ASK_AGAIN_AFTER);
            let Entry::Vacant(entry) = recent.entry(number) else { return false };
            entry.insert(Instant::now());
        }
        let servers = self.servers(|_| CURRENT_FOR).await;
        servers.is_ok_and(|servers| servers.iter().all(|server| server.number != number))
    }

    /// Returns the servers among which to search for the `new` Nodes, from a list that was read
    /// after `since`. If Robot fails, returns the last list, if there is one, and the error.
    pub(super) async fn servers_to_search(
        &self,
        new: &[&str],
        since: Option<Instant>,
    ) -> (Option<Arc<[Server]>>, Option<anyhow::Error>) {
        let age = |servers: &[Server]| {
            let has_all = new.iter().all(|name| servers.iter().any(|server| server.name == *name));
            let age = if has_all { Duration::MAX } else { ASK_AGAIN_AFTER };
            since.map_or(age, |since| since.elapsed().min(age))
        };
        match self.servers(age).await {
            Ok(servers) => (Some(servers), None),
            Err(error) => (self.list.lock().await.as_ref().map(|it| it.1.clone()), Some(error)),
        }
    }

    /// Returns one answer for each query. Each query is paired with the server number from its
    /// provider ID.
    pub(super) async fn by_number(
        &self,
        wanted: &[(u64, &Query)],
        purpose: Purpose,
    ) -> Vec<Lookup> {
        if wanted.is_empty() {
            return Vec::new();
        }
        let find = |servers: &[Server], number| servers.iter().position(|it| it.number == number);
        let age = |servers: &[Server]| {
            let of_one = |(number, query): &(u64, &Query)| match find(servers, *number) {
                Some(at) if names::are_similar(&servers[at].name, &query.name) => Duration::MAX,
                _ => ASK_AGAIN_AFTER,
            };
            wanted.iter().map(of_one).min().unwrap_or(Duration::MAX)
        };
        let servers = match self.servers(age).await {
            Ok(servers) => servers,
            Err(error) => return vec![Lookup::Error(error.to_string()); wanted.len()],
        };
        let found = wanted.iter().filter(|(number, _)| find(&servers, *number).is_some());
        if purpose == Purpose::Monitor {
            self.update_power(found.copied().collect()).await;
        }
        let answer = |(number, query): &(u64, &Query)| match find(&servers, *number) {
            None => Lookup::NotFound,
            // The server may belong to another cluster now, or someone may only have renamed it.
            Some(at) if !names::are_similar(&servers[at].name, &query.name) => {
                Lookup::Unknown("its dedicated server has a different name in Robot")
            }
            Some(at) if query.is_ready || purpose != Purpose::Monitor => {
                Lookup::Running(self.describe(&servers[at]))
            }
            Some(at) => match self.is_off(*number) {
                Some(true) => Lookup::Stopped(self.describe(&servers[at])),
                Some(false) => Lookup::Running(self.describe(&servers[at])),
                None => Lookup::Error("Robot has not yet reported the power state".into()),
            },
        };
        wanted.iter().map(answer).collect()
    }

    fn is_off(&self, number: u64) -> Option<bool> {
        self.power.lock().get(&number).filter(|(at, _)| at.elapsed() < 2 * ASK_AGAIN_AFTER)?.1
    }

    /// Reads the power states of the servers whose Nodes are not Ready, with one request each. If
    /// the budget runs out, the servers that have waited longest go first next time.
    async fn update_power(&self, mut servers: Vec<(u64, &Query)>) {
        let asked_at = |number: &u64| self.power.lock().get(number).map(|(at, _)| *at);
        servers.sort_by_cached_key(|(number, query)| (!query.is_ready, asked_at(number)));
        let pause = ASK_AGAIN_AFTER.min(self.cache_timeout);
        for (number, query) in servers {
            if query.is_ready {
                self.power.lock().remove(&number);
            } else if asked_at(&number).is_none_or(|at| at.elapsed() >= pause) {
                match self.api.is_off(number).await {
                    Err(error) if error.is::<NotSent>() => return,
                    answer => self.power.lock().insert(number, (Instant::now(), answer.ok())),
                };
            }
        }
    }

    pub(super) fn describe(&self, server: &Server) -> Instance {
        let (ipv4, ipv6) = server.addresses();
        let mut addresses = addresses(&server.name, ipv4, ipv6, self.families);
        // Hetzner's manager puts IPv6 first for these servers only.
        addresses[1..].reverse();
        let zone = server.dc.as_ref().map(|dc| dc.to_ascii_lowercase()).filter(|dc| !dc.is_empty());
        Instance {
            instance_type: instance_type(&server.product),
            region: zone.as_ref().and_then(|zone| zone.split('-').next()).map(Into::into),
            zone,
            addresses,
            labels: [(PROVIDED_BY.into(), "robot".into())].into(),
            keeps_internal_ips: self.forward_internal_ips,
            ..Instance::new(format!("hrobot://{}", server.number))
        }
    }
}

/// Converts a product's name to a valid label value.
fn instance_type(product: &str) -> Option<String> {
    let allowed = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
    let name: String = product.replace(' ', "-").chars().filter(allowed).take(63).collect();
    Some(name.trim_matches(['-', '_', '.']).to_owned()).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_becomes_a_valid_label_value() {
        let types = ["Server Auction", "Dell PowerEdge™ R6515 (DX181) ", "™"].map(instance_type);
        let expected = [Some("Server-Auction"), Some("Dell-PowerEdge-R6515-DX181"), None];
        assert_eq!(types.each_ref().map(Option::as_deref), expected);
    }
}
