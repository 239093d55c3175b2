//! The `aws` provider, which gives the same Node as kubernetes/cloud-provider-aws.

mod config;
mod model;
mod session;

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{sync::OnceCell, time::Instant};
use tracing::warn;

use self::{
    config::{Config, region_of_zone},
    model::{Ec2Instance, Page, Reservation, Topology, Zone},
    session::Session,
};
use super::{
    super::{
        metrics::Metrics,
        provider::{Detail, Instance, Lookup, Provider, Query},
    },
    caller::{CallError, Caller, within_time_limit},
};
use crate::input::read_text;

const MOST_FILTER_VALUES: usize = 200;
const MOST_TOPOLOGY_IDS: usize = 100;
const MOST_PAGES: usize = 1000;
const NO_TOPOLOGY_FOR: Duration = Duration::from_secs(24 * 3600);

pub(in crate::cloud_node) struct Aws {
    config: Config,
    caller: Caller,
    /// Opened at the first look-up, since finding the region may take a call of its own.
    session: OnceCell<Session>,
    zone_ids: Mutex<HashMap<String, String>>,
    topology_refused_at: Mutex<Option<Instant>>,
}

/// A filter of `DescribeInstances` and its value. One unknown `InstanceId` would fail a whole call.
type Wanted<'a> = (&'static str, &'a str);
const BY_ID: &str = "instance-id";
const BY_NAME: &str = "private-dns-name";

impl Aws {
    pub(in crate::cloud_node) fn new(path: Option<&Path>, metrics: &Metrics) -> Result<Self> {
        let read = |path: &Path| {
            Config::parse(&read_text(path, 1)?)
                .with_context(|| format!("cannot use {}", path.display()))
        };
        Ok(Self {
            config: path.map(read).transpose()?.unwrap_or_default(),
            caller: Caller::new("aws", metrics),
            session: OnceCell::new(),
            zone_ids: Mutex::default(),
            topology_refused_at: Mutex::default(),
        })
    }

    async fn all_pages<T: DeserializeOwned>(
        &self,
        session: &Session,
        action: &str,
        mut parameters: Vec<(String, String)>,
    ) -> Result<Vec<T>, CallError> {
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
        Err(anyhow!("{action} has over {MOST_PAGES} pages").into())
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

    async fn add_zone_ids(
        &self,
        session: &Session,
        instances: &mut [&mut Instance],
    ) -> Result<(), CallError> {
        let id_of =
            |instance: &Instance| self.zone_ids.lock().get(instance.zone.as_ref()?).cloned();
        if instances.iter().any(|instance| id_of(instance).is_none()) {
            let zones =
                self.all_pages::<Zone>(session, "DescribeAvailabilityZones", Vec::new()).await?;
            self.zone_ids
                .lock()
                .extend(zones.into_iter().map(|zone| (zone.zone_name, zone.zone_id)));
        }
        for instance in instances {
            instance
                .labels
                .extend(id_of(instance).map(|id| ("topology.k8s.aws/zone-id".into(), id)));
        }
        Ok(())
    }

    async fn add_network_nodes(
        &self,
        session: &Session,
        instances: &mut [&mut Instance],
    ) -> Result<(), CallError> {
        let id_of = |instance: &Instance| {
            instance.provider_id.rsplit('/').next().unwrap_or_default().to_owned()
        };
        for batch in instances.chunks_mut(MOST_TOPOLOGY_IDS) {
            if self.topology_refused_at.lock().is_some_and(|then| then.elapsed() < NO_TOPOLOGY_FOR)
            {
                break;
            }
            let ids: BTreeSet<_> = batch.iter().map(|instance| id_of(instance)).collect();
            let parameters = numbered("InstanceId", ids.iter().map(String::as_str));
            let topologies = match self
                .all_pages::<Topology>(session, "DescribeInstanceTopology", parameters)
                .await
            {
                Err(CallError::Refused { code, .. }) if is_lasting_refusal(&code) => {
                    warn!(
                        code,
                        "DescribeInstanceTopology is refused, so new Nodes get no network labels \
                         for a day"
                    );
                    *self.topology_refused_at.lock() = Some(Instant::now());
                    break;
                }
                topologies => topologies?,
            };
            for instance in batch {
                let id = id_of(instance);
                let layers = topologies
                    .iter()
                    .filter(|topology| topology.instance_id == id)
                    .flat_map(|topology| &topology.network_node_set.item);
                instance.labels.extend(layers.zip(1..).map(|(node, layer)| {
                    (format!("topology.k8s.aws/network-node-layer-{layer}"), node.clone())
                }));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Provider for Aws {
    async fn look_up(&self, queries: &[Query], detail: Detail) -> Vec<Lookup> {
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
        if detail == Detail::WithLabels {
            let found = answers.values_mut().filter_map(|answer| match answer {
                Lookup::Running(instance) | Lookup::Stopped(instance) => Some(instance),
                _ => None,
            });
            let mut found: Vec<_> = found.collect();
            let labelled = async {
                self.add_zone_ids(session, &mut found).await?;
                self.add_network_nodes(session, &mut found).await
            };
            // Labels are set only once, so a Node waits until they are known.
            if let Err(error) = labelled.await {
                answers
                    .values_mut()
                    .filter(|answer| answer.instance().is_ok())
                    .for_each(|answer| *answer = Lookup::Error(error.to_string()));
            }
        }
        let answer = |wanted: Result<Wanted<'_>, _>| {
            answers.get(&wanted?).cloned().ok_or("it was not looked up")
        };
        wanted.into_iter().map(|wanted| answer(wanted).unwrap_or_else(Lookup::Unknown)).collect()
    }
}

fn is_lasting_refusal(code: &str) -> bool {
    matches!(
        code,
        "UnsupportedOperation" | "UnauthorizedOperation" | "InvalidAction" | "AccessDenied"
    )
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
