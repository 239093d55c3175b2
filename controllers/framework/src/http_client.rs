//! HTTP for services other than Kubernetes, on the client and TLS stack that are linked already.

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response, Uri};
use kube::{client::Body, config::Kubeconfig};
use serde_json::json;

/// Whom to trust for HTTPS.
#[derive(Default)]
pub struct Trust {
    /// In PEM. Without it, the system's CAs.
    pub ca: Option<Vec<u8>>,
    pub anyone: bool,
}

/// Reads a base URL, taking HTTPS if it has no scheme.
pub fn parse_endpoint(text: &str) -> Result<Uri> {
    let text = text.trim().trim_end_matches('/');
    // Checked first, and never echoed: it would be a password.
    ensure!(!text.contains('@'), "the endpoint must not hold credentials");
    let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
            && url.query().is_none()
    };
    url.parse().ok().filter(is_usable).context("the endpoint is no HTTP or HTTPS URL")
}

/// Follows no redirect, retries nothing, and honours `HTTPS_PROXY` and `NO_PROXY`.
#[derive(Clone)]
pub struct HttpClient(kube::Client);

impl HttpClient {
    pub fn new(endpoint: &Uri, trust: Trust) -> Result<Self> {
        // By way of a kubeconfig, because only its loader reads the proxy variables.
        let cluster = json!({
            "server": endpoint.to_string(),
            "insecure-skip-tls-verify": trust.anyone,
            "certificate-authority-data": trust.ca.map(|pem| BASE64_STANDARD.encode(pem)),
        });
        let kubeconfig: Kubeconfig = serde_json::from_value(json!({
            "current-context": "service",
            "contexts": [{"name": "service", "context": {"cluster": "service"}}],
            "clusters": [{"name": "service", "cluster": cluster}],
        }))?;
        let mut config = kube::Config::try_from(kubeconfig)?;
        config.default_retry = false;
        if trust.anyone || endpoint.scheme_str() == Some("http") {
            // The system's CAs are not needed, and need not exist.
            config.root_cert = Some(Vec::new());
        }
        Ok(Self(config.try_into()?))
    }

    /// The request's URI is taken as relative to the endpoint.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Body>> {
        let response = self.0.send(request.map(Body::from)).await;
        response
            .map_err(|error| anyhow!("cannot connect: {}", anyhow::Error::from(error).root_cause()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_default_to_https_and_never_carry_a_password() {
        let parsed = |text| {
            parse_endpoint(text).map(|url| url.to_string()).map_err(|error| error.to_string())
        };
        assert_eq!(parsed("ufm.example.com:8443/").unwrap(), "https://ufm.example.com:8443/");
        assert_eq!(parsed("http://127.0.0.1/v1").unwrap(), "http://127.0.0.1/v1");
        assert_eq!(
            parsed("https://admin:hunter2@ufm").unwrap_err(),
            "the endpoint must not hold credentials"
        );
        for text in ["", "ftp://ufm", "a b", "https://ufm?x=1"] {
            assert!(parsed(text).is_err(), "{text}");
        }
    }
}
