//! Slurm's host lists, such as `gpu[001-016,20],r[1-2]n[1-4]`.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};

/// The limit on the names that all lists of one file expand to.
pub(super) const MOST_NAMES: u64 = 200_000;
const LONGEST_NAME: usize = 253;

enum Part<'a> {
    Text(&'a str),
    Numbers(Vec<Range>),
}

struct Range {
    first: u64,
    last: u64,
    /// The number of digits in `first`, including leading zeros.
    width: usize,
}

const TOO_MANY: &str = "the lists expand to over 200000 names";

/// Calls `visit` for each name in a list, and subtracts the number of names from `budget`. A
/// pattern that exceeds the budget is rejected before it is expanded.
pub(super) fn expand(
    list: &str,
    budget: &mut u64,
    mut visit: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let mut in_brackets = false;
    let is_separator = |c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    let mut patterns = list.split(is_separator).filter(|pattern| !pattern.is_empty()).peekable();
    ensure!(patterns.peek().is_some(), "a list is empty");
    for pattern in patterns {
        visit_names(&parse(pattern, budget)?, &mut String::new(), &mut visit)?;
    }
    Ok(())
}

/// Expands `parts` recursively. Each part adds at least one character, so the limit on a name's
/// length bounds the depth.
fn visit_names(
    parts: &[Part<'_>],
    name: &mut String,
    visit: &mut impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let start = name.len();
    match parts {
        [] => visit(name)?,
        [Part::Text(text), rest @ ..] => {
            name.push_str(text);
            visit_names(rest, name, visit)?;
        }
        [Part::Numbers(ranges), rest @ ..] => {
            for &Range { first, last, width } in ranges {
                for number in first..=last {
                    name.truncate(start);
                    write!(name, "{number:0width$}")?;
                    visit_names(rest, name, visit)?;
                }
            }
        }
    }
    Ok(())
}

fn parse<'a>(mut pattern: &'a str, budget: &mut u64) -> Result<Vec<Part<'a>>> {
    let (mut parts, mut longest, mut count) = (Vec::new(), 0, 1u64);
    while !pattern.is_empty() {
        let part;
        (part, pattern) = match pattern.strip_prefix('[') {
            Some(inside) => {
                let (ranges, rest) = inside.split_once(']').context("a [ is not closed")?;
                // Stop parsing at one range over the budget, which is enough to fail below.
                let ranges = ranges.split(',').take(*budget as usize + 1);
                (Part::Numbers(ranges.map(range).collect::<Result<_>>()?), rest)
            }
            None => {
                let (text, rest) = pattern.split_at(pattern.find('[').unwrap_or(pattern.len()));
                ensure!(!text.contains(']'), "a ] was not opened");
                (Part::Text(text), rest)
            }
        };
        longest += part.longest();
        ensure!(longest <= LONGEST_NAME, "a name is over {LONGEST_NAME} characters long");
        count = count.saturating_mul(part.count());
        ensure!(count <= *budget, TOO_MANY);
        parts.push(part);
    }
    *budget -= count;
    Ok(parts)
}

fn range(text: &str) -> Result<Range> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let number = |digits: &str| {
        let number = digits.trim().parse().ok().filter(|_| !digits.contains('+'));
        number.context("brackets may hold only numbers and ranges, such as [1-4,07]")
    };
    let range = Range { first: number(first)?, last: number(last)?, width: first.trim().len() };
    ensure!(range.first <= range.last, "a range runs backwards");
    Ok(range)
}

impl Part<'_> {
    fn count(&self) -> u64 {
        match self {
            Self::Text(_) => 1,
            Self::Numbers(ranges) => ranges.iter().fold(0, |count, range| {
                count.saturating_add(range.last - range.first).saturating_add(1)
            }),
        }
    }

    fn longest(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Numbers(ranges) => ranges
                .iter()
                .map(|range| range.width.max(range.last.to_string().len()))
                .max()
                .unwrap_or(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> Result<String, String> {
        let mut names = Vec::new();
        let expanded = expand(list, &mut MOST_NAMES.clone(), |name| {
            names.push(name.to_owned());
            Ok(())
        });
        expanded.map(|()| names.join(" ")).map_err(|error| error.to_string())
    }

    #[test]
    fn padding_is_kept_and_brackets_multiply() {
        assert_eq!(names("gpu[008-010,20],x").unwrap(), "gpu008 gpu009 gpu010 gpu20 x");
        assert_eq!(names("r[1-2]n[9-10]-ib").unwrap(), "r1n9-ib r1n10-ib r2n9-ib r2n10-ib");
    }

    #[test]
    fn bad_and_huge_lists_are_refused() {
        for (list, error) in [
            ("n[1-", "a [ is not closed"),
            ("n1]", "a ] was not opened"),
            ("n[4-1]", "a range runs backwards"),
            ("n[a-z]", "brackets may hold only"),
            ("n[[1]]", "brackets may hold only"),
            (",", "a list is empty"),
            ("n[0-18446744073709551615]", "the lists expand to over 200000 names"),
            ("a[1-1000]b[1-1000]", "the lists expand to over 200000 names"),
            (&format!("{}[1-9]", "n".repeat(253)), "a name is over 253"),
        ] {
            assert!(names(list).unwrap_err().starts_with(error), "{list}");
        }
    }
}
