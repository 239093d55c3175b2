//! Many patterns as one automaton, so that a name is read once however many there are.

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

/// Matching builds states as names call for them, and its time goes into those. It gives up once
/// it has filled this much memory a few times over, which bounds the time without a clock.
const SCRATCH_BYTES: usize = 8 << 20;
const MOST_REFILLS: usize = 3;
/// The scratch space is renewed after this many names, so the limit grows with the cluster.
const NAMES_PER_SCRATCH: usize = 5000;

/// A pattern that is known to be right.
pub(super) struct Pattern {
    syntax: Hir,
    /// About what it takes once compiled.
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

/// Reckoned beforehand, so that too much is refused without being built.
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

/// Matches a name if any of its patterns matches any part of it.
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

    /// The function gives `None` once matching has taken too much work.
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
