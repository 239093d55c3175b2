use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
    thread,
};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::*;

/// Answers one request with this status, and returns the request's first line.
fn answer(mut stream: impl Read + Write, status: &str) -> Option<String> {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    write!(stream, "HTTP/1.1 {status}\r\nlocation: /other\r\ncontent-length: 0\r\n\r\n").ok()?;
    head.into_iter().next()
}

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn serve(status: &'static str) -> (u16, thread::JoinHandle<String>) {
    let (listener, port) = listen();
    (port, thread::spawn(move || answer(listener.accept().unwrap().0, status).unwrap()))
}

async fn get(endpoint: &str, trust: Trust, variables: &[(&str, &str)]) -> Result<u16> {
    let variable = |name: &str| Some(variables.iter().find(|(known, _)| *known == name)?.1.into());
    let client = HttpClient::with_variables(&endpoint.parse()?, trust, variable)?;
    Ok(client.send(Request::get("/a?b=c").body(vec![])?).await?.status().as_u16())
}

/// Calls a server that has this certificate and key, and trusts only `trusted`.
async fn get_from(certificate: &str, key: &str, trusted: &str) -> Result<u16, String> {
    #[expect(deprecated, reason = "it is the provider that the client uses")]
    let crypto = rustls::crypto::ring::default_provider();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
    let pair = CertifiedKey::new(chain, crypto.key_provider.load_private_key(key).unwrap());
    let config = ServerConfig::builder_with_provider(crypto.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    let (listener, port) = listen();
    thread::spawn(move || {
        let connection = ServerConnection::new(config.into()).unwrap();
        answer(StreamOwned::new(connection, listener.accept().unwrap().0), "200 OK")
    });
    let answer = get(&format!("https://127.0.0.1:{port}"), Trust::Only(trusted.into()), &[]).await;
    answer.map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_path_goes_below_the_endpoint_and_no_redirect_is_followed() {
    let (port, server) = serve("302 Found");
    assert_eq!(get(&format!("http://127.0.0.1:{port}/v1"), Trust::System, &[]).await.unwrap(), 302);
    assert_eq!(server.join().unwrap(), "GET /v1/a?b=c HTTP/1.1");
}

#[tokio::test]
async fn the_proxy_is_used_but_not_for_loopback() {
    let ((port, _), (proxy, asked)) = (serve("200 OK"), serve("202 Accepted"));
    let variables = [("https_proxy", &*format!("127.0.0.1:{proxy}")), ("NO_PROXY", "other,")];
    let direct = get(&format!("http://127.0.0.1:{port}"), Trust::System, &variables).await;
    assert_eq!(direct.unwrap(), 200);
    assert_eq!(get("http://ufm.invalid", Trust::System, &variables).await.unwrap(), 202);
    assert_eq!(asked.join().unwrap(), "GET http://ufm.invalid/a?b=c HTTP/1.1");
}

#[tokio::test]
async fn https_is_tunnelled_and_no_error_holds_the_proxys_password() {
    let (port, proxy) = serve("407 Proxy Authentication Required");
    for url in [format!("http://me:hunter2@127.0.0.1:{port}"), "http://me:hunter2@[".into()] {
        let error = get("https://ufm.invalid", Trust::Anyone, &[("HTTPS_PROXY", &url)]).await;
        let error = format!("{:?}", error.unwrap_err()).to_lowercase();
        assert!(error.contains("proxy") && !error.contains("hunter2"), "{error}");
    }
    assert_eq!(proxy.join().unwrap(), "CONNECT ufm.invalid:443 HTTP/1.1");
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_ca() {
    let key = KeyPair::generate().unwrap();
    let self_signed = |name: &str, last_year| {
        let mut parameters = CertificateParams::new([name.to_owned()]).unwrap();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.not_after = date_time_ymd(last_year, 1, 1);
        parameters.self_signed(&key).unwrap().pem()
    };
    let [good, misnamed, expired] = [("127.0.0.1", 2999), ("ufm.test", 2999), ("127.0.0.1", 2001)]
        .map(|(name, last_year)| self_signed(name, last_year));
    let (key, other_key) = (key.serialize_pem(), KeyPair::generate().unwrap().serialize_pem());
    assert_eq!(get_from(&good, &key, &format!("{misnamed}{good}")).await, Ok(200));
    for (served, key, trusted, expected) in [
        (&misnamed, &key, &misnamed, "not valid for name"),
        (&expired, &key, &expired, "Expired"),
        (&good, &key, &misnamed, "is marked as a CA"),
        (&good, &other_key, &good, "BadSignature"),
        (&good, &key, &key, "the CA is not a PEM certificate"),
    ] {
        let error = get_from(served, key, trusted).await.unwrap_err();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[tokio::test]
async fn what_rustls_cannot_do_is_said_plainly() {
    let (key, old) =
        (include_str!("../testdata/server.key"), include_str!("../testdata/version-1.crt"));
    let error = get_from(old, key, old).await.unwrap_err();
    assert!(error.contains("version 1 certificates are not supported"), "{error}");
    let (signed, ca) =
        (include_str!("../testdata/signed-by-p521.crt"), include_str!("../testdata/p521-ca.crt"));
    let error = get_from(signed, key, ca).await.unwrap_err();
    assert!(error.contains("P-521 is not"), "{error}");
}
