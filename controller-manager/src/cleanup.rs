//! The `cleanup` command. It leaves alone whatever a running manager still uses.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use controllers_framework::{Change, LeaseGuard, Plan, Runtime};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use prometheus::Registry;
use serde::Deserialize;
use shared_informers::{
    Api, DecodeError, Decoder, InformerFactory, Kind, Meta, Metadata, ObjectKey, Record, Resource,
    Scope, Text, records,
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::info;

use crate::{
    Module,
    certificates::{SECRETS, SERVICE_LABEL},
    flags::Flags,
};

pub(crate) const NAME: &str = "cleanup";
pub(crate) const ABOUT: &str =
    "After an uninstall: undo what the controllers changed, and remove the Leases and Secret";

const LEASES: Kind<Lease> = Kind::new(records::LEASES.resource);
const SERVICES: Resource = Resource::new("", "v1", "Service", "services");
const REASON: &str = "the manager is uninstalled";
/// A manager that is shutting down may keep renewing its Leases for this long.
const LAST_RENEWALS: Duration = Duration::from_secs(5);

pub(crate) async fn run(flags: &Flags, modules: &[&Module]) -> Result<()> {
    let (registry, namespace, mut tasks) =
        (Registry::new(), flags.cluster.namespace()?, JoinSet::new());
    let api = flags.cluster.connect(&registry)?;
    let no_informers = InformerFactory::new(api.clone()).start(&mut tasks)?;
    let runtime = Runtime::start(api.clone(), no_informers, &registry, flags.dry_run, &mut tasks)?;
    let writer = runtime.context("cleanup", LeaseGuard::unlimited()).writer;

    let mut deletions = Vec::new();
    let lease_of = |controller| flags.election.lease_of(controller, &namespace);
    let keys: BTreeSet<_> =
        modules.iter().flat_map(|module| module.controller_names()).map(lease_of).collect();
    // A running controller would redo the changes that its module's cleanup step undoes.
    let undone = modules.iter().filter(|module| !module.cleanups.is_empty());
    let must_be_free: BTreeSet<_> =
        undone.flat_map(|module| module.controller_names()).map(lease_of).collect();
    let leases = try_join_all(keys.iter().map(|key| wait_for_expiry(&api, key))).await?;
    for (key, lease) in keys.into_iter().zip(leases) {
        match lease {
            Some(Lease { is_held: true, .. }) => {
                ensure!(
                    !must_be_free.contains(&key),
                    "Lease {key} is held, so a manager still runs. Uninstall it first"
                );
                info!(lease = %key, "keeping a Lease that is held");
            }
            lease => deletions.extend(lease.map(|lease| Change::delete(&lease.meta, REASON))),
        }
    }
    let secrets =
        api.list_live(SECRETS, &Scope::Namespace(namespace.as_str().into()), SERVICE_LABEL).await;
    for secret in secrets.with_context(|| format!("cannot list the Secrets in {namespace}"))? {
        let Some(service) = secret.service.filter(|service| !service.is_empty()) else { continue };
        match api.get(&SERVICES.object_path(&ObjectKey::new(namespace.as_str(), service))).await {
            Err(error) if error.code() == Some(404) => {
                deletions.push(Change::delete(&secret.meta, REASON))
            }
            found => drop(found.inspect(
                |_| info!(secret = %secret.meta.key, "keeping a Secret whose Service exists"),
            )?),
        }
    }

    for cleanup in modules.iter().flat_map(|module| &module.cleanups) {
        cleanup(&writer).await?;
    }
    let mut plan = Plan::default();
    plan.then(deletions);
    writer.apply(plan).await?;
    info!(namespace, "done");
    Ok(())
}

/// Waits for a Lease to expire, and returns it as held only if it keeps being renewed. An uninstall
/// removes the manager's role before the manager can release its Leases, so a Lease may look held
/// although its holder is gone.
async fn wait_for_expiry(api: &Api, key: &ObjectKey) -> Result<Option<Lease>> {
    let (started, mut last_change) = (Instant::now(), None::<(Text, Instant)>);
    loop {
        let read = api.read_live(LEASES, key).await;
        let lease = match read.with_context(|| format!("cannot read Lease {key}"))? {
            Some(lease) if lease.is_held => lease,
            free => return Ok(free),
        };
        let version = lease.meta.resource_version.clone();
        match &last_change {
            None => info!(lease = %key, "waiting up to {:?} for a Lease to expire", lease.duration),
            Some((seen, _)) if *seen != version && started.elapsed() > LAST_RENEWALS => {
                return Ok(Some(lease));
            }
            Some(_) => {}
        }
        last_change.take_if(|(seen, _)| *seen != version);
        // Measure the expiry locally too, because the holder's clock may be ahead.
        if last_change.get_or_insert((version, Instant::now())).1.elapsed() > lease.duration {
            return Ok(Some(Lease { is_held: false, ..lease }));
        }
        sleep(Duration::from_millis(500)).await;
    }
}

#[derive(PartialEq)]
struct Lease {
    meta: Meta,
    duration: Duration,
    is_held: bool,
}

impl Record for Lease {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
            #[serde(default)]
            spec: LeaseSpec,
        }
        let Wire { metadata, spec } = serde_json::from_slice(json)?;
        // The wall clock is good enough here, because this only guards against a user's mistake.
        let age =
            spec.renew_time.map(|renewed| Timestamp::now().duration_since(renewed.0).as_secs());
        let seconds = spec.lease_duration_seconds.unwrap_or(0);
        let is_fresh = age.is_some_and(|age| age <= seconds.into());
        Ok(Self {
            meta: decoder.meta(&metadata),
            duration: Duration::from_secs(seconds.try_into().unwrap_or_default()),
            is_held: is_fresh && spec.holder_identity.is_some_and(|holder| !holder.is_empty()),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
