//! A plugin's arguments, read by the rules of Go's `flag` package.

use std::collections::HashMap;

use shared_informers::Text;

pub(super) struct Arguments<'a> {
    given: &'a [Text],
    values: HashMap<&'a str, &'a str>,
    /// About those that were passed over.
    pub(super) remarks: Vec<String>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(given: &'a [Text]) -> Self {
        Self { given, values: HashMap::new(), remarks: Vec::new() }
    }

    /// `options` take a value, after `=` or as the next argument. `switches` take one only after `=`.
    pub(super) fn read(&mut self, options: &[&str], switches: &[&str]) {
        let mut rest = self.given.iter().map(Text::as_str);
        while let Some(argument) = rest.next() {
            let flag =
                argument.strip_prefix("--").or(argument.strip_prefix('-')).unwrap_or_default();
            let (name, value) = flag.split_once('=').map_or((flag, None), |(a, b)| (a, Some(b)));
            let is_switch = switches.contains(&name);
            let value = match value {
                _ if !is_switch && !options.contains(&name) => None,
                None if is_switch => Some("true"),
                value => value.or_else(|| rest.next()),
            };
            self.values.extend(value.map(|value| (name, value)));
            if value.is_none_or(|value| is_switch && as_switch(value).is_none()) {
                // Its value may be a private key.
                let name = argument.split(['=', '\n']).next().unwrap_or_default();
                let remark = "is not understood, so it and all after it are ignored";
                return self.remarks.push(format!("the argument {name:.40?} {remark}"));
            }
        }
    }

    pub(super) fn text(&self, name: &str, default: &str) -> Text {
        self.values.get(name).copied().unwrap_or(default).into()
    }

    /// The task that has a role. By default it is named after the role.
    pub(super) fn role(&self, name: &str) -> Text {
        self.text(name, name)
    }

    pub(super) fn switch(&self, name: &str, default: bool) -> bool {
        self.values.get(name).map_or(default, |value| as_switch(value).unwrap_or(false))
    }

    pub(super) fn number(&self, name: &str, default: u32) -> Result<u32, String> {
        let Some(text) = self.values.get(name) else { return Ok(default) };
        // Go would read a leading zero as octal.
        let number = text.parse().ok().filter(|_| *text == "0" || !text.starts_with('0'));
        number.ok_or_else(|| format!("--{name} must be a decimal number, and is {text:.40?}"))
    }

    pub(super) fn port(&self, name: &str, default: u16) -> Result<u16, String> {
        let port = self.number(name, default.into())?.try_into().ok().filter(|port| *port > 0);
        port.ok_or_else(|| format!("--{name} must be between 1 and 65535"))
    }
}

fn as_switch(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
