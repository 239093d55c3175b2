//! Accepts connections, and lets none of them linger.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::{AbortHandle, Id, JoinSet},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::Certificate;

/// For the TLS handshake, and again for the headers of the first request.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's headers, counted from the previous answer. Go clients drop an idle connection
/// after 90 s; closing it sooner would race with their next request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long [`serve`] waits for the requests under way after a shutdown.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: usize = 1024;
/// For each connection. It also limits a request's headers.
const READ_BUFFER: usize = 32 << 10;

/// When a connection was opened, or last brought a request.
type LastUse = Arc<Mutex<Instant>>;

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    open: HashMap<Id, (AbortHandle, LastUse)>,
}

impl Connections {
    /// Waits for one to end. `None` if there is none.
    async fn join_next(&mut self) -> Option<()> {
        let id =
            self.tasks.join_next_with_id().await?.map_or_else(|error| error.id(), |(id, ())| id);
        self.open.remove(&id);
        Some(())
    }

    async fn close_least_recently_used(&mut self) {
        let oldest = self.open.values().min_by_key(|(_, last_use)| *last_use.lock());
        let Some(task) = oldest.map(|(task, _)| task.clone()) else { return };
        task.abort();
        while self.open.contains_key(&task.id()) && self.join_next().await.is_some() {}
    }
}

/// Serves `router`, over TLS if there is a certificate. After `shutdown` it accepts no more
/// connections, and returns when the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    certificate: Option<Certificate>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    serve_at_most(MOST_CONNECTIONS, listener, router, certificate, shutdown).await
}

/// The same with another limit than 1,024 connections. At the limit, a new connection takes the
/// place of the one that has gone longest without a request.
pub async fn serve_at_most(
    most_connections: usize,
    listener: TcpListener,
    router: Router,
    certificate: Option<Certificate>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let tls = certificate.map(Certificate::into_acceptor).transpose()?;
    let mut connections = Connections::default();
    loop {
        let accepted = tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(()) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // The usual cause is that the process has no file descriptor left.
                warn!(%error, "cannot accept a connection");
                connections.close_least_recently_used().await;
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        if connections.open.len() >= most_connections {
            connections.close_least_recently_used().await;
        }
        let last_use = LastUse::new(Instant::now().into());
        let connection =
            open(stream, tls.clone(), router.clone(), last_use.clone(), shutdown.clone());
        let task = connections.tasks.spawn(async move {
            if let Err(error) = connection.await {
                debug!(%peer, %error, "connection failed");
            }
        });
        connections.open.insert(task.id(), (task, last_use));
    }
    drop(listener);
    let drain = async { while connections.join_next().await.is_some() {} };
    timeout(DRAIN_TIMEOUT, drain).await.ok();
    Ok(())
}

async fn open(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    last_use: LastUse,
    shutdown: CancellationToken,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else {
        return converse(stream, router, last_use, shutdown).await;
    };
    let handshake = shutdown.run_until_cancelled(timeout(OPENING_TIMEOUT, tls.accept(stream)));
    match handshake.await {
        Some(stream) => converse(stream??, router, last_use, shutdown).await,
        None => Ok(()),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    last_use: LastUse,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let first_request = CancellationToken::new();
    let (service, arrived) = (TowerToHyperService::new(router), first_request.clone());
    let service = hyper::service::service_fn(move |request| {
        arrived.cancel();
        *last_use.lock() = Instant::now();
        hyper::service::Service::call(&service, request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .max_buf_size(READ_BUFFER)
        .header_read_timeout(IDLE_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service);
    tokio::pin!(connection);
    tokio::select! {
        result = &mut connection => return result.map_err(io::Error::other),
        Err(elapsed) = timeout(
            OPENING_TIMEOUT,
            first_request.cancelled(),
        ) => return Err(elapsed.into()),
        () = shutdown.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}
