//! The `hetzner` provider, which sets up a Node in the same way as hcloud-cloud-controller-manager.

mod by_name;
mod cloud;
mod cloud_api;
mod robot;
mod robot_api;
mod settings;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use controllers_http_client::HttpClient;
use futures::future::join;
use http::{HeaderValue, Request, Response, header};
use parking_lot::Mutex;
use serde::Deserialize;
use shared_informers::records::Address;

use self::{
    by_name::Waiting,
    cloud::{Cloud, Wanted},
    robot::Robot,
    settings::{Families, Settings},
};
use super::caller::{CallError, exchange};
use crate::{
    metrics::Metrics,
    provider::{Lookup, Provider, Purpose, Query},
};

const PROVIDED_BY: &str = "instance.hetzner.cloud/provided-by";

pub(crate) struct Hetzner {
    cloud: Cloud,
    robot: Option<Robot>,
    waiting: Mutex<Waiting>,
}

/// What a provider ID names.
#[derive(Debug, PartialEq)]
enum Id {
    Cloud(u64),
    Robot(u64),
}

impl Id {
    fn parse(id: &str) -> Option<Self> {
        let number = |prefix| id.strip_prefix(prefix)?.parse().ok();
        let robot = number("hrobot://").or(number("hcloud://bm-"));
        robot.map(Self::Robot).or(number("hcloud://").map(Self::Cloud))
    }

    fn of(query: &Query) -> Option<Self> {
        Self::parse(query.provider_id.as_ref()?)
    }
}

impl Hetzner {
    pub(crate) fn from_environment(metrics: &Metrics) -> Result<Self> {
        let Settings { families, cloud, robot } = Settings::from_environment()?;
        let robot = robot.map(|robot| Robot::new(&robot, families, metrics)).transpose();
        Ok(Self {
            cloud: Cloud::new(cloud, families, metrics).context("cannot use Hetzner's API")?,
            robot: robot.context("cannot use Robot")?,
            waiting: Mutex::default(),
        })
    }
}

#[async_trait]
impl Provider for Hetzner {
    /// A look-up has no overall time limit. Each call has its own timeout, and a large cluster's
    /// calls may have to wait for the rate limit.
    fn time_limit(&self) -> Duration {
        Duration::MAX
    }

    async fn look_up(&self, queries: &[Query], purpose: Purpose) -> Vec<Lookup> {
        let (mut in_cloud, mut in_robot) = (Vec::new(), Vec::new());
        for query in queries {
            match Id::of(query) {
                Some(Id::Cloud(id)) => in_cloud.push(Wanted::Id(id)),
                Some(Id::Robot(number)) => in_robot.push((number, query)),
                None if query.provider_id.is_none() => in_cloud.push(Wanted::Name(&query.name)),
                None => {}
            }
        }
        let ask_robot = async {
            match &self.robot {
                Some(robot) => robot.by_number(&in_robot, purpose).await,
                None => Vec::new(),
            }
        };
        let (from_cloud, from_robot) = join(self.cloud.look_up(&in_cloud), ask_robot).await;
        let named = from_cloud.iter().filter_map(|(wanted, lookup)| match wanted {
            Wanted::Name(name) => Some((*name, lookup.clone())),
            Wanted::Id(_) => None,
        });
        let mut by_name = named.collect();
        self.find_by_name(&mut by_name, purpose).await;

        let mut from_robot = from_robot.into_iter();
        let answer = |query: &Query| match Id::of(query) {
            Some(Id::Cloud(id)) => from_cloud.get(&Wanted::Id(id)).cloned(),
            Some(Id::Robot(_)) => from_robot.next().or(Some(Lookup::Unknown(
                "it is a dedicated server, and looking those up requires ROBOT_ENABLED, \
                 ROBOT_USER and ROBOT_PASSWORD",
            ))),
            None if query.provider_id.is_none() => by_name.get(query.name.as_str()).cloned(),
            None => None,
        };
        let foreign = Lookup::Unknown("its providerID is not that of a Hetzner server");
        queries.iter().map(answer).map(|answer| answer.unwrap_or(foreign.clone())).collect()
    }

    async fn confirm_not_found(&self, query: &Query) -> bool {
        match (Id::of(query), &self.robot) {
            (Some(Id::Robot(number)), Some(robot)) => robot.lacks_now(number).await,
            _ => true,
        }
    }

    fn longest_monitor_period(&self) -> Duration {
        Duration::from_secs(60)
    }

    fn account(&self, provider_id: &str) -> &'static str {
        if let Some(Id::Robot(_)) = Id::parse(provider_id) { "Robot" } else { "" }
    }

    fn canonical_id(&self, provider_id: &str) -> String {
        provider_id.replace("hcloud://bm-", "hrobot://")
    }
}

/// Returns a server's name as its `Hostname`, followed by its public addresses.
fn addresses(
    name: &str,
    ipv4: Option<Ipv4Addr>,
    ipv6: Option<Ipv6Addr>,
    families: Families,
) -> Vec<Address> {
    let ipv4 = ipv4.filter(|_| families.ipv4).map(IpAddr::from);
    let public = ipv4.into_iter().chain(ipv6.filter(|_| families.ipv6).map(IpAddr::from));
    let public = public.map(|ip| Address::new("ExternalIP", &ip.to_string()));
    [Address::new("Hostname", name)].into_iter().chain(public).collect()
}

/// Returns the first address of an IPv6 network, which Hetzner's images assign to the server.
fn first_address(network: &str) -> Option<Ipv6Addr> {
    let network: Ipv6Addr = network.split('/').next()?.parse().ok()?;
    Some(Ipv6Addr::from_bits(network.to_bits() | 1))
}

async fn get(
    client: &HttpClient,
    path: &str,
    authorization: &HeaderValue,
) -> Result<Response<Vec<u8>>> {
    let request = Request::get(path).header(header::AUTHORIZATION, authorization);
    exchange(client, request.body(Vec::new())?).await
}

/// Parses an error response. The Cloud API and Robot use the same format.
fn refusal(response: &Response<Vec<u8>>) -> CallError {
    #[derive(Deserialize)]
    struct Failure {
        error: Details,
    }
    #[derive(Deserialize)]
    struct Details {
        code: String,
        message: String,
    }
    match serde_json::from_slice(response.body()) {
        Ok(Failure { error: Details { code, message } }) => CallError::Refused { code, message },
        Err(_) => anyhow!("the API answered {}", response.status()).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_names_a_cloud_server_or_a_dedicated_one() {
        for (id, expected) in [
            ("hcloud://7", Some(Id::Cloud(7))),
            ("hrobot://7", Some(Id::Robot(7))),
            ("hcloud://bm-7", Some(Id::Robot(7))),
            ("aws:///a/i-1", None),
            ("hcloud://7/../8", None),
            ("hrobot://", None),
        ] {
            assert_eq!(Id::parse(id), expected, "{id}");
        }
    }
}
