//! Tests how the manager connects to the API server: proxies, and credentials that expire.

use std::{
    fs,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tests::{Scratch, manager_command, output, runtime};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::CancellationToken;

use crate::support::*;

/// Speaks HTTP's CONNECT or SOCKS5, notes the host that is asked for, and connects to `backend`.
async fn tunnel(client: TcpStream, backend: String, asked: Arc<Mutex<String>>) -> Result<()> {
    let mut client = BufStream::new(client);
    if client.fill_buf().await?.first() == Some(&5) {
        client.read_exact(&mut [0; 3]).await?;
        client.write_all(&[5, 0]).await?;
        client.flush().await?;
        let mut head = [0; 5];
        client.read_exact(&mut head).await?;
        let mut host = vec![0; head[4].into()];
        client.read_exact(&mut host).await?;
        client.read_u16().await?;
        *asked.lock() = format!("SOCKS {}", String::from_utf8(host)?);
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    } else {
        let mut head = String::new();
        while client.read_line(&mut head).await? > 2 {}
        *asked.lock() = head.split(':').next().unwrap_or_default().into();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    client.flush().await?;
    copy_bidirectional(client.get_mut(), &mut TcpStream::connect(backend).await?).await?;
    Ok(())
}

/// Writes the manager's kubeconfig with `changes` merged into its cluster, and optionally another
/// user. Returns the path.
fn kubeconfig(cluster: &ControlPlane, changes: Value, user: Option<Value>) -> Result<String> {
    let path = cluster.kubeconfig(User::Manager)?;
    let mut config: Value = serde_json::from_slice(&fs::read(&path)?)?;
    config["clusters"][0]["cluster"] = merged(config["clusters"][0]["cluster"].take(), changes);
    config["users"][0]["user"] = user.unwrap_or(config["users"][0]["user"].take());
    fs::write(&path, config.to_string())?;
    Ok(path)
}

#[test]
fn proxies_are_chosen_as_kubectl_chooses_them() -> Result<()> {
    let (cluster, asked) = (empty_cluster()?, Arc::new(Mutex::new(String::new())));
    let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0"))?;
    let (proxy, stop) = (listener.local_addr()?.to_string(), CancellationToken::new());
    let (backend, noted) = (cluster.url.replace("https://", ""), asked.clone());
    runtime().spawn(stop.clone().run_until_cancelled_owned(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(tunnel(client, backend.clone(), noted.clone()));
        }
    }));
    let _stop = stop.drop_guard();

    let remote = json!({"server": "https://api.invalid", "tls-server-name": "127.0.0.1"});
    let socks = merged(remote.clone(), json!({"proxy-url": format!("socks5://{proxy}")}));
    let master = format!("--master={}", cluster.url);
    for (changes, no_proxy, flag, expected) in [
        (&remote, "a.test,", None, "CONNECT api.invalid"),
        (&socks, "*", None, "SOCKS api.invalid"),
        (&json!({}), "", None, ""),
        (&remote, "", Some(&master), ""),
    ] {
        let mut command = manager_command()?;
        command.args(["topology", "--kubeconfig", &kubeconfig(&cluster, changes.clone(), None)?]);
        output(command.args(flag).envs([("HTTPS_PROXY", &*proxy), ("NO_PROXY", no_proxy)]))?;
        assert_eq!(std::mem::take(&mut *asked.lock()), expected, "{changes}");
    }
    Ok(())
}

#[test]
fn a_plugins_certificate_is_renewed_and_a_refused_one_makes_the_replica_unready() -> Result<()> {
    let (files, mut ca) = (Scratch::new()?, CertificateParams::default());
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    let trust = format!("--client-ca-file={}", files.write("ca.crt", ca.pem())?);
    let cluster = ControlPlane::start_with_flags(&[&trust])?;
    let issue = |user: &str, lifetime: u64| -> Result<()> {
        let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate()?);
        let end = SystemTime::now() + Duration::from_secs(lifetime);
        parameters.not_after = end.into();
        parameters.distinguished_name.push(DnType::CommonName, user);
        parameters.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let credential = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "kind": "ExecCredential",
            "status": {
                "clientCertificateData": parameters.signed_by(&key, &ca)?.pem(),
                "clientKeyData": key.serialize_pem(),
                "expirationTimestamp": Timestamp::try_from(end)?,
            },
        });
        Ok(fs::rename(files.write("next", credential.to_string())?, files.path("credential"))?)
    };
    let wait_for_write_by = |user: &str| {
        eventually("a renewal of the Lease with the new certificate", || {
            let is_it = |request: &tests::Request| request.user == user && request.is_write();
            cluster.requests()?.iter().any(is_it).then_some(()).context("there is none")
        })
    };
    let plugin = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/bin/cat",
        "args": [files.path("credential")],
        "interactiveMode": "Never",
    }});

    // A certificate with less than a minute left is renewed at once.
    issue("first", 59)?;
    let config = kubeconfig(&cluster, json!({}), Some(plugin))?;
    let manager =
        Manager::start(&cluster, &["--controllers=pool-coordinator", "--kubeconfig", &config])?;
    issue("second", 59)?;
    wait_for_write_by("second")?;
    assert!(!manager.web.get("/metrics")?.contains("code=\"401\""));

    issue("expired", 0)?;
    manager.wait_for_state("[-]credentials are refused by the API server")?;
    issue("third", 3600)?;
    wait_for_write_by("third")?;
    manager.ready().map(drop)
}

#[test]
fn a_rotated_kubeconfig_is_followed_but_not_to_another_server() -> Result<()> {
    let cluster = empty_cluster()?;
    let other_ca =
        json!({"certificate-authority-data": tests::Certificate::for_loopback()?.ca_base64()});
    let path = kubeconfig(&cluster, other_ca, Some(json!({"token": "revoked"})))?;
    let mut command = Manager::command(&cluster, User::Manager)?;
    let manager = Manager::spawn(command.args(["--controllers=podgroup", "--kubeconfig", &path]))?;
    manager.wait_for_state("invalid peer certificate")?;
    fs::rename(kubeconfig(&cluster, json!({"server": "https://127.0.0.1:0"}), None)?, &path)?;
    manager.wait_for_log("it now names another server")?;
    fs::rename(kubeconfig(&cluster, json!({}), Some(json!({})))?, &path)?;
    manager.wait_for_log("it now has no credentials")?;
    fs::rename(cluster.kubeconfig(User::Limited)?, &path)?;
    manager.wait_for_state("podgroup waiting")?;
    fs::rename(kubeconfig(&cluster, json!({}), None)?, &path)?;
    manager.wait_for_state("podgroup running")
}
