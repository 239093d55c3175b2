//! Plain HTTP requests to a server on loopback.

use anyhow::{Result, ensure};
use http::Request;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::{Certificate, runtime};

/// A client for one server.
#[derive(Clone)]
pub struct Web(pub kube::Client);

/// A kubeconfig for a server, with a token if `token` is not empty.
pub(crate) fn kubeconfig(url: &str, trusted: Option<&Certificate>, token: &str) -> Value {
    let cluster = json!({
        "server": url,
        "certificate-authority-data": trusted.map(Certificate::ca_base64).unwrap_or_default(),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "local",
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{
            "name": "local",
            "user": if token.is_empty() { json!({}) } else { json!({"token": token}) },
        }],
    })
}

pub(crate) fn client_config(kubeconfig: Value) -> Result<kube::Config> {
    let mut config = kube::Config::try_from(serde_json::from_value::<Kubeconfig>(kubeconfig)?)?;
    (config.proxy_url, config.default_retry) = (None, false);
    Ok(config)
}

impl Web {
    /// A client that trusts one CA, if `url` is HTTPS.
    pub fn new(url: &str, trusted: Option<&Certificate>) -> Result<Self> {
        Self::from_kubeconfig(kubeconfig(url, trusted, ""))
    }

    /// A client with any other TLS settings.
    pub fn from_kubeconfig(kubeconfig: Value) -> Result<Self> {
        let _inside = runtime().enter();
        Ok(Self(client_config(kubeconfig)?.try_into()?))
    }

    /// The status code and body of the answer.
    pub fn send(&self, request: Request<Vec<u8>>) -> Result<(u16, String)> {
        let exchange = async {
            let response = self.0.send(request.map(Into::into)).await?;
            Ok((
                response.status().as_u16(),
                String::from_utf8(response.into_body().collect_bytes().await?.into())?,
            ))
        };
        runtime().block_on(async {
            tokio::time::timeout(std::time::Duration::from_secs(60), exchange).await?
        })
    }

    /// The body at a path. Any status but 200 is an error.
    pub fn get(&self, path: &str) -> Result<String> {
        let (status, body) = self.send(Request::get(path).body(Vec::new())?)?;
        ensure!(status == 200, "{path} answered {status}: {body}");
        Ok(body)
    }
}
