use std::env;

use anyhow::{Context, Result};
use tracing::error;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

const OUR_CRATES: [&str; 4] =
    ["controller_manager", "controllers", "shared_informers", "webhook_server"];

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
    pub(crate) fn install(&self) -> Result<()> {
        let ours = if self.verbosity >= 4 { "debug" } else { "info" };
        // The client logs each failed request as an error, though its callers know better.
        let client = if self.verbosity >= 6 { "debug" } else { "off" };
        let mut filter = format!("warn,kube_client::client::builder={client}");
        match env::var("RUST_LOG").ok().filter(|directives| !directives.is_empty()) {
            Some(directives) => filter += &format!(",{directives}"),
            None => OUR_CRATES.iter().for_each(|name| filter += &format!(",{name}={ours}")),
        }
        let filter: Targets =
            filter.parse().context("RUST_LOG is not a list such as info,controllers=debug")?;

        let lines =
            fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).try_init()?;
        std::panic::set_hook(Box::new(|panic| {
            error!(
                location = panic.location().map(ToString::to_string),
                "panic: {}",
                panic.payload_as_str().unwrap_or_default()
            );
        }));
        Ok(())
    }
}
