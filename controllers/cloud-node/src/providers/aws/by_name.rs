//! Finds instances by their private DNS names. Different VPCs can use the same names, so tags
//! decide which instances may belong to this cluster.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use shared_informers::{
    Api, Scope, Store,
    records::{Node, Readiness},
};
use tokio::time::Instant;
use tracing::warn;

use super::{
    Aws, BY_ID, BY_NAME, MOST_FILTER_VALUES, identify, model::Ec2Instance, session::Session,
};
use crate::{
    kinds::NODES,
    names,
    provider::{Lookup, Purpose, Query},
};

/// Where the other Nodes are read from.
pub(super) enum NodeSource {
    Store(Store<Node>),
    Live(Api),
}

const INFERENCE_LASTS: Duration = Duration::from_secs(60);

/// What is known of this cluster's tag.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cluster {
    Configured(String),
    /// The cluster IDs that are most common in the tags of the other Nodes' instances. The set is
    /// empty if those instances have no cluster tag.
    Inferred(BTreeSet<String>),
    /// There is no other Node to infer the cluster from.
    Unknown,
}

impl Cluster {
    fn infer<'a>(others: impl IntoIterator<Item = &'a Ec2Instance>) -> Self {
        let others = Vec::from_iter(others);
        let mut counts = HashMap::<_, usize>::new();
        others
            .iter()
            .flat_map(|instance| instance.clusters())
            .for_each(|id| *counts.entry(id).or_default() += 1);
        let most = counts.values().max().copied();
        let ids = counts.into_iter().filter(|(_, count)| Some(*count) == most);
        if others.is_empty() {
            Self::Unknown
        } else {
            Self::Inferred(ids.map(|it| it.0.into()).collect())
        }
    }

    /// Returns the reason why an instance does not belong to this cluster, or `None` if it may.
    fn objection(&self, instance: &Ec2Instance) -> Option<String> {
        let (id, tags) = (&instance.instance_id, instance.clusters());
        match self {
            Self::Configured(own) if !tags.contains(own.as_str()) => Some(format!(
                "the instance {id} has the Node's name, but not the tag kubernetes.io/cluster/{own}"
            )),
            Self::Inferred(own)
                if own.is_empty() || !own.iter().all(|own| tags.contains(own.as_str())) =>
            {
                Some(format!(
                    "the instance {id} has the Node's name, but is tagged for the cluster {}, and \
                     the other Nodes for {}. If the instance belongs to this cluster, set \
                     KubernetesClusterID in --cloud-config",
                    tags.first()?,
                    own.iter()
                        .cloned()
                        .reduce(|all, id| all + " and " + &id)
                        .unwrap_or("none".into()),
                ))
            }
            _ => None,
        }
    }
}

/// The instances that are not terminated, and that have some Nodes' names or similar ones.
struct Found {
    exact: Vec<Ec2Instance>,
    similar: Vec<Ec2Instance>,
}

impl Found {
    fn candidates(&self, name: &str) -> Vec<&Ec2Instance> {
        let exact = Vec::from_iter(self.exact.iter().filter(|it| it.private_dns_name == name));
        let is_similar = |it: &&Ec2Instance| names::are_similar_on_aws(name, &it.private_dns_name);
        if exact.is_empty() { self.similar.iter().filter(is_similar).collect() } else { exact }
    }

    fn has_tags(&self) -> bool {
        self.exact.iter().chain(&self.similar).any(|instance| !instance.clusters().is_empty())
    }
}

impl Aws {
    pub(super) async fn by_name<'a>(
        &self,
        session: &Session,
        wanted: &[&'a str],
        purpose: Purpose,
    ) -> Result<HashMap<&'a str, Lookup>> {
        let found = self.search(session, wanted, purpose).await?;
        let cluster = self.cluster(session, found.has_tags()).await?;
        let answer = |name: &str| {
            let mut candidates = found.candidates(name);
            let objection = candidates.iter().find_map(|it| cluster.objection(it));
            candidates.retain(|it| cluster.objection(it).is_none());
            let lookup = |it: &&Ec2Instance| self.lookup(it, &session.region);
            match candidates[..] {
                [] => objection.map_or(Lookup::NotFound, Lookup::Unmatched),
                [one] if one.private_dns_name == name => lookup(&one),
                [one] => {
                    names::only(&[(&one.private_dns_name, one)], lookup).unwrap_or(Lookup::NotFound)
                }
                [one, other, ..] => Lookup::Unmatched(format!(
                    "both {} and {} have this name",
                    one.instance_id, other.instance_id
                )),
            }
        };
        Ok(wanted.iter().map(|name| (*name, answer(name))).collect())
    }

    async fn search(&self, session: &Session, wanted: &[&str], purpose: Purpose) -> Result<Found> {
        let mut exact = self.describe(session, BY_NAME, wanted).await?;
        exact.retain(|instance| !instance.is_terminated());
        // An EC2 name always has a domain, so only a Node name that lacks a domain or starts with
        // `ip-` can be similar to it.
        let is_loose = |name: &&&str| {
            purpose == Purpose::Initialize
                && (name.starts_with("ip-") || !name.contains('.'))
                && !exact.iter().any(|instance| instance.private_dns_name == **name)
        };
        let pattern = |name: &&str| format!("{}.*", names::first_label(name));
        let patterns = BTreeSet::from_iter(wanted.iter().filter(is_loose).map(pattern));
        let patterns = Vec::from_iter(patterns.iter().map(String::as_str));
        let mut similar = self.describe(session, BY_NAME, &patterns).await?;
        similar.retain(|instance| !instance.is_terminated());
        Ok(Found { exact, similar })
    }

    /// Returns what is known about this cluster's tag. Inferring the tag takes a call, which is
    /// skipped unless some candidate instance has a cluster tag (`has_tags`).
    async fn cluster(&self, session: &Session, has_tags: bool) -> Result<Cluster> {
        if let Some(id) = &self.config.cluster_id {
            return Ok(Cluster::Configured(id.clone()));
        }
        self.warning_of_no_cluster_id.call_once(|| {
            warn!(
                "finding Nodes by name without a cluster ID. Another VPC may have the same names, so \
                 set KubernetesClusterID in --cloud-config"
            );
        });
        let known = self.inferred.lock().clone();
        if let Some((_, cluster)) = known.filter(|(at, _)| at.elapsed() < INFERENCE_LASTS) {
            return Ok(cluster);
        }
        let mut nodes = match self.nodes.get().filter(|_| has_tags) {
            Some(NodeSource::Store(store)) => store.all(),
            Some(NodeSource::Live(api)) => {
                api.list_live(NODES, &Scope::All, "").await?.into_iter().map(Arc::new).collect()
            }
            None => Vec::new(),
        };
        nodes.sort_by_key(|node| node.readiness != Readiness::Ready);
        let queries = Vec::from_iter(nodes.iter().map(|node| Query::from(&**node)));
        let wanted = |filter| {
            let all = queries.iter().filter_map(|query| identify(query, &session.region).ok());
            Vec::from_iter(all.filter(|it| it.0 == filter).map(|it| it.1).take(MOST_FILTER_VALUES))
        };
        let cluster = Cluster::infer(&self.describe(session, BY_ID, &wanted(BY_ID)).await?);
        if cluster != Cluster::Unknown {
            *self.inferred.lock() = Some((Instant::now(), cluster.clone()));
            return Ok(cluster);
        }
        // No Node was found by ID, as in a new cluster. So the tag is inferred from all the Nodes
        // that are found by name, including those in other batches.
        let names = wanted(BY_NAME);
        let found = self.search(session, &names, Purpose::Initialize).await?;
        let candidates = names.iter().map(|name| found.candidates(name));
        Ok(Cluster::infer(candidates.filter(|it| it.len() == 1).flatten()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tagged(clusters: &str) -> Ec2Instance {
        let tag = |id| format!("<item><key>kubernetes.io/cluster/{id}</key></item>");
        let tags = String::from_iter(clusters.chars().map(tag));
        quick_xml::de::from_str(&format!("<item><tagSet>{tags}</tagSet></item>")).unwrap()
    }

    #[test]
    fn an_instance_must_share_the_usual_tag_of_the_other_nodes_or_have_none() {
        for (others, expected) in [
            (&["a", "ab", "", "c"][..], [true, true, false, true]),
            (&["a", "c"], [true, false, false, true]),
            (&["", ""], [true, false, false, false]),
            (&[], [true, true, true, true]),
        ] {
            let cluster = Cluster::infer(&Vec::from_iter(others.iter().map(|ids| tagged(ids))));
            let is_taken =
                ["", "a", "c", "ac"].map(|ids| cluster.objection(&tagged(ids)).is_none());
            assert_eq!(is_taken, expected, "{others:?}");
        }
    }
}
