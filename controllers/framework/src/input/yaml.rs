use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

/// Reads one YAML document. An error names the line, and shows none of the text around it.
///
/// YAML forbids indenting with tabs. Such a file is read all the same if every usual tab width
/// under which it is valid gives the same result.
pub fn parse_yaml<T: DeserializeOwned + PartialEq>(text: &str) -> Result<T> {
    let text = text.trim_start_matches('\u{feff}');
    let error = match parse(text) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    if !text.contains('\t') {
        return Err(error);
    }
    let mut readings =
        [2, 4, 8].into_iter().filter_map(|width| parse(&expand_indentation(text, width)).ok());
    readings.next().filter(|first| readings.all(|other| other == *first)).ok_or(error)
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // Callers limit the size of the text. The default would end an inventory at about 5,000
        // nodes.
        budget: serde_saphyr::budget! {
            max_nodes: 2_000_000,
            max_events: 4_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| anyhow!(error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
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
