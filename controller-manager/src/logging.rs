//! What is logged, and in which format.

use std::env;

use anyhow::{Context, Result};
use tracing::{Level, Subscriber, error};
use tracing_subscriber::{
    filter::{Targets, filter_fn},
    fmt::{self, MakeWriter},
    prelude::*,
};

/// Libraries whose logs are limited to warnings and errors. Any other target may belong to a
/// controller, and so is logged at the normal level.
const LIBRARIES: [&str; 15] = [
    "aws_config",
    "aws_credential_types",
    "aws_runtime",
    "aws_sdk_",
    "aws_sigv4",
    "aws_smithy_",
    "aws_types",
    "axum::",
    "h2::",
    "hyper::",
    "hyper_util",
    "kube_client",
    "reqwest::",
    "tower::",
    "tower_http",
];

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub(crate) struct Flags {
    /// How log lines are written to standard error
    #[arg(long, global = true, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: Format,

    /// Log verbosity. 4 adds debug lines, and 6 also logs each API request. RUST_LOG takes
    /// precedence
    #[arg(short = 'v', long = "v", global = true, value_name = "N", default_value = "0")]
    verbosity: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Flags {
    /// Installs the global log subscriber and the panic hook. A command that `has_report` shows
    /// problems in its report, so by default it logs only errors.
    pub(crate) fn install(&self, has_report: bool) -> Result<()> {
        // An embedding program may have installed its own subscriber, for example to export spans.
        if tracing::dispatcher::has_been_set() {
            return Ok(());
        }
        let mut directives = env::var("RUST_LOG").unwrap_or_default();
        if has_report && directives.is_empty() && self.verbosity == 0 {
            directives = "error".into();
        }
        self.subscriber(&directives, std::io::stderr)?.try_init()?;
        std::panic::set_hook(Box::new(|panic| {
            error!(
                location = panic.location().map(ToString::to_string),
                "panic: {}",
                panic.payload_as_str().unwrap_or_default()
            );
        }));
        Ok(())
    }

    fn subscriber(
        &self,
        directives: &str,
        writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    ) -> Result<impl Subscriber + Send + Sync + 'static> {
        let targets = self.targets(directives)?;
        // A warning needs its span's fields even when informational lines are off.
        let filter = filter_fn(move |site| {
            (site.is_span() && *site.level() <= Level::INFO)
                || targets.would_enable(site.target(), site.level())
        });
        let lines = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
        };
        Ok(tracing_subscriber::registry().with(lines).with(filter))
    }

    fn targets(&self, directives: &str) -> Result<Targets> {
        // kube's client logs every failed request as an error, even failures that callers expect.
        let client = if self.verbosity >= 6 { "debug" } else { "off" };
        let mut all = vec![format!("warn,kube_client::client::builder={client}")];
        if directives.is_empty() {
            all.push(if self.verbosity >= 4 { "debug" } else { "info" }.into());
            all.extend(LIBRARIES.map(|library| format!("{library}=warn")));
        } else {
            all.push(directives.into());
        }
        // The `controllers` crate re-exports the other crates, so a directive such as
        // `controllers::podgroup` must also match the real target `controllers_podgroup`.
        for path in directives.split(',').filter_map(|item| item.strip_prefix("controllers::")) {
            all.push(format!("controllers_{path},controllers_framework::{path}"));
        }
        all.join(",").parse().context("RUST_LOG is not a list such as info,controllers=debug")
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Read, sync::Arc};

    use tracing::{debug, info, info_span, warn};

    use super::*;

    fn log(log_format: Format, verbosity: u32, directives: &str) -> String {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let writer = Arc::new(writer);
        let subscriber = Flags { log_format, verbosity }.subscriber(directives, writer).unwrap();
        tracing::subscriber::with_default(subscriber, || {
            let _span = info_span!("reconcile", object = "default/web").entered();
            warn!(target: "hyperspace_operator", "<warning>");
            info!(target: "hyperspace_operator", "<hosted>");
            debug!(target: "controllers_podgroup::plan", "<detail>");
            info!(target: "aws_config::profile", "<library>");
        });
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        text
    }

    #[test]
    fn controllers_of_any_crate_are_heard_with_the_fields_of_their_spans() {
        for (verbosity, directives, expected) in [
            (0, "", &["<warning>", "<hosted>"][..]),
            (4, "", &["<warning>", "<hosted>", "<detail>"]),
            (0, "controllers=debug", &["<warning>", "<detail>"]),
            (0, "controllers::podgroup=debug", &["<warning>", "<detail>"]),
            (4, "warn", &["<warning>"]),
        ] {
            for format in [Format::Text, Format::Json] {
                let text = log(format, verbosity, directives);
                assert_eq!(text.lines().count(), expected.len(), "{directives}: {text}");
                for (line, message) in text.lines().zip(expected) {
                    assert!(line.contains(message) && line.contains("default/web"), "{line}");
                }
            }
        }
    }
}
