//! Matches a fabric's host names to Nodes.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hasher},
};

use shared_informers::Text;

/// A case-insensitive hash of a host's name.
///
/// Only hashes are kept, so a graph's size does not depend on the length of its names. With the
/// largest allowed number of hosts, the chance of any collision is 2 in a billion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct HostId {
    full: u64,
    /// The hash of the part before the first dot.
    short: u64,
}

impl HostId {
    pub(super) fn of(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let full = fingerprint(&name);
        Self { full, short: name.split_once('.').map_or(full, |(short, _)| fingerprint(short)) }
    }

    fn is_short(self) -> bool {
        self.full == self.short
    }
}

/// Hashes text with a fixed seed, so that an unchanged fabric produces an equal graph.
pub(super) fn fingerprint(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(text.as_bytes());
    hasher.finish()
}

#[derive(Default)]
pub(super) struct HostNames<'a> {
    by_full_name: HashMap<u64, &'a Text>,
    /// Nodes by the part of their name before the first dot. `None` if several Nodes share it.
    by_short_name: HashMap<u64, Option<&'a Text>>,
    /// For each Node that has a short name, the full host name that starts with it. `None` if there
    /// are several such hosts.
    hosts_by_short_name: HashMap<u64, Option<u64>>,
}

impl<'a> HostNames<'a> {
    pub(super) fn new(
        nodes: impl Iterator<Item = &'a Text>,
        hosts: impl Iterator<Item = HostId>,
    ) -> Self {
        let mut names = Self::default();
        for node in nodes {
            let HostId { full, short } = HostId::of(node);
            names.by_full_name.insert(full, node);
            names.by_short_name.entry(short).and_modify(|only| *only = None).or_insert(Some(node));
        }
        for host in
            hosts.filter(|host| !host.is_short() && names.by_full_name.contains_key(&host.short))
        {
            let only = names.hosts_by_short_name.entry(host.short).or_insert(Some(host.full));
            only.take_if(|known| *known != host.full);
        }
        names
    }

    /// Returns the Node for a host. Either name may be the short form, if the match is unambiguous.
    pub(super) fn node_of(&self, host: HostId) -> Option<&'a Text> {
        let by_short_name = || match self.hosts_by_short_name.get(&host.short) {
            _ if host.is_short() => *self.by_short_name.get(&host.full)?,
            Some(Some(_)) => self.by_full_name.get(&host.short).copied(),
            _ => None,
        };
        self.by_full_name.get(&host.full).copied().or_else(by_short_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_in_any_case_and_short_ones_where_unambiguous() {
        let nodes = ["a.example.com", "b.east", "b.west", "c", "d", "e.east"].map(Text::from);
        let hosts =
            ["A", "b", "B.East", "c.ib.example.com", "d.east", "d.west", "e.west", "localhost"]
                .map(HostId::of);
        let names = HostNames::new(nodes.iter(), hosts.into_iter());
        let found = hosts.map(|host| names.node_of(host).map_or("", Text::as_str));
        assert_eq!(found, ["a.example.com", "", "b.east", "c", "", "", "", ""]);
    }
}
