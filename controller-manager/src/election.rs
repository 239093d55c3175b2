//! Leader election through a Lease. It follows client-go's rules, so that a Lease can be shared
//! with a Go program.

#[cfg(test)]
pub(crate) mod tests;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use controllers_framework::{
    LeaseGuard,
    input::{names, positive_duration},
};
use http::Method;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use shared_informers::{Api, ApiError, ObjectKey, records::LEASES};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::{debug, warn};

/// The time limit for releasing a Lease. The chart's termination grace period allows for it.
const LONGEST_RELEASE: Duration = Duration::from_secs(10);

#[derive(Clone, clap::Args)]
#[group(id = "election")]
#[command(next_help_heading = "Leadership")]
pub(crate) struct Flags {
    /// Run each controller only while holding its Lease
    #[arg(long = "leader-elect", default_value_t = true)]
    pub(crate) enabled: bool,

    /// How long a standby waits, after the last renewal that it saw, before it takes over
    #[arg(
        long = "leader-elect-lease-duration",
        value_name = "DURATION",
        default_value = "15s",
        value_parser = positive_duration,
    )]
    lease_duration: Duration,

    /// How long the leader keeps working without a successful renewal
    #[arg(
        long = "leader-elect-renew-deadline",
        value_name = "DURATION",
        default_value = "10s",
        value_parser = positive_duration,
    )]
    renew_deadline: Duration,

    /// The time between renewals, and between a standby's attempts to acquire the Lease
    #[arg(
        long = "leader-elect-retry-period",
        value_name = "DURATION",
        default_value = "2s",
        value_parser = positive_duration,
    )]
    retry_period: Duration,

    /// The namespace of the Leases [default: --namespace]
    #[arg(
        long = "leader-elect-resource-namespace",
        global = true,
        value_name = "NAMESPACE",
        value_parser = names::namespace,
    )]
    lease_namespace: Option<String>,

    /// Use a single Lease with this name for all controllers [default: one Lease per controller,
    /// named controller-manager-CONTROLLER]
    #[arg(
        long = "leader-elect-resource-name",
        global = true,
        value_name = "NAME",
        value_parser = names::object_name,
    )]
    shared_lease: Option<String>,
}

impl Flags {
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.lease_duration > self.renew_deadline,
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline"
        );
        ensure!(
            self.renew_deadline > self.retry_period,
            "--leader-elect-renew-deadline must be longer than --leader-elect-retry-period"
        );
        Ok(())
    }

    /// Checks that a controller's Lease name is valid. The API server would reject an invalid name,
    /// and the controller would wait forever.
    pub(crate) fn check_name(&self, controller: &str) -> Result<()> {
        let lease = self.lease_of(controller, "").name;
        let refusal = |rule| anyhow!("{controller} cannot have the Lease {lease}: {rule}");
        names::object_name(&lease).map(drop).map_err(refusal)
    }

    pub(crate) fn lease_of(&self, controller: &str, own_namespace: &str) -> ObjectKey {
        let name =
            self.shared_lease.clone().unwrap_or_else(|| format!("controller-manager-{controller}"));
        ObjectKey::new(self.lease_namespace.as_deref().unwrap_or(own_namespace), name)
    }
}

pub(crate) fn identity() -> String {
    format!("{}_{}", hostname::get().unwrap_or_default().to_string_lossy(), uuid::Uuid::new_v4())
}

pub(crate) struct Elector {
    api: Api,
    pub(crate) key: ObjectKey,
    identity: String,
    flags: Flags,
    /// The last Lease seen, and the local time at which its spec was seen to change. Expiry never
    /// depends on the holder's clock.
    observed: Option<(Lease, Instant)>,
    /// When the last successful claim was sent. Other replicas cannot have seen it any earlier, so
    /// it is safe to count the renew deadline from this time.
    renewed_at: Instant,
    /// Whether this replica may hold the Lease. It is set before each claim, because a write can
    /// succeed even if its response is lost.
    may_hold: bool,
}

impl Elector {
    pub(crate) fn new(api: &Api, key: ObjectKey, identity: String, flags: Flags) -> Self {
        Self {
            api: api.without_rate_limit(),
            key,
            identity,
            flags,
            observed: None,
            renewed_at: Instant::now(),
            may_hold: false,
        }
    }

    /// Retries until the Lease is acquired. Calls `report` after each attempt, with any error.
    pub(crate) async fn acquire(&mut self, report: impl Fn(Option<&ApiError>)) -> LeaseGuard {
        loop {
            let started = Instant::now();
            let outcome = self.attempt().await;
            report(outcome.as_ref().err());
            if matches!(outcome, Ok(true)) {
                return LeaseGuard::until(self.deadline());
            }
            sleep_until(started + self.flags.retry_period).await;
        }
    }

    /// Keeps renewing the Lease and extending `guard`. Returns the reason when the Lease is lost.
    pub(crate) async fn hold(&mut self, guard: &LeaseGuard) -> &'static str {
        let mut last_attempt = self.renewed_at;
        loop {
            let deadline = self.deadline();
            let renewal = async {
                sleep_until(last_attempt + self.flags.retry_period).await;
                last_attempt = Instant::now();
                self.attempt().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(true)) => guard.set_deadline(self.deadline()),
                Ok(Ok(false)) => return "another replica holds it",
                Ok(Err(error)) => debug!(lease = %self.key, %error, "cannot renew"),
                Err(_) => return "it could not be renewed in time",
            }
        }
    }

    /// Releases the Lease if this replica holds it, so that a standby need not wait for expiry.
    pub(crate) async fn release(&mut self) {
        if !std::mem::take(&mut self.may_hold) {
            return;
        }
        let limit = self.flags.renew_deadline.min(LONGEST_RELEASE);
        let release = async {
            let mut own_copy = self.own_copy();
            loop {
                let lease = if own_copy.is_some() { own_copy.take() } else { self.read().await? };
                let Some(mut lease) = lease.filter(|lease| self.is_ours(lease)) else {
                    return Ok(());
                };
                let spec = lease.spec.get_or_insert_default();
                (spec.holder_identity, spec.lease_duration_seconds) =
                    (Some(String::new()), Some(1));
                match self.write(lease).await {
                    // A cancelled renewal may still have been applied, so read the Lease again.
                    Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                    written => return written,
                }
            }
        };
        if let Err(error) = timeout(limit, release).await.unwrap_or(Err(ApiError::Timeout)) {
            warn!(lease = %self.key, %error, "cannot release the Lease; it will expire");
        }
    }

    fn deadline(&self) -> Instant {
        self.renewed_at + self.flags.renew_deadline
    }

    /// Tries once to acquire or renew the Lease, and returns whether this replica now holds it.
    async fn attempt(&mut self) -> Result<bool, ApiError> {
        if let Some(lease) = self.own_copy() {
            match self.claim(lease).await {
                Ok(()) => return Ok(true),
                // A timeout does not mean that the copy is stale, and leaves no time for a read.
                Err(ApiError::Timeout) => return Err(ApiError::Timeout),
                Err(_) => {}
            }
        }
        let lease = self.read().await?;
        if lease.as_ref().is_none_or(|lease| !self.is_ours(lease)) && self.is_held_by_another() {
            self.may_hold = false;
            return Ok(false);
        }
        self.claim(lease.unwrap_or_default()).await.map(|()| true).or_else(|error| {
            match error.code() {
                Some(409)
                    if self.observed.as_ref().is_none_or(|(lease, _)| !self.is_ours(lease)) =>
                {
                    Ok(false)
                }
                _ => Err(error),
            }
        })
    }

    /// Returns the last Lease seen, if this replica holds it. A leader's copy is almost always
    /// current, so using it saves a read.
    fn own_copy(&self) -> Option<Lease> {
        self.observed.as_ref().map(|(lease, _)| lease).filter(|lease| self.is_ours(lease)).cloned()
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        holder(lease) == self.identity
    }

    /// Whether another replica holds an unexpired Lease. This stays true if the Lease is deleted,
    /// because its holder may not have noticed yet.
    fn is_held_by_another(&self) -> bool {
        self.observed.as_ref().is_some_and(|(lease, changed)| {
            let seconds =
                lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
            !holder(lease).is_empty()
                && !self.is_ours(lease)
                && changed.elapsed() < Duration::from_secs(seconds.unsigned_abs().into())
        })
    }

    async fn claim(&mut self, mut lease: Lease) -> Result<(), ApiError> {
        let (now, is_takeover) = (MicroTime(Timestamp::now()), !self.is_ours(&lease));
        let transitions = lease
            .spec
            .as_ref()
            .map(|spec| spec.lease_transitions.unwrap_or(0).saturating_add(is_takeover.into()));
        let spec = lease.spec.take().unwrap_or_default();
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.flags.lease_duration.as_secs_f64().ceil() as i32),
            lease_transitions: Some(transitions.unwrap_or(0)),
            acquire_time: if is_takeover { Some(now.clone()) } else { spec.acquire_time.clone() },
            renew_time: Some(now),
            ..spec
        });
        self.may_hold = true;
        let sent = Instant::now();
        self.write(lease).await.inspect(|()| self.renewed_at = sent)
    }

    /// Limits a request to half the renew deadline, so that there is time to retry if the
    /// connection is dead.
    async fn in_time<T>(
        &self,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        timeout(self.flags.renew_deadline / 2, request).await.unwrap_or(Err(ApiError::Timeout))
    }

    async fn read(&mut self) -> Result<Option<Lease>, ApiError> {
        match self.in_time(self.api.get(&LEASES.resource.object_path(&self.key))).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            json => self.observe(&json?).map(Some),
        }
    }

    /// An update carries the resource version that was read, so two claims cannot both succeed.
    async fn write(&mut self, mut lease: Lease) -> Result<(), ApiError> {
        lease.metadata.name = Some(self.key.name.to_string());
        let (method, path) = match lease.metadata.resource_version {
            Some(_) => (Method::PUT, LEASES.resource.object_path(&self.key)),
            None => (Method::POST, LEASES.resource.collection_path(&self.key.namespace)),
        };
        let request = self.api.send(method, &path, "application/json", serde_json::to_vec(&lease)?);
        let json = self.in_time(request).await?;
        self.observe(&json).map(drop)
    }

    fn observe(&mut self, json: &[u8]) -> Result<Lease, ApiError> {
        let lease: Lease = serde_json::from_slice(json)?;
        let unchanged = self.observed.take().filter(|(known, _)| known.spec == lease.spec);
        self.observed =
            Some((lease.clone(), unchanged.map_or_else(Instant::now, |(_, since)| since)));
        Ok(lease)
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}
