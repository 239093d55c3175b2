//! A TCP proxy that acts as a load balancer with a changeable backend, or as a slow or stalled
//! link.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use tests::{ControlPlane, Process, runtime};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    sync::{Mutex, watch},
};
use tokio_util::sync::{CancellationToken, DropGuard};

pub struct Relay {
    /// The host and port that the relay listens on.
    pub address: String,
    backend: watch::Sender<Option<String>>,
    stalled: CancellationToken,
    way_back: Arc<WayBack>,
    _stop: DropGuard,
}

/// The link from the backend to the clients. All connections share its rate limit.
struct WayBack {
    bytes_per_second: Option<u32>,
    turn: Mutex<()>,
    bytes: AtomicUsize,
}

impl Relay {
    pub fn start(backend: &str) -> Result<Self> {
        Self::start_throttled(backend, None)
    }

    pub fn start_throttled(backend: &str, bytes_per_second: Option<u32>) -> Result<Self> {
        let way_back =
            Arc::new(WayBack { bytes_per_second, turn: Mutex::default(), bytes: 0.into() });
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0"))?;
        let (stop, (sender, chosen)) = (CancellationToken::new(), watch::channel(None));
        let relay = Self {
            address: listener.local_addr()?.to_string(),
            backend: sender,
            stalled: CancellationToken::new(),
            way_back: way_back.clone(),
            _stop: stop.clone().drop_guard(),
        };
        relay.send_to(Some(backend));
        let stalled = relay.stalled.clone();
        runtime().spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((client, _)) = listener.accept().await {
                let Some(backend) = chosen.borrow().clone() else { continue };
                let carry = carry(client, backend, stalled.clone(), way_back.clone());
                tokio::spawn(stop.clone().run_until_cancelled_owned(carry));
            }
        }));
        Ok(relay)
    }

    /// Sets the backend for new connections, and leaves open connections as they are. With `None`,
    /// new connections are closed.
    pub fn send_to(&self, backend: Option<&str>) {
        self.backend.send_replace(backend.map(|url| url.trim_start_matches("https://").into()));
    }

    pub fn bytes_sent_back(&self) -> usize {
        self.way_back.bytes.load(Ordering::Relaxed)
    }

    /// Stops forwarding data, but keeps the connections open.
    pub fn stall(&self) {
        self.stalled.cancel();
    }
}

async fn carry(
    mut client: TcpStream,
    backend: String,
    stalled: CancellationToken,
    way_back: Arc<WayBack>,
) -> Result<()> {
    let mut server = TcpStream::connect(backend).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let there = async {
        copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let back = async {
        let mut buffer = [0; 4096];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            if let Some(rate) = way_back.bytes_per_second {
                let _turn = way_back.turn.lock().await;
                tokio::time::sleep(Duration::from_secs(length as u64) / rate).await;
            }
            way_back.bytes.fetch_add(length, Ordering::Relaxed);
            to_client.write_all(&buffer[..length]).await?;
        }
        to_client.shutdown().await
    };
    if stalled.run_until_cancelled(futures::future::try_join(there, back)).await.is_none() {
        std::future::pending::<()>().await;
    }
    Ok(())
}

/// A second API server. Once cut off from etcd, it answers from its cache and keeps watches open.
pub struct SecondApiServer {
    pub url: String,
    link_to_etcd: Relay,
    _process: Process,
}

impl SecondApiServer {
    pub fn start(cluster: &ControlPlane) -> Result<Self> {
        let link_to_etcd = Relay::start(cluster.etcd_address())?;
        let (process, url) = cluster.start_second_api_server(&link_to_etcd.address)?;
        Ok(Self { url, link_to_etcd, _process: process })
    }

    pub fn cut_off(&self) {
        self.link_to_etcd.stall();
    }
}
