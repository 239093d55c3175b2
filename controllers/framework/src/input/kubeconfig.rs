//! Client configuration, with errors that name the file and never quote it.

use std::{env, path::Path};

use anyhow::{Context, Result, anyhow};
use kube::{
    Config,
    config::{Kubeconfig, KubeconfigError},
};

/// The configuration in one kubeconfig file.
pub fn from_file(path: &Path) -> Result<Config> {
    let config = Kubeconfig::read_from(path).and_then(Config::try_from).map_err(explain);
    config.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

/// The configuration from `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
/// `None` if there is none of them. One that is broken is an error, never skipped.
pub fn from_environment() -> Result<Option<Config>> {
    let in_variable = || {
        format!(
            "cannot use the kubeconfig in KUBECONFIG ({})",
            env::var("KUBECONFIG").unwrap_or_default()
        )
    };
    if let Some(merged) = Kubeconfig::from_env().map_err(explain).with_context(in_variable)? {
        return Config::try_from(merged).map(Some).map_err(explain).with_context(in_variable);
    }
    if let Some(path) =
        env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists())
    {
        return from_file(&path).map(Some);
    }
    if env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Ok(None);
    }
    let in_cluster = Config::incluster()
        .map_err(|error| anyhow!("cannot use the pod's service account: {error}"));
    in_cluster.map(Some)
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
