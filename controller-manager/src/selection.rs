//! `--controllers`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ArgMatches;
use controllers_framework::{Built, Controller};
use tracing::{info, warn};

use crate::{Module, module};

#[derive(Default)]
struct Selection {
    all: bool,
    added: BTreeSet<&'static str>,
    removed: BTreeSet<&'static str>,
}

pub(crate) fn build(
    items: &[String],
    modules: &[Module],
    matches: &ArgMatches,
) -> Result<Vec<Box<dyn Controller>>> {
    let choices = module::choices(modules);
    let refusal =
        |problem: anyhow::Error| anyhow!("--controllers: {problem}. The choices are: {choices}");
    let selection = Selection::parse(items, modules).map_err(refusal)?;

    let mut controllers = Vec::new();
    for module in modules
        .iter()
        .filter(|module| module.controller_names().any(|name| selection.includes(name)))
    {
        let Ok(parts) = &module.parts else { continue };
        match (parts.build)(matches)? {
            Built::Controllers(built) => {
                for built in built {
                    // `*` runs a controller that its module does not list, and nothing else could.
                    let name = built.name();
                    if selection.includes(name) {
                        controllers.push(built);
                    } else if !module.controller_names().any(|listed| listed == name) {
                        warn!(controller = name, "skipped, since its module lists another name");
                    }
                }
            }
            Built::Needs(flag) => {
                for name in module.controller_names().filter(|name| selection.includes(name)) {
                    ensure!(!selection.added.contains(name), "{name} needs {flag}");
                    info!(controller = name, "skipped, since {flag} is not set");
                }
            }
            _ => {}
        }
    }
    ensure!(!controllers.is_empty(), refusal(anyhow!("no controller is left to run")));
    Ok(controllers)
}

impl Selection {
    fn parse(items: &[String], modules: &[Module]) -> Result<Self> {
        let mut selection = Self::default();
        for item in items.iter().map(|item| item.trim()).filter(|item| !item.is_empty()) {
            match item.strip_prefix('-') {
                _ if item == "*" => selection.all = true,
                Some(name) => selection.removed.extend([resolve(name, modules)?]),
                None => selection
                    .added
                    .extend([resolve(item.strip_prefix('+').unwrap_or(item), modules)?]),
            }
        }
        if let Some(name) = selection.added.intersection(&selection.removed).next() {
            bail!("{name} is both added and removed");
        }
        Ok(selection)
    }

    fn includes(&self, name: &str) -> bool {
        (self.all || self.added.contains(name)) && !self.removed.contains(name)
    }
}

fn resolve(given: &str, modules: &[Module]) -> Result<&'static str> {
    let mut all =
        modules.iter().flat_map(|module| module.names.iter().map(move |names| (module, names)));
    let found =
        all.find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(given.trim())));
    let (module, names) =
        found.with_context(|| format!("there is no controller {:?}", given.trim()))?;
    match module.parts {
        Ok(_) => Ok(names[0]),
        Err(feature) => {
            bail!("this build leaves {} out: it lacks the Cargo feature {feature}", names[0])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(clap::Args)]
    struct NoFlags {}

    fn selected(list: &str) -> Result<Vec<&'static str>, String> {
        let modules = [
            Module::new(&[&["a", "Alias"], &["b"]], |_: NoFlags| {
                Ok(Built::Controllers(Vec::new()))
            }),
            Module::left_out(&[&["c"]], "feature-c"),
        ];
        let items: Vec<_> = list.split(',').map(String::from).collect();
        let selection = Selection::parse(&items, &modules).map_err(|error| error.to_string())?;
        Ok(["a", "b"].into_iter().filter(|name| selection.includes(name)).collect())
    }

    #[test]
    fn order_case_and_spaces_do_not_matter() {
        assert_eq!(selected("*").unwrap(), ["a", "b"]);
        assert_eq!(selected("- ALIAS , *").unwrap(), ["b"]);
        assert_eq!(selected(" +A,").unwrap(), ["a"]);
        assert_eq!(selected("-a").unwrap(), [""; 0]);
    }

    #[test]
    fn each_mistake_has_its_message() {
        assert_eq!(selected("*,-d").unwrap_err(), "there is no controller \"d\"");
        assert_eq!(selected("alias,-a").unwrap_err(), "a is both added and removed");
        assert_eq!(
            selected("c").unwrap_err(),
            "this build leaves c out: it lacks the Cargo feature feature-c"
        );
    }
}
