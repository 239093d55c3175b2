//! Parses the output of `ibnetdiscover`. Errors give the line number, but never quote the line.
//!
//! The plain output has a section per device, with a line per connected port. With `-p`, it is just
//! a list of ports. Every cable is listed from both ends, so a missing end reveals a truncated
//! file.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::{
    Graph, GraphBuilder, builder::Devices, graph::Shape, host_names::HostId, lines::for_each_line,
    port_list, taken_for,
};

/// The headings that `ibnetdiscover --grouping` adds.
const HEADINGS: [&str; 3] = ["Chassis", "Non-Chassis", "Hostname:"];

enum Device {
    Switch(u32),
    Host(HostId),
    /// A router, or an adapter that names no host.
    Other,
}

struct Reader {
    graph: GraphBuilder,
    /// `None` for a device that a port refers to, but whose own section has not been read yet.
    devices: Devices<Option<Device>>,
    section: Option<u32>,
    cable_ends: Vec<CableEnd>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CableEnd {
    /// The device at this end, and its peer.
    devices: (u32, u32),
    line: u32,
}

/// Returns whether a file is `ibnetdiscover` output rather than a Slurm file.
pub(crate) fn recognizes(bytes: &[u8]) -> Result<bool> {
    let mut is_found = false;
    for_each_line(bytes, |line| {
        let word = line.text.split_whitespace().next().unwrap_or_default();
        is_found |= word.starts_with("vendid=")
            || matches!(word, "Switch" | "Ca")
            || port_list::recognizes(line.text);
        Ok(())
    })?;
    Ok(is_found)
}

pub(crate) fn parse(bytes: &mut dyn Read, graph: GraphBuilder) -> Result<Graph> {
    let mut reader =
        Reader { graph, devices: Devices::new(), section: None, cable_ends: Vec::new() };
    let mut is_port_list = None;
    let read = for_each_line(bytes, |line| {
        let (text, number) = (line.text.trim(), line.number);
        if line.content().is_empty() {
            return Ok(());
        }
        let read = match is_port_list.get_or_insert_with(|| port_list::recognizes(text)) {
            true => reader.read_port(text, number),
            false => reader.read(text, number),
        };
        read.with_context(|| format!("line {number}"))
    });
    let format =
        if is_port_list == Some(true) { "ibnetdiscover -p" } else { "plain ibnetdiscover" };
    taken_for(&format!("the output of {format}"), read.and_then(|()| finish(reader)))
}

fn finish(reader: Reader) -> Result<Graph> {
    let Reader { mut graph, devices, mut cable_ends, .. } = reader;
    cable_ends.sort_unstable();
    let is_one_sided = |CableEnd { devices: (own, peer), .. }: &&CableEnd| {
        cable_ends.binary_search_by_key(&(*peer, *own), |end| end.devices).is_err()
    };
    if let Some(line) = cable_ends.iter().filter(is_one_sided).map(|end| end.line).min() {
        bail!("line {line}: the other end of this link is missing. Is the file cut off?");
    }
    for ends in cable_ends.chunk_by(|a, b| a.devices == b.devices) {
        let (own, peer) = ends[0].devices;
        match (&devices.all[own as usize], &devices.all[peer as usize]) {
            (Some(Device::Switch(own)), Some(Device::Switch(peer))) => graph.link(*own, *peer),
            (Some(Device::Host(host)), Some(Device::Switch(switch))) => {
                graph.attach(*host, *switch, ends.len())?
            }
            _ => {}
        }
    }
    graph.build(Shape::Cabled).unless_empty()
}

/// Returns the host name in an adapter's description, if there is one.
///
/// A host writes its name at the start of its adapters' descriptions. Until it does, an adapter
/// keeps its vendor's text. A switch's SHARP engine also appears as an adapter, but is not a host.
fn host_of(description: &str) -> Option<&str> {
    // Only the first two words and the last two matter.
    let mut all = description.split_whitespace();
    let words = [all.next(), all.next()].into_iter().flatten();
    let (last, last_but_one) = (all.next_back(), all.next_back());
    let words: Vec<_> = words.chain(last_but_one).chain(last).collect();
    let is_model = |word: &str| word.strip_prefix("MT").is_some_and(|n| n.parse::<u32>().is_ok());
    match words[..] {
        ["Mellanox", "Technologies", ..] | [.., "Aggregation", "Node"] => None,
        [model, .., "Mellanox", "Technologies"] if is_model(model) => None,
        [] | ["localhost" | "localhost.localdomain", ..] => None,
        [host, ..] => Some(host),
    }
}

impl Reader {
    fn read(&mut self, line: &str, number: usize) -> Result<()> {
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
                self.devices.count_port()?;
                let devices = (own, self.devices.number(id()?)?);
                self.cable_ends.push(CableEnd { devices, line: number as u32 });
            }
            Some(kind @ ("Switch" | "Ca" | "Rt")) => {
                let description =
                    comment.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
                let (id, (description, _)) =
                    (id()?, description.context("expected a description in quotes")?);
                let device = self.device(kind, id, description)?;
                let number = self.devices.number(id)?;
                let earlier = self.devices.all[number as usize].replace(device);
                ensure!(earlier.is_none(), "this device is described twice");
                self.section = Some(number);
            }
            Some(word) if word.contains('=') || HEADINGS.contains(&word) => {}
            Some(_) => bail!("this is not a line of ibnetdiscover's output"),
        }
        Ok(())
    }

    fn read_port(&mut self, line: &str, number: usize) -> Result<()> {
        let Some(cable) = port_list::parse(line)? else { return Ok(()) };
        self.devices.count_port()?;
        let id = cable.own.id();
        let devices = (self.devices.number(&id)?, self.devices.number(&cable.peer.id())?);
        if self.devices.all[devices.0 as usize].is_none() {
            let device = self.device(cable.own.kind, &id, cable.description)?;
            self.devices.all[devices.0 as usize] = Some(device);
        }
        self.cable_ends.push(CableEnd { devices, line: number as u32 });
        Ok(())
    }

    fn device(&mut self, kind: &str, id: &str, description: &str) -> Result<Device> {
        Ok(match (kind, host_of(description)) {
            ("Switch" | "SW", _) => Device::Switch(self.add_switch(id, description)?),
            ("Ca" | "CA", Some(host)) => Device::Host(self.graph.host(host)),
            _ => Device::Other,
        })
    }

    /// A managed switch describes itself as `MF0;<host name>:<model>/U1`.
    fn add_switch(&mut self, id: &str, description: &str) -> Result<u32> {
        let switch = self.graph.switch(id)?;
        let host_name = description.split_once(';').and_then(|(_, rest)| rest.split(':').next());
        self.graph.name_switch(switch, host_name.unwrap_or(id))?;
        Ok(switch)
    }
}
