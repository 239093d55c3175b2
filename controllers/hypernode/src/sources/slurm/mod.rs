//! Parses Slurm's `topology.conf` and `topology.yaml`, and the `scontrol` output for either.
//!
//! The configured path could point to any file, even one with secrets. Errors therefore quote only
//! keys and the names of switches and topologies.

mod conf;
mod units;
mod yaml;

use std::io::Read;

use anyhow::{Result, ensure};

use super::{Graph, GraphBuilder, lines::for_each_line, taken_for};

/// Options for reading the file, from the source's configuration or the flags of `topology`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Options {
    /// Which topology of a `topology.yaml` to read, if not the cluster's default.
    pub(crate) topology: Option<String>,
    /// Whether each block size after the first is a tier.
    pub(crate) block_tiers: bool,
}

/// Parses a Slurm file. Its first line with content decides the format, since its name may not.
pub(crate) fn parse(bytes: &mut dyn Read, options: &Options, graph: GraphBuilder) -> Result<Graph> {
    let (mut conf, mut yaml) = (conf::Reader::new(graph, options), yaml::Document::default());
    let mut is_yaml = None;
    let read = for_each_line(bytes, |line| {
        is_yaml = is_yaml.or_else(|| starts_yaml(line.content()));
        match is_yaml {
            Some(true) => yaml.add(&line),
            Some(false) => conf.add(&line),
            None => Ok(()),
        }
    });
    if is_yaml == Some(true) {
        return taken_for("topology.yaml", read.and_then(|()| yaml.finish(conf.units, options)));
    }
    let graph = read.and_then(|()| {
        ensure!(options.topology.is_none(), "the topology option needs a topology.yaml");
        conf.finish()
    });
    taken_for("topology.conf", graph)
}

/// Returns whether a line looks like the start of YAML, or `None` if the line has no content.
fn starts_yaml(content: &str) -> Option<bool> {
    let is_key = content.split_once(':').is_some_and(|(key, _)| !key.contains(['=', ' ']));
    (!content.is_empty()).then(|| is_key || content.starts_with(['-', '%', '[', '{']))
}
