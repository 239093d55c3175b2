//! The serving certificate, which can be replaced while the server is running.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::RwLock;
use prometheus::{IntGauge, Registry};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};
use x509_parser::parse_x509_certificate;

const RELOAD_PERIOD: Duration = Duration::from_secs(2);
const LARGEST_FILE: u64 = 1 << 20;

/// A shared handle to the TLS certificate that the server presents to new connections.
///
/// All clones refer to the same certificate, so you can replace it while the server is running.
#[derive(Clone, Debug)]
pub struct Certificate {
    current: Arc<RwLock<Option<Arc<CertifiedKey>>>>,
    expiry: IntGauge,
}

impl Certificate {
    /// Creates a handle without a certificate, and registers the expiry metric in `registry`.
    ///
    /// TLS handshakes fail until a certificate is set.
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let expiry = prometheus::register_int_gauge_with_registry!(
            "controller_manager_certificate_expiry_timestamp_seconds",
            "When the serving certificate expires, in Unix seconds. 0 until one is loaded.",
            registry
        )?;
        Ok(Self { current: Arc::default(), expiry })
    }

    /// Returns `true` if a certificate has been set.
    pub fn is_loaded(&self) -> bool {
        self.current.read().is_some()
    }

    /// Replaces the certificate chain and private key, which are both in PEM format.
    ///
    /// Returns `true` if the chain differs from the previous one.
    ///
    /// # Errors
    ///
    /// Fails if the chain or the key is invalid, or if they do not match. The previous certificate
    /// then stays in use.
    pub fn set_pem(&self, chain: &[u8], key: &[u8]) -> Result<bool> {
        let (pair, expiry) = key_pair(chain, key)?;
        let pair = Arc::new(pair);
        let previous = self.current.write().replace(pair.clone());
        self.expiry.set(expiry);
        Ok(previous.is_none_or(|previous| previous.cert != pair.cert))
    }

    pub(crate) fn into_acceptor(self) -> Result<TlsAcceptor> {
        let config = ServerConfig::builder_with_provider(crypto().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self));
        Ok(Arc::new(config).into())
    }
}

/// Parses a PEM chain and key. Also returns the certificate's expiry time, in Unix seconds.
pub(crate) fn key_pair(chain: &[u8], key: &[u8]) -> Result<(CertifiedKey, i64)> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(chain)
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("the certificate is not valid PEM"))?;
    let leaf = chain.first().context("there is no PEM certificate")?;
    let (_, leaf) = parse_x509_certificate(leaf).context("the certificate is not valid X.509")?;
    let expiry = leaf.validity().not_after.timestamp();
    // The PEM error is dropped because it may quote the key.
    let key =
        PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("there is no PEM private key"))?;
    let pair = CertifiedKey::from_der(chain, key, &crypto()).context(
        "the private key is unusable or does not match the certificate. P-521 keys and X.509 \
         version 1 certificates are not supported",
    )?;
    Ok((pair, expiry))
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the client links it already"
)]
fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.read().clone()
    }
}

/// The paths of a certificate's PEM files, which another tool such as cert-manager maintains.
#[derive(Clone, Debug)]
pub struct CertificateFiles {
    /// The file with the certificate, followed by any intermediate certificates.
    pub certificate: PathBuf,
    /// The file with the certificate's private key.
    pub key: PathBuf,
    /// An optional file with a CA certificate to append to the chain.
    pub ca: Option<PathBuf>,
}

impl CertificateFiles {
    /// Loads the files into `target`, and returns `true` if the certificate changed.
    ///
    /// # Errors
    ///
    /// Fails if a file cannot be read, is larger than 1 MiB, or has invalid contents. `target` then
    /// stays unchanged.
    pub fn load(&self, target: &Certificate) -> Result<bool> {
        let mut chain = read(&self.certificate)?;
        if let Some(path) = &self.ca {
            let ca = read(path)?;
            let has_certificate = CertificateDer::from_pem_slice(&ca).is_ok();
            ensure!(has_certificate, "{} holds no PEM certificate", path.display());
            chain = [chain, ca].join(&b'\n');
        }
        let loaded = target.set_pem(&chain, &read(&self.key)?);
        loaded.with_context(|| {
            format!("cannot use {} with {}", self.certificate.display(), self.key.display())
        })
    }

    /// Reloads the files into `target` every 2 seconds, and never returns.
    ///
    /// If a reload fails, this logs the error and keeps the previous certificate. It polls the
    /// files so that it also notices the symlink swap by which the kubelet updates a mounted
    /// Secret.
    pub async fn follow(self, target: Certificate) {
        let mut last_error = None;
        loop {
            tokio::time::sleep(RELOAD_PERIOD).await;
            let loaded = self.load(&target).map_err(|error| format!("{error:#}"));
            match &loaded {
                Ok(true) => info!("reloaded the serving certificate"),
                Err(error) if last_error.as_ref() != Some(error) => {
                    warn!(error, "keeping the previous serving certificate");
                }
                _ => {}
            }
            last_error = loaded.err();
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "{} is over 1 MiB", path.display());
    Ok(bytes)
}
