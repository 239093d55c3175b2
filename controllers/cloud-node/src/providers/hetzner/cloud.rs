//! The servers of a Hetzner Cloud project.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use shared_informers::records::Address;
use tokio::{sync::OnceCell, time::Instant};

use super::{
    PROVIDED_BY, addresses,
    cloud_api::{CloudApi, Server},
    first_address,
    settings::{CloudSettings, Families},
};
use crate::{
    metrics::Metrics,
    names,
    provider::{Instance, Lookup},
};

/// If the list of servers has no name similar to a Node's, the servers are not listed again for
/// that Node for this long.
const NAMES_LAST: Duration = Duration::from_secs(300);
/// The zone of each location. Hetzner has dropped data centres from its API, but existing Nodes
/// still have these names as their zones.
const ZONES: [&str; 6] = ["nbg1-dc3", "hel1-dc2", "fsn1-dc14", "ash-dc1", "hil-dc1", "sin-dc1"];

pub(super) struct Cloud {
    api: CloudApi,
    options: Options,
    network_id: OnceCell<Option<u64>>,
    /// The number of requests that the last list of all servers took.
    pages: AtomicUsize,
    /// When the last list of all servers was read, and the names in it.
    names: Mutex<Option<(Instant, Vec<String>)>>,
}

struct Options {
    network: Option<String>,
    families: Families,
    zone_label: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Wanted<'a> {
    Id(u64),
    Name(&'a str),
}

impl Cloud {
    pub(super) fn new(
        settings: CloudSettings,
        families: Families,
        metrics: &Metrics,
    ) -> Result<Self> {
        let CloudSettings { endpoint, token, network, zone_label } = settings;
        Ok(Self {
            api: CloudApi::new(&endpoint, &token, metrics)?,
            options: Options { network, families, zone_label },
            network_id: OnceCell::new(),
            pages: AtomicUsize::new(1),
            names: Mutex::default(),
        })
    }

    pub(super) async fn look_up<'a>(&self, wanted: &[Wanted<'a>]) -> HashMap<Wanted<'a>, Lookup> {
        self.answers(wanted).await.unwrap_or_else(|error| {
            wanted.iter().map(|wanted| (*wanted, Lookup::Error(error.to_string()))).collect()
        })
    }

    /// Returns the name and answer of each server whose name is similar to a `wanted` name. The API
    /// cannot search by similar names, so this needs a list of all servers that was read after
    /// `since`.
    pub(super) async fn servers_to_search(
        &self,
        wanted: &[&str],
        since: Instant,
    ) -> Result<Vec<(String, Lookup)>> {
        let is_similar = |name: &String| wanted.iter().any(|it| names::are_similar(it, name));
        let is_hopeless = |(at, names): &(Instant, Vec<String>)| {
            *at >= since && at.elapsed() < NAMES_LAST && !names.iter().any(is_similar)
        };
        if self.names.lock().as_ref().is_some_and(is_hopeless) {
            return Ok(Vec::new());
        }
        let (network, servers) = (self.network_id().await?, self.all_servers().await?);
        let similar = servers.iter().filter(|server| is_similar(&server.name));
        Ok(similar.map(|it| (it.name.clone(), self.options.describe(it, network))).collect())
    }

    async fn all_servers(&self) -> Result<Vec<Server>> {
        let started = Instant::now();
        let (servers, pages) = self.api.all_servers().await?;
        self.pages.store(pages, Ordering::Relaxed);
        let names = servers.iter().map(|server| server.name.clone());
        *self.names.lock() = Some((started, names.collect()));
        Ok(servers)
    }

    async fn network_id(&self) -> Result<Option<u64>> {
        let resolve = async || match &self.options.network {
            None => Ok(None),
            Some(id) if id.parse::<u64>().is_ok() => Ok(id.parse().ok()),
            Some(name) => self.api.network_named(name).await.map(Some),
        };
        self.network_id.get_or_try_init(resolve).await.copied()
    }

    /// Lists all servers, or asks for each, whichever takes fewer requests.
    async fn answers<'a>(&self, wanted: &[Wanted<'a>]) -> Result<HashMap<Wanted<'a>, Lookup>> {
        let mut answers = HashMap::new();
        if wanted.is_empty() {
            return Ok(answers);
        }
        let network = self.network_id().await?;
        let mut servers = Vec::new();
        if wanted.len() > self.pages.load(Ordering::Relaxed) {
            servers = self.all_servers().await?;
        } else {
            for wanted in wanted {
                servers.extend(match wanted {
                    Wanted::Id(id) => self.api.server_with_id(*id).await?,
                    Wanted::Name(name) => self.api.server_named(name).await?,
                });
            }
        }
        let found: HashMap<_, _> = servers
            .iter()
            .flat_map(|server| {
                [(Wanted::Id(server.id), server), (Wanted::Name(&server.name), server)]
            })
            .collect();
        for wanted in wanted {
            answers.insert(
                *wanted,
                found
                    .get(wanted)
                    .map_or(Lookup::NotFound, |server| self.options.describe(server, network)),
            );
        }
        Ok(answers)
    }
}

impl Options {
    fn describe(&self, server: &Server, network: Option<u64>) -> Lookup {
        let ipv4 = server.public_net.ipv4.as_ref().map(|public| public.ip);
        let ipv6 = server.public_net.ipv6.as_ref().and_then(|public| first_address(&public.ip));
        let mut addresses = addresses(&server.name, ipv4, ipv6, self.families);
        let private = server
            .private_net
            .iter()
            .filter(|private| network.is_some() && private.network == network);
        addresses.extend(
            private
                .filter_map(|private| private.ip)
                .map(|ip| Address::new("InternalIP", &ip.to_string())),
        );

        let location = server.location.name.as_str();
        let zone = ZONES
            .into_iter()
            .find(|zone| zone.split('-').next() == Some(location))
            .unwrap_or(location);
        let instance = Instance {
            instance_type: Some(server.server_type.name.clone()),
            zone: self.zone_label.then(|| zone.into()),
            region: Some(location.into()),
            addresses,
            labels: [(PROVIDED_BY.into(), "cloud".into())].into(),
            ..Instance::new(format!("hcloud://{}", server.id))
        };
        if server.status == "off" { Lookup::Stopped(instance) } else { Lookup::Running(instance) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn instance(options: Options, location: &str) -> Instance {
        let server = json!({
            "id": 7,
            "name": "s",
            "status": "starting",
            "server_type": {"name": "cx22"},
            "location": {"name": location},
            "public_net": {"ipv4": {"ip": "192.0.2.1"}, "ipv6": {"ip": "2001:db8:0:1::/64"}},
            "private_net": [
                {"network": 1, "ip": "198.51.100.1"},
                {"network": 2, "ip": "198.51.100.2"},
            ],
        });
        let network = options.network.as_ref().map(|id| id.parse().unwrap());
        options
            .describe(&serde_json::from_value(server).unwrap(), network)
            .instance()
            .unwrap()
            .clone()
    }

    #[test]
    fn addresses_follow_the_family_and_network() {
        let addresses = |ipv4, ipv6, network: Option<&str>| {
            let all = instance(
                Options {
                    network: network.map(Into::into),
                    families: Families { ipv4, ipv6 },
                    zone_label: true,
                },
                "ash",
            )
            .addresses;
            all.iter()
                .map(|address| format!("{}={}", address.kind, address.address))
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(addresses(true, false, None), "Hostname=s ExternalIP=192.0.2.1");
        assert_eq!(
            addresses(false, true, Some("2")),
            "Hostname=s ExternalIP=2001:db8:0:1::1 InternalIP=198.51.100.2"
        );
        assert_eq!(
            addresses(true, true, Some("3")),
            "Hostname=s ExternalIP=192.0.2.1 ExternalIP=2001:db8:0:1::1"
        );
    }

    #[test]
    fn the_zone_follows_the_location() {
        let zone = |location, zone_label| {
            instance(
                Options {
                    network: None,
                    families: Families { ipv4: true, ipv6: false },
                    zone_label,
                },
                location,
            )
            .zone
        };
        let zones = ["nbg1", "hel1", "fsn1", "ash", "hil", "sin", "new1"]
            .map(|location| zone(location, true).unwrap());
        assert_eq!(
            zones,
            ["nbg1-dc3", "hel1-dc2", "fsn1-dc14", "ash-dc1", "hil-dc1", "sin-dc1", "new1"]
        );
        assert_eq!(zone("ash", false), None);
    }
}
