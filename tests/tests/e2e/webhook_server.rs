//! Tests the webhook server by calling it directly, without an API server.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    time::Duration,
};

use http::Request;
use tests::{Certificate, Scratch, Usage, Web, manager_command, runtime};
use tokio_util::sync::CancellationToken;

use crate::support::*;

/// Starts a manager that never syncs, because its API server does not exist.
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

/// Starts the webhook server in this process without TLS, so that a test can send half a request.
fn without_tls() -> Result<server::Server> {
    server::Server::route(None, routes()?)
}

fn routes() -> Result<axum::Router> {
    let mut webhooks = webhook_server::Webhooks::new(&prometheus::Registry::new(), false)?;
    for path in ["/hook", "/other"] {
        webhooks.add(path, || true, Box::new(|_| webhook_server::Verdict::allow()));
    }
    Ok(webhooks.into_router())
}

const REVIEW: &str =
    r#"{"apiVersion": "admission.k8s.io/v1", "request": {"uid": "1", "operation": "CREATE"}}"#;

/// Sends the headers of a review of this length, and returns once the server waits for the body.
fn begin_review(address: &str, length: usize) -> Result<TcpStream> {
    let mut connection = TcpStream::connect(address)?;
    connection
        .write_all(head(length, "Expect: 100-continue\r\nConnection: close\r\n").as_bytes())?;
    connection.read_exact(&mut [0; b"HTTP/1.1 100".len()])?;
    Ok(connection)
}

fn finish_review(mut connection: TcpStream, review: &str) -> Result<()> {
    connection.write_all(review.as_bytes())?;
    let mut answer = String::new();
    connection.read_to_string(&mut answer)?;
    ensure!(answer.contains(r#""allowed":true"#), "the answer is {answer:?}");
    Ok(())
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
fn idle_connections_keep_no_probe_out_and_use_up_no_soft_limit_on_files() -> Result<()> {
    let mut command = Command::new("/bin/sh");
    command
        .env_clear()
        .env("HOME", "/nonexistent")
        .args(["-c", r#"ulimit -Sn 200; exec "$0" "$@""#]);
    command.arg(manager_command()?.get_program());
    let manager =
        Manager::spawn(command.args(["--controllers=podgroup", "--master=http://127.0.0.1:0"]))?;
    // After a response, a connection may stay idle for longer than the client's timeout, so only
    // the connection limit can close it in time. Drop the connections that the server has closed,
    // so that this test stays within its own limit on open files.
    let mut idle = Vec::new();
    for _ in 0..1100 {
        let mut connection = TcpStream::connect(&manager.address)?;
        connection.set_read_timeout(Some(Duration::from_secs(30)))?;
        connection.write_all(b"GET /livez HTTP/1.1\r\nHost: x\r\n\r\n")?;
        let mut answer = Vec::new();
        while !answer.ends_with(b"ok\n") {
            let mut piece = [0; 512];
            let size = connection.read(&mut piece).context("there is no answer")?;
            ensure!(size > 0, "the newest connection was closed");
            answer.extend(&piece[..size]);
        }
        assert!(!manager.process.log().contains("cannot accept"));
        connection.set_nonblocking(true)?;
        idle.push(connection);
        idle.retain(|connection| connection.peek(&mut [0]).is_err());
    }
    assert!((100..=300).contains(&idle.len()), "{} are open", idle.len());
    manager.web.get("/livez").map(drop)
}

#[test]
#[cfg(target_os = "linux")]
fn many_large_reviews_at_once_take_little_memory_and_give_it_back() -> Result<()> {
    let (files, certificate) = (Scratch::new()?, Certificate::for_loopback()?);
    let (manager, address) = unsynced(&files, &certificate)?;
    let web = Web::new(&format!("https://{address}"), Some(&certificate))?;
    // These bodies are invalid JSON from the first byte, so a slow debug build need not parse them.
    let send = |size| {
        let request = Request::post("/pods/podgroup").header("content-type", "application/json");
        web.send(request.body(vec![0; size])?).map(|(status, _)| status)
    };
    assert_eq!(send(1)?, 400);
    let usage = Usage(manager.process.id());
    let before = usage.peak_mib()?.floor();
    let answers = std::thread::scope(|scope| {
        let large = [(); 64].map(|()| scope.spawn(|| send(7 << 20)));
        assert_eq!(send(1).unwrap(), 400);
        large.map(|sender| sender.join().unwrap().ok())
    });
    // On a busy machine, the last requests may wait too long and be rejected.
    assert!(answers.iter().filter(|status| **status == Some(400)).count() >= 8, "{answers:?}");
    let growth = usage.peak_mib()? - before;
    assert!(growth < 80.0, "{growth} MiB");
    eventually("the memory to go back", || {
        let kept = usage.resident_mib()? - before;
        ensure!(kept < 16.0, "{kept} MiB are kept");
        Ok(())
    })
}

#[test]
fn a_request_under_way_is_answered_after_the_server_stops_listening() -> Result<()> {
    let server = without_tls()?;
    let address = server.url.trim_start_matches("http://").to_owned();
    let connection = begin_review(&address, REVIEW.len())?;

    drop(server);
    eventually("the listener to close", || {
        TcpStream::connect(&address).err().context("it is open")
    })?;
    finish_review(connection, REVIEW)
}

#[test]
fn idle_connections_make_way_before_a_review_under_way() -> Result<()> {
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let (address, stop) = (listener.local_addr()?.to_string(), CancellationToken::new());
    runtime().spawn(webhook_server::serve_at_most(3, listener, routes()?, None, stop.clone()));
    let _stop = stop.drop_guard();
    let under_way = begin_review(&address, REVIEW.len())?;
    let [mut oldest, _newer, _newest] = [(); 3].map(|()| TcpStream::connect(&address).unwrap());
    assert_eq!(oldest.read(&mut [0])?, 0);
    finish_review(under_way, REVIEW)
}

#[test]
fn reviews_that_pile_up_at_one_webhook_keep_no_large_pod_from_another() -> Result<()> {
    let server = without_tls()?;
    let address = server.url.trim_start_matches("http://");
    let review = REVIEW.to_owned() + &" ".repeat((1 << 20) - REVIEW.len());
    let piled_up = [(); 8].map(|()| begin_review(address, review.len()).unwrap());
    let request = Request::post("/other").header("content-type", "application/json");
    assert_eq!(Web::new(&server.url, None)?.send(request.body(review.clone().into())?)?.0, 200);
    piled_up.into_iter().try_for_each(|connection| finish_review(connection, &review))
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
