//! Gathers what a parser finds into a [`Graph`], within limits that bound its size.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use shared_informers::Text;

use super::{
    graph::{Attachment, Graph, Shape, Switch},
    host_names::{HostId, fingerprint},
};

/// An InfiniBand subnet has fewer addresses than this.
const MOST_SWITCHES: usize = 50_000;
const MOST_SWITCH_NAME_BYTES: usize = 4 << 20;
const MOST_ATTACHMENTS: usize = 250_000;
/// This limit and the next apply to ibnetdiscover and UFM. Real output reaches its size limit
/// first.
const MOST_DEVICES: usize = 250_000;
const MOST_PORTS: usize = 1_000_000;
const LONGEST_NODE_NAME: usize = 253;

#[derive(Default)]
pub(crate) struct GraphBuilder {
    graph: Graph,
    switch_with_id: HashMap<Text, u32>,
    switch_name_bytes: usize,
    host_names: Option<BTreeSet<Text>>,
}

impl GraphBuilder {
    /// Creates a builder that keeps host names. A preview needs them, because it has no Nodes.
    pub(crate) fn keeping_host_names() -> Self {
        Self { host_names: Some(BTreeSet::new()), ..Self::default() }
    }

    pub(super) fn host(&mut self, name: &str) -> HostId {
        if let Some(names) = self.host_names.as_mut().filter(|_| name.len() <= LONGEST_NODE_NAME) {
            names.insert(name.into());
        }
        HostId::of(name)
    }

    /// Returns the index of the switch with this ID, adding the switch if it is new.
    pub(super) fn switch(&mut self, id: &str) -> Result<u32> {
        if let Some(known) = self.switch_with_id.get(id) {
            return Ok(*known);
        }
        let number = self.add_switch(id)?;
        self.switch_with_id.insert(self.id_of(number).clone(), number);
        Ok(number)
    }

    /// Adds an implicit parent switch over `children`. It is always new, even if its ID is in use.
    pub(super) fn parent_of(&mut self, children: &[u32], id: &str) -> Result<u32> {
        let parent = self.add_switch(id)?;
        children.iter().for_each(|child| self.link(parent, *child));
        Ok(parent)
    }

    pub(super) fn id_of(&self, switch: u32) -> &Text {
        &self.graph.switches[switch as usize].id
    }

    fn add_switch(&mut self, id: &str) -> Result<u32> {
        ensure!(
            self.graph.switches.len() < MOST_SWITCHES,
            "there are over 50,000 switches or blocks"
        );
        let (id, number) = (self.keep(id)?, self.graph.switches.len() as u32);
        self.graph.switches.push(Switch { name: id.clone(), id });
        Ok(number)
    }

    pub(super) fn name_switch(&mut self, switch: u32, name: &str) -> Result<()> {
        self.graph.switches[switch as usize].name = self.keep(name)?;
        Ok(())
    }

    fn keep(&mut self, name: &str) -> Result<Text> {
        self.switch_name_bytes += name.len();
        ensure!(
            self.switch_name_bytes <= MOST_SWITCH_NAME_BYTES,
            "the names of the switches take over 4 MiB"
        );
        Ok(name.into())
    }

    pub(super) fn attach(&mut self, host: HostId, switch: u32, links: usize) -> Result<()> {
        ensure!(self.graph.attachments.len() < MOST_ATTACHMENTS, "hosts have over 250,000 links");
        self.graph.attachments.push(Attachment { host, switch, links: links as u32 });
        Ok(())
    }

    /// Adds a link between switches. It checks no limit, because the parsers' limits bound links.
    pub(super) fn link(&mut self, from: u32, to: u32) {
        self.graph.links.push((from, to));
    }

    /// Finishes the graph, which may have no hosts. See [`Graph::unless_empty`].
    pub(super) fn build(self, shape: Shape) -> Graph {
        let mut graph = Graph { shape, ..self.graph };
        graph.attachments.sort_unstable_by_key(|one| (one.host, one.switch));
        graph.links.sort_unstable();
        graph.links.dedup();
        graph.attachments.shrink_to_fit();
        graph.links.shrink_to_fit();
        let is_attached = |name: &Text| {
            graph.attachments.binary_search_by_key(&HostId::of(name), |one| one.host).is_ok()
        };
        graph.host_names = self.host_names.into_iter().flatten().filter(is_attached).collect();
        graph
    }

    /// Renumbers the switches by ID, for a source that lists them in no fixed order. Returns the
    /// new index for each old index. Call this before adding any link.
    pub(super) fn sort_switches(&mut self) -> Vec<u32> {
        self.graph.switches.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let mut renumbered = vec![0; self.graph.switches.len()];
        for (switch, new) in self.graph.switches.iter().zip(0..) {
            if let Some(number) = self.switch_with_id.get_mut(&switch.id) {
                renumbered[std::mem::replace(number, new) as usize] = new;
            }
        }
        renumbered
    }
}

/// Assigns a number to each device that a source mentions, and stores a `T` instead of its name.
pub(super) struct Devices<T> {
    numbers: HashMap<u64, u32>,
    pub(super) all: Vec<T>,
    ports: usize,
}

impl<T: Default> Devices<T> {
    pub(super) fn new() -> Self {
        Self { numbers: HashMap::new(), all: Vec::new(), ports: 0 }
    }

    pub(super) fn number(&mut self, name: &str) -> Result<u32> {
        let number = *self.numbers.entry(fingerprint(name)).or_insert_with(|| {
            self.all.push(T::default());
            self.all.len() as u32 - 1
        });
        ensure!(self.all.len() <= MOST_DEVICES, "there are over 250,000 devices");
        Ok(number)
    }

    pub(super) fn count_port(&mut self) -> Result<()> {
        self.ports += 1;
        ensure!(self.ports <= MOST_PORTS, "there are over 1,000,000 connected ports");
        Ok(())
    }
}
