//! The `aws` provider, which sets up a Node in the same way as kubernetes/cloud-provider-aws.

mod by_name;
mod config;
mod credentials;
mod ini;
mod labels;
mod model;
mod session;
mod transport;

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    sync::{Once, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use controllers_framework::{Setup, input::read_text};
use parking_lot::Mutex;
use regex::Regex;
use serde::de::DeserializeOwned;
use shared_informers::Api;
use tokio::{sync::OnceCell, time::Instant};

use self::{
    by_name::{Cluster, NodeSource},
    config::{Config, region_of_zone},
    model::{Ec2Instance, Page, Reservation},
    session::Session,
};
use super::{
    super::{
        kinds::NODES,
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
    /// Without a cluster ID, the other Nodes' instances show which tag is this cluster's.
    nodes: OnceLock<NodeSource>,
    inferred: Mutex<Option<(Instant, Cluster)>>,
    warning_of_no_cluster_id: Once,
}

/// A filter of `DescribeInstances` and its value. Filters are used instead of the `InstanceId`
/// parameter, with which one unknown ID would fail the whole call.
type Wanted<'a> = (&'static str, &'a str);
const BY_ID: &str = "instance-id";
const BY_NAME: &str = "private-dns-name";

impl Aws {
    pub(crate) fn new(path: Option<&Path>, metrics: &Metrics) -> Result<Self> {
        let read = |path: &Path| {
            Config::parse(&read_text(path, 1)?)
                .with_context(|| format!("cannot use {} as AWS's INI file", path.display()))
        };
        let config = path.map(read).transpose()?.unwrap_or_default();
        Ok(Self {
            topology_types: labels::topology_types(&config)?,
            config,
            caller: Caller::new("aws", metrics),
            session: OnceCell::new(),
            zone_ids: Mutex::default(),
            topology_refused_at: Mutex::default(),
            nodes: OnceLock::new(),
            inferred: Mutex::default(),
            warning_of_no_cluster_id: Once::new(),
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

    async fn describe(
        &self,
        session: &Session,
        filter: &str,
        values: &[&str],
    ) -> Result<Vec<Ec2Instance>> {
        let mut instances = Vec::new();
        for batch in values.chunks(MOST_FILTER_VALUES) {
            let mut parameters = numbered("Filter.1.Value", batch.iter().copied());
            parameters.extend([
                ("Filter.1.Name".into(), filter.into()),
                ("MaxResults".into(), "1000".into()),
            ]);
            let found: Vec<Reservation> =
                self.all_pages(session, "DescribeInstances", parameters).await?;
            instances.extend(found.into_iter().flat_map(|it| it.instances_set.item));
        }
        Ok(instances)
    }

    async fn by_id<'a>(
        &self,
        session: &Session,
        ids: &[&'a str],
    ) -> Result<HashMap<&'a str, Lookup>> {
        let instances = self.describe(session, BY_ID, ids).await?;
        let answer = |id: &str| {
            let found = instances.iter().find(|instance| instance.instance_id == id);
            found.map_or(Lookup::NotFound, |found| self.lookup(found, &session.region))
        };
        Ok(ids.iter().map(|id| (*id, answer(id))).collect())
    }

    async fn answers<'a>(
        &self,
        session: &Session,
        wanted: BTreeSet<Wanted<'a>>,
        purpose: Purpose,
    ) -> HashMap<Wanted<'a>, Lookup> {
        let (wanted, mut answers) = (Vec::from_iter(wanted), HashMap::new());
        for batch in wanted
            .chunk_by(|a, b| a.0 == b.0)
            .flat_map(|same_filter| same_filter.chunks(MOST_FILTER_VALUES))
        {
            let (filter, values) = (batch[0].0, Vec::from_iter(batch.iter().map(|it| it.1)));
            let found = match filter {
                BY_ID => self.by_id(session, &values).await,
                _ => self.by_name(session, &values, purpose).await,
            };
            match found {
                Ok(found) => answers.extend(found.into_iter().map(|it| ((filter, it.0), it.1))),
                Err(error) => {
                    // The remaining batches would most likely fail too, so they are not sent.
                    for wanted in &wanted {
                        answers.entry(*wanted).or_insert_with(|| Lookup::Error(error.to_string()));
                    }
                    break;
                }
            }
        }
        answers
    }

    fn lookup(&self, found: &Ec2Instance, region: &str) -> Lookup {
        if found.is_terminated() {
            return Lookup::Terminated;
        }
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
    fn initialize(&self, setup: &mut Setup<'_>) {
        if self.config.cluster_id.is_none() {
            self.nodes.get_or_init(|| NodeSource::Store(setup.store(NODES)));
        }
    }

    async fn initialize_for_explain(&self, api: &Api) -> Result<()> {
        self.nodes.get_or_init(|| NodeSource::Live(api.clone()));
        Ok(())
    }

    /// Returns the bare instance ID, since a provider ID may come with or without its zone.
    fn canonical_id(&self, provider_id: &str) -> String {
        provider_id.rsplit('/').next().unwrap_or_default().into()
    }

    /// A look-up has no overall time limit. Each call has its own timeout, and a large cluster's
    /// calls may have to wait for the rate limit.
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
        let mut answers =
            self.answers(session, wanted.iter().flatten().copied().collect(), purpose).await;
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

/// Returns the filter that finds a Node's instance, or the reason why this provider is not
/// responsible for the Node.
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
                .ok_or("its providerID belongs to a provider other than AWS")?
                .trim_start_matches('/');
            path.split_once('/').unwrap_or(("", path))
        }
    };
    // This also keeps wildcards out of the filter.
    if !id.strip_prefix("i-").is_some_and(|rest| {
        (1..64).contains(&rest.len()) && rest.bytes().all(|c| c.is_ascii_alphanumeric())
    }) {
        return Err("its providerID or name does not contain a valid EC2 instance ID");
    }
    let its_region = region_of_zone(zone).or(query.region.as_ref().map(ToString::to_string));
    if its_region.is_some_and(|its_region| its_region != region) {
        return Err("it is in a different AWS region than the manager uses");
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
                provider_id: id.map(Into::into),
                region: label.map(Into::into),
                ..Query::new(name)
            };
            assert_eq!(identify(&query, "us-east-1").ok(), expected, "{query:?}");
        }
    }
}
