//! Accepts connections, and limits their number and their idle time.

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

/// The timeout for the TLS handshake, and separately for the headers of the first request.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for a request's headers, counted from the previous response. Go clients close an
/// idle connection after 90 s. A shorter timeout here would race with their next request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long [`serve`] waits at shutdown for the requests that are in progress.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: usize = 1024;
/// The size of each connection's read buffer, which also limits the size of a request's headers.
const READ_BUFFER: usize = 32 << 10;

/// Whether a connection is idle or busy, and since when. At the connection limit, the connection
/// with the smallest value is closed first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Usage {
    Idle(Instant),
    /// Busy connections are closed last. If a review is cut off and the webhook's failure policy is
    /// `Ignore`, the API server admits the request unchecked.
    Busy(Instant),
}

type SharedUsage = Arc<Mutex<Usage>>;

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    open: HashMap<Id, (AbortHandle, SharedUsage)>,
}

impl Connections {
    /// Waits for a connection to end. Returns `None` if there are no connections.
    async fn join_next(&mut self) -> Option<()> {
        let id =
            self.tasks.join_next_with_id().await?.map_or_else(|error| error.id(), |(id, ())| id);
        self.open.remove(&id);
        Some(())
    }

    async fn close_least_recently_used(&mut self) {
        let oldest = self.open.values().min_by_key(|(_, usage)| *usage.lock());
        let Some(task) = oldest.map(|(task, _)| task.clone()) else { return };
        task.abort();
        while self.open.contains_key(&task.id()) && self.join_next().await.is_some() {}
    }
}

/// Serves `router` on `listener` until `shutdown` is cancelled.
///
/// The server uses TLS if `certificate` is given, and plain HTTP otherwise. It keeps at most 1,024
/// connections open, as [`serve_at_most`] describes. At shutdown it stops accepting connections,
/// and waits up to [`DRAIN_TIMEOUT`] for the requests that are in progress.
///
/// # Errors
///
/// Fails only if TLS cannot be configured. Errors on individual connections are logged.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    certificate: Option<Certificate>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    serve_at_most(MOST_CONNECTIONS, listener, router, certificate, shutdown).await
}

/// Serves `router` like [`serve`], but with at most `most_connections` open connections.
///
/// At the limit, the server makes room for a new connection by closing the connection that has been
/// idle the longest. If none is idle, it closes the connection with the oldest request.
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
        let usage = SharedUsage::new(Usage::Idle(Instant::now()).into());
        let connection = open(stream, tls.clone(), router.clone(), usage.clone(), shutdown.clone());
        let task = connections.tasks.spawn(async move {
            if let Err(error) = connection.await {
                debug!(%peer, %error, "connection failed");
            }
        });
        connections.open.insert(task.id(), (task, usage));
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
    usage: SharedUsage,
    shutdown: CancellationToken,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else {
        return converse(stream, router, usage, shutdown).await;
    };
    let handshake = shutdown.run_until_cancelled(timeout(OPENING_TIMEOUT, tls.accept(stream)));
    match handshake.await {
        Some(stream) => converse(stream??, router, usage, shutdown).await,
        None => Ok(()),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    usage: SharedUsage,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let first_request = CancellationToken::new();
    let (service, arrived) = (TowerToHyperService::new(router), first_request.clone());
    let service = hyper::service::service_fn(move |request| {
        arrived.cancel();
        *usage.lock() = Usage::Busy(Instant::now());
        let (answer, usage) = (hyper::service::Service::call(&service, request), usage.clone());
        async move { answer.await.inspect(|_| *usage.lock() = Usage::Idle(Instant::now())) }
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
