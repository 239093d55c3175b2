//! A fabric as hosts, switches and links, and the algorithm that turns it into a tree.
//!
//! Each switch gets a level, which is 1 if it is part of a leaf. Each link gets the tier at which
//! it joins its two ends. The domains of a tier are then the groups of switches that are connected
//! by the links up to that tier.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use anyhow::{Result, ensure};
use shared_informers::Text;

use super::{
    Domain, Source,
    host_names::{HostId, HostNames},
    leaves::{Leaf, Links, leaves, summed},
};

/// The highest tier. Connected groups that are still separate below it are all joined at this tier.
const MOST_TIERS: u64 = 16;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Graph {
    pub(super) shape: Shape,
    pub(super) switches: Vec<Switch>,
    /// Sorted by host and switch.
    pub(super) attachments: Vec<Attachment>,
    /// Sorted and distinct.
    pub(super) links: Vec<(u32, u32)>,
    /// Empty unless the builder was told to keep them.
    pub(crate) host_names: Vec<Text>,
    pub(crate) doubt: Option<Doubt>,
}

/// A sign that a valid file may be truncated. Such a file is good enough to build a tree from, but
/// not to justify deleting a HyperNode.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Doubt {
    NoLastLineBreak,
    EmptyLastEntry,
    NoDefault,
    NoDocumentEnd,
}

impl Doubt {
    /// Describes the sign of truncation, and how to remove it from a file that is complete.
    pub(crate) fn sign_and_remedy(self) -> (&'static str, &'static str) {
        match self {
            Self::NoLastLineBreak => ("its last line has no line break", "add one"),
            Self::EmptyLastEntry => ("its last entry is empty", "add a last line of three dots"),
            Self::NoDefault => ("it has no default topology", "set cluster_default: true in it"),
            Self::NoDocumentEnd => {
                ("it starts with %YAML but has no end marker", "add a last line of three dots")
            }
        }
    }
}

/// A host's links to one switch.
#[derive(Debug, PartialEq)]
pub(super) struct Attachment {
    pub(super) host: HostId,
    pub(super) switch: u32,
    pub(super) links: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Shape {
    /// Links are cables, and a switch's level is its distance from a Node.
    #[default]
    Cabled,
    /// Links lead from parent to child, and a switch is one level above its highest child.
    Ranked,
    /// Links are not used for tiers. One domain at tier 2 holds all leaves.
    Flat,
}

#[derive(Debug, PartialEq)]
pub(super) struct Switch {
    pub(super) id: Text,
    pub(super) name: Text,
}

/// The switches of one domain, identified by one representative switch.
struct Group {
    switch: usize,
    domain: usize,
}

impl Graph {
    pub(super) fn unless_empty(self) -> Result<Self> {
        ensure!(!self.attachments.is_empty(), "no host is connected to a switch");
        Ok(self)
    }

    fn links(&self) -> impl Iterator<Item = (usize, usize)> {
        self.links.iter().map(|(from, to)| (*from as usize, *to as usize))
    }

    /// Returns the switches of a ranked graph, children before parents. Switches on or above a
    /// cycle are left out.
    pub(super) fn bottom_up(&self) -> Vec<usize> {
        let mut parents = vec![Vec::new(); self.switches.len()];
        let mut children_left = vec![0usize; self.switches.len()];
        for (parent, child) in self.links() {
            parents[child].push(parent);
            children_left[parent] += 1;
        }
        let mut order: Vec<_> =
            (0..self.switches.len()).filter(|switch| children_left[*switch] == 0).collect();
        let mut next = 0;
        while let Some(child) = order.get(next).copied() {
            next += 1;
            for parent in &parents[child] {
                children_left[*parent] -= 1;
                order.extend((children_left[*parent] == 0).then_some(*parent));
            }
        }
        order
    }

    /// Builds the tree. Hosts that are not Nodes are ignored, since they could join unrelated
    /// leaves.
    pub(crate) fn tree<'a>(
        &self,
        source: Source,
        nodes: impl Iterator<Item = &'a Text>,
    ) -> Vec<Domain> {
        self.tree_up_to(usize::MAX, source, nodes)
    }

    /// Builds the tree, but stops after the first tier that brings it to more than `most` domains.
    pub(crate) fn tree_up_to<'a>(
        &self,
        most: usize,
        source: Source,
        nodes: impl Iterator<Item = &'a Text>,
    ) -> Vec<Domain> {
        let links_of = self.links_of(nodes);
        let linked = self.links().flat_map(|(from, to)| [from, to]).collect();
        let leaves = leaves(links_of, &self.spares(), &linked);
        let mut joined = DisjointSets::new(self.switches.len());
        leaves
            .iter()
            .flat_map(|leaf| leaf.switches.windows(2))
            .for_each(|pair| joined.join(pair[0], pair[1]));
        let levels = self.levels(leaves.iter().flat_map(|leaf| &leaf.switches).copied());
        let mut connected = joined.clone();
        self.links_by_tier(&levels).for_each(|(_, from, to)| connected.join(from, to));

        let mut tree = Vec::new();
        let mut members: BTreeMap<usize, Domain> = BTreeMap::new();
        for Leaf { switches, nodes, ambiguous } in leaves {
            members
                .insert(joined.find(switches[0]), Domain { nodes, ambiguous, ..Domain::default() });
        }
        for tier in 1..=MOST_TIERS {
            let namesakes = self.namesakes(&mut joined, &levels, tier);
            let mut groups = Vec::new();
            for (switch, members) in std::mem::take(&mut members) {
                groups.push(Group { switch, domain: tree.len() });
                let namesake = &self.switches[namesakes.get(&switch).copied().unwrap_or(switch)];
                tree.push(domain(source, tier, namesake, members));
            }
            if self.shape == Shape::Flat && !tree.is_empty() {
                let root = Switch { id: "root".into(), name: "root".into() };
                let members = Domain { children: (0..tree.len()).collect(), ..Domain::default() };
                tree.push(domain(source, 2, &root, members));
                break;
            }

            let mut groups_in: HashMap<usize, usize> = HashMap::new();
            groups
                .iter()
                .for_each(|group| *groups_in.entry(connected.find(group.switch)).or_default() += 1);
            self.links_by_tier(&levels)
                .filter(|(at, ..)| *at == tier + 1)
                .for_each(|(_, from, to)| joined.join(from, to));
            // A group that covers its whole connected component is a root, and gets no parent.
            for group in groups.iter().filter(|group| groups_in[&connected.find(group.switch)] > 1)
            {
                members.entry(joined.find(group.switch)).or_default().children.push(group.domain);
            }
            if members.is_empty() || tree.len() > most {
                break;
            }
        }
        tree
    }

    fn links_of<'a>(&self, nodes: impl Iterator<Item = &'a Text>) -> BTreeMap<&'a Text, Links> {
        let names = HostNames::new(nodes, self.attachments.iter().map(|one| one.host));
        let mut links_of: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Attachment { host, switch, links } in &self.attachments {
            if let Some(node) = names.node_of(*host) {
                let all = links_of.entry(node).or_insert_with(|| Vec::with_capacity(1));
                all.push((*switch as usize, *links as usize));
            }
        }
        links_of.into_iter().map(|(node, links)| (node, summed(links))).collect()
    }

    /// Returns the spare switches: those that have a single host, and are cabled only to other
    /// switches of that host. Hosts that are not Nodes count here, because a rack with one Node
    /// left is still a rack.
    fn spares(&self) -> HashSet<usize> {
        let mut hosts_of = vec![(0, &[][..]); self.switches.len()];
        for host in self.attachments.chunk_by(|a, b| a.host == b.host) {
            for to_switch in host.chunk_by(|a, b| a.switch == b.switch) {
                let (count, last) = &mut hosts_of[to_switch[0].switch as usize];
                (*count, *last) = (*count + 1, host);
            }
        }
        let mut is_spare = HashMap::new();
        let cables = self.links().filter(|(from, to)| from != to);
        for (own, peer) in cables.flat_map(|(from, to)| [(from, to), (to, from)]) {
            let (hosts, last) = hosts_of[own];
            *is_spare.entry(own).or_insert(true) &=
                hosts == 1 && last.binary_search_by_key(&peer, |one| one.switch as usize).is_ok();
        }
        is_spare.into_iter().filter_map(|(switch, is_spare)| is_spare.then_some(switch)).collect()
    }

    /// Returns the level of each switch, or `None` for a switch that leads to no Node.
    fn levels(&self, with_nodes: impl Iterator<Item = usize>) -> Vec<Option<u64>> {
        let mut levels = vec![None; self.switches.len()];
        let mut frontier: VecDeque<_> =
            with_nodes.filter(|switch| levels[*switch].replace(1).is_none()).collect();
        let mut neighbours = vec![Vec::new(); self.switches.len()];
        for (from, to) in self.links() {
            neighbours[from].push(to);
            if self.shape == Shape::Cabled {
                neighbours[to].push(from);
            }
        }
        if self.shape == Shape::Ranked {
            for switch in self.bottom_up() {
                let above_children =
                    neighbours[switch].iter().filter_map(|child| Some(levels[*child]? + 1)).max();
                levels[switch] = levels[switch].or(above_children);
            }
            return levels;
        }
        while let Some(switch) = frontier.pop_front() {
            for neighbour in &neighbours[switch] {
                if levels[*neighbour].is_none() {
                    levels[*neighbour] = levels[switch].map(|level| level + 1);
                    frontier.push_back(*neighbour);
                }
            }
        }
        levels
    }

    /// Returns each link with the tier at which it joins its ends. A link between switches of the
    /// same level joins them one tier higher, as a shared parent would.
    fn links_by_tier(&self, levels: &[Option<u64>]) -> impl Iterator<Item = (u64, usize, usize)> {
        self.links().filter_map(|(from, to)| {
            let (one, other) = (levels[from]?, levels[to]?);
            Some(((one.max(other) + u64::from(one == other)).min(MOST_TIERS), from, to))
        })
    }

    /// Returns the switch that each group is named after: the first by name at its highest level.
    fn namesakes(
        &self,
        joined: &mut DisjointSets,
        levels: &[Option<u64>],
        tier: u64,
    ) -> HashMap<usize, usize> {
        let rank = |switch: usize| {
            (
                std::cmp::Reverse(levels[switch]),
                &self.switches[switch].name,
                &self.switches[switch].id,
            )
        };
        let mut namesakes = HashMap::new();
        for switch in (0..self.switches.len())
            .filter(|switch| levels[*switch].is_some_and(|level| level <= tier))
        {
            let best = namesakes.entry(joined.find(switch)).or_insert(switch);
            *best = std::cmp::min_by_key(*best, switch, |switch| rank(*switch));
        }
        namesakes
    }
}

fn domain(source: Source, tier: u64, namesake: &Switch, members: Domain) -> Domain {
    Domain {
        tier,
        prefix: source.prefix(tier),
        hint: namesake.name.clone(),
        identity: namesake.id.to_string(),
        ..members
    }
}

/// Union-find with path halving.
#[derive(Clone)]
struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn new(size: usize) -> Self {
        Self((0..size).collect())
    }

    fn find(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.find(one), self.find(other));
        self.0[one.max(other)] = one.min(other);
    }
}
