//! Parses `topology.yaml`, and the output of `scontrol show topoconf`. The latter also lists every
//! unused key, with an empty value.

use anyhow::{Context, Result, bail, ensure};
use controllers_framework::input::parse_yaml_up_to;
use serde::{
    Deserialize, Deserializer,
    de::{Error as _, IgnoredAny},
};
use serde_saphyr::Spanned;

use super::{
    super::{Graph, graph::Doubt, lines::Line},
    Options,
    units::{Kind, Unit, Units, listed},
};

/// The size limit. It is lower than for the other formats, because YAML is held in memory whole.
const LARGEST_TEXT: usize = 4 << 20;
const MOST_VALUES: usize = 400_000;
const MOST_NAMED: usize = 10;

#[derive(Default)]
pub(super) struct Document {
    text: String,
    /// Whether the last line with content is `...`, which marks the end of a YAML document.
    is_closed: bool,
    lacks_line_break: bool,
}

/// A value and its line. The column is left out, because it varies with the tab width.
#[derive(Deserialize, PartialEq)]
#[serde(from = "Spanned<T>")]
struct At<T>(usize, T);

impl<T> From<Spanned<T>> for At<T> {
    fn from(spanned: Spanned<T>) -> Self {
        Self(spanned.referenced.line() as usize, spanned.value)
    }
}

type List<T> = Option<Vec<At<T>>>;

/// Rejects a `nodes` or `children` key that is indented too little to belong to a unit. Ignoring
/// the key would leave the preceding unit empty.
#[derive(Default, PartialEq)]
struct Misplaced;

impl<'de> Deserialize<'de> for Misplaced {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(D::Error::custom("nodes and children must be indented like the name of their entry"))
    }
}

/// One topology of the file. Unknown keys are allowed, because Slurm keeps adding options here.
#[derive(Deserialize, PartialEq)]
#[serde(expecting = "a topology")]
struct Topology {
    topology: String,
    cluster_default: Option<bool>,
    tree: Option<Tree>,
    block: Option<Blocks>,
    ring: Option<Rings>,
    torus3d: Option<Toruses>,
    flat: Option<IgnoredAny>,
    #[serde(default, alias = "children")]
    nodes: Misplaced,
}

#[derive(Deserialize, PartialEq)]
struct Tree {
    switches: List<Switch>,
    #[serde(default, alias = "children")]
    nodes: Misplaced,
}

#[derive(Deserialize, PartialEq)]
struct Blocks {
    block_sizes: Option<Vec<u64>>,
    blocks: List<Block>,
    #[serde(default, alias = "children")]
    nodes: Misplaced,
}

#[derive(Deserialize, PartialEq)]
struct Rings {
    rings: List<Ring>,
    #[serde(default, alias = "children")]
    nodes: Misplaced,
}

#[derive(Deserialize, PartialEq)]
struct Toruses {
    toruses: List<Torus>,
    #[serde(default, alias = "children")]
    nodes: Misplaced,
}

// The types below reject unknown keys. Otherwise a misspelt `nodes` would look like an empty unit.

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Switch {
    switch: String,
    nodes: Option<String>,
    children: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Block {
    block: String,
    nodes: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Ring {
    ring: String,
    nodes: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Torus {
    name: String,
    nodes: Option<String>,
    regions: Option<Vec<Region>>,
    dims: Option<IgnoredAny>,
    placements: Option<IgnoredAny>,
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Region {
    nodes: Option<String>,
    anchor: Option<IgnoredAny>,
    dims: Option<IgnoredAny>,
}

impl Document {
    pub(super) fn add(&mut self, line: &Line<'_>) -> Result<()> {
        ensure!(
            !self.text.is_empty() || line.content().starts_with(['-', '%', '[']),
            "line {}: expected a list, whose entries start with \"- topology:\"",
            line.number
        );
        // Pad for the comment lines before the document, so that errors have correct line numbers.
        let skipped = if self.text.is_empty() { line.number - 1 } else { 0 };
        ensure!(self.text.len() + skipped + line.text.len() <= LARGEST_TEXT, "it is over 4 MiB");
        self.text.extend(std::iter::repeat_n("\n", skipped).chain([line.text, "\n"]));
        if !line.content().is_empty() {
            (self.is_closed, self.lacks_line_break) =
                (line.content() == "...", !line.is_terminated);
        }
        Ok(())
    }

    pub(super) fn finish(self, mut units: Units, options: &Options) -> Result<Graph> {
        let all: List<Topology> = parse_yaml_up_to(&self.text, MOST_VALUES)?;
        let mut all = all.unwrap_or_default();
        let chosen = choose(&all, options.topology.as_deref())?;
        let (others, is_last) = (names_with_units(&all), chosen + 1 == all.len());
        let At(line, mut topology) = all.swap_remove(chosen);
        let name = format!("line {line}: the topology {:?}", format!("{:.64}", topology.topology));
        match (topology.types(), &topology.flat) {
            (1, _) => {}
            (0, Some(_)) => bail!("{name} is flat or empty, so it gives no tree{others}"),
            (0, None) => bail!("{name} has no switches, blocks, rings or toruses{others}"),
            _ => bail!("{name} has more than one of tree, block, ring and torus3d"),
        }

        let sizes = topology.block.as_mut().and_then(|block| block.block_sizes.take());
        let is_guess = options.topology.is_none() && topology.cluster_default != Some(true);
        let ends_empty = topology.add_to(&mut units)?;
        let sizes = options.block_tiers.then(|| sizes.unwrap_or_default());
        let doubts = [
            (is_guess, Doubt::NoDefault),
            (self.lacks_line_break, Doubt::NoLastLineBreak),
            // `scontrol` starts its output with this directive, and always ends it with `...`.
            (self.text.trim_start().starts_with("%YAML"), Doubt::NoDocumentEnd),
            (ends_empty, Doubt::EmptyLastEntry),
        ];
        let doubt = doubts.into_iter().find(|(applies, _)| *applies && is_last && !self.is_closed);
        Ok(Graph { doubt: doubt.map(|(_, doubt)| doubt), ..units.finish(sizes.as_deref())? })
    }
}

/// Returns the index of the topology called `name`. Without a name, returns the index of the
/// cluster's default topology, or of the only one.
fn choose(all: &[At<Topology>], name: Option<&str>) -> Result<usize> {
    let Some(name) = name else {
        ensure!(!all.is_empty(), "it has no topology");
        let default = all.iter().position(|At(_, one)| one.cluster_default == Some(true));
        return default.or((all.len() == 1).then_some(0)).with_context(|| {
            format!("none of its topologies has cluster_default: true{}", names_with_units(all))
        });
    };
    let mut named = all.iter().enumerate().filter(|(_, At(_, one))| one.topology == name);
    match (named.next(), named.next()) {
        (Some((at, _)), None) => Ok(at),
        (Some((_, At(first, _))), Some((_, At(line, _)))) => {
            bail!("line {line}: its name is defined at line {first} already")
        }
        (None, _) => bail!("it has no topology {name:?}{}", names_with_units(all)),
    }
}

/// Returns a sentence that lists the usable topologies, to append to an error. It is empty if there
/// are none.
fn names_with_units(all: &[At<Topology>]) -> String {
    let usable = all.iter().filter(|At(_, one)| one.types() > 0).take(MOST_NAMED);
    let names = Vec::from_iter(usable.map(|At(_, one)| format!("{:.64}", one.topology)));
    if names.is_empty() {
        return String::new();
    }
    format!(". Set the option topology to one of {names:?}")
}

impl Topology {
    /// Returns how many of `tree`, `block`, `ring` and `torus3d` define at least one unit.
    fn types(&self) -> usize {
        let lengths = [
            self.tree.as_ref().and_then(|it| it.switches.as_ref()).map(Vec::len),
            self.block.as_ref().and_then(|it| it.blocks.as_ref()).map(Vec::len),
            self.ring.as_ref().and_then(|it| it.rings.as_ref()).map(Vec::len),
            self.torus3d.as_ref().and_then(|it| it.toruses.as_ref()).map(Vec::len),
        ];
        lengths.into_iter().filter(|length| *length > Some(0)).count()
    }

    /// Adds this topology's units, and returns whether the last one is empty.
    fn add_to(self, units: &mut Units) -> Result<bool> {
        let mut is_empty = false;
        let mut add =
            |kind, line, name: String, nodes: Option<String>, children: Option<String>| {
                let (nodes, children) = (listed(nodes.as_deref()), listed(children.as_deref()));
                is_empty = nodes.or(children).is_none();
                let unit = Unit { kind, name: &name, nodes, children, line };
                units.add(&unit, None).with_context(|| format!("line {line}"))
            };
        for At(line, it) in self.tree.and_then(|it| it.switches).unwrap_or_default() {
            add(Kind::Switch, line, it.switch, it.nodes, it.children)?;
        }
        for At(line, it) in self.block.and_then(|it| it.blocks).unwrap_or_default() {
            add(Kind::Block, line, it.block, it.nodes, None)?;
        }
        for At(line, it) in self.ring.and_then(|it| it.rings).unwrap_or_default() {
            add(Kind::Ring, line, it.ring, it.nodes, None)?;
        }
        for At(line, it) in self.torus3d.and_then(|it| it.toruses).unwrap_or_default() {
            let regions = it.regions.iter().flatten().map(|region| &region.nodes);
            let lists = regions.chain([&it.nodes]).filter_map(|list| listed(list.as_deref()));
            add(Kind::Torus, line, it.name, Some(Vec::from_iter(lists).join(",")), None)?;
        }
        Ok(is_empty)
    }
}
