//! A connection pool that is rebuilt when its credentials expire or are rejected.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kube::{Client, Config, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{runtime::Handle, time::Instant};
use tower::BoxError;
use tracing::{debug, warn};

use crate::with_tls_advice;

/// Renewals are spaced out, because each may run an exec plugin.
const PAUSE_BETWEEN_RENEWALS: Duration = Duration::from_secs(5);
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(60);

pub(crate) type Reload = Box<dyn Fn() -> Result<Config, BoxError> + Send + Sync>;

/// The connection settings for one API server, shared by all of its pools.
pub(crate) struct Source {
    config: Mutex<Arc<Config>>,
    pub(crate) reload: Mutex<Option<Reload>>,
    /// Whether the server's latest response was 401.
    pub(crate) is_unauthorized: AtomicBool,
}

pub(crate) struct Pool {
    /// `None` if the caller supplied the client, which therefore cannot be rebuilt.
    pub(crate) source: Option<Arc<Source>>,
    /// The runtime on which clients are rebuilt. A client stops working when the runtime that
    /// created it shuts down, and a caller's runtime may be short-lived.
    runtime: Option<Handle>,
    current: Mutex<Current>,
    /// The time of the last renewal. The lock is held while a renewal runs.
    renewal: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

struct Current {
    client: Client,
    config: Option<Arc<Config>>,
    is_refused: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    /// The credentials are about to expire, or were rejected.
    Credentials,
    /// A failure that an updated kubeconfig might fix, for example with a new CA or user.
    Doubt,
}

impl Pool {
    pub(crate) fn new(config: Config) -> kube::Result<Arc<Self>> {
        Self::from_source(Arc::new(Source {
            config: Mutex::new(config.into()),
            reload: Mutex::default(),
            is_unauthorized: AtomicBool::new(false),
        }))
    }

    pub(crate) fn from_source(source: Arc<Source>) -> kube::Result<Arc<Self>> {
        let config = source.config.lock().clone();
        Ok(Self::with(Some(source), Current::connect(config)?))
    }

    pub(crate) fn from_client(client: Client) -> Arc<Self> {
        Self::with(None, Current { client, config: None, is_refused: false })
    }

    fn with(source: Option<Arc<Source>>, current: Current) -> Arc<Self> {
        let (runtime, renewal) = (Handle::try_current().ok(), Arc::default());
        Arc::new(Self { source, runtime, current: Mutex::new(current), renewal })
    }

    pub(crate) fn client(&self) -> Client {
        self.current.lock().client.clone()
    }

    pub(crate) async fn send(
        self: &Arc<Self>,
        request: Request<Body>,
    ) -> kube::Result<Response<Body>> {
        let time_left = self.current.lock().time_left();
        if time_left < RENEW_BEFORE_EXPIRY {
            self.start_renewal(Cause::Credentials);
        }
        if time_left.is_zero() {
            drop(self.renewal.lock().await);
        }
        let response = self.client().send(request).await;
        match response.as_ref().map(Response::status) {
            Ok(status) => self.note(status),
            Err(_) => self.start_renewal(Cause::Doubt),
        }
        response
    }

    fn note(self: &Arc<Self>, status: StatusCode) {
        let is_refused = status == StatusCode::UNAUTHORIZED;
        self.current.lock().is_refused = is_refused;
        if let Some(source) = &self.source {
            source.is_unauthorized.store(is_refused, Ordering::Relaxed);
        }
        if is_refused {
            self.start_renewal(Cause::Credentials);
        } else if status == StatusCode::FORBIDDEN {
            self.start_renewal(Cause::Doubt);
        }
    }

    /// Renews in the background, so that cancelling the request does not cancel the renewal.
    fn start_renewal(self: &Arc<Self>, cause: Cause) {
        let (Some(source), Some(runtime)) = (self.source.clone(), &self.runtime) else { return };
        let Ok(mut last) = self.renewal.clone().try_lock_owned() else { return };
        if last.is_some_and(|last| last.elapsed() < PAUSE_BETWEEN_RENEWALS)
            || (cause == Cause::Doubt && source.reload.lock().is_none())
        {
            return;
        }
        let pool = self.clone();
        runtime.spawn_blocking(move || {
            if let Err(error) = pool.renew(&source, cause) {
                warn!(error = with_tls_advice(error), "cannot renew the API server's credentials");
            }
            *last = Some(Instant::now());
        });
    }

    fn renew(&self, source: &Source, cause: Cause) -> Result<(), BoxError> {
        if let Err(error) = source.read_again() {
            warn!(%error, "cannot use the reloaded kubeconfig; keeping the previous one");
        }
        let config = source.config.lock().clone();
        let is_unchanged = self.current.lock().config.as_ref().is_some_and(|old| {
            (&old.root_cert, &old.proxy_url, &old.tls_server_name, user(old))
                == (&config.root_cert, &config.proxy_url, &config.tls_server_name, user(&config))
        });
        if cause == Cause::Credentials || !is_unchanged {
            let renewed = Current::connect(config)?;
            *self.current.lock() = renewed;
            debug!("renewed the API server's credentials");
        }
        Ok(())
    }
}

/// The credentials in a form that can be compared.
fn user(config: &Config) -> Value {
    serde_json::to_value(&config.auth_info).unwrap_or_default()
}

impl Source {
    fn read_again(&self) -> Result<(), BoxError> {
        let Some(config) = self.reload.lock().as_ref().map(|reload| reload()) else {
            return Ok(());
        };
        let (mut config, mut known) = (config?, self.config.lock());
        // After a switch of contexts, the stores would describe a different cluster.
        if config.cluster_url != known.cluster_url {
            return Err("it now names another server; restart to switch servers".into());
        }
        // A partly written file can still parse.
        if user(&config) == json!({}) && user(&known) != json!({}) {
            return Err("it now has no credentials".into());
        }
        config.default_retry = false;
        *known = config.into();
        Ok(())
    }
}

impl Current {
    fn connect(config: Arc<Config>) -> kube::Result<Self> {
        let client = Config::clone(&config).try_into()?;
        Ok(Self { client, config: Some(config), is_refused: false })
    }

    /// Returns how much longer the credentials should work. kube-rs renews tokens itself, and
    /// reports an expiry only for a certificate from an exec plugin.
    fn time_left(&self) -> Duration {
        match self.client.valid_until() {
            _ if self.is_refused => Duration::ZERO,
            Some(end) => end.duration_since(Timestamp::now()).try_into().unwrap_or_default(),
            None => Duration::MAX,
        }
    }
}
