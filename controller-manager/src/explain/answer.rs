//! The findings of `explain`, and their text and JSON output.

use controllers_framework::{Explanation, Finding, Level, Question};
use serde_json::{Value, json};

use crate::output::{Page, Style};

/// One object, and each controller's findings about it.
pub(super) struct Section {
    pub(super) question: Question,
    pub(super) answers: Vec<(&'static str, Explanation)>,
}

impl Section {
    fn findings(&self) -> impl Iterator<Item = (&'static str, &Finding)> {
        self.answers
            .iter()
            .flat_map(|(name, it)| it.findings().iter().map(|finding| (*name, finding)))
    }
}

/// Whether any finding is at one of these levels.
pub(super) fn has(sections: &[Section], levels: &[Level]) -> bool {
    sections.iter().flat_map(Section::findings).any(|(_, it)| levels.contains(&it.level))
}

/// Returns the sections to print: the object that was asked about, and any others with findings.
fn shown(sections: &[Section]) -> impl Iterator<Item = &Section> {
    let is_shown =
        |(at, section): &(usize, &Section)| *at == 0 || section.findings().next().is_some();
    sections.iter().enumerate().filter(is_shown).map(|(_, section)| section)
}

pub(super) fn to_json(sections: &[Section]) -> String {
    let finding = |(controller, finding): (&str, &Finding)| {
        let mut json = json!(finding);
        json["controller"] = controller.into();
        json
    };
    let objects = shown(sections).map(|section| {
        let (resource, key) = (section.question.resource(), section.question.key());
        json!({
            "apiVersion": resource.api_version(),
            "kind": resource.kind,
            "namespace": key.namespace,
            "name": key.name,
            "findings": Value::from_iter(section.findings().map(finding)),
        })
    });
    format!("{:#}\n", json!({"objects": Value::from_iter(objects)}))
}

pub(super) fn to_text(sections: &[Section], mut page: Page) -> String {
    let has_cause = has(sections, &[Level::Problem]);
    for section in shown(sections) {
        page.heading(format!("{} {}", section.question.resource().kind, section.question.key()));
        let mut findings = Vec::from_iter(section.findings());
        findings
            .sort_by_key(|(_, finding)| !matches!(finding.level, Level::Problem | Level::Mistake));
        for (controller, Finding { level, message, advice, .. }) in findings {
            // Once the cause is known, a symptom would only distract from it.
            let is_explained = *level == Level::Symptom && has_cause;
            let (mark, style) = match level {
                Level::Problem | Level::Mistake | Level::Symptom if !is_explained => {
                    ('!', Style::Red)
                }
                Level::Unknown => ('?', Style::Yellow),
                _ => (' ', Style::Plain),
            };
            page.line(style, format!("{mark} {controller}: {message}"));
            if let Some(advice) = advice.as_ref().filter(|_| !is_explained) {
                page.line(Style::Green, format!("    To do: {advice}"));
            }
        }
    }
    if !has(sections, &[Level::Problem, Level::Mistake, Level::Symptom, Level::Unknown]) {
        page.heading("These controllers found nothing that blocks this object.");
    }
    page.into_text()
}
