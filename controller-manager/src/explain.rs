//! The `explain` command. It asks every module about one object, and about those that they name.

use std::{collections::VecDeque, panic::AssertUnwindSafe, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ArgMatches;
use controllers_framework::{Explanation, Finding, Level, Question, input::names};
use futures::{FutureExt, future::join_all};
use prometheus::Registry;
use serde::Serialize;
use shared_informers::{
    Api, ObjectKey, Resource, Text,
    records::{JOBS, NODES, PODS},
};
use tokio::time::timeout;

use crate::{
    Module,
    flags::Flags,
    output::{Format, Page, Style},
};

pub(crate) const NAME: &str = "explain";

const VOLCANO_JOBS: Resource = Resource::new("batch.volcano.sh", "v1alpha1", "Job", "jobs");
/// Modules may refer to each other's objects without end.
const MOST_OBJECTS: usize = 16;
const LONGEST_ANSWER: Duration = Duration::from_secs(60);

/// Say what the controllers know of a pod, Job or Node, what holds it up, and what to do
#[derive(clap::Args)]
#[command(after_help = "The manager's flags are accepted too. Pass those that you have changed, \
    such as --scheduler-name, so that the answer follows the same rules.")]
pub(crate) struct Options {
    /// pod, job (Volcano's or Kubernetes' own) or node
    #[arg(id = "KIND")]
    kind: String,

    /// NAME or NAMESPACE/NAME
    #[arg(id = "NAME")]
    name: Option<String>,

    /// How to print the answer
    #[arg(
        id = "--output",
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "text"
    )]
    output: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Section {
    api_version: String,
    kind: &'static str,
    namespace: Text,
    name: Text,
    findings: Vec<Attributed>,
}

#[derive(Serialize)]
struct Attributed {
    controller: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

pub(crate) async fn run(
    options: &Options,
    flags: &Flags,
    modules: &[&Module],
    matches: &ArgMatches,
) -> Result<String> {
    let (resources, key) = options.subject(|| flags.cluster.namespace_of_user())?;
    let api = flags.cluster.connect(&Registry::new())?;
    let mut waiting = find(&api, resources, &key).await?;
    let mut known = Vec::from_iter(waiting.iter().map(|(resource, _)| (*resource, key.clone())));
    let mut sections = Vec::new();
    while let Some((resource, question)) = waiting.pop_front() {
        let mut section = Section::new(resource, question.key());
        for (controller, mut explanation) in ask(modules, matches, &question).await {
            for (resource, key) in explanation.related().to_vec() {
                if known.contains(&(resource, key.clone())) || known.len() >= MOST_OBJECTS {
                    continue;
                }
                known.push((resource, key.clone()));
                match Question::read(&api, resource, key.clone()).await {
                    Ok(related) => waiting.extend(related.map(|it| (resource, it))),
                    Err(error) => {
                        let message = format!("Cannot read {} {key}: {error}", resource.kind);
                        explanation.unknown("NotChecked", message);
                    }
                }
            }
            let findings = explanation.findings().iter().cloned();
            section.findings.extend(findings.map(|finding| Attributed { controller, finding }));
        }
        if sections.is_empty() || !section.findings.is_empty() {
            sections.push(section);
        }
    }
    Ok(match options.output {
        Format::Text => to_text(&sections),
        Format::Json => format!("{:#}\n", serde_json::json!({"objects": sections})),
    })
}

impl Options {
    /// The types that the user may mean, and the object's key.
    fn subject(
        &self,
        namespace: impl FnOnce() -> Result<String>,
    ) -> Result<(Vec<&'static Resource>, ObjectKey)> {
        // kubectl prints and accepts `pod/web`.
        let (kind, name) = match &self.name {
            Some(name) => (self.kind.as_str(), name.as_str()),
            None => {
                self.kind.split_once('/').context("expected a kind and a name, as in: pod web")?
            }
        };
        let resources = match kind.to_lowercase().as_str() {
            "pod" | "pods" | "po" => vec![PODS.resource],
            "node" | "nodes" | "no" => vec![NODES.resource],
            "job" | "jobs" => vec![&VOLCANO_JOBS, JOBS.resource],
            "vcjob" | "vj" | "job.batch.volcano.sh" => vec![&VOLCANO_JOBS],
            "job.batch" => vec![JOBS.resource],
            _ => bail!("cannot explain a {kind:?}: expected pod, job or node"),
        };
        let (namespace, name) = match name.split_once('/') {
            given if resources == [NODES.resource] => {
                ensure!(given.is_none(), "a Node has no namespace");
                (String::new(), name)
            }
            Some((given, name)) => {
                (names::namespace(given).map_err(|rule| anyhow!("{given:?}: {rule}"))?, name)
            }
            None => (namespace()?, name),
        };
        let name = names::object_name(name).map_err(|rule| anyhow!("{name:?}: {rule}"))?;
        Ok((resources, ObjectKey::new(namespace, name)))
    }
}

/// A type that may not be read is an error only if no other has the object.
async fn find(
    api: &Api,
    resources: Vec<&'static Resource>,
    key: &ObjectKey,
) -> Result<VecDeque<(&'static Resource, Question)>> {
    let (mut found, mut failure) = (VecDeque::new(), None);
    for resource in resources {
        match Question::read(api, resource, key.clone()).await {
            Ok(question) => {
                found.extend(question.map(|question| (resource, question)));
                failure.get_or_insert(anyhow!("there is no {} {key}", resource.kind));
            }
            Err(error) => failure = Some(anyhow!("cannot read {} {key}: {error}", resource.kind)),
        }
    }
    failure.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}

/// A module that fails, hangs or panics costs only the rest of its own answer.
async fn ask(
    modules: &[&Module],
    matches: &ArgMatches,
    question: &Question,
) -> Vec<(&'static str, Explanation)> {
    let explainers = modules.iter().flat_map(|module| &module.explainers);
    join_all(explainers.map(|(controller, explain)| async move {
        let mut explanation = Explanation::default();
        let answer = AssertUnwindSafe(explain(matches, question, &mut explanation)).catch_unwind();
        let failure = match timeout(LONGEST_ANSWER, answer).await {
            Ok(Ok(result)) => result.err().map(|error| format!("{error:#}")),
            Ok(Err(_)) => Some("it panicked".into()),
            Err(_) => Some(format!("it took more than {LONGEST_ANSWER:?}")),
        };
        if let Some(failure) = failure {
            explanation.unknown("NotChecked", format!("Not all was checked: {failure}"));
        }
        (*controller, explanation)
    }))
    .await
}

impl Section {
    fn new(resource: &Resource, key: &ObjectKey) -> Self {
        let ObjectKey { namespace, name } = key.clone();
        let (api_version, kind) = (resource.api_version(), resource.kind);
        Self { api_version, kind, namespace, name, findings: Vec::new() }
    }
}

fn to_text(sections: &[Section]) -> String {
    let mut page = Page::for_stdout();
    for Section { kind, namespace, name, findings, .. } in sections {
        page.heading(format!("{kind} {}", ObjectKey::new(namespace.clone(), name.clone())));
        for Attributed { controller, finding } in findings {
            let (mark, style) = match finding.level {
                Level::Problem => ('!', Style::Red),
                Level::Unknown => ('?', Style::Yellow),
                _ => (' ', Style::Plain),
            };
            page.line(style, format!("{mark} {controller}: {}", finding.message));
            if let Some(advice) = &finding.advice {
                page.line(Style::Green, format!("    To do: {advice}"));
            }
        }
    }
    let mut findings = sections.iter().flat_map(|section| &section.findings);
    if findings.all(|it| it.finding.level == Level::Fact) {
        page.heading("These controllers know of nothing that holds it up.");
    }
    page.into_text()
}
