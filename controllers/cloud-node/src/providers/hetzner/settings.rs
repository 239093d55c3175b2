//! The environment variables of hcloud-cloud-controller-manager, as far as they concern Nodes.

use std::{env, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use controllers_framework::input::{go_duration, parse_endpoint, read_text};
use http::Uri;
use tracing::warn;

pub(super) struct Settings {
    pub(super) families: Families,
    pub(super) cloud: CloudSettings,
    pub(super) robot: Option<RobotSettings>,
}

/// Which of a server's public addresses a Node gets.
#[derive(Clone, Copy)]
pub(super) struct Families {
    pub(super) ipv4: bool,
    pub(super) ipv6: bool,
}

pub(super) struct CloudSettings {
    pub(super) endpoint: Uri,
    pub(super) token: String,
    pub(super) network: Option<String>,
    pub(super) zone_label: bool,
}

pub(super) struct RobotSettings {
    pub(super) endpoint: Uri,
    pub(super) user: String,
    pub(super) password: String,
    pub(super) cache_timeout: Duration,
    pub(super) rate_limit_wait: Duration,
    pub(super) forward_internal_ips: bool,
}

impl Settings {
    pub(super) fn from_environment() -> Result<Self> {
        let token = secret("HCLOUD_TOKEN")?
            .context("--cloud-provider=hetzner needs HCLOUD_TOKEN or HCLOUD_TOKEN_FILE")?;
        let (ipv4, ipv6) = match lower_case("HCLOUD_INSTANCES_ADDRESS_FAMILY").as_deref() {
            None | Some("ipv4") => (true, false),
            Some("ipv6") => (false, true),
            Some("dualstack") => (true, true),
            _ => bail!("HCLOUD_INSTANCES_ADDRESS_FAMILY must be ipv4, ipv6 or dualstack"),
        };
        for name in ["HCLOUD_LOAD_BALANCERS_ENABLED", "HCLOUD_NETWORK_ROUTES_ENABLED"] {
            if switch(name, false).unwrap_or_default() {
                warn!(
                    "{name} has no effect. For load balancers and routes, run \
                     hcloud-cloud-controller-manager"
                );
            }
        }
        let cloud = CloudSettings {
            endpoint: endpoint("HCLOUD_ENDPOINT", "https://api.hetzner.cloud/v1")?,
            token: token.trim().into(),
            network: variable("HCLOUD_NETWORK"),
            zone_label: switch("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED", true)?,
        };
        let robot = if switch("ROBOT_ENABLED", false)? { robot()? } else { None };
        Ok(Self { families: Families { ipv4, ipv6 }, cloud, robot })
    }
}

fn robot() -> Result<Option<RobotSettings>> {
    // Missing credentials are not an error, because Hetzner's manager accepts that setup for load
    // balancers alone.
    let (Some(user), Some(password)) = (secret("ROBOT_USER")?, secret("ROBOT_PASSWORD")?) else {
        warn!("ROBOT_ENABLED needs ROBOT_USER and ROBOT_PASSWORD; dedicated servers stay tainted");
        return Ok(None);
    };
    let five_minutes = Duration::from_secs(300);
    Ok(Some(RobotSettings {
        endpoint: endpoint("ROBOT_ENDPOINT", "https://robot-ws.your-server.de")?,
        user,
        password,
        cache_timeout: duration("ROBOT_CACHE_TIMEOUT")?.unwrap_or(five_minutes),
        rate_limit_wait: duration("ROBOT_RATE_LIMIT_WAIT_TIME")?.unwrap_or(five_minutes),
        forward_internal_ips: switch("ROBOT_FORWARD_INTERNAL_IPS", true)?,
    }))
}

/// Returns a variable's value, unless it is empty. Trailing line breaks are removed, since a Secret
/// that was created with `echo` ends in one.
fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim_end_matches(['\r', '\n']).to_owned()).filter(|value| !value.is_empty())
}

fn lower_case(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_ascii_lowercase())
}

/// Returns the variable's value, or else the contents of the file that `<name>_FILE` names.
fn secret(name: &str) -> Result<Option<String>> {
    let of_file = format!("{name}_FILE");
    match (variable(name), variable(&of_file)) {
        (None, Some(path)) => Ok(Some(read_text(path.as_ref(), 1).context(of_file)?.trim().into())),
        (value, _) => Ok(value),
    }
}

fn switch(name: &str, default: bool) -> Result<bool> {
    match lower_case(name).as_deref() {
        None => Ok(default),
        Some("true" | "t" | "1") => Ok(true),
        Some("false" | "f" | "0") => Ok(false),
        _ => bail!("{name} must be true or false"),
    }
}

fn duration(name: &str) -> Result<Option<Duration>> {
    variable(name)
        .map_or(Ok(None), |text| go_duration(&text))
        .map_err(|why| anyhow!("{name}: {why}"))
}

fn endpoint(name: &'static str, default: &str) -> Result<Uri> {
    parse_endpoint(variable(name).as_deref().unwrap_or(default)).context(name)
}
