//! Draws the tree as a table, with one line per HyperNode however many Nodes it holds.

use std::{
    cmp::{Ordering, Reverse},
    collections::BTreeMap,
    fmt::Display,
    sync::Arc,
};

use shared_informers::records::Node;

use super::{
    super::hierarchy::Hierarchy,
    supply::{Amounts, Supply},
};

const WIDEST_NODE_LIST: usize = 48;

pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn draw(
    hierarchy: &Hierarchy,
    nodes: &[Arc<Node>],
    supply: Option<&Supply>,
    lowest_tier: u64,
) -> String {
    let name_of = |node: &usize| nodes[*node].meta.name().as_str();
    let rows = rows(hierarchy, lowest_tier);
    let width = rows
        .iter()
        .map(|(branch, _)| branch.chars().count())
        .max()
        .unwrap_or(0)
        .max("HYPERNODE".len());
    let digits = supply.map_or(0, |it| it.in_all.total.to_string().len()).max("TOTAL".len());
    let columns =
        |total: &dyn Display, free: &dyn Display| format!("  {total:>digits$}  {free:>digits$}");
    let headings = supply.map(|_| columns(&"TOTAL", &"FREE")).unwrap_or_default();
    let mut lines = vec![format!("{:width$}  TIER  NODES{headings}", "HYPERNODE")];
    lines.truncate(rows.len());
    for (branch, at) in rows {
        let entry = &hierarchy.0[at];
        let amounts = supply.map(|supply| supply.by_hypernode[at]);
        let amounts = amounts.map(|it| columns(&it.total, &it.free)).unwrap_or_default();
        let (mark, members) = (
            if entry.problems.is_empty() { ' ' } else { '!' },
            node_list(entry.nodes.iter().map(name_of)),
        );
        let padding = " ".repeat(width - branch.chars().count());
        lines.push(
            format!(
                "{branch}{padding}  {:>4}  {:>5}{amounts}{mark} {members}",
                entry.record.tier, entry.node_count
            )
            .trim_end()
            .into(),
        );
    }
    lines.extend((!lines.is_empty()).then(String::new));

    let outside = hierarchy.nodes_outside(nodes.len());
    let (hypernodes, all) =
        (count(hierarchy.0.len() as u64, "HyperNode"), count(nodes.len() as u64, "Node"));
    lines.push(format!("{hypernodes} over {} of {all}", nodes.len() - outside.len()));
    if let Some(Supply { resource, in_all: Amounts { total, free }, .. }) = supply {
        lines.push(format!("{free} of the cluster's {total} {resource} are free"));
    }
    if !outside.is_empty() {
        lines.push(format!("In no HyperNode: {}", node_list(outside.iter().map(name_of))));
    }
    for entry in &hierarchy.0 {
        lines.extend(
            entry.problems.iter().map(|problem| format!("! {}: {}", entry.name(), problem.message)),
        );
    }
    lines.push(String::new());
    lines.join("\n")
}

/// Returns the rows depth first from the roots, followed by HyperNodes that a cycle makes
/// unreachable. The children of each HyperNode are listed only once.
fn rows(hierarchy: &Hierarchy, lowest_tier: u64) -> Vec<(String, usize)> {
    let is_shown = |at: &usize| hierarchy.0[*at].record.tier >= lowest_tier;
    let in_reading_order = |at: &usize| NaturalOrder(hierarchy.0[*at].name());
    let mut tops: Vec<_> = (0..hierarchy.0.len()).filter(is_shown).collect();
    tops.sort_by_cached_key(|at| {
        (
            !hierarchy.0[*at].parents.is_empty(),
            Reverse(hierarchy.0[*at].record.tier),
            in_reading_order(at),
        )
    });
    let (mut rows, mut expanded) = (Vec::new(), vec![false; hierarchy.0.len()]);
    for top in tops {
        let mut pending =
            Vec::from_iter((!expanded[top]).then(|| (top, String::new(), String::new())));
        while let Some((at, branch, indent)) = pending.pop() {
            let entry = &hierarchy.0[at];
            if std::mem::replace(&mut expanded[at], true) {
                rows.push((format!("{branch}{} (again)", entry.name()), at));
                continue;
            }
            rows.push((format!("{branch}{}", entry.name()), at));
            let mut children: Vec<_> = entry.children.iter().copied().filter(is_shown).collect();
            children.sort_by_cached_key(in_reading_order);
            for (from_last, child) in children.into_iter().rev().enumerate() {
                let (branch, more) =
                    if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                pending.push((child, format!("{indent}{branch}"), format!("{indent}{more}")));
            }
        }
    }
    rows
}

/// Puts `rack-2` before `rack-10`.
#[derive(PartialEq, Eq)]
struct NaturalOrder<'a>(&'a str);

impl Ord for NaturalOrder<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let [own, other] = [self.0, other.0].map(|name| {
            let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run))
        });
        own.cmp(other)
    }
}

impl PartialOrd for NaturalOrder<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Formats names as a Slurm host list, such as `gpu[01-16,20]`, truncated to a readable width.
fn node_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut families: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for name in names {
        let (host, domain) = name.split_at(name.find('.').unwrap_or(name.len()));
        let (stem, digits) =
            host.split_at(host.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        families
            .entry((NaturalOrder(stem), stem, domain, digits.is_empty()))
            .or_default()
            .push(digits);
        // Later groups of names would be truncated anyway.
        if families.len() > WIDEST_NODE_LIST {
            families.pop_last();
        }
    }
    let family = |((_, stem, domain, _), mut numbers): (_, Vec<&str>)| {
        if let [only] = numbers[..] {
            return format!("{stem}{only}{domain}");
        }
        numbers.sort_by_key(|digits| (digits.len(), *digits));
        let follows = |a: &&str, b: &&str| {
            a.parse::<u64>()
                .is_ok_and(|number| format!("{:01$}", u128::from(number) + 1, a.len()) == *b)
        };
        let range = |run: &[&str]| {
            if let [first, .., last] = run { format!("{first}-{last}") } else { run.concat() }
        };
        format!(
            "{stem}[{}]{domain}",
            numbers.chunk_by(follows).map(range).collect::<Vec<_>>().join(",")
        )
    };
    let list = families.into_iter().map(family).collect::<Vec<_>>().join(", ");
    let cut = list
        .match_indices(',')
        .map(|(at, _)| at)
        .take_while(|at| *at <= WIDEST_NODE_LIST)
        .last()
        .or(list.find(','));
    match cut.filter(|_| list.len() > WIDEST_NODE_LIST) {
        Some(cut) => format!("{}, …", &list[..cut]),
        None => list,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::super::testing::*, *};

    #[test]
    fn a_tree_shows_counts_ranges_and_problems() {
        let nodes = ["gpu09", "gpu10", "gpu12", "n1.example.com", "n2.example.com", "spare"]
            .map(|name| node(name, &[]));
        let hypernodes = [
            leaf("rack-10", &["n1.example.com", "n2.example.com"]),
            leaf("rack-2", &["gpu09", "gpu10", "gpu12"]),
            parent("spine", 2, &["rack-10", "rack-2", "rack-3"]),
            parent("loop", 2, &["loop"]),
        ];
        let expected = "\
HYPERNODE        TIER  NODES
spine               2      5!
├─ rack-2           1      3  gpu[09-10,12]
└─ rack-10          1      2  n[1-2].example.com
loop                2      0!
└─ loop (again)     2      0!

4 HyperNodes over 5 of 6 Nodes
In no HyperNode: spare
! loop: it is its own descendant
! loop: its child loop has tier 2, which is not below its own 2
! spine: its child rack-3 does not exist
";
        let hierarchy = Hierarchy::new(records(&hypernodes), &nodes);
        assert_eq!(draw(&hierarchy, &nodes, None, 0), expected);
        assert!(!draw(&hierarchy, &nodes, None, 2).contains("─ rack"));
    }

    #[test]
    fn a_long_list_of_nodes_is_cut() {
        let names: Vec<_> = (0..500).map(|n| format!("ip-{n}-x")).collect();
        assert_eq!(
            node_list(names.iter().map(String::as_str)),
            "ip-0-x, ip-1-x, ip-2-x, ip-3-x, ip-4-x, ip-5-x, …"
        );
    }
}
