//! The `explain` command. It asks every module about one object, and then about the related objects
//! that the modules point to.

mod answer;
mod status;

use std::{collections::VecDeque, panic::AssertUnwindSafe, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ArgMatches;
use controllers_framework::{Explanation, Level, Question, input::names};
use futures::{FutureExt, future::join_all};
use prometheus::Registry;
use shared_informers::{
    Api, ObjectKey, Resource,
    records::{JOBS, NODES, PODS},
};
use tokio::time::timeout;

use self::answer::Section;
use crate::{
    Module,
    flags::Flags,
    module::Explain,
    output::{Format, Page},
};

pub(crate) const NAME: &str = "explain";

const VOLCANO_JOBS: Resource = Resource::new("batch.volcano.sh", "v1alpha1", "Job", "jobs");
/// Limits how many objects are explained, because a chain of related objects could be endless.
const MOST_OBJECTS: usize = 16;
const LONGEST_ANSWER: Duration = Duration::from_secs(60);

/// Show why a pod, Job or Node is waiting, and what to do about it
#[derive(clap::Args)]
#[command(after_help = "The manager's flags are accepted too. Pass those that you have changed, \
    such as --scheduler-name, so that the answer follows the same rules.")]
pub(crate) struct Options {
    /// The kind of object: pod, job (a Volcano or Kubernetes Job) or node
    #[arg(id = "KIND")]
    kind: String,

    /// The object's name, as NAME or NAMESPACE/NAME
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

    /// Check capacity even if another cause has been found
    #[arg(id = "--thorough", long = "thorough")]
    is_thorough: bool,
}

pub(crate) async fn run(
    options: &Options,
    flags: &Flags,
    modules: &[&Module],
    matches: &ArgMatches,
) -> Result<String> {
    let (resources, key) = options.subject(|| flags.cluster.namespace_of_user())?;
    let api = flags.cluster.connect(&Registry::new())?;
    let of_status: Explain =
        Box::new(|_, question, answer| status::explain(question, answer).boxed_local());
    let of_modules =
        modules.iter().flat_map(|module| &module.explainers).map(|(name, it)| (*name, it));
    let explainers = Vec::from_iter([(status::NAME, &of_status)].into_iter().chain(of_modules));

    let mut waiting = find(&api, resources, &key).await?;
    let mut known = Vec::from_iter(waiting.iter().map(|it| (it.resource(), key.clone())));
    let mut sections = Vec::new();
    while let Some(question) = waiting.pop_front() {
        let answers =
            explainers.iter().map(async |(name, it)| (*name, ask(it, matches, &question).await));
        let mut answers = join_all(answers).await;
        for (_, explanation) in &mut answers {
            waiting.extend(read_related(&api, explanation, &mut known).await);
        }
        sections.push(Section { question, answers });
    }

    let is_thorough = options.is_thorough || !answer::has(&sections, &[Level::Problem]);
    for Section { question, answers } in &mut sections {
        for ((_, explanation), (_, explain)) in answers.iter_mut().zip(&explainers) {
            let Some(check) = explanation.check_put_off() else { continue };
            if is_thorough {
                *explanation = ask(explain, matches, &question.clone().thorough()).await;
            } else {
                let message = format!(
                    "{check} was not checked, since a cause is known. --thorough checks it too."
                );
                explanation.fact("PutOff", message);
            }
        }
    }
    Ok(match options.output {
        Format::Text => answer::to_text(&sections, Page::for_stdout()),
        Format::Json => answer::to_json(&sections),
    })
}

impl Options {
    /// Returns the resource types that the given kind can mean, and the object's key.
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

/// Reads the object with this key from each type. A failed read is an error only if no other type
/// has the object.
async fn find(
    api: &Api,
    resources: Vec<&'static Resource>,
    key: &ObjectKey,
) -> Result<VecDeque<Question>> {
    let (mut found, mut failure) = (VecDeque::new(), None);
    for resource in resources {
        match Question::read(api, resource, key.clone()).await {
            Ok(question) => {
                found.extend(question);
                failure.get_or_insert(anyhow!("there is no {} {key}", resource.kind));
            }
            Err(error) => failure = Some(anyhow!("cannot read {} {key}: {error}", resource.kind)),
        }
    }
    failure.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}

/// Reads the objects that an answer refers to, unless they are `known`.
async fn read_related(
    api: &Api,
    explanation: &mut Explanation,
    known: &mut Vec<(&'static Resource, ObjectKey)>,
) -> Vec<Question> {
    let mut questions = Vec::new();
    for (resource, key) in explanation.related().to_vec() {
        if known.contains(&(resource, key.clone())) || known.len() >= MOST_OBJECTS {
            continue;
        }
        known.push((resource, key.clone()));
        match Question::read(api, resource, key.clone()).await {
            Ok(related) => questions.extend(related),
            Err(error) => {
                explanation
                    .unknown("NotChecked", format!("Cannot read {} {key}: {error}", resource.kind));
            }
        }
    }
    questions
}

/// Runs one module's explainer. If it fails, hangs or panics, its findings so far are kept, and the
/// other modules are unaffected.
async fn ask(explain: &Explain, matches: &ArgMatches, question: &Question) -> Explanation {
    let mut explanation = Explanation::default();
    let answer = AssertUnwindSafe(explain(matches, question, &mut explanation)).catch_unwind();
    let failure = match timeout(LONGEST_ANSWER, answer).await {
        Ok(Ok(result)) => result.err().map(|error| format!("{error:#}")),
        Ok(Err(_)) => Some("it panicked".into()),
        Err(_) => Some(format!("it took more than {LONGEST_ANSWER:?}")),
    };
    if let Some(failure) = failure {
        explanation.unknown("NotChecked", format!("The check is incomplete: {failure}"));
    }
    explanation
}
