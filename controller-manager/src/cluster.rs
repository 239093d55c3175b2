//! The flags that choose the cluster, the manager's namespace and the API rate limit.

use std::{env, fs, num::NonZeroU32, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use controllers_framework::input::{kubeconfig, names};
use http::Uri;
use prometheus::Registry;
use shared_informers::{Api, with_tls_advice};

/// The ID of `--context`. The dashes prevent a clash with the ID of a module's flag.
pub(crate) const CONTEXT: &str = "--context";
const SERVICE_ACCOUNT_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Clone, clap::Args)]
#[group(id = "cluster")]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Flags {
    /// The kubeconfig file [default: KUBECONFIG, then ~/.kube/config, then the pod's service
    /// account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use [default: the current context]
    #[arg(id = CONTEXT, long = "context", global = true, value_name = "NAME")]
    context: Option<String>,

    /// The address of the API server. Overrides the address in the kubeconfig
    #[arg(long, global = true, value_name = "URL", value_parser = server_url)]
    master: Option<Uri>,

    /// The namespace of the manager's Leases and certificate Secret [default: KUBE_POD_NAMESPACE,
    /// then the service account's namespace, then kube-system]
    #[arg(short, long, global = true, value_name = "NAMESPACE", value_parser = names::namespace)]
    namespace: Option<String>,

    /// The maximum number of API requests per second. Watches, leader election and the built-in
    /// webhooks' reads are exempt. 0 means no limit
    #[arg(
        long,
        global = true,
        value_name = "N",
        default_value = "0",
        allow_negative_numbers = true,
        value_parser = rate,
    )]
    kube_api_qps: f64,

    /// The number of requests that may be sent in a burst under --kube-api-qps [default: one
    /// second's worth]
    #[arg(long, global = true, value_name = "N")]
    kube_api_burst: Option<u32>,
}

fn server_url(text: &str) -> Result<Uri, &'static str> {
    let url =
        if text.contains("://") { text.parse::<Uri>() } else { format!("https://{text}").parse() };
    let is_http = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
    url.ok().filter(is_http).ok_or("expected an address such as https://192.0.2.1:6443")
}

/// Parses `--kube-api-qps`. As in client-go, a negative rate also means no limit.
fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| *rate <= 0.0 || (0.01..=1e6).contains(rate))
        .ok_or("expected 0, or 0.01 to 1000000")
}

/// Returns a client that never connects, for initializing controllers without a cluster.
pub(crate) fn unconnected(registry: &Registry) -> Result<Api> {
    let mut nowhere = kube::Config::new("http://127.0.0.1:0".parse()?);
    nowhere.root_cert = Some(Vec::new());
    Api::new(nowhere, registry).map_err(|error| anyhow!(error))
}

impl Flags {
    fn load(&self) -> Result<kube::Config> {
        let context = self.context.as_deref().filter(|name| !name.is_empty());
        let overrides = kubeconfig::Overrides { server: self.master.as_ref(), context };
        let config = kubeconfig::load(self.kubeconfig.as_deref(), overrides)?.context(
            "there is no cluster to work on: set --kubeconfig or KUBECONFIG, or run in a pod",
        )?;
        server_url(&config.cluster_url.to_string())
            .ok()
            .filter(|_| config.cluster_url.scheme().is_some())
            .context("the kubeconfig's server must start with https:// or http://")?;
        Ok(config)
    }

    pub(crate) fn connect(&self, registry: &Registry) -> Result<Api> {
        let api = Api::new(self.load()?, registry).map_err(|error| {
            anyhow!("cannot use the kubeconfig's credentials or CA: {}", with_tls_advice(error))
        })?;
        let flags = self.clone();
        api.reload_with(move || flags.load());
        if self.kube_api_qps <= 0.0 {
            return Ok(api);
        }
        let burst = self.kube_api_burst.unwrap_or(self.kube_api_qps as u32).min(1_000_000);
        Ok(api.with_rate_limit(
            Duration::from_secs_f64(1.0 / self.kube_api_qps),
            NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN),
        ))
    }

    /// Returns the namespace that kubectl would use: `--namespace`, or else the context's.
    pub(crate) fn namespace_of_user(&self) -> Result<String> {
        self.namespace.clone().map_or_else(|| Ok(self.load()?.default_namespace), Ok)
    }

    pub(crate) fn namespace(&self) -> Result<String> {
        if let Some(namespace) = &self.namespace {
            return Ok(namespace.clone());
        }
        if let Some(namespace) =
            env::var("KUBE_POD_NAMESPACE").ok().filter(|namespace| !namespace.is_empty())
        {
            return names::namespace(&namespace)
                .map_err(|problem| anyhow!("KUBE_POD_NAMESPACE: {problem}"));
        }
        let mounted = fs::read_to_string(SERVICE_ACCOUNT_NAMESPACE).ok();
        Ok(mounted
            .and_then(|namespace| names::namespace(namespace.trim()).ok())
            .unwrap_or("kube-system".into()))
    }
}
