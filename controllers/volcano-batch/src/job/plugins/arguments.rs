//! Parses a plugin's arguments by the rules of Go's `flag` package.

use std::{collections::HashMap, ops::RangeInclusive};

use shared_informers::Text;

pub(super) const PORTS: RangeInclusive<u32> = 1..=65535;

pub(super) struct Arguments<'a> {
    given: &'a [Text],
    values: HashMap<&'a str, &'a str>,
    /// Warnings about arguments that were ignored.
    pub(super) remarks: Vec<String>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(given: &'a [Text]) -> Self {
        Self { given, values: HashMap::new(), remarks: Vec::new() }
    }

    /// Parses the arguments, given the flag names of each type. `texts` and `numbers` take a value
    /// after `=` or as the next argument. `switches` take a value only after `=`.
    pub(super) fn read(&mut self, texts: &[&str], numbers: &[&str], switches: &[&str]) {
        let mut rest = self.given.iter().map(Text::as_str);
        while let Some(argument) = rest.next() {
            let flag =
                argument.strip_prefix("--").or(argument.strip_prefix('-')).unwrap_or_default();
            let (name, value) = flag.split_once('=').map_or((flag, None), |(a, b)| (a, Some(b)));
            let [is_text, is_number, is_switch] =
                [texts, numbers, switches].map(|names| names.contains(&name));
            let value = match value {
                _ if !(is_text || is_number || is_switch) => None,
                None if is_switch => Some("true"),
                value => value.or_else(|| rest.next()),
            };
            self.values.extend(value.map(|value| (name, value)));
            let is_wrong = |value| {
                is_switch && as_switch(value).is_none() || is_number && as_number(value).is_none()
            };
            if value.is_none_or(is_wrong) {
                // Report only the name, because the value may be a private key.
                let name = argument.split(['=', '\n']).next().unwrap_or_default();
                let remark = "is unknown or invalid, so it and all later arguments are ignored";
                return self.remarks.push(format!("the argument {name:.40?} {remark}"));
            }
        }
    }

    pub(super) fn text(&self, name: &str, default: &str) -> Text {
        self.values.get(name).copied().unwrap_or(default).into()
    }

    /// Returns the name of the task that has a role. It defaults to the name of the role.
    pub(super) fn role(&self, name: &str) -> Text {
        self.text(name, name)
    }

    pub(super) fn switch(&self, name: &str, default: bool) -> bool {
        self.values.get(name).map_or(default, |value| as_switch(value).unwrap_or(false))
    }

    /// Returns a numeric argument, or an error message if it is not a number within `allowed`.
    pub(super) fn number(
        &self,
        name: &str,
        default: u32,
        allowed: RangeInclusive<u32>,
    ) -> Result<u32, String> {
        let Some(text) = self.values.get(name) else { return Ok(default) };
        let number = as_number(text).and_then(|number| number.try_into().ok());
        number.filter(|number| allowed.contains(number)).ok_or_else(|| {
            let (least, most) = allowed.into_inner();
            format!("--{name} must be a number from {least} to {most}, and is {text:.40?}")
        })
    }

    /// Like [`Self::number`], but falls back to `default` with a warning. Use this where Volcano
    /// accepts an invalid value, because a Job with that value may already be running.
    pub(super) fn number_or(
        &mut self,
        name: &str,
        default: u32,
        allowed: RangeInclusive<u32>,
    ) -> u32 {
        self.number(name, default, allowed).unwrap_or_else(|error| {
            self.remarks.push(format!("{error}, so the default {default} is used"));
            default
        })
    }
}

/// Parses an integer as Go does, with the prefixes `0x`, `0o` and `0b`, or a leading zero for
/// octal.
fn as_number(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    if unsigned.split('_').any(str::is_empty) {
        return None;
    }
    let mut prefixes = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter();
    let prefixed = prefixes.find_map(|(prefix, base)| Some((unsigned.strip_prefix(prefix)?, base)));
    let (digits, base) =
        prefixed.unwrap_or((&unsigned, if unsigned.starts_with('0') { 8 } else { 10 }));
    let sign = if text.starts_with('-') { '-' } else { '+' };
    i64::from_str_radix(&format!("{sign}{}", digits.replace('_', "")), base).ok()
}

fn as_switch(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
