//! A line of `ibnetdiscover -p`, which has one for each port:
//!
//! ```text
//! SW 4 17 0x0002c9030001 4x NDR - CA 9 1 0x0002c9030002 ( 'MF0;leaf:MQM9700/U1' - 'gpu1 mlx5_0' )
//! SW 4 18 0x0002c9030001 4x SDR                          'MF0;leaf:MQM9700/U1'
//! ```

use anyhow::{Context, Result, ensure};

/// One end of a cable. All ports of a switch share a GUID, but each port of an adapter has its own.
pub(super) struct End<'a> {
    /// `SW`, `CA`, `RT` or `??`.
    pub(super) kind: &'a str,
    pub(super) guid: u64,
}

pub(super) struct Cable<'a> {
    pub(super) own: End<'a>,
    /// The description of the device at the `own` end.
    pub(super) description: &'a str,
    pub(super) peer: End<'a>,
}

impl<'a> End<'a> {
    /// Parses a kind, a LID, a port number and a GUID.
    fn read(mut words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let kind = words.next().filter(|kind| matches!(*kind, "SW" | "CA" | "RT" | "??"))?;
        words.next()?.parse::<u32>().ok()?;
        words.next()?.parse::<u32>().ok()?;
        Some(Self { kind, guid: u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()? })
    }

    /// Returns the ID as the plain output writes it, so that both formats yield the same names.
    pub(super) fn id(&self) -> String {
        format!("{}-{:016x}", if self.kind == "SW" { 'S' } else { 'H' }, self.guid)
    }
}

pub(super) fn recognizes(line: &str) -> bool {
    End::read(line.split_whitespace()).is_some()
}

/// Parses a line. Returns `None` for a port that is not connected.
pub(super) fn parse(line: &str) -> Result<Option<Cable<'_>>> {
    const BAD_END: &str = "expected it to end with 'description', or with ( 'own' - 'peer' )";
    let own = End::read(line.split_whitespace());
    let own = own.context("expected SW, CA or RT, a LID, a port and a GUID")?;
    let (ends, descriptions) = line.split_once('\'').context(BAD_END)?;
    let Some((_, peer)) = ends.split_once('-') else {
        ensure!(descriptions.ends_with('\'') && !ends.contains('('), BAD_END);
        return Ok(None);
    };
    let peer = End::read(peer.split_whitespace());
    let peer = peer.context("expected the other end's kind, LID, port and GUID")?;
    let both = descriptions.strip_suffix(')').and_then(|both| both.trim_end().strip_suffix('\''));
    let both = both.context(BAD_END)?;
    // Quotes in a description are not escaped.
    let parts_them = |at: &usize| {
        let after = both[at + 1..].trim_start().strip_prefix('-');
        after.is_some_and(|after| after.trim_start().starts_with('\''))
    };
    let end = both.match_indices('\'').map(|(at, _)| at).find(parts_them).context(BAD_END)?;
    Ok(Some(Cable { own, description: &both[..end], peer }))
}
