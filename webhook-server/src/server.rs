//! Accepts connections, and lets none of them linger.

use std::{io, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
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
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: usize = 1024;

/// Serves `router`, over TLS if there is a certificate. After `shutdown` it accepts no more
/// connections, and returns when the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    certificate: Option<Certificate>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let tls = certificate.map(Certificate::into_acceptor).transpose()?;
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((stream, peer)) => {
                    let connection = open(stream, tls.clone(), router.clone(), shutdown.clone());
                    connections.spawn(async move {
                        if let Err(error) = connection.await {
                            debug!(%peer, %error, "connection failed");
                        }
                    });
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_secs(1)).await;
                }
            },
        }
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
    shutdown: CancellationToken,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else {
        return converse(stream, router, shutdown).await;
    };
    let handshake = shutdown.run_until_cancelled(timeout(OPENING_TIMEOUT, tls.accept(stream)));
    match handshake.await {
        Some(stream) => converse(stream??, router, shutdown).await,
        None => Ok(()),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let first_request = CancellationToken::new();
    let (service, arrived) = (TowerToHyperService::new(router), first_request.clone());
    let service = hyper::service::service_fn(move |request| {
        arrived.cancel();
        hyper::service::Service::call(&service, request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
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
