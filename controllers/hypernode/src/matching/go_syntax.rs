//! Translates a regular expression from Go's syntax, which Volcano's scheduler uses, into Rust's.
//!
//! The result matches bytes, since Node names are ASCII. This gives `\w`, `\d` and `\b` their Go
//! meaning, and keeps the large Unicode tables out of the automaton. Syntax that is invalid in both
//! languages is passed through, so that Rust's parser reports it.

use regex_syntax::hir::{Class, HirKind};

/// Replaces every non-ASCII character, since none can occur in a Node name.
const NOT_ASCII: u8 = 0x80;

enum Atom {
    Byte(u8),
    /// In Rust's syntax.
    Text(String),
}

impl Atom {
    fn of(code: u32) -> Self {
        Self::Byte(code.min(NOT_ASCII.into()) as u8)
    }

    fn spell(self) -> String {
        match self {
            Self::Byte(byte) => format!(r"\x{byte:02x}"),
            Self::Text(text) => text,
        }
    }
}

pub(super) fn to_rust(pattern: &str) -> Result<String, String> {
    let (mut rest, mut rust) = (Rest(pattern), String::new());
    while let Some(next) = rest.next() {
        match next {
            '\\' if rest.eat("Q") => {
                let quoted;
                (quoted, rest.0) = rest.0.split_once(r"\E").unwrap_or((rest.0, ""));
                rust.extend(quoted.chars().map(|literal| Atom::of(literal.into()).spell()));
            }
            '\\' => rust += &rest.escape()?.spell(),
            '[' => rust += &rest.class()?,
            '(' => rust += &rest.group(),
            '{' if !starts_with_counts(rest.0) => rust += r"\{",
            other if other.is_ascii() => rust.push(other),
            other => rust += &Atom::of(other.into()).spell(),
        }
    }
    Ok(rust)
}

/// Returns whether the text after a `{` is a repeat count. Go treats the brace as a literal unless
/// `n}`, `n,}` or `n,m}` follows.
fn starts_with_counts(text: &str) -> bool {
    let (counts, after) =
        text.split_at(text.bytes().take_while(|c| c.is_ascii_digit() || *c == b',').count());
    let is_count = |count: &str| count == "0" || count.starts_with(|c| matches!(c, '1'..='9'));
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    after.starts_with('}')
        && is_count(least)
        && (most.is_empty() || is_count(most) && !most.contains(','))
}

/// The unread part of a pattern. A method that parses a construct expects its opening character to
/// have been consumed.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn next(&mut self) -> Option<char> {
        let next = self.0.chars().next()?;
        self.take(next.len_utf8());
        Some(next)
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(length);
        taken
    }

    fn take_while(&mut self, most: usize, fits: impl Fn(u8) -> bool) -> &'a str {
        self.take(self.0.bytes().take(most).take_while(|c| c.is_ascii() && fits(*c)).count())
    }

    fn eat(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    /// Reads an escape's argument: the text in braces, or else up to `usual_length` characters.
    fn argument(&mut self, usual_length: usize) -> Result<&'a str, String> {
        if !self.eat("{") {
            return Ok(self.take_while(usual_length, |c| c.is_ascii_alphanumeric()));
        }
        let argument;
        (argument, self.0) = self.0.split_once('}').ok_or("a { is not closed")?;
        Ok(argument)
    }

    fn escape(&mut self) -> Result<Atom, String> {
        let number = |digits: &str, radix| {
            let code = u32::from_str_radix(digits, radix).ok();
            let code = code.filter(|code| *code <= char::MAX.into() && !digits.starts_with('+'));
            code.map(Atom::of).ok_or_else(|| "an escape is no character code".to_owned())
        };
        let octal = self.take_while(3, |c| matches!(c, b'0'..=b'7'));
        if octal.len() > 1 || octal == "0" {
            return number(octal, 8);
        }
        if !octal.is_empty() {
            return Err("backreferences are not supported".into());
        }
        Ok(match self.next().ok_or(r"it ends with a \")? {
            'x' => {
                let is_braced = self.0.starts_with('{');
                let digits = self.argument(2)?;
                number(if is_braced || digits.len() == 2 { digits } else { "" }, 16)?
            }
            'u' => number(self.argument(4)?, 16)?,
            'U' => number(self.argument(8)?, 16)?,
            kind @ ('p' | 'P') => Atom::Text(unicode_class(self.argument(1)?, kind == 'P')?),
            // Unlike Go's, Rust's `\s` includes the vertical tab.
            's' => Atom::Text(r"[\t\n\f\r\x20]".into()),
            'S' => Atom::Text(r"[^\t\n\f\r\x20]".into()),
            kind @ ('a' | 'f' | 'n' | 'r' | 't' | 'v') => {
                Atom::Byte(7 + "abtnvfr".find(kind).unwrap_or_default() as u8)
            }
            other if other.is_ascii() && !other.is_ascii_alphanumeric() => Atom::of(other.into()),
            other => Atom::Text(format!(r"\{other}")),
        })
    }

    /// Translates a character class. Go's classes do not nest, and have no operators such as `&&`.
    fn class(&mut self) -> Result<String, String> {
        let (negation, mut items) = (if self.eat("^") { "^" } else { "" }, String::new());
        while items.is_empty() || !self.eat("]") {
            if let Some(length) = self.0.strip_prefix("[:").and_then(|rest| rest.find(":]")) {
                items += posix_class(self.take(length + 4))?;
                continue;
            }
            let first = self.class_atom()?;
            let is_range = matches!(first, Atom::Byte(_)) && !self.0.starts_with("-]");
            items += &first.spell();
            if is_range && self.eat("-") {
                items += &format!("-{}", self.class_atom()?.spell());
            }
        }
        Ok(format!("[{negation}{items}]"))
    }

    fn class_atom(&mut self) -> Result<Atom, String> {
        match self.next().ok_or("a [ is not closed")? {
            '\\' => self.escape(),
            other => Ok(Atom::of(other.into())),
        }
    }

    /// Translates the opening of a group. Drops the group's name, for which Go has looser rules,
    /// and Rust's Unicode flag.
    fn group(&mut self) -> String {
        let mut ahead = Rest(self.0);
        let opening = if ahead.eat("?P<") || ahead.eat("?<") {
            let name = ahead.take_while(usize::MAX, |c| c.is_ascii_alphanumeric() || c == b'_');
            (!name.is_empty() && ahead.eat(">")).then(|| "(".to_owned())
        } else if ahead.eat("?") {
            let given = ahead.take_while(usize::MAX, |c| c.is_ascii_alphabetic() || c == b'-');
            let flags = given.replace('u', "");
            let flags = if given.ends_with('u') { flags.trim_end_matches('-') } else { &flags };
            Some(if flags.is_empty() && ahead.eat(")") { "".into() } else { format!("(?{flags}") })
        } else {
            None
        };
        opening.inspect(|_| self.0 = ahead.0).unwrap_or("(".into())
    }
}

/// Rejects an unknown POSIX class, which Rust would read as a list of characters.
fn posix_class(class: &str) -> Result<&str, String> {
    let name = class[2..class.len() - 2].strip_prefix('^').unwrap_or(&class[2..class.len() - 2]);
    let known = regex_syntax::ast::ClassAsciiKind::from_name(name);
    known.map(|_| class).ok_or(format!("there is no class {class:.20}"))
}

/// The ASCII part of a class such as `\p{Lu}`.
fn unicode_class(name: &str, is_negated: bool) -> Result<String, String> {
    let (name, is_negated) =
        name.strip_prefix('^').map_or((name, is_negated), |name| (name, !is_negated));
    let class = regex_syntax::parse(&format!(r"\p{{{name}}}"))
        .map_err(|_| format!("there is no Unicode class {name:.20}"))?;
    let mut text =
        format!("[{}{}", if is_negated { "^" } else { "" }, Atom::Byte(NOT_ASCII).spell());
    if let HirKind::Class(Class::Unicode(class)) = class.kind() {
        for range in class.iter().take_while(|range| range.start().is_ascii()) {
            let [first, last] =
                [range.start(), range.end()].map(|end| Atom::of(end.into()).spell());
            text += &format!("{first}-{last}");
        }
    }
    Ok(text + "]")
}
