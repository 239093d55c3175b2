//! The `explain` command, with a file for each module that answers.

mod command;
mod gangs;
mod jobs;
mod nodes;
mod status;
mod topology;

use tests::output;

use crate::support::*;

/// What `explain` has found, about the object and those that it led to.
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
    /// The reason of each problem and mistake, and of each thing that could not be checked.
    pub fn problems(&self) -> Vec<&str> {
        self.reasons(|_| true)
    }

    /// The same from only some controllers.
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
