use std::collections::HashMap;

use anyhow::{Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::{self, Event, Parser};

/// The parser's default limit would reject an inventory file of more than about 5,000 nodes.
const MOST_VALUES: usize = 2_000_000;
const MOST_TEXT_BYTES: usize = 32 << 20;
const MOST_ANCHORED_EVENTS: usize = 200_000;
/// The limit on the number of keys in one mapping, and on the values in one complex key or merge.
const MOST_BUFFERED: usize = 10_000;
const SHORT_TEXT_BYTES: usize = 768 << 10;

/// Parses one YAML document. An error gives the line number, but does not quote the text.
///
/// YAML forbids indenting with tabs, but this function accepts tabs if the meaning is unambiguous.
/// It tries tab widths of 2, 4 and 8, and all widths that give valid YAML must give the same
/// result.
pub fn parse_yaml<T: DeserializeOwned + PartialEq>(text: &str) -> Result<T> {
    parse_yaml_up_to(text, MOST_VALUES)
}

/// Like [`parse_yaml`], but rejects a document that has more than `most_values` keys and values
/// after its aliases are expanded.
///
/// Use this for types that need a lot of memory for each value, such as `serde_json::Value`.
pub fn parse_yaml_up_to<T: DeserializeOwned + PartialEq>(
    text: &str,
    most_values: usize,
) -> Result<T> {
    let text = text.trim_start_matches('\u{feff}');
    let error = match parse(text, most_values) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    if !text.contains('\t') {
        return Err(error);
    }
    let reading = |width| parse(&expand_indentation(text, width), most_values).ok();
    let mut readings = [2, 4, 8].into_iter().filter_map(reading);
    readings.next().filter(|first| readings.all(|other| other == *first)).ok_or(error)
}

fn parse<T: DeserializeOwned>(text: &str, most_values: usize) -> Result<T> {
    // The check costs a second pass. A short text without aliases cannot expand enough to need it.
    if text.len() > SHORT_TEXT_BYTES || text.contains('*') {
        check_shape(text)?;
    }
    let options = serde_saphyr::options! {
        with_snippet: false,
        // The parser would buffer comments, and reject 33 comment lines before a list's first
        // entry.
        emit_comments: false,
        // Callers limit the size of the text. These budgets limit how far aliases can expand it.
        budget: serde_saphyr::budget! {
            max_nodes: most_values,
            max_events: most_values.saturating_mul(2),
            max_total_scalar_bytes: most_values.saturating_mul(128).min(MOST_TEXT_BYTES),
            max_recorded_anchor_events: MOST_ANCHORED_EVENTS,
            max_recorded_anchor_bytes: MOST_TEXT_BYTES / 2,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| anyhow!(error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
}

/// A sequence or mapping whose end the parser has not reached yet.
struct Collection {
    anchor: usize,
    is_mapping: bool,
    children: usize,
    /// The number of values that precede this collection in the document.
    start: usize,
    /// Whether the latest child was the merge key `<<`, or may resolve to it.
    merges: bool,
}

/// Rejects documents that would make the deserializer buffer too much.
///
/// The deserializer buffers all keys of a mapping, and the whole of a complex key or a merge, at
/// over 100 bytes for each value. Its budget does not limit these buffers. Syntax errors are
/// ignored here, because the deserializer reports them.
fn check_shape(text: &str) -> Result<()> {
    let (mut open, mut anchored_sizes, mut values) = (Vec::new(), HashMap::new(), 0usize);
    let options = granit_parser::options! { emit_comments: false };
    for (event, span) in Parser::new_from_str_with_options(text, options).map_while(Result::ok) {
        let (anchor, start, added) = match &event {
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let is_mapping = matches!(event, Event::MappingStart(..));
                open.push(Collection {
                    anchor: *anchor,
                    is_mapping,
                    children: 0,
                    start: values,
                    merges: false,
                });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => match open.pop() {
                Some(Collection { anchor, start, .. }) => (anchor, start, 1),
                None => continue,
            },
            Event::Scalar(..) => (0, values, 1),
            Event::Alias(anchor) => (0, values, anchored_sizes.get(anchor).copied().unwrap_or(1)),
            _ => continue,
        };
        values = values.saturating_add(added);
        let size = values - start;
        // An alias or a tagged scalar can also act as `<<`, so the same limit applies after them.
        let merges = matches!(&event, Event::Alias(_) | Event::Scalar(.., Some(_)))
            || matches!(&event, Event::Scalar(text, ..) if text == "<<");
        if anchor != 0 {
            anchored_sizes.insert(anchor, size);
        }
        let Some(parent) = open.last_mut().filter(|parent| parent.is_mapping) else { continue };
        let is_buffered = parent.children % 2 == 0 || parent.merges;
        (parent.children, parent.merges) = (parent.children + 1, merges);
        let line = span.start.line();
        ensure!(
            parent.children <= 2 * MOST_BUFFERED,
            "a mapping has over 10,000 keys at line {line}"
        );
        ensure!(
            !is_buffered || size <= MOST_BUFFERED,
            "a key or merge has over 10,000 values at line {line}"
        );
    }
    Ok(())
}

fn expand_indentation(text: &str, tab_width: usize) -> String {
    let expand = |line: &str| {
        let content = line.trim_start_matches([' ', '\t']);
        let advance = |column, blank| {
            if blank == b'\t' { column + tab_width - column % tab_width } else { column + 1 }
        };
        " ".repeat(line[..line.len() - content.len()].bytes().fold(0, advance)) + content
    };
    text.split_inclusive('\n').map(expand).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn long(text: &str) -> String {
        format!("{text}\n#{}", "x".repeat(SHORT_TEXT_BYTES))
    }

    #[test]
    fn entries_may_be_commented_out_at_any_length() {
        let comments = "# - name: a\n".repeat(100);
        let value: Value = parse_yaml(&format!("list:\n{comments}- name: b\n")).unwrap();
        assert_eq!(value["list"][0]["name"], "b");
        let keys: String = (0..10_001).map(|key| format!("k{key}: 0,")).collect();
        assert!(parse_yaml::<Value>(&long(&format!("list:\n{comments}- {{{keys}}}"))).is_err());
    }

    #[test]
    fn what_the_deserializer_would_hold_at_once_is_limited() {
        let keys = |count| (0..count).map(|key| format!("k{key}: 0,")).collect::<String>();
        let (many, some) = (keys(10_001), keys(1000));
        for (text, expected) in [
            (format!("\n{{{many}}}"), "a mapping has over 10,000 keys at line 2"),
            (format!("? [{many}]\n: 0"), "a key or merge has over 10,000 values at line 1"),
            (format!("<<: {{a: [{many}]}}"), "a key or merge has over 10,000 values at line 1"),
            (
                format!("a: &a {{{some}}}\n<<: [*a, *a, *a, *a, *a]"),
                "a key or merge has over 10,000 values at line 2",
            ),
        ] {
            assert_eq!(parse_yaml::<Value>(&long(&text)).unwrap_err().to_string(), expected);
            assert_eq!(
                parse_yaml::<Value>(&text).is_err_and(|error| error.to_string() == expected),
                text.contains('*')
            );
        }
        let merged = format!("a: &a {{{some}}}\nb: {{<<: *a, c: [{many}]}}");
        assert_eq!(parse_yaml::<Value>(&merged).unwrap()["b"]["k999"], 0);
        let error = parse_yaml_up_to::<Value>(&merged, 20_000).unwrap_err().to_string();
        assert!(error.contains("too large") && error.contains("line 2"), "{error}");
    }
}
