//! A mock of EC2 for what moto lacks: topology, throttling, short pages, and interfaces in reverse
//! order.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

use super::*;
use crate::support::server::{Server, answer};

const PAGE_SIZE: usize = 150;
const TOPOLOGY_PAGE_SIZE: usize = 60;

pub struct Ec2 {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// The instances by number. Instance 7 has the ID `i-7`, and by default the name
    /// `ip-7.ec2.internal`.
    pub instances: BTreeMap<u32, Instance>,
    /// The error code to answer with, for each action that should fail.
    pub failures: BTreeMap<&'static str, &'static str>,
    /// Each call's action and access key.
    pub calls: Vec<(String, String)>,
    /// The headers of the last call of each action.
    pub headers: BTreeMap<String, http::HeaderMap>,
}

#[derive(Clone, Default)]
pub struct Instance {
    pub name: Option<&'static str>,
    pub tag: Option<(&'static str, &'static str)>,
    /// The instance type, which defaults to `p5.48xlarge`.
    pub instance_type: Option<&'static str>,
    pub is_terminated: bool,
    pub is_stopped: bool,
}

impl Ec2 {
    pub fn start(numbers: impl IntoIterator<Item = u32>) -> Result<Self> {
        let instances = numbers.into_iter().map(|number| (number, Instance::default())).collect();
        let state = Arc::new(Mutex::new(State { instances, ..State::default() }));
        let shared = state.clone();
        let server = Server::start(None, move |request, body| {
            let key = request.headers["authorization"]
                .to_str()
                .unwrap()
                .split(['=', '/'])
                .nth(1)
                .unwrap();
            let form: BTreeMap<_, _> = form_urlencoded::parse(body).into_owned().collect();
            let mut state = shared.lock();
            state.headers.insert(form["Action"].clone(), request.headers.clone());
            match state.answer(&form, key) {
                Ok(xml) => answer(200, xml),
                Err(code) => answer(
                    match code {
                        "InternalError" => 500,
                        "Unavailable" => 503,
                        _ => 400,
                    },
                    format!(
                        "<Response><Errors><Error><Code>{code}</Code><Message>no</Message></Error></Errors></Response>"
                    ),
                ),
            }
        })?;
        Ok(Self { server, state })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn calls(&self, action: &str) -> usize {
        self.state().calls.iter().filter(|(called, _)| called == action).count()
    }
}

pub fn provider_id(number: u32) -> String {
    format!("aws:///us-east-1a/i-{number}")
}

/// A filter's value may end in a wildcard.
fn matches(value: &str, name: &str) -> bool {
    value.strip_suffix('*').map_or(value == name, |start| name.starts_with(start))
}

impl State {
    fn answer(
        &mut self,
        form: &BTreeMap<String, String>,
        key: &str,
    ) -> Result<String, &'static str> {
        let action = form["Action"].as_str();
        self.calls.push((action.into(), key.into()));
        self.failures.get(action).map_or(Ok(()), |code| Err(*code))?;
        let values = |prefix: &str, most: usize| {
            let values: Vec<_> = form
                .iter()
                .filter(|(name, _)| name.starts_with(prefix))
                .map(|(_, value)| value)
                .collect();
            (values.len() <= most).then_some(values).ok_or("FilterLimitExceeded")
        };
        let page = |set: &str, items: Vec<String>, size: usize| {
            let start: usize = form.get("NextToken").map_or(0, |token| token.parse().unwrap());
            let next = if start + size < items.len() {
                format!("<nextToken>{}</nextToken>", start + size)
            } else {
                String::new()
            };
            format!("<{set}>{}</{set}>{next}", items[start..items.len().min(start + size)].concat())
        };
        let body = match action {
            "DescribeInstances" => {
                let wanted = values("Filter.1.Value.", 200)?;
                let matching = self.instances.iter().filter(|(number, instance)| match form["Filter.1.Name"].as_str() {
                    "instance-id" => wanted.contains(&&format!("i-{number}")),
                    _ => wanted.iter().any(|value| matches(value, &instance.dns_name(**number))),
                });
                page("reservationSet", matching.map(|(number, instance)| instance.reservation(*number)).collect(), PAGE_SIZE)
            }
            "DescribeInstanceTopology" => {
                let topology = |id: &String| {
                    let number: u32 = id[2..].parse().unwrap();
                    let layers = format!(
                        "<item>nn-top</item><item>nn-mid{}</item><item>nn-leaf{}</item>",
                        number / 4,
                        number / 2,
                    );
                    format!("<item><instanceId>{id}</instanceId><networkNodeSet>{layers}</networkNodeSet></item>")
                };
                page(
                    "instanceSet",
                    values("InstanceId.", 100)?.into_iter().map(topology).collect(),
                    TOPOLOGY_PAGE_SIZE,
                )
            }
            "DescribeAvailabilityZones" => {
                "<availabilityZoneInfo><item><zoneName>us-east-1a</zoneName><zoneId>use1-az6</zoneId></item></availabilityZoneInfo>".into()
            }
            "AssumeRole" => "<AssumeRoleResult><Credentials><AccessKeyId>assumed</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
                <SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult>"
                .into(),
            _ => return Err("InvalidAction"),
        };
        Ok(format!(
            "<?xml version=\"1.0\"?>\n<{action}Response xmlns=\"http://ec2.amazonaws.com/doc/2016-11-15/\">{body}</{action}Response>"
        ))
    }
}

impl Instance {
    fn dns_name(&self, number: u32) -> String {
        self.name.map_or(format!("ip-{number}.ec2.internal"), Into::into)
    }

    fn reservation(&self, number: u32) -> String {
        let interface = |device: u32| {
            format!(
                "<item><status>in-use</status><attachment><deviceIndex>{device}</deviceIndex></attachment><privateIpAddressesSet><item>\
                 <privateIpAddress>198.{}.{}.{}</privateIpAddress></item></privateIpAddressesSet>\
                 <ipv6AddressesSet><item><ipv6Address>2001:db8:a{device}::{}</ipv6Address></item></ipv6AddressesSet></item>",
                18 + device,
                number / 250,
                number % 250,
                number + 1,
            )
        };
        let tag = self
            .tag
            .map(|(key, value)| format!("<item><key>{key}</key><value>{value}</value></item>"))
            .unwrap_or_default();
        format!(
            "<item><instancesSet><item><instanceId>i-{number}</instanceId><instanceType>{}</instanceType>\
             <instanceState><name>{}</name></instanceState><privateDnsName>{}</privateDnsName><dnsName/>\
             <placement><availabilityZone>us-east-1a</availabilityZone></placement><tagSet>{tag}</tagSet>\
             <networkInterfaceSet>{}{}</networkInterfaceSet></item></instancesSet></item>",
            self.instance_type.unwrap_or("p5.48xlarge"),
            match self {
                Self { is_terminated: true, .. } => "terminated",
                Self { is_stopped: true, .. } => "stopped",
                _ => "running",
            },
            self.dns_name(number),
            interface(1),
            interface(0),
        )
    }
}
