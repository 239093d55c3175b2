//! The server under the webhooks, called directly.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use http::Request;
use tests::{Certificate, Scratch, Web, manager_command};

use crate::support::*;

/// A manager that never syncs, since its API server does not exist.
fn unsynced(files: &Scratch, certificate: &Certificate) -> Result<(Manager, String)> {
    let mut command = manager_command()?;
    command.args(["--master=http://127.0.0.1:0", "--webhook-address=127.0.0.1:0"]);
    command.args([
        "--tls-cert-file",
        &files.write("crt", &certificate.certificate)?,
        "--tls-private-key-file",
        &files.write("key", &certificate.key)?,
    ]);
    let manager =
        Manager::spawn(command.args(["--ca-cert-file", &files.write("ca", &certificate.ca)?]))?;
    let address = manager.listener("--webhook-address")?;
    Ok((manager, address))
}

/// The same server in this process, so that a test can send half a request.
fn without_tls() -> Result<server::Server> {
    let mut webhooks = webhook_server::Webhooks::new(&prometheus::Registry::new(), false)?;
    webhooks.add("/hook", || true, Box::new(|_| webhook_server::Verdict::allow()));
    server::Server::route(None, webhooks.into_router())
}

fn head(length: usize, more_headers: &str) -> String {
    let headers = format!("Content-Type: application/json\r\nContent-Length: {length}\r\n");
    format!("POST /hook HTTP/1.1\r\nHost: x\r\n{headers}{more_headers}\r\n")
}

#[test]
fn bad_requests_get_a_4xx_and_unsynced_stores_a_503() -> Result<()> {
    let (files, certificate) = (Scratch::new()?, Certificate::for_loopback()?);
    let (manager, address) = unsynced(&files, &certificate)?;
    let web = Web::new(&format!("https://{address}"), Some(&certificate))?;
    let review = |version| {
        json!({"apiVersion": version, "request": {"uid": "1", "operation": "CREATE", "object": {}}})
            .to_string()
    };
    for (content_type, body, status) in [
        ("application/json; charset=utf-8", review("admission.k8s.io/v1"), 503),
        ("text/plain", review("admission.k8s.io/v1"), 415),
        ("application/json", review("admission.k8s.io/v1beta1"), 400),
        ("application/json", "{\"apiVersion\": \"admission.k8s.io/v1\"}".into(), 400),
        ("application/json", "[".repeat(100_000), 400),
    ] {
        let request = Request::post("/pods/podgroup")
            .header("content-type", content_type)
            .body(body.into_bytes())?;
        assert_eq!(web.send(request)?.0, status, "{content_type}");
    }
    assert_eq!(
        manager.metric("controller_runtime_webhook_requests_total", &["/pods/podgroup", "400"])?,
        3.0
    );
    assert_eq!(web.send(Request::get("/pods/podgroup").body(Vec::new())?)?.0, 405);
    web.get("/pool-coordinator-webhook-health").map(drop)
}

#[test]
fn huge_and_slow_requests_are_cut_short() -> Result<()> {
    let plain = without_tls()?;
    let (files, certificate) = (Scratch::new()?, Certificate::for_loopback()?);
    let (_manager, tls_address) = unsynced(&files, &certificate)?;

    let address = plain.url.trim_start_matches("http://");
    let cases = [
        (address, head((8 << 20) + 1, ""), "HTTP/1.1 413"),
        (address, head(100, "") + "{", "HTTP/1.1 408"),
        (address, "POST /hook HTT".into(), ""),
        (&tls_address, String::new(), ""),
    ];
    let connections = cases.map(|(address, sent, expected)| {
        let mut connection = TcpStream::connect(address).unwrap();
        connection.write_all(sent.as_bytes()).unwrap();
        (connection, expected)
    });
    for (mut connection, expected) in connections {
        connection.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut answer = String::new();
        connection.read_to_string(&mut answer).context("the server kept the connection open")?;
        assert_eq!(answer.get(..12).unwrap_or_default(), expected);
    }
    Ok(())
}

#[test]
fn a_request_under_way_is_answered_after_the_server_stops_listening() -> Result<()> {
    let server = without_tls()?;
    let address = server.url.trim_start_matches("http://").to_owned();
    let body =
        r#"{"apiVersion": "admission.k8s.io/v1", "request": {"uid": "1", "operation": "CREATE"}}"#;
    let mut connection = TcpStream::connect(&address)?;
    connection.write_all(head(body.len(), "Expect: 100-continue\r\n").as_bytes())?;
    connection.read_exact(&mut [0; b"HTTP/1.1 100".len()])?;

    drop(server);
    eventually("the listener to close", || {
        TcpStream::connect(&address).err().context("it is open")
    })?;
    connection.write_all(body.as_bytes())?;
    let mut answer = String::new();
    connection.read_to_string(&mut answer)?;
    assert!(answer.contains(r#""allowed":true"#), "{answer}");
    Ok(())
}

#[test]
fn certificate_files_are_reloaded_and_a_broken_pair_keeps_the_old_one() -> Result<()> {
    let (files, old, new) =
        (Scratch::new()?, Certificate::for_loopback()?, Certificate::for_loopback()?);
    let (manager, address) = unsynced(&files, &old)?;
    let probe = |trusted| {
        Web::new(&format!("https://{address}"), Some(trusted))?
            .get("/pool-coordinator-webhook-health")
    };
    files.write("crt", &new.certificate)?;
    manager.wait_for_log("keeping the previous serving certificate")?;
    assert!(probe(&old).is_ok() && probe(&new).is_err());
    files.write("key", &new.key)?;
    eventually("the new certificate", || probe(&new))?;
    assert!(probe(&old).is_err() && !manager.process.log().contains("PRIVATE KEY"));
    Ok(())
}
