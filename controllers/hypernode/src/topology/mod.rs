//! The `topology` command: shows a cluster's tree, or previews the one that a file describes.

mod export;
mod outline;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use controllers_framework::input::{names::is_dns_subdomain, read_text};
use serde_json::json;
use shared_informers::{
    Api, Scope,
    records::{HYPER_NODES, HyperNode, NODES, Node},
};

use super::{
    discovery::naming,
    hierarchy::Hierarchy,
    matching::Patterns,
    partial,
    sources::{
        LARGEST_FILE_MIB, Layout, Source, ambiguity_remark, ibnetdiscover, name_some, slurm,
    },
};

/// Print the cluster's HyperNode tree, or preview the one that a file describes
#[derive(clap::Args)]
#[group(id = "topology")]
pub struct Flags {
    /// How to print the tree
    #[arg(long, value_enum, default_value = "tree")]
    format: Format,

    /// Leave the tiers below this one out of a tree
    #[arg(long, value_name = "N", default_value = "0")]
    lowest_tier: u64,

    /// Preview Slurm's topology.conf or the output of ibnetdiscover, with no cluster
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,

    /// The file's hosts that are Nodes [default: all]
    #[arg(long, value_name = "REGEX", requires = "from_file", value_parser = Patterns::single)]
    nodes: Option<Patterns>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For people
    Tree,
    /// For Graphviz
    Dot,
    /// For kubectl apply
    Yaml,
}

type Objects = (Vec<HyperNode>, Vec<Arc<Node>>);

/// Returns the text to print. `connect` is called only if a cluster is needed.
pub async fn run(flags: Flags, connect: impl FnOnce() -> Result<Api>) -> Result<String> {
    let ((hypernodes, nodes), remark) = match &flags.from_file {
        Some(path) => preview(path, flags.nodes.as_ref())?,
        None => list(&connect()?).await?,
    };
    let hierarchy = Hierarchy::new(hypernodes.into_iter().map(Arc::new).collect(), &nodes);
    let (text, comment) = match flags.format {
        Format::Tree => (outline::draw(&hierarchy, &nodes, flags.lowest_tier), ""),
        Format::Dot => (export::dot(&hierarchy), "// "),
        Format::Yaml => (export::yaml(&hierarchy)?, "# "),
    };
    Ok(text + &remark.map(|remark| format!("{comment}Note: {remark}\n")).unwrap_or_default())
}

/// The cluster's objects, and any remark about them.
async fn list(api: &Api) -> Result<(Objects, Option<String>)> {
    let listed = match partial::list(api).await {
        Err(error) if error.code() == Some(404) => {
            bail!("the HyperNode CRD is not installed in this cluster")
        }
        listed => listed.context("cannot list the HyperNodes")?,
    };
    let nodes = api.list_live(NODES, &Scope::All, "").await.context("cannot list the Nodes")?;
    let flawed = listed.iter().filter(|read| read.is_partial);
    let remark = name_some(flawed.map(|read| read.hypernode.meta.name()))
        .map(|names| format!("these HyperNodes cannot be decoded, and are shown in part: {names}"));
    let hypernodes = listed.into_iter().map(|read| read.hypernode).collect();
    Ok(((hypernodes, nodes.into_iter().map(Arc::new).collect()), remark))
}

/// The objects that a file would lead to, and any remark about them.
fn preview(path: &Path, pattern: Option<&Patterns>) -> Result<(Objects, Option<String>)> {
    let text = read_text(path, LARGEST_FILE_MIB)?;
    let (source, graph) = if ibnetdiscover::recognizes(&text) {
        (Source::Ibnetdiscover, ibnetdiscover::parse(&text))
    } else {
        (Source::Slurm, slurm::parse(&text))
    };
    let graph = graph
        .with_context(|| format!("cannot read {} in the format of {source}", path.display()))?;

    let mut matches = pattern.map(Patterns::matcher);
    let mut is_node = |host: &str| {
        matches.as_mut().is_none_or(|matches| {
            matches(host) == Some(true) || matches(&host.to_ascii_lowercase()) == Some(true)
        })
    };
    let names = graph.hosts().filter(|host| is_node(host)).map(|host| host.to_ascii_lowercase());
    let names: BTreeSet<_> = names.filter(|name| is_dns_subdomain(name)).collect();
    ensure!(!names.is_empty(), "no host in {} matches --nodes and could be a Node", path.display());

    let nodes = names
        .iter()
        .map(|name| NODES.decode(json!({"metadata": {"name": name}}).to_string().as_bytes()));
    let nodes: Vec<_> = nodes.map(|node| node.map(Arc::new)).collect::<Result<_, _>>()?;
    let tree = Layout::Fabric(graph).tree(source, &nodes);
    let wanted = naming::name(source, &tree, &[]);
    let hypernodes = wanted
        .iter()
        .map(|wanted| HYPER_NODES.decode(wanted.to_json(source).to_string().as_bytes()));
    Ok(((hypernodes.collect::<Result<_, _>>()?, nodes), ambiguity_remark(&tree)))
}
