//! What is logged, and in which format.

use std::env;

use anyhow::{Context, Result};
use tracing::{Level, Subscriber, error};
use tracing_subscriber::{
    filter::{Targets, filter_fn},
    fmt::{self, MakeWriter},
    prelude::*,
};

/// Libraries that are heard only from warnings up. Any other target may be a controller's.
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

    /// 4 adds debug lines, and 6 each API request. RUST_LOG goes over this
    #[arg(short = 'v', long = "v", global = true, value_name = "N", default_value = "0")]
    verbosity: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Flags {
    /// A command that `has_report` says what went wrong there, and logs only if it is asked to.
    pub(crate) fn install(&self, has_report: bool) -> Result<()> {
        // A program that hosts its own controllers may export their spans.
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
        // The client logs each failed request as an error, though its callers know better.
        let client = if self.verbosity >= 6 { "debug" } else { "off" };
        let mut all = vec![format!("warn,kube_client::client::builder={client}")];
        if directives.is_empty() {
            all.push(if self.verbosity >= 4 { "debug" } else { "info" }.into());
            all.extend(LIBRARIES.map(|library| format!("{library}=warn")));
        } else {
            all.push(directives.into());
        }
        // The `controllers` crate re-exports these crates, so its paths name them too.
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
