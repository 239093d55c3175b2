//! Compiles many patterns into one automaton, so that each name is scanned only once.

use regex_automata::{
    Input,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson::{self, WhichCaptures},
};
use regex_syntax::{
    ParserBuilder,
    hir::{Class, Hir, HirKind},
};

use super::go_syntax;

const LONGEST_PATTERN: usize = 16 << 10;
const LARGEST_PATTERN: usize = 2 << 20;
const STATE_BYTES: usize = 24;
const RANGE_BYTES: usize = 8;

/// The size of the lazy DFA's state cache. Matching spends most of its time building states, and
/// gives up once it has refilled this cache a few times. That bounds the time without a clock.
const SCRATCH_BYTES: usize = 8 << 20;
const MOST_REFILLS: usize = 3;
/// The state cache is replaced after this many names, so the work limit grows with the cluster.
const NAMES_PER_SCRATCH: usize = 5000;

/// A parsed and validated pattern.
pub(super) struct Pattern {
    syntax: Hir,
    /// The estimated size of the compiled pattern.
    pub(super) bytes: usize,
}

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if !(1..=LONGEST_PATTERN).contains(&text.len()) {
            return Err("the pattern is empty or over 16 KiB".into());
        }
        let parse = |rust: String| {
            let syntax = ParserBuilder::new().unicode(false).utf8(false).build().parse(&rust);
            // The lines before the last one draw the pattern.
            let cause =
                |error: &str| error.lines().last().unwrap_or_default().replace("error: ", "");
            syntax.map_err(|error| cause(&error.to_string()))
        };
        let syntax = go_syntax::to_rust(text)
            .and_then(parse)
            .map_err(|cause| format!("the pattern does not compile: {cause}"))?;
        match compiled_size(&syntax) {
            bytes @ ..=LARGEST_PATTERN => Ok(Self { syntax, bytes }),
            _ => Err("the pattern would take over 2 MiB when compiled".into()),
        }
    }
}

/// Estimates a pattern's compiled size, so that an oversized one is rejected without being built.
fn compiled_size(syntax: &Hir) -> usize {
    let parts = || syntax.kind().subs().iter().map(compiled_size).fold(0, usize::saturating_add);
    match syntax.kind() {
        HirKind::Literal(literal) => literal.0.len() * STATE_BYTES,
        HirKind::Class(Class::Bytes(class)) => STATE_BYTES + class.ranges().len() * RANGE_BYTES,
        HirKind::Repetition(repetition) => {
            let copies = repetition.max.unwrap_or(repetition.min).max(1) as usize;
            let choices = copies.saturating_sub(repetition.min as usize);
            parts().saturating_mul(copies).saturating_add(choices.saturating_mul(STATE_BYTES))
        }
        HirKind::Concat(_) => parts(),
        _ => parts().saturating_add(STATE_BYTES),
    }
}

/// A compiled set of patterns. A name matches if any pattern matches any part of it.
#[derive(Clone)]
pub(crate) struct Patterns(Box<DFA>);

impl Patterns {
    pub(crate) fn single(text: &str) -> Result<Self, String> {
        Self::compile(vec![Pattern::parse(text)?])
    }

    pub(super) fn compile(patterns: Vec<Pattern>) -> Result<Self, String> {
        let all: Vec<_> = patterns.into_iter().map(|pattern| pattern.syntax).collect();
        let nfa = thompson::Compiler::new()
            .configure(thompson::Config::new().utf8(false).which_captures(WhichCaptures::None))
            .build_many_from_hir(&all)
            .map_err(|error| error.to_string())?;
        let config = DFA::config()
            .cache_capacity(SCRATCH_BYTES)
            .skip_cache_capacity_check(true)
            .minimum_cache_clear_count(Some(MOST_REFILLS));
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa);
        dfa.map(|dfa| Self(dfa.into())).map_err(|error| error.to_string())
    }

    /// Returns a function that matches names. It returns `None` once the work limit is exceeded.
    pub(crate) fn matcher(&self) -> impl FnMut(&str) -> Option<bool> {
        let (mut scratch, mut names) = (None::<Cache>, 0);
        move |name| {
            scratch.take_if(|_| names % NAMES_PER_SCRATCH == 0);
            names += 1;
            let scratch = scratch.get_or_insert_with(|| self.0.create_cache());
            let found = self.0.try_search_fwd(scratch, &Input::new(name).earliest(true));
            found.ok().map(|found| found.is_some())
        }
    }
}
