//! Parses `--controllers`, and builds the controllers that it selects.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ArgMatches;
use controllers_framework::{Built, Controller};
use tracing::{info, warn};

use crate::{Module, module};

#[derive(Default)]
struct Selection {
    all: bool,
    /// Names of controllers and groups. A controller's name takes precedence over its group's.
    added: BTreeSet<&'static str>,
    removed: BTreeSet<&'static str>,
}

pub(crate) fn build(
    items: &[String],
    modules: &[&Module],
    matches: &ArgMatches,
) -> Result<Vec<Box<dyn Controller>>> {
    let choices = module::choices(modules);
    let refusal =
        |problem: anyhow::Error| anyhow!("--controllers: {problem}. The choices are: {choices}");
    let selection = Selection::parse(items, modules).map_err(refusal)?;

    let mut controllers = Vec::new();
    for module in modules
        .iter()
        .filter(|module| module.controller_names().any(|name| selection.includes(module, name)))
    {
        let Ok(parts) = &module.parts else { continue };
        match (parts.build)(matches)? {
            Built::Controllers(built) => {
                for built in built {
                    // A controller whose name its module does not list cannot be selected by that
                    // name, but `*` still runs it.
                    let name = built.name();
                    if selection.includes(module, name) {
                        controllers.push(built);
                    } else if !module.controller_names().any(|listed| listed == name) {
                        warn!(
                            controller = name,
                            "skipped, since its module does not list this name"
                        );
                    }
                }
            }
            Built::Needs(flag) => {
                for name in
                    module.controller_names().filter(|name| selection.includes(module, name))
                {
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
    fn parse(items: &[String], modules: &[&Module]) -> Result<Self> {
        let mut selection = Self::default();
        for item in items.iter().map(|item| item.trim()).filter(|item| !item.is_empty()) {
            match item.strip_prefix('-') {
                _ if item == "*" => selection.all = true,
                Some(name) => selection.removed.extend([resolve(name, modules, true)?]),
                None => {
                    let name = item.strip_prefix('+').unwrap_or(item);
                    selection.added.insert(resolve(name, modules, false)?);
                }
            }
        }
        if let Some(name) = selection.added.intersection(&selection.removed).next() {
            bail!("{name} is both added and removed");
        }
        Ok(selection)
    }

    fn includes(&self, module: &Module, name: &str) -> bool {
        let said_of = |name: &str| {
            let is_added = self.added.contains(name);
            (is_added || self.removed.contains(name)).then_some(is_added)
        };
        said_of(name).or(module.group.and_then(said_of)).unwrap_or(self.all && !module.is_opt_in)
    }
}

fn resolve(given: &str, modules: &[&Module], is_removed: bool) -> Result<&'static str> {
    let is_given = |name: &&str| name.eq_ignore_ascii_case(given.trim());
    let mut all =
        modules.iter().flat_map(|module| module.names.iter().map(move |names| (module, names)));
    if let Some((module, names)) = all.find(|(_, names)| names.iter().any(is_given)) {
        if !(is_removed && module.is_never_built) {
            check_built(module, names[0])?;
        }
        return Ok(names[0]);
    }
    let group = modules.iter().filter_map(|module| module.group).find(is_given);
    let group = group.with_context(|| format!("there is no controller {:?}", given.trim()))?;
    for module in modules.iter().filter(|module| module.group == Some(group) && !is_removed) {
        check_built(module, module.controller_names().next().unwrap_or("a part of the group"))?;
    }
    Ok(group)
}

fn check_built(module: &Module, name: &str) -> Result<()> {
    module.parts.as_ref().map(drop).map_err(|why| anyhow!("this build leaves {name} out: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(clap::Args)]
    struct NoFlags {}

    #[derive(clap::Args)]
    struct Workers {
        #[arg(long)]
        workers: bool,
    }

    fn module<F: clap::Args + 'static>(names: &'static [&'static [&'static str]]) -> Module {
        Module::new(names, |_: F| Ok(Built::Controllers(Vec::new())))
    }

    fn selected_beside(own: Option<Module>, list: &str) -> Result<Vec<&'static str>, String> {
        let mut modules = vec![
            Module { group: Some("set"), ..module::<NoFlags>(&[&["a", "Alias"], &["b"]]) },
            Module { group: Some("set"), is_opt_in: true, ..module::<Workers>(&[&["new"]]) },
            Module { group: Some("lacking"), ..Module::left_out(&[&["c"]], "it lacks a feature") },
            Module::never_built(&[&["theirs"]], "it is not ours"),
        ];
        modules.extend(own);
        let (mut modules, placeholders) = module::without_clashes(&modules);
        modules.extend(&placeholders);
        let items: Vec<_> = list.split(',').map(String::from).collect();
        let selection = Selection::parse(&items, &modules).map_err(|error| error.to_string())?;
        let built = modules.iter().filter(|module| module.parts.is_ok());
        let names =
            built.flat_map(|module| module.controller_names().map(move |name| (module, name)));
        Ok(names.filter(|(module, name)| selection.includes(module, name)).map(|it| it.1).collect())
    }

    fn selected(list: &str) -> Result<Vec<&'static str>, String> {
        selected_beside(None, list)
    }

    #[test]
    fn order_case_and_spaces_do_not_matter() {
        assert_eq!(selected("*").unwrap(), ["a", "b"]);
        assert_eq!(selected("- ALIAS , *").unwrap(), ["b"]);
        assert_eq!(selected(" +A,").unwrap(), ["a"]);
        assert_eq!(selected("-a").unwrap(), [""; 0]);
    }

    #[test]
    fn an_opt_in_controller_comes_by_its_name_or_its_group() {
        assert_eq!(selected("*,new,-theirs").unwrap(), ["a", "b", "new"]);
        assert_eq!(selected("-a,Set").unwrap(), ["b", "new"]);
        assert_eq!(selected("*,-set,b,-lacking").unwrap(), ["b"]);
    }

    #[test]
    fn an_opt_in_module_yields_to_a_programs_own_names_and_flags() {
        let same_name = module::<NoFlags>(&[&["new"], &["theirs"]]);
        assert_eq!(selected_beside(Some(same_name), "new,theirs").unwrap(), ["new", "theirs"]);
        let beside_flag = |list| selected_beside(Some(module::<Workers>(&[&["own"]])), list);
        assert_eq!(beside_flag("*").unwrap(), ["a", "b", "own"]);
        assert_eq!(beside_flag("new").unwrap_err(), "there is no controller \"new\"");
        assert!(beside_flag("set").unwrap_err().contains("leaves a part of the group out"));
    }

    #[test]
    fn each_mistake_has_its_message() {
        assert_eq!(selected("*,-d").unwrap_err(), "there is no controller \"d\"");
        assert_eq!(selected("alias,-a").unwrap_err(), "a is both added and removed");
        for list in ["c", "lacking"] {
            assert_eq!(selected(list).unwrap_err(), "this build leaves c out: it lacks a feature");
        }
        assert_eq!(selected("theirs").unwrap_err(), "this build leaves theirs out: it is not ours");
    }
}
