//! Where a tree comes from: Node labels, or the graph of a fabric.

mod builder;
mod file;
mod graph;
mod host_list;
mod host_names;
pub(super) mod ibnetdiscover;
mod label;
mod leaves;
mod lines;
mod port_list;
pub(super) mod slurm;
mod stored;
#[cfg(test)]
mod tests;
mod ufm;
mod ufm_ports;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use shared_informers::{
    Api, Text,
    records::{HyperNode, Node},
};

pub(super) use self::{
    builder::GraphBuilder,
    file::watch_file,
    graph::{Doubt, Graph},
    label::LabelTypes,
    stored::{Snapshot, StoredTree},
    ufm::Ufm,
};

pub(super) const SOURCE_LABEL: &str = "volcano.sh/network-topology-source";
pub(super) const LARGEST_FILE_MIB: u64 = 64;
const MOST_NAMED: usize = 10;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Label,
    Ufm,
    Ibnetdiscover,
    Slurm,
}

impl Source {
    pub(super) const ALL: [Self; 4] = [Self::Label, Self::Ufm, Self::Ibnetdiscover, Self::Slurm];
    pub(super) const FABRICS: [Self; 3] = [Self::Ufm, Self::Ibnetdiscover, Self::Slurm];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Label => "label",
            Self::Ufm => "ufm",
            Self::Ibnetdiscover => "ibnetdiscover",
            Self::Slurm => "slurm",
        }
    }

    /// Returns the name prefix for a fabric's new HyperNodes at a tier.
    fn prefix(self, tier: u64) -> String {
        format!("hypernode-{self}-tier{tier}-")
    }

    /// Whether the source may change or delete a HyperNode.
    pub(super) fn owns(self, hypernode: &HyperNode) -> bool {
        hypernode.labels.has(SOURCE_LABEL, self.name()) && !hypernode.meta.terminating
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A HyperNode that a layout calls for, before it has been given a name.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct Domain {
    pub(super) tier: u64,
    /// `hypernode-<type or source>-tier<N>-`.
    pub(super) prefix: String,
    /// The readable part of the name: a label value or the name of a switch.
    pub(super) hint: Text,
    /// The input to the name's hash. It is unique within the prefix, and stable across restarts.
    pub(super) identity: String,
    /// The Node label that defines it, if one does.
    pub(super) label: Option<(Text, Text)>,
    /// The member Nodes, sorted. Only a leaf has any.
    pub(super) nodes: Vec<Text>,
    /// The member Nodes that are also connected to the switches of another leaf.
    pub(super) ambiguous: Vec<Text>,
    /// The indexes of the child domains, which come earlier in the same tree.
    pub(super) children: Vec<usize>,
}

impl Domain {
    pub(super) fn may_adopt(&self, hypernode: &HyperNode) -> bool {
        match &self.label {
            Some((key, value)) => {
                hypernode.meta.name().starts_with(&self.prefix) && hypernode.labels.has(key, value)
            }
            None => hypernode.tier == self.tier,
        }
    }
}

/// The rules for placing Nodes in a tree. Keeping the layout lets discovery react to Node changes
/// without reading the source again.
#[derive(Debug, PartialEq)]
pub(super) enum Layout {
    Labels(LabelTypes),
    Fabric(Graph),
    /// A snapshot of the stored tree, used when the fabric that produced it is no longer known.
    Stored(Snapshot),
}

impl Layout {
    /// Builds the tree for `nodes`, with children before their parents.
    pub(super) fn tree(&self, source: Source, nodes: &[Arc<Node>]) -> Vec<Domain> {
        match self {
            Self::Labels(types) => types.tree(nodes),
            Self::Fabric(graph) => graph.tree(source, nodes.iter().map(|node| node.meta.name())),
            Self::Stored(snapshot) => snapshot.tree(nodes),
        }
    }
}

/// Names the Nodes whose leaf had to be chosen among several, if there are any.
pub(super) fn ambiguity_remark(tree: &[Domain]) -> Option<String> {
    let names = name_some(tree.iter().flat_map(|domain| &domain.ambiguous))?;
    Some(format!(
        "these Nodes are connected to several leaves, so each joins the leaf to which it has the \
         most links, or on a tie the smallest: {names}"
    ))
}

/// Formats names as `a, b, c and 7 more`, short enough for an Event. Returns `None` for no names.
pub(super) fn name_some<'a>(names: impl Iterator<Item = &'a Text>) -> Option<String> {
    let mut names: Vec<_> = names.map(Text::as_str).collect();
    names.sort_unstable();
    let (named, others) = names.split_at(names.len().min(MOST_NAMED));
    match (named.join(", "), others.len()) {
        _ if names.is_empty() => None,
        (named, 0) => Some(named),
        (named, others) => Some(format!("{named} and {others} more")),
    }
}

/// Appends the detected file format to an error.
fn taken_for(format: &str, graph: Result<Graph>) -> Result<Graph> {
    graph.map_err(|error| anyhow!("{error:#} (the file was parsed as {format})"))
}

/// Where a graph is read from.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fabric {
    Ufm(Ufm),
    Ibnetdiscover(PathBuf),
    Slurm(PathBuf, slurm::Options),
}

impl Fabric {
    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::Ufm(_) => None,
            Self::Ibnetdiscover(path) | Self::Slurm(path, _) => Some(path),
        }
    }

    pub(super) async fn read(&self, api: &Api) -> Result<Graph> {
        let read = async {
            match self {
                Self::Ufm(ufm) => ufm.read(api).await,
                Self::Ibnetdiscover(path) => file::read(path, ibnetdiscover::parse).await,
                Self::Slurm(path, options) => {
                    let options = options.clone();
                    file::read(path, move |bytes, graph| slurm::parse(bytes, &options, graph)).await
                }
            }
        };
        tokio::time::timeout(READ_TIMEOUT, read)
            .await
            .map_err(|_| anyhow!("no answer within 30 s"))?
    }
}
