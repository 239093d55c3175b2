//! The output of `ibnetdiscover`. Errors name the line and never quote it.
//!
//! It has a section per device, with a line per connected port. Every cable appears from both
//! ends, which is how a file that was cut off gives itself away.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::Graph;

/// What `--grouping` adds.
const HEADINGS: [&str; 3] = ["Chassis", "Non-Chassis", "Hostname:"];

enum Device<'a> {
    Switch(usize),
    /// With the name of its host, if it tells one.
    Adapter(Option<&'a str>),
    Router,
}

#[derive(Default)]
struct Reader<'a> {
    graph: Graph,
    devices: HashMap<&'a str, Device<'a>>,
    section: Option<&'a str>,
    /// By their own and their peer's device.
    cable_ends: HashMap<(&'a str, &'a str), CableEnds>,
}

struct CableEnds {
    first_line: usize,
    count: usize,
}

/// Whether text is this format and not Slurm's.
pub(crate) fn recognizes(text: &str) -> bool {
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.any(|line| {
        line.starts_with("vendid=")
            || matches!(line.split_whitespace().next(), Some("Switch" | "Ca"))
    })
}

pub(crate) fn parse(text: &str) -> Result<Graph> {
    let mut reader = Reader::default();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        reader.read(line.trim(), number).with_context(|| format!("line {number}"))?;
    }
    let Reader { mut graph, devices, cable_ends, .. } = reader;
    let one_sided =
        cable_ends.iter().filter(|((own, peer), _)| !cable_ends.contains_key(&(*peer, *own)));
    if let Some(line) = one_sided.map(|(_, ends)| ends.first_line).min() {
        bail!("line {line}: the other end of this link is missing. Is the file cut off?");
    }
    for ((own, peer), ends) in cable_ends {
        match (devices.get(own), devices.get(peer)) {
            (Some(Device::Switch(own)), Some(Device::Switch(peer))) => graph.link(*own, *peer),
            (Some(Device::Adapter(Some(host))), Some(Device::Switch(switch))) => {
                graph.attach(host, *switch, ends.count)
            }
            _ => {}
        }
    }
    graph.unless_empty()
}

/// A host writes its name at the start of its adapters' descriptions. An adapter that no host has
/// named keeps its maker's text, and a switch's SHARP engine appears as an adapter too.
fn host_of(description: &str) -> Option<&str> {
    let words: Vec<_> = description.split_whitespace().collect();
    let is_model = |word: &str| word.strip_prefix("MT").is_some_and(|n| n.parse::<u32>().is_ok());
    match words[..] {
        ["Mellanox", "Technologies", ..] | [.., "Aggregation", "Node"] => None,
        [model, .., "Mellanox", "Technologies"] if is_model(model) => None,
        [] | ["localhost" | "localhost.localdomain", ..] => None,
        [host, ..] => Some(host),
    }
}

impl<'a> Reader<'a> {
    fn read(&mut self, line: &'a str, number: usize) -> Result<()> {
        let (content, comment) = line.split_once('#').unwrap_or((line, ""));
        let id = || {
            content
                .split('"')
                .nth(1)
                .filter(|_| content.matches('"').count() == 2)
                .context("expected a device ID in quotes")
        };
        match content.split_whitespace().next() {
            None => {}
            Some(port) if port.starts_with('[') => {
                let own = self.section.context("a port comes before any device")?;
                let none_yet = CableEnds { first_line: number, count: 0 };
                self.cable_ends.entry((own, id()?)).or_insert(none_yet).count += 1;
            }
            Some(kind @ ("Switch" | "Ca" | "Rt")) => {
                let description =
                    comment.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
                let (id, (description, _)) =
                    (id()?, description.context("expected a description in quotes")?);
                let device = match kind {
                    "Switch" => Device::Switch(self.add_switch(id, description)),
                    "Ca" => Device::Adapter(host_of(description)),
                    _ => Device::Router,
                };
                ensure!(
                    self.devices.insert(id, device).is_none(),
                    "this device is described twice"
                );
                self.section = Some(id);
            }
            Some(word) if word.contains('=') || HEADINGS.contains(&word) => {}
            Some(_) => bail!("this is not a line of ibnetdiscover's output"),
        }
        Ok(())
    }

    /// A managed switch describes itself as `MF0;<host name>:<model>/U1`.
    fn add_switch(&mut self, id: &str, description: &str) -> usize {
        let switch = self.graph.switch(id);
        let host_name = description.split_once(';').and_then(|(_, rest)| rest.split(':').next());
        self.graph.name_switch(switch, host_name.unwrap_or(id));
        switch
    }
}
