//! Puts the command line together from the manager's flags, the modules' flags and the commands.

use std::{env, ffi::OsString, path::Path, process};

use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, CommandFactory, FromArgMatches,
    builder::BoolishValueParser,
};

use crate::{
    Module, ccm_flags, cleanup, cluster, explain,
    flags::Flags,
    module::{self, Subcommand},
    plan,
};

/// The flags that every command's help lists in addition to its own. A command also accepts the
/// other global flags.
const CONNECTION: [&str; 4] = ["kubeconfig", cluster::CONTEXT, "master", "_help"];
const OF_CLEANUP: [&str; 4] = ["dry_run", "namespace", "lease_namespace", "shared_lease"];

pub(crate) struct CommandLine<'a> {
    pub(crate) action: Action<'a>,
    pub(crate) flags: Flags,
    /// The parsed arguments, from which each module reads its own flags.
    pub(crate) matches: ArgMatches,
}

pub(crate) enum Action<'a> {
    Manage,
    Plan(plan::Options),
    Explain(explain::Options),
    Cleanup,
    OfModule(&'a Subcommand, ArgMatches),
}

/// Parses the process's arguments. Exits with a message if they are invalid.
pub(crate) fn parse<'a>(modules: &[&'a Module]) -> CommandLine<'a> {
    // Volcano's chart passes `2>&1` as an argument, although no shell interprets it.
    let arguments = Vec::from_iter(env::args_os().filter(|argument| argument != "2>&1"));
    // clap exits with 2 for an invalid command line, but for `plan`, 2 means "there are changes".
    let is_plan = arguments.iter().any(|argument| argument == plan::NAME);
    read(modules, arguments).unwrap_or_else(|error| {
        error.print().ok();
        process::exit(if is_plan { error.exit_code().min(1) } else { error.exit_code() })
    })
}

fn read<'a>(
    modules: &[&'a Module],
    mut arguments: Vec<OsString>,
) -> clap::error::Result<CommandLine<'a>> {
    let of_modules = Vec::from_iter(modules.iter().flat_map(|module| &module.subcommands));
    let of_module = |name: &str| of_modules.iter().find(|it| it.definition.get_name() == name);
    let (manager, of_ccm) = manager_command(modules);

    // A module's subcommand takes precedence over a built-in command with the same name.
    let mut with_all_flags = vec![
        with_all_flags::<plan::Options>(plan::NAME, &manager, &["controllers"]),
        explain_command(&manager),
    ];
    with_all_flags.retain(|command| of_module(command.get_name()).is_none());
    let names = Vec::from_iter(with_all_flags.iter().map(|it| it.get_name().to_owned()));
    let cleanup = Command::new(cleanup::NAME).about(cleanup::ABOUT);
    let others = of_modules.iter().map(|it| with_globals(it.definition.clone(), &manager, &[]));
    let plugin_name = arguments.first().and_then(plugin_name);
    // The kubectl plugin omits `cleanup`. It changes the whole cluster, but a kubectl user would
    // expect `-n` to limit it to one namespace.
    let cleanup = plugin_name.is_none().then(|| with_globals(cleanup, &manager, &OF_CLEANUP));
    let others = Vec::from_iter(others.chain(cleanup));
    let mut command =
        manager.subcommands(with_all_flags).subcommands(others).subcommand_negates_reqs(true);
    if let Some(name) = plugin_name {
        command = as_plugin(command, name);
    }

    move_to_front(&mut arguments, &command, &names);
    let mut matches = command.try_get_matches_from(arguments)?;
    let action = match matches.remove_subcommand() {
        None => Action::Manage,
        Some((name, own)) => match of_module(&name) {
            Some(subcommand) => Action::OfModule(subcommand, own),
            None if name == cleanup::NAME => Action::Cleanup,
            None => {
                matches = own;
                match name.as_str() {
                    plan::NAME => Action::Plan(plan::Options::from_arg_matches(&matches)?),
                    _ => Action::Explain(explain::Options::from_arg_matches(&matches)?),
                }
            }
        },
    };
    let mut flags = Flags::from_arg_matches(&matches)?;
    flags.of_ccm = of_ccm;
    Ok(CommandLine { action, flags, matches })
}

/// Builds a command with the flags of the manager and of all modules. Also returns the names of the
/// cloud-controller-manager flags that it accepts.
fn manager_command(modules: &[&Module]) -> (Command, Vec<&'static str>) {
    let parts = || modules.iter().filter_map(|module| module.parts.as_ref().ok());
    let subcommands = modules.iter().flat_map(|module| &module.subcommands);
    let of_modules = parts().map(|parts| (parts.add_flags)(Command::new("")));
    let of_modules = of_modules.chain(subcommands.map(|it| it.definition.clone()));
    let of_modules = Vec::from_iter(of_modules.flat_map(|it| flags_of(&it)));

    let own = Flags::command().mut_args(|flag| yielding(flag, &of_modules, "kube"));
    let about = own.get_about().cloned().unwrap_or_default();
    let (command, of_ccm) =
        ccm_flags::add(parts().fold(own, |command, parts| (parts.add_flags)(command)));
    let command = command.mut_arg("controllers", |flag| {
        let help = flag.get_help().cloned().unwrap_or_default();
        flag.help(format!("{help} [names: {}]", module::choices(modules)))
    });
    let defaults = Vec::from_iter(modules.iter().flat_map(|module| &module.defaults));
    let command = command.mut_args(|flag| {
        match defaults.iter().find(|(name, _)| flag.get_long() == Some(name)) {
            Some((_, value)) => flag.default_value(value),
            None => flag,
        }
    });
    (command.about(about).long_about(None).mut_args(as_go_boolean), of_ccm)
}

fn explain_command(manager: &Command) -> Command {
    with_all_flags::<explain::Options>(explain::NAME, manager, &["namespace"])
        .mut_arg("namespace", |flag| {
            flag.help("The object's namespace [default: the context's namespace]")
        })
        // `explain` runs no controller, so it must not insist on a controller's required flags.
        .mut_args(|flag| if flag.is_positional() { flag } else { flag.required(false) })
}

/// Builds a command that has the flags `F` and accepts all of the manager's flags. Of those, its
/// help shows only `listed` and [`CONNECTION`].
fn with_all_flags<F: Args>(name: &'static str, manager: &Command, listed: &[&str]) -> Command {
    let (own, taken) = (F::augment_args(Command::new(name)), flags_of(manager));
    let own_flags = flags_of(&own).into_iter().map(|flag| yielding(flag, &taken, name));
    (manager.clone().name(name).mut_args(|flag| list_only(flag, listed)))
        .next_help_heading(None)
        .args(own_flags)
        .about(own.get_about().cloned().unwrap_or_default())
        .after_help(own.get_after_help().cloned().unwrap_or_default())
        .disable_version_flag(true)
}

/// Adds the manager's global flags to a command. Of those, its help shows only `listed` and
/// [`CONNECTION`].
fn with_globals(command: Command, manager: &Command, listed: &[&str]) -> Command {
    let mut globals = flags_of(manager);
    let is_its_own = |flag: &Arg| command.get_arguments().any(|it| it.get_id() == flag.get_id());
    globals.retain(|flag| flag.is_global_set() && !is_its_own(flag));
    command.args(globals.into_iter().map(|flag| list_only(flag, listed)))
}

fn list_only(flag: Arg, listed: &[&str]) -> Arg {
    let id = flag.get_id().as_str();
    match listed.iter().chain(&CONNECTION).position(|known| *known == id) {
        Some(position) => flag.help_heading(None).display_order(100 + position),
        None => flag.hide(true),
    }
}

/// Returns the flags of a command and of its subcommands. A global flag can clash with either.
fn flags_of(command: &Command) -> Vec<Arg> {
    command.get_arguments().cloned().chain(command.get_subcommands().flat_map(flags_of)).collect()
}

/// Renames a built-in flag that clashes with a flag in `taken`, so that a new built-in flag does
/// not break a program that embeds the manager. A clashing long name gets `prefix`, and a clashing
/// short name is removed.
fn yielding(mut flag: Arg, taken: &[Arg], prefix: &str) -> Arg {
    if flag.get_short().is_some() && taken.iter().any(|it| it.get_short() == flag.get_short()) {
        flag = flag.short(None);
    }
    let is_taken = |name: &&str| {
        let has_alias = |it: &Arg| it.get_all_aliases().unwrap_or_default().contains(name);
        let is_other = |it: &&Arg| it.get_id() != flag.get_id();
        taken.iter().filter(is_other).any(|it| it.get_long() == Some(name) || has_alias(it))
    };
    match flag.get_long().filter(is_taken).map(|name| format!("{prefix}-{name}")) {
        Some(name) => flag.long(&*name.leak()),
        None => flag,
    }
}

/// Moves a command from `names` to the front, so that the manager's flags may also come before it.
fn move_to_front(arguments: &mut [OsString], command: &Command, names: &[String]) {
    // A command's name may also occur as the value of a flag, as in `--output plan`.
    let is_command = |at: &usize| {
        let Some(name) = names.iter().find(|name| arguments[*at] == ***name) else { return false };
        let so_far = command.clone().ignore_errors(true).try_get_matches_from(&arguments[..=*at]);
        so_far.is_ok_and(|matches| matches.subcommand_name() == Some(name))
    };
    if let Some(at) = (2..arguments.len()).find(is_command) {
        arguments[1..=at].rotate_right(1);
    }
}

/// Returns the kubectl command that runs this program, such as `kubectl cm` for `kubectl-cm`.
fn plugin_name(program: &OsString) -> Option<String> {
    let name = Path::new(program).file_name()?.to_str()?.strip_prefix("kubectl-")?;
    Some(format!("kubectl {}", name.replace('-', " ").replace('_', "-")))
}

/// Makes a subcommand mandatory, so that a plugin user cannot start a manager by omitting it.
fn as_plugin(command: Command, name: String) -> Command {
    (command.mut_args(|flag| list_only(flag, &[])))
        .about("Shows what controller-manager would change, and why an object is waiting")
        .override_usage(format!("{name} <COMMAND> [OPTIONS]"))
        .bin_name(name)
        .subcommand_required(true)
        .arg_required_else_help(true)
}

/// Lets a switch be given as `--flag`, `--flag=true` or `--flag=false`.
fn as_go_boolean(flag: Arg) -> Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    let is_off = flag.get_default_values().is_empty();
    let flag = if is_off { flag.default_value("false").hide_default_value(true) } else { flag };
    flag.action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .value_name("BOOL")
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .hide_possible_values(true)
}

#[cfg(test)]
mod tests {
    use controllers_framework::Built;

    use super::*;

    /// The flags of an embedding program, which clash with those of `plan` and with `--context`.
    #[derive(clap::Args)]
    struct Theirs {
        #[arg(long, short = 'n')]
        context: Option<String>,
        #[arg(long, short)]
        output: Option<String>,
        #[arg(long)]
        all: bool,
    }

    #[derive(clap::Args)]
    struct TheirCommand {
        #[arg(short)]
        number: Option<u32>,
    }

    #[test]
    fn a_programs_own_flags_and_commands_go_over_ours() {
        let module = Module::new(&[&["theirs"]], |_: Theirs| Ok(Built::Controllers(Vec::new())))
            .with_subcommand("explain", async |_: TheirCommand, _| Ok(String::new()));
        let read =
            |line: &str| read(&[&module], line.split(' ').map(Into::into).collect()).unwrap();
        let theirs = |line| {
            let Theirs { context, output, all } =
                Theirs::from_arg_matches(&read(line).matches).unwrap();
            (context.unwrap(), output.unwrap(), all)
        };
        for line in [
            "program --context=a --output=plan --all",
            "program -n a -o plan --all --kube-context=c",
            "program --output plan plan -n a --all --plan-output=json --plan-all",
        ] {
            assert_eq!(theirs(line), ("a".into(), "plan".into(), true), "{line}");
        }
        assert!(matches!(read("program --output plan").action, Action::Manage));
        assert!(matches!(read("program --all plan").action, Action::Plan(_)));
        assert!(matches!(read("program explain -n 3").action, Action::OfModule(..)));
    }
}
