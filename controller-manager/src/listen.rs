//! Listen addresses in Go's syntax, where `:8081` means port 8081 on every interface.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tracing::info;

#[derive(Clone)]
pub(crate) struct Address {
    host: String,
    port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.ok_or("expected HOST:PORT or :PORT")?;
        Ok(Self { host: host.trim_start_matches('[').trim_end_matches(']').into(), port })
    }
}

impl Address {
    pub(crate) const fn everywhere(port: u16) -> Self {
        Self { host: String::new(), port }
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) async fn bind(&self, flag: &str) -> Result<TcpListener> {
        let listener = if self.host.is_empty() {
            match TcpListener::bind((Ipv6Addr::UNSPECIFIED, self.port)).await {
                // The host may have no IPv6.
                Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, self.port)).await,
                bound => bound,
            }
        } else {
            TcpListener::bind((self.host.as_str(), self.port)).await
        };
        let listener = listener
            .with_context(|| format!("{flag}: cannot listen on {}:{}", self.host, self.port))?;
        info!(flag, address = %listener.local_addr()?, "listening");
        Ok(listener)
    }
}
