//! Reads a fabric's file line by line, since the whole file could take a quarter of the memory
//! limit.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The limit in bytes of UTF-8. It also applies to a Slurm line together with its continuations.
pub(super) const LONGEST_LINE: usize = 8 << 20;

pub(super) struct Line<'a> {
    /// The text without the line ending.
    pub(super) text: &'a str,
    pub(super) number: usize,
    pub(super) is_terminated: bool,
}

impl Line<'_> {
    /// Returns the text without its comment and surrounding whitespace.
    pub(super) fn content(&self) -> &str {
        self.text.split('#').next().unwrap_or_default().trim()
    }
}

/// Calls `read` for each line. Lines may end with LF, CRLF or CR.
///
/// The text is UTF-8, or UTF-16 with a byte-order mark. Decoding is lossy, because names are ASCII
/// and a comment in another encoding does no harm.
pub(super) fn for_each_line(
    bytes: impl Read,
    mut read: impl FnMut(Line<'_>) -> Result<()>,
) -> Result<()> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    let decoder = decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes);
    let (mut input, mut line) = (BufReader::new(decoder), Vec::new());
    let (mut number, mut follows_cr) = (1, false);
    loop {
        let buffer = input.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', buffer);
        let (ending, is_last) = (end.map(|end| buffer[end]), buffer.is_empty());
        let length = end.unwrap_or(buffer.len());
        line.extend_from_slice(&buffer[..length]);
        input.consume(length + usize::from(end.is_some()));
        ensure!(line.len() <= LONGEST_LINE, "line {number}: it is over 8 MiB");
        if ending.is_none() && !is_last {
            continue;
        }
        let ends_crlf = follows_cr && line.is_empty() && ending == Some(b'\n');
        follows_cr = ending == Some(b'\r');
        if !ends_crlf {
            let text = str::from_utf8(&line)?.trim_start_matches('\u{feff}');
            read(Line { text, number, is_terminated: !is_last })?;
            number += 1;
        }
        if is_last {
            return Ok(());
        }
        line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(bytes: impl Read) -> Result<String> {
        let mut all = String::new();
        for_each_line(bytes, |line| {
            all += &format!(
                "{}:{}{}",
                line.number,
                line.text,
                if line.is_terminated { "|" } else { "" }
            );
            Ok(())
        })?;
        Ok(all)
    }

    #[test]
    fn encodings_and_line_endings_give_the_same_lines() {
        let utf16 =
            |unit: fn(u16) -> [u8; 2]| "\u{feff}a\r\n\r\nb".encode_utf16().flat_map(unit).collect();
        let plain = ["a\n\nb", "a\r\rb", "\u{feff}a\r\n\nb"].map(Vec::from);
        for bytes in plain.into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
            assert_eq!(lines(&*bytes).unwrap(), "1:a|2:|3:b");
        }
        assert_eq!(lines(&b"# \xe9\n"[..]).unwrap(), "1:# \u{fffd}|2:");
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = lines(b"\n".chain(std::io::repeat(b'x'))).unwrap_err();
        assert_eq!(error.to_string(), "line 2: it is over 8 MiB");
    }
}
