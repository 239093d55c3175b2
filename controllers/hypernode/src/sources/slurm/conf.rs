//! `topology.conf`, and the output of `scontrol show topology`, which has more keys.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};

use super::{
    super::{
        Graph, GraphBuilder,
        graph::Doubt,
        lines::{LONGEST_LINE, Line},
    },
    Options,
    units::{Kind, Unit, Units, listed},
};

/// The limit on keys in one line. Slurm itself knows about a dozen.
const MOST_KEYS: usize = 100;
/// Slurm allows 16.
const MOST_BLOCK_SIZES: usize = 64;
const NAME_KEYS: [(&str, Kind); 4] = [
    ("switchname", Kind::Switch),
    ("blockname", Kind::Block),
    ("ringname", Kind::Ring),
    ("torusname", Kind::Torus),
];
/// Keys that only `scontrol` prints. Its output always ends with a line break.
const PRINTED_KEYS: [&str; 4] = ["level", "blockindex", "ringsize", "dims"];

pub(super) struct Reader {
    pub(super) units: Units,
    /// The block sizes read so far, or `None` if `blockTiers` is off.
    block_sizes: Option<BTreeSet<u64>>,
    /// The starting line and the text so far of a statement that is continued with a backslash.
    continued: Option<(usize, String)>,
    doubt: Option<Doubt>,
}

impl Reader {
    pub(super) fn new(graph: GraphBuilder, options: &Options) -> Self {
        let block_sizes = options.block_tiers.then(BTreeSet::new);
        Self { units: Units::new(graph), block_sizes, continued: None, doubt: None }
    }

    pub(super) fn add(&mut self, line: &Line<'_>) -> Result<()> {
        let content = line.content();
        if content.is_empty() {
            return Ok(());
        }
        let (start, mut statement) = self.continued.take().unwrap_or((line.number, String::new()));
        ensure!(statement.len() + content.len() <= LONGEST_LINE, "line {start}: it is over 8 MiB");
        // An indented continuation line starts a new setting, unless a host list is still open.
        if line.text.starts_with([' ', '\t']) && !statement.ends_with([',', '[', '-']) {
            statement.push(' ');
        }
        match content.strip_suffix('\\') {
            Some(part) if part.trim_end().ends_with(',') => {
                self.continued = Some((start, statement + part.trim_end()))
            }
            Some(part) => self.continued = Some((start, statement + part)),
            None => self
                .read(&(statement + content), start, line.is_terminated)
                .with_context(|| format!("line {start}"))?,
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Graph> {
        if let Some((start, _)) = self.continued {
            bail!("line {start}: it is continued, but the file ends");
        }
        let sizes = self.block_sizes.map(Vec::from_iter);
        Ok(Graph { doubt: self.doubt, ..self.units.finish(sizes.as_deref())? })
    }

    fn read(&mut self, statement: &str, line: usize, is_terminated: bool) -> Result<()> {
        let first_word = statement.split_whitespace().next().unwrap_or_default();
        ensure!(
            !first_word.eq_ignore_ascii_case("include"),
            "Include is not supported. Use the output of scontrol show topology instead"
        );
        let settings = settings(statement)?;
        let get = |key: &str| settings.get(key).copied();
        let number = |key, text: &str| {
            text.trim().parse::<u64>().ok().with_context(|| format!("{key} is not a whole number"))
        };
        let mut may_lack_its_end = PRINTED_KEYS.iter().any(|key| get(key).is_some());
        if let Some((sizes, list)) =
            self.block_sizes.as_mut().zip(get("blocksizes").or(get("blocksize")))
        {
            for size in list.split(',') {
                sizes.insert(number("BlockSizes", size)?);
                ensure!(sizes.len() <= MOST_BLOCK_SIZES, "there are over 64 block sizes");
            }
            may_lack_its_end = true;
        }

        let (mut nodes, children) = (listed(get("nodes")), listed(get("switches")));
        let mut names = NAME_KEYS.iter().filter_map(|(key, kind)| Some((*kind, get(key)?)));
        match (names.next(), names.next()) {
            (Some(_), Some(_)) => {
                bail!("it has more than one of SwitchName, BlockName and RingName")
            }
            // Skip aggregated blocks and torus placements, which are derived from other lines.
            _ if get("aggregatedblock").or(get("placementdims")).is_some() => {}
            (Some((kind, name)), None) => {
                // Above the leaves, scontrol also lists all the nodes further down.
                if get("level").map(|level| number("Level", level)).transpose()? > Some(0) {
                    // Accept a hand-written leaf with `Level=1`, which has only a name, Level and
                    // Nodes.
                    ensure!(
                        children.is_some()
                            || (is_terminated && nodes.is_some() && settings.len() == 3),
                        "its Level is above 0, but it has no Switches"
                    );
                    nodes = nodes.filter(|_| children.is_none());
                }
                if nodes.or(children).is_none() {
                    let is_known = |key: &String| {
                        NAME_KEYS.iter().any(|(name, _)| name == key)
                            || PRINTED_KEYS.contains(&key.as_str())
                            || matches!(&**key, "nodes" | "switches" | "linkspeed" | "blocksize")
                    };
                    ensure!(
                        settings.keys().all(is_known),
                        "it has an unknown key, and neither Nodes nor Switches"
                    );
                    may_lack_its_end = true;
                }
                let place = get("blockindex").map(|at| number("BlockIndex", at)).transpose()?;
                self.units.add(&Unit { kind, name, nodes, children, line }, place)?;
            }
            (None, _) => {
                ensure!(nodes.or(children).is_none(), "it has no SwitchName, BlockName or RingName")
            }
        }
        self.doubt = (may_lack_its_end && !is_terminated).then_some(Doubt::NoLastLineBreak);
        Ok(())
    }
}

/// Parses `Key=value` pairs, and lower-cases the keys. A value may be empty, or in double quotes.
fn settings(statement: &str) -> Result<HashMap<String, &str>> {
    fn key_of(text: &str) -> Option<(&str, &str)> {
        let (key, after) =
            text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
        after.trim_start().strip_prefix('=').filter(|_| !key.is_empty()).map(|after| (key, after))
    }
    let mut settings = HashMap::new();
    let mut rest = statement.trim();
    while !rest.is_empty() {
        let (key, after) = key_of(rest).context("expected Key=value")?;
        let text = after.trim_start();
        let (value, after) = match text.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').context("a quote is not closed")?,
            None if text.len() < after.len() && key_of(text).is_some() => ("", text),
            None => text.split_once(char::is_whitespace).unwrap_or((text, "")),
        };
        ensure!(!value.ends_with(','), "a list ends with a comma");
        ensure!(settings.insert(key.to_ascii_lowercase(), value).is_none(), "a key is given twice");
        ensure!(settings.len() <= MOST_KEYS, "it has over {MOST_KEYS} keys");
        rest = after.trim_start();
    }
    Ok(settings)
}
