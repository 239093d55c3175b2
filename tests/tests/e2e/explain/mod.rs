//! Tests the `explain` command, with one file for each module that reports findings.

mod command;
mod gangs;
mod jobs;
mod nodes;
mod status;
mod topology;

use tests::output;

use crate::support::*;

/// The findings of `explain` about an object and its related objects.
pub struct Findings(Vec<Value>);

/// Runs `explain` with arguments such as `pod web`.
pub fn explain(cluster: &ControlPlane, arguments: &str) -> Result<Findings> {
    let mut command = Manager::command(cluster, User::Manager)?;
    let text = output(command.args(["explain", "--output=json"]).args(arguments.split(' ')))?;
    let answer: Value = serde_json::from_str(&text)?;
    let objects = answer["objects"].as_array().context("it has no objects")?;
    Ok(Findings(
        objects.iter().flat_map(|it| it["findings"].as_array()).flatten().cloned().collect(),
    ))
}

impl Findings {
    /// Returns the reasons of all findings at the levels `problem`, `mistake` and `unknown`.
    pub fn problems(&self) -> Vec<&str> {
        self.reasons(|_| true)
    }

    /// Like [`Self::problems`], but only for the findings of these controllers.
    pub fn problems_of(&self, controllers: &[&str]) -> Vec<&str> {
        self.reasons(|finding| controllers.iter().any(|name| finding["controller"] == *name))
    }

    fn reasons(&self, is_wanted: impl Fn(&Value) -> bool) -> Vec<&str> {
        let problems = self.0.iter().filter(|it| it["level"] != "fact" && it["level"] != "symptom");
        problems.filter(|it| is_wanted(it)).filter_map(|it| it["reason"].as_str()).collect()
    }

    /// Checks that a finding has this reason, and each of `texts` in its message or its advice.
    pub fn expect(&self, reason: &str, texts: &[&str]) -> Result<()> {
        let has_all = |finding: &Value| {
            let words = ["message", "advice"].map(|it| finding[it].as_str().unwrap_or_default());
            finding["reason"] == reason && texts.iter().all(|text| words.join(" ").contains(text))
        };
        ensure!(self.0.iter().any(has_all), "no {reason} with {texts:?} in {:#}", json!(self.0));
        Ok(())
    }
}
