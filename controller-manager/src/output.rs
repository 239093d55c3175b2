//! Output code that the `plan` and `explain` reports share.

use std::{
    env,
    fmt::Display,
    io::{IsTerminal, stdout},
};

/// How a report is printed.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// A text style. Its value is the parameter of the ANSI escape sequence.
#[derive(Clone, Copy)]
pub(crate) enum Style {
    Plain = 0,
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// A human-readable report, built line by line.
pub(crate) struct Page {
    text: String,
    has_colour: bool,
}

impl Page {
    pub(crate) fn for_stdout() -> Self {
        let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self::new(stdout().is_terminal() && !is_refused)
    }

    pub(crate) fn new(has_colour: bool) -> Self {
        Self { text: String::new(), has_colour }
    }

    /// Appends a line. Any user of the cluster may have written part of it, so control characters
    /// are escaped to prevent forged lines and terminal escape sequences.
    pub(crate) fn line(&mut self, style: Style, line: impl Display) {
        let is_styled = self.has_colour && !matches!(style, Style::Plain);
        if is_styled {
            self.text += &format!("\x1b[{}m", style as u8);
        }
        for character in line.to_string().chars() {
            match character {
                _ if character.is_control() => self.text.extend(character.escape_default()),
                _ => self.text.push(character),
            }
        }
        self.text += if is_styled { "\x1b[0m\n" } else { "\n" };
    }

    /// Starts a paragraph.
    pub(crate) fn heading(&mut self, line: impl Display) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.line(Style::Bold, line);
    }

    pub(crate) fn into_text(self) -> String {
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_escape_sequences_reach_the_terminal() {
        for (has_colour, expected) in
            [(false, "a\\n\\u{1b}[2Jé\n"), (true, "\x1b[31ma\\n\\u{1b}[2Jé\x1b[0m\n")]
        {
            let mut page = Page::new(has_colour);
            page.line(Style::Red, "a\n\x1b[2Jé");
            assert_eq!(page.into_text(), expected);
        }
    }
}
