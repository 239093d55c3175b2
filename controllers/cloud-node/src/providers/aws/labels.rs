//! Adds the labels that need extra calls to EC2. Labels are set only once, so if such a call fails,
//! the Nodes that should get its labels wait. Other Nodes are initialised without them.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use regex::Regex;
use tokio::time::Instant;
use tracing::warn;

use super::{
    super::caller::refusal_code,
    Aws,
    config::Config,
    model::{Topology, Zone},
    numbered,
    session::Session,
};
use crate::provider::{Instance, Lookup};

const MOST_TOPOLOGY_IDS: usize = 100;
const NO_TOPOLOGY_FOR: Duration = Duration::from_secs(24 * 3600);
/// The instance families that are known to have a topology. Other types also get topology labels if
/// EC2 reports any.
const TOPOLOGY_TYPES: &str = "^(p|trn|hpc)[0-9]";

pub(super) fn topology_types(config: &Config) -> Result<Regex> {
    match config.topology_types.as_deref().map(compile) {
        Some(Ok(pattern)) => return Ok(pattern),
        Some(Err(error)) => warn!(%error, "ignoring SupportedTopologyInstanceTypePattern"),
        None => {}
    }
    Ok(Regex::new(TOPOLOGY_TYPES)?)
}

fn compile(pattern: &str) -> Result<Regex> {
    // The length is limited because each Unicode class takes kilobytes of memory before the regex
    // compiler's own size limit applies.
    ensure!(pattern.len() <= 4 << 10, "it is over 4 KiB");
    Ok(Regex::new(pattern)?)
}

impl Aws {
    pub(super) async fn add_zone_ids(&self, session: &Session, answers: &mut [&mut Lookup]) {
        let id_of =
            |instance: &Instance| self.zone_ids.lock().get(instance.zone.as_ref()?).cloned();
        let lacks_id = |instance: &Instance| id_of(instance).is_none();
        if answers.iter().any(|answer| answer.instance().is_ok_and(lacks_id)) {
            match self.all_pages::<Zone>(session, "DescribeAvailabilityZones", Vec::new()).await {
                Ok(zones) => {
                    let ids = zones.into_iter().map(|zone| (zone.zone_name, zone.zone_id));
                    self.zone_ids.lock().extend(ids);
                }
                Err(error) => hold_back(answers, lacks_id, &error),
            }
        }
        for instance in instances(answers) {
            let id = id_of(instance);
            instance.labels.extend(id.map(|id| ("topology.k8s.aws/zone-id".into(), id)));
        }
    }

    pub(super) async fn add_network_nodes(&self, session: &Session, answers: &mut [&mut Lookup]) {
        if self.topology_refused_at.lock().is_some_and(|then| then.elapsed() < NO_TOPOLOGY_FOR) {
            return;
        }
        let has_topology = |instance: &Instance| {
            instance.instance_type.as_ref().is_some_and(|name| self.topology_types.is_match(name))
        };
        // The types that would have to wait are asked about first, since no more calls are made
        // after a failure.
        answers.sort_by_key(|answer| !answer.instance().is_ok_and(has_topology));
        for start in (0..answers.len()).step_by(MOST_TOPOLOGY_IDS) {
            let rest = &mut answers[start..];
            let size = rest.len().min(MOST_TOPOLOGY_IDS);
            let Err(error) = self.describe_topology(session, &mut rest[..size]).await else {
                continue;
            };
            if refusal_code(&error).is_some_and(is_lasting_refusal) {
                warn!(
                    %error,
                    "EC2 refuses DescribeInstanceTopology, so for a day new Nodes get no \
                     network topology labels"
                );
                *self.topology_refused_at.lock() = Some(Instant::now());
            } else {
                warn!(
                    %error,
                    "cannot read the network topology. Nodes whose instance type has a topology \
                     stay tainted for now, and the others get no network topology labels"
                );
                hold_back(rest, has_topology, &error);
            }
            return;
        }
    }

    async fn describe_topology(&self, session: &Session, batch: &mut [&mut Lookup]) -> Result<()> {
        let id_of = |instance: &Instance| {
            instance.provider_id.rsplit('/').next().unwrap_or_default().to_owned()
        };
        let ids: BTreeSet<_> = instances(batch).map(|instance| id_of(instance)).collect();
        // A call without IDs would ask about the whole account.
        if ids.is_empty() {
            return Ok(());
        }
        let parameters = numbered("InstanceId", ids.iter().map(String::as_str));
        let topologies: Vec<Topology> =
            self.all_pages(session, "DescribeInstanceTopology", parameters).await?;
        for instance in instances(batch) {
            let id = id_of(instance);
            let layers = topologies
                .iter()
                .filter(|topology| topology.instance_id == id)
                .flat_map(|topology| &topology.network_node_set.item);
            instance.labels.extend(layers.zip(1..).map(|(node, layer)| {
                (format!("topology.k8s.aws/network-node-layer-{layer}"), node.clone())
            }));
        }
        Ok(())
    }
}

fn instances<'a>(answers: &'a mut [&mut Lookup]) -> impl Iterator<Item = &'a mut Instance> {
    answers.iter_mut().filter_map(|answer| match &mut **answer {
        Lookup::Running(instance) | Lookup::Stopped(instance) => Some(instance),
        _ => None,
    })
}

fn hold_back(
    answers: &mut [&mut Lookup],
    must_wait: impl Fn(&Instance) -> bool,
    error: &anyhow::Error,
) {
    for answer in answers.iter_mut().filter(|answer| answer.instance().is_ok_and(&must_wait)) {
        **answer = Lookup::Error(error.to_string());
    }
}

fn is_lasting_refusal(code: &str) -> bool {
    matches!(
        code,
        "UnsupportedOperation" | "UnauthorizedOperation" | "InvalidAction" | "AccessDenied"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting_types(setting: &str) -> Vec<&'static str> {
        let config = Config::parse(&format!("[Global]\n{setting}")).unwrap();
        let pattern = topology_types(&config).unwrap();
        let types =
            ["p6-b200.48xlarge", "trn1n.32xlarge", "hpc7g.4xlarge", "t3.large", "g6e.xlarge"];
        types.into_iter().filter(|name| pattern.is_match(name)).collect()
    }

    #[test]
    fn upstreams_families_wait_unless_a_valid_pattern_names_others() {
        let usual = ["p6-b200.48xlarge", "trn1n.32xlarge", "hpc7g.4xlarge"];
        assert_eq!(waiting_types(""), usual);
        assert_eq!(waiting_types("SupportedTopologyInstanceTypePattern = ("), usual);
        assert_eq!(
            waiting_types(r#"SupportedTopologyInstanceTypePattern = "^g6e\\.""#),
            ["g6e.xlarge"]
        );
    }
}
