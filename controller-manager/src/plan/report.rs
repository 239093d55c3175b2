//! The results of `plan`. `--output=json` serializes these types directly.

use std::collections::BTreeSet;

use controllers_framework::{ObjectName, PassReport, PlannedChange, Remark};
use prometheus::Registry;
use serde::Serialize;

use super::{
    access::{Access, MissingPermission},
    incumbents::Sighting,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) controllers: Vec<ControllerReport>,
    pub(super) incumbents: Vec<Sighting>,
    pub(super) missing_crds: Vec<String>,
    pub(super) missing_permissions: Vec<MissingPermission>,
    /// Anything else that limits the report, such as objects that cannot be decoded.
    pub(super) notes: Vec<String>,
    pub(super) summary: Summary,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ControllerReport {
    pub(super) name: &'static str,
    pub(super) judged: bool,
    /// Why the controller could not be evaluated, or only in part.
    pub(super) errors: Vec<String>,
    /// Deletions come first.
    pub(super) changes: Vec<PlannedChange>,
    pub(super) later: BTreeSet<Remark>,
    pub(super) warnings: BTreeSet<Remark>,
    pub(super) too_new: BTreeSet<ObjectName>,
    #[serde(skip)]
    has_queue: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub(super) delete: usize,
    pub(super) create: usize,
    pub(super) change: usize,
    pub(super) later: usize,
    pub(super) warnings: usize,
    pub(super) too_new: usize,
    pub(super) not_judged: usize,
}

impl ControllerReport {
    pub(super) fn new(name: &'static str, mut errors: Vec<String>, found: PassReport) -> Self {
        let PassReport {
            mut changes, warnings, forecasts, too_new, mut failures, has_queue, ..
        } = found;
        // Workers finish in any order, and two runs should be easy to compare.
        let rank = |verb| ["delete", "create"].iter().position(|it| *it == verb).unwrap_or(2);
        changes.sort_by_cached_key(|it| (rank(it.verb), it.object.kind.clone(), it.object.clone()));
        failures.sort();
        errors.append(&mut failures);
        let judged = errors.is_empty();
        Self { name, judged, errors, changes, later: forecasts, warnings, too_new, has_queue }
    }
}

impl Summary {
    pub(super) fn changes(&self) -> usize {
        self.delete + self.create + self.change
    }
}

impl Report {
    pub(super) fn new(
        controllers: Vec<ControllerReport>,
        Access { missing_crds, missing_permissions, mut notes }: Access,
        incumbents: Vec<Sighting>,
        registry: &Registry,
    ) -> Self {
        for (resource, count) in series(registry, "controller_manager_informer_undecodable_total") {
            notes
                .push(format!("{count} of the {resource} cannot be decoded, and would be skipped"));
        }
        for ControllerReport { name, .. } in
            controllers.iter().filter(|it| it.judged && !it.has_queue)
        {
            notes.push(format!(
                "{name} has no work queue, so it ran only until it seemed idle, and may have \
                 missed objects"
            ));
        }
        let sum = |count: &dyn Fn(&ControllerReport) -> usize| controllers.iter().map(count).sum();
        let with_verb = |verbs: &[&str]| {
            sum(&|it| it.changes.iter().filter(|change| verbs.contains(&change.verb)).count())
        };
        let summary = Summary {
            delete: with_verb(&["delete"]),
            create: with_verb(&["create"]),
            change: with_verb(&["patch", "update"]),
            later: sum(&|it| it.later.len()),
            warnings: sum(&|it| it.warnings.len()),
            too_new: sum(&|it| it.too_new.len()),
            not_judged: sum(&|it| usize::from(!it.judged)),
        };
        Self { controllers, incumbents, missing_crds, missing_permissions, notes, summary }
    }
}

/// Returns the resource label and the value of each non-zero series of an informer metric.
pub(super) fn series(registry: &Registry, name: &str) -> Vec<(String, u64)> {
    let families = registry.gather();
    let metrics = families.iter().filter(|it| it.name() == name).flat_map(|it| it.get_metric());
    let series = metrics.filter_map(|metric| {
        let value = metric.get_gauge().get_value() + metric.get_counter().get_value();
        Some((metric.get_label().first()?.value().to_owned(), value as u64))
    });
    series.filter(|(_, value)| *value > 0).collect()
}
