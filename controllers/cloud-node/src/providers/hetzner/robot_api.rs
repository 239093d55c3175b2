//! The part of Hetzner's Robot web service that the provider uses.
//!
//! Robot's rate limits are so low that a call never waits for them. The call fails at once instead,
//! so that it does not delay the look-ups of Cloud servers.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    num::NonZeroU32,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use controllers_http_client::{HttpClient, Trust};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::Instant;
use tracing::warn;

use super::{get, refusal, settings::RobotSettings};
use crate::{
    metrics::Metrics,
    providers::caller::{CallError, Caller, refusal_code},
};

/// An account may list its servers 200 times an hour, and ask for a power state 500 times.
const LISTS: Quota = per_hour(130, 20);
const POWER_STATES: Quota = per_hour(200, 50);
/// After a few failed logins, Robot blocks the caller's IP address, which also locks out other
/// tools at that address.
const PAUSE_AFTER_FAILED_LOGIN: Duration = Duration::from_secs(600);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

const fn per_hour(rate: u32, burst: u32) -> Quota {
    match (NonZeroU32::new(rate), NonZeroU32::new(burst)) {
        (Some(rate), Some(burst)) => Quota::per_hour(rate).allow_burst(burst),
        _ => Quota::per_hour(NonZeroU32::MIN),
    }
}

/// The error for a call that was not sent, because of a pause or an exhausted budget.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NotSent(String);

pub(super) struct RobotApi {
    client: HttpClient,
    authorization: HeaderValue,
    caller: Caller,
    rate_limit_wait: Duration,
    lists: Route,
    power_states: Route,
}

struct Route {
    operation: &'static str,
    budget: DefaultDirectRateLimiter,
    /// Until when no call is made, and the failure that caused it.
    pause: Mutex<Option<(Instant, String)>>,
}

#[derive(Deserialize)]
pub(super) struct Server {
    #[serde(rename = "server_number")]
    pub(super) number: u64,
    #[serde(rename = "server_name")]
    pub(super) name: String,
    #[serde(rename = "server_ip")]
    pub(super) ipv4: Option<String>,
    /// A network such as `2001:db8::`.
    #[serde(rename = "server_ipv6_net")]
    pub(super) ipv6: Option<String>,
    pub(super) product: String,
    /// A data centre such as `FSN1-DC10`. A server that is still being set up has none.
    pub(super) dc: Option<String>,
}

impl Server {
    pub(super) fn addresses(&self) -> (Option<Ipv4Addr>, Option<Ipv6Addr>) {
        let ipv4 = self.ipv4.as_ref().and_then(|ip| ip.parse().ok());
        (ipv4, self.ipv6.as_deref().and_then(super::first_address))
    }
}

impl RobotApi {
    pub(super) fn new(settings: &RobotSettings, metrics: &Metrics) -> Result<Self> {
        let login = BASE64_STANDARD.encode(format!("{}:{}", settings.user, settings.password));
        let mut authorization = HeaderValue::try_from(format!("Basic {login}"))?;
        authorization.set_sensitive(true);
        let route = |operation, quota| Route {
            operation,
            budget: RateLimiter::direct(quota),
            pause: Mutex::default(),
        };
        Ok(Self {
            client: HttpClient::new(&settings.endpoint, Trust::System)?,
            authorization,
            caller: Caller::new("hetzner", metrics),
            rate_limit_wait: settings.rate_limit_wait,
            lists: route("ListRobotServers", LISTS),
            power_states: route("GetRobotPowerState", POWER_STATES),
        })
    }

    pub(super) async fn all_servers(&self) -> Result<Vec<Server>> {
        #[derive(Deserialize)]
        struct Entry {
            server: Server,
        }
        let entries: Option<Vec<Entry>> = self.get(&self.lists, "/server").await?;
        Ok(entries.into_iter().flatten().map(|entry| entry.server).collect())
    }

    /// Returns whether the server is powered off. Models that cannot report this count as on.
    pub(super) async fn is_off(&self, number: u64) -> Result<bool> {
        #[derive(Deserialize)]
        struct Answer {
            reset: Reset,
        }
        #[derive(Deserialize)]
        struct Reset {
            operating_status: Option<String>,
        }
        let answer: Option<Answer> =
            self.get(&self.power_states, &format!("/reset/{number}")).await?;
        Ok(answer.is_some_and(|it| it.reset.operating_status.as_deref() == Some("shut off")))
    }

    /// Makes one call. Returns `None` if Robot answers "not found", which it also does for an empty
    /// list.
    async fn get<T: DeserializeOwned>(&self, route: &Route, path: &str) -> Result<Option<T>> {
        if let Some((_, failure)) = route.pause.lock().as_ref().filter(|it| Instant::now() < it.0) {
            return Err(NotSent(failure.clone()).into());
        }
        if route.budget.check().is_err() {
            return Err(NotSent("the hourly budget of requests to Robot is used up".into()).into());
        }
        let (mut pause, mut login_failed) = (PAUSE_AFTER_FAILURE, false);
        let attempt = async {
            let response = get(&self.client, path, &self.authorization).await?;
            match response.status() {
                StatusCode::OK => {
                    let answer = serde_json::from_slice(response.body());
                    return Ok(Some(answer.context("cannot parse Robot's response")?));
                }
                StatusCode::UNAUTHORIZED => {
                    (pause, login_failed) = (PAUSE_AFTER_FAILED_LOGIN, true)
                }
                // Robot answers 403 when a limit is reached.
                StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS => {
                    pause = self.rate_limit_wait;
                    return Err(CallError::Throttled);
                }
                _ => {}
            }
            Err(refusal(&response))
        };
        match self.caller.finish(route.operation, attempt.await) {
            Err(error)
                if matches!(
                    refusal_code(&error),
                    Some("SERVER_NOT_FOUND" | "RESET_NOT_AVAILABLE")
                ) =>
            {
                Ok(None)
            }
            Err(error) => {
                let failure = error.to_string();
                warn!(error = failure, "a call to Robot failed; pausing for {pause:?}");
                let paused: &[_] =
                    if login_failed { &[&self.lists, &self.power_states] } else { &[route] };
                for route in paused {
                    *route.pause.lock() = Some((Instant::now() + pause, failure.clone()));
                }
                Err(anyhow!(failure))
            }
            answer => answer,
        }
    }
}
