//! The `hetzner` provider, which gives the same Node as hcloud-cloud-controller-manager.

use std::{
    collections::HashMap,
    env,
    net::Ipv6Addr,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use controllers_framework::input::{parse_endpoint, read_text};
use shared_informers::records::Address;
use tokio::sync::OnceCell;

use super::{
    super::{
        metrics::Metrics,
        provider::{Instance, Lookup, Provider, Purpose, Query},
    },
    hetzner_api::{HetznerApi, Server},
};

const DEFAULT_ENDPOINT: &str = "https://api.hetzner.cloud/v1";
/// Nodes have carried these as their zones since before Hetzner dropped data centres from its API.
const ZONES: [&str; 6] = ["nbg1-dc3", "hel1-dc2", "fsn1-dc14", "ash-dc1", "hil-dc1", "sin-dc1"];

pub(crate) struct Hetzner {
    api: HetznerApi,
    options: Options,
    network_id: OnceCell<Option<u64>>,
    /// What a list of all servers cost last time.
    pages: AtomicUsize,
}

struct Options {
    network: Option<String>,
    ipv4: bool,
    ipv6: bool,
    zone_label: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wanted<'a> {
    Id(u64),
    Name(&'a str),
}

impl Hetzner {
    pub(crate) fn from_environment(metrics: &Metrics) -> Result<Self> {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        let token = match (variable("HCLOUD_TOKEN"), variable("HCLOUD_TOKEN_FILE")) {
            (Some(token), _) => token,
            (None, Some(path)) => read_text(path.as_ref(), 1).context("HCLOUD_TOKEN_FILE")?,
            (None, None) => {
                bail!("--cloud-provider=hetzner needs HCLOUD_TOKEN or HCLOUD_TOKEN_FILE")
            }
        };
        let endpoint =
            parse_endpoint(variable("HCLOUD_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT))
                .context("HCLOUD_ENDPOINT")?;
        let lower_case = |name| variable(name).map(|value| value.to_ascii_lowercase());
        let (ipv4, ipv6) = match lower_case("HCLOUD_INSTANCES_ADDRESS_FAMILY").as_deref() {
            None | Some("ipv4") => (true, false),
            Some("ipv6") => (false, true),
            Some("dualstack") => (true, true),
            _ => bail!("HCLOUD_INSTANCES_ADDRESS_FAMILY must be ipv4, ipv6 or dualstack"),
        };
        let zone_label = match lower_case("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED").as_deref() {
            None | Some("true" | "t" | "1") => true,
            Some("false" | "f" | "0") => false,
            _ => bail!("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED must be true or false"),
        };
        Ok(Self {
            api: HetznerApi::new(&endpoint, token.trim(), metrics)
                .context("cannot use Hetzner's API")?,
            options: Options { network: variable("HCLOUD_NETWORK"), ipv4, ipv6, zone_label },
            network_id: OnceCell::new(),
            pages: AtomicUsize::new(1),
        })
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
            let pages;
            (servers, pages) = self.api.all_servers().await?;
            self.pages.store(pages, Ordering::Relaxed);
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

#[async_trait]
impl Provider for Hetzner {
    /// Each call has a limit of its own, and a large cluster's calls may wait for the rate limit.
    fn time_limit(&self) -> Duration {
        Duration::MAX
    }

    async fn look_up(&self, queries: &[Query], _: Purpose) -> Vec<Lookup> {
        let wanted: Vec<_> = queries.iter().filter_map(|query| identify(query).ok()).collect();
        let answers = self.answers(&wanted).await;
        let answer = |query| match (identify(query), &answers) {
            (Err(reason), _) => Lookup::Unknown(reason),
            (Ok(wanted), Ok(answers)) => {
                answers.get(&wanted).cloned().unwrap_or(Lookup::Unknown("it was not looked up"))
            }
            (_, Err(error)) => Lookup::Error(error.to_string()),
        };
        queries.iter().map(answer).collect()
    }
}

fn identify(query: &Query) -> Result<Wanted<'_>, &'static str> {
    let Some(id) = &query.provider_id else { return Ok(Wanted::Name(&query.name)) };
    let number = id.strip_prefix("hcloud://").and_then(|number| number.parse().ok());
    number.map(Wanted::Id).ok_or("its providerID is not that of a Hetzner Cloud server")
}

impl Options {
    fn describe(&self, server: &Server, network: Option<u64>) -> Lookup {
        let mut addresses = vec![Address::new("Hostname", &server.name)];
        let ipv4 = server
            .public_net
            .ipv4
            .as_ref()
            .filter(|_| self.ipv4)
            .map(|public| public.ip.to_string());
        let ipv6 = server
            .public_net
            .ipv6
            .as_ref()
            .filter(|_| self.ipv6)
            .and_then(|public| public.ip.split('/').next()?.parse::<Ipv6Addr>().ok());
        let ipv6 = ipv6.map(|network| Ipv6Addr::from_bits(network.to_bits() | 1).to_string());
        addresses.extend(ipv4.iter().chain(&ipv6).map(|ip| Address::new("ExternalIP", ip)));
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
            provider_id: format!("hcloud://{}", server.id),
            instance_type: Some(server.server_type.name.clone()),
            zone: self.zone_label.then(|| zone.into()),
            region: Some(location.into()),
            addresses,
            labels: [("instance.hetzner.cloud/provided-by".into(), "cloud".into())].into(),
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
                Options { network: network.map(Into::into), ipv4, ipv6, zone_label: true },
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
            instance(Options { network: None, ipv4: true, ipv6: false, zone_label }, location).zone
        };
        let zones = ["nbg1", "hel1", "fsn1", "ash", "hil", "sin", "new1"]
            .map(|location| zone(location, true).unwrap());
        assert_eq!(
            zones,
            ["nbg1-dc3", "hel1-dc2", "fsn1-dc14", "ash-dc1", "hil-dc1", "sin-dc1", "new1"]
        );
        assert_eq!(zone("ash", false), None);
    }

    #[test]
    fn dedicated_servers_are_not_ours() {
        for id in ["hrobot://7", "hcloud://bm-7", "aws:///a/i-1", "hcloud://7/../8"] {
            assert!(
                identify(&Query { name: "s".into(), provider_id: Some(id.into()), region: None })
                    .is_err(),
                "{id}"
            );
        }
    }
}
