//! Finds the Node that a fabric means by a host's name.

use std::collections::HashMap;

use shared_informers::Text;

pub(super) struct HostNames<'a> {
    by_full_name: HashMap<&'a str, &'a Text>,
    /// `None` where several Nodes have the same first part.
    by_short_name: HashMap<&'a str, Option<&'a Text>>,
    /// For each first part, the one full host name that has it.
    hosts_by_short_name: HashMap<String, Option<String>>,
}

fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

impl<'a> HostNames<'a> {
    pub(super) fn new<'h>(
        nodes: impl Iterator<Item = &'a Text>,
        hosts: impl Iterator<Item = &'h Text>,
    ) -> Self {
        let mut names = Self {
            by_full_name: HashMap::new(),
            by_short_name: HashMap::new(),
            hosts_by_short_name: HashMap::new(),
        };
        for node in nodes {
            names.by_full_name.insert(node, node);
            names
                .by_short_name
                .entry(short(node))
                .and_modify(|only| *only = None)
                .or_insert(Some(node));
        }
        for host in hosts.filter(|host| host.contains('.')).map(|host| host.to_ascii_lowercase()) {
            let only = names
                .hosts_by_short_name
                .entry(short(&host).into())
                .or_insert_with(|| Some(host.clone()));
            only.take_if(|known| *known != host);
        }
        names
    }

    /// Either side may have the short name, as long as it leaves no doubt.
    pub(super) fn node_of(&self, host: &str) -> Option<&'a Text> {
        let host = host.to_ascii_lowercase();
        let by_short_name = || match self.hosts_by_short_name.get(short(&host)) {
            _ if !host.contains('.') => *self.by_short_name.get(host.as_str())?,
            Some(Some(_)) => self.by_full_name.get(short(&host)).copied(),
            _ => None,
        };
        self.by_full_name.get(host.as_str()).copied().or_else(by_short_name)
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
                .map(Text::from);
        let names = HostNames::new(nodes.iter(), hosts.iter());
        let found = hosts.each_ref().map(|host| names.node_of(host).map_or("", Text::as_str));
        assert_eq!(found, ["a.example.com", "", "b.east", "c", "", "", "", ""]);
    }
}
