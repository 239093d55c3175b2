//! The part of Hetzner Cloud's API that the provider uses.

use std::{
    net::{IpAddr, Ipv4Addr},
    num::NonZeroU32,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use controllers_http_client::{HttpClient, Trust};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use serde::{Deserialize, de::DeserializeOwned};

use super::{get, refusal};
use crate::{
    metrics::Metrics,
    providers::caller::{CallError, Caller, refusal_code},
};

/// Rate and burst together keep the manager within half of a project's 3,600 requests an hour.
const BUDGET: Quota =
    Quota::per_hour(NonZeroU32::new(1700).unwrap()).allow_burst(NonZeroU32::new(100).unwrap());
/// When fewer requests than this remain, the manager slows down and leaves most of the refilled
/// quota to the project's other tools.
const LOW_WATER: u64 = 100;
const MOST_PAGES: u32 = 2000;

pub(super) struct CloudApi {
    client: HttpClient,
    authorization: HeaderValue,
    budget: DefaultDirectRateLimiter,
    caller: Caller,
}

#[derive(Clone, Deserialize)]
pub(super) struct Server {
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) status: String,
    pub(super) server_type: Named,
    pub(super) location: Named,
    pub(super) public_net: PublicNet,
    pub(super) private_net: Vec<PrivateNet>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Named {
    pub(super) name: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct PublicNet {
    pub(super) ipv4: Option<Ip<Ipv4Addr>>,
    /// A network such as `2001:db8::/64`.
    pub(super) ipv6: Option<Ip<String>>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Ip<T> {
    pub(super) ip: T,
}

#[derive(Clone, Deserialize)]
pub(super) struct PrivateNet {
    pub(super) network: Option<u64>,
    pub(super) ip: Option<IpAddr>,
}

#[derive(Deserialize)]
struct ServerPage {
    servers: Vec<Server>,
    meta: PageMeta,
}

#[derive(Deserialize)]
struct PageMeta {
    pagination: Pagination,
}

#[derive(Deserialize)]
struct Pagination {
    next_page: Option<u32>,
}

impl CloudApi {
    pub(super) fn new(endpoint: &Uri, token: &str, metrics: &Metrics) -> Result<Self> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}"))
            .context("the token contains a line break or another invalid character")?;
        authorization.set_sensitive(true);
        let client = HttpClient::new(endpoint, Trust::System)?;
        Ok(Self {
            client,
            authorization,
            budget: RateLimiter::direct(BUDGET),
            caller: Caller::new("hetzner", metrics),
        })
    }

    /// Returns all servers, and the number of pages that the list took.
    pub(super) async fn all_servers(&self) -> Result<(Vec<Server>, usize)> {
        let mut servers = Vec::new();
        for page in 1..=MOST_PAGES {
            let answer: ServerPage = self
                .get("ListServers", &format!("/servers?sort=id:asc&per_page=50&page={page}"))
                .await?;
            servers.extend(answer.servers);
            if answer.meta.pagination.next_page.is_none() {
                return Ok((servers, page as usize));
            }
        }
        Err(anyhow!("the list of servers has over {MOST_PAGES} pages"))
    }

    pub(super) async fn server_with_id(&self, id: u64) -> Result<Option<Server>> {
        #[derive(Deserialize)]
        struct Answer {
            server: Server,
        }
        match self.get::<Answer>("GetServer", &format!("/servers/{id}")).await {
            Err(error) if refusal_code(&error) == Some("not_found") => Ok(None),
            answer => Ok(Some(answer?.server)),
        }
    }

    pub(super) async fn server_named(&self, name: &str) -> Result<Option<Server>> {
        let page: ServerPage = self.get("ListServers", &by_name("/servers", name)).await?;
        Ok(page.servers.into_iter().find(|server| server.name == name))
    }

    pub(super) async fn network_named(&self, name: &str) -> Result<u64> {
        #[derive(Deserialize)]
        struct Answer {
            networks: Vec<Network>,
        }
        #[derive(Deserialize)]
        struct Network {
            id: u64,
        }
        let answer: Answer = self.get("ListNetworks", &by_name("/networks", name)).await?;
        Ok(answer
            .networks
            .first()
            .with_context(|| format!("the project has no network {name:?}"))?
            .id)
    }

    async fn get<T: DeserializeOwned>(&self, operation: &'static str, path: &str) -> Result<T> {
        let attempt = || async {
            self.budget.until_ready().await;
            let response = get(&self.client, path, &self.authorization).await?;
            self.caller.pause_for(
                pause_asked_by(response.headers(), jiff::Timestamp::now().as_second())
                    .unwrap_or_default(),
            );
            match response.status() {
                StatusCode::OK => Ok(serde_json::from_slice(response.body())
                    .context("cannot parse the API's response")?),
                StatusCode::TOO_MANY_REQUESTS => Err(CallError::Throttled),
                _ => Err(refusal(&response)),
            }
        };
        self.caller.call(operation, attempt).await
    }
}

fn by_name(path: &str, name: &str) -> String {
    format!("{path}?name={}", form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>())
}

/// Returns how long to pause when the quota is low: the time in which five requests are refilled.
/// The quota refills evenly until `RateLimit-Reset`.
fn pause_asked_by(headers: &HeaderMap, now: i64) -> Option<Duration> {
    let number = |name| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    let remaining = number("ratelimit-remaining").filter(|remaining| *remaining < LOW_WATER)?;
    let used = number("ratelimit-limit")?.checked_sub(remaining).filter(|used| *used > 0)?;
    let until_reset = number("ratelimit-reset")?.saturating_sub(now.unsigned_abs());
    Some(Duration::from_millis(until_reset.saturating_mul(5000) / used))
}

#[cfg(test)]
mod tests {
    use governor::clock::FakeRelativeClock;

    use super::*;

    #[test]
    fn no_hour_has_more_than_half_of_the_projects_requests() {
        let clock = FakeRelativeClock::default();
        let limiter = RateLimiter::direct_with_clock(BUDGET, clock.clone());
        let in_one_second = |_| {
            clock.advance(Duration::from_secs(1));
            std::iter::repeat_with(|| limiter.check()).take_while(Result::is_ok).count()
        };
        assert!((1790..=1800).contains(&(0..3600).map(in_one_second).sum::<usize>()));
    }

    #[test]
    fn the_headers_slow_calls_down_only_when_little_is_left() {
        let pause = |remaining: &str| {
            let headers = [
                ("ratelimit-limit", "3600"),
                ("ratelimit-remaining", remaining),
                ("ratelimit-reset", "4600"),
            ];
            pause_asked_by(
                &headers
                    .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                    .into_iter()
                    .collect(),
                1000,
            )
        };
        assert_eq!(
            [pause("3000"), pause("0"), pause("many")],
            [None, Some(Duration::from_secs(5)), None]
        );
    }
}
