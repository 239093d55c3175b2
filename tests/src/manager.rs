//! The real binary, as a child process.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::{ControlPlane, Process, User, Web, eventually, metrics, repository};

/// Builds a target such as `--bin=controller-manager` with further arguments to `cargo build`, and
/// returns its path.
pub fn build(target: &str, arguments: &[&str]) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // Cargo sets these for the program that it runs, and build scripts would rerun on seeing them.
    let inherited = env::vars_os().map(|(name, _)| name);
    for name in inherited.filter(|name| {
        name.to_str().is_some_and(|name| {
            name == "OUT_DIR"
                || name.starts_with("CARGO_PKG_")
                || name.starts_with("CARGO_MANIFEST_")
        })
    }) {
        cargo.env_remove(name);
    }
    cargo
        .args(["build", "--quiet", "--message-format=json-render-diagnostics", target])
        .args(arguments);
    let built = cargo.current_dir(repository()).stderr(Stdio::inherit()).output()?;
    let name = target.rsplit('=').next().unwrap_or(target);
    ensure!(built.status.success(), "cannot build {name}");
    let messages = built
        .stdout
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let mut programs =
        messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    programs.find(|path| path.ends_with(name)).with_context(|| format!("cargo built no {name}"))
}

/// Asking for what is running now too keeps the features as they were, so nothing is built twice.
pub fn build_beside_tests(target: &str) -> Result<PathBuf> {
    let is_test = env::current_exe()
        .is_ok_and(|path| path.parent().is_some_and(|folder| folder.ends_with("deps")));
    build(target, if is_test { &["--workspace", "--test=e2e"] } else { &["--workspace"] })
}

/// The debug binary, or the one that `CONTROLLER_MANAGER_BINARY` names, in an environment that leads
/// it to no cluster or cloud of the user's.
pub fn manager_command() -> Result<Command> {
    if let Some(other) = env::var_os("CONTROLLER_MANAGER_BINARY") {
        return Ok(isolated(other.as_ref()));
    }
    static BINARY: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let binary = BINARY.get_or_init(|| {
        build_beside_tests("--bin=controller-manager").map_err(|error| format!("{error:#}"))
    });
    Ok(isolated(binary.as_ref().map_err(|error| anyhow!("{error}"))?))
}

fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", "/nonexistent").env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// A running manager. Unless told to be quiet, it prints its log when dropped, which the test
/// harness shows for a test that fails.
pub struct Manager {
    /// The process.
    pub process: Process,
    /// Its metrics and health endpoints.
    pub web: Web,
    /// Where those are served.
    pub address: String,
    /// Whether to keep the log to itself.
    pub quiet: bool,
}

impl Manager {
    /// Starts one, and waits until each controller runs, stands by or waits.
    pub fn start(cluster: &ControlPlane, flags: &[&str]) -> Result<Self> {
        Self::spawn(Self::command(cluster, User::Manager)?.args(flags))?.ready()
    }

    /// A command with the usual flags, which later ones go over.
    pub fn command(cluster: &ControlPlane, user: User) -> Result<Command> {
        Self::command_for(manager_command()?.get_program().as_ref(), cluster, user)
    }

    /// The same for another build.
    pub fn command_for(program: &Path, cluster: &ControlPlane, user: User) -> Result<Command> {
        let mut command = isolated(program);
        command.args([
            "--kubeconfig",
            &cluster.kubeconfig(user)?,
            "--namespace=default",
            "--hypernode-configmap=default/discovery",
        ]);
        Ok(command)
    }

    /// Starts a command on a free port, and waits only until it listens.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let mut process =
            Process::start(command.args(["--listen-address=127.0.0.1:0", "--log-format=json"]))?;
        let address = process
            .wait_until("the manager to listen", |process| listener(process, "--listen-address"))?;
        Ok(Self {
            web: Web::new(&format!("http://{address}"), None)?,
            address,
            process,
            quiet: false,
        })
    }

    /// Waits for `/readyz`.
    pub fn ready(mut self) -> Result<Self> {
        self.process.wait_until("the manager to be ready", |_| self.web.get("/readyz"))?;
        Ok(self)
    }

    /// The address that a flag such as `--webhook-address` ended up with.
    pub fn listener(&self, flag: &str) -> Result<String> {
        eventually(flag, || listener(&self.process, flag))
    }

    /// Waits until `/readyz?verbose` has this text, such as `podgroup running`.
    pub fn wait_for_state(&self, text: &str) -> Result<()> {
        eventually(&format!("the state {text:?}"), || {
            let (_, states) =
                self.web.send(http::Request::get("/readyz?verbose").body(Vec::new())?)?;
            ensure!(states.contains(text), "it is:\n{states}");
            Ok(())
        })
    }

    /// Waits until the log has this text.
    pub fn wait_for_log(&self, text: &str) -> Result<()> {
        eventually(&format!("{text:?} in the log"), || {
            self.process.log().contains(text).then_some(()).context("it is not there")
        })
    }

    /// The sum of a metric's series that contain each of `labels`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Result<f64> {
        metrics::metric_sum(&self.web.get("/metrics")?, name, labels)
    }

    /// How many changes with each of `labels` it has made, or would make in a dry run.
    pub fn changes(&self, labels: &[&str]) -> Result<f64> {
        Ok(metrics::changes(&self.web.get("/metrics")?, labels))
    }

    /// Waits for [`metric`](Self::metric) to reach a value.
    pub fn wait_for_metric(&self, name: &str, labels: &[&str], at_least: f64) -> Result<()> {
        eventually(name, || {
            self.metric(name, labels).and_then(|value| {
                (value >= at_least).then_some(()).with_context(|| format!("it is {value}"))
            })
        })
    }

    /// Waits until for a second no controller has stood by, had work, or made a change.
    pub fn settle(&self) -> Result<()> {
        let progress = || {
            let text = self.web.get("/metrics")?;
            metrics::check_idle(&text).map(|()| metrics::changes(&text, &[]))
        };
        eventually("the manager to settle", || {
            let before = progress()?;
            crate::holds_for(1, "it is idle", || {
                (progress()? == before).then_some(()).context("it made a change")
            })
        })
    }

    /// Sends a signal such as `TERM`, and checks that it exits with 0 and has logged no error.
    pub fn stop(&mut self, signal: &str) -> Result<()> {
        self.process.signal(signal)?;
        let status =
            eventually("the manager to exit", || self.process.status()?.context("it still runs"))?;
        ensure!(status.success(), "the manager ended with {status}");
        ensure!(!self.process.log().contains(r#""level":"ERROR""#), "the manager logged an error");
        Ok(())
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        if !self.quiet {
            let log = self.process.log();
            eprintln!(
                "--- the log of manager {} ends:\n{}",
                self.address,
                &log[log.floor_char_boundary(log.len().saturating_sub(12_000))..]
            );
        }
    }
}

fn listener(process: &Process, flag: &str) -> Result<String> {
    let log = process.log();
    let line = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find(|line| line["flag"] == flag);
    line.and_then(|line| line["address"].as_str().map(Into::into)).context("it is not listening")
}
