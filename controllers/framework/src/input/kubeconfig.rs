//! Loads the configuration of a Kubernetes client.
//!
//! Errors name the kubeconfig file but never quote its contents, which may include credentials.

use std::{env, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use http::Uri;
use kube::{
    Config,
    config::{ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::proxy;

/// Loads the configuration from one kubeconfig file.
pub fn from_file(path: &Path) -> Result<Config> {
    read(path, Overrides::default())
}

/// Loads the configuration from the first source that exists: `KUBECONFIG`, `~/.kube/config`, or
/// the pod's service account.
///
/// Returns `None` if no source exists. A source that exists but is invalid is an error, and is
/// never skipped.
pub fn from_environment() -> Result<Option<Config>> {
    load(None, Overrides::default())
}

/// Settings from command-line flags that override those of the kubeconfig.
#[derive(Clone, Copy, Default)]
pub struct Overrides<'a> {
    /// The API server's address.
    pub server: Option<&'a Uri>,
    /// The name of the kubeconfig context to use.
    pub context: Option<&'a str>,
}

/// Loads the configuration from `path`, which is the value of `--kubeconfig`, and applies the
/// overrides.
///
/// Without a path, this searches the same sources as [`from_environment`].
pub fn load(path: Option<&Path>, overrides: Overrides<'_>) -> Result<Option<Config>> {
    if let Some(path) = path {
        return read(path, overrides).map(Some);
    }
    let in_variable = || {
        format!(
            "cannot use the kubeconfig in KUBECONFIG ({})",
            env::var("KUBECONFIG").unwrap_or_default()
        )
    };
    if let Some(merged) = Kubeconfig::from_env().map_err(explain).with_context(in_variable)? {
        return resolve(merged, overrides).map(Some).with_context(in_variable);
    }
    if let Some(path) =
        env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists())
    {
        return read(&path, overrides).map(Some);
    }
    let Overrides { server, context } = overrides;
    ensure!(context.is_none(), "a context was named, but there is no kubeconfig");
    if env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Ok(server.cloned().map(Config::new));
    }
    let mut config = Config::incluster()
        .map_err(|error| anyhow!("cannot use the pod's service account: {error}"))?;
    config.cluster_url = server.cloned().unwrap_or(config.cluster_url);
    Ok(Some(config))
}

fn read(path: &Path, overrides: Overrides<'_>) -> Result<Config> {
    let file = Kubeconfig::read_from(path).map_err(explain);
    let config = file.and_then(|file| resolve(file, overrides));
    config.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

/// Converts a kubeconfig into a client configuration. The conversion in kube-rs is not used,
/// because it always reads the proxy variables, and rejects values that Go accepts.
fn resolve(file: Kubeconfig, Overrides { server, context }: Overrides<'_>) -> Result<Config> {
    if let Some(name) = context {
        ensure!(file.contexts.iter().any(|it| it.name == name), "it has no context {name:?}");
    }
    let name = context.map(Into::into).or(file.current_context);
    let name = name.ok_or(KubeconfigError::CurrentContextNotSet)?;
    let context = file.contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
    let context = context.ok_or(KubeconfigError::LoadContext(name))?;
    let cluster = file.clusters.into_iter().find(|it| it.name == context.cluster);
    let cluster = cluster.and_then(|it| it.cluster);
    let cluster = cluster.ok_or(KubeconfigError::LoadClusterOfContext(context.cluster))?;
    let user = file.auth_infos.into_iter().find(|it| Some(&it.name) == context.user.as_ref());

    let mut config = Config::new(match (server, &cluster.server) {
        (Some(server), _) => server.clone(),
        (None, Some(server)) => {
            server.parse().context("the cluster's server is not a valid URL")?
        }
        (None, None) => return Err(KubeconfigError::MissingClusterUrl.into()),
    });
    config.proxy_url = match cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => Some(proxy::parse(url).context("proxy-url")?),
        None => proxy::from_environment(&config.cluster_url)?,
    };
    let proxy = config.proxy_url.as_ref().map(Uri::to_string).unwrap_or_default();
    ensure!(
        !(proxy.starts_with("socks5") && proxy.contains('@')),
        "a SOCKS proxy with a user name is not supported for the API server"
    );

    let loaded = ExecAuthCluster::try_from(&cluster).map_err(explain)?;
    let certificates = |pem: &Vec<u8>| -> Result<_, _> {
        CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec())).collect()
    };
    let ca = loaded.certificate_authority_data.as_ref().map(certificates).transpose();
    config.root_cert = ca.ok().context("its certificate authority is not valid PEM")?;
    config.auth_info = user.and_then(|it| it.auth_info).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|it| it.provide_cluster_info) {
        plugin.cluster = Some(loaded);
    }
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name;
    Ok(config)
}

fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        // The parser's own message may quote a token.
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => anyhow!(
                "it is not a valid kubeconfig at line {}, column {}",
                at.line(),
                at.column()
            ),
            None => anyhow!("it is not a valid kubeconfig"),
        },
        KubeconfigError::ReadConfig(error, _) => error.into(),
        other => anyhow!(other.to_string()),
    }
}
