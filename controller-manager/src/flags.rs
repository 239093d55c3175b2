//! The manager's own flags, which use the same syntax as Kubernetes' Go components.

use clap::ArgAction;
use controllers_framework::input::names;

use crate::{certificates, cluster, election, listen::Address, logging, requirements, supervisor};

/// Runs many Kubernetes controllers in one small process, on shared watches
#[derive(clap::Parser)]
#[command(name = "controller-manager", version, args_override_self = true, max_term_width = 100)]
#[group(id = "process")]
#[command(disable_help_flag = true, disable_help_subcommand = true)]
pub(crate) struct Flags {
    /// Controllers to run, comma-separated. * selects the default controllers, volcano selects all
    /// of Volcano's, NAME or +NAME adds one, and -NAME removes one
    #[arg(
        long,
        value_name = "LIST",
        default_value = "*",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    pub(crate) controllers: Vec<String>,

    /// Log each change instead of making it. Takes no Lease, and admits every webhook request
    #[arg(long, global = true)]
    pub(crate) dry_run: bool,

    /// Print the permissions and webhooks that the manager needs with these flags, and exit. FORMAT
    /// is json, or manifests for kubectl apply [default: json]
    #[arg(
        long,
        value_name = "FORMAT",
        num_args = 0..=1,
        require_equals = true,
        default_value = "false",
        hide_default_value = true,
        default_missing_value = "json",
        value_parser = requirements::Format::parse,
    )]
    pub(crate) print_requirements: requirements::Format,

    /// The name of the ServiceAccount in the output of --print-requirements=manifests
    #[arg(long, value_name = "NAME", default_value = "controller-manager", value_parser = names::object_name)]
    pub(crate) service_account: String,

    /// Where to serve /metrics, /healthz, /livez and /readyz
    #[arg(long, value_name = "ADDRESS", default_value = ":8081")]
    pub(crate) listen_address: Address,

    /// A second address for the same endpoints. It serves HTTPS if --tls-cert-file is set
    #[arg(long, value_name = "ADDRESS")]
    pub(crate) healthz_address: Option<Address>,

    /// Make --healthz-address default to :11251
    #[arg(long)]
    pub(crate) enable_healthz: bool,

    /// Print help
    #[arg(short = 'h', long = "help", global = true, action = ArgAction::HelpShort)]
    _help: Option<bool>,

    /// Volcano's chart passes this. Logs always go to standard error
    #[arg(long = "logtostderr", hide = true)]
    _log_to_stderr: bool,

    /// Volcano's chart passes this. Metrics are always served
    #[arg(long = "enable-metrics", hide = true)]
    _enable_metrics: bool,

    /// The names of the cloud-controller-manager flags that this build accepts.
    #[arg(skip)]
    pub(crate) of_ccm: Vec<&'static str>,

    #[command(flatten)]
    pub(crate) logging: logging::Flags,

    #[command(flatten)]
    pub(crate) cluster: cluster::Flags,

    #[command(flatten)]
    pub(crate) election: election::Flags,

    #[command(flatten)]
    pub(crate) supervision: supervisor::Flags,

    #[command(flatten)]
    pub(crate) webhooks: certificates::Flags,
}

impl Flags {
    /// Whether controllers run only under a Lease.
    pub(crate) fn elects(&self) -> bool {
        self.election.enabled && !self.dry_run
    }
}
