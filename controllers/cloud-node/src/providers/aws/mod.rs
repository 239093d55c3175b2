//! The `aws` provider, which gives the same Node as kubernetes/cloud-provider-aws.

mod config;
mod labels;
mod model;
mod session;

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use controllers_framework::input::read_text;
use parking_lot::Mutex;
use regex::Regex;
use serde::de::DeserializeOwned;
use tokio::{sync::OnceCell, time::Instant};

use self::{
    config::{Config, region_of_zone},
    model::{Ec2Instance, Page, Reservation},
    session::Session,
};
use super::{
    super::{
        metrics::Metrics,
        provider::{Instance, Lookup, Provider, Purpose, Query},
    },
    caller::{Caller, within_time_limit},
};

const MOST_FILTER_VALUES: usize = 200;
const MOST_PAGES: usize = 1000;

pub(crate) struct Aws {
    config: Config,
    caller: Caller,
    /// Opened at the first look-up, since finding the region may take a call of its own.
    session: OnceCell<Session>,
    zone_ids: Mutex<HashMap<String, String>>,
    topology_types: Regex,
    topology_refused_at: Mutex<Option<Instant>>,
}

/// A filter of `DescribeInstances` and its value. One unknown `InstanceId` would fail a whole call.
type Wanted<'a> = (&'static str, &'a str);
const BY_ID: &str = "instance-id";
const BY_NAME: &str = "private-dns-name";

impl Aws {
    pub(crate) fn new(path: Option<&Path>, metrics: &Metrics) -> Result<Self> {
        let read = |path: &Path| {
            Config::parse(&read_text(path, 1)?)
                .with_context(|| format!("cannot use {}", path.display()))
        };
        let config = path.map(read).transpose()?.unwrap_or_default();
        Ok(Self {
            topology_types: labels::topology_types(&config)?,
            config,
            caller: Caller::new("aws", metrics),
            session: OnceCell::new(),
            zone_ids: Mutex::default(),
            topology_refused_at: Mutex::default(),
        })
    }

    async fn all_pages<T: DeserializeOwned>(
        &self,
        session: &Session,
        action: &'static str,
        mut parameters: Vec<(String, String)>,
    ) -> Result<Vec<T>> {
        let (mut items, fixed) = (Vec::new(), parameters.len());
        for _ in 0..MOST_PAGES {
            let page: Page<T> =
                self.caller.call(action, || session.query(action, &parameters)).await?;
            items.extend(page.items.item);
            let Some(token) = page.next_token.filter(|token| !token.is_empty()) else {
                return Ok(items);
            };
            parameters.truncate(fixed);
            parameters.push(("NextToken".into(), token));
        }
        Err(anyhow!("{action} has over {MOST_PAGES} pages"))
    }

    async fn describe<'a>(
        &self,
        session: &Session,
        wanted: BTreeSet<Wanted<'a>>,
    ) -> HashMap<Wanted<'a>, Lookup> {
        let (wanted, mut answers) = (Vec::from_iter(wanted), HashMap::new());
        for batch in wanted
            .chunk_by(|a, b| a.0 == b.0)
            .flat_map(|same_filter| same_filter.chunks(MOST_FILTER_VALUES))
        {
            let mut parameters = numbered("Filter.1.Value", batch.iter().map(|(_, value)| *value));
            parameters.extend([
                ("Filter.1.Name".into(), batch[0].0.into()),
                ("MaxResults".into(), "1000".into()),
            ]);
            match self.all_pages::<Reservation>(session, "DescribeInstances", parameters).await {
                Ok(reservations) => {
                    let instances: Vec<_> = reservations
                        .into_iter()
                        .flat_map(|reservation| reservation.instances_set.item)
                        .collect();
                    answers.extend(batch.iter().map(|wanted| {
                        (*wanted, self.answer(*wanted, &instances, &session.region))
                    }));
                }
                Err(error) => {
                    // The next batch would fare no better.
                    for wanted in &wanted {
                        answers.entry(*wanted).or_insert_with(|| Lookup::Error(error.to_string()));
                    }
                    break;
                }
            }
        }
        answers
    }

    fn answer(
        &self,
        (filter, value): Wanted<'_>,
        instances: &[Ec2Instance],
        region: &str,
    ) -> Lookup {
        let is_in_cluster = |instance: &Ec2Instance| {
            self.config.cluster_id.as_ref().is_none_or(|id| instance.is_in_cluster(id))
        };
        let mut matches = instances.iter().filter(|instance| match filter {
            BY_ID => instance.instance_id == value,
            _ => {
                instance.private_dns_name == value
                    && !instance.is_terminated()
                    && is_in_cluster(instance)
            }
        });
        let found = match (matches.next(), matches.next()) {
            (None, _) => return Lookup::NotFound,
            (Some(found), None) if found.is_terminated() => return Lookup::Terminated,
            (Some(found), None) => found,
            (Some(one), Some(other)) => {
                return Lookup::Error(format!(
                    "both {} and {} have this name",
                    one.instance_id, other.instance_id
                ));
            }
        };
        let zone = &found.placement.availability_zone;
        let instance = Instance {
            provider_id: format!("aws:///{zone}/{}", found.instance_id),
            instance_type: Some(found.instance_type.clone()),
            zone: Some(zone.clone()),
            region: Some(region.into()),
            addresses: found.addresses(&self.config.families),
            ..Instance::default()
        };
        if found.instance_state.name == "stopped" {
            Lookup::Stopped(instance)
        } else {
            Lookup::Running(instance)
        }
    }
}

#[async_trait]
impl Provider for Aws {
    /// Each call has a limit of its own, and a large cluster's calls may wait for the rate limit.
    fn time_limit(&self) -> Duration {
        Duration::MAX
    }

    async fn look_up(&self, queries: &[Query], purpose: Purpose) -> Vec<Lookup> {
        if queries.is_empty() {
            return Vec::new();
        }
        let session = match self
            .session
            .get_or_try_init(|| within_time_limit(Session::open(&self.config)))
            .await
        {
            Ok(session) => session,
            Err(error) => return vec![Lookup::Error(format!("{error:#}")); queries.len()],
        };
        let wanted: Vec<_> = queries.iter().map(|query| identify(query, &session.region)).collect();
        let mut answers = self.describe(session, wanted.iter().flatten().copied().collect()).await;
        if purpose == Purpose::Initialize {
            let mut answers: Vec<_> = answers.values_mut().collect();
            self.add_zone_ids(session, &mut answers).await;
            self.add_network_nodes(session, &mut answers).await;
        }
        let answer = |wanted: Result<Wanted<'_>, _>| {
            answers.get(&wanted?).cloned().ok_or("it was not looked up")
        };
        wanted.into_iter().map(|wanted| answer(wanted).unwrap_or_else(Lookup::Unknown)).collect()
    }
}

fn numbered<'a>(name: &str, values: impl Iterator<Item = &'a str>) -> Vec<(String, String)> {
    values.zip(1..).map(|(value, number)| (format!("{name}.{number}"), value.into())).collect()
}

/// An error says why the Node is not this provider's to judge.
fn identify<'a>(query: &'a Query, region: &str) -> Result<Wanted<'a>, &'static str> {
    let (zone, id) = match query.provider_id.as_deref() {
        None if query.name.starts_with("i-") => {
            ("", query.name.split('.').next().unwrap_or_default())
        }
        None => return Ok((BY_NAME, &query.name)),
        Some(bare) if !bare.contains('/') => ("", bare),
        Some(url) => {
            let path = url
                .strip_prefix("aws://")
                .ok_or("its providerID is another provider's")?
                .trim_start_matches('/');
            path.split_once('/').unwrap_or(("", path))
        }
    };
    // This also keeps wildcards out of the filter.
    if !id.strip_prefix("i-").is_some_and(|rest| {
        (1..64).contains(&rest.len()) && rest.bytes().all(|c| c.is_ascii_alphanumeric())
    }) {
        return Err("its ID is not that of an EC2 instance");
    }
    let its_region = region_of_zone(zone).or(query.region.as_ref().map(ToString::to_string));
    if its_region.is_some_and(|its_region| its_region != region) {
        return Err("it is in another region");
    }
    Ok((BY_ID, id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_identified_as_upstream_does_and_foreign_ones_are_not() {
        for (name, id, label, expected) in [
            ("n", Some("aws:///us-east-1a/i-0ab"), None, Some((BY_ID, "i-0ab"))),
            ("n", Some("aws:///us-east-1-bos-1a/i-0ab"), None, Some((BY_ID, "i-0ab"))),
            ("n", Some("aws:////i-0ab"), Some("us-east-1"), Some((BY_ID, "i-0ab"))),
            ("n", Some("i-0ab"), None, Some((BY_ID, "i-0ab"))),
            ("i-0ab.ec2.internal", None, None, Some((BY_ID, "i-0ab"))),
            ("ip-1.ec2.internal", None, None, Some((BY_NAME, "ip-1.ec2.internal"))),
            ("n", Some("aws:///us-east-1a/abc/fargate-ip-1"), None, None),
            ("n", Some("aws:///us-east-12a/i-0ab"), None, None),
            ("n", Some("aws:////i-0ab"), Some("eu-west-1"), None),
            ("n", Some("aws:///us-east-1a/i-*"), None, None),
            ("n", Some("gce://p/z/i-0ab"), None, None),
        ] {
            let query = Query {
                name: name.into(),
                provider_id: id.map(Into::into),
                region: label.map(Into::into),
            };
            assert_eq!(identify(&query, "us-east-1").ok(), expected, "{query:?}");
        }
    }
}
