//! The life of the process: probes and webhooks first, then stores, then leaders' work.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, anyhow};
use controllers_framework::{Controller, Initializer, Runtime};
use futures::{FutureExt, future::select_ok};
use prometheus::{Registry, register_int_gauge_vec_with_registry};
use shared_informers::{Api, ObjectKey};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use webhook_server::serve;

use crate::{
    election::{self, Elector},
    flags::Flags,
    health::Health,
    listen::Address,
    supervisor::{Seat, Supervised},
};

const VOLCANOS_HEALTH_ADDRESS: Address = Address::everywhere(11251);

pub(crate) async fn run(flags: &Flags, controllers: Vec<Box<dyn Controller>>) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    flags.election.check()?;
    let (registry, namespace) = (Registry::new(), flags.cluster.namespace()?);
    let certificate = flags.webhooks.certificate(&registry)?;
    let api = flags.cluster.connect(&registry)?;
    let mut initializer = Initializer::new(api.clone(), &registry, flags.dry_run)?;
    let controllers = initialize(&mut initializer, controllers)?;

    let mut probes = vec![(flags.listen_address.bind("--listen-address").await?, None)];
    if let Some(address) =
        flags.healthz_address.clone().or(flags.enable_healthz.then_some(VOLCANOS_HEALTH_ADDRESS))
    {
        probes.push((
            address.bind("--healthz-address").await?,
            certificate.clone().filter(|_| flags.webhooks.files().is_some()),
        ));
    }
    let webhook_listener = match &flags.webhooks.webhook_address {
        Some(address) => Some(address.bind("--webhook-address").await?),
        None => None,
    };
    let names: Vec<_> = controllers.iter().map(|supervised| supervised.controller.name()).collect();
    info!(
        version = env!("CARGO_PKG_VERSION"),
        controllers = names.join(","),
        api_server = api.host(),
        dry_run = flags.dry_run,
        "starting"
    );

    let (stop_working, stop_serving) = (CancellationToken::new(), CancellationToken::new());
    let (mut background, mut servers) = (JoinSet::new(), JoinSet::new());
    let health = Health {
        api: api.clone(),
        certificate: certificate.clone(),
        controllers: controllers.clone(),
        shutdown: stop_working.clone(),
    };
    let health = health.into_router(&registry)?;
    for (listener, certificate) in probes {
        servers.spawn(serve(listener, health.clone(), certificate, stop_serving.clone()));
    }
    let (informers, webhooks) = initializer.start(&mut background)?;
    if let Some(listener) = webhook_listener {
        servers.spawn(serve(
            listener,
            webhooks.into_router(),
            certificate.clone(),
            stop_serving.clone(),
        ));
    }
    let runtime =
        Runtime::start(api.clone(), informers, &registry, flags.dry_run, &mut background)?;
    if let Some(certificate) = certificate {
        background.spawn(flags.webhooks.clone().keep_current(
            certificate,
            namespace.clone(),
            runtime.clone(),
        ));
    }
    let mut seats =
        take_seats(flags, &namespace, &controllers, &api, &runtime, &registry, &stop_working)?;

    // Nothing here ends by itself. If something does, a restart is safer than stale stores.
    let result = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        Err(error) = check_inputs(&controllers) => Err(error),
        Some(ended) = background.join_next() => Err(anyhow!("a background task ended: {ended:?}")),
        Some(ended) = seats.join_next() => Err(anyhow!("an election ended: {ended:?}")),
        Some(ended) = servers.join_next() => Err(anyhow!("a server ended: {ended:?}")),
    };
    info!("stopping");
    stop_working.cancel();
    while seats.join_next().await.is_some() {}
    stop_serving.cancel();
    while servers.join_next().await.is_some() {}
    result
}

pub(crate) fn initialize(
    initializer: &mut Initializer,
    controllers: Vec<Box<dyn Controller>>,
) -> Result<Vec<Arc<Supervised>>> {
    let initialize = |mut controller: Box<dyn Controller>| {
        let needs = initializer.initialize(&mut *controller).with_context(|| controller.name())?;
        Ok(Arc::new(Supervised::new(controller, needs)))
    };
    controllers.into_iter().map(initialize).collect()
}

/// A broken file makes its controllers wait. It is an error only if that leaves none to run.
pub(crate) async fn check_inputs(controllers: &[Arc<Supervised>]) -> Result<()> {
    let checks = controllers.iter().map(|supervised| supervised.needs.check_inputs().boxed());
    select_ok(checks).await.map(drop)
}

fn take_seats(
    flags: &Flags,
    namespace: &str,
    controllers: &[Arc<Supervised>],
    api: &Api,
    runtime: &Runtime,
    registry: &Registry,
    shutdown: &CancellationToken,
) -> Result<JoinSet<()>> {
    let is_leading = register_int_gauge_vec_with_registry!(
        "leader_election_master_status",
        "1 while this replica holds a Lease.",
        &["name"],
        registry
    )?;
    let mut by_lease: BTreeMap<ObjectKey, Vec<_>> = BTreeMap::new();
    for supervised in controllers {
        if let Some(reason) = &supervised.needs.skipped {
            warn!(controller = supervised.controller.name(), reason, "not judged in a dry run");
            continue;
        }
        by_lease
            .entry(flags.election.lease_of(supervised.controller.name(), namespace))
            .or_default()
            .push(supervised.clone());
    }
    let (mut seats, identity) = (JoinSet::new(), election::identity());
    for (lease, members) in by_lease {
        let election = (flags.election.enabled && !flags.dry_run).then(|| {
            let is_leading = is_leading.with_label_values(&[lease.name.as_str()]);
            (Elector::new(api, lease, identity.clone(), flags.election.clone()), is_leading)
        });
        seats.spawn(Seat { members, runtime: runtime.clone() }.occupy(election, shutdown.clone()));
    }
    Ok(seats)
}
