//! Writes a fabric as ibnetdiscover and UFM would.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use serde_json::json;

use super::{super::host_names::fingerprint, Graph, read_ibnetdiscover, read_ufm};

/// Cables as pairs of names. Switches have upper-case names.
pub(super) struct Cabling(pub(super) Vec<(String, String)>);

fn is_switch(name: &str) -> bool {
    name.starts_with(char::is_uppercase)
}

impl Cabling {
    pub(super) fn of(text: &str) -> Self {
        Self(
            text.split_whitespace()
                .map(|cable| cable.split_once('-').map(|(a, b)| (a.into(), b.into())).unwrap())
                .collect(),
        )
    }

    pub(super) fn ibnetdiscover(&self) -> String {
        let mut sections: BTreeMap<String, (String, Vec<String>)> = BTreeMap::new();
        for (number, (a, b)) in self.0.iter().enumerate() {
            // Each cable of a host ends in a separate adapter.
            let id = |name: &str| {
                if is_switch(name) { format!("S-{name}") } else { format!("T-{number}") }
            };
            for (own, peer) in [(a, b), (b, a)] {
                let header = if is_switch(own) {
                    format!(
                        "Switch\t65 \"{}\"\t\t# \"MF0;{own}:MQM9701/U1\" enhanced port 0 lid 7 \
                         lmc 0",
                        id(own)
                    )
                } else {
                    format!("Ca\t1 \"{}\"\t\t# \"{own} mlx5_{number}\"", id(own))
                };
                sections.entry(id(own)).or_insert((header, Vec::new())).1.push(id(peer));
            }
        }
        let mut text = String::from("#\n# Topology file\n#\n");
        for (header, peers) in sections.values() {
            writeln!(text, "\nvendid=0x2c9\n{header}").unwrap();
            peers.iter().zip(1..).for_each(|(peer, port)| {
                writeln!(text, "[{port}]\t\"{peer}\"[1]\t\t# \"x\" lid 9 4xNDR").unwrap()
            });
        }
        text
    }

    /// As `ibnetdiscover -p` prints it, device by device. Each switch also has a free port.
    pub(super) fn port_list(&self) -> String {
        let mut lines = BTreeSet::new();
        for (number, (a, b)) in self.0.iter().enumerate() {
            let end = |name: &str| match is_switch(name) {
                true => ("SW", fingerprint(name), format!("MF0;{name}:MQM9701/U1")),
                false => ("CA", number as u64, format!("{name} mlx5_0")),
            };
            for ((kind, guid, own), (to_kind, to_guid, peer)) in
                [(end(a), end(b)), (end(b), end(a))]
            {
                let start = format!("{kind}     7  1 {guid:#018x} 4x");
                let to = format!("{to_kind}     9  1 {to_guid:#018x} ( '{own}' - '{peer}' )");
                lines.insert((guid, number, format!("{start} NDR - {to}\n")));
                lines
                    .extend((kind == "SW").then(|| (guid, 0, format!("{start} ???    '{own}'\n"))));
            }
        }
        lines.into_iter().map(|(.., line)| line).collect()
    }

    pub(super) fn ufm(&self) -> String {
        let port = |own: &str, peer| {
            let description = if is_switch(own) { "Switch IB Port" } else { "Computer IB Port" };
            json!({
                "description": description,
                "system_name": own,
                "peer_node_name": peer,
                "tier": 1,
            })
        };
        let up = self.0.iter().flat_map(|(a, b)| [port(a, json!(b)), port(b, json!(a))]);
        json!(
            up.chain([port("n1", json!("N/A")), port("n2", json!("N/A")), port("A", json!(null))])
                .collect::<Vec<_>>()
        )
        .to_string()
    }

    pub(super) fn graphs(&self) -> [Graph; 3] {
        [
            read_ibnetdiscover(&self.ibnetdiscover()).unwrap(),
            read_ufm(self.ufm().as_bytes(), true).unwrap(),
            read_ibnetdiscover(&self.port_list()).unwrap(),
        ]
    }
}
