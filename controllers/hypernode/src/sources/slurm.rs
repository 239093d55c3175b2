//! Slurm's `topology.conf`. Errors name the line and never quote it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::Read,
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Graph, GraphBuilder,
    graph::Shape,
    host_list::{MOST_NAMES, expand},
    lines::{LONGEST_LINE, Line, for_each_line},
};

/// Slurm itself knows about five.
const MOST_KEYS: usize = 100;

#[derive(Default)]
struct Reader {
    graph: GraphBuilder,
    shape: Shape,
    names_left: u64,
    defined_at: HashMap<u32, usize>,
    first_listed_at: BTreeMap<u32, usize>,
}

pub(crate) fn parse(bytes: &mut dyn Read, graph: GraphBuilder) -> Result<Graph> {
    let mut reader = Reader { graph, names_left: MOST_NAMES, ..Reader::default() };
    let mut continued: Option<(usize, String)> = None;
    for_each_line(bytes, |Line { text, number, is_terminated }| {
        let content = text.split('#').next().unwrap_or_default().trim();
        if content.is_empty() {
            return Ok(());
        }
        let (start, mut statement) = continued.take().unwrap_or((number, String::new()));
        ensure!(statement.len() + content.len() <= LONGEST_LINE, "line {start}: it is over 8 MiB");
        // A list may go on after a comma; anything else that is indented is a new setting.
        if text.starts_with([' ', '\t']) && !statement.ends_with([',', '[', '-']) {
            statement.push(' ');
        }
        match content.strip_suffix('\\') {
            Some(part) if part.trim_end().ends_with(',') => {
                continued = Some((start, statement + part.trim_end()))
            }
            Some(part) => continued = Some((start, statement + part)),
            None => reader
                .read(&(statement + content), start, is_terminated)
                .with_context(|| format!("line {start}"))?,
        }
        Ok(())
    })?;
    if let Some((start, _)) = continued {
        bail!("line {start}: it is continued, but the file ends");
    }
    reader.finish()
}

impl Reader {
    fn read(&mut self, statement: &str, line: usize, is_terminated: bool) -> Result<()> {
        let settings = settings(statement)?;
        let get = |key| settings.get(key).copied();
        let (name, shape) = match (get("switchname"), get("blockname")) {
            (Some(name), None) => (name, Shape::Ranked),
            (None, Some(name)) => (name, Shape::Flat),
            (Some(_), Some(_)) => bail!("it has both SwitchName and BlockName"),
            (None, None) if get("nodes").or(get("switches")).is_some() => {
                bail!("it has no SwitchName or BlockName")
            }
            (None, None) => return Ok(()),
        };
        ensure!(
            self.defined_at.is_empty() || self.shape == shape,
            "switches and blocks cannot be mixed"
        );
        ensure!(!name.is_empty(), "its name is empty");
        let switch = self.graph.switch(name)?;
        if let Some(earlier) = self.defined_at.insert(switch, line) {
            bail!("its name is defined at line {earlier} already");
        }
        match (get("nodes"), get("switches"), &shape) {
            (Some(hosts), None, _) => {
                let mut listed = HashSet::new();
                expand(hosts, &mut self.names_left, |name| {
                    let host = self.graph.host(name);
                    if listed.insert(host) { self.graph.attach(host, switch, 1) } else { Ok(()) }
                })?;
            }
            (None, Some(children), Shape::Ranked) => {
                expand(children, &mut self.names_left, |name| {
                    let child = self.graph.switch(name)?;
                    self.graph.link(switch, child);
                    self.first_listed_at.entry(child).or_insert(line);
                    Ok(())
                })?;
            }
            (_, _, Shape::Ranked) => bail!("a switch needs either Nodes or Switches"),
            // Slurm allows an empty block, but as the very last bytes it is more likely a cut.
            (None, None, _) if is_terminated => {}
            _ => bail!("a block needs Nodes, and cannot have Switches"),
        }
        self.shape = shape;
        Ok(())
    }

    fn finish(self) -> Result<Graph> {
        let undefined =
            self.first_listed_at.iter().filter(|(switch, _)| !self.defined_at.contains_key(switch));
        if let Some(line) = undefined.map(|(_, line)| line).min() {
            bail!("line {line}: it lists a switch that is not defined. Is the file cut off?");
        }
        let graph = self.graph.build(self.shape);
        let ordered: HashSet<_> = graph.bottom_up().into_iter().collect();
        if let Some(line) = self
            .defined_at
            .iter()
            .filter(|(switch, _)| !ordered.contains(&(**switch as usize)))
            .map(|(_, line)| line)
            .min()
        {
            bail!("line {line}: the switches below this one form a cycle");
        }
        graph.unless_empty()
    }
}

/// `Key=value` pairs by lower-cased key. A value may be in double quotes.
fn settings(statement: &str) -> Result<HashMap<String, &str>> {
    let mut settings = HashMap::new();
    let mut rest = statement.trim();
    while !rest.is_empty() {
        let is_key = |key: &str| {
            !key.is_empty() && key.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
        };
        let pair = rest
            .split_once('=')
            .map(|(key, after)| (key.trim_end(), after.trim_start()))
            .filter(|(key, _)| is_key(key));
        let (key, after) = pair.context("expected Key=value")?;
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').context("a quote is not closed")?,
            None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
        };
        ensure!(!value.ends_with(','), "a list ends with a comma");
        ensure!(settings.insert(key.to_ascii_lowercase(), value).is_none(), "a key is given twice");
        ensure!(settings.len() <= MOST_KEYS, "it has over {MOST_KEYS} keys");
        rest = after.trim_start();
    }
    Ok(settings)
}
