//! Formats the report as human-readable text.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
};

use controllers_framework::{ObjectName, PlannedChange, Remark};

use super::{
    Options,
    access::MissingPermission,
    report::{ControllerReport, Report, Summary},
};
use crate::output::{Page, Style};

/// If more than this many entries are similar, only the first [`EXAMPLES`] are shown.
const MOST_ALIKE: usize = 5;
const EXAMPLES: usize = 3;
const MOST_WORKLOADS: usize = 20;

pub(super) fn write(report: &Report, options: &Options, page: Page) -> String {
    let mut text = Text { page, lists_all: options.lists_all };
    report.controllers.iter().for_each(|controller| text.controller(controller));
    text.remarks("What will differ later", report, |it| it.later.iter().collect());
    text.cluster(report);
    text.remarks("Warnings", report, |it| it.warnings.iter().collect());

    let Summary { delete, create, change, later, warnings, too_new, not_judged } = report.summary;
    let page = &mut text.page;
    page.heading(match report.summary.changes() {
        0 if not_judged == 0 => "Plan: no changes.".into(),
        _ => format!("Plan: {delete} to delete, {create} to create, {change} to change."),
    });
    let too_new_label = format!("Left out for being younger than --min-age={:?}", options.min_age);
    for (label, count) in
        [("Later differences", later), ("Warnings", warnings), (&too_new_label, too_new)]
    {
        if count > 0 {
            page.line(Style::Plain, format!("{label}: {count}."));
        }
    }
    if not_judged > 0 {
        let names = report.controllers.iter().filter(|it| !it.judged).map(|it| it.name);
        let names = Vec::from_iter(names).join(", ");
        page.line(Style::Red, format!("The plan is incomplete. Not judged: {names}."));
        page.line(Style::Plain, "If you do not need a controller, remove it with --controllers.");
    }
    text.page.into_text()
}

struct Text {
    page: Page,
    lists_all: bool,
}

impl Text {
    fn controller(
        &mut self,
        ControllerReport { name, errors, changes, judged, .. }: &ControllerReport,
    ) {
        self.page.heading(match changes.len() {
            0 if *judged => format!("{name}: no changes"),
            0 => format!("{name}: not judged"),
            1 => format!("{name}: 1 change"),
            count => format!("{name}: {count} changes"),
        });
        self.list(
            errors,
            |error| gist(error),
            |_| "errors like these".into(),
            |page, error| {
                let label = if changes.is_empty() { "" } else { "not judged in full: " };
                page.line(Style::Red, format!("  ? {label}{error}"))
            },
        );
        let likeness = |change: &PlannedChange| {
            let mut paths = Vec::from_iter(change.fields.iter().map(|field| gist(&field.path)));
            paths.dedup();
            (change.verb, change.object.kind.clone(), gist(&change.reason), paths)
        };
        self.list(changes, likeness, other_changes, write_change);
    }

    fn remarks(&mut self, title: &str, report: &Report, of: fn(&ControllerReport) -> Vec<&Remark>) {
        let of_each =
            report.controllers.iter().map(|it| of(it).into_iter().map(|remark| (it.name, remark)));
        let remarks = Vec::from_iter(of_each.flatten());
        if !remarks.is_empty() {
            self.page.heading(title);
        }
        let likeness = |(name, it): &(&'static str, &Remark)| (*name, it.reason, gist(&it.message));
        self.list(
            &remarks,
            likeness,
            |_| "like these".into(),
            |page, (controller, remark)| {
                let about = with_workload(&remark.object, &remark.workload);
                let reason = remark.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                page.line(Style::Yellow, format!("  ! {about} ({controller}{reason})"));
                page.line(Style::Plain, format!("      {}", remark.message));
            },
        );
    }

    fn cluster(&mut self, report: &Report) {
        let incumbents = report.incumbents.iter().map(ToString::to_string);
        let permissions = report.missing_permissions.iter().map(MissingPermission::to_string);
        let too_new =
            report.controllers.iter().flat_map(|it| &it.too_new).filter(|_| self.lists_all);
        for (title, lines) in [
            ("Left out as too new", too_new.map(ToString::to_string).collect()),
            ("Programs that do the same work", Vec::from_iter(incumbents)),
            ("Missing CRDs", report.missing_crds.clone()),
            (
                "Permissions that the manager needs, and that these credentials lack",
                permissions.collect(),
            ),
            ("Notes", report.notes.clone()),
        ] {
            if !lines.is_empty() {
                self.page.heading(title);
            }
            lines.iter().for_each(|line| self.page.line(Style::Plain, format!("  {line}")));
        }
    }

    /// Writes the entries in groups of equal `likeness`, in order of first appearance. A long group
    /// is shortened, and `describe` summarizes the omitted entries.
    fn list<T, L: Eq + Hash>(
        &mut self,
        entries: &[T],
        likeness: impl Fn(&T) -> L,
        describe: impl Fn(&[&T]) -> String,
        write: impl Fn(&mut Page, &T),
    ) {
        let (mut groups, mut positions) = (Vec::<Vec<&T>>::new(), HashMap::new());
        for entry in entries {
            let position = *positions.entry(likeness(entry)).or_insert(groups.len());
            groups.resize_with(groups.len().max(position + 1), Vec::new);
            groups[position].push(entry);
        }
        for group in groups {
            let is_whole = self.lists_all || group.len() <= MOST_ALIKE;
            let (shown, rest) = group.split_at(if is_whole { group.len() } else { EXAMPLES });
            shown.iter().for_each(|entry| write(&mut self.page, entry));
            if !rest.is_empty() {
                let line =
                    format!("  ... and {} more {}, which --all lists", rest.len(), describe(rest));
                self.page.line(Style::Bold, line);
            }
        }
    }
}

/// Summarizes omitted changes. For deletions, it names the workloads, so that a user can still see
/// whose objects would be deleted.
fn other_changes(changes: &[&PlannedChange]) -> String {
    let deletions = changes.iter().filter(|change| change.verb == "delete");
    let workloads = BTreeSet::from_iter(deletions.filter_map(|change| change.workload.as_ref()));
    let mut names = Vec::from_iter(workloads.iter().take(MOST_WORKLOADS).map(|it| it.to_string()));
    if workloads.len() > names.len() {
        names.push(format!("and {} others", workloads.len() - names.len()));
    }
    let of = if names.is_empty() { "" } else { ", of " };
    format!("changes like these{of}{}", names.join(", "))
}

fn write_change(page: &mut Page, change: &PlannedChange) {
    let PlannedChange { verb, object, workload, reason, fields, error, .. } = change;
    let (style, sign) = match *verb {
        "delete" => (Style::Red, '-'),
        "create" => (Style::Green, '+'),
        _ => (Style::Yellow, '~'),
    };
    page.line(style, format!("  {sign} {verb} {}", with_workload(object, workload)));
    page.line(Style::Plain, format!("      reason: {reason}"));
    fields.iter().for_each(|field| page.line(Style::Plain, format!("      {field}")));
    if let Some(error) = error {
        page.line(Style::Plain, format!("      its fields are not known: {error}"));
    }
}

fn with_workload(object: &ObjectName, workload: &Option<ObjectName>) -> String {
    match workload {
        Some(ObjectName { kind, name, .. }) => format!("{object}, of {kind} {name}"),
        None => object.to_string(),
    }
}

/// Removes the words that look like names or numbers, so that similar messages compare equal.
fn gist(text: &str) -> String {
    let is_plain = |word: &&str| !word.contains(|it: char| it.is_ascii_digit() || it == '-');
    Vec::from_iter(text.split([' ', '"']).filter(is_plain)).join(" ")
}
