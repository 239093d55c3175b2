//! UFM's list of ports, parsed as it arrives.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufReader, Read},
};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, de};

use super::{Graph, GraphBuilder, builder::Devices, graph::Shape, host_names::HostId};

pub(super) const LARGEST_ANSWER: u64 = 100_000_000;
pub(super) const TOO_LARGE: &str = "the answer is over 100 MB";
/// The size limit for one port, needed because the JSON parser buffers whole strings. A real port
/// takes about a kilobyte.
const LARGEST_PORT: usize = 1 << 20;

#[derive(Deserialize)]
struct Port {
    description: Option<String>,
    system_name: Option<String>,
    peer_node_name: Option<String>,
}

/// A host or a switch. Which of the two is known only after all ports have been read.
#[derive(Default)]
struct System {
    /// Set if the system has a computer's port, in which case it is not a switch.
    host: Option<HostId>,
    /// Set if the system has any other kind of port, or if a host is cabled to it.
    switch: Option<u32>,
    has_switch_port: bool,
}

struct Reader<'a> {
    graph: GraphBuilder,
    systems: Devices<System>,
    /// For each port, its own system and its peer.
    from_hosts: Vec<(u32, u32)>,
    from_switches: Vec<(u32, u32)>,
    bytes_of_port: &'a Cell<usize>,
}

impl Reader<'_> {
    fn add(&mut self, port: Port) -> Result<()> {
        let known = |name: Option<String>| name.filter(|name| !matches!(name.as_str(), "" | "N/A"));
        let Some((own, peer)) = known(port.system_name).zip(known(port.peer_node_name)) else {
            return Ok(());
        };
        self.systems.count_port()?;
        let ends = (self.systems.number(&own)?, self.systems.number(&peer)?);
        let system = &mut self.systems.all[ends.0 as usize];
        if port.description.is_some_and(|description| description.contains("Computer")) {
            system.host = Some(self.graph.host(&own));
            self.systems.all[ends.1 as usize].switch = Some(self.graph.switch(&peer)?);
            self.from_hosts.push(ends);
        } else {
            (system.switch, system.has_switch_port) = (Some(self.graph.switch(&own)?), true);
            self.from_switches.push(ends);
        }
        Ok(())
    }

    fn finish(mut self, shape: Shape) -> Result<Graph> {
        let renumbered = self.graph.sort_switches();
        let system = |number: u32| &self.systems.all[number as usize];
        let switch = |number| {
            let System { host, switch, .. } = system(number);
            switch.filter(|_| host.is_none()).map(|switch| renumbered[switch as usize])
        };
        self.from_hosts.sort_unstable();
        for ports in self.from_hosts.chunk_by(|a, b| a == b) {
            if let Some((host, switch)) = system(ports[0].0).host.zip(switch(ports[0].1)) {
                self.graph.attach(host, switch, ports.len())?;
            }
        }
        // A switch's ports also lead to hosts, which must not be mistaken for switches.
        for (own, peer) in
            self.from_switches.into_iter().filter(|(_, peer)| system(*peer).has_switch_port)
        {
            if let Some((own, peer)) = switch(own).zip(switch(peer)) {
                self.graph.link(own, peer);
            }
        }
        self.graph.build(shape).unless_empty()
    }
}

/// Reads the array of ports. An exceeded limit is reported through the second field, because the
/// text of JSON errors may quote the response and is therefore discarded.
struct Visitor<'a, 'r>(&'a mut Reader<'r>, &'a mut Result<()>);

impl<'de> de::Visitor<'de> for Visitor<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of ports")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut ports: A) -> Result<(), A::Error> {
        let Self(reader, within_limits) = self;
        while within_limits.is_ok()
            && let Some(port) = ports.next_element()?
        {
            reader.bytes_of_port.set(0);
            *within_limits = reader.add(port);
        }
        Ok(())
    }
}

/// A reader that counts bytes, and reports end of file once the count exceeds [`LARGEST_PORT`].
struct Counted<'a, R>(R, &'a Cell<usize>);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = if self.1.get() > LARGEST_PORT { 0 } else { self.0.read(buffer)? };
        self.1.set(self.1.get() + length);
        Ok(length)
    }
}

pub(super) fn parse(body: impl Read, all_tiers: bool, graph: GraphBuilder) -> Result<Graph> {
    let (mut body, bytes_of_port, mut within_limits) =
        (body.take(LARGEST_ANSWER + 1), &Cell::new(0), Ok(()));
    let (from_hosts, from_switches) = Default::default();
    let mut reader =
        Reader { graph, systems: Devices::new(), from_hosts, from_switches, bytes_of_port };
    let mut json =
        serde_json::Deserializer::from_reader(BufReader::new(Counted(&mut body, bytes_of_port)));
    let parsed =
        json.deserialize_seq(Visitor(&mut reader, &mut within_limits)).and_then(|()| json.end());
    within_limits?;
    ensure!(body.limit() > 0, TOO_LARGE);
    ensure!(bytes_of_port.get() <= LARGEST_PORT, "a port in the answer is over 1 MiB");
    parsed.map_err(|error| {
        if error.is_eof() || error.is_io() {
            anyhow!("the answer is cut off")
        } else {
            anyhow!(
                "the answer is not a JSON array of ports, at line {}, column {}",
                error.line(),
                error.column()
            )
        }
    })?;
    reader.finish(if all_tiers { Shape::Cabled } else { Shape::Flat })
}
