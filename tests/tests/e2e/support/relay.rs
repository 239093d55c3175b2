//! A TCP proxy: a balancer that can change servers, or a link that can stall.

use anyhow::Result;
use tests::{ControlPlane, Process, runtime};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::sync::{CancellationToken, DropGuard};

pub struct Relay {
    /// Its host and port.
    pub address: String,
    backend: watch::Sender<Option<String>>,
    stalled: CancellationToken,
    _stop: DropGuard,
}

impl Relay {
    pub fn start(backend: &str) -> Result<Self> {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0"))?;
        let (stop, (sender, chosen)) = (CancellationToken::new(), watch::channel(None));
        let relay = Self {
            address: listener.local_addr()?.to_string(),
            backend: sender,
            stalled: CancellationToken::new(),
            _stop: stop.clone().drop_guard(),
        };
        relay.send_to(Some(backend));
        let stalled = relay.stalled.clone();
        runtime().spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((client, _)) = listener.accept().await {
                let Some(backend) = chosen.borrow().clone() else { continue };
                let carry = carry(client, backend, stalled.clone());
                tokio::spawn(stop.clone().run_until_cancelled_owned(carry));
            }
        }));
        Ok(relay)
    }

    /// For new connections. Open ones stay where they are, and with no backend new ones are closed.
    pub fn send_to(&self, backend: Option<&str>) {
        self.backend.send_replace(backend.map(|url| url.trim_start_matches("https://").into()));
    }

    /// From now on connections stay open and carry nothing.
    pub fn stall(&self) {
        self.stalled.cancel();
    }
}

async fn carry(mut client: TcpStream, backend: String, stalled: CancellationToken) -> Result<()> {
    let mut server = TcpStream::connect(backend).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let copy = copy_bidirectional(&mut client, &mut server);
    if stalled.run_until_cancelled(copy).await.is_none() {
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
