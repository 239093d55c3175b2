//! Builds a graph from Slurm's switches, blocks, rings or toruses, which are called units here.
//! Both file formats use this module.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::super::{
    Graph, GraphBuilder,
    graph::Shape,
    host_list::{MOST_NAMES, expand},
};

/// Slurm's own limit. Longer names are cut short in messages.
const LONGEST_NAME: usize = 64;
const MOST_COMPARED_NAMES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Switch,
    Block,
    Ring,
    Torus,
}

impl Kind {
    fn plural(self) -> &'static str {
        match self {
            Self::Switch => "switches",
            Self::Block => "blocks",
            Self::Ring => "rings",
            Self::Torus => "toruses",
        }
    }
}

/// The definition of one switch, block, ring or torus. It may have neither nodes nor children.
pub(super) struct Unit<'a> {
    pub(super) kind: Kind,
    pub(super) name: &'a str,
    pub(super) nodes: Option<&'a str>,
    pub(super) children: Option<&'a str>,
    pub(super) line: usize,
}

/// Returns a host list, or `None` if it is empty or Slurm's `(null)`.
pub(super) fn listed(list: Option<&str>) -> Option<&str> {
    list.map(str::trim).filter(|list| !matches!(*list, "" | "(null)"))
}

pub(super) struct Units {
    graph: GraphBuilder,
    kind: Option<Kind>,
    names_left: u64,
    defined_at: HashMap<u32, usize>,
    /// For each child switch, the line and the parent that first list it.
    first_listed: BTreeMap<u32, (usize, u32)>,
    /// Pairs of a position in Slurm's order and a unit. The order decides which blocks are joined.
    order: Vec<(u64, u32)>,
}

impl Units {
    pub(super) fn new(graph: GraphBuilder) -> Self {
        let (defined_at, first_listed, order) = Default::default();
        Self { graph, kind: None, names_left: MOST_NAMES, defined_at, first_listed, order }
    }

    /// Adds a unit at position `place`, or after the existing units if `place` is `None`.
    pub(super) fn add(&mut self, unit: &Unit<'_>, place: Option<u64>) -> Result<()> {
        let Unit { kind, name, nodes, children, line } = *unit;
        let first = *self.kind.get_or_insert(kind);
        ensure!(first == kind, "{} and {} cannot be mixed", first.plural(), kind.plural());
        ensure!(!name.is_empty(), "its name is empty");
        let switch = self.graph.switch(name)?;
        if let Some(earlier) = self.defined_at.insert(switch, line) {
            bail!("its name is defined at line {earlier} already");
        }
        self.order.push((place.unwrap_or(self.order.len() as u64), switch));
        ensure!(
            !nodes.or(children).is_some_and(|list| list.ends_with(',')),
            "a list ends with a comma"
        );
        match (nodes, children) {
            (None, None) if name.contains('=') => {
                bail!("it is empty, and its name seems to run into the next key")
            }
            (None, None) => Ok(()),
            (Some(hosts), None) => {
                let mut listed = HashSet::new();
                expand(hosts, &mut self.names_left, |name| {
                    let host = self.graph.host(name);
                    if listed.insert(host) { self.graph.attach(host, switch, 1) } else { Ok(()) }
                })
            }
            _ if kind != Kind::Switch => bail!("{} cannot have switches", kind.plural()),
            (None, Some(children)) => expand(children, &mut self.names_left, |name| {
                let child = self.graph.switch(name)?;
                self.graph.link(switch, child);
                self.first_listed.entry(child).or_insert((line, switch));
                Ok(())
            }),
            (Some(_), Some(_)) => bail!("a switch cannot have both nodes and switches"),
        }
    }

    /// Builds the graph. With `block_sizes`, blocks get a tier for each size after the first.
    pub(super) fn finish(mut self, block_sizes: Option<&[u64]>) -> Result<Graph> {
        self.check_all_are_defined()?;
        let shape = match (self.kind, block_sizes) {
            (Some(Kind::Switch), _) => Shape::Ranked,
            (Some(Kind::Block), Some(sizes)) => self.add_larger_blocks(sizes)?,
            _ => Shape::Flat,
        };
        let graph = self.graph.build(shape);
        let ordered: HashSet<_> = graph.bottom_up().into_iter().collect();
        let on_cycle = self.defined_at.iter().filter(|(at, _)| !ordered.contains(&(**at as usize)));
        if let Some(line) = on_cycle.map(|(_, line)| line).min() {
            bail!("line {line}: the switches below this one form a cycle");
        }
        graph.unless_empty()
    }

    fn check_all_are_defined(&self) -> Result<()> {
        let undefined =
            self.first_listed.iter().filter(|(at, _)| !self.defined_at.contains_key(at));
        let Some((missing, (line, parent))) = undefined.min_by_key(|(_, (line, _))| line) else {
            return Ok(());
        };
        let name = |at: u32| format!("{:.LONGEST_NAME$}", self.graph.id_of(at));
        let missing = name(*missing);
        // A misspelling leaves the real switch without a parent.
        let units = self.order.iter().map(|(_, at)| *at);
        let orphans = units.filter(|at| at != parent && !self.first_listed.contains_key(at));
        let distance = |at| strsim::osa_distance(&name(at).to_lowercase(), &missing.to_lowercase());
        let nearest = orphans.take(MOST_COMPARED_NAMES).map(|at| (distance(at), at)).min();
        let advice = match nearest.filter(|(edits, _)| *edits <= (missing.len() / 3).max(1)) {
            Some((_, at)) => format!(
                "Is it a misspelling of {:?} at line {}, which no switch lists?",
                name(at),
                self.defined_at[&at]
            ),
            None => "Check its spelling, and that the file is complete".into(),
        };
        bail!("line {line}: it lists a switch that is not defined, {missing:?}. {advice}")
    }

    /// Adds a tier for each larger block size. Slurm joins neighbouring blocks by position alone,
    /// so an empty block keeps its place.
    fn add_larger_blocks(&mut self, sizes: &[u64]) -> Result<Shape> {
        let mut sizes = sizes.to_vec();
        sizes.sort_unstable();
        sizes.dedup();
        // Do not use Slurm's default sizes. The sizes often come last in the file, and truncation
        // must not renumber the tiers.
        let base =
            *sizes.first().context("block tiers are enabled, but the file has no block sizes")?;
        ensure!(
            base > 0
                && sizes.iter().all(|size| size % base == 0 && (size / base).is_power_of_two()),
            "each block size must be the smallest times a power of two"
        );
        self.order.sort_unstable();
        ensure!(
            self.order.iter().zip(0..).all(|((place, _), expected)| *place == expected),
            "block tiers need every BlockIndex from 0 on, once each"
        );
        let mut below: Vec<_> = self.order.iter().map(|(_, block)| *block).collect();
        let (blocks, mut shape) = (below.clone(), Shape::Flat);
        for pair in sizes.windows(2) {
            let parts = usize::try_from(pair[1] / pair[0]).unwrap_or(usize::MAX);
            if parts >= below.len() {
                break;
            }
            let firsts = blocks.iter().step_by((pair[1] / base) as usize);
            let larger = below.chunks(parts).zip(firsts).map(|(children, first)| {
                let id = format!("{} x{}", self.graph.id_of(*first), pair[1] / base);
                self.graph.parent_of(children, &id)
            });
            (below, shape) = (larger.collect::<Result<_>>()?, Shape::Ranked);
        }
        if shape == Shape::Ranked {
            self.graph.parent_of(&below, "root")?;
        }
        Ok(shape)
    }
}
