//! The settings of reqwest with which the built-in controllers call UFM, EC2 and Hetzner.

use std::env;

use anyhow::{Context, Result, anyhow};
use http::{Request, Response, Uri};
use reqwest::{Body, Certificate, NoProxy, Proxy, redirect, retry};

/// Whom to trust for HTTPS.
pub enum Trust {
    /// The system's CAs.
    System,
    /// Only the CAs in this PEM text.
    Only(Vec<u8>),
    /// Whoever answers.
    Anyone,
}

/// Follows no redirect, retries nothing, and honours `HTTPS_PROXY` and `NO_PROXY`.
#[derive(Clone)]
pub struct HttpClient {
    client: reqwest::Client,
    base: String,
}

impl HttpClient {
    /// Makes a client for the service at a base URL.
    pub fn new(endpoint: &Uri, trust: Trust) -> Result<Self> {
        Self::with_variables(endpoint, trust, |name| env::var(name).ok())
    }

    fn with_variables(
        endpoint: &Uri,
        trust: Trust,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        // reqwest takes its cryptography from the process. This fails only if that has some.
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is linked already"
        )]
        rustls::crypto::ring::default_provider().install_default().ok();
        let client =
            reqwest::Client::builder().redirect(redirect::Policy::none()).retry(retry::never());
        let client = match trust {
            Trust::Anyone => client.tls_danger_accept_invalid_certs(true),
            // The system's CAs are not needed, and need not exist.
            _ if endpoint.scheme_str() == Some("http") => client.tls_certs_only([]),
            Trust::Only(pem) => client
                .tls_certs_only(Certificate::from_pem_bundle(&pem).context("the CA is not PEM")?),
            Trust::System => client,
        };
        let either = |names: [&str; 2]| {
            names.into_iter().filter_map(&variable).find(|value| !value.is_empty())
        };
        // As for the API server, this one variable holds for plain HTTP too.
        let client = match either(["HTTPS_PROXY", "https_proxy"]) {
            None => client.no_proxy(),
            Some(url) => {
                // The cause could quote a password.
                let proxy = Proxy::all(url).ok().context("HTTPS_PROXY is no URL")?;
                let list = either(["NO_PROXY", "no_proxy"]).unwrap_or_default();
                client.proxy(proxy.no_proxy(exemptions(&list, endpoint)))
            }
        };
        let client =
            client.build().map_err(|error| anyhow!("cannot set up TLS: {}", cause(error)))?;
        Ok(Self { client, base: endpoint.to_string().trim_end_matches('/').into() })
    }

    /// Sends a request whose URI is a path below the base URL. The caller limits the time.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let request = self.client.request(head.method, format!("{}{}", self.base, head.uri));
        let response = request.headers(head.headers).body(body).send().await;
        response.map(Response::from).map_err(|error| anyhow!("cannot connect: {}", cause(error)))
    }
}

/// Kubernetes' clients also accept `*.domain` and `host:port`, and their `*` covers addresses.
fn exemptions(list: &str, endpoint: &Uri) -> Option<NoProxy> {
    let usual_port = if endpoint.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", endpoint.port_u16().unwrap_or(usual_port));
    let hosts = list.split(',').map(|entry| match entry.trim() {
        "*" => "*,0.0.0.0/0,::/0",
        entry => entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*'),
    });
    NoProxy::from_string(&hosts.collect::<Vec<_>>().join(","))
}

/// The outer errors only repeat the URL.
fn cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        thread,
    };

    use super::*;

    /// Answers one request with this status. Gives its port, and then the request's first line.
    fn serve(status: &'static str) -> (u16, thread::JoinHandle<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let answer = move || {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            write!(stream, "HTTP/1.1 {status}\r\nlocation: /other\r\ncontent-length: 0\r\n\r\n")
                .unwrap();
            head[0].clone()
        };
        (port, thread::spawn(answer))
    }

    async fn get(endpoint: &str, variables: &[(&str, &str)]) -> Result<u16> {
        let variable =
            |name: &str| Some(variables.iter().find(|(known, _)| *known == name)?.1.into());
        let client = HttpClient::with_variables(&endpoint.parse()?, Trust::Only(vec![]), variable)?;
        Ok(client.send(Request::get("/a?b=c").body(vec![])?).await?.status().as_u16())
    }

    #[tokio::test]
    async fn a_path_goes_below_the_endpoint_and_no_redirect_is_followed() {
        let (port, server) = serve("302 Found");
        assert_eq!(get(&format!("http://127.0.0.1:{port}/v1"), &[]).await.unwrap(), 302);
        assert_eq!(server.join().unwrap(), "GET /v1/a?b=c HTTP/1.1");
    }

    #[tokio::test]
    async fn the_proxy_is_used_unless_the_host_is_exempt() {
        for (host, exempt, status) in [
            ("127.0.0.1", "", 202),
            ("localhost", "other,localhost:1", 202),
            ("127.0.0.1", "*", 200),
            ("127.0.0.1", "a, 127.0.0.0/8", 200),
            ("localhost", "localhost:PORT", 200),
        ] {
            let ((port, _), (proxy, _)) = (serve("200 OK"), serve("202 Accepted"));
            let (proxy, exempt) =
                (format!("http://127.0.0.1:{proxy}"), exempt.replace("PORT", &port.to_string()));
            let variables = [("https_proxy", &*proxy), ("NO_PROXY", &exempt)];
            let answer = get(&format!("http://{host}:{port}"), &variables).await;
            assert_eq!(answer.unwrap(), status, "{exempt}");
        }
    }

    #[tokio::test]
    async fn https_is_tunnelled_and_no_error_holds_the_proxys_password() {
        let (port, proxy) = serve("407 Proxy Authentication Required");
        for url in [format!("http://me:hunter2@127.0.0.1:{port}"), "http://me:hunter2@[".into()] {
            let error = get("https://127.0.0.1:1", &[("HTTPS_PROXY", &url)]).await.unwrap_err();
            let error = format!("{error:?}").to_lowercase();
            assert!(error.contains("proxy") && !error.contains("hunter2"), "{error}");
        }
        assert_eq!(proxy.join().unwrap(), "CONNECT 127.0.0.1:1 HTTP/1.1");
    }
}
