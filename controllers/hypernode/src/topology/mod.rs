//! The `topology` command: shows a cluster's tree, or previews the one that a file describes.

mod export;
mod json;
mod outline;
mod supply;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use controllers_framework::{
    CheckFailed,
    input::{names::is_dns_subdomain, read_bytes},
};
use shared_informers::{
    Api, Text,
    records::{HyperNode, Node},
};

use self::supply::Supply;
use super::{
    capacity::{Capacity, placed_pods},
    discovery::naming,
    hierarchy::Hierarchy,
    matching::Patterns,
    partial,
    sources::{
        GraphBuilder, LARGEST_FILE_MIB, Source, ambiguity_remark, ibnetdiscover, name_some, slurm,
    },
};
use crate::kinds::NODES;

/// A preview may have more HyperNodes than switches, because a leaf that is cabled directly to a
/// high-level switch gets a HyperNode at every tier in between.
const MOST_PREVIEWED_HYPERNODES: usize = 60_000;

/// Print the cluster's HyperNode tree, or preview the one that a file describes
#[derive(clap::Args)]
#[group(id = "topology")]
pub struct Flags {
    /// How to print the tree
    #[arg(long, short = 'o', visible_alias = "output", value_enum, default_value = "tree")]
    format: Format,

    /// Show how much of an extended resource each HyperNode has, in total and free [default
    /// resource: nvidia.com/gpu]
    #[arg(
        long,
        value_name = "RESOURCE",
        num_args = 0..=1,
        default_missing_value = "nvidia.com/gpu",
        value_parser = supply::extended_resource
    )]
    capacity: Option<String>,

    /// Print the tree, then exit with 1 if any HyperNode is invalid
    #[arg(long)]
    fail_on_invalid: bool,

    /// Hide the tiers below N in the tree format
    #[arg(long, value_name = "N", default_value = "0")]
    lowest_tier: u64,

    /// Preview the tree of a Slurm or ibnetdiscover file, without connecting to a cluster
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,

    /// Treat only the hosts that match this pattern as Nodes [default: all hosts]
    #[arg(long, value_name = "REGEX", requires = "from_file", value_parser = Patterns::single)]
    nodes: Option<Patterns>,

    /// Which topology of a topology.yaml to preview [default: the cluster's default]
    #[arg(long = "topology", value_name = "NAME", requires = "from_file")]
    topology_name: Option<String>,

    /// Add a tier above Slurm's blocks for each size in BlockSizes after the first
    #[arg(long, requires = "from_file")]
    block_tiers: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// An indented table
    Tree,
    /// A graph for Graphviz
    Dot,
    /// Manifests for kubectl apply
    Yaml,
    /// JSON for scripts
    Json,
}

type Objects = (Vec<HyperNode>, Vec<Arc<Node>>);

/// The data to print, independent of the output format.
struct View {
    hierarchy: Hierarchy,
    nodes: Vec<Arc<Node>>,
    supply: Option<Supply>,
    /// The HyperNodes that could be read only in part.
    undecodable: Vec<Text>,
}

impl View {
    fn new((hypernodes, nodes): Objects) -> Self {
        let hierarchy = Hierarchy::new(hypernodes.into_iter().map(Arc::new).collect(), &nodes);
        Self { hierarchy, nodes, supply: None, undecodable: Vec::new() }
    }

    fn invalid(&self) -> impl Iterator<Item = &Text> {
        let names = self.hierarchy.0.iter().map(|it| (it.record.meta.name(), &it.problems));
        let invalid =
            names.filter(|(name, all)| !all.is_empty() || self.undecodable.contains(name));
        invalid.map(|(name, _)| name)
    }
}

/// Runs the `topology` command, and returns the text to print.
///
/// `connect` is called only if a cluster is needed, that is, without `--from-file`.
///
/// # Errors
///
/// Fails if the flags conflict, or if the file or the cluster cannot be read. With
/// `--fail-on-invalid`, an invalid HyperNode causes a [`CheckFailed`] error that contains the
/// output.
pub async fn run(flags: Flags, connect: impl FnOnce() -> Result<Api>) -> Result<String> {
    if flags.capacity.is_some() {
        ensure!(
            flags.from_file.is_none(),
            "--capacity needs a cluster's Nodes and pods, so it cannot be used with --from-file"
        );
        ensure!(
            matches!(flags.format, Format::Tree | Format::Json),
            "--capacity is shown only in the formats tree and json"
        );
    }
    let options = slurm::Options { topology: flags.topology_name, block_tiers: flags.block_tiers };
    let (view, notes) = match &flags.from_file {
        Some(path) => {
            let (objects, remark) = preview(path, &options, flags.nodes.as_ref(), flags.format)?;
            (View::new(objects), Vec::from_iter(remark))
        }
        None => list(&connect()?, flags.capacity.as_deref()).await?,
    };
    let View { hierarchy, nodes, supply, .. } = &view;
    let with_notes = |text: String, comment: &str| {
        notes.iter().fold(text, |text, note| text + &format!("{comment}Note: {note}\n"))
    };
    let output = match flags.format {
        Format::Tree => {
            with_notes(outline::draw(hierarchy, nodes, supply.as_ref(), flags.lowest_tier), "")
        }
        Format::Dot => with_notes(export::dot(hierarchy), "// "),
        Format::Yaml => with_notes(export::yaml(hierarchy)?, "# "),
        Format::Json => json::json(&view, &notes)?,
    };
    match name_some(view.invalid()).filter(|_| flags.fail_on_invalid) {
        Some(names) => {
            Err(CheckFailed { output, message: format!("these HyperNodes are invalid: {names}") }
                .into())
        }
        None => Ok(output),
    }
}

/// Reads the cluster's tree, and the capacity for `resource` if given. Also returns notes to print.
async fn list(api: &Api, resource: Option<&str>) -> Result<(View, Vec<String>)> {
    let listed = match partial::list(api).await {
        Err(error) if error.code() == Some(404) => {
            bail!("the HyperNode CRD is not installed in this cluster")
        }
        listed => listed.context("cannot list the HyperNodes")?,
    };
    let flawed = listed.iter().filter(|read| read.is_partial);
    let undecodable = Vec::from_iter(flawed.map(|read| read.hypernode.meta.name().clone()));
    let mut notes = Vec::from_iter(name_some(undecodable.iter()).map(|names| {
        format!("these HyperNodes cannot be decoded, and are shown in part: {names}")
    }));
    let hypernodes = listed.into_iter().map(|read| read.hypernode).collect();
    let capacity = Capacity::of_all_nodes(api).await?;
    let mut view = View { undecodable, ..View::new((hypernodes, capacity.nodes.clone())) };
    if let Some(resource) = resource {
        let pods = if capacity.knows(resource) {
            placed_pods(api).await?
        } else {
            notes.push(format!("no Node has {resource}. Choose another with --capacity=RESOURCE"));
            Vec::new()
        };
        view.supply = Some(Supply::new(resource, &view.hierarchy, &capacity, &pods));
    }
    Ok((view, notes))
}

/// Returns the HyperNodes and Nodes that a file would produce, and any note to print.
fn preview(
    path: &Path,
    options: &slurm::Options,
    pattern: Option<&Patterns>,
    format: Format,
) -> Result<(Objects, Option<String>)> {
    let bytes = read_bytes(path, LARGEST_FILE_MIB)?;
    let is_ibnetdiscover = ibnetdiscover::recognizes(&bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        !is_ibnetdiscover || *options == slurm::Options::default(),
        "--topology and --block-tiers are for Slurm, and {} is the output of ibnetdiscover",
        path.display()
    );
    let builder = GraphBuilder::keeping_host_names();
    let (source, graph) = if is_ibnetdiscover {
        (Source::Ibnetdiscover, ibnetdiscover::parse(&mut &*bytes, builder))
    } else {
        (Source::Slurm, slurm::parse(&mut &*bytes, options, builder))
    };
    drop(bytes);
    let mut graph = graph
        .with_context(|| format!("cannot read {} in the format of {source}", path.display()))?;

    let names = node_names(std::mem::take(&mut graph.host_names), pattern)?;
    ensure!(!names.is_empty(), "no host in {} matches --nodes and could be a Node", path.display());
    let tree = graph.tree_up_to(MOST_PREVIEWED_HYPERNODES, source, names.iter());
    ensure!(
        tree.len() <= MOST_PREVIEWED_HYPERNODES,
        "{} gives over 60,000 HyperNodes. Preview a part of it with --nodes",
        path.display()
    );
    let doubt = graph.doubt.map(|doubt| {
        let (sign, remedy) = doubt.sign_and_remedy();
        format!("the file may be cut off, since {sign}. If it is complete, {remedy}")
    });
    let remark =
        ambiguity_remark(&tree).into_iter().chain(doubt).reduce(|all, it| all + ". Also, " + &it);
    let wanted = naming::name(source, &tree, &[]);
    drop((graph, tree));
    let hypernodes = wanted.into_iter().map(|wanted| wanted.into_record(source));
    let hypernodes = hypernodes.collect::<Result<_, _>>()?;

    let node = |name| {
        let mut node = NODES.decode(br#"{"metadata": {"name": "unnamed"}}"#)?;
        // Share the name with the HyperNodes, since a file's names may take 50 MB.
        node.meta.key.name = name;
        anyhow::Ok(Arc::new(node))
    };
    let nodes = match format {
        // YAML output does not need the Nodes, and its text takes a lot of memory already.
        Format::Yaml => Vec::new(),
        _ => names.into_iter().map(node).collect::<Result<_>>()?,
    };
    Ok(((hypernodes, nodes), remark))
}

/// Returns the lower-cased names of the hosts that match `pattern` and are valid Node names.
fn node_names(hosts: Vec<Text>, pattern: Option<&Patterns>) -> Result<BTreeSet<Text>> {
    let (mut matches, mut names) = (pattern.map(Patterns::matcher), BTreeSet::new());
    for host in hosts {
        let name = host.to_ascii_lowercase();
        let mut is_node = |name: &str| {
            let found = matches.as_mut().map_or(Some(true), |matches| matches(name));
            found.context("--nodes takes too much work to match")
        };
        if is_dns_subdomain(&name) && (is_node(&host)? || is_node(&name)?) {
            names.insert(if name == *host { host } else { name.into() });
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_file_whose_tree_is_huge_is_refused_unless_a_part_is_asked_for() {
        let leaves = (0..4100).map(|n| format!("SwitchName=l{n} Nodes=n{n}\n"));
        let chain = (1..15).map(|n| format!("SwitchName=c{n} Switches=c{}\n", n - 1));
        let ends = "SwitchName=c0 Nodes=m\nSwitchName=top Switches=c14,l[0-4099]\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, String::from_iter(leaves.chain(chain)) + ends).unwrap();
        let error = preview(file.path(), &Default::default(), None, Format::Tree)
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains("over 60,000 HyperNodes"), "{error}");

        let part = Patterns::single("^(m|n1)$").unwrap();
        for (format, node_count) in [(Format::Tree, 2), (Format::Yaml, 0)] {
            let ((hypernodes, nodes), _) =
                preview(file.path(), &Default::default(), Some(&part), format).unwrap();
            assert_eq!((hypernodes.len(), nodes.len()), (31, node_count));
        }
    }
}
