//! Where a tree comes from: Node labels, or the graph of a fabric.

mod graph;
mod host_list;
mod host_names;
pub(super) mod ibnetdiscover;
mod label;
pub(super) mod slurm;
#[cfg(test)]
mod tests;
mod ufm;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use shared_informers::{
    Api, Text,
    records::{HyperNode, Node},
};

pub(super) use self::{graph::Graph, label::LabelTypes, ufm::Ufm};
use crate::input::read_text;

pub(super) const SOURCE_LABEL: &str = "volcano.sh/network-topology-source";
pub(super) const LARGEST_FILE_MIB: u64 = 64;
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

/// A HyperNode that has no name yet.
#[derive(Debug, Hash)]
pub(super) struct Domain {
    pub(super) tier: u64,
    /// `hypernode-<type or source>-tier<N>-`.
    pub(super) prefix: String,
    /// What people would call it.
    pub(super) hint: Text,
    /// Unique under its prefix, and the same on every run.
    pub(super) identity: String,
    /// The Node label that defines it, if one does.
    pub(super) label: Option<(Text, Text)>,
    /// Sorted. Only a leaf has any.
    pub(super) nodes: Vec<Text>,
    /// Positions of earlier domains of the same tree.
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

/// All that is needed to place Nodes in a tree, so that they are followed without a new read.
#[derive(Debug, PartialEq)]
pub(super) enum Layout {
    Labels(LabelTypes),
    Fabric(Graph),
}

impl Layout {
    /// Children come before their parents.
    pub(super) fn tree(&self, source: Source, nodes: &[Arc<Node>]) -> Vec<Domain> {
        match self {
            Self::Labels(types) => types.tree(nodes),
            Self::Fabric(graph) => graph.tree(source, nodes.iter().map(|node| node.meta.name())),
        }
    }
}

/// Where a graph is read from.
#[derive(Debug, PartialEq)]
pub(super) enum Fabric {
    Ufm(Ufm),
    Ibnetdiscover(PathBuf),
    Slurm(PathBuf),
}

impl Fabric {
    pub(super) async fn read(&self, api: &Api) -> Result<Graph> {
        let read = async {
            match self {
                Self::Ufm(ufm) => ufm.read(api).await,
                Self::Ibnetdiscover(path) => read_file(path, ibnetdiscover::parse).await,
                Self::Slurm(path) => read_file(path, slurm::parse).await,
            }
        };
        tokio::time::timeout(READ_TIMEOUT, read)
            .await
            .map_err(|_| anyhow!("no answer within 30 s"))?
    }
}

async fn read_file(path: &Path, parse: fn(&str) -> Result<Graph>) -> Result<Graph> {
    let path = path.to_owned();
    let read = move || {
        // Opening a pipe could block its thread for ever.
        ensure!(path.is_file(), "there is no file at {}", path.display());
        parse(&read_text(&path, LARGEST_FILE_MIB)?).with_context(|| path.display().to_string())
    };
    tokio::task::spawn_blocking(read).await?
}
