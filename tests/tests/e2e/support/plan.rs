//! Runs the `plan` command.

use std::process::{Command, Stdio};

use super::*;

pub struct Planned {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `plan` with a manager's command line. Even the newest objects are included, unless `flags`
/// set a minimum age.
pub fn plan(command: &mut Command, flags: &[&str]) -> Result<Planned> {
    let ended = command.args(["plan", "--min-age=0"]).args(flags).stdin(Stdio::null()).output()?;
    Ok(Planned {
        code: ended.status.code().context("it was killed")?,
        stdout: String::from_utf8(ended.stdout)?,
        stderr: String::from_utf8(ended.stderr)?,
    })
}

impl Planned {
    /// Checks the exit code, and that the report has these texts in this order.
    pub fn expect(&self, code: i32, texts: &[&str]) -> Result<&Self> {
        let Self { stdout, stderr, .. } = self;
        ensure!(self.code == code, "it ended with {}:\n{stdout}{stderr}", self.code);
        let mut rest = stdout.as_str();
        for text in texts {
            rest = rest.split_once(text).with_context(|| format!("no {text:?} in:\n{stdout}"))?.1;
        }
        Ok(self)
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| self.stderr.clone())
    }
}
